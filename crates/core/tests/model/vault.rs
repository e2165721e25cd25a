//! One certificate in a vault, behind the operator's cache.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use kvtls_core::{
    decide::{Candidate, ListedVersion, observed::revocation::Answers},
    kinds::Secret,
    problem::{Problem, VaultFailure, VaultProblem},
    source::CertificateUri,
};
use kvtls_x509::{
    CertInfo, Certificate, Digest, Trust, Usage, Version,
    crl::{Answer, Revocation},
};
use parking_lot::Mutex;
use testbed::{
    forge::Draft,
    pki::{DAY, Leaf},
};

pub const URI: &str = "https://shop.vault.azure.net/certificates/web";
pub const INGRESS_HOST: &str = "shop.example.com";
pub const GATEWAY_HOST: &str = "api.example.com";
/// More than any story uploads of one kind.
const OF_EACH_KIND: usize = 17;
/// How much later it is once days have passed.
pub const DAYS: Duration = Duration::from_hours(10 * 24);

/// Two steps and a half.
pub const DELAY: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Upload {
    /// It passes every check, though a person may still roll back from it.
    Good,
    /// The same, until days pass.
    Brief,
    /// It has no name for the Gateways.
    LacksAHost,
    /// No client trusts it.
    OtherRoot,
}

/// A certificate that is made and checked once, for all stories.
pub struct Issued {
    pub kind: Upload,
    pub leaf: Leaf,
    /// One for each date that it has had in a vault.
    versions: Mutex<BTreeMap<Timestamp, Arc<Version>>>,
    id: String,
    /// At the start, and once days have passed.
    infos: [Arc<CertInfo>; 2],
    digest: Digest,
    first_holder: OnceLock<Arc<Secret>>,
}

static ISSUED: LazyLock<Vec<Issued>> = LazyLock::new(|| {
    let hosts = [INGRESS_HOST, GATEWAY_HOST];
    let other_root = Draft::ca("staging").self_signed();
    let issue = |(number, kind): (usize, Upload)| {
        let leaf = match kind {
            Upload::Good => Leaf::new(&hosts),
            Upload::Brief => Leaf::valid(&hosts, -DAY, 6 * DAY),
            Upload::LacksAHost => Leaf::new(&hosts[..1]),
            Upload::OtherRoot => Draft::leaf(&hosts)
                .issued_by(&other_root)
                .with(&[&other_root]),
        };
        let certificate = Certificate::read(&leaf.pem()).unwrap();
        let infos = [start(), start() + DAYS].map(|now| {
            certificate
                .chain
                .check_for(Usage::Server, &Trust::default(), now)
        });
        let digest = certificate.digest(&infos[0]);
        Issued {
            kind,
            leaf,
            digest,
            first_holder: OnceLock::new(),
            versions: Default::default(),
            id: format!("{number:032}"),
            infos,
        }
    };
    let kinds = [
        Upload::Good,
        Upload::Brief,
        Upload::LacksAHost,
        Upload::OtherRoot,
    ]
    .map(|kind| [kind; OF_EACH_KIND]);
    kinds.into_iter().flatten().enumerate().map(issue).collect()
});

pub fn start() -> Timestamp {
    testbed::pki::start().try_into().unwrap()
}

pub fn uri() -> CertificateUri {
    CertificateUri::recorded(URI).unwrap()
}

/// A good certificate that is never uploaded.
pub fn someone_elses() -> &'static Issued {
    &ISSUED[OF_EACH_KIND - 1]
}

/// What is in a Secret. The first to hold each is kept, so that its key is matched only once for all stories.
pub fn issued(secret: &Arc<Secret>) -> &'static Issued {
    let issued = ISSUED
        .iter()
        .find(|issued| issued.digest == secret.digest)
        .unwrap_or(someone_elses());
    issued.first_holder.get_or_init(|| secret.clone());
    issued
}

impl Issued {
    pub fn id(&self) -> &str {
        &self.id
    }

