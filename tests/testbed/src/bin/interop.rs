//! `make interop`: each odd chain by itself, and then seeded mixtures, through kvtls and the real programs.

use std::{path::Path, process::ExitCode};

use testbed::interop::{self, Draft};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [binary, count] = &arguments[..] else {
        panic!("usage: interop KVTLS COUNT")
    };
    let mut drafts = Draft::with_each_twist();
    drafts.extend((0..count.parse().unwrap()).map(Draft::seeded));
    let outcome = interop::compare(Path::new(binary), &drafts);
    outcome
        .disagreements
        .iter()
        .for_each(|disagreement| println!("{disagreement}"));
    println!(
        "Of {} chains, {} are published and work everywhere, and {} get a Warning and fail somewhere. {} show a documented difference, and {} another.",
        drafts.len(),
        outcome.accepted_by_all,
        outcome.refused_by_some,
        outcome.known_differences,
        outcome.disagreements.len()
    );
    if outcome.disagreements.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
