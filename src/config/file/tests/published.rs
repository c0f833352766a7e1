//! Everything that the repository shows or ships about the file is true.

use serde_json::Value;
use toml::Table as Toml;

use super::super::schema::sections_with;
use super::super::tls::UNVERIFIED;
use super::*;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The files under `path` with one of these extensions, and their text.
fn files(path: &Path, extensions: &[&str]) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| files(&entry.unwrap().path(), extensions))
            .collect();
    }
    let wanted =
        path.is_file() && extensions.iter().any(|wanted| path.extension().is_some_and(|it| it == *wanted));
    wanted.then(|| (path.to_owned(), fs::read_to_string(path).unwrap())).into_iter().collect()
}

/// Sets each variable that has no default to something that suits its name.
fn check(path: &Path, text: &str) {
    let value = |name: &str| match name {
        _ if name.contains("REDIS_URL") => "redis://cache",
        _ if name.contains("DATABASE_URL") || name.contains("DB_URL") => database_for(text),
        _ if name.ends_with("URL") => "https://example.com",
        _ => "example",
    };
    let names = text.split("${").skip(1).filter_map(|after| Some(after.split_once('}')?.0));
    let host = Fake(names.map(|name| (name.to_owned(), value(name).to_owned())).collect());
    let loaded = parse_on(&host, text, path).unwrap_or_else(|error| panic!("{error}\n\nin\n\n{text}"));
    // The manual has to show how to turn the check of certificates off.
    let expected =
        |warning: &String| path.extension().is_some_and(|it| it == "md") && warning.ends_with(UNVERIFIED);
    assert!(loaded.warnings.iter().all(expected), "{:?} in\n{text}", loaded.warnings);
}

fn database_for(text: &str) -> &'static str {
    if text.contains("$1") { "postgres://db" } else { "mysql://db" }
}

/// Adds only what a fragment leaves out: the section around bare keys of a rule or an origin, a rule's
/// required keys, and the origins that rules name. With both origins and rules it is a whole file, and gets nothing.
fn complete(fragment: &str) -> String {
    let mut root: Toml = fragment.parse().unwrap_or_else(|error| panic!("{error}"));
    if root.contains_key("origins") && root.contains_key("rules") {
        return fragment.to_owned();
    }
    for (section, wrap) in [("[[rules]]", "rules = [{}]"), ("[origins.NAME]", "origins.example = {}")] {
        let belongs = |name: &str| sections_with(name).concat().contains(section);
        if root.keys().all(|name| belongs(name)) && !root.contains_key("tls") {
            root = wrap.replace("{}", &toml::Value::from(root).to_string()).parse().unwrap();
        }
    }
    let fill = |table: &mut toml::Value, key: &str, value: &str| {
        table.as_table_mut().unwrap().entry(key).or_insert(value.into());
    };
    let mut origins = root.remove("origins").map_or(Toml::new(), |origins| origins.try_into().unwrap());
    let rules = root.get_mut("rules").and_then(toml::Value::as_array_mut).into_iter().flatten();
    for (number, rule) in rules.enumerate() {
        let name = format!("example{number}");
        fill(rule, "name", &name);
        fill(rule, "pattern", &format!("{name}:<id:int>"));
        let mut sources = rule.get("invalidate").and_then(toml::Value::as_array).into_iter().flatten();
        let database = database_for(&rule.to_string());
        for source in sources.clone().filter_map(|entry| entry.get("origin")?.as_str()) {
            fill(origins.entry(source).or_insert(Toml::new().into()), "url", database);
        }
        if rule.get("filled_by").and_then(toml::Value::as_str) == Some("client") {
            continue;
        }
        let sql =
            ["query", "batch_query", "warm_query", "shape", "json"].iter().any(|key| rule.get(key).is_some())
                || sources.any(|entry| entry.get("origin").is_none());
        let url = if sql { database } else { "https://example.com" };
        let (key, request) = match url.split_once(':').unwrap().0 {
            "postgres" => ("query", "SELECT $1"),
            "mysql" => ("query", "SELECT ?"),
            _ => ("path", "/"),
        };
        for (key, value) in [(key, request), ("origin", &name), ("ttl", "1m")] {
            fill(rule, key, value);
        }
        fill(origins.entry(rule["origin"].as_str().unwrap()).or_insert(Toml::new().into()), "url", url);
    }
    for (_, origin) in &mut origins {
        let url = if origin.get("changes").is_some() { "postgres://db" } else { "https://example.com" };
        fill(origin, "url", url);
    }
    root.insert("origins".to_owned(), origins.into());
    root.to_string()
}

