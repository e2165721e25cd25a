//! Imports point one way.

use std::{fs, path::Path};

use crate::prelude::*;

const LEAVES: [&str; 9] = [
    "annotations",
    "backoff",
    "finalizer",
    "fingerprint",
    "key",
    "naming",
    "shared",
    "text",
    "turns",
];
const PURE: [&str; 7] = [
    "decide",
    "health",
    "plan",
    "problem",
    "resources",
    "settings",
    "source",
];
const EDGE: [&str; 7] = [
    "cli",
    "cluster",
    "controller",
    "handshake",
    "share",
    "telemetry",
    "vault",
];
const IMPURE: [&str; 14] = [
    "tokio",
    "reqwest",
    "hyper",
    "azure_core",
    "azure_identity",
    "kube::Client",
    "Client::",
    "Api",
    "runtime",
    "Timestamp::now",
    "Instant::now",
    "elapsed",
    "SystemTime",
    "fastrand",
];

/// A module's code, without its comments and tests.
fn code_of(path: &Path) -> String {
    if path.ends_with("tests") {
        return String::new();
    }
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .map(|entry| code_of(&entry.unwrap().path()))
            .collect();
    }
    let text = if path.ends_with("tests.rs") || path.ends_with("scene.rs") {
        String::new()
    } else {
        fs::read_to_string(path.with_extension("rs")).unwrap()
    };
    let code = text.split("mod tests {").next().unwrap();
    code.lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// The first word of each path after `crate::`, braces included.
fn modules_used(code: &str) -> Vec<String> {
    let mut used = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let mut depth = 0;
        for piece in rest.split_inclusive(['{', '}', ',']) {
            let word: String = piece
                .trim_start()
                .chars()
                .take_while(|letter| letter.is_ascii_lowercase())
                .collect();
            used.extend((depth <= 1 && !word.is_empty()).then_some(word));
            depth += i32::from(piece.ends_with('{')) - i32::from(piece.ends_with('}'));
            if depth == 0 || !rest.starts_with('{') {
                break;
            }
        }
    }
    used
}

#[test]
fn leaves_and_pure_modules_know_nothing_above_them() {
    assert_eq!(
        modules_used("use crate::{a::{b, c}, d}; crate::e::f(g, h)"),
        ["a", "d", "e"]
    );
    for (modules, allowed) in [
        (&LEAVES[..], LEAVES.to_vec()),
        (&PURE, [&LEAVES[..], &PURE].concat()),
    ] {
        for module in modules {
            let code = code_of(&project("src").join(module));
            assert_eq!(
                modules_used(&code)
                    .iter()
                    .find(|used| !allowed.contains(&used.as_str())),
                None,
                "in {module}"
            );
            let words: Vec<_> = code
                .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                .collect();
            assert_eq!(
                IMPURE
                    .iter()
                    .filter(|word| (*module, **word) != ("backoff", "fastrand"))
                    .find(
                        |word| words.contains(word) || word.contains("::") && code.contains(*word)
                    ),
                None,
                "in {module}"
            );
        }
    }
}

#[test]
fn every_module_has_a_layer() {
    for entry in fs::read_dir(project("src")).unwrap() {
        let name = entry
            .unwrap()
            .path()
            .file_stem()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned();
        assert!(
            [&LEAVES[..], &PURE, &EDGE, &["lib", "main", "fuzz"]]
                .concat()
                .contains(&&*name),
            "{name}"
        );
    }
}

#[test]
fn no_decision_reads_a_cache_or_checks_a_chain() {
    let code = code_of(&project("src/decide"));
    for word in [
        "Mutex", "Shared", "LazyLock", ".known(", ".check(", ".delay(",
    ] {
        assert!(!code.contains(word), "{word}");
    }
}
