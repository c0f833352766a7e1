//! Splits an inline command into arguments by the quoting rules of Redis.

/// The arguments of one line, or `None` if its quotes are unbalanced.
pub fn split(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut args = Vec::new();
    let mut rest = line;
    loop {
        rest = &rest[rest.iter().take_while(|&&byte| is_space(byte)).count()..];
        if rest.is_empty() {
            return Some(args);
        }
        let bare = rest.iter().take_while(|byte| !b" \n\r\t\"'".contains(byte)).count();
        let mut arg = rest[..bare].to_vec();
        rest = match &rest[bare..] {
            [quote @ (b'"' | b'\''), tail @ ..] => quoted(*quote, tail, &mut arg)?,
            tail => tail,
        };
        args.push(arg);
    }
}

/// Appends the text up to the closing `quote` to `arg`, and returns what follows it.
fn quoted<'a>(quote: u8, mut rest: &'a [u8], arg: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, tail) = match (quote, rest) {
            (b'"', [b'\\', b'x', high, low, tail @ ..])
                if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() =>
            {
                let digit = |byte: u8| char::from(byte).to_digit(16);
                ((digit(*high)? * 16 + digit(*low)?) as u8, tail)
            }
            (b'"', [b'\\', escaped, tail @ ..]) => (unescape(*escaped), tail),
            (b'\'', [b'\\', b'\'', tail @ ..]) => (b'\'', tail),
            (_, [byte, tail @ ..]) if *byte == quote => {
                return tail.first().is_none_or(|&next| is_space(next)).then_some(tail);
            }
            (_, [byte, tail @ ..]) => (*byte, tail),
            (_, []) => return None,
        };
        arg.push(byte);
        rest = tail;
    }
}

fn unescape(byte: u8) -> u8 {
    match byte {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}

/// C's `isspace`, which unlike Rust's includes the vertical tab.
fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}
