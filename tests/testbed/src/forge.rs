//! Makes certificates of any shape, sound or not. rcgen makes those that it can, and OpenSSL signs the rest.

use std::{
    fs,
    sync::{Arc, LazyLock},
};

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DistinguishedName, DnType, IsCa,
    KeyIdMethod, KeyPair,
};

use crate::{
    pki::{DAY, Leaf, date, leaf_params, to_pem},
    run, scratch, tool,
};

/// A private key, as PKCS#8 in PEM.
#[derive(Clone)]
pub struct Key {
    pem: String,
    id: Vec<u8>,
    /// `None` for a key that rcgen refuses.
    pair: Option<Arc<KeyPair>>,
}

/// A certificate that has yet to be signed.
#[derive(Clone)]
pub struct Draft {
    pub params: CertificateParams,
    key: Key,
    /// For `openssl x509`.
    options: Vec<&'static str>,
}

#[derive(Clone)]
pub struct Cert {
    pub der: Vec<u8>,
    /// To issue it again, perhaps with a change.
    pub draft: Draft,
}

impl Key {
    pub fn ec() -> Self {
        Self::of(KeyPair::generate().unwrap())
    }

    pub fn of(pair: KeyPair) -> Self {
        Self {
            pem: pair.serialize_pem(),
            id: random_id(),
            pair: Some(Arc::new(pair)),
        }
    }

    /// One of a few, since they are slow to make.
    pub fn rsa(number: usize) -> Self {
        static KEYS: LazyLock<[Key; 4]> = LazyLock::new(|| {
            [(); 4].map(|()| Key::of(KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap()))
        });
        KEYS[number].clone()
    }

    pub fn rsa_1024() -> Self {
        Self::from_openssl("-algorithm RSA -pkeyopt rsa_keygen_bits:1024")
    }

    pub fn explicit_curve() -> Self {
        Self::from_openssl(
            "-algorithm EC -pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:explicit",
        )
    }

    fn from_openssl(options: &str) -> Self {
        Self {
            pem: run(tool("openssl").arg("genpkey").args(options.split(' ')), "").ok(),
            id: random_id(),
            pair: None,
        }
    }
}

fn random_id() -> Vec<u8> {
    fastrand::u128(..).to_be_bytes().into()
}

/// With a whole chain, to a new root that nobody trusts.
pub fn from_another_root(hosts: &[&str]) -> crate::pki::Leaf {
    let root = Draft::ca("staging").self_signed();
    Draft::leaf(hosts).issued_by(&root).with(&[&root])
}

