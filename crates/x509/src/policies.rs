//! A CA can require that one policy holds all the way down (RFC 5280, section 4.2.1.11). Go enforces that.

use x509_parser::{asn1_rs::Oid, extensions::ParsedExtension};

use super::{checks::Flawed, defect::Flaw, path::Path, x509::X509};

const ANY_POLICY: &str = "2.5.29.32.0";

/// A path on which a CA maps policies to others is let through.
pub(super) fn have_what_is_required<'a>(path: &Path<'a>) -> Flawed<'a> {
    let certificates = path.below_root();
    let requires_one = |(below, certificate): &(usize, &&X509)| {
        certificate.extensions().any(|extension| {
            matches!(extension, ParsedExtension::PolicyConstraints(constraints) if constraints.require_explicit_policy.is_some_and(|skipped| skipped as usize <= *below))
        })
    };
    let (_, strict) = certificates.iter().enumerate().find(requires_one)?;
    let mut extensions = certificates
        .iter()
        .flat_map(|certificate| certificate.extensions());
    let is_mapped =
        extensions.any(|extension| matches!(extension, ParsedExtension::PolicyMappings(_)));
    let is_held_by_all = |policy: &Oid| {
        certificates.iter().all(|certificate| {
            policies(certificate).any(|own| own == policy || own.to_id_string() == ANY_POLICY)
        })
    };
    let mut candidates = certificates
        .iter()
        .flat_map(|certificate| policies(certificate))
        .take(100);
    (!is_mapped && !candidates.any(is_held_by_all)).then_some((*strict, Flaw::NoCommonPolicy))
}

fn policies<'a>(certificate: &'a X509) -> impl Iterator<Item = &'a Oid<'a>> {
    let lists = certificate
        .extensions()
        .filter_map(|extension| match extension {
            ParsedExtension::CertificatePolicies(policies) => Some(policies),
            _ => None,
        });
    lists.flatten().map(|policy| &policy.policy_id)
}
