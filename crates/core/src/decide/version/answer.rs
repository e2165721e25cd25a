//! What a rule on versions returns.

use kvtls_x509::hold::Ruling;

use super::Candidate;
use crate::problem::Problem;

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
    /// On the vault's newest version, if the rule judged that.
    pub ruling: Option<Ruling>,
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
    ServedElsewhere,
}

impl Answer {
    pub(super) fn pass() -> Self {
        Self::default()
    }

    pub(super) fn pick(version: Option<&Candidate>, basis: Basis) -> Self {
        let pick = Pick {
            version: version.cloned(),
            basis,
            ruling: None,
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

    pub(super) fn with_ruling(self, ruling: Option<Ruling>) -> Self {
        Self {
            pick: self.pick.map(|pick| Pick { ruling, ..pick }),
            ..self
        }
    }
}
