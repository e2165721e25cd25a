//! The entry points for the fuzz targets on certificates and lists, with what must hold of each result.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;

use crate::{
    Bundle, BundleFacts, CaVersion, Certificate, Trust, Usage,
    hold::{Change, Holding, Hosts},
};

/// A vault's value as text, as a file in base64 and in hex, and as a PKCS#7 block. Also as a CA bundle.
pub fn certificate(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).into_owned();
    let base64 = BASE64_STANDARD.encode(bytes);
    let pkcs7 = format!("-----BEGIN PKCS7-----\n{base64}\n-----END PKCS7-----\n");
    let bundles = [&text, &pkcs7]
        .into_iter()
        .filter_map(|bundle| Trust::with_bundle(bundle).ok());
    let trusts: Vec<_> = bundles.chain([Trust::default()]).collect();
    let now = Timestamp::constant(1_800_000_000, 0);
    drop(crate::chain_in_file(bytes, "password"));
    for value in [text, base64, hex::encode(bytes), pkcs7] {
        if let Some(bundle) = CaVersion::read(String::new(), &value)
            .map(|version| version.cas)
            .ok()
            .and_then(|cas| Bundle::of(&cas, now).ok())
        {
            assert_eq!(
                BundleFacts::read(bundle.pem().as_bytes()),
                Some(bundle.facts)
            );
        }
        let Ok(read) = Certificate::read(&value) else {
            continue;
        };
        let infos: Vec<_> = trusts
            .iter()
            .map(|trust| read.chain.check_for(Usage::Server, trust, now))
            .collect();
        for (trust, info) in trusts.iter().zip(&infos) {
            // A restart must find in the Secret what was found in the vault.
            let served = crate::served_chain(
                info.chain_pem().as_bytes(),
                read.expose_key_pem().as_bytes(),
            );
            let served =
                served
                    .expect("what we write can be loaded")
                    .check_for(Usage::Server, trust, now);
            assert_eq!(
                (&served.defects, &served.root, served.validity),
                (&info.defects, &info.root, info.validity)
            );
            assert_eq!(info.summaries().count(), served.summaries().count());
            Change {
                present: &infos[0],
                next: info,
                hosts: Hosts::default(),
                now,
            }
            .ruling(Holding::EveryRegression);
        }
    }
}

/// A revocation list, asked about the certificates that are in the same bytes.
pub fn list(bytes: &[u8]) {
    let now = Timestamp::constant(1_800_000_000, 0);
    let chain = crate::chain_in_file(bytes, "").ok();
    let lookups = chain
        .map(|chain| {
            chain
                .check_for(Usage::Server, &Trust::default(), now)
                .lookups
                .clone()
        })
        .unwrap_or_default();
    if let Ok(list) = crate::crl::List::read(bytes, lookups.iter().map(|lookup| &**lookup)) {
        lookups
            .iter()
            .for_each(|lookup| drop(list.answer(lookup, now)));
    }
}
