//! Renewals of every kind, good and bad, each with what kvtls must do about it.

use std::{fs, path::Path};

use rcgen::{
    BasicConstraints, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyUsagePurpose,
    NameConstraints,
};
use serde::Deserialize;

use crate::{
    forge::{Cert, Draft, Key},
    interop::{self, der, twists::Twist},
    pki::{DAY, Leaf, to_pem},
    run, scratch, tool,
};

pub const HOSTS: [&str; 2] = ["www.example.test", "api.example.test"];

/// The values are as a vault holds them.
#[derive(Deserialize)]
pub struct Renewal {
    #[serde(skip)]
    pub name: String,
    pub present: String,
    pub next: String,
    /// What the client trusts, in PEM.
    pub root: String,
    pub hosts: Vec<String>,
    pub verdict: Verdict,
    /// Part of the message that explains a hold.
    #[serde(skip)]
    pub cause: &'static str,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Hold,
    Publish,
}

/// One JSON file for each. Those that start with `bundle-` are about something else.
pub fn from_folder(folder: &Path) -> Vec<Renewal> {
    let read = |path: &Path| {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        Renewal {
            name,
            ..serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
        }
    };
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .filter(|path| {
            !path
                .file_name()
                .unwrap()
                .to_str()
                .unwrap()
                .starts_with("bundle-")
        })
        .map(|path| read(&path))
        .collect()
}

/// A root, a CA below it, and the CA below that which signs the leaves.
struct Authority {
    root: Cert,
    middle: Cert,
    issuing: Cert,
}

pub fn generated() -> Vec<Renewal> {
    let root = Draft::ca("root").self_signed();
    let middle = Draft::ca("middle").issued_by(&root);
    let authority = Authority {
        issuing: Draft::ca("issuing").issued_by(&middle),
        middle,
        root,
    };
    let present = authority.issue(leaf()).pem();
    let renewal = |verdict, name: &str, next, cause| Renewal {
        name: name.to_owned(),
        present: present.clone(),
        next,
        root: authority.root.pem(),
        hosts: HOSTS.map(str::to_owned).into(),
        verdict,
        cause,
    };
    let bad = authority
        .bad()
        .into_iter()
        .map(|(name, next, cause)| renewal(Verdict::Hold, name, next.pem(), cause));
    bad.chain(
        authority
            .good()
            .into_iter()
            .map(|(name, next)| renewal(Verdict::Publish, name, next, "")),
    )
    .chain(handmade())
    .collect()
}

/// What enterprise CAs have been seen to issue. Each twist is at a position in a chain of three, counted from the root.
fn handmade() -> impl Iterator<Item = Renewal> {
    let renewal = |(twist, at, cause): (&str, usize, &'static str)| {
        let mut plain = interop::Draft::new(HOSTS[0], 3);
        plain.names.push(der::item(der::DNS, HOSTS[1]));
        let present = plain.sign();
        Renewal {
            name: twist.to_owned(),
            next: plain.twisted(Twist::named(twist), at).sign().pem(),
            root: to_pem("CERTIFICATE", &present.root),
            present: present.pem(),
            hosts: HOSTS.map(str::to_owned).into(),
            verdict: if cause.is_empty() {
                Verdict::Publish
            } else {
                Verdict::Hold
            },
            cause,
        }
    };
    [
        ("specified-ecdsa", 2, "is signed with specifiedECDSA"),
        (
            "empty-address-constraint",
            1,
            "constraint for an IP address, which is empty",
        ),
        ("p-192", 1, "a key on the curve P-192"),
        (
            "printable-underscore",
            1,
            "the character \"_\" within a PrintableString",
        ),
        ("dns-utf8", 2, "the malformed alternative name"),
        ("uri-with-space", 2, "the malformed alternative name"),
        ("policy-twice", 2, "the policy \"1.2.3\" twice"),
        ("rsa-exponent-33-bits", 2, "an RSA exponent of 33 bits"),
        ("cross-signed-by-rsa-1024", 2, ""),
        ("cross-signed-with-sha1", 2, ""),
    ]
    .into_iter()
    .map(renewal)
}

