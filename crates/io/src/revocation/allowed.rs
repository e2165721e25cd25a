//! `--crl-hosts`. Anyone who can upload a certificate chooses the addresses in it, so only these hosts are dialled.

use kvtls_core::text::{listed, quoted};
use kvtls_x509::{CertInfo, crl::Lookup};
use reqwest::Url;
use wildmatch::WildMatch;

pub struct AllowedHosts(Vec<WildMatch>);

impl AllowedHosts {
    /// `None` when there are none.
    pub fn new(globs: &[String]) -> Option<Self> {
        let globs: Vec<_> = globs
            .iter()
            .filter(|glob| !glob.is_empty())
            .map(|glob| WildMatch::new(glob))
            .collect();
        (!globs.is_empty()).then_some(Self(globs))
    }

    /// It is judged as the client will dial it, so no spelling of an address can mean two hosts.
    pub(super) fn first_of(&self, lookup: &Lookup) -> Option<Url> {
        lookup
            .addresses
            .iter()
            .find_map(|address| self.admit(address))
    }

    fn admit(&self, address: &str) -> Option<Url> {
        let url = Url::parse(address).ok()?;
        let host = url.host_str()?;
        let has_no_login = url.username().is_empty() && url.password().is_none();
        (has_no_login && self.0.iter().any(|glob| glob.matches(host))).then_some(url)
    }

    /// One for each certificate of the chain whose lists are all elsewhere.
    pub fn remarks(&self, info: &CertInfo) -> Vec<String> {
        let elsewhere = info
            .lookups
            .iter()
            .filter(|lookup| self.first_of(lookup).is_none());
        elsewhere
            .map(|lookup| {
                not_checked(
                    lookup,
                    &format!(
                        "{} is not in --crl-hosts",
                        listed(&Vec::from_iter(hosts_in(lookup)), 3)
                    ),
                )
            })
            .collect()
    }
}

pub(super) fn not_checked(lookup: &Lookup, cause: &str) -> String {
    let whose = lookup
        .name
        .as_deref()
        .map_or("the certificate".to_owned(), |name| {
            format!("its issuer {}", quoted(name))
        });
    format!("Whether {whose} is revoked is not checked, since {cause}.")
}

/// Those that `--crl-hosts` would have to allow for this chain.
pub fn hosts_of(info: &CertInfo) -> std::collections::BTreeSet<String> {
    info.lookups
        .iter()
        .flat_map(|lookup| hosts_in(lookup))
        .collect()
}

fn hosts_in(lookup: &Lookup) -> impl Iterator<Item = String> {
    lookup
        .addresses
        .iter()
        .filter_map(|address| Some(Url::parse(address).ok()?.host_str()?.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::AllowedHosts;

    #[test]
    fn an_address_is_admitted_by_the_host_that_would_be_dialled() {
        let allowed = AllowedHosts::new(&["*.ca.example".to_owned()]).unwrap();
        for (address, is_admitted) in [
            ("http://crl.ca.example/1.crl", true),
            ("HTTP://CRL.CA.EXAMPLE:8080/1.crl", true),
            ("http://crl.ca.example.other.example/", false),
            ("http://crl.ca.example@other.example/", false),
            ("http://other.example\\@crl.ca.example/", false),
            ("http://other.example#.ca.example", false),
            ("http://other.example/crl.ca.example", false),
            ("http://user:password@crl.ca.example/", false),
        ] {
            assert_eq!(allowed.admit(address).is_some(), is_admitted, "{address}");
        }
    }
}
