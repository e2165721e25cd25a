//! Everything that a decision may depend on, gathered once. The other files say what it means: whose a Secret is, who
//! writes one that is shared, and what is revoked.

pub mod claim;
pub mod revocation;
pub mod sharing;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kvtls_x509::{CaVersion, CertInfo, Digest, Host, Version, hold::Borrower};

use super::{memory::ObjectState, requeue::Now};
use crate::{
    api::{ApiType, ObjectId},
    key::Key,
    kinds::{BundleTarget, CertManagerCertificate, Secret, Tls},
    plan::Neighbour,
    problem::{Problem, VaultFailure},
    settings::Settings,
    source::CertificateUri,
    stored::{Ownership, Rollout, Versions},
};
use revocation::Revocations;
use sharing::Sharing;

pub struct Observed<'a> {
    pub now: Now,
    pub settings: &'a Settings,
    pub state: ObjectState,
    /// One for each slot of the plan.
    pub slots: Vec<ObservedSlot>,
    /// By name, the Secrets that the spec still refers to, that the plan has no slot for, and that we have a copy of.
    pub unplanned: Vec<(String, VaultSlot)>,
    /// By name, what is in the Secrets that hosts are about to leave. Without `--safe-cutover` they are not looked at.
    pub serving_now: BTreeMap<String, OutgoingSecret>,
    pub erased: Option<ErasedTls>,
    pub rival_certificates: RivalCertificates,
    /// With other objects, over its hosts.
    pub conflicts: Vec<Problem>,
    /// It never bears on the verdict, or one wrong address would degrade a whole class.
    pub probe: ProbeResult,
    /// A refresh has been asked for, and some answer of the vault's is not its result yet.
    pub is_refreshing: bool,
    /// How long kvtls's own rate limit may keep a new read of one of its vaults waiting.
    pub vault_backlog: Duration,
    /// For a resource that asks for a `ca.crt`.
    pub bundle: Option<ObservedBundle>,
    /// Secrets of ours that it borrows, and that no object has us fill any more.
    pub unfilled: Vec<Key>,
    /// Another object uses something that it fills or owns, whether or not that exists yet.
    pub has_borrowers: bool,
    /// The Certificates, and then the Secrets and ConfigMaps, that name the object as their owner.
    pub owned: Vec<Owned>,
}

#[derive(Clone, PartialEq)]
pub enum ProbeResult {
    /// There is nothing to warn of, or nothing is probed.
    Quiet,
    /// Some host has yet to be probed often enough to tell.
    Pending,
    NotServed(Problem),
}

impl ProbeResult {
    pub(super) fn problem(&self) -> Option<&Problem> {
        match self {
            Self::NotServed(problem) => Some(problem),
            Self::Quiet | Self::Pending => None,
        }
    }
}

/// cert-manager's Certificates that are not this object's, and that name one of its Secrets.
pub enum RivalCertificates {
    /// By the Secret's name.
    Listed(BTreeMap<String, String>),
    /// cert-manager is installed, and RBAC hides its Certificates.
    Hidden,
}

pub struct OutgoingSecret {
    pub info: Arc<CertInfo>,
    /// Those that it serves, in order.
    pub places: Vec<usize>,
}

impl OutgoingSecret {
    /// Whether a handshake for this host can work. A wildcard, or no host at all, stands for any name below it.
    pub(super) fn serves(&self, host: Option<&Host>, now: Timestamp) -> bool {
        let fits = |host: &Host| match host.as_str().strip_prefix('*') {
            Some(domain) => self.info.has_a_name_under(domain),
            None => self.info.covers(host),
        };
        self.info.leaf_validity.contains(now) && host.is_none_or(fits)
    }
}

/// TLS that the object had when it was last seen, and that an update has erased.
#[derive(Clone)]
pub struct ErasedTls {
    pub tls: Tls,
    /// The same update opted the object in, so nobody meant to give that TLS up.
    pub is_by_opt_in: bool,
    /// What `kvtls.dev/kept-hosts` is to say once kvtls has put it back.
    pub kept_hosts: Option<String>,
    /// `kvtls.dev/previous-tls` as it was, since a `kubectl replace` erases that too.
    pub previous_tls: Option<Box<str>>,
}

pub enum ObservedSlot {
    Vault(Box<VaultSlot>),
    Issuer(IssuerSlot),
}

#[derive(Default)]
pub struct VaultSlot {
    pub secret: Option<ObservedSecret>,
    /// The API server has just said that there is none.
    pub is_absent: bool,
    /// Another object with a better claim to the name, while there is no Secret to say whose it is.
    pub rival: Option<ObjectId>,
    /// The Secret names another object as its owner, and that no longer exists.
    pub is_orphaned: bool,
    pub sharing: Sharing,
    pub revocations: Revocations,
    /// Of those that are alike, a few are enough.
    pub borrowers: Vec<Borrower>,
    /// The vault's answer so far. During an outage there is both a version and a problem, and at first neither.
    pub latest: Option<Candidate>,
    pub problem: Option<Problem>,
    /// When the vault said so. A version may have been disabled since.
    pub answered_at: Option<Timestamp>,
    /// What we last put in the Secret. It stands in for one that someone has since deleted or damaged.
    pub copy: Option<Candidate>,
    /// The vault's answers for the other versions that the last reconcile asked for.
    pub by_id: BTreeMap<String, Result<Candidate, Problem>>,
    /// While it does not exist: the name and contents of the Secret whose place it takes.
    pub predecessor: Option<(String, ObservedSecret)>,
    /// The latest versions that are enabled, latest first, if the last reconcile asked for them and the vault has
    /// answered. It is empty if the vault would not say.
    pub listing: Option<Arc<Vec<ListedVersion>>>,
    pub rollout: Arc<Rollout>,
    /// Why that may not be all there is to know.
    pub record_problem: Option<Problem>,
    /// While it is new to the certificate: what a Secret of its namespace has been told.
    pub example: Option<Arc<Versions>>,
    /// One with a valid certificate that ours would compete with. It is looked for only when ours is out of date.
    pub neighbour_at_risk: Option<Neighbour>,
}

