//! Which rows of a batch belong to which key.
//!
//! The database compared by the column's type and collation, so a row need not spell its key as the reader did: 7
//! answers `007`, and `tea` may answer `Téa`. Wherever that leaves a doubt, the database is asked again.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::table::Cell;

/// What a batch found out about one key.
#[derive(Debug, PartialEq)]
pub enum Answer<T> {
    Found(T),
    /// It has no rows, unless it equals another key. A batch of only such keys tells. Never given to all keys.
    AskAgain,
    /// Only a query for this key alone tells.
    AskAlone,
}

/// `rows` holds each row's key. `found` is given the indexes of a key's rows, which may be none.
pub fn assign<T>(keys: &[String], rows: &[&Cell], found: impl Fn(&[usize]) -> T) -> Vec<Answer<T>> {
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
            None => return keys.iter().map(|_| Answer::AskAlone).collect(),
        }
    }
    let answer = |key: &String| {
        let spells_it =
            |at: &usize| rows[*at].as_capture().is_some_and(|text| text.eq_ignore_ascii_case(key));
        match &classes[&class(key)] {
            (_, own) if own.is_empty() && !rows.is_empty() && !is_exact => Answer::AskAgain,
            (count, own) if own.is_empty() || (*count == 1 && own.iter().all(spells_it)) => {
                Answer::Found(found(own))
            }
            _ => Answer::AskAlone,
        }
    };
    keys.iter().map(answer).collect()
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
    use super::Answer::{AskAgain, AskAlone, Found};
    use super::*;

    fn answers(keys: &[&str], rows: &[&str]) -> Vec<Answer<Vec<usize>>> {
        let keys: Vec<_> = keys.iter().map(|key| key.to_string()).collect();
        let cell = |text: &&str| {
            text.parse().map_or(Cell::Text(text.to_string()), |n: i64| Cell::Integer(n.to_string()))
        };
        assign(&keys, &rows.iter().map(cell).collect::<Vec<_>>().iter().collect::<Vec<_>>(), <[_]>::to_vec)
    }

    #[test]
    fn only_doubt_costs_another_query() {
        assert_eq!(
            answers(&["1", "2", "3"], &["3", "1", "3"]),
            [Found(vec![1]), Found(vec![]), Found(vec![0, 2])]
        );
        assert_eq!(
            answers(&["tea", "Tea", "x", "y"], &["tea", "X"]),
            [AskAlone, AskAlone, Found(vec![1]), AskAgain]
        );
        assert_eq!(answers(&["ø", "茶"], &[]), [Found(vec![]), Found(vec![])]);
    }
}
