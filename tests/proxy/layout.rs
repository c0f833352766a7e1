//! Each module of `src` imports only those before it, and the files of the core form no circle.

use std::fs;
use std::path::{Path, PathBuf};

const ORDER: [&str; 17] = [
    "resp",
    "command",
    "config",
    "telemetry",
    "origin",
    "upstream",
    "topology",
    "near",
    "cache",
    "purge",
    "verify",
    "changes",
    "session",
    "worker",
    "server",
    "cli",
    "simulation",
];

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() { entries(&path).flat_map(files).collect() } else { vec![path] }
}

/// What follows each path to the crate's root, in a file whose module lies `depth` below it.
fn imports(source: &str, depth: usize) -> Vec<&str> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    // A test module within the file is one deeper, so `super::*` and `super::Type` are no module of the root.
    let upwards = "super::".repeat(depth);
    let relative = source.split(&upwards).skip(1).filter_map(|rest| rest.split_once("::")).map(|it| it.0);
    let absolute = source.split("crate::").skip(1).filter_map(|rest| rest.split(|c| !is_name(c)).next());
    absolute.chain(relative.filter(|name| ORDER.contains(name))).collect()
}

#[test]
fn modules_import_only_those_before_them() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for folder in entries(&source).filter(|path| !path.ends_with("lib.rs") && !path.ends_with("main.rs")) {
        let place = ORDER.iter().position(|name| folder.ends_with(name));
        let allowed = &ORDER[..=place.unwrap_or_else(|| panic!("{folder:?} has no place in the order"))];
        for file in files(folder).iter().filter(|file| file.extension().is_some_and(|it| it == "rs")) {
            let depth =
                file.strip_prefix(&source).unwrap().iter().count() - usize::from(file.ends_with("mod.rs"));
            for name in imports(&fs::read_to_string(file).unwrap(), depth) {
                assert!(allowed.contains(&name), "{file:?} imports crate::{name}");
            }
        }
    }
}

#[test]
fn imports_are_found_however_they_are_written() {
    let source =
        "use crate::cli::Args; use super::super::server::Server; use super::cache; use crate::{near, resp};";
    // A group gives the empty name, which no module may import.
    assert_eq!(imports(source, 2), ["cli", "", "server"]);
}

/// The files that a file names in its `use` lines. A name that a folder only passes on counts as its `mod.rs`.
fn imported_files(file: &Path, source: &Path) -> Vec<PathBuf> {
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().filter_map(|line| line.strip_prefix("use ").or(line.strip_prefix("pub use ")));
    let folder = file.parent().unwrap();
    let resolve = |path: &str| {
        let own = if file.ends_with("mod.rs") { folder.to_owned() } else { file.with_extension("") };
        let mut place = own.clone();
        for name in path.trim_end_matches(';').split("::") {
            match name {
                "crate" => place = source.to_owned(),
                "super" => drop(place.pop()),
                _ if place.join(name).is_dir() || place.join(name).with_extension("rs").is_file() => {
                    place.push(name)
                }
                _ => break,
            }
        }
        (place != own).then(|| if place.is_dir() { place.join("mod.rs") } else { place.with_extension("rs") })
    };
    lines.filter_map(resolve).collect()
}

#[test]
fn the_files_of_the_core_import_each_other_in_no_circle() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let core =
        ["cache", "changes", "session", "worker"].into_iter().flat_map(|module| files(source.join(module)));
    let mut left: Vec<_> = core
        .filter(|file| file.extension().is_some_and(|it| it == "rs"))
        .map(|file| (imported_files(&file, &source), file))
        .collect();
    assert!(left.iter().any(|(imports, _)| imports.contains(&source.join("session/gate.rs"))));
    // A file that imports none of those that are left is in no circle.
    while let Some(free) =
        left.iter().position(|(imports, _)| !left.iter().any(|(_, file)| imports.contains(file)))
    {
        left.swap_remove(free);
    }
    assert_eq!(left.into_iter().map(|(_, file)| file).collect::<Vec<_>>(), [] as [PathBuf; 0]);
}
