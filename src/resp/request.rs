//! Finds the end and the arguments of a client's request, resuming where the last call stopped.
//!
//! It accepts exactly what Redis accepts: a request that the two read differently would put the replies of a
//! shared connection out of step.

use std::ops::Range;

use super::{encode, inline};

/// Redis's own limit on an inline command and on a length line.
const MAX_LINE: usize = 64 * 1024;
/// What Redis allows before a client has authenticated.
const UNAUTHENTICATED_ARGS: usize = 10;
const UNAUTHENTICATED_BULK: usize = 16 * 1024;
/// Room for the arguments of usual requests is kept; that of a larger one is given back.
const KEPT_ARGS: usize = 64;

#[derive(Debug, Clone, Copy)]
pub struct RequestLimits {
    pub bulk: usize,
    pub request: usize,
}

/// Worded as Redis words them.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum ProtocolError {
    #[error("too big inline request")]
    InlineTooBig,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("too big mbulk count string")]
    CountTooLong,
    #[error("invalid multibulk length")]
    InvalidCount,
    #[error("too big bulk count string")]
    LengthTooLong,
    #[error("invalid bulk length")]
    InvalidLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
    #[error("unauthenticated multibulk length")]
    UnauthenticatedCount,
    #[error("unauthenticated bulk length")]
    UnauthenticatedLength,
    #[error("request larger than limits.max_request_size, or than a fifth of the proxy's memory")]
    RequestTooBig,
}

impl ProtocolError {
    pub fn reply(self) -> Vec<u8> {
        // Latin-1, so that an unexpected byte is echoed as that byte.
        let text: Vec<u8> = format!("ERR Protocol error: {self}").chars().map(|c| c as u8).collect();
        encode::error(text)
    }
}

#[derive(Debug)]
pub enum Parsed<'a> {
    Request(Request<'a>),
    /// So many bytes that Redis would not answer: a blank line or an empty array.
    Nothing(usize),
    Incomplete,
}

/// A whole request with at least one argument.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    /// What to send to Redis. An inline command has been rewritten as an array.
    pub bytes: &'a [u8],
    /// How much of the input it took.
    pub consumed: usize,
    /// False if a terminator was not CRLF, which Redis overlooks and Valkey refuses.
    pub regular: bool,
    inline: bool,
    args: &'a [Range<u32>],
}

impl<'a> Request<'a> {
    pub fn len(&self) -> usize {
        self.args.len()
    }

    /// The argument at `index`, where 0 is the command's name; empty if there is none.
    #[inline]
    pub fn arg(&self, index: usize) -> &'a [u8] {
        self.args.get(index).map_or(&[], |range| &self.bytes[range.start as usize..range.end as usize])
    }

    pub fn args(&self) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        let bytes = self.bytes;
        self.args.iter().map(move |range| &bytes[range.start as usize..range.end as usize])
    }

    /// How many bytes of the input reach to the end of the command's name. `None` for an inline command.
    #[inline]
    pub fn header_len(&self) -> Option<usize> {
        (!self.inline).then(|| self.args[0].end as usize)
    }

    pub fn arg_is(&self, index: usize, word: &str) -> bool {
        self.arg(index).eq_ignore_ascii_case(word.as_bytes())
    }
}

#[derive(Debug, Default)]
pub struct RequestParser {
    /// Bytes of the current request that have been understood.
    at: usize,
    /// Bytes after `at` already searched for the end of a line.
    searched: usize,
    /// Declared arguments; 0 before the header.
    count: usize,
    longest: usize,
    least_len: usize,
    irregular: bool,
    /// 32 bits halve what a request with a million keys costs.
    args: Vec<Range<u32>>,
    rewritten: Vec<u8>,
}

