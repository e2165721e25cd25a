//! Would a client accept this path? One small check for each reason to refuse it.
//!
//! To add a check, write a function, list it in [`CHECKS`], and give its finding a [`Flaw`].

use std::collections::HashSet;

use x509_parser::{
    asn1_rs::Oid, extensions::ParsedExtension, oid_registry as oid, x509::X509Version,
};

use super::{
    Usage, constraints,
    defect::{AbsentIssuer, Defect, Flaw},
    path::{Ending, Path},
    signature,
    x509::X509,
};

/// A flaw, and the certificate that has it.
pub(super) type Flawed<'a> = Option<(&'a X509<'a>, Flaw)>;
type Check = for<'a> fn(&Path<'a>) -> Flawed<'a>;

/// `kvtls check` prints the names, and scripts read them.
const CHECKS: [(&str, Check); 13] = [
    ("dates", is_in_date),
    ("signature-hash", has_sound_hashes),
    ("issuer-key-size", has_strong_issuers),
    ("issuer-is-ca", is_issued_by_cas),
    ("issuer-identifier", names_its_issuers),
    ("path-length", is_short_enough),
    ("name-constraints", constraints::names_are_allowed),
    ("extended-key-usage", is_for_its_usage),
    ("key-usage", may_shake_hands),
    ("extensions", has_readable_extensions),
    ("serial-number", has_positive_serial),
    ("curve", has_named_curves),
    ("issuer-present", has_its_issuer),
];

/// Those that the checks read, which are no use unless they parse.
const ENFORCED_EXTENSIONS: [Oid; 5] = [
    oid::OID_X509_EXT_BASIC_CONSTRAINTS,
    oid::OID_X509_EXT_KEY_USAGE,
    oid::OID_X509_EXT_EXTENDED_KEY_USAGE,
    oid::OID_X509_EXT_SUBJECT_ALT_NAME,
    oid::OID_X509_EXT_NAME_CONSTRAINTS,
];
/// The others that OpenSSL lets be critical.
const TOLERATED_EXTENSIONS: [Oid; 6] = [
    oid::OID_X509_EXT_CERTIFICATE_POLICIES,
    oid::OID_X509_EXT_POLICY_CONSTRAINTS,
    oid::OID_X509_EXT_POLICY_MAPPINGS,
    oid::OID_X509_EXT_INHIBIT_ANY_POLICY,
    oid::OID_X509_EXT_CRL_DISTRIBUTION_POINTS,
    oid::OID_X509_EXT_CERT_TYPE,
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    CHECKS.into_iter().map(|(name, _)| name)
}

pub(super) fn defects(path: &Path) -> Vec<Defect> {
    let run = |(name, check): (&'static str, Check)| {
        let (certificate, flaw) = check(path)?;
        Some(Defect {
            check: name,
            issuer: path.issuer_name(certificate),
            flaw,
        })
    };
    CHECKS.into_iter().filter_map(run).collect()
}

fn first_with<'a>(
    certificates: &[&'a X509<'a>],
    flaw_of: impl Fn(&X509) -> Option<Flaw>,
) -> Flawed<'a> {
    certificates
        .iter()
        .find_map(|certificate| Some((*certificate, flaw_of(certificate)?)))
}

fn is_in_date<'a>(path: &Path<'a>) -> Flawed<'a> {
    first_with(path.all(), |X509 { validity, .. }| {
        if path.now >= validity.not_after {
            Some(Flaw::Expired(validity.not_after))
        } else {
            (path.now < validity.not_before).then_some(Flaw::NotYetValid(validity.not_before))
        }
    })
}

fn has_sound_hashes<'a>(path: &Path<'a>) -> Flawed<'a> {
    first_with(path.below_root(), |certificate| {
        signature::broken_hash(certificate).map(Flaw::BrokenHash)
    })
}

/// The leaf's own key was checked when it was read.
fn has_strong_issuers<'a>(path: &Path<'a>) -> Flawed<'a> {
    first_with(path.issuers(), |issuer| {
        issuer
            .rsa_bits()
            .filter(|bits| *bits < 2048)
            .map(Flaw::SmallKey)
    })
}

fn is_issued_by_cas<'a>(path: &Path<'a>) -> Flawed<'a> {
    first_with(path.issuers(), |issuer| {
        let may_sign = issuer
            .parsed
            .key_usage()
            .ok()
            .flatten()
            .map(|usage| usage.value.key_cert_sign());
        let is_ca = match issuer.parsed.basic_constraints() {
            Ok(Some(constraints)) => constraints.value.ca,
            // Roots from before basic constraints existed are still in use.
            _ => {
                path.is_root(issuer)
                    && (issuer.parsed.version() == X509Version::V1 || may_sign == Some(true))
            }
        };
        (!is_ca || may_sign == Some(false)).then_some(Flaw::NotACa)
    })
}

