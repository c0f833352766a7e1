//! Writes the commands and replies that the proxy makes itself.

pub const OK: &[u8] = b"+OK\r\n";

pub fn header(out: &mut Vec<u8>, kind: u8, count: usize) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
    out.extend_from_slice(b"\r\n");
}

pub fn bulk(out: &mut Vec<u8>, value: &[u8]) {
    out.reserve(value.len() + 16);
    header(out, b'$', value.len());
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

pub fn integer(out: &mut Vec<u8>, value: i64) {
    out.push(b':');
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    out.extend_from_slice(b"\r\n");
}

pub fn nil(resp3: bool) -> &'static [u8] {
    if resp3 { b"_\r\n" } else { b"$-1\r\n" }
}

/// A command, or any other array of bulk strings.
pub fn command(out: &mut Vec<u8>, args: &[&[u8]]) {
    header(out, b'*', args.len());
    for arg in args {
        bulk(out, arg);
    }
}

/// An error reply. Line breaks become spaces, so that no text can pass for a second reply.
pub fn error(text: impl AsRef<[u8]>) -> Vec<u8> {
    let line = text.as_ref().iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte });
    std::iter::once(b'-').chain(line).chain(*b"\r\n").collect()
}

/// An error that comes from the proxy, not from Redis.
pub fn proxy_error(cause: impl std::fmt::Display) -> Vec<u8> {
    error(format!("ERR herdgate: {cause}"))
}
