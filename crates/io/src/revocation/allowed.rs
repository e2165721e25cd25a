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
    pub(super) fn addresses_of(&self, lookup: &Lookup) -> impl Iterator<Item = Url> {
        lookup
            .addresses
            .iter()
            .filter_map(|address| self.admit(address))
    }

    fn admit(&self, address: &str) -> Option<Url> {
        let url = Url::parse(address).ok()?;
        let host = url.host_str()?;
        let has_no_login = url.username().is_empty() && url.password().is_none();
        (has_no_login && self.0.iter().any(|glob| glob.matches(host))).then_some(url)
    }

    /// One for each certificate of the chain that has no list on these hosts.
    pub fn remarks(&self, info: &CertInfo) -> Vec<String> {
        if info.lookups.is_empty() {
            return vec![
                "whether the certificate is revoked is not checked, since it is its own root"
                    .to_owned(),
            ];
        }
        let remark = |lookup: &Lookup| {
            let cause = match &Vec::from_iter(hosts_in(lookup))[..] {
                [] if lookup.names_a_list => {
                    "it names no list of its own issuer's on the web, and kvtls reads no other"
                        .to_owned()
                }
                [] => "it names no list".to_owned(),
                hosts => format!("{} is not in --crl-hosts", listed(hosts, 3)),
            };
            not_checked(lookup, &cause)
        };
        let elsewhere = info
            .lookups
            .iter()
            .filter(|it| self.addresses_of(it).next().is_none());
        elsewhere.map(|lookup| remark(lookup)).collect()
    }
}

pub(super) fn not_checked(lookup: &Lookup, cause: &str) -> String {
    let whose = lookup
        .name
        .as_deref()
        .map_or("the certificate".to_owned(), |name| {
            format!("its issuer {}", quoted(name))
        });
    format!("whether {whose} is revoked is not checked, since {cause}")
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
