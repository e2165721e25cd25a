//! One verdict for an object: the worst of its sources. Pure; the time is an argument.

mod issuance;
mod rotation;

use std::fmt;

pub use issuance::{CertificateStatus, Issuance};
pub use rotation::Rotation;

use crate::{annotations, problem::Problem, resources::Object, text};

const MAX_MESSAGE: usize = 1000;
const HEALTHY: &str = "every host has a valid certificate";

/// In order from best to worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub enum Verdict {
    Healthy,
    Progressing,
    Degraded,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Healthy, Self::Progressing, Self::Degraded];

    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "Healthy",
            Self::Progressing => "Progressing",
            Self::Degraded => "Degraded",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|verdict| verdict.name() == name)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub verdict: Verdict,
    pub message: String,
    /// More is about to be known, so this is no reason to overturn a recorded verdict.
    pub is_provisional: bool,
}

impl Health {
    /// The message names no version or date, so a renewal changes nothing.
    pub fn healthy() -> Self {
        Self::new(Verdict::Healthy, HEALTHY)
    }

    pub fn new(verdict: Verdict, message: &str) -> Self {
        Self {
            verdict,
            message: text::shorten(&text::printable(message), MAX_MESSAGE),
            is_provisional: false,
        }
    }

    pub fn degraded(problem: &Problem) -> Self {
        Self::new(Verdict::Degraded, &problem.with_fix())
    }

    pub fn provisional(self) -> Self {
        Self {
            is_provisional: true,
            ..self
        }
    }

    /// What the object's annotations say, or its status if that is about the present spec.
    pub fn recorded(object: &Object) -> Option<Self> {
        if let Some(custom) = object.custom() {
            let ready = custom
                .status
                .conditions
                .first()
                .filter(|_| custom.is_observed())?;
            return Some(Self::new(custom.status.health?, &ready.message));
        }
        let verdict = Verdict::named(object.annotations.get(annotations::HEALTH)?)?;
        Some(Self::new(
            verdict,
            object
                .annotations
                .raw(annotations::HEALTH_MESSAGE)
                .unwrap_or_default(),
        ))
    }

    /// The first of the worst parts. While any part is provisional, a verdict that is `standing` is kept.
    pub fn worst(parts: Vec<Self>, standing: Option<Self>) -> Option<Self> {
        let is_provisional = parts.iter().any(|part| part.is_provisional);
        let worst = parts
            .into_iter()
            .min_by_key(|part| (std::cmp::Reverse(part.verdict), part.message == HEALTHY));
        standing.filter(|_| is_provisional).or(worst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recorded_verdict_stands_until_there_is_news() {
        let waiting = Health::new(Verdict::Progressing, "waiting").provisional();
        let [first, second] =
            ["first", "second"].map(|message| Health::new(Verdict::Degraded, message));
        let healthy = Health::healthy();
        assert_eq!(
            Health::worst(
                vec![healthy.clone(), first.clone(), second],
                Some(healthy.clone())
            ),
            Some(first.clone())
        );
        assert_eq!(
            Health::worst(vec![waiting.clone()], Some(first.clone())),
            Some(first)
        );
        assert_eq!(
            Health::worst(vec![healthy.clone(), waiting.clone()], None),
            Some(waiting)
        );
        assert_eq!(Health::worst(vec![], Some(healthy)), None);
    }
}
