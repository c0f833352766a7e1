//! Values that say which key and version they are, so that a reply in the wrong place or with a wrong byte shows.

use std::sync::LazyLock;

use crate::simulation::scenario::LARGE_VALUE;

/// Its period is a prime, so that bytes which are lost or repeated shift all that follows.
static PADDING: LazyLock<Vec<u8>> = LazyLock::new(|| (0..LARGE_VALUE).map(|at| (at % 251) as u8).collect());

pub fn value(key: &str, version: u64, padding: usize) -> Vec<u8> {
    [format!("{key} {version} {padding} ").as_bytes(), &PADDING[..padding]].concat()
}

/// The version of a value, if it is an intact value of this key.
pub fn version(key: &str, value: &[u8]) -> Option<u64> {
    let mut fields = value.strip_prefix(key.as_bytes())?.strip_prefix(b" ")?.splitn(3, |&byte| byte == b' ');
    let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<u64>().ok();
    let (version, padding) = (number()?, number()?);
    (fields.next()? == PADDING.get(..padding as usize)?).then_some(version)
}
