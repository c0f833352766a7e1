//! One form for all the ways in which readers can spell a value that the database takes for the same.
//!
//! Two values that differ may share a form, which only ends a key too many. The form is part of the stored format, and is
//! chosen so that most keys already have it.

use jiff::civil::Date;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::config::Pattern;

/// No column holds a number with more zeros than this, and writing them out must take little memory.
const LARGEST_EXPONENT: u16 = 400;

/// The key with each text capture folded. It need not match the pattern. `None` if `key` itself does not.
pub fn fold_key(pattern: &Pattern, key: &[u8]) -> Option<Vec<u8>> {
    let mut values = pattern.extract(key)?;
    for (value, _) in values.iter_mut().zip(pattern.captures()).filter(|(_, it)| it.kind.is_text()) {
        *value = fold(value);
    }
    Some(pattern.fill(values.iter().map(String::as_str)))
}

pub fn fold(text: &str) -> String {
    let letters = fold_letters(text);
    let text = letters.trim();
    // The number comes first, so that the zeros before it cannot decide whether it passes for a UUID or a date.
    match fold_number(text) {
        Some(number) => date(&number).unwrap_or(number),
        None => match fold_uuid(text) {
            Some(uuid) => fold_number(&uuid.replace('-', "")).map_or(uuid, |number| fold(&number)),
            None => date(text).unwrap_or_else(|| text.to_owned()),
        },
    }
}

/// Leaves out what collations ignore: case, accents, width and invisible characters.
fn fold_letters(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    let bare = text.nfkd().filter(|c| !is_combining_mark(*c));
    for letter in bare.flat_map(char::to_lowercase).flat_map(char::to_uppercase).flat_map(char::to_lowercase)
    {
        match letter {
            // `ß` has become `ss` here, but `utf8mb4_general_ci` takes it for one `s`.
            's' if folded.ends_with('s') => {}
            'æ' => folded.push_str("ae"),
            'œ' => folded.push_str("oe"),
            'ø' => folded.push('o'),
            'đ' | 'ð' => folded.push('d'),
            'ħ' => folded.push('h'),
            'ł' => folded.push('l'),
            // Katakana equals hiragana, which stands this far before it.
            'ァ'..='ヶ' => folded.extend(char::from_u32(u32::from(letter) - 0x60)),
            '\u{ad}'
            | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}'
            | '\u{feff}' => {}
            // That collation also takes all characters beyond the basic plane, emoji among them, for one.
            '\u{10000}'.. => folded.push(char::REPLACEMENT_CHARACTER),
            _ => folded.push(letter),
        }
    }
    // Korean syllables were taken apart above.
    folded.nfc().collect()
}

/// `007`, `+7`, `7.00` and `0.7e1` are all `7`. `None` if the text is no number.
pub fn fold_number(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let exponent = exponent.parse::<i16>().ok().filter(|it| it.unsigned_abs() <= LARGEST_EXPONENT)?;
    let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let zeros = "0".repeat(exponent.unsigned_abs().into());
    let padded = [&*zeros, &digits, &zeros].concat();
    let (whole, fraction) = padded.split_at((zeros.len() + whole.len()).checked_add_signed(exponent.into())?);
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let is_negative = mantissa.starts_with('-') && !(whole.is_empty() && fraction.is_empty());
    let (sign, point) = (if is_negative { "-" } else { "" }, if fraction.is_empty() { "" } else { "." });
    Some(format!("{sign}{whole:0>1}{point}{fraction}"))
}

/// In small letters with the usual hyphens, from any form that databases accept. `None` if the text is no UUID.
pub fn fold_uuid(text: &str) -> Option<String> {
    let hex = text.trim_matches(['{', '}']).replace('-', "").to_ascii_lowercase();
    (hex.len() == 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

/// `20240229`, `2024/2/29` and `2024.02.29` are all `2024-02-29`.
fn date(text: &str) -> Option<String> {
    let (year, month, day) = match text.split(['-', '/', '.']).collect::<Vec<_>>()[..] {
        [year, month, day] if year.len() == 4 => (year, month, day),
        [digits] if digits.len() == 8 => (digits.get(..4)?, digits.get(4..6)?, digits.get(6..)?),
        _ => return None,
    };
    Some(Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok()?.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_value_share_a_form_that_other_values_lack() {
        let uuid = "6ccd780c-baba-4026-9564-5b8c656024db";
        let values: [&[&str]; 15] = [
            &["jose", "José", "jOSE", "Jose\u{301} ", "ＪＯＳＥ", "jo\u{200b}se"],
            &["strase", "Straße", "STRASSE", "STRAẞE"],
            &["istanbul", "İstanbul", "ıstanbul"],
            &["soren-lodz", "Søren-Łódź"],
            &["οδοσ", "ΟΔΟΣ", "οδός"],
            &["らーめん", "ラーメン"],
            &["한국"],
            &["7", "007", "+7", " 7", "7.00", "7.", "0.7E1", "700e-2", "00000000000000000000000000000007"],
            &["-0.5", "-.50", "-5e-1"],
            &["0", "-0.0", "0e9"],
            &[uuid, &uuid.to_uppercase(), &uuid.replace('-', ""), &format!("{{{uuid}}}")],
            &["1", "00000000-0000-0000-0000-000000000001", "00000000000000000000000000000001"],
            &["2024-02-29", "20240229", "020240229", "2024/2/29"],
            &["1e999"],
            &["", " "],
        ];
        for spellings in values {
            spellings.iter().for_each(|spelling| assert_eq!(fold(spelling), spellings[0], "{spelling}"));
        }
    }

    #[test]
    fn only_the_text_captures_of_a_key_are_folded() {
        let pattern = Pattern::parse("Day:<day:int>:<name>").unwrap();
        assert_eq!(fold_key(&pattern, "Day:20240229:José".as_bytes()).unwrap(), b"Day:20240229:jose");
    }
}
