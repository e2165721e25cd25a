//! What enterprise CAs produce. tests/e2e/interop.rs has the real programs judge many more.

use testbed::{
    forge::{Draft, Key, from_another_root},
    interop::{self, twists::Twist},
    pki::{DAY, Leaf, to_pem},
};

use super::{after, info, info_with};
use crate::{
    CertInfo, Certificate, Chain, Flaw, Host, Loss, Trust, Unusable, Usage,
    hold::{Change, Holding, Hosts, Ruling},
};

const HOST: &str = "www.example.test";

fn twisted(twist: &str, at: usize) -> interop::Chain {
    interop::Draft::new(HOST, 3)
        .twisted(Twist::named(twist), at)
        .sign()
}

fn is_held(
    present: &CertInfo,
    next: &CertInfo,
    hosts: &[&str],
    holding: Holding,
    seconds: i64,
) -> bool {
    let wanted = Vec::from_iter(hosts.iter().map(|host| Host::from(*host)));
    let hosts = Hosts {
        wanted: &wanted,
        ..Hosts::default()
    };
    matches!(
        Change {
            present,
            next,
            hosts,
            now: after(seconds)
        }
        .ruling(holding),
        Ruling::Hold(_)
    )
}

#[test]
fn a_surplus_certificate_that_a_server_cannot_load_is_left_out() {
    for (twist, served) in [
        ("cross-signed", 4),
        ("cross-signed-by-rsa-1024", 3),
        ("cross-signed-with-sha1", 3),
        ("cross-signature-negative", 3),
        ("link-with-sha1", 3),
    ] {
        let chain = twisted(twist, 2);
        let ours = Certificate::read(&chain.pem())
            .unwrap()
            .chain
            .check(&Trust::default(), after(0));
        assert_eq!(
            (ours.summaries().count(), ours.defects.len()),
            (served, 0),
            "{twist}"
        );
        // Where someone else has put all of it in a Secret, it is a defect.
        let theirs = Chain::presented(&chain.uploaded)
            .unwrap()
            .check(&Trust::default(), after(0));
        assert_eq!(
            theirs
                .defects
                .iter()
                .any(|defect| defect.check == "other-certificates"),
            served == 3,
            "{twist}"
        );
    }
}

#[test]
fn no_signature_is_taken_on_trust() {
    for (twist, at) in [("pss-salt", 1), ("rsa-8448", 0)] {
        let mut chain = twisted(twist, at);
        let trust = Trust::with_bundle(to_pem("CERTIFICATE", &chain.root)).unwrap();
        let is_trusted = |chain: &interop::Chain| {
            Certificate::read(&chain.pem())
                .unwrap()
                .chain
                .check(&trust, after(0))
                .is_trusted()
        };
        assert!(is_trusted(&chain), "{twist}");
        *chain.uploaded[1].last_mut().unwrap() ^= 1;
        assert!(!is_trusted(&chain), "{twist}");
    }

    // Namesakes use up the limit on signatures before the leaf's own issuer has been followed up.
    let mut namesakes = vec![Draft::ca("ca").self_signed()];
    for _ in 0..20 {
        namesakes.push(Draft::ca("ca").issued_by(namesakes.last().unwrap()));
    }
    let leaf = Draft::leaf(&[HOST])
        .issued_by(&namesakes[20])
        .with(&Vec::from_iter(&namesakes));
    assert!(
        info(&leaf)
            .defects
            .iter()
            .any(|defect| defect.flaw == Flaw::TooManySignatures)
    );
}

#[test]
fn a_small_key_shows_in_its_signature_even_if_its_certificate_is_left_out() {
    let root = Draft::ca("root").key(Key::rsa_1024()).self_signed();
    let ca = Draft::ca("ca").issued_by(&root);
    let defects = &info(&Draft::leaf(&[HOST]).issued_by(&ca).with(&[&ca])).defects;
    assert_eq!(defects[0].flaw, Flaw::SignedBySmallKey(1024));
}

#[test]
fn a_key_with_three_primes_is_called_that() {
    assert_eq!(
        Certificate::read(&twisted("rsa-three-primes", 2).pem()).err(),
        Some(Unusable::ManyPrimes)
    );
}

