//! Finds a rule that can never apply because an earlier one takes all its keys.

use crate::config::{CaptureKind, Rule};

/// Tries the keys that are hardest for another pattern to match: their values have so little in common that
/// only a capture at least as wide takes them all.
pub fn find<'a>(earlier: &'a [Rule], rule: &Rule) -> Option<&'a Rule> {
    let keys = [0, 1, 2].map(|round| {
        rule.pattern.fill(rule.pattern.captures().iter().map(|capture| samples(capture.kind)[round]))
    });
    earlier.iter().find(|other| other.db == rule.db && keys.iter().all(|key| other.pattern.matches(key)))
}

fn samples(kind: CaptureKind) -> [&'static str; 3] {
    match kind {
        CaptureKind::Int => ["0", "-9223372036854775808", "18446744073709551615"],
        CaptureKind::Uuid => [
            "00000000-0000-0000-0000-000000000000",
            "ffffffff-ffff-ffff-ffff-ffffffffffff",
            "12345678-9abc-def1-2345-6789abcdef12",
        ],
        CaptureKind::Text => ["\u{e000}", "\u{e001}", "\u{e002}"],
        CaptureKind::Rest => ["\u{e000}", ":", "\u{e001}:\u{e002}"],
    }
}