fn leaf() -> Draft {
    Draft::leaf(&HOSTS)
}

pub fn permitting(ca: Draft, domain: &str) -> Draft {
    let permitted_subtrees = vec![GeneralSubtree::DnsName(domain.to_owned())];
    ca.with(|params| {
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees,
            excluded_subtrees: vec![],
        })
    })
}

pub fn for_clients(draft: Draft) -> Draft {
    draft.with(|params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth])
}

impl Authority {
    fn issue(&self, leaf: Draft) -> Leaf {
        leaf.issued_by(&self.issuing)
            .with(&[&self.issuing, &self.middle, &self.root])
    }

    /// From another CA just below the root.
    fn issue_under(&self, ca: Draft, leaf: Draft) -> Leaf {
        let ca = ca.issued_by(&self.root);
        leaf.issued_by(&ca).with(&[&ca, &self.root])
    }

    fn bad(&self) -> Vec<(&'static str, Leaf, &'static str)> {
        let Self {
            root,
            middle,
            issuing,
        } = self;
        let ca = || Draft::ca("other");
        let under = |ca| self.issue_under(ca, leaf());
        let under_root = |root: Cert| leaf().issued_by(&root).with(&[&root]);
        let last_ca = ca()
            .with(|params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)))
            .issued_by(root);
        let one_too_many = Draft::ca("below").issued_by(&last_ca);
        let successor = Draft::ca("issuing").issued_by(middle);
        let only_for =
            |usage| move |params: &mut rcgen::CertificateParams| params.key_usages = vec![usage];
        let lost_root = "while the present one leads to \"CN=root\"";
        vec![
            (
                "expired",
                self.issue(leaf().valid(-9 * DAY, -DAY)),
                "expired at",
            ),
            (
                "an-hour-left",
                self.issue(leaf().valid(-90 * DAY, DAY / 24)),
                "which is soon, and before the present one does",
            ),
            (
                "early",
                self.issue(leaf().valid(DAY, 9 * DAY)),
                "is not valid before",
            ),
            (
                "expired-issuer",
                under(ca().valid(-9 * DAY, -DAY)),
                "\"CN=other\", that expired at",
            ),
            (
                "early-issuer",
                under(ca().valid(DAY, 900 * DAY)),
                "\"CN=other\", that is not valid before",
            ),
            (
                "sha1",
                self.issue(leaf().openssl("-sha1")),
                "is signed with SHA-1",
            ),
            (
                "sha1-issuer",
                under(ca().openssl("-sha1")),
                "that is signed with SHA-1",
            ),
            (
                "md5",
                self.issue_under(ca().key(Key::rsa(0)), leaf().openssl("-md5")),
                "is signed with MD5",
            ),
            (
                "weak-issuer",
                under(ca().key(Key::rsa_1024())),
                "an RSA key of only 1024 bits",
            ),
            (
                "no-ca",
                under(ca().with(|params| params.is_ca = IsCa::ExplicitNoCa)),
                "is not marked as a CA",
            ),
            (
                "may-not-sign",
                under(ca().with(only_for(KeyUsagePurpose::CrlSign))),
                "is not marked as a CA",
            ),
            (
                "constrained",
                under(permitting(ca(), "www.example.test")),
                "may not sign for \"api.example.test\"",
            ),
            (
                "too-deep",
                leaf()
                    .issued_by(&one_too_many)
                    .with(&[&one_too_many, &last_ca]),
                "at most 0 CAs",
            ),
            (
                "client-only",
                self.issue(for_clients(leaf())),
                "without serverAuth",
            ),
            (
                "client-only-issuer",
                under(for_clients(ca())),
                "without serverAuth",
            ),
            (
                "key-usage",
                self.issue(leaf().with(only_for(KeyUsagePurpose::KeyEncipherment))),
                "key usage",
            ),
            (
                "precertificate",
                self.issue(leaf().extension(&[1, 3, 6, 1, 4, 1, 11129, 2, 4, 3], vec![5, 0], true)),
                "critical",
            ),
            (
                "negative-serial",
                self.issue(leaf().openssl("-set_serial -5")),
                "negative serial",
            ),
            (
                "explicit-curve",
                self.issue(leaf().key(Key::explicit_curve())),
                "curve",
            ),
            (
                "public-alone",
                leaf()
                    .public("http://ca.example/i")
                    .issued_by(issuing)
                    .with(&[]),
                "http://ca.example/i",
            ),
            (
                "dropped-host",
                self.issue(Draft::leaf(&HOSTS[..1])),
                "no longer covers api.example.test",
            ),
            ("leaf-only", leaf().issued_by(issuing).with(&[]), lost_root),
            (
                "gap",
                leaf().issued_by(issuing).with(&[issuing, root]),
                lost_root,
            ),
            (
                "stale-issuer",
                leaf().issued_by(&successor).with(&[issuing, middle, root]),
                lost_root,
            ),
            (
                "other-root",
                under_root(Draft::ca("staging").self_signed()),
                lost_root,
            ),
            (
                "namesake-root",
                under_root(Draft::ca("root").self_signed()),
                lost_root,
            ),
            (
                "self-signed",
                leaf().self_signed().with(&[]),
                "is self-signed",
            ),
        ]
    }

    fn good(&self) -> Vec<(&'static str, String)> {
        let Self {
            root,
            middle,
            issuing,
        } = self;
        let ca = || Draft::ca("other");
        let respaced = Cert {
            draft: issuing.draft.clone().named(" ISSUING  "),
            der: Vec::new(),
        };
        let lapsed_twin = issuing
            .draft
            .clone()
            .valid(-9 * DAY, -DAY)
            .issued_by(middle);
        let new_root = Draft::ca("new root").self_signed();
        let cross_signed = new_root.draft.clone().issued_by(root);
        let pss = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:max";
        let p521 = Key::of(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap());
        let plain = self.issue(leaf());
        let file = scratch("pkcs7").join("chain");
        fs::write(&file, plain.chain_pem()).unwrap();
        let pkcs7 = run(
            tool("openssl")
                .args(["crl2pkcs7", "-nocrl", "-certfile"])
                .arg(file),
            "",
        )
        .ok();
        vec![
            ("plain", plain.pfx()),
            ("six-days", self.issue(leaf().valid(-3600, 6 * DAY)).pem()),
            (
                "forty-seven-days",
                self.issue(leaf().valid(-3600, 47 * DAY)).pem(),
            ),
            ("rsa", self.issue(leaf().key(Key::rsa(1))).pem()),
            (
                "more-names",
                self.issue(Draft::leaf(&["*.example.test", "example.test"]))
                    .pem(),
            ),
            (
                "root-left-out",
                leaf().issued_by(issuing).with(&[middle, issuing]).pem(),
            ),
            ("new-issuer", self.issue_under(ca().key(p521), leaf()).pem()),
            (
                "fitting-constraints",
                self.issue_under(permitting(ca(), "example.test"), leaf())
                    .pem(),
            ),
            (
                "pss",
                self.issue_under(ca().key(Key::rsa(0)), leaf().openssl(pss))
                    .pem(),
            ),
            (
                "name-spacing",
                leaf()
                    .issued_by(&respaced)
                    .with(&[issuing, middle, root])
                    .pem(),
            ),
            (
                "lapsed-twin",
                leaf()
                    .issued_by(issuing)
                    .with(&[&lapsed_twin, issuing, middle])
                    .pem(),
            ),
            (
                "cross-signed-root",
                leaf()
                    .issued_by(&new_root)
                    .with(&[&new_root, &cross_signed])
                    .pem(),
            ),
            ("pkcs7", plain.key_pem() + &pkcs7),
            (
                "literal-newlines",
                self.issue(leaf()).pem().replace('\n', r"\n"),
            ),
            (
                "hex",
                self.issue(leaf())
                    .pem()
                    .bytes()
                    .map(|byte| format!("{byte:02x}"))
                    .collect(),
            ),
        ]
    }
}
