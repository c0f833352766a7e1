//! How the binary log stores a value of each type, and the text of those that can be part of a key.

use std::fmt::Write;

use super::cursor::{Cursor, Malformed, big_endian, little_endian};

/// How many bytes a DECIMAL needs for a group of 0 to 9 digits.
const GROUP_WIDTHS: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
/// What the servers call latin1 is Windows-1252, which has these characters from 0x80 to 0x9F.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

/// A column's type, as far as a table map tells it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Layout {
    Integer {
        width: usize,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Year,
    Enum {
        width: usize,
    },
    /// Text or bytes, after a length of `prefix` bytes.
    String {
        prefix: usize,
    },
    /// A type that is only skipped.
    OtherFixed {
        width: usize,
    },
    OtherPrefixed {
        prefix: usize,
    },
}

/// What else must be known of a column to read it. It comes from the table's definition.
#[derive(Debug, Clone, PartialEq)]
pub enum Encoding {
    Signed,
    Unsigned,
    Utf8,
    Latin1,
    /// A character set of which only the ASCII characters are understood.
    Ascii,
    /// MariaDB's UUID type.
    Uuid,
    /// The labels of an ENUM.
    Labels(Vec<String>),
    Other,
}

impl Layout {
    /// Reads the metadata of a column whose type has the number `kind`.
    pub(super) fn decode(kind: u8, metadata: &mut Cursor<'_>) -> Result<Self, Malformed> {
        let prefix_for = |max_length: u64| if max_length > 255 { 2 } else { 1 };
        let with_fraction =
            |width: usize, digits: u8| Self::OtherFixed { width: width + usize::from(digits.div_ceil(2)) };
        Ok(match kind {
            1 => Self::Integer { width: 1 },
            2 => Self::Integer { width: 2 },
            9 => Self::Integer { width: 3 },
            3 => Self::Integer { width: 4 },
            8 => Self::Integer { width: 8 },
            10 | 14 => Self::Date,
            13 => Self::Year,
            246 => match (metadata.byte()?, metadata.byte()?) {
                (precision, scale) if scale <= precision => Self::Decimal { precision, scale },
                _ => return Err(Malformed),
            },
            // VARCHAR, then TEXT and BLOB.
            15 => Self::String { prefix: prefix_for(metadata.little_endian(2)?) },
            252 => Self::String { prefix: metadata.byte()?.into() },
            // ENUM, SET and CHAR share a type. Two bits of a CHAR's length are kept, inverted, in the first byte.
            254 => match (metadata.byte()?, metadata.byte()?) {
                (247, width) => Self::Enum { width: width.into() },
                (248, width) => Self::OtherFixed { width: width.into() },
                (high, low) => {
                    Self::String { prefix: prefix_for(u64::from(!high & 0x30) << 4 | u64::from(low)) }
                }
            },
            // FLOAT and DOUBLE, then BIT.
            4 | 5 => Self::OtherFixed { width: metadata.byte()?.into() },
            16 => {
                Self::OtherFixed { width: usize::from(metadata.byte()? > 0) + usize::from(metadata.byte()?) }
            }
            // TIMESTAMP, DATETIME and TIME. Their older forms are refused, since MariaDB does not log their widths.
            17 => with_fraction(4, metadata.byte()?),
            18 => with_fraction(5, metadata.byte()?),
            19 => with_fraction(3, metadata.byte()?),
            // MariaDB's compressed BLOB, VECTOR, JSON and geometry, then MariaDB's compressed VARCHAR.
            140 | 242 | 245 | 255 => Self::OtherPrefixed { prefix: metadata.byte()?.into() },
            141 => Self::OtherPrefixed { prefix: prefix_for(metadata.little_endian(2)?) },
            _ => return Err(Malformed),
        })
    }

