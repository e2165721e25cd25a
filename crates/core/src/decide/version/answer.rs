//! What a rule on versions returns.

use kvtls_x509::hold::{Objection, Ruling};

use super::Candidate;
use crate::{problem::Problem, rollout::Wish};

#[derive(Default)]
pub(super) struct Answer {
    /// `None` leaves the choice to the next rule.
    pub pick: Option<Pick>,
    /// The ids of the versions that the rule goes by. They are read for as long as some rule names them.
    pub reads: Vec<String>,
    pub problem: Option<Problem>,
}

#[derive(Default)]
pub(super) struct Pick {
    /// `None` leaves the Secret's contents as they are.
    pub version: Option<Candidate>,
    pub basis: Basis,
    pub judged: Option<Judged>,
    /// The pin or approval that it takes over with the version.
    pub inherited: Option<Wish>,
}

/// A version that was compared with what the Secret serves. It is the newest, unless another was inherited.
pub struct Judged {
    pub version: Candidate,
    pub ruling: Ruling,
}

impl Judged {
    pub fn objection(&self) -> Option<&Objection> {
        match &self.ruling {
            Ruling::Hold(objection) => Some(objection),
            Ruling::Publish | Ruling::PublishDespite(_) => None,
        }
    }
}

/// Why the Secret is to hold that version.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Basis {
    /// It stays as it is, or is put back as it was.
    #[default]
    Kept,
    /// The same, since it has a pin that cannot be followed now.
    KeptForAPin,
    Newest,
    Pinned,
    Approved,
    /// The one that it held has been disabled.
    GoneBack,
    /// It is new, and the newest version is no good for it.
    Inherited,
}

impl Answer {
    pub(super) fn pass() -> Self {
        Self::default()
    }

    pub(super) fn pick(version: Option<&Candidate>, basis: Basis) -> Self {
        let pick = Pick {
            version: version.cloned(),
            basis,
            ..Pick::default()
        };
        Self {
            pick: Some(pick),
            ..Self::default()
        }
    }

    pub(super) fn reading<'a>(mut self, ids: impl IntoIterator<Item = &'a str>) -> Self {
        self.reads.extend(ids.into_iter().map(str::to_owned));
        self
    }

    pub(super) fn with_problem(self, problem: Problem) -> Self {
        Self {
            problem: Some(problem),
            ..self
        }
    }

    pub(super) fn with_ruling(self, version: &Candidate, ruling: Ruling) -> Self {
        let judged = Some(Judged {
            version: version.clone(),
            ruling,
        });
        Self {
            pick: self.pick.map(|pick| Pick { judged, ..pick }),
            ..self
        }
    }

    pub(super) fn inheriting(self, wish: &Wish) -> Self {
        let inherited = Some(wish.clone());
        Self {
            pick: self.pick.map(|pick| Pick { inherited, ..pick }),
            ..self
        }
    }

    pub(super) fn picks(&self, version: &Candidate) -> bool {
        let picked = self.pick.as_ref().and_then(|pick| pick.version.as_ref());
        picked.is_some_and(|picked| picked.version.id == version.version.id)
    }
}
