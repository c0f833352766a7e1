//! Which rows of a batch belong to which key.
//!
//! The database compared by the column's collation, which may ignore case, accents and trailing spaces, so a row
//! need not spell its key as the reader did. Wherever that leaves a doubt, the database is asked again.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

#[derive(Debug, Clone, PartialEq)]
pub enum Share {
    /// Indexes of rows; none for a key that has none.
    Rows(Vec<usize>),
    /// It has no rows, unless it equals another key in a way that [`fold`] does not know. A batch of such keys tells.
    Unsure,
    /// Only a query for this key alone tells.
    Ambiguous,
}

/// `rows` holds each row's key, if it is text or a number.
pub fn assign(keys: &[String], rows: &[Option<&str>]) -> Vec<Share> {
    let folded: Vec<_> = keys.iter().map(|key| fold(key)).collect();
    let mut classes: HashMap<&str, (usize, Vec<usize>)> = HashMap::new();
    for key in &folded {
        classes.entry(key).or_default().0 += 1;
    }
    for (at, key) in rows.iter().enumerate() {
        match key.and_then(|key| classes.get_mut(&*fold(key))) {
            Some((_, rows)) => rows.push(at),
            // This row could be anyone's.
            None => return vec![Share::Ambiguous; keys.len()],
        }
    }
    let sure = rows.is_empty() || keys.iter().all(|key| key.is_ascii());
    let share = |key: &String| match &classes[key.as_str()] {
        (_, rows) if rows.is_empty() && !sure => Share::Unsure,
        (2.., rows) if !rows.is_empty() => Share::Ambiguous,
        (_, rows) => Share::Rows(rows.clone()),
    };
    folded.iter().map(share).collect()
}

/// The same for all spellings that common collations call equal.
fn fold(key: &str) -> String {
    // utf8mb4_general_ci takes all characters beyond the basic plane, emoji among them, for one.
    let plane = |c: char| if c.len_utf16() > 1 { char::REPLACEMENT_CHARACTER } else { c };
    let bare = key.trim_end_matches(' ').nfkd().filter(|c| !is_combining_mark(*c));
    bare.flat_map(char::to_uppercase).map(plane).collect()
}

#[cfg(test)]
mod tests {
    use super::Share::{Ambiguous, Rows, Unsure};
    use super::*;

    fn shares(keys: &[&str], rows: &[&str]) -> Vec<Share> {
        let keys: Vec<_> = keys.iter().map(|key| key.to_string()).collect();
        assign(&keys, &rows.iter().copied().map(Some).collect::<Vec<_>>())
    }

    #[test]
    fn rows_go_to_the_one_key_that_can_have_matched_them() {
        assert_eq!(
            shares(&["1", "2", "3"], &["3", "1", "3"]),
            [Rows(vec![1]), Rows(vec![]), Rows(vec![0, 2])]
        );
        assert_eq!(shares(&["cafe", "tea"], &["TEA ", "Café"]), [Rows(vec![1]), Rows(vec![0])]);
    }

    #[test]
    fn doubt_is_left_to_the_database() {
        assert_eq!(shares(&["tea", "Tea", "x"], &["tea", "x"]), [Ambiguous, Ambiguous, Rows(vec![1])]);
        assert_eq!(shares(&["1", "2"], &["1", "2.00"]), [Ambiguous, Ambiguous]);
        assert_eq!(shares(&["ø", "o"], &["o"]), [Unsure, Rows(vec![0])]);
        assert_eq!(shares(&["ø", "茶"], &[]), [Rows(vec![]), Rows(vec![])]);
    }
}