/// A version as it would be written now, under the trusted roots of the moment.
#[derive(Clone)]
pub struct Candidate {
    pub uri: CertificateUri,
    pub version: Arc<Version>,
    pub info: Arc<CertInfo>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct ListedVersion {
    pub id: String,
    pub created: Timestamp,
}

pub struct ObservedSecret {
    pub stored: Arc<Secret>,
    /// `None` when a proxy could not load it.
    pub info: Option<Arc<CertInfo>>,
}

#[derive(Default)]
pub struct IssuerSlot {
    pub certificate: Option<Arc<CertManagerCertificate>>,
    /// The one that cert-manager fills.
    pub secret: Option<Arc<Secret>>,
    /// What that holds. It is looked at only while there is something in [`Observed::serving_now`] to compare it with.
    pub info: Option<Arc<CertInfo>>,
}

#[derive(Default)]
pub struct ObservedBundle {
    /// One for each of the plan's.
    pub sources: Vec<CaSource>,
    pub target: Option<BundleTarget>,
}

pub struct CaSource {
    pub uri: CertificateUri,
    /// `None` until the vault has answered.
    pub answer: Option<Result<Arc<CaVersion>, Problem>>,
}

/// A Secret, ConfigMap or Certificate of ours.
#[derive(Clone, Debug)]
pub struct Owned {
    pub api_type: ApiType,
    pub name: String,
    pub ownership: Ownership,
    /// The other watched objects that refer to it, in any namespace, and do not share it.
    pub borrowers: Vec<ObjectId>,
    /// Another object names it too, and is one of its owners or about to be.
    pub is_shared: bool,
}

impl<'a> Observed<'a> {
    /// With nothing seen yet.
    pub fn new(settings: &'a Settings, state: ObjectState, now: Now) -> Self {
        Self {
            now,
            settings,
            state,
            slots: Vec::new(),
            unplanned: Vec::new(),
            serving_now: BTreeMap::new(),
            erased: None,
            rival_certificates: RivalCertificates::Listed(BTreeMap::new()),
            conflicts: Vec::new(),
            probe: ProbeResult::Quiet,
            is_refreshing: false,
            vault_backlog: Duration::ZERO,
            bundle: None,
            unfilled: Vec::new(),
            has_borrowers: false,
            owned: Vec::new(),
        }
    }
}

impl VaultSlot {
    pub(super) fn stored(&self) -> Option<&Secret> {
        self.secret.as_ref().map(|secret| &*secret.stored)
    }

    pub(super) fn in_place(&self) -> Option<&Arc<CertInfo>> {
        self.secret.as_ref()?.info.as_ref()
    }

    /// Each that the rule may compare with another. Some may be there twice.
    pub fn certificates(&self) -> impl Iterator<Item = &Arc<CertInfo>> {
        let read = self
            .latest
            .iter()
            .chain(&self.copy)
            .chain(self.by_id.values().flatten());
        let stored = self
            .secret
            .iter()
            .chain(self.predecessor.iter().map(|(_, secret)| secret));
        read.map(|version| &version.info)
            .chain(stored.flat_map(|secret| &secret.info))
    }

    /// A version that is out of date, and that would be published since nothing valid is in place.
    pub fn out_of_date_candidate(&self, now: Timestamp) -> Option<&Candidate> {
        let next = self.latest.as_ref().or(self.copy.as_ref())?;
        let is_in_date = |info: &CertInfo| info.leaf_validity.contains(now);
        let stays = self
            .in_place()
            .is_some_and(|present| is_in_date(present) || present.has_same_leaf(&next.info));
        (!is_in_date(&next.info) && !stays).then_some(next)
    }

    /// The vault has said what its newest version is, or that this is of no use. So it will speak of others too.
    pub(super) fn is_answered(&self) -> bool {
        let is_of_no_use = |problem: &Problem| {
            matches!(problem, Problem::Unusable { .. })
                || problem.vault_failure() == Some(&VaultFailure::Disabled)
        };
        self.latest.is_some() || self.problem.as_ref().is_some_and(is_of_no_use)
    }

    pub(super) fn is_unanswered(&self) -> bool {
        self.latest.is_none() && self.problem.is_none()
    }
}

impl Candidate {
    pub(super) fn digest(&self) -> Digest {
        self.version.certificate.digest(&self.info)
    }

    /// Whether the Secret has these very bytes.
    pub fn is_in(&self, secret: &Secret) -> bool {
        secret.digest == self.digest()
    }

    /// Whether the annotations name this version.
    pub(super) fn is_recorded_in(&self, versions: &Versions) -> bool {
        versions.present_of(&self.uri) == Some(self.id())
    }

    pub(super) fn id(&self) -> &str {
        &self.version.id
    }
}