impl Draft {
    pub fn ca(name: &str) -> Self {
        Self::new(name, &[])
            .valid(-400 * DAY, 3000 * DAY)
            .with(|params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained))
    }

    pub fn leaf(hosts: &[&str]) -> Self {
        Self::new("leaf", hosts).valid(-DAY, 90 * DAY)
    }

    fn new(name: &str, hosts: &[&str]) -> Self {
        Self {
            params: leaf_params(hosts),
            key: Key::ec(),
            options: Vec::new(),
        }
        .named(name)
    }

    pub fn with(mut self, edit: impl FnOnce(&mut CertificateParams)) -> Self {
        edit(&mut self.params);
        self
    }

    pub fn named(mut self, name: &str) -> Self {
        self.params.distinguished_name = DistinguishedName::new();
        self.params
            .distinguished_name
            .push(DnType::CommonName, name);
        self
    }

    /// The times are in seconds from [`crate::pki::start`].
    pub fn valid(self, from: i64, until: i64) -> Self {
        self.with(|params| (params.not_before, params.not_after) = (date(from), date(until)))
    }

    pub fn key(self, key: Key) -> Self {
        Self { key, ..self }
    }

    /// OpenSSL signs for such a key, and it declines to sign some of the oddest certificates.
    pub fn has_odd_key(&self) -> bool {
        self.key.pair.is_none()
    }

    /// Has OpenSSL sign it, with these options, such as `-sha1`.
    pub fn openssl(mut self, options: &'static str) -> Self {
        self.options.extend(options.split(' '));
        self
    }

    pub fn extension(self, oid: &[u64], value: Vec<u8>, is_critical: bool) -> Self {
        let mut extension = CustomExtension::from_oid_content(oid, value);
        extension.set_criticality(is_critical);
        self.with(|params| params.custom_extensions.push(extension))
    }

    /// As a public CA issues it: with a Certificate Transparency timestamp, and the address of its issuer.
    pub fn public(self, issuer_address: &str) -> Self {
        let item = |tag: u8, contents: &[u8]| {
            [&[tag, u8::try_from(contents.len()).unwrap()], contents].concat()
        };
        // The version, the log, the time, no extensions, and a signature that nobody here checks.
        let timestamp = [&[0][..], &[7; 32], &[0; 8], &[0, 0], &[4, 3, 0, 2, 0x30, 0]].concat();
        let list = [
            &[0, timestamp.len() as u8 + 2, 0, timestamp.len() as u8][..],
            &timestamp,
        ]
        .concat();
        let ca_issuers = [
            item(6, &[0x2b, 6, 1, 5, 5, 7, 0x30, 2]),
            item(0x86, issuer_address.as_bytes()),
        ]
        .concat();
        self.extension(&[1, 3, 6, 1, 4, 1, 11129, 2, 4, 2], item(4, &list), false)
            .extension(
                &[1, 3, 6, 1, 5, 5, 7, 1, 1],
                item(0x30, &item(0x30, &ca_issuers)),
                false,
            )
    }

    pub fn self_signed(self) -> Cert {
        let der = match (&self.key.pair, &self.options[..]) {
            (Some(pair), []) => self
                .final_params()
                .self_signed(&**pair)
                .unwrap()
                .der()
                .to_vec(),
            _ => {
                // OpenSSL takes the fields from a template, and puts in the real key.
                let template = self
                    .final_params()
                    .self_signed(&KeyPair::generate().unwrap())
                    .unwrap();
                sign_again(
                    &template.pem(),
                    &[("-signkey", &self.key.pem)],
                    &self.options,
                )
            }
        };
        Cert { der, draft: self }
    }

    pub fn issued_by(self, issuer: &Cert) -> Cert {
        let der = match (&self.key.pair, &issuer.draft.key.pair, &self.options[..]) {
            (Some(pair), Some(issuer_pair), []) => {
                let issuer = rcgen::Issuer::new(issuer.draft.final_params(), &**issuer_pair);
                self.final_params()
                    .signed_by(&**pair, &issuer)
                    .unwrap()
                    .der()
                    .to_vec()
            }
            _ => {
                let template = Self {
                    options: Vec::new(),
                    ..self.clone()
                }
                .self_signed();
                sign_again(
                    &template.pem(),
                    &[("-CA", &issuer.pem()), ("-CAkey", &issuer.draft.key.pem)],
                    &self.options,
                )
            }
        };
        Cert { der, draft: self }
    }

    fn final_params(&self) -> CertificateParams {
        let mut params = self.params.clone();
        params.key_identifier_method = KeyIdMethod::PreSpecified(self.key.id.clone());
        params.serial_number = Some(fastrand::u64(1..).into());
        params
    }
}

/// `files` are the options that name a file, each with that file's contents.
fn sign_again(certificate: &str, files: &[(&str, &str)], options: &[&str]) -> Vec<u8> {
    let (folder, mut command) = (scratch("forge"), tool("openssl"));
    command.args(["x509", "-preserve_dates"]).args(options);
    for (option, contents) in files {
        fs::write(folder.join(option), contents).unwrap();
        command.arg(option).arg(folder.join(option));
    }
    pem::parse(run(&mut command, certificate).ok())
        .unwrap()
        .into_contents()
}

impl Cert {
    pub fn pem(&self) -> String {
        to_pem("CERTIFICATE", &self.der)
    }

    /// This certificate as a vault would have it: with its key, and with these others.
    pub fn with(&self, others: &[&Cert]) -> Leaf {
        let chain = [self]
            .iter()
            .chain(others)
            .map(|certificate| certificate.der.clone())
            .collect();
        Leaf::of(
            chain,
            pem::parse(&self.draft.key.pem).unwrap().into_contents(),
        )
    }
}
