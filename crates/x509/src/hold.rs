//! May this certificate replace that one? A new version is held back when it would break something that works now.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{CertInfo, Defect, Flaw, Root, Usage, crl::Revocation, x509::X509};
use crate::{
    Host,
    text::{listed, quoted},
};

/// What a new version would break. The text continues "the new version …".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Objection {
    #[error("{0}")]
    Defect(Defect),
    #[error("{0}")]
    Revoked(Revocation),
    /// No check finds this: a person has said so.
    #[error("was undone by a rollback")]
    RolledBack,
    /// Nor this: it is younger than the rotation delay.
    #[error("waits until {0}")]
    Waits(Timestamp),
    #[error("covers none of the hosts")]
    CoversNoHost,
    #[error("does not cover {}, which has yet to move to another source", listed(.0, 5))]
    StrandsHosts(Vec<Host>),
    #[error("no longer covers {}", listed(.0, 5))]
    DropsHosts(Vec<Host>),
    #[error(
        "no longer covers {}, which {} serves from this Secret",
        listed(hosts, 5),
        quoted(borrower)
    )]
    DropsBorrowedHosts { borrower: String, hosts: Vec<Host> },
    #[error("has none of the present one's names ({})", listed(.0, 5))]
    SharesNoName(Vec<String>),
    #[error(
        "{next}, while the present one leads to {}{}",
        quoted(present),
        with_another_key(next, present)
    )]
    OtherRoot { next: Root, present: String },
    #[error("expires at {0}, which is soon, and before the present one does")]
    AboutToExpire(Timestamp),
    #[error(
        "is for the client {}, while the present one is for {}",
        quoted(next),
        quoted(present)
    )]
    OtherClient { next: String, present: String },
}

fn with_another_key(next: &Root, present: &str) -> &'static str {
    if matches!(next, Root::Unknown(name) if name == present) {
        " with another key"
    } else {
        ""
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    Publish,
    /// It is published all the same, which is worth one Warning.
    PublishDespite(Objection),
    Hold(Objection),
}

/// `--hold-regressions`, from strict to lenient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holding {
    EveryRegression,
    /// The same, for an earlier version that is wanted again. That may expire sooner, or have an earlier subject.
    OnTheWayBack,
    /// Only a leaf that is out of date or revoked, covers no host, or strands one.
    BasicsOnly,
}

/// The hosts that a Secret serves.
#[derive(Clone, Copy, Default)]
pub struct Hosts<'a> {
    pub wanted: &'a [Host],
    /// Those that it serves only until they can leave.
    pub lingering: &'a [Host],
    pub borrowers: &'a [Borrower],
}

/// Another object that serves some of its hosts from our Secret.
#[derive(Clone, Debug)]
pub struct Borrower {
    pub name: String,
    pub hosts: Vec<Host>,
}

impl Borrower {
    /// All that a change between these certificates can turn on. Two that are alike in it get the same ruling.
    pub fn likeness(&self, certificates: &[Arc<CertInfo>]) -> impl Ord + use<> {
        let coverage = |host: &Host| {
            let covered = Vec::from_iter(certificates.iter().map(|it| it.covers(host)));
            (covered, host.is_wildcard().then(|| host.clone()))
        };
        BTreeSet::from_iter(self.hosts.iter().map(coverage))
    }
}

pub struct Change<'a> {
    pub present: &'a CertInfo,
    pub next: &'a CertInfo,
    pub hosts: Hosts<'a>,
    pub now: Timestamp,
}

struct Rule {
    check: fn(&Change) -> Option<Objection>,
    /// The most lenient under which it still holds.
    holds_under: Holding,
    /// Some clients would accept the new version, and none accepts an expired one.
    ends_in_last_hour: bool,
}

const RULES: [Rule; 12] = [
    Rule::lasting(leaf_is_out_of_date, Holding::BasicsOnly),
    Rule::lasting(is_revoked, Holding::BasicsOnly),
    Rule::lasting(drops_every_host, Holding::BasicsOnly),
    Rule::lasting(has_a_new_defect, Holding::OnTheWayBack),
    Rule::until_the_last_hour(strands_a_host, Holding::BasicsOnly),
    Rule::until_the_last_hour(drops_a_host, Holding::OnTheWayBack),
    Rule::until_the_last_hour(drops_a_borrowed_host, Holding::OnTheWayBack),
    Rule::lasting(shares_no_name, Holding::OnTheWayBack),
    Rule::until_the_last_hour(loses_trust, Holding::OnTheWayBack),
    Rule::until_the_last_hour(changes_root, Holding::OnTheWayBack),
    Rule::until_the_last_hour(is_about_to_expire, Holding::EveryRegression),
    Rule::until_the_last_hour(is_for_another_client, Holding::EveryRegression),
];

impl Rule {
    const fn lasting(check: fn(&Change) -> Option<Objection>, holds_under: Holding) -> Self {
        Self {
            check,
            holds_under,
            ends_in_last_hour: false,
        }
    }