    fn version(&self, created: Timestamp) -> Arc<Version> {
        let version = || Version {
            id: self.id.clone(),
            created,
            certificate: Certificate::read(&self.leaf.pem()).unwrap(),
        };
        let mut versions = self.versions.lock();
        versions
            .entry(created)
            .or_insert_with(|| version().into())
            .clone()
    }

    /// What a client says while it is in date, which owes nothing to the checks under test.
    pub fn is_for(&self, host: &str) -> bool {
        match self.kind {
            Upload::Good | Upload::Brief => true,
            Upload::LacksAHost => host == INGRESS_HOST,
            Upload::OtherRoot => false,
        }
    }
}

#[derive(Clone, Default)]
pub struct Vault {
    /// Oldest first.
    pub versions: Vec<Stored>,
    pub is_down: bool,
    /// The story is played with a rotation delay.
    pub has_a_delay: bool,
    /// When it was last up.
    pub now: Timestamp,
    /// The same, before this step.
    pub before: Timestamp,
    pub forbids_listing: bool,
    pub have_days_passed: bool,
    pub has_had_none_enabled: bool,
}

#[derive(Clone)]
pub struct Stored {
    pub issued: &'static Issued,
    pub created: Timestamp,
    pub is_enabled: bool,
    pub was_disabled: bool,
    pub is_revoked: bool,
}

impl Vault {
    pub fn upload(&mut self, kind: Upload, created: Timestamp) {
        let used = self
            .versions
            .iter()
            .filter(|version| version.issued.kind == kind)
            .count();
        let issued = ISSUED
            .iter()
            .filter(|issued| issued.kind == kind)
            .nth(used)
            .unwrap();
        self.versions.push(Stored {
            issued,
            created,
            is_enabled: true,
            was_disabled: false,
            is_revoked: false,
        });
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.versions
            .iter()
            .position(|version| version.issued.id() == id)
    }

    pub fn is_too_young(&self, version: usize) -> bool {
        self.has_a_delay && self.now < self.versions[version].created + DELAY
    }

    pub fn was_too_young(&self, version: usize) -> bool {
        self.has_a_delay && self.before < self.versions[version].created + DELAY
    }

    pub fn has_expired(&self, issued: &Issued) -> bool {
        issued.kind == Upload::Brief && self.have_days_passed
    }

    pub fn info(&self, issued: &Issued) -> Arc<CertInfo> {
        issued.infos[usize::from(self.have_days_passed)].clone()
    }

    pub fn look_up(&self, info: &CertInfo) -> Answers {
        let mut revoked = self.versions.iter().filter(|version| version.is_revoked);
        let is_revoked = revoked.any(|revoked| revoked.issued.infos[0].has_same_leaf(info));
        let revocation = Revocation {
            issuer: None,
            at: start(),
            reason: 1,
            listed: start(),
        };
        Answers {
            given: Vec::from_iter(is_revoked.then_some(Answer::Revoked(revocation))),
            ..Answers::default()
        }
    }

    pub fn list(&self) -> Vec<ListedVersion> {
        let versions = self.versions.iter().enumerate().rev();
        let may_list = !self.is_down && !self.forbids_listing;
        let enabled = versions.filter(|(_, version)| version.is_enabled && may_list);
        let listed = enabled.map(|(at, version)| ListedVersion {
            id: version.issued.id.clone(),
            created: self.versions[at].created,
        });
        listed.collect()
    }

    /// The newest, unless an id is given.
    pub fn read(&self, id: Option<&str>) -> Result<Candidate, Problem> {
        let at = id.map_or(self.versions.len().checked_sub(1), |id| self.position(id));
        let failure = match at.map(|at| (at, &self.versions[at])) {
            _ if self.is_down => VaultFailure::Timeout,
            Some((
                at,
                Stored {
                    issued,
                    is_enabled: true,
                    ..
                },
            )) => {
                return Ok(Candidate {
                    uri: uri(),
                    version: issued.version(self.versions[at].created),
                    info: self.info(issued),
                });
            }
            Some(_) => VaultFailure::Disabled,
            None => VaultFailure::NotFound,
        };
        Err(Problem::Unavailable(VaultProblem::early(&uri(), failure)))
    }
}