/// A CA's renewed certificate can have its name and key, and still not be the one that a leaf asks for. OpenSSL minds.
fn names_its_issuers<'a>(path: &Path<'a>) -> Flawed<'a> {
    // Clients have their own copy of an unknown root.
    let is_seen = |issuer: &X509| path.ending == Ending::TrustedRoot || !path.is_root(issuer);
    path.all().windows(2).find_map(|pair| {
        let subject = pair[0];
        let issuer = pair[1];
        let is_another = signature::differ(subject.issuer_key_id(), issuer.key_id())
            || signature::differ(subject.issuer_serial(), Some(issuer.parsed.raw_serial()));
        (is_another && is_seen(issuer)).then_some((issuer, Flaw::OtherIdentifier))
    })
}

fn is_short_enough<'a>(path: &Path<'a>) -> Flawed<'a> {
    let mut cas_below = 0;
    for issuer in path.issuers() {
        let constraints = issuer.parsed.basic_constraints().ok().flatten();
        if let Some(limit) =
            constraints.and_then(|constraints| constraints.value.path_len_constraint)
            && cas_below > limit
        {
            return Some((issuer, Flaw::PathTooLong(limit)));
        }
        // A CA's link from its old key to its new one is not counted.
        if issuer.subject != issuer.issuer {
            cas_below += 1;
        }
    }
    None
}

/// Clients take a CA's extended key usage as a limit on all that it issues.
fn is_for_its_usage<'a>(path: &Path<'a>) -> Flawed<'a> {
    first_with(path.all(), |certificate| {
        let usage = certificate.parsed.extended_key_usage().ok()??;
        match path.usage {
            Usage::Server => (!usage.value.server_auth).then_some(Flaw::NotForServers),
            Usage::Client => (!usage.value.client_auth).then_some(Flaw::NotForClients),
        }
    })
}

fn may_shake_hands<'a>(path: &Path<'a>) -> Flawed<'a> {
    let leaf = path.leaf();
    let is_server = path.usage == Usage::Server;
    let forbids = |extension: &ParsedExtension| match extension {
        // Only an RSA server can do without signing, in the key exchange of older TLS.
        ParsedExtension::KeyUsage(usage) => {
            let may_decrypt = is_server && usage.key_encipherment() && leaf.rsa_bits().is_some();
            !usage.digital_signature() && !may_decrypt
        }
        ParsedExtension::NSCertType(netscape) if is_server => !netscape.ssl_server(),
        ParsedExtension::NSCertType(netscape) => !netscape.ssl_client(),
        _ => false,
    };
    leaf.extensions()
        .any(forbids)
        .then_some((leaf, Flaw::KeyUsage))
}

/// This also catches a Certificate Transparency precertificate, which CAs' portals offer beside the real one.
fn has_readable_extensions<'a>(path: &Path<'a>) -> Flawed<'a> {
    first_with(path.all(), |certificate| {
        let mut seen = HashSet::new();
        certificate.parsed.iter_extensions().find_map(|extension| {
            let is_broken = matches!(
                extension.parsed_extension(),
                ParsedExtension::ParseError { .. }
            );
            if is_broken && ENFORCED_EXTENSIONS.contains(&extension.oid) {
                Some(Flaw::MalformedExtension(extension.oid.to_id_string()))
            } else if extension.critical
                && !ENFORCED_EXTENSIONS.contains(&extension.oid)
                && !TOLERATED_EXTENSIONS.contains(&extension.oid)
            {
                Some(Flaw::UnknownExtension(extension.oid.to_id_string()))
            } else {
                (!seen.insert(&extension.oid))
                    .then(|| Flaw::RepeatedExtension(extension.oid.to_id_string()))
            }
        })
    })
}

/// Only the leaf's: a proxy passes the others on unread.
fn has_positive_serial<'a>(path: &Path<'a>) -> Flawed<'a> {
    let is_negative = path
        .leaf()
        .parsed
        .raw_serial()
        .first()
        .is_some_and(|byte| byte & 0x80 != 0);
    is_negative.then_some((path.leaf(), Flaw::NegativeSerial))
}

fn has_named_curves<'a>(path: &Path<'a>) -> Flawed<'a> {
    first_with(path.all(), |certificate| {
        signature::has_explicit_curve(certificate).then_some(Flaw::ExplicitCurve)
    })
}

/// No public root signs leaves itself. A private one may, so a private leaf that comes alone is only doubtful.
fn has_its_issuer<'a>(path: &Path<'a>) -> Flawed<'a> {
    let is_alone = path.issuers().is_empty() && path.ending == Ending::IssuerAbsent;
    (is_alone && path.leaf().is_publicly_issued())
        .then(|| (path.leaf(), Flaw::IssuerAbsent(issuer_of(path.leaf()))))
}

pub(super) fn issuer_of(certificate: &X509) -> AbsentIssuer {
    AbsentIssuer {
        name: certificate.issuer_text(),
        address: certificate.issuer_address().map(str::to_owned),
    }
}