impl RequestParser {
    /// Reads the request at the start of `input`. Until `reset`, every call must pass input that starts with the
    /// same bytes.
    #[inline]
    pub fn parse<'a>(
        &'a mut self,
        input: &'a [u8],
        limits: RequestLimits,
    ) -> Result<Parsed<'a>, ProtocolError> {
        if self.count == 0 {
            match input.first() {
                None => return Ok(Parsed::Incomplete),
                Some(b'*') => {}
                Some(_) => return self.parse_inline(input),
            }
            let Some((count, end)) = self.number_line(input, ProtocolError::CountTooLong)? else {
                return Ok(Parsed::Incomplete);
            };
            let count =
                count.filter(|&count| count <= i64::from(i32::MAX)).ok_or(ProtocolError::InvalidCount)?;
            if count <= 0 {
                return Ok(Parsed::Nothing(end));
            }
            (self.count, self.at) = (count as usize, end);
        }
        while self.args.len() < self.count {
            let Some((length, start)) = self.number_line(input, ProtocolError::LengthTooLong)? else {
                return Ok(Parsed::Incomplete);
            };
            if input[self.at] != b'$' {
                return Err(ProtocolError::ExpectedBulk(input[self.at]));
            }
            let length = length.and_then(|length| usize::try_from(length).ok());
            let length =
                length.filter(|&length| length <= limits.bulk).ok_or(ProtocolError::InvalidLength)?;
            self.longest = self.longest.max(length);
            let end = start + length;
            if end + 2 > limits.request.min(u32::MAX as usize) {
                return Err(ProtocolError::RequestTooBig);
            }
            let Some(terminator) = input.get(end..end + 2) else {
                self.least_len = end + 2;
                return Ok(Parsed::Incomplete);
            };
            self.irregular |= terminator != b"\r\n";
            self.args.push(start as u32..end as u32);
            self.at = end + 2;
        }
        let inline = !self.rewritten.is_empty();
        let bytes = if inline { &self.rewritten } else { &input[..self.at] };
        Ok(Parsed::Request(Request {
            bytes,
            consumed: self.at,
            regular: !self.irregular,
            inline,
            args: &self.args,
        }))
    }

    /// The least that the incomplete request takes, by what it has declared so far.
    pub fn least_len(&self) -> usize {
        self.least_len
    }

    /// Prepares for the next request.
    #[inline]
    pub fn reset(&mut self) {
        (self.at, self.searched, self.count, self.longest, self.irregular) = (0, 0, 0, 0, false);
        self.least_len = 0;
        self.args.clear();
        if self.args.capacity() > KEPT_ARGS || !self.rewritten.is_empty() {
            *self = Self::default();
        }
    }

    /// What Redis would say by now of the current request, were the client not authenticated.
    pub fn unauthenticated_error(&self) -> Option<ProtocolError> {
        if self.count > UNAUTHENTICATED_ARGS {
            Some(ProtocolError::UnauthenticatedCount)
        } else {
            (self.longest > UNAUTHENTICATED_BULK).then_some(ProtocolError::UnauthenticatedLength)
        }
    }

    /// The number on the line at `self.at`, if it is one, and where the next line starts.
    #[inline(always)]
    fn number_line(
        &mut self,
        input: &[u8],
        too_long: ProtocolError,
    ) -> Result<Option<(Option<i64>, usize)>, ProtocolError> {
        let digit = |byte: &u8| i64::from(byte - b'0');
        let line = &input[self.at..];
        match line {
            [b'$' | b'*', a @ b'0'..=b'9', b'\r', b'\n', ..] => {
                self.searched = 0;
                return Ok(Some((Some(digit(a)), self.at + 4)));
            }
            [b'$' | b'*', a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', b'\n', ..] => {
                self.searched = 0;
                return Ok(Some((Some(digit(a) * 10 + digit(b)), self.at + 5)));
            }
            _ => {}
        }
        let Some(end) = self.find(b'\r', line, too_long)? else { return Ok(None) };
        let Some(&next) = line.get(end + 1) else { return Ok(None) };
        self.irregular |= next != b'\n';
        Ok(Some((line.get(1..end).and_then(integer), self.at + end + 2)))
    }

    fn find(
        &mut self,
        end: u8,
        line: &[u8],
        too_long: ProtocolError,
    ) -> Result<Option<usize>, ProtocolError> {
        let searched = std::mem::take(&mut self.searched);
        match memchr::memchr2(end, 0, &line[searched..]).map(|found| searched + found) {
            Some(found) if line[found] == end => Ok(Some(found)),
            _ if line.len() > MAX_LINE => Err(too_long),
            // Redis searches a C string, so a NUL hides the end of the line from it for good.
            nul => {
                self.searched = nul.unwrap_or(line.len());
                Ok(None)
            }
        }
    }

    #[cold]
    fn parse_inline<'a>(&'a mut self, input: &'a [u8]) -> Result<Parsed<'a>, ProtocolError> {
        let Some(end) = self.find(b'\n', input, ProtocolError::InlineTooBig)? else {
            return Ok(Parsed::Incomplete);
        };
        let line = &input[..end];
        let args =
            inline::split(line.strip_suffix(b"\r").unwrap_or(line)).ok_or(ProtocolError::UnbalancedQuotes)?;
        if args.is_empty() {
            return Ok(Parsed::Nothing(end + 1));
        }
        (self.count, self.at) = (args.len(), end + 1);
        encode::header(&mut self.rewritten, b'*', args.len());
        for arg in &args {
            encode::bulk(&mut self.rewritten, arg);
            let end = self.rewritten.len() - 2;
            self.args.push((end - arg.len()) as u32..end as u32);
        }
        Ok(Parsed::Request(Request {
            bytes: &self.rewritten,
            consumed: self.at,
            regular: true,
            inline: true,
            args: &self.args,
        }))
    }
}

/// An integer as Redis reads one: no `+`, no leading zero, no `-0`.
pub fn integer(text: &[u8]) -> Option<i64> {
    match text {
        b"0" => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}
