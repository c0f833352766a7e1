//! The proxy's parsers, compiled from its own source.

#[path = "../../src/changes/decode/mod.rs"]
pub mod decode;
#[path = "../../src/config/pattern.rs"]
pub mod pattern;
#[path = "../../src/resp/mod.rs"]
#[expect(clippy::len_without_is_empty, reason = "the module is public only here")]
pub mod resp;

/// Reads a fuzzer's input as a stream and the places where it is cut, the last being its end.
///
/// The first two bytes give the lengths of alternate pieces.
pub fn cut(input: &[u8]) -> Option<(&[u8], Vec<usize>)> {
    let (lengths, stream) = input.split_first_chunk::<2>()?;
    let ends = lengths.iter().cycle().scan(0, |end, &length| {
        *end += usize::from(length) + 1;
        Some(*end)
    });
    Some((stream, ends.take_while(|&end| end < stream.len()).chain([stream.len()]).collect()))
}
