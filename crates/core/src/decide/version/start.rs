//! What the rules for a new Secret share. Proxies pool certificates, so one with a bad version breaks the others.

use kvtls_x509::hold::{Holding, Ruling};

use super::{Answer, Basis, Candidate, Choice, newest};
use crate::{
    problem::{BadRequest, Problem, VaultFailure},
    source::CertificateUri,
};

/// One rule's search for a version to start from.
pub(super) struct Start<'c, 'a> {
    pub choice: &'c Choice<'a>,
    reads: Vec<String>,
}

/// The vault has yet to say what a version is, or cannot. Going on without it could publish the very one to avoid.
pub(super) struct Awaited(Option<Problem>);

impl<'c, 'a> Start<'c, 'a> {
    /// What `rule` says, if this is a Secret that has to start.
    pub(super) fn by(
        choice: &'c Choice<'a>,
        rule: fn(&mut Self) -> Result<Answer, Awaited>,
    ) -> Answer {
        let is_new = choice.present().is_none() || choice.serving().is_none();
        let is_answered = choice.found.latest.is_some() || choice.found.is_newest_useless();
        if !(is_new || choice.awaits_cutover) || !is_answered {
            return Answer::pass();
        }
        let mut start = Self {
            choice,
            reads: Vec::new(),
        };
        let answer = rule(&mut start).unwrap_or_else(|Awaited(problem)| Answer {
            problem,
            ..choice.keep(Basis::Kept)
        });
        answer.reading(start.reads.iter().map(String::as_str))
    }

    /// `None` for a version that is passed over, since it is disabled, gone, unusable, out of date or revoked.
    pub(super) fn read(&mut self, id: &str) -> Result<Option<&'a Candidate>, Awaited> {
        Ok(self
            .read_even_if_revoked(id)?
            .filter(|version| version.info.revocation.is_none()))
    }

    pub(super) fn read_even_if_revoked(
        &mut self,
        id: &str,
    ) -> Result<Option<&'a Candidate>, Awaited> {
        if CertificateUri::is_version(id) {
            self.reads.push(id.to_owned());
        }
        match self
            .choice
            .requested(id, kvtls_x509::CertInfo::last_hour_from)
        {
            None => Err(Awaited(None)),
            Some(Ok(version)) => Ok(Some(version)),
            Some(Err(BadRequest::Unreadable(problem))) => match problem.vault_failure() {
                None | Some(VaultFailure::Disabled | VaultFailure::NotFound) => Ok(None),
                Some(_) => Err(Awaited(Some(*problem))),
            },
            Some(Err(_)) => Ok(None),
        }
    }

    /// The version that the Secret would hold, had it been there since `first` was the newest.
    pub(super) fn catch_up(
        &mut self,
        first: &'a Candidate,
        later: &[String],
    ) -> Result<Answer, Awaited> {
        let mut version = first;
        for id in later {
            if let Some(next) = self.read(id)?
                && !matches!(self.ruling(version, next), Ruling::Hold(_))
            {
                version = next;
            }
        }
        let Some(newest) = &self.choice.found.latest else {
            return Ok(self.offer(version, Basis::Inherited));
        };
        let held @ Ruling::Hold(_) = self.ruling(version, newest) else {
            return Ok(self.offer(newest, Basis::Newest));
        };
        let answer = self.offer(version, Basis::Inherited);
        Ok(if answer.picks(version) {
            answer.with_ruling(newest, held)
        } else {
            answer
        })
    }

    /// What is inherited never replaces working TLS unchecked. Where the Secret has some, this is a renewal of that.
    pub(super) fn offer(&self, version: &Candidate, basis: Basis) -> Answer {
        let holding = if basis == Basis::Newest {
            self.choice.holding
        } else {
            self.choice.holding.max(Holding::OnTheWayBack)
        };
        match newest::ruling(
            &Choice {
                holding,
                ..*self.choice
            },
            version,
        ) {
            Ruling::Hold(_) if self.is_approved(version) => Answer::pick(
                Some(version),
                if basis == Basis::Pinned {
                    basis
                } else {
                    Basis::Approved
                },
            ),
            held @ Ruling::Hold(_) => self.choice.keep(Basis::Kept).with_ruling(version, held),
            ruling => Answer::pick(Some(version), basis).with_ruling(version, ruling),
        }
    }

    pub(super) fn ruling(&self, present: &Candidate, next: &Candidate) -> Ruling {
        if self.is_approved(next) {
            return Ruling::Publish;
        }
        self.choice
            .compare(Some(&present.info), next, self.holding())
    }

    pub(super) fn holding(&self) -> Holding {
        if self.choice.awaits_cutover {
            Holding::EveryRegression
        } else {
            self.choice.holding
        }
    }

    fn is_approved(&self, version: &Candidate) -> bool {
        self.choice.versions.approval.as_deref() == Some(&version.version.id)
    }
}