    const fn until_the_last_hour(
        check: fn(&Change) -> Option<Objection>,
        holds_under: Holding,
    ) -> Self {
        Self {
            check,
            holds_under,
            ends_in_last_hour: true,
        }
    }
}

impl Change<'_> {
    /// With nothing valid in place, any well-formed certificate is better than none.
    pub fn ruling(&self, holding: Holding) -> Ruling {
        if !self.present.leaf_validity.contains(self.now) || self.present.chain == self.next.chain {
            return Ruling::Publish;
        }
        // An expired issuer may be a stale copy of a root that clients have renewed, so the leaf is still worth a little.
        let is_valid = self.present.is_valid_at(self.now);
        // If neither is for these hosts there is nothing to gain, and a proxy that pools them serves them to others.
        let is_pooled = || !self.may_serve_a_host(self.next) && self.shares_a_name();
        let has_clients = is_valid && (self.may_serve_a_host(self.present) || is_pooled());
        // A revocation releases nothing: most clients still accept the present one, and would refuse the next.
        let is_released =
            self.now >= self.present.last_hour_from() && self.may_serve_a_host(self.next);
        let mut ruling = Ruling::Publish;
        // A certificate for none of the hosts has no clients to protect, as when an Ingress moves to another domain.
        for rule in RULES
            .iter()
            .filter(|rule| rule.holds_under == Holding::BasicsOnly || has_clients)
        {
            let Some(objection) = (rule.check)(self) else {
                continue;
            };
            let applies = holding <= rule.holds_under;
            if applies && !(rule.ends_in_last_hour && is_released) {
                return Ruling::Hold(objection);
            }
            if ruling == Ruling::Publish {
                ruling = Ruling::PublishDespite(objection);
            }
        }
        ruling
    }

    fn may_serve_a_host(&self, certificate: &CertInfo) -> bool {
        let has_a_name_below = |host: &Host| {
            let domain = host.as_str().strip_prefix('*');
            domain.is_some_and(|domain| certificate.has_a_name_under(domain))
        };
        let serves =
            |hosts: &[Host]| covers_some(certificate, hosts) || hosts.iter().any(has_a_name_below);
        self.hosts.each().all(<[Host]>::is_empty) || self.hosts.each().any(serves)
    }

    fn shares_a_name(&self) -> bool {
        let covers_a_name_of = |one: &CertInfo, other: &CertInfo| {
            let names = other.names.iter().map(|name| Host::from(name.as_str()));
            covers_some(one, &Vec::from_iter(names))
        };
        covers_a_name_of(self.next, self.present) || covers_a_name_of(self.present, self.next)
    }

    /// Under a wildcard listener, a certificate for single names serves hosts that we are not told of.
    fn has_no_hosts_to_go_by(&self) -> bool {
        let is_uncovered =
            |hosts| !covers_some(self.present, hosts) && !covers_some(self.next, hosts);
        self.hosts
            .each()
            .all(|hosts| hosts.iter().all(Host::is_wildcard) && is_uncovered(hosts))
    }

    /// Those of `hosts` that the present certificate covers and the next does not.
    fn dropped(&self, hosts: &[Host]) -> Option<Vec<Host>> {
        let mut dropped = self.next.uncovered(hosts);
        let never_covered: HashSet<_> = self.present.uncovered(&dropped).into_iter().collect();
        dropped.retain(|host| !never_covered.contains(host));
        (!dropped.is_empty()).then_some(dropped)
    }
}

impl<'a> Hosts<'a> {
    pub fn each(self) -> impl Iterator<Item = &'a [Host]> {
        [self.wanted, self.lingering]
            .into_iter()
            .chain(self.borrowers.iter().map(|borrower| &borrower.hosts[..]))
    }
}

fn covers_some(certificate: &CertInfo, hosts: &[Host]) -> bool {
    certificate.uncovered(hosts).len() < hosts.len()
}

fn leaf_is_out_of_date(change: &Change) -> Option<Objection> {
    let is_of_leaf_dates = |defect: &&Defect| {
        defect.issuer.is_none() && matches!(defect.flaw, Flaw::Expired(_) | Flaw::NotYetValid(_))
    };
    change
        .next
        .defects
        .iter()
        .find(is_of_leaf_dates)
        .cloned()
        .map(Objection::Defect)
}

/// Most clients accept a revoked certificate, and none an expired one. So this hold ends by the date alone.
fn is_revoked(change: &Change) -> Option<Objection> {
    let Change { present, next, .. } = change;
    let is_no_worse = present.revocation.is_some() && present.has_same_leaf(next);
    if is_no_worse || change.now >= present.last_hour_from() {
        return None;
    }
    next.revocation.clone().map(Objection::Revoked)
}

fn drops_every_host(change: &Change) -> Option<Objection> {
    let wanted = change.hosts.wanted;
    (covers_some(change.present, wanted) && !covers_some(change.next, wanted))
        .then_some(Objection::CoversNoHost)
}

