//! Content codings (RFC 9110, section 8.4).

use std::io::{self, Read};

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use reqwest::header::{CONTENT_ENCODING, HeaderMap};

use crate::origin::error::{LoadError, one_line};

/// The value of `Accept-Encoding`.
pub const ACCEPTED: &str = "gzip, deflate, br, zstd";
/// No service has a reason to compress more often than this, and each layer costs a decoding.
const MAX_LAYERS: usize = 3;
/// The 8 MiB to which RFC 9659 limits zstd's window in HTTP, as a power of two.
const ZSTD_WINDOW_LOG: u32 = 23;
const BROTLI_BUFFER: usize = 8 << 10;

#[derive(Clone, Copy)]
pub enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// The codings of a response, in the order in which they were applied.
pub fn applied(headers: &HeaderMap) -> Result<Vec<Coding>, LoadError> {
    let mut codings = Vec::new();
    for value in headers.get_all(CONTENT_ENCODING) {
        for name in String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase().split(',') {
            codings.push(match name.trim() {
                "" | "identity" => continue,
                "gzip" | "x-gzip" => Coding::Gzip,
                "deflate" => Coding::Deflate,
                "br" => Coding::Brotli,
                "zstd" => Coding::Zstd,
                other => {
                    return Err(LoadError::Coding(one_line(format!("unknown Content-Encoding `{other}`"))));
                }
            });
        }
    }
    if codings.len() > MAX_LAYERS {
        return Err(LoadError::Coding(format!("it is compressed more than {MAX_LAYERS} times")));
    }
    Ok(codings)
}

/// The most that a body of `size` bytes takes when it is coded. Data that does not compress grows a little.
pub fn coded_size(size: usize) -> usize {
    size.saturating_add(size / 100 + 1024)
}

/// Undoes `codings`, and stops as soon as the result is over `max_size`.
pub fn decode(mut body: Vec<u8>, codings: &[Coding], max_size: usize) -> Result<Vec<u8>, LoadError> {
    for (layer, coding) in codings.iter().enumerate().rev() {
        let limit = if layer == 0 { max_size } else { coded_size(max_size) };
        let mut decoded = Vec::new();
        let read = |decoder: Box<dyn Read>| decoder.take(limit as u64 + 1).read_to_end(&mut decoded);
        coding
            .decoder(&body)
            .and_then(read)
            .map_err(|cause| LoadError::Coding(one_line(cause.to_string())))?;
        if decoded.len() > limit {
            return Err(LoadError::TooLarge(max_size));
        }
        body = decoded;
    }
    Ok(body)
}

impl Coding {
    fn decoder(self, body: &[u8]) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(body)),
            Self::Deflate if has_zlib_header(body) => Box::new(ZlibDecoder::new(body)),
            // Some servers leave out the zlib wrapper that the RFC demands, and curl reads them too.
            Self::Deflate => Box::new(DeflateDecoder::new(body)),
            Self::Brotli => Box::new(brotli_decompressor::Decompressor::new(body, BROTLI_BUFFER)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(body)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
        })
    }
}

/// RFC 1950 begins with the method 8, in two bytes that are a multiple of 31.
fn has_zlib_header(body: &[u8]) -> bool {
    body.first_chunk().is_some_and(|head| head[0] & 0x0f == 8 && u16::from_be_bytes(*head).is_multiple_of(31))
}
