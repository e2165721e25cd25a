//! Would the clients of one chain, whose root we do not know, be able to follow another?

use std::collections::BTreeSet;

use super::{
    graph::{Graph, Route},
    path::Ending,
    signature::{self, Signed, Verifier},
    x509::{Der, X509},
};

/// This runs within a reconcile. Real chains need one signature or none.
const MAX_SIGNATURES: usize = 8;

/// The CAs that a chain passes through, and the last certificate of each of its paths.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Lineage {
    issuers: Box<[Der]>,
    ends: Box<[End]>,
}

#[derive(Clone, Debug, PartialEq)]
struct End {
    der: Der,
    is_root: bool,
    is_trusted: bool,
}

impl Lineage {
    /// A path with more defects than the best is none that clients are using.
    pub(super) fn of(graph: &Graph, routes: &[Route]) -> Self {
        let mut issuers = Vec::new();
        let mut ends = Vec::new();
        for route in routes
            .iter()
            .take_while(|route| route.defects.len() == routes[0].defects.len())
        {
            let path: Vec<_> = route
                .nodes
                .iter()
                .map(|index| graph.certificate(*index).der.clone())
                .collect();
            let is_root = route.ending != Ending::IssuerAbsent;
            ends.extend(path.last().map(|der| End {
                der: der.clone(),
                is_root,
                is_trusted: route.ending == Ending::TrustedRoot,
            }));
            issuers.extend(path.into_iter().skip(1));
        }
        issuers.sort();
        issuers.dedup();
        Self {
            issuers: issuers.into(),
            ends: ends.into(),
        }
    }

    pub(super) fn roots_lost_since(&self, present: &Self) -> Vec<String> {
        let kept: Vec<_> = self.trusted_roots().collect();
        let lost = present
            .trusted_roots()
            .filter(|root| !kept.iter().any(|kept| kept.is_same_ca_as(root)));
        Vec::from_iter(BTreeSet::from_iter(lost.map(|root| root.subject_text())))
    }

    fn trusted_roots(&self) -> impl Iterator<Item = X509<'_>> {
        self.ends
            .iter()
            .filter(|end| end.is_trusted)
            .filter_map(|end| X509::parse(&end.der))
    }

    /// Whether this chain contains, or is issued by, the CA that issued the last certificate of `present`.
    pub(super) fn reaches_root_of(&self, present: &Self) -> bool {
        if self.ends.iter().any(|end| present.ends.contains(end)) {
            return true;
        }
        let mut verifier = Verifier::with_limit(MAX_SIGNATURES);
        let issuers: Vec<_> = self.issuers.iter().filter_map(X509::parse).collect();
        let open_ends: Vec<_> = self
            .ends
            .iter()
            .filter(|end| !end.is_root)
            .filter_map(|end| X509::parse(&end.der))
            .collect();
        present.ends.iter().any(|present_end| {
            let Some(last) = X509::parse(&present_end.der) else {
                return false;
            };
            let contains = issuers
                .iter()
                .any(|issuer| verifier.signed(&last, issuer) != Signed::No);
            contains
                || open_ends.iter().any(|end| match present_end.is_root {
                    true => verifier.signed(end, &last) != Signed::No,
                    // Neither chain has the CA's key, so its name and key identifier are all that there is.
                    false => {
                        end.issuer == last.issuer
                            && !signature::differ(end.issuer_key_id(), last.issuer_key_id())
                    }
                })
        })
    }
}
