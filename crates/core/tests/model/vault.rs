//! One certificate in a vault, behind the operator's cache.

use std::sync::{Arc, LazyLock, OnceLock};

use jiff::Timestamp;
use kvtls_core::{
    decide::{Candidate, revocation::Answers},
    problem::{Problem, VaultFailure, VaultProblem},
    resources::Secret,
    source::CertificateUri,
};
use kvtls_x509::{
    CertInfo, Certificate, Digest, Trust, Usage, Version,
    crl::{Answer, Revocation},
};
use testbed::{forge::Draft, pki::Leaf};

pub const URI: &str = "https://shop.vault.azure.net/certificates/web";
pub const INGRESS_HOST: &str = "shop.example.com";
pub const GATEWAY_HOST: &str = "api.example.com";
/// More than any story uploads of one kind.
const OF_EACH_KIND: usize = 14;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Upload {
    /// It passes every check, though a person may still roll back from it.
    Good,
    /// It has no name for the Gateways.
    LacksAHost,
    /// No client trusts it.
    OtherRoot,
}

/// A certificate that is made and checked once, for all stories.
pub struct Issued {
    pub kind: Upload,
    pub leaf: Leaf,
    pub candidate: Candidate,
    digest: Digest,
    first_holder: OnceLock<Arc<Secret>>,
}

static ISSUED: LazyLock<Vec<Issued>> = LazyLock::new(|| {
    let hosts = [INGRESS_HOST, GATEWAY_HOST];
    let other_root = Draft::ca("staging").self_signed();
    let issue = |(number, kind): (usize, Upload)| {
        let leaf = match kind {
            Upload::Good => Leaf::new(&hosts),
            Upload::LacksAHost => Leaf::new(&hosts[..1]),
            Upload::OtherRoot => Draft::leaf(&hosts)
                .issued_by(&other_root)
                .with(&[&other_root]),
        };
        let certificate = Certificate::read(&leaf.pem()).unwrap();
        let info = certificate
            .chain
            .check_for(Usage::Server, &Trust::default(), start());
        let digest = certificate.digest(&info);
        let version = Arc::new(Version {
            id: format!("{number:032}"),
            certificate,
        });
        Issued {
            kind,
            leaf,
            digest,
            first_holder: OnceLock::new(),
            candidate: Candidate {
                uri: uri(),
                version,
                info,
            },
        }
    };
    let kinds =
        [Upload::Good, Upload::LacksAHost, Upload::OtherRoot].map(|kind| [kind; OF_EACH_KIND]);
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
        &self.candidate.version.id
    }

    pub fn info(&self) -> Arc<CertInfo> {
        self.candidate.info.clone()
    }

    /// What a client says, which owes nothing to the checks under test.
    pub fn verifies_for(&self, host: &str) -> bool {
        self.kind == Upload::Good || self.kind == Upload::LacksAHost && host == INGRESS_HOST
    }
}

#[derive(Default)]
pub struct Vault {
    /// Oldest first, each with whether it is enabled.
    versions: Vec<(&'static Issued, bool)>,
    revoked: Vec<&'static Issued>,
    pub is_down: bool,
}

impl Vault {
    pub fn upload(&mut self, kind: Upload) {
        let used = self
            .versions
            .iter()
            .filter(|(version, _)| version.kind == kind)
            .count();
        self.versions.push((
            ISSUED
                .iter()
                .filter(|issued| issued.kind == kind)
                .nth(used)
                .unwrap(),
            true,
        ));
    }

    pub fn disable_newest(&mut self) {
        if let Some((_, is_enabled)) = self.versions.last_mut() {
            *is_enabled = false;
        }
    }

    pub fn revoke_newest(&mut self) {
        self.revoked
            .extend(self.versions.last().map(|(version, _)| *version));
    }

    pub fn is_revoked(&self, id: &str) -> bool {
        self.revoked.iter().any(|revoked| revoked.id() == id)
    }

    /// Whether a Secret could be sent to it.
    pub fn is_available(&self, id: &str) -> bool {
        self.is_enabled(id) && !self.is_revoked(id)
    }

    pub fn look_up(&self, info: &CertInfo) -> Answers {
        let is_revoked = self
            .revoked
            .iter()
            .any(|revoked| revoked.info().has_same_leaf(info));
        let revocation = Revocation {
            issuer: None,
            at: start(),
            reason: 1,
            listed: start(),
        };
        Answers {
            given: Vec::from_iter(is_revoked.then_some(Answer::Revoked(revocation))),
            awaited_since: None,
        }
    }

    pub fn first(&self) -> Option<&'static Issued> {
        Some(self.versions.first()?.0)
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.versions
            .iter()
            .position(|(version, _)| version.id() == id)
    }

    pub fn find(&self, id: &str) -> Option<&'static Issued> {
        Some(self.versions[self.position(id)?].0)
    }

    fn is_enabled(&self, id: &str) -> bool {
        self.position(id).is_some_and(|at| self.versions[at].1)
    }

    /// The newest, unless an id is given.
    pub fn read(&self, id: Option<&str>) -> Result<Candidate, Problem> {
        let found = match id {
            Some(id) => self.position(id).map(|at| &self.versions[at]),
            None => self.versions.last(),
        };
        let failure = match found {
            _ if self.is_down => VaultFailure::Timeout,
            Some((version, true)) => return Ok(version.candidate.clone()),
            Some((_, false)) => VaultFailure::Disabled,
            None => VaultFailure::NotFound,
        };
        Err(Problem::Unavailable(VaultProblem::early(&uri(), failure)))
    }
}
