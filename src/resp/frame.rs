//! Looks into replies that have arrived whole.

use super::Scanner;

/// The consecutive frames of `bytes`.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let scanned = Scanner::default().scan(bytes, 1);
        let (frame, rest) = bytes.split_at(scanned.bytes);
        bytes = rest;
        (scanned.frames == 1).then_some(frame)
    })
}

/// The elements of an array, set or push; none for any other frame.
pub fn elements(frame: &[u8]) -> impl Iterator<Item = &[u8]> {
    split(if matches!(frame.first(), Some(b'*' | b'~' | b'>')) { after_line(frame) } else { &[] })
}

#[inline]
pub fn bulk(frame: &[u8]) -> Option<&[u8]> {
    match frame {
        [b'$', b'0'..=b'9', ..] => after_line(frame).strip_suffix(b"\r\n"),
        _ => None,
    }
}

pub fn integer(frame: &[u8]) -> Option<i64> {
    super::integer(frame.strip_prefix(b":")?.strip_suffix(b"\r\n")?)
}

#[inline]
pub fn is_nil(frame: &[u8]) -> bool {
    frame == b"$-1\r\n" || frame == b"_\r\n"
}

#[inline]
pub fn is_error(frame: &[u8]) -> bool {
    matches!(frame.first(), Some(b'-' | b'!'))
}

/// The length that an array declares, and the bytes that follow its header. The rest of it need not have come.
pub fn array_header(start: &[u8]) -> Option<(usize, &[u8])> {
    let end = memchr::memchr(b'\n', start)?;
    let length = super::integer(start[..end].strip_prefix(b"*")?.strip_suffix(b"\r")?)?;
    Some((length.try_into().ok()?, &start[end + 1..]))
}

#[inline]
fn after_line(frame: &[u8]) -> &[u8] {
    frame.iter().position(|&byte| byte == b'\n').map_or(&[], |end| &frame[end + 1..])
}
