//! Certificates that are put together field by field, and signed by OpenSSL.

use std::{collections::HashMap, fs, path::PathBuf, sync::LazyLock};

use parking_lot::Mutex;

use super::der::{self, NULL, item, oid, sequence, tagged};
use crate::{
    pki::{self, DAY},
    run, scratch, tool,
};

pub const P256: &str = "-algorithm EC -pkeyopt ec_paramgen_curve:P-256";
pub const RSA: &str = "-algorithm RSA -pkeyopt rsa_keygen_bits:2048";
pub const BASIC_CONSTRAINTS: &str = "2.5.29.19";
pub const KEY_USAGE: &str = "2.5.29.15";
pub const ALTERNATIVE_NAMES: &str = "2.5.29.17";
const SHA256: &str = "2.16.840.1.101.3.4.2.1";

#[derive(Clone)]
pub struct Key {
    file: PathBuf,
    public: Vec<u8>,
    /// For `openssl genpkey`, and after a ` | ` for writing the public key.
    options: &'static str,
}

/// How a certificate is signed, where its issuer's key leaves a choice.
#[derive(Clone, Copy, PartialEq)]
pub enum Signing {
    /// By OpenSSL's name for the hash.
    Hash(&'static str),
    /// SHA-256, with a salt of this length, and a mask from SHA-256 or else SHA-384.
    Pss { salt: u8, has_one_hash: bool },
    /// As Windows signs with `AlternateSignatureAlgorithm=1`.
    SpecifiedEcdsa,
}

/// Each field is in DER.
#[derive(Clone)]
pub struct Template {
    pub version: Vec<u8>,
    pub serial: Vec<u8>,
    pub subject: Vec<u8>,
    /// In place of the issuer's subject.
    pub issuer_name: Option<Vec<u8>>,
    pub validity: [Vec<u8>; 2],
    pub key: Key,
    pub signing: Signing,
    pub extensions: Vec<(&'static str, Vec<u8>)>,
}

impl Key {
    /// The same options and number give the same key, since some are slow to make.
    pub fn of(options: &'static str, number: usize) -> Self {
        static KEYS: LazyLock<Mutex<HashMap<(&str, usize), Key>>> = LazyLock::new(Mutex::default);
        let make = || {
            let file = scratch("key").join("key");
            let (generation, form) = options.split_once(" | ").unwrap_or((options, ""));
            run(
                tool("openssl")
                    .arg("genpkey")
                    .args(generation.split(' '))
                    .arg("-out")
                    .arg(&file),
                "",
            )
            .ok();
            let public = run(
                tool("openssl")
                    .args(["pkey", "-pubout", "-in"])
                    .arg(&file)
                    .args(form.split_whitespace()),
                "",
            )
            .ok();
            Self {
                file,
                public: pem::parse(public).unwrap().into_contents(),
                options,
            }
        };
        KEYS.lock()
            .entry((options, number))
            .or_insert_with(make)
            .clone()
    }

    pub fn pem(&self) -> String {
        fs::read_to_string(&self.file).unwrap()
    }

    fn family(&self) -> &str {
        self.options.split(' ').nth(1).unwrap()
    }