fn has_a_new_defect(change: &Change) -> Option<Objection> {
    // A check reports the lowest certificate that fails it, so a defect in the leaf may hide the same in an issuer.
    let excuses = |known: &Defect, defect: &Defect| {
        known.check == defect.check && (known.issuer.is_none() || defect.issuer.is_some())
    };
    let is_new = |defect: &&Defect| {
        !change
            .present
            .defects
            .iter()
            .any(|known| excuses(known, defect))
    };
    change
        .next
        .defects
        .iter()
        .find(is_new)
        .cloned()
        .map(Objection::Defect)
}

fn strands_a_host(change: &Change) -> Option<Objection> {
    change
        .dropped(change.hosts.lingering)
        .map(Objection::StrandsHosts)
}

fn drops_a_host(change: &Change) -> Option<Objection> {
    change
        .dropped(change.hosts.wanted)
        .map(Objection::DropsHosts)
}

fn drops_a_borrowed_host(change: &Change) -> Option<Objection> {
    change.hosts.borrowers.iter().find_map(|borrower| {
        let hosts = change.dropped(&borrower.hosts)?;
        Some(Objection::DropsBorrowedHosts {
            borrower: borrower.name.clone(),
            hosts,
        })
    })
}

fn shares_no_name(change: &Change) -> Option<Objection> {
    if !change.has_no_hosts_to_go_by() || change.present.names.is_empty() {
        return None;
    }
    (!change.shares_a_name()).then(|| Objection::SharesNoName(change.present.names.to_vec()))
}

fn loses_trust(change: &Change) -> Option<Objection> {
    let Root::Trusted(present) = &change.present.root else {
        return None;
    };
    (!change.next.is_trusted()).then(|| Objection::OtherRoot {
        next: change.next.root.clone(),
        present: present.clone(),
    })
}

/// A self-signed leaf is not protected: each of its renewals is a new root.
fn changes_root(change: &Change) -> Option<Objection> {
    let Root::Unknown(present) = &change.present.root else {
        return None;
    };
    // No client has a public leaf's issuer for a root, so any other public chain is at least as good as none.
    let lacks_issuer = change
        .present
        .defects
        .iter()
        .any(|defect| matches!(defect.flaw, Flaw::IssuerAbsent(_)));
    if lacks_issuer && change.next.is_publicly_issued {
        return None;
    }
    let is_followed =
        change.next.is_trusted() || change.next.lineage.reaches_root_of(&change.present.lineage);
    (!is_followed).then(|| Objection::OtherRoot {
        next: change.next.root.clone(),
        present: present.clone(),
    })
}

/// A fresh certificate that lasts six days is not within its margin, and so passes.
fn is_about_to_expire(change: &Change) -> Option<Objection> {
    let next = change.next;
    let is_soon = change.now >= next.expiring_from().min(next.last_hour_from());
    (is_soon && next.expiry() < change.present.expiry() && change.present.revocation.is_none())
        .then(|| Objection::AboutToExpire(next.expiry()))
}

/// With no alternative names, a server knows a client by its subject alone.
fn is_for_another_client(change: &Change) -> Option<Objection> {
    if change.next.usage != Usage::Client {
        return None;
    }
    let (present, next) = (
        X509::parse(change.present.chain.first()?)?,
        X509::parse(change.next.chain.first()?)?,
    );
    (next.alternative_names().is_empty() && next.subject != present.subject).then(|| {
        Objection::OtherClient {
            next: next.subject_text(),
            present: present.subject_text(),
        }
    })
}

impl Objection {
    pub fn is_about_dates(&self) -> bool {
        matches!(self, Self::Defect(defect) if matches!(defect.flaw, Flaw::Expired(_) | Flaw::NotYetValid(_)))
    }

    pub fn is_about_names(&self) -> bool {
        !matches!(
            self,
            Self::Defect(_)
                | Self::Revoked(_)
                | Self::RolledBack
                | Self::Waits(_)
                | Self::OtherRoot { .. }
                | Self::AboutToExpire(_)
                | Self::OtherClient { .. }
        )
    }

    pub fn fix(&self) -> &'static str {
        match self {
            Self::Defect(defect) => defect.fix(),
            Self::CoversNoHost | Self::SharesNoName(_) => {
                "check the URI, or upload a version for these hosts"
            }
            Self::Revoked(_) => "have it issued again with a new key, and upload that",
            Self::RolledBack => "upload a new version",
            Self::Waits(_) => "to have it now, run kvtls approve",
            Self::AboutToExpire(_) => "upload a version that lasts longer",
            Self::OtherClient { .. } => "check the URI, or upload a version for this client",
            Self::StrandsHosts(_) => "fix the source for that host; this Secret then rotates",
            Self::DropsHosts(_) => {
                "upload a version for every host, or remove that host or give it another source with kvtls.dev/host-overrides"
            }
            Self::DropsBorrowedHosts { .. } => {
                "upload a version for every host, or give that object its own certificate"
            }
            Self::OtherRoot { .. } => {
                "upload it with its whole chain, and if that is from another CA that clients trust, add its root to --ca-bundle"
            }
        }
    }
}
