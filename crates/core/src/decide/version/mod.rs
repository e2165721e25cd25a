//! Which version a vault Secret should hold. Each rule has a file, and the first that picks one decides.

mod answer;
mod approval;
mod disabled;
mod inheritance;
mod last_good;
mod newest;
mod out_of_date;
mod pin;
mod record;
mod served;
mod start;

use std::sync::Arc;

use jiff::Timestamp;
use kvtls_x509::{
    CertInfo, Digest, Version,
    hold::{Change, Holding, Hosts, Ruling},
};

use super::VaultSlot;
use crate::{
    problem::{BadRequest, Problem, VersionProblem},
    resources::{Secret, Versions},
    source::CertificateUri,
};
use answer::{Answer, Pick};
pub(super) use answer::{Basis, Judged};

const RULES: [fn(&Choice) -> Answer; 7] = [
    pin::follow,
    inheritance::follow,
    approval::follow,
    disabled::go_back,
    last_good::catch_up,
    served::catch_up,
    newest::unless_held,
];

/// Each can refuse what a rule has picked, whoever asked for it.
const VETOES: [fn(&Choice, &Pick) -> Option<Problem>; 1] = [out_of_date::objection];

/// A version as it would be written now, under the trusted roots of the moment.
#[derive(Clone)]
pub struct Candidate {
    pub uri: CertificateUri,
    pub version: Arc<Version>,
    pub info: Arc<CertInfo>,
}

/// All that the rules go by.
pub(super) struct Choice<'a> {
    pub secret: &'a str,
    pub uri: &'a CertificateUri,
    pub found: &'a VaultSlot,
    /// What the Secret's annotations say, or said before it was deleted.
    pub versions: &'a Versions,
    pub hosts: Hosts<'a>,
    pub holding: Holding,
    /// No host has moved to it yet, so it has no clients.
    pub awaits_cutover: bool,
    pub now: Timestamp,
}

/// What the rules come to.
#[derive(Default)]
pub(super) struct Chosen {
    /// `None` when we have none that the Secret may hold.
    pub version: Option<Candidate>,
    pub basis: Basis,
    pub judged: Option<Judged>,
    pub problems: Vec<Problem>,
    /// The ids of the other versions that the rules looked at, or would have.
    pub reads: Vec<String>,
    /// The vault has yet to answer for one of those.
    pub is_reading: bool,
    /// The Secret's annotations once it is written.
    pub versions: Arc<Versions>,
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
        versions.present_of(&self.uri) == Some(&self.version.id)
    }
}

impl Chosen {
    pub(super) fn is_pinned(&self) -> bool {
        matches!(self.basis, Basis::Pinned | Basis::KeptForAPin)
    }
}

impl<'a> Choice<'a> {
    pub(super) fn choose(&self) -> Chosen {
        let mut reads = Vec::new();
        let mut problems = Vec::new();
        let mut pick = Pick::default();
        for rule in RULES {
            let answer = rule(self);
            reads.extend(answer.reads);
            problems.extend(answer.problem);
            if let Some(picked) = answer.pick {
                pick = picked;
                break;
            }
        }
        if let Some(objection) = VETOES.iter().find_map(|veto| veto(self, &pick)) {
            pick.version = None;
            problems.push(objection);
        }
        reads.retain(|id| CertificateUri::is_version(id) && !self.is_newest(id));
        Chosen {
            versions: Arc::new(record::after(self, &pick)),
            version: pick.version,
            basis: pick.basis,
            judged: pick.judged,
            problems,
            is_reading: self.awaits_any(&reads),
            reads,
        }
    }

    fn is_newest(&self, id: &str) -> bool {
        self.found
            .latest
            .as_ref()
            .is_some_and(|newest| newest.version.id == id)
    }

    /// One version of the certificate. It is `None` until a rule has named it in [`Answer::reading`], and the vault has
    /// answered.
    fn version(&self, id: &str) -> Option<Result<&'a Candidate, &'a Problem>> {
        if self.is_newest(id) {
            return self.found.latest.as_ref().map(Ok);
        }
        self.found.by_id.get(id).map(Result::as_ref)
    }

    fn awaits_any(&self, ids: &[String]) -> bool {
        ids.iter().any(|id| self.version(id).is_none())
    }

    /// The version that a person has named in an annotation, if it is in date for as long as `until` says.
    fn requested(
        &self,
        id: &str,
        until: fn(&CertInfo) -> Timestamp,
    ) -> Option<Result<&'a Candidate, BadRequest>> {
        if !CertificateUri::is_version(id) {
            return Some(Err(BadRequest::Malformed));
        }
        Some(match self.version(id)? {
            Ok(found) if found.info.is_valid_at(self.now) && self.now < until(&found.info) => {
                Ok(found)
            }
            Ok(found) => Err(BadRequest::OutOfDate {
                from: found.info.validity.not_before,
                until: found.info.expiry(),
            }),
            Err(problem) => Err(BadRequest::Unreadable(problem.clone().into())),
        })
    }

    fn not_followed(&self, annotation: &'static str, value: &str, cause: BadRequest) -> Problem {
        VersionProblem::NotFollowed {
            annotation,
            secret: self.secret.to_owned(),
            value: value.to_owned(),
            cause,
        }
        .into()
    }

    /// The id of the version in the Secret, if that is of this URI.
    fn present(&self) -> Option<&'a str> {
        self.versions.present_of(self.uri)
    }

    /// What we last put in the Secret: from memory, or read again after a restart.
    fn copy(&self) -> Option<&'a Candidate> {
        let read_again = || self.found.by_id.get(self.present()?)?.as_ref().ok();
        self.found.copy.as_ref().or_else(read_again)
    }

    /// What the Secret holds, or would once it is restored.
    fn serving(&self) -> Option<&'a Arc<CertInfo>> {
        self.found.in_place().or(self.copy().map(|copy| &copy.info))
    }

    /// Leaves the Secret as it is, and has a copy at hand to restore it from.
    fn keep(&self, basis: Basis) -> Answer {
        // A read goes on once it has begun, so that one read serves all the Secrets that share the version.
        let is_needed = |id: &&str| self.found.copy.is_none() || self.found.by_id.contains_key(*id);
        let is_readable = self.found.latest.is_some() || self.found.is_newest_useless();
        let to_read = if is_readable {
            self.present().filter(is_needed)
        } else {
            None
        };
        let copy = self
            .copy()
            .filter(|copy| !matches!(self.against_the_secret(copy), Ruling::Hold(_)));
        Answer::pick(copy, basis).reading(to_read)
    }

    /// Only what kvtls wrote or adopted is protected in full. What someone put in its place is restored.
    fn against_the_secret(&self, next: &Candidate) -> Ruling {
        let recorded = self
            .found
            .latest
            .as_ref()
            .filter(|latest| latest.is_recorded_in(self.versions));
        let in_place = self.found.in_place();
        let written = self.copy().or(recorded).zip(in_place);
        if written.is_none_or(|(written, in_place)| written.info.has_same_leaf(in_place)) {
            return self.compare(in_place, next, self.holding);
        }
        match self.compare(in_place, next, Holding::BasicsOnly) {
            held @ Ruling::Hold(_) => held,
            _ => Ruling::Publish,
        }
    }

    fn compare(
        &self,
        present: Option<&Arc<CertInfo>>,
        next: &Candidate,
        holding: Holding,
    ) -> Ruling {
        let Some(present) = present else {
            return Ruling::Publish;
        };
        Change {
            present,
            next: &next.info,
            hosts: self.hosts,
            now: self.now,
        }
        .ruling(holding)
    }
}
