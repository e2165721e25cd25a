//! Tests that need whole certificates. The testbed makes them.

mod bundles;
mod ca_files;
mod chains;
mod formats;
mod holds;
mod lists;
mod oddities;
mod pkits;
mod random;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use testbed::{forge::Cert, pki::Leaf};

use super::{CertInfo, Certificate, Trust};

/// What kvtls makes of a value, with Mozilla's roots alone.
pub fn info(leaf: &Leaf) -> Arc<CertInfo> {
    info_with(leaf, &[])
}

pub fn info_with(leaf: &Leaf, bundle: &[&Cert]) -> Arc<CertInfo> {
    Certificate::read(&leaf.pem())
        .unwrap()
        .chain
        .check(&trusting(bundle), after(0))
}

fn trusting(bundle: &[&Cert]) -> Trust {
    match bundle {
        [] => Trust::default(),
        _ => Trust::with_bundle(bundle.iter().map(|ca| ca.pem()).collect::<String>()).unwrap(),
    }
}

/// That many seconds from the moment that test certificates are dated from.
pub fn after(seconds: i64) -> Timestamp {
    Timestamp::try_from(testbed::pki::start()).unwrap() + SignedDuration::from_secs(seconds)
}
