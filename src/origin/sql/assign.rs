//! Which rows of a batch belong to which key.
//!
//! The database compared by the column's type and collation, so a row need not spell its key as the reader did: 7
//! answers `007`, and `tea` may answer `Téa`. Wherever that leaves a doubt, the database is asked again.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::table::Cell;

#[derive(Debug, Clone, PartialEq)]
pub enum Share {
    /// Indexes of rows; none for a key that has none.
    Rows(Vec<usize>),
    /// It has no rows, unless it equals another key. A batch of only such keys tells.
    Unsure,
    /// Only a query for this key alone tells.
    Ambiguous,
}

/// `rows` holds each row's key.
pub fn assign(keys: &[String], rows: &[&Cell]) -> Vec<Share> {
    // An integer equals only one plain spelling of a whole number.
    let is_exact = rows.iter().all(|row| matches!(row, Cell::Integer(_)))
        && keys.iter().all(|key| key.parse::<i128>().is_ok_and(|number| number.to_string() == *key));
    let class = |key: &str| if is_exact { key.to_owned() } else { fold(key) };
    let mut classes: HashMap<String, (usize, Vec<usize>)> = HashMap::new();
    for key in keys {
        classes.entry(class(key)).or_default().0 += 1;
    }
    for (at, row) in rows.iter().enumerate() {
        match row.as_capture().and_then(|key| classes.get_mut(&class(key))) {
            Some((_, own)) => own.push(at),
            // This row could be anyone's.
            None => return vec![Share::Ambiguous; keys.len()],
        }
    }
    let share = |key: &String| {
        let spells_it =
            |at: &usize| rows[*at].as_capture().is_some_and(|text| text.eq_ignore_ascii_case(key));
        match &classes[&class(key)] {
            (_, own) if own.is_empty() && !rows.is_empty() && !is_exact => Share::Unsure,
            (count, own) if own.is_empty() || (*count == 1 && own.iter().all(spells_it)) => {
                Share::Rows(own.clone())
            }
            _ => Share::Ambiguous,
        }
    };
    keys.iter().map(share).collect()
}

/// The same for spellings that a database may call equal. To take too many for the same only costs queries.
fn fold(key: &str) -> String {
    if let Ok(number) = key.trim().parse::<f64>() {
        return format!("{:e}", number.abs());
    }
    // utf8mb4_general_ci takes all characters beyond the basic plane, emoji among them, for one, and `ß` for `s`.
    let bare: String =
        key.to_lowercase().nfkd().filter(|c| !is_combining_mark(*c) && c.len_utf16() == 1).collect();
    deunicode::deunicode(&bare)
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "")
        .replace("ss", "s")
}

#[cfg(test)]
mod tests {
    use super::Share::{Ambiguous, Rows, Unsure};
    use super::*;

    fn shares(keys: &[&str], rows: &[&str]) -> Vec<Share> {
        let keys: Vec<_> = keys.iter().map(|key| key.to_string()).collect();
        let cell = |text: &&str| {
            text.parse().map_or(Cell::Text(text.to_string()), |n: i64| Cell::Integer(n.to_string()))
        };
        assign(&keys, &rows.iter().map(cell).collect::<Vec<_>>().iter().collect::<Vec<_>>())
    }

    #[test]
    fn only_doubt_costs_another_query() {
        assert_eq!(
            shares(&["1", "2", "3"], &["3", "1", "3"]),
            [Rows(vec![1]), Rows(vec![]), Rows(vec![0, 2])]
        );
        assert_eq!(
            shares(&["tea", "Tea", "x", "y"], &["tea", "X"]),
            [Ambiguous, Ambiguous, Rows(vec![1]), Unsure]
        );
        assert_eq!(shares(&["ø", "茶"], &[]), [Rows(vec![]), Rows(vec![])]);
    }
}
