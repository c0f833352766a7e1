//! Reads numbers and strings from the front of a message, and never past its end.

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
#[error("the change log holds a message that cannot be decoded")]
pub struct Malformed;

#[derive(Debug, Clone)]
pub struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn rest(self) -> &'a [u8] {
        self.0
    }

    pub fn take(&mut self, length: impl TryInto<usize>) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length.try_into().map_err(|_| Malformed)?).ok_or(Malformed)
    }

    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    pub fn big_endian(&mut self, width: usize) -> Result<u64, Malformed> {
        self.take(width).map(big_endian)
    }

    pub fn little_endian(&mut self, width: usize) -> Result<u64, Malformed> {
        self.take(width).map(little_endian)
    }

    /// A string that ends with a zero byte, without that byte.
    pub fn terminated(&mut self) -> Result<&'a [u8], Malformed> {
        let text = self.take(memchr::memchr(0, self.0).ok_or(Malformed)?)?;
        self.byte()?;
        Ok(text)
    }

    /// MySQL's length-encoded integer.
    pub fn packed(&mut self) -> Result<u64, Malformed> {
        match self.byte()? {
            small @ ..=250 => Ok(small.into()),
            252 => self.little_endian(2),
            253 => self.little_endian(3),
            254 => self.little_endian(8),
            _ => Err(Malformed),
        }
    }

    /// As many bytes as the length-encoded integer before them says.
    pub fn packed_bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.packed()?;
        self.take(length)
    }

    /// As many bytes as the little-endian number of `width` bytes before them says.
    pub fn prefixed(&mut self, width: usize) -> Result<&'a [u8], Malformed> {
        let length = self.little_endian(width)?;
        self.take(length)
    }
}

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}
