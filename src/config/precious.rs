//! Keys whose names say that they hold a session or a lock. Unlike a cached value, such a key must not vanish early.

use super::Pattern;

/// Words by which frameworks name keys that are not a cache, even if they are read and written like one.
const WORDS: [&str; 7] = ["session", "sessions", "sessionid", "sess", "lock", "locks", "mutex"];

/// Whether `key` is named as a session or a lock by a word that `pattern` does not spell.
///
/// A wide pattern such as `app:<rest:rest>` takes in `app:session:1` by accident. Whoever writes
/// `conference:session:<id>` means a cache.
pub fn names_session_or_lock(pattern: &Pattern, key: &[u8]) -> bool {
    session_or_lock_words(key).any(|word| {
        !pattern.literals().iter().any(|literal| session_or_lock_words(literal).any(|other| other == word))
    })
}

/// The words in `text` that name a session or a lock, in lower case.
pub fn session_or_lock_words(text: &[u8]) -> impl Iterator<Item = &'static str> {
    words(text).filter_map(|word| WORDS.into_iter().find(|known| word.eq_ignore_ascii_case(known.as_bytes())))
}

/// The runs of letters in `text`, also split where camel case begins a word, as in `userLock` or `MWSession`.
fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let runs = text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic());
    runs.flat_map(|mut rest| {
        std::iter::from_fn(move || {
            let is_lower = |at: usize| rest.get(at).is_some_and(u8::is_ascii_lowercase);
            let begins_word =
                |&at: &usize| rest[at].is_ascii_uppercase() && (is_lower(at - 1) || is_lower(at + 1));
            let word;
            (word, rest) = rest.split_at((1..rest.len()).find(begins_word).unwrap_or(rest.len()));
            (!word.is_empty()).then_some(word)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_precious(pattern: &str, key: &str) -> bool {
        names_session_or_lock(&Pattern::parse(pattern).unwrap(), key.as_bytes())
    }

    #[test]
    fn only_a_whole_word_names_a_session_or_a_lock() {
        for name in
            ["PHPREDIS_SESSION:1", "django.contrib.sessions.cache9x", "MWSession:a", "cartLock", "sess1"]
        {
            assert!(is_precious("app:<rest:rest>", &format!("app:{name}")), "{name}");
        }
        for name in ["blocks:1", "Sherlock", "obsession", "LOCKER", "élock", ""] {
            assert!(!is_precious("app:<rest:rest>", &format!("app:{name}")), "{name}");
        }
    }

    #[test]
    fn a_word_that_the_pattern_spells_is_meant() {
        assert!(!is_precious("talks:session:<rest:rest>", "talks:session:7"));
        assert!(is_precious("talks:session:<rest:rest>", "talks:session:7:lock"));
    }
}
