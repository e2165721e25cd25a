//! What goes into a CA bundle, and how a client's certificate is judged.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use fastrand::Rng;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use testbed::{
    forge::Draft,
    pki::{DAY, to_pem},
};

use super::after;
use crate::{Bundle, BundleFacts, Ca, CaVersion, Certificate, Trust, Unfit, Unusable, Usage};

fn cas_in(value: &str) -> Result<Vec<Ca>, Unusable> {
    CaVersion::read(String::new(), value).map(|version| version.cas)
}

#[test]
fn no_key_reaches_a_bundle_whatever_the_value_is_like() {
    let roots = ["a", "b", "c"].map(|name| Draft::ca(name).self_signed());
    let leaf = Draft::leaf(&["a.test"]).issued_by(&roots[0]);
    let mut pairs = Vec::from(roots.each_ref().map(|root| root.with(&[])));
    pairs.push(leaf.with(&[&roots[0]]));
    let pfxs: Vec<_> = pairs.iter().map(|pair| pair.pfx()).collect();
    let mut made = 0;
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let mut value = String::new();
        for _ in 0..rng.usize(1..6) {
            let pair = rng.choice(&pairs).unwrap();
            value += &match rng.u8(..12) {
                0 => to_pem("CERTIFICATE", &pair.key),
                1 => to_pem("CERTIFICATE", &[pair.der(), &pair.key].concat()),
                2 => to_pem("TRUSTED CERTIFICATE", &[pair.der(), &pair.key].concat()),
                3 => to_pem("EC PRIVATE KEY", &pair.key),
                4 => BASE64.encode(&pair.key) + "\n",
                5 => pair.key_pem(),
                6 => pair.chain_pem(),
                _ => pair.pem(),
            };
        }
        let value = match rng.u8(..8) {
            0 => value.replace('\n', "\\n"),
            1 => BASE64.encode(value),
            2 => hex::encode(value),
            3 => rng.choice(&pfxs).unwrap().clone(),
            4 => value[..rng.usize(..value.len())].to_owned(),
            _ => value,
        };
        let Ok(cas) = cas_in(&value) else {
            continue;
        };
        let pem = Bundle::of(&cas, after(0)).unwrap().pem();
        let rest = roots
            .iter()
            .fold(pem, |rest, root| rest.replacen(&root.pem(), "", 1));
        assert_eq!(rest, "", "seed {seed}");
        made += 1;
    }
    assert!(made > 300, "{made}");
}

#[test]
fn a_bundle_has_each_ca_in_date_once_and_in_one_order() {
    let pem = |name, from, until| Draft::ca(name).valid(from, until).self_signed().pem();
    let present = pem("present", -DAY, DAY);
    let future = pem("future", DAY, 9 * DAY);
    let expired = pem("expired", -9 * DAY, -DAY);
    let bundle = |parts: &[&str]| Bundle::of(&cas_in(&parts.concat()).unwrap(), after(0));
    let one = bundle(&[&present, &expired, &future, &present]).unwrap();
    assert_eq!(one.pem(), future.clone() + &present);
    assert_eq!(bundle(&[&future, &present]).unwrap().facts, one.facts);
    assert_eq!(BundleFacts::read(one.pem().as_bytes()), Some(one.facts));
    assert_eq!(bundle(&[&expired]).unwrap_err(), Unfit::Empty);
}

#[test]
fn a_value_with_no_ca_or_too_many_is_refused() {
    let leaf = Draft::leaf(&["a.test"]).self_signed().with(&[]);
    let many: Vec<_> = (0..257)
        .map(|_| Draft::ca("one of many").self_signed().pem())
        .collect();
    for (value, cause) in [
        ("hunter2".to_owned(), Unusable::NotACertificate),
        (leaf.pem(), Unusable::NoCa),
        (leaf.key_pem(), Unusable::NoCa),
        (many.concat(), Unusable::TooManyCas),
    ] {
        assert_eq!(cas_in(&value), Err(cause));
    }
    let cas: Vec<_> = many.iter().flat_map(|pem| cas_in(pem).unwrap()).collect();
    assert_eq!(Bundle::of(&cas[..256], after(0)).unwrap().facts.count, 256);
    assert_eq!(Bundle::of(&cas, after(0)).unwrap_err(), Unfit::TooLarge);
    let large = Draft::ca("large").extension(&[1, 2, 3], vec![0; 400_000], false);
    let large = cas_in(&large.self_signed().pem()).unwrap();
    assert_eq!(Bundle::of(&large, after(0)).unwrap_err(), Unfit::TooLarge);
}

#[test]
fn each_side_of_a_handshake_needs_its_own_usage() {
    let root = Draft::ca("root").self_signed();
    for (usages, as_server, as_client) in [
        (vec![], true, true),
        (vec![ServerAuth], true, false),
        (vec![ClientAuth], false, true),
        (vec![ServerAuth, ClientAuth], true, true),
    ] {
        let draft = Draft::leaf(&[]).with(|params| params.extended_key_usages = usages);
        let chain = Certificate::read(&draft.issued_by(&root).with(&[&root]).pem())
            .unwrap()
            .chain;
        let passes = |usage| {
            chain
                .check_for(usage, &Trust::default(), after(0))
                .defects
                .is_empty()
        };
        assert_eq!(
            [Usage::Server, Usage::Client].map(passes),
            [as_server, as_client]
        );
    }
}
