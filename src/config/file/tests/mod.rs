mod accepted;
mod pasted;
mod published;
mod refused;
mod rules;
mod secrets;

use std::collections::HashMap;
use std::env::VarError;

use super::*;

const HTTP: &str = r#"[origins.api]
url = "https://catalog.example"

[[rules]]
name = "shop"
pattern = "shop:<id:int>"
origin = "api"
path = "/shops/<id>"
ttl = "30m"
"#;

const SQL: &str = r#"[origins.db]
url = "mysql://app@db/shops"

[[rules]]
name = "shop"
pattern = "shop:<id:int>"
origin = "db"
query = "SELECT * FROM shop WHERE id = ?"
ttl = "30m"
"#;

/// Has these variables, and every file whose name does not say `missing`.
struct Fake(HashMap<String, String>);

impl Host for Fake {
    fn variable(&self, name: &str) -> Result<String, VarError> {
        self.0.get(name).cloned().ok_or(VarError::NotPresent)
    }

    fn read(&self, path: &Path) -> io::Result<String> {
        self.check_file(path).map(|()| "example".to_owned())
    }

    fn check_file(&self, path: &Path) -> io::Result<()> {
        if path.ends_with("missing") { Err(io::ErrorKind::NotFound.into()) } else { Ok(()) }
    }
}

fn parse(text: &str) -> Result<Loaded, ConfigError> {
    let variables = [
        ("N", "8"),
        ("EMPTY", ""),
        ("NESTED", "${N}"),
        ("SECRET", "hunter2 @/?#\"\\:%é"),
        ("ENCODED", "a%40b"),
    ];
    let host = Fake(variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
    parse_on(&host, text, Path::new("/etc/hg/herdgate.toml"))
}

#[track_caller]
fn load(text: &str) -> Loaded {
    parse(text).unwrap_or_else(|error| panic!("{error}"))
}

/// The configuration in a file that gives no warning.
#[track_caller]
fn config(text: &str) -> Config {
    let loaded = load(text);
    assert_eq!(loaded.warnings, [""; 0]);
    loaded.config
}

#[track_caller]
fn error(text: &str) -> String {
    parse(text).map(|_| text).expect_err("this was accepted").to_string()
}

/// Each message must name its cause, and must not repeat `hunter2`, which is the secret in every test.
#[track_caller]
fn refuses(base: &str, cases: &[(&str, &str)]) {
    for (lines, cause) in cases {
        let error = error(&with(base, lines));
        assert!(
            error.contains(cause) && !error.contains("hunter2"),
            "{lines}\nshould say: {cause}\nbut says: {error}"
        );
    }
}

/// `base` with each line of `lines` in place of the line with the same key, or else at the end.
fn with(base: &str, lines: &str) -> String {
    let key = |line: &str| line.split(' ').next().map(str::to_owned);
    let kept = base.lines().map(|old| lines.lines().find(|new| key(new) == key(old)).unwrap_or(old));
    let added = lines.lines().filter(|new| base.lines().all(|old| key(old) != key(new)));
    kept.chain(added).map(|line| format!("{line}\n")).collect()
}