    /// Takes one value from a row.
    pub(super) fn take<'a>(self, row: &mut Cursor<'a>) -> Result<&'a [u8], Malformed> {
        match self {
            Self::Integer { width } | Self::Enum { width } | Self::OtherFixed { width } => row.take(width),
            Self::String { prefix } | Self::OtherPrefixed { prefix } => row.prefixed(prefix),
            Self::Date => row.take(3),
            Self::Year => row.take(1),
            Self::Decimal { precision, scale } => {
                row.take(decimal_groups(precision, scale).map(|digits| GROUP_WIDTHS[digits]).sum::<usize>())
            }
        }
    }

    /// A value as a query would show it, or `None` if that is not known for its type.
    pub fn text(self, encoding: &Encoding, bytes: &[u8]) -> Option<String> {
        let number = || little_endian(bytes);
        match (self, encoding) {
            (Self::Integer { .. }, Encoding::Unsigned) => Some(number().to_string()),
            (Self::Integer { width }, Encoding::Signed) => {
                let unused_bits = 64 - 8 * width;
                Some(((number() << unused_bits).cast_signed() >> unused_bits).to_string())
            }
            (Self::Decimal { precision, scale }, _) => decimal(precision, scale, bytes),
            (Self::Date, _) => {
                Some(format!("{:04}-{:02}-{:02}", number() >> 9, number() >> 5 & 15, number() & 31))
            }
            (Self::Year, _) => Some(if number() == 0 { 0 } else { 1900 + number() }.to_string()),
            (Self::Enum { .. }, Encoding::Labels(labels)) => {
                labels.get(usize::try_from(number()).ok()?.checked_sub(1)?).cloned()
            }
            (Self::String { .. }, Encoding::Utf8) => String::from_utf8(bytes.into()).ok(),
            (Self::String { .. }, Encoding::Ascii) => {
                String::from_utf8(bytes.into()).ok().filter(|it| it.is_ascii())
            }
            (Self::String { .. }, Encoding::Latin1) => windows_1252(bytes),
            (Self::String { .. }, Encoding::Uuid) => Some(hyphenated(&sixteen_bytes(bytes)?)),
            _ => None,
        }
    }
}

/// The value of a BINARY(16), which is logged without its trailing zeros.
pub fn sixteen_bytes(logged: &[u8]) -> Option<[u8; 16]> {
    let mut bytes = [0; 16];
    bytes.get_mut(..logged.len())?.copy_from_slice(logged);
    Some(bytes)
}

pub fn windows_1252(bytes: &[u8]) -> Option<String> {
    let character = |&byte: &u8| match byte {
        0x80..=0x9f => WINDOWS_1252.chars().nth(usize::from(byte - 0x80)),
        _ => Some(byte.into()),
    };
    bytes.iter().map(character).collect()
}

/// Writes 16 bytes as a UUID.
pub fn hyphenated(bytes: &[u8]) -> String {
    let hyphen = |at| if [4, 6, 8, 10].contains(&at) { "-" } else { "" };
    bytes.iter().enumerate().map(|(at, byte)| format!("{}{byte:02x}", hyphen(at))).collect()
}

/// How many digits each group of a DECIMAL holds. Groups of nine are counted outwards from the point.
fn decimal_groups(precision: u8, scale: u8) -> impl Iterator<Item = usize> {
    let (whole, fraction) = (usize::from(precision - scale), usize::from(scale));
    let full = std::iter::repeat_n(9, whole / 9 + fraction / 9);
    [whole % 9].into_iter().chain(full).chain([fraction % 9]).filter(|&digits| digits > 0)
}

fn decimal(precision: u8, scale: u8, bytes: &[u8]) -> Option<String> {
    // The first bit is set in a positive number, and a negative one has all its bits inverted.
    let negative = bytes.first()? & 0x80 == 0;
    let mut bytes: Vec<u8> = bytes.iter().map(|&byte| if negative { !byte } else { byte }).collect();
    bytes[0] &= 0x7f;
    let (mut input, mut digits) = (Cursor::new(&bytes), String::new());
    for count in decimal_groups(precision, scale) {
        write!(digits, "{:0count$}", big_endian(input.take(GROUP_WIDTHS[count]).ok()?)).ok()?;
    }
    let (whole, fraction) = digits.split_at_checked(usize::from(precision - scale))?;
    let (sign, point) = (if negative { "-" } else { "" }, if scale > 0 { "." } else { "" });
    Some(format!("{sign}{:0>1}{point}{fraction}", whole.trim_start_matches('0')))
}
