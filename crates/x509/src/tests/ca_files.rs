//! A file of CAs never loses or gains trust silently.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde_json::Value;
use testbed::{
    forge::{Cert, Draft},
    interop::der::{oid, sequence, tagged},
    pki::to_pem,
};

use super::after;
use crate::{Bundle, CaVersion, Certificate, Trust};

/// The subjects that are kept, and then each omission.
fn read(value: &str) -> String {
    let version = CaVersion::read(String::new(), value).unwrap();
    let kept = version.cas.iter().map(|ca| ca.subject.clone());
    Vec::from_iter(
        kept.chain(
            version
                .omissions
                .iter()
                .map(|omission| format!("{omission:?}")),
        ),
    )
    .join(" ")
}

fn with_settings(ca: &Cert, settings: Vec<u8>) -> String {
    to_pem(
        "TRUSTED CERTIFICATE",
        &[ca.der.clone(), sequence(&[&settings])].concat(),
    )
}

#[test]
fn whatever_looks_like_a_certificate_is_kept_or_named() {
    let [a, b] = ["a", "b"].map(|name| Draft::ca(name).self_signed());
    let (peer, leaf) = (
        Draft::leaf(&[]).named("peer").self_signed(),
        Draft::leaf(&[]).issued_by(&a),
    );
    let (servers, mail) = (oid("1.3.6.1.5.5.7.3.1"), oid("1.3.6.1.5.5.7.3.4"));
    let joined = [a.der.clone(), b.der.clone()].concat();
    let (both, distrusted) = ("CN=a CN=b", r#"CN=a Distrusted("CN=b")"#);
    for (value, expected) in [
        (a.pem() + &to_pem("X.509 CERTIFICATE", &b.der), both),
        (BASE64.encode(&joined), both),
        (to_pem("CERTIFICATE", &joined), both),
        (a.pem() + &with_settings(&b, sequence(&[&servers])), both),
        (a.pem() + &with_settings(&b, tagged(0, &mail)), both),
        (
            a.pem() + &with_settings(&b, tagged(0, &servers)),
            distrusted,
        ),
        (a.pem() + &with_settings(&b, sequence(&[&mail])), distrusted),
        (
            a.pem() + &b.pem() + &with_settings(&b, tagged(0, oid("2.5.29.37.0"))),
            distrusted,
        ),
        (a.pem() + &peer.pem(), r#"CN=a NoCa("CN=peer")"#),
        (b.pem() + &leaf.pem(), r#"CN=b NoCa("CN=leaf")"#),
        (a.pem() + &leaf.pem(), "CN=a"),
        (leaf.with(&[&b]).pem(), "CN=b"),
        (a.pem() + &to_pem("ROOT CA", &b.der), "CN=a Remains"),
        (
            a.pem() + &b.pem().replace("-----BEGIN CERTIFICATE-----", ""),
            "CN=a Remains",
        ),
        (BASE64.encode(&joined[..joined.len() - 9]), "CN=a Remains"),
    ] {
        assert_eq!(read(&value), expected, "{value}");
    }
    let alone = with_settings(&b, tagged(0, &servers));
    assert_eq!(
        CaVersion::read(String::new(), &alone).err(),
        Some(crate::Unusable::Distrusted)
    );
}

#[test]
fn the_bundle_of_the_flag_is_read_as_a_source_is() {
    let [a, b] = ["a", "b"].map(|name| Draft::ca(name).self_signed());
    let leaf = Certificate::read(&Draft::leaf(&[]).issued_by(&b).with(&[]).pem()).unwrap();
    let rejected = with_settings(&b, tagged(0, oid("1.3.6.1.5.5.7.3.1")));
    for (file, is_trusted) in [
        (b.der.clone(), true),
        ([a.der.clone(), b.der.clone()].concat(), true),
        (BASE64.encode(&b.der).into(), true),
        ((a.pem() + &rejected).into(), false),
    ] {
        let trust = Trust::with_bundle(file).unwrap();
        assert_eq!(
            (
                leaf.chain.check(&trust, after(0)).is_trusted(),
                trust.omissions.is_empty()
            ),
            (is_trusted, is_trusted)
        );
    }
}

#[test]
#[ignore = "needs outside data"]
fn outside_files_lose_and_gain_nothing_silently() {
    let paths = std::fs::read_dir(testbed::outside_data("oddities").unwrap())
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let cases =
        paths.map(|path| serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap());
    let cases: Vec<_> = cases.filter(|case| case["value"].is_string()).collect();
    assert!(!cases.is_empty());
    for case in cases {
        let version = CaVersion::read(String::new(), case["value"].as_str().unwrap()).unwrap();
        let bundle = Bundle::of(
            &version.cas,
            version.cas[0].expiry - jiff::SignedDuration::from_hours(24),
        )
        .unwrap()
        .pem();
        let missing = |list: &str| {
            case[list]
                .as_array()
                .unwrap()
                .iter()
                .filter(|pem| !bundle.contains(pem.as_str().unwrap()))
                .count()
        };
        assert_eq!(
            missing("left_out"),
            case["left_out"].as_array().unwrap().len()
        );
        assert_eq!(
            version.omissions.len(),
            missing("left_out") + missing("kept_or_warned_about")
        );
    }
}
