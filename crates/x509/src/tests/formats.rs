//! Every ordinary way to store a certificate, and the ways in which a value is no good. OpenSSL writes the files.

use std::{fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use rcgen::{CertificateParams, CertifiedIssuer, KeyPair};
use sha2::{Digest as _, Sha256};
use testbed::pki::{Leaf, ca_params, to_pem};

use super::after;
use crate::{Certificate, Digest, Trust, Unusable, ber::Node, served_chain};

struct Files(PathBuf);

impl Files {
    fn of(leaf: &Leaf) -> Self {
        let folder = testbed::scratch("formats");
        fs::write(folder.join("key"), leaf.key_pem()).unwrap();
        fs::write(folder.join("chain"), leaf.chain_pem()).unwrap();
        Self(folder)
    }

    fn openssl(&self, arguments: &str) -> Vec<u8> {
        let mut command = testbed::tool("openssl");
        testbed::run(
            command
                .current_dir(&self.0)
                .args(arguments.split_whitespace())
                .args(["-out", "out"]),
            "",
        )
        .ok();
        fs::read(self.0.join("out")).unwrap()
    }

    fn text(&self, arguments: &str) -> String {
        String::from_utf8(self.openssl(arguments)).unwrap()
    }

    fn pfx(&self, options: &str) -> Vec<u8> {
        self.openssl(&format!(
            "pkcs12 -export -inkey key -in chain -passout pass: {options}"
        ))
    }
}

#[track_caller]
fn assert_reads(value: &str, leaf: &Leaf, form: &str) {
    let read = Certificate::read(value).unwrap_or_else(|error| panic!("{form}: {error}"));
    let found = read.chain.check(&Trust::default(), after(0));
    let chain = found.chain_pem();
    let key = read.expose_key_pem();
    assert_eq!(chain, leaf.chain_pem(), "{form}");
    assert_eq!(
        key,
        Certificate::read(&leaf.pem()).unwrap().expose_key_pem(),
        "{form}"
    );
    assert_eq!(
        read.digest(&found),
        Digest::of_secret(chain.as_bytes(), key.as_bytes()),
        "{form}"
    );
    let served = served_chain(chain.as_bytes(), key.as_bytes()).unwrap();
    assert_eq!(served.check(&Trust::default(), after(0)), found, "{form}");
}

/// As Java tools write: indefinite lengths, and strings in pieces.
fn as_ber(node: &Node) -> Vec<u8> {
    let tag = node.encoded[0];
    let end = vec![0, 0];
    match node.children() {
        Ok(children) => [
            vec![tag, 0x80],
            children.iter().flat_map(as_ber).collect(),
            end,
        ]
        .concat(),
        Err(_) if tag == 4 && node.encoded.len() > 200 => {
            let pieces = node
                .bytes()
                .unwrap()
                .chunks(100)
                .flat_map(|piece| [&[4, piece.len() as u8], piece].concat())
                .collect();
            [vec![0x24, 0x80], pieces, end].concat()
        }
        Err(_) => node.encoded.to_vec(),
    }
}

#[test]
fn every_kind_of_pfx() {
    for leaf in [Leaf::new(&["a.example"]), Leaf::rsa(&["a.example"])] {
        let files = Files::of(&leaf);
        for options in [
            "",
            "-legacy",
            "-legacy -certpbe PBE-SHA1-RC2-128",
            "-keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1",
            "-keypbe AES-128-CBC -certpbe AES-128-CBC -macalg sha512",
            "-keypbe NONE -certpbe NONE",
            "-nomac",
            "-legacy -noiter -nomaciter -keyex",
        ] {
            assert_reads(&BASE64.encode(files.pfx(options)), &leaf, options);
        }
        assert_reads(
            &BASE64.encode(as_ber(&Node::read(&files.pfx("-legacy")).unwrap())),
            &leaf,
            "BER",
        );
        let lines: Vec<_> = leaf
            .pfx()
            .as_bytes()
            .chunks(76)
            .map(|line| String::from_utf8_lossy(line) + "\r\n")
            .map(String::from)
            .collect();
        assert_reads(&lines.concat(), &leaf, "wrapped in lines");
    }
}

#[test]
fn every_kind_of_pem() {
    let p384 = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    for leaf in [
        Leaf::new(&["a.example"]),
        Leaf::rsa(&["a.example"]),
        Leaf::with_key(&["a.example"], 0, 9, &p384),
    ] {
        let files = Files::of(&leaf);
        let chain = leaf.chain_pem();
        files.pfx("");
        fs::rename(files.0.join("out"), files.0.join("pfx")).unwrap();
        let pkcs7 = files.openssl("crl2pkcs7 -nocrl -certfile chain -outform DER");
        let issuers = &chain[to_pem("CERTIFICATE", leaf.der()).len()..];
        for (form, value) in [
            ("key last", chain.clone() + &leaf.key_pem()),
            (
                "PKCS#1 or SEC1",
                files.text("pkey -in key -traditional") + &chain,
            ),
            (
                "CRLF and a BOM",
                format!("\u{feff}{}", leaf.pem().replace('\n', "\r\n")),
            ),
            (
                "text between blocks",
                files.text("pkcs12 -in pfx -passin pass: -nodes"),
            ),
            (
                "curve parameters",
                files.text("ecparam -name prime256v1") + &leaf.pem(),
            ),
            (
                "no line end between blocks",
                leaf.key_pem().trim_end().to_owned() + &chain,
            ),
            ("base64 of PEM", BASE64.encode(leaf.pem())),
            ("hex of PEM", hex::encode(leaf.pem())),
            ("hex of a PFX", hex::encode_upper(files.pfx(""))),
            ("literal line ends", leaf.pem().replace('\n', r"\n")),
            (
                "a JSON string with CRLF",
                serde_json::json!(leaf.pem().replace('\n', "\r\n")).to_string(),
            ),
            ("spaces for line ends", leaf.pem().replace('\n', " ")),
            ("PKCS#7", leaf.key_pem() + &to_pem("PKCS7", &pkcs7)),
            (
                "PKCS#7 as Windows labels it",
                leaf.key_pem() + &to_pem("CERTIFICATE", &pkcs7),
            ),
            (
                "OpenSSL's trust settings",
                files.text("x509 -in chain -addtrust serverAuth") + &leaf.key_pem() + issuers,
            ),
        ] {
            assert_reads(&value, &leaf, form);
        }
        // What we write must suit OpenSSL too.
        fs::write(
            files.0.join("ours"),
            Certificate::read(&leaf.pfx()).unwrap().expose_key_pem(),
        )
        .unwrap();
        assert_eq!(
            files.text("pkey -in ours -pubout"),
            files.text("x509 -in chain -noout -pubkey")
        );
    }
}

#[test]
fn any_order_and_company_give_one_chain() {
    let leaf = Leaf::new(&["a.example"]);
    let unexpected = Leaf::new(&["b.example"]);
    // The same name as the real issuer, with another key.
    let impostor =
        CertifiedIssuer::self_signed(ca_params("testbed issuer"), KeyPair::generate().unwrap())
            .unwrap();
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..100 {
        let mut blocks: Vec<_> = leaf
            .chain
            .iter()
            .map(|der| to_pem("CERTIFICATE", der))
            .collect();
        let extras = [
            impostor.pem(),
            to_pem("CERTIFICATE", unexpected.der()),
            blocks[0].clone(),
            blocks[1].clone(),
        ];
        blocks.extend(
            extras
                .into_iter()
                .filter(|_| random.bool())
                .chain([leaf.key_pem()]),
        );
        random.shuffle(&mut blocks);
        assert_reads(&blocks.concat(), &leaf, "shuffled");
    }
}

#[test]
fn authorities_that_sign_each_other_end_the_chain() {
    let keys = [(); 3].map(|()| KeyPair::generate().unwrap());
    let [a, b] = [("a", &keys[0]), ("b", &keys[1])]
        .map(|(name, key)| rcgen::Issuer::new(ca_params(name), key));
    let leaf = CertificateParams::new(["a.example".to_owned()])
        .unwrap()
        .signed_by(&keys[2], &a)
        .unwrap();
    let a_by_b = ca_params("a").signed_by(&keys[0], &b).unwrap();
    let b_by_a = ca_params("b").signed_by(&keys[1], &a).unwrap();
    let value = [
        b_by_a.pem(),
        keys[2].serialize_pem(),
        a_by_b.pem(),
        leaf.pem(),
    ]
    .concat();
    let served = Certificate::read(&value)
        .unwrap()
        .chain
        .check(&Trust::default(), after(0));
    assert_eq!(
        served.chain_pem(),
        [leaf.pem(), a_by_b.pem(), b_by_a.pem()].concat()
    );
}

#[test]
fn each_bad_value_has_its_cause() {
    let leaf = Leaf::new(&["a.example"]);
    let files = Files::of(&leaf);
    let chain = leaf.chain_pem();
    let pem = leaf.pem();
    let pfx = leaf.pfx();
    let self_signed = |key: &str| {
        files.text(&format!(
            "req -x509 -subj /CN=a -nodes -keyout out -newkey {key}"
        ))
    };
    for (value, cause) in [
        (
            "Server=db;Password=hunter2".to_owned(),
            Unusable::NotACertificate,
        ),
        (String::new(), Unusable::NotACertificate),
        (
            BASE64.encode(files.pfx("-passout pass:secret")),
            Unusable::Password,
        ),
        (
            BASE64.encode(files.pfx("-legacy -nomac -passout pass:secret")),
            Unusable::Password,
        ),
        (
            files.text("pkey -in key -aes128 -passout pass:secret") + &chain,
            Unusable::Password,
        ),
        (
            files.text("pkey -in key -traditional -aes128 -passout pass:secret") + &chain,
            Unusable::Password,
        ),
        (
            BASE64.encode(files.pfx("-legacy -keypbe PBE-SHA1-RC4-128")),
            Unusable::Cipher,
        ),
        (
            BASE64.encode(files.pfx("-iter 700000")),
            Unusable::TooManyRounds,
        ),
        (chain.clone(), Unusable::NoKey),
        (BASE64.encode(files.pfx("-nokeys")), Unusable::NoKey),
        (BASE64.encode(leaf.der()), Unusable::NoKey),
        (
            hex::encode(files.openssl("crl2pkcs7 -nocrl -certfile chain -outform DER")),
            Unusable::NoKey,
        ),
        (
            hex::encode(files.pfx(""))[..1001].to_owned(),
            Unusable::Damaged,
        ),
        (pem.clone() + &to_pem("PKCS7", b"junk"), Unusable::Damaged),
        (leaf.key_pem(), Unusable::NoCertificate),
        (
            Leaf::new(&["a.example"]).key_pem() + &chain,
            Unusable::KeyMismatch,
        ),
        (self_signed("rsa:1024"), Unusable::WeakRsa),
        (
            self_signed("ec -pkeyopt ec_paramgen_curve:secp256k1"),
            Unusable::Secp256k1,
        ),
        (self_signed("ed25519"), Unusable::KeyType),
        (pem[..pem.len() - 100].to_owned(), Unusable::Damaged),
        (pfx[..pfx.len() / 2].to_owned(), Unusable::Damaged),
        (
            leaf.key_pem() + &chain.repeat(11),
            Unusable::TooManyCertificates,
        ),
    ] {
        assert_eq!(
            Certificate::read(&value).err(),
            Some(cause),
            "{}",
            &value[..value.len().min(80)]
        );
    }
}

#[test]
fn no_damage_causes_a_panic() {
    let pfx = Files::of(&Leaf::new(&["a.example"])).pfx("-keypbe NONE -certpbe NONE -nomac");
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..500 {
        let mut damaged = pfx.clone();
        damaged[random.usize(..pfx.len())] = random.u8(..);
        crate::fuzz::certificate(&damaged);
    }
    let nested = [&[0x30, 0x80, 2, 1, 3][..], &[0x30, 0x80].repeat(100_000)].concat();
    assert_eq!(
        Certificate::read(&BASE64.encode(nested)).err(),
        Some(Unusable::Damaged)
    );
}

#[test]
#[ignore = "needs outside data"]
fn other_projects_samples() {
    let folder = testbed::outside_data("keyvault").unwrap();
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let sample: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let leaf_hash = Certificate::read(sample["value"].as_str().unwrap()).map(|read| {
            hex::encode(Sha256::digest(
                &read.chain.check(&Trust::default(), after(0)).chain[0],
            ))
        });
        let expected = match sample["has_key"] == true {
            false => Err(Unusable::NoKey),
            true if path.ends_with("akv2k8s-wrong-order-pfx.json") => Err(Unusable::WeakRsa),
            true => Ok(sample["leaf_sha256"].as_str().unwrap().to_owned()),
        };
        assert_eq!(leaf_hash, expected, "{path:?}");
    }
}
