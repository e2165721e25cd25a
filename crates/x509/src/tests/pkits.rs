//! NIST's PKITS cases on revocation. Their certificates name no list on the web, so each is tried with every list.

use std::{fs, path::Path};

use crate::{
    crl::{Answer, List, Lookup},
    x509::{self, Der, X509},
};

/// The leaves of sections 4.4, 4.5, 4.14 and 4.15 have one of these in their names.
const SECTIONS: [&str; 16] = [
    "CRL",
    "Revoked",
    "SerialNumber",
    "BasicSelfIssued",
    "istributionPoint",
    "onlyContains",
    "onlySomeReasons",
    "cRLIssuer",
    "IDP",
    "delta",
    "NoissuingDistributionPoint",
    "nextUpdate",
    "Old",
    "TwoCRLs",
    "WrongCRL",
    "Separate",
];

fn files_in(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let read = |path: std::path::PathBuf| {
        (
            path.file_stem().unwrap().to_str().unwrap().to_owned(),
            fs::read(path).unwrap(),
        )
    };
    paths.map(read).collect()
}

/// As `revoked`, `clear` or `not checked`, of it or its issuers. A `defective` one fails a check of the chain instead.
fn standing(
    der: &Der,
    certificates: &[Der],
    lists: &[(String, Vec<u8>)],
    depth: usize,
) -> &'static str {
    let certificate = X509::parse(der).unwrap();
    let signs_it = |issuer: &&Der| {
        X509::parse(issuer).is_some_and(|it| {
            it.subject == certificate.issuer
                && certificate
                    .issuer_key_id()
                    .is_none_or(|id| it.key_id() == Some(id))
        })
    };
    let Some(issuer) = certificates.iter().find(signs_it).filter(|_| depth < 4) else {
        return "not checked";
    };
    if !X509::parse(issuer).unwrap().parsed.is_ca() {
        return "defective";
    }
    if issuer == der {
        return "clear";
    }
    let lookup = Lookup::of(&certificate, depth == 0, Some(issuer.clone()));
    let now = "2020-01-01T00:00:00Z".parse().unwrap();
    let answer = |(_, list): &(String, Vec<u8>)| {
        List::read(&list[..], [&lookup].into_iter())
            .ok()?
            .answer(&lookup, now)
            .ok()
    };
    let answers = Vec::from_iter(lists.iter().filter_map(answer));
    let is_clear = |answer: &Answer| {
        matches!(
            answer,
            Answer::NotListed {
                is_partial: false,
                ..
            }
        )
    };
    match standing(issuer, certificates, lists, depth + 1) {
        _ if answers.iter().any(|it| matches!(it, Answer::Revoked(_))) => "revoked",
        "clear" if !answers.iter().any(is_clear) => "not checked",
        above => above,
    }
}

#[test]
#[ignore = "needs PKITS to name a folder with NIST's certs and crls"]
fn pkits_has_none_falsely_revoked_and_none_falsely_clear() {
    let folder = std::path::PathBuf::from(std::env::var_os("PKITS").expect("PKITS is set"));
    let (files, lists) = (
        files_in(&folder.join("certs")),
        files_in(&folder.join("crls")),
    );
    let certificates = Vec::from_iter(files.iter().filter_map(|(_, bytes)| x509::der_of(bytes)));
    let is_a_case =
        |name: &str| name.ends_with("EE") && SECTIONS.iter().any(|word| name.contains(word));
    let (mut wrong, mut cases, mut clear) = (Vec::new(), 0, 0);
    for (name, bytes) in files.iter().filter(|(name, _)| is_a_case(name)) {
        let found = standing(&x509::der_of(bytes).unwrap(), &certificates, &lists, 0);
        println!("{name}: {found}");
        cases += 1;
        clear += usize::from(found == "clear");
        if found
            == if name.starts_with("Valid") {
                "revoked"
            } else {
                "clear"
            }
        {
            wrong.push(name);
        }
    }
    assert!(
        wrong.is_empty() && cases >= 74 && clear >= 9,
        "{wrong:?} of {cases}"
    );
}
