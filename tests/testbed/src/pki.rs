//! A root, an intermediate, and leaves from them in the forms that a vault stores.

use std::{sync::LazyLock, time::SystemTime};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use p12_keystore::{
    EncryptionAlgorithm, KeyStore, KeyStoreEntry, MacAlgorithm, PrivateKey, PrivateKeyChain,
};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use time::{Duration, OffsetDateTime};

pub const DAY: i64 = 86_400;

/// Certificates are dated from this one moment, and unit tests judge them at it, however slow the machine is.
static START: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);

pub fn start() -> SystemTime {
    *START
}

/// For an end-to-end test, in which the operator goes by the real clock.
pub fn seconds_since_start() -> i64 {
    start().elapsed().unwrap().as_secs().try_into().unwrap()
}

pub fn date(seconds_from_start: i64) -> OffsetDateTime {
    OffsetDateTime::from(start()) + Duration::seconds(seconds_from_start)
}

struct Authority {
    root: CertifiedIssuer<'static, KeyPair>,
    intermediate: CertifiedIssuer<'static, KeyPair>,
}

static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| {
    let root =
        CertifiedIssuer::self_signed(ca_params("testbed root"), KeyPair::generate().unwrap())
            .unwrap();
    let intermediate = CertifiedIssuer::signed_by(
        ca_params("testbed issuer"),
        KeyPair::generate().unwrap(),
        &root,
    )
    .unwrap();
    Authority { root, intermediate }
});

/// A piece of each private key, as it would stand in a PEM file and in a Secret.
static KEY_TRACES: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn ca_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

pub(crate) fn leaf_params(hosts: &[&str]) -> CertificateParams {
    CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap()
}

pub fn root_pem() -> String {
    AUTHORITY.root.pem()
}

/// Whether the text holds any part of a private key, bare or encoded.
pub fn has_key_material(text: &str) -> bool {
    let is_blob = |run: &&str| run.len() >= 32;
    let mut blobs = text
        .split(|character: char| !character.is_ascii_alphanumeric() && !"+/".contains(character))
        .filter(is_blob);
    text.contains("PRIVATE KEY")
        || blobs.any(|blob| {
            blob.len() > 200 || KEY_TRACES.lock().iter().any(|trace| blob.contains(trace))
        })
}

#[derive(Clone)]
pub struct Leaf {
    /// The leaf, the intermediate and the root.
    pub chain: Vec<Vec<u8>>,
    /// PKCS#8.
    pub key: Vec<u8>,
}

impl Leaf {
    pub fn new(hosts: &[&str]) -> Self {
        Self::valid(hosts, -DAY, 90 * DAY)
    }

    pub fn rsa(hosts: &[&str]) -> Self {
        Self::with_key(
            hosts,
            -DAY,
            90 * DAY,
            &KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap(),
        )
    }

    /// The times are in seconds from [`start`].
    pub fn valid(hosts: &[&str], from: i64, until: i64) -> Self {
        Self::with_key(hosts, from, until, &KeyPair::generate().unwrap())
    }

    /// With this common name.
    pub fn named(name: &str, hosts: &[&str]) -> Self {
        let mut params = leaf_params(hosts);
        params.distinguished_name.push(DnType::CommonName, name);
        Self::sign(params, -DAY, 90 * DAY, &KeyPair::generate().unwrap())
    }

    pub fn with_key(hosts: &[&str], from: i64, until: i64, key: &KeyPair) -> Self {
        Self::sign(leaf_params(hosts), from, until, key)
    }

    fn sign(mut params: CertificateParams, from: i64, until: i64, key: &KeyPair) -> Self {
        params.not_before = date(from);
        params.not_after = date(until);
        let Authority { root, intermediate } = &*AUTHORITY;
        let chain = [
            params.signed_by(key, intermediate).unwrap().der(),
            intermediate.der(),
            root.der(),
        ]
        .map(|der| der.to_vec());
        Self::of(chain.into(), key.serialize_der())
    }

    pub fn of(chain: Vec<Vec<u8>>, key: Vec<u8>) -> Self {
        let leaf = Self { chain, key };
        let pem = leaf.key_pem();
        KEY_TRACES.lock().extend([
            pem[93..125].to_owned(),
            BASE64.encode(&pem)[124..156].to_owned(),
        ]);
        leaf
    }

    pub fn der(&self) -> &[u8] {
        &self.chain[0]
    }

    pub fn chain_pem(&self) -> String {
        self.chain
            .iter()
            .map(|der| to_pem("CERTIFICATE", der))
            .collect()
    }

    pub fn key_pem(&self) -> String {
        to_pem("PRIVATE KEY", &self.key)
    }

    /// As Key Vault gives a PEM certificate: the key first.
    pub fn pem(&self) -> String {
        self.key_pem() + &self.chain_pem()
    }

    /// As Key Vault gives a PFX: 3DES under a blank password, in base64.
    pub fn pfx(&self) -> String {
        self.pfx_with_rounds(2000)
    }

    pub fn pfx_with_rounds(&self, rounds: u32) -> String {
        let chain = self
            .chain
            .iter()
            .map(|der| p12_keystore::Certificate::from_der(der).unwrap());
        let entry = PrivateKeyChain::new("key", PrivateKey::from_der(&self.key).unwrap(), chain);
        let mut store = KeyStore::new();
        store.add_entry("leaf", KeyStoreEntry::PrivateKeyChain(entry));
        let writer = store
            .writer("")
            .encryption_algorithm(EncryptionAlgorithm::PbeWithShaAnd3KeyTripleDesCbc);
        BASE64.encode(
            writer
                .mac_algorithm(MacAlgorithm::HmacSha1)
                .encryption_iterations(rounds)
                .mac_iterations(rounds)
                .write()
                .unwrap(),
        )
    }
}

pub fn to_pem(tag: &str, der: &[u8]) -> String {
    pem::encode_config(
        &pem::Pem::new(tag, der),
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
}
