//! Seeded random chains, judged by OpenSSL as well as by us.

use std::{collections::BTreeSet, fs};

use fastrand::Rng;
use rcgen::{
    BasicConstraints, CidrSubnet, DistinguishedName, DnType, GeneralSubtree, IsCa, KeyUsagePurpose,
    NameConstraints,
};
use testbed::{
    forge::{Cert, Draft, Key},
    pki::{DAY, Leaf},
    renewals::{for_clients, permitting},
};

use super::{after, info_with};
use crate::{
    CertInfo, Flaw,
    hold::{Change, Holding, Hosts, Ruling},
};

const HOST: &str = "www.example.test";
type Twist = fn(Draft) -> Draft;

fn constrained(
    draft: Draft,
    permitted_subtrees: Vec<GeneralSubtree>,
    excluded_subtrees: Vec<GeneralSubtree>,
) -> Draft {
    draft.with(|params| {
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees,
            excluded_subtrees,
        })
    })
}

fn subnet(first_byte: u8) -> GeneralSubtree {
    GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix([first_byte, 0, 0, 0], 8))
}

fn common_name(name: &str) -> GeneralSubtree {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    GeneralSubtree::DirectoryName(subject)
}

/// Whether one does harm depends on where in the chain it lands. That is for OpenSSL to say.
const FOR_ANY: &[Twist] = &[
    |draft| draft.valid(-9 * DAY, -DAY),
    |draft| draft.valid(DAY, 9 * DAY),
    |draft| draft.valid(-DAY, DAY),
    |draft| draft.openssl("-sha1"),
    |draft| draft.openssl("-sha512"),
    |draft| draft.openssl("-set_serial -7"),
    |draft| draft.key(Key::explicit_curve()),
    |draft| draft.extension(&[1, 2, 3, 4], vec![5, 0], true),
    |draft| draft.extension(&[1, 2, 3, 4], vec![5, 0], false),
    |draft| {
        draft.with(|params| {
            params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth]
        })
    },
    |draft| {
        draft.with(|params| params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::Any])
    },
    |draft| draft.with(|params| params.key_usages = vec![KeyUsagePurpose::KeyCertSign]),
    |draft| draft.with(|params| params.key_usages = vec![KeyUsagePurpose::DigitalSignature]),
    |draft| draft.with(|params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0))),
    for_clients,
];
const FOR_LEAVES: &[Twist] = &[
    // An authority key identifier that is not the issuer's, a malformed key usage, and Netscape's "client only".
    |draft| draft.extension(&[2, 5, 29, 35], vec![0x30, 3, 0x80, 1, 7], false),
    |draft| draft.extension(&[2, 5, 29, 15], vec![5, 0], false),
    |draft| draft.extension(&[2, 16, 840, 1, 113_730, 1, 1], vec![3, 2, 7, 0x80], false),
    // An issuer's alternative name, which nobody expects to be critical.
    |draft| draft.extension(&[2, 5, 29, 18], vec![0x30, 3, 0x82, 1, b'x'], true),
];
const FOR_CAS: &[Twist] = &[
    |draft| draft.key(Key::rsa_1024()),
    |draft| draft.with(|params| params.is_ca = IsCa::ExplicitNoCa),
    |draft| draft.with(|params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1))),
    |draft| permitting(draft, "example.test"),
    |draft| permitting(draft, "other.test"),
    |draft| constrained(draft, vec![], vec![GeneralSubtree::DnsName(HOST.into())]),
    |draft| constrained(draft, vec![subnet(10)], vec![]),
    |draft| constrained(draft, vec![subnet(11)], vec![]),
    |draft| constrained(draft, vec![], vec![subnet(10)]),
    |draft| constrained(draft, vec![common_name("leaf")], vec![]),
];

/// The root comes first, and the leaf last.
fn random_chain(random: &mut Rng) -> Vec<Cert> {
    let length = random.usize(2..=4);
    let mut chain = Vec::<Cert>::new();
    for position in 0..length {
        let is_leaf = position == length - 1;
        let mut draft = if is_leaf {
            Draft::leaf(&[HOST, "10.0.0.1"])
        } else {
            Draft::ca(&format!("ca {position}"))
        };
        if random.bool() {
            draft = draft.key(Key::rsa(position));
        }
        if is_leaf && random.usize(..4) == 0 {
            draft = draft.public("http://ca.example/ca");
        }
        if random.usize(..5) < 2
            && !chain
                .last()
                .is_some_and(|issuer| issuer.draft.has_odd_key())
        {
            let twists = [FOR_ANY, if is_leaf { FOR_LEAVES } else { FOR_CAS }].concat();
            draft = twists[random.usize(..twists.len())](draft);
        }
        chain.push(match chain.last() {
            Some(issuer) => draft.issued_by(issuer),
            None => draft.self_signed(),
        });
    }
    chain
}