#[test]
fn an_address_is_covered_by_an_ip_name_alone() {
    let with_addresses = info(&Leaf::new(&[HOST, "192.0.2.7", "2001:db8::7"]));
    let as_dns_names = Draft::leaf(&[HOST, "*.0.2.7"]).with(|params| {
        params
            .subject_alt_names
            .push(rcgen::SanType::DnsName("192.0.2.7".try_into().unwrap()))
    });
    assert!(
        with_addresses.covers(&"192.0.2.7".into())
            && with_addresses.covers(&"2001:DB8:0::7".into())
    );
    assert!(!info(&as_dns_names.self_signed().with(&[])).covers(&"192.0.2.7".into()));
    let without = info(&Leaf::new(&[HOST]));
    assert!(is_held(
        &with_addresses,
        &without,
        &[HOST, "192.0.2.7"],
        Holding::EveryRegression,
        0
    ));
    assert!(!is_held(
        &with_addresses,
        &without,
        &[HOST],
        Holding::EveryRegression,
        0
    ));
}

#[test]
fn a_version_that_is_about_to_expire_is_held_except_on_the_way_back() {
    use Holding::*;
    for (present_left, (from, until), holding, expected) in [
        (90 * DAY, (-90 * DAY, 30), EveryRegression, true),
        (90 * DAY, (0, 30), EveryRegression, true),
        (90 * DAY, (-80 * DAY, 10 * DAY), EveryRegression, true),
        (90 * DAY, (-80 * DAY, 10 * DAY), OnTheWayBack, false),
        (90 * DAY, (0, 6 * DAY), EveryRegression, false),
        (398 * DAY, (0, 47 * DAY), EveryRegression, false),
        (5 * DAY, (-80 * DAY, 10 * DAY), EveryRegression, false),
        (1800, (-90 * DAY, 30), EveryRegression, false),
    ] {
        let (present, next) = (
            info(&Leaf::valid(&[HOST], -DAY, present_left)),
            info(&Leaf::valid(&[HOST], from, until)),
        );
        assert_eq!(
            is_held(&present, &next, &[HOST], holding, 0),
            expected,
            "{present_left} {from} {until} {holding:?}"
        );
    }
}

#[test]
fn another_clients_certificate_is_held_though_it_has_only_a_subject() {
    let root = Draft::ca("root").self_signed();
    let client = |name: &str, usage| {
        let value = Draft::leaf(&[])
            .named(name)
            .issued_by(&root)
            .with(&[&root])
            .pem();
        Certificate::read(&value)
            .unwrap()
            .chain
            .check_for(usage, &Trust::default(), after(0))
    };
    for (next, usage, holding, seconds, expected) in [
        ("billing", Usage::Client, Holding::EveryRegression, 0, true),
        ("SHOP", Usage::Client, Holding::EveryRegression, 0, false),
        ("billing", Usage::Server, Holding::EveryRegression, 0, false),
        ("billing", Usage::Client, Holding::OnTheWayBack, 0, false),
        (
            "billing",
            Usage::Client,
            Holding::EveryRegression,
            90 * DAY - 60,
            false,
        ),
    ] {
        assert_eq!(
            is_held(
                &client("shop", usage),
                &client(next, usage),
                &[],
                holding,
                seconds
            ),
            expected,
            "{next} {usage:?} {holding:?}"
        );
    }
}

#[test]
fn a_trusted_root_that_a_renewal_has_left_is_named() {
    let [old, new] = ["old", "new"].map(|name| Draft::ca(name).self_signed());
    let cross = new.draft.clone().issued_by(&old);
    let judged = |leaf: &Leaf| info_with(leaf, &[&old, &new]);
    let leaf = || Draft::leaf(&[HOST]).issued_by(&new);
    let (with, without) = (judged(&leaf().with(&[&cross])), judged(&leaf().with(&[])));
    assert!(
        Loss::between(&with, &without)[0]
            .to_string()
            .contains("\"CN=old\", which")
    );
    assert!(!is_held(
        &with,
        &without,
        &[HOST],
        Holding::EveryRegression,
        0
    ));
    assert_eq!(Loss::between(&without, &with), []);
    assert_eq!(
        Loss::between(&with, &judged(&from_another_root(&[HOST]))),
        [Loss::Roots(vec!["CN=new".into(), "CN=old".into()])]
    );
}
