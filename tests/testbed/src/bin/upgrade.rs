//! `make upgrade`: a release's own binary and chart hand a cluster over to this one.

use std::{fs, path::Path};

use testbed::upgrade;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [released, chart, new, recording @ ..] = &arguments[..] else {
        panic!("usage: upgrade RELEASED_KVTLS RELEASED_CHART NEW_KVTLS [FILE_TO_RECORD_IN]")
    };
    let mut bed = upgrade::bed(released);
    let (operator, stored) = upgrade::fill(&bed, Path::new(chart));
    if let [file] = recording {
        fs::write(file, serde_json::to_string_pretty(&stored).unwrap() + "\n").unwrap();
    }
    bed.binary = std::path::absolute(new).unwrap();
    stored.hand_over(&bed, Some(operator));
    println!(
        "The upgrade wrote to nothing that was well, failed no handshake, and left rotation going."
    );
}