    /// The algorithm's identifier, and the options for `openssl pkeyutl`.
    fn algorithm(&self, signing: Signing) -> (Vec<u8>, String) {
        let hash_identifier = |hash| sequence(&[&oid(hash), NULL]);
        let plain = |identifier: &str, hash: &str, parameters| {
            (
                sequence(&[&oid(identifier), parameters]),
                format!("-digest {hash}"),
            )
        };
        match (self.family(), signing) {
            ("ED25519", _) => (sequence(&[&oid("1.3.101.112")]), String::new()),
            ("ED448", _) => (sequence(&[&oid("1.3.101.113")]), String::new()),
            ("RSA-PSS", Signing::Hash(_) | Signing::SpecifiedEcdsa) => {
                self.algorithm(Signing::Pss {
                    salt: 32,
                    has_one_hash: true,
                })
            }
            ("RSA" | "RSA-PSS", Signing::Pss { salt, has_one_hash }) => {
                let (mask, mask_name) = if has_one_hash {
                    (SHA256, "sha256")
                } else {
                    ("2.16.840.1.101.3.4.2.2", "sha384")
                };
                let parameters = sequence(&[
                    &tagged(0, hash_identifier(SHA256)),
                    &tagged(
                        1,
                        sequence(&[&oid("1.2.840.113549.1.1.8"), &hash_identifier(mask)]),
                    ),
                    &tagged(2, item(der::INTEGER, [salt])),
                ]);
                let padding = format!(
                    "-pkeyopt rsa_padding_mode:pss -pkeyopt rsa_pss_saltlen:{salt} -pkeyopt rsa_mgf1_md:{mask_name}"
                );
                (
                    sequence(&[&oid("1.2.840.113549.1.1.10"), &parameters]),
                    format!("-digest sha256 {padding}"),
                )
            }
            ("EC", Signing::SpecifiedEcdsa) => {
                plain("1.2.840.10045.4.3", "sha256", &hash_identifier(SHA256))
            }
            (family, Signing::Hash(hash)) => {
                let (with_rsa, with_ecdsa) = match hash {
                    "sha1" => ("1.2.840.113549.1.1.5", "1.2.840.10045.4.1"),
                    "sha224" => ("1.2.840.113549.1.1.14", "1.2.840.10045.4.3.1"),
                    "sha256" => ("1.2.840.113549.1.1.11", "1.2.840.10045.4.3.2"),
                    "sha384" => ("1.2.840.113549.1.1.12", "1.2.840.10045.4.3.3"),
                    "sha512" => ("1.2.840.113549.1.1.13", "1.2.840.10045.4.3.4"),
                    "sha3-256" => ("2.16.840.1.101.3.4.3.14", "2.16.840.1.101.3.4.3.10"),
                    other => panic!("no identifier for {other}"),
                };
                if family == "RSA" {
                    plain(with_rsa, hash, NULL)
                } else {
                    plain(with_ecdsa, hash, &[])
                }
            }
            _ => self.algorithm(Signing::Hash("sha256")),
        }
    }
}

/// This many seconds from [`pki::start`].
pub fn time(seconds: i64) -> Vec<u8> {
    let format = time::format_description::parse_borrowed::<2>(
        "[year repr:last_two][month][day][hour][minute][second]Z",
    )
    .unwrap();
    item(der::UTC_TIME, pki::date(seconds).format(&format).unwrap())
}

impl Template {
    pub fn ca(name: &str, key: Key) -> Self {
        let mut ca = Self::new(name, key, 3000);
        ca.set(
            BASIC_CONSTRAINTS,
            true,
            sequence(&[&item(der::BOOLEAN, [0xff])]),
        );
        ca.set(KEY_USAGE, true, item(der::BITS, [1, 6]));
        ca
    }

    pub fn leaf(host: &str, key: Key) -> Self {
        let mut leaf = Self::new("leaf", key, 90);
        leaf.set(ALTERNATIVE_NAMES, false, sequence(&[&item(der::DNS, host)]));
        leaf
    }

    fn new(name: &str, key: Key, days: i64) -> Self {
        Self {
            version: tagged(0, item(der::INTEGER, [2])),
            serial: item(
                der::INTEGER,
                [&[1], &fastrand::u64(..).to_be_bytes()[..]].concat(),
            ),
            subject: der::name(der::UTF8, name),
            issuer_name: None,
            validity: [time(-DAY), time(days * DAY)],
            key,
            signing: Signing::Hash("sha256"),

            extensions: Vec::new(),
        }
    }

    /// In place of any extension of that type.
    pub fn set(&mut self, extension: &'static str, is_critical: bool, value: Vec<u8>) {
        self.unset(extension);
        let flag = if is_critical {
            item(der::BOOLEAN, [0xff])
        } else {
            Vec::new()
        };
        self.extensions.push((
            extension,
            sequence(&[&oid(extension), &flag, &item(der::OCTETS, value)]),
        ));
    }

    pub fn unset(&mut self, extension: &str) {
        self.extensions.retain(|(other, _)| *other != extension);
    }

    pub fn signed_by(&self, issuer: &Self) -> Vec<u8> {
        let key = &issuer.key;
        let (algorithm, options) = key.algorithm(self.signing);
        let extensions: Vec<_> = self
            .extensions
            .iter()
            .map(|(_, extension)| &extension[..])
            .collect();
        let extensions = if extensions.is_empty() {
            Vec::new()
        } else {
            tagged(3, sequence(&extensions))
        };
        let body = sequence(&[
            &self.version,
            &self.serial,
            &algorithm,
            self.issuer_name.as_ref().unwrap_or(&issuer.subject),
            &sequence(&[&self.validity[0], &self.validity[1]]),
            &self.subject,
            &self.key.public,
            &extensions,
        ]);
        let folder = scratch("signing");
        fs::write(folder.join("body"), &body).unwrap();
        let mut openssl = tool("openssl");
        openssl
            .current_dir(&folder)
            .args("pkeyutl -sign -rawin -in body -out signature -inkey".split(' '))
            .arg(&key.file);
        run(openssl.args(options.split_whitespace()), "").ok();
        let signature = [vec![0], fs::read(folder.join("signature")).unwrap()].concat();
        fs::remove_dir_all(folder).unwrap();
        sequence(&[&body, &algorithm, &item(der::BITS, signature)])
    }
}