/// The leaf with its issuers in any order, with or without the root.
fn as_uploaded(chain: &[Cert], random: &mut Rng) -> Leaf {
    let (leaf, issuers) = chain.split_last().unwrap();
    let mut others: Vec<_> = issuers.iter().skip(random.usize(..2)).collect();
    random.shuffle(&mut others);
    leaf.with(&others)
}

fn openssl_accepts(served: &CertInfo, root: &Cert) -> Result<(), String> {
    let folder = testbed::scratch("verify");
    fs::write(folder.join("root"), root.pem()).unwrap();
    fs::write(folder.join("chain"), served.chain_pem()).unwrap();
    let arguments = "verify -purpose sslserver -auth_level 2 -trusted root -untrusted chain chain";
    let run = testbed::run(
        testbed::tool("openssl")
            .current_dir(folder)
            .args(arguments.split(' ')),
        "",
    );
    if run.code == Some(0) {
        Ok(())
    } else {
        Err(run.stderr)
    }
}

/// Of what these chains have, OpenSSL accepts these. `make interop` compares the rest with Go itself.
fn is_for_the_sake_of_go(flaw: &Flaw) -> bool {
    matches!(flaw, Flaw::NegativeSerial | Flaw::CriticalNameType(_))
}

#[test]
fn our_verdict_is_openssls() {
    let mut accepted = 0;
    let mut failed_checks = BTreeSet::new();
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let mut chain = random_chain(&mut random);
        if chain.len() > 2 && random.usize(..8) == 0 {
            chain.remove(chain.len() - 2);
        }
        let ours = info_with(&as_uploaded(&chain, &mut random), &[&chain[0]]);
        let theirs = openssl_accepts(&ours, &chain[0]);
        let is_sound = ours
            .defects
            .iter()
            .all(|defect| is_for_the_sake_of_go(&defect.flaw));
        assert_eq!(
            is_sound && ours.is_trusted(),
            theirs.is_ok(),
            "seed {seed}: {:?} against {theirs:?}",
            ours.defects
        );
        accepted += usize::from(theirs.is_ok());
        failed_checks.extend(ours.defects.iter().map(|defect| defect.check));
    }
    assert!(accepted > 100, "{accepted}");
    assert!(failed_checks.len() >= 13, "{failed_checks:?}");
}

#[test]
fn no_ordinary_renewal_is_held() {
    let names = [
        &[HOST][..],
        &[HOST, "unused.example.test"],
        &["*.example.test"],
        &["other.test", HOST],
    ];
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let has_identifiers = random.bool();
        let is_public = random.bool();
        let styled = |draft: Draft| {
            draft.with(|params| params.use_authority_key_identifier_extension = has_identifiers)
        };
        let root = Draft::ca("root")
            .key(if random.bool() {
                Key::rsa(0)
            } else {
                Key::ec()
            })
            .self_signed();
        // Each has intermediates of its own, sometimes of the same names, and may have a renewed copy of the root.
        let mut issue = || {
            let mut chain = vec![if random.bool() {
                root.clone()
            } else {
                root.draft.clone().self_signed()
            }];
            for depth in 1..=random.usize(1..=2) {
                let ca = styled(Draft::ca(&format!("ca {depth} {}", random.usize(..2))));
                chain.push(
                    if random.bool() {
                        ca.key(Key::rsa(depth))
                    } else {
                        ca
                    }
                    .issued_by(&chain[depth - 1]),
                );
            }
            let mut leaf = styled(Draft::leaf(names[random.usize(..names.len())]))
                .valid(-DAY, random.i64(2..400) * DAY);
            leaf = if random.bool() {
                leaf.key(Key::rsa(3))
            } else {
                leaf
            };
            leaf = if is_public {
                leaf.public("http://ca.example/ca")
            } else {
                leaf
            };
            chain.push(leaf.issued_by(chain.last().unwrap()));
            as_uploaded(&chain, &mut random)
        };
        let present = issue();
        let next = issue();
        for bundle in [&[][..], &[&root]] {
            let present = info_with(&present, bundle);
            let next = info_with(&next, bundle);
            let hosts = Hosts {
                wanted: &[HOST.into()],
                ..Hosts::default()
            };
            let change = Change {
                present: &present,
                next: &next,
                hosts,
                now: after(0),
            };
            assert_eq!(
                change.ruling(Holding::EveryRegression),
                Ruling::Publish,
                "seed {seed}"
            );
        }
    }
}