#[test]
fn every_block_in_the_docs_is_valid() {
    let mut checked = 0;
    for (path, text) in
        ["README.md", "docs", "config", "deploy"].iter().flat_map(|it| files(&repository().join(it), &["md"]))
    {
        for block in text.split("```toml").skip(1) {
            check(&path, &complete(block.split_once("```").unwrap().0));
            checked += 1;
        }
    }
    assert!(checked >= 5, "only {checked} blocks were found");
}

#[test]
fn completing_a_fragment_hides_no_mistake() {
    let nameless =
        "origins.a.url = 'http://a'\nrules = [{ pattern = 'a', origin = 'a', path = '/', ttl = 1 }]";
    for fragment in [
        "strategy = 'logical'",
        "max_concurrency = 0",
        "[[rules]]\nquery = 'SELECT ?, ?'",
        "tll = 1",
        nameless,
    ] {
        error(&complete(fragment));
    }
    assert_eq!(config(&complete("near_ttl = 2")).rules[0].policy.near_ttl.unwrap().as_secs(), 2);
}

#[test]
fn every_shipped_file_is_valid_as_it_stands() {
    let mut found =
        [files(&repository().join("config"), &["toml"]), files(&repository().join("deploy"), &["toml"])]
            .concat();
    for (path, text) in files(&repository().join("deploy"), &["yaml", "yml"]) {
        for (at, marker) in text.match_indices(".toml: |\n") {
            let block = &text[at + marker.len()..];
            let indent = &block[..block.len() - block.trim_start().len()];
            let lines = block.lines().take_while(|line| line.is_empty() || line.starts_with(indent));
            found.push((path.clone(), lines.collect::<Vec<_>>().join("\n")));
        }
    }
    assert!(!found.is_empty());
    found.iter().for_each(|(path, text)| check(path, text));
}

/// The name of each key under `schema` that is not itself a section, with what the reference must give as its default.
fn defaults(schema: &Value) -> Vec<(String, String)> {
    let section = [schema, &schema["items"], &schema["additionalProperties"]];
    let Some(section) = section.into_iter().find(|it| it["properties"].is_object()) else { return vec![] };
    let is_required = |name: &str| section["required"].as_array().is_some_and(|it| it.contains(&name.into()));
    let keys = section["properties"].as_object().unwrap().iter();
    keys.flat_map(|(name, key)| match (defaults(key), key["default"].get(0).unwrap_or(&key["default"])) {
        (inner, _) if !inner.is_empty() => inner,
        (_, Value::Null) => vec![(name.clone(), if is_required(name) { "required" } else { "" }.into())],
        (_, value) => vec![(name.clone(), format!("`{value}`").replace(".0`", "`"))],
    })
    .collect()
}

#[test]
fn the_reference_has_every_key_with_its_default() {
    let reference = fs::read_to_string(repository().join("docs/configuration.md")).unwrap();
    let rows: Vec<Vec<_>> = reference.lines().map(|line| line.split('|').collect()).collect();
    let keys = defaults(&json_schema().parse().unwrap());
    assert!(keys.len() > 90, "only {} keys were found", keys.len());
    for (name, default) in keys {
        let names = |cell: &str| cell.replace('.', "`").contains(&format!("`{name}`"));
        assert!(rows.iter().any(|row| row.len() > 3 && names(row[1]) && row[2].contains(&default)), "{name}");
    }
}

#[test]
fn the_schema_file_is_current() {
    let path = repository().join("config/herdgate.schema.json");
    if std::env::var_os("HERDGATE_WRITE_SCHEMA").is_some() {
        fs::write(&path, json_schema()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == json_schema(), "run this test with HERDGATE_WRITE_SCHEMA=1");
}
