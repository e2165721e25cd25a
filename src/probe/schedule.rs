//! The hosts to probe, what each last showed, and whose turn it is.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use kvtls_core::{
    api::ObjectId,
    decide::{ProbeResult, probe::streak::Streak},
    key::Key,
    plan::Proxy,
    problem::{HostProblem, Problem, ServedInstead},
};
use kvtls_x509::Chain;

use super::SPACING;

/// Time for a proxy to load a Secret, usually.
const AFTER_A_WRITE: Duration = Duration::from_secs(2);

/// One host, and what it should be served.
#[derive(Clone)]
pub(super) struct Subject {
    pub name: Option<Arc<str>>,
    pub proxy: Option<Proxy>,
    pub secret: Key,
    pub expected: Arc<Chain>,
    /// Positions in `--probe`.
    pub endpoints: Arc<[usize]>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Served,
    Different,
    Unreachable,
}

/// One probe of one host. It is void if the object's subjects have changed since.
#[derive(Clone)]
pub(super) struct Turn {
    pub id: ObjectId,
    pub subject: Subject,
    pub streak: Streak,
    index: usize,
    edition: u64,
}

pub(super) struct Finding {
    pub outcome: Outcome,
    pub unexpected: Option<Box<(SocketAddr, ServedInstead)>>,
}

#[derive(Default)]
pub(super) struct Schedule {
    objects: HashMap<ObjectId, Probed>,
    /// Those whose Secret has just changed, and then the rest.
    queues: [BTreeSet<(Instant, ObjectId, usize)>; 2],
    editions: u64,
    /// Recent changes go first, but only every other time, so that a stream of them starves no other host.
    is_routine_next: bool,
}

struct Probed {
    edition: u64,
    hosts: Box<[Host]>,
}

struct Host {
    subject: Subject,
    due: Instant,
    streak: Streak,
    last: Option<Finding>,
}

impl Subject {
    fn is_same_as(&self, other: &Self) -> bool {
        self.name == other.name
            && self.proxy == other.proxy
            && self.secret == other.secret
            && self.endpoints == other.endpoints
            && self.expected.has_same_leaf(&other.expected)
    }
}

impl Schedule {
    /// Returns whether anything changed. A host that is as it was keeps what is known of it.
    pub(super) fn set(&mut self, id: &ObjectId, subjects: Vec<Subject>, now: Instant) -> bool {
        let is_unchanged = |known: &Probed| {
            let mut pairs = known.hosts.iter().zip(&subjects);
            known.hosts.len() == subjects.len()
                && pairs.all(|(host, subject)| host.subject.is_same_as(subject))
        };
        if self.objects.get(id).is_some_and(is_unchanged) {
            return false;
        }
        // An object that is seen for the first time, as after a restart, has not just been written.
        let is_recent = self.objects.contains_key(id);
        let key = |subject: &Subject| (subject.name.clone(), subject.secret.clone());
        let mut before: HashMap<_, _> = self
            .take(id)
            .map(|host| (key(&host.subject), host))
            .collect();
        let mut hosts = Vec::with_capacity(subjects.len());
        // The hosts of one object are spread out, so that those of others come between.
        let mut due = now + AFTER_A_WRITE;
        for (index, subject) in subjects.into_iter().enumerate() {
            let kept = before
                .remove(&key(&subject))
                .filter(|host| host.subject.is_same_as(&subject));
            let queue = usize::from(kept.is_some() || !is_recent);
            let host = kept.unwrap_or(Host {
                subject,
                due,
                streak: Streak::since(now),
                last: None,
            });
            self.queues[queue].insert((host.due, id.clone(), index));
            hosts.push(host);
            due += SPACING;
        }
        self.editions += 1;
        self.objects.insert(
            id.clone(),
            Probed {
                edition: self.editions,
                hosts: hosts.into(),
            },
        );
        true
    }

    pub(super) fn forget(&mut self, id: &ObjectId) {
        drop(self.take(id));
    }

    fn take(&mut self, id: &ObjectId) -> impl Iterator<Item = Host> + use<> {
        let hosts = self
            .objects
            .remove(id)
            .map(|probed| probed.hosts)
            .unwrap_or_default();
        for (index, host) in hosts.iter().enumerate() {
            for queue in &mut self.queues {
                queue.remove(&(host.due, id.clone(), index));
            }
        }
        hosts.into_iter()
    }

    /// The next that is due, or else when one will be.
    pub(super) fn next(&mut self, now: Instant) -> Result<Turn, Option<Instant>> {
        let first_of = |queue: &BTreeSet<(Instant, _, _)>| queue.first().map(|(due, ..)| *due);
        let order = if self.is_routine_next { [1, 0] } else { [0, 1] };
        let ready = order
            .into_iter()
            .find(|queue| first_of(&self.queues[*queue]).is_some_and(|due| due <= now));
        let Some((_, id, index)) = ready.and_then(|queue| self.queues[queue].pop_first()) else {
            return Err(self.queues.iter().filter_map(first_of).min());
        };
        self.is_routine_next = ready == Some(0);
        let Probed { edition, hosts } = &self.objects[&id];
        let Host {
            subject, streak, ..
        } = &hosts[index];
        Ok(Turn {
            subject: subject.clone(),
            streak: streak.clone(),
            edition: *edition,
            id,
            index,
        })
    }

    /// Returns whether the object's result has changed.
    pub(super) fn record(&mut self, turn: Turn, finding: Finding, next: Instant) -> bool {
        let before = self.result(&turn.id);
        let current = self
            .objects
            .get_mut(&turn.id)
            .filter(|probed| probed.edition == turn.edition);
        let Some(host) = current.map(|probed| &mut probed.hosts[turn.index]) else {
            return false;
        };
        host.streak = turn.streak;
        host.last = Some(finding);
        host.due = next;
        self.queues[1].insert((next, turn.id.clone(), turn.index));
        self.result(&turn.id) != before
    }

    pub(super) fn result(&self, id: &ObjectId) -> ProbeResult {
        if let Some(problem) = self.problem(id) {
            return ProbeResult::NotServed(problem);
        }
        let is_undecided = |host: &Host| {
            host.last
                .as_ref()
                .is_none_or(|last| last.outcome == Outcome::Different)
        };
        if self
            .objects
            .get(id)
            .is_some_and(|probed| probed.hosts.iter().any(is_undecided))
        {
            ProbeResult::Pending
        } else {
            ProbeResult::Quiet
        }
    }

    /// One for the whole object: that of its first host with a finding. A list would change with each probe.
    fn problem(&self, id: &ObjectId) -> Option<Problem> {
        let hosts = &self.objects.get(id)?.hosts;
        let (first, (address, instead)) = hosts
            .iter()
            .find_map(|host| Some((host, host.unexpected()?)))?;
        let problem = HostProblem::NotServed {
            host: first
                .subject
                .name
                .as_deref()
                .unwrap_or("any host")
                .to_owned(),
            address: *address,
            secret: first.subject.secret.name().to_owned(),
            instead: instead.clone(),
        };
        Some(problem.into())
    }

    pub(super) fn count(&self, outcome: Outcome) -> usize {
        let hosts = self.objects.values().flat_map(|probed| &probed.hosts);
        hosts
            .filter(|host| {
                host.last
                    .as_ref()
                    .is_some_and(|last| last.outcome == outcome)
            })
            .count()
    }
}

impl Host {
    fn unexpected(&self) -> Option<&(SocketAddr, ServedInstead)> {
        self.last.as_ref()?.unexpected.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use kvtls_core::api::Kind;
    use testbed::pki::Leaf;

    use super::*;

    fn id(name: &str) -> ObjectId {
        ObjectId {
            kind: Kind::Ingress,
            key: Key::new("shop", name),
        }
    }

    fn renewed() -> Vec<Subject> {
        let expected = Chain::presented(&Leaf::new(&[]).chain).unwrap().into();
        vec![Subject {
            name: None,
            proxy: None,
            secret: Key::new("shop", "tls"),
            expected,
            endpoints: [0].into(),
        }]
    }

    #[test]
    fn a_recent_write_goes_first_and_voids_a_probe_under_way() {
        let start = Instant::now();
        let later = start + 9 * AFTER_A_WRITE;
        let mut schedule = Schedule::default();
        for name in ["a", "b", "c"] {
            schedule.set(&id(name), renewed(), start);
        }
        assert_eq!(
            schedule.next(start).err(),
            Some(Some(start + AFTER_A_WRITE))
        );
        let under_way = schedule.next(later).ok().unwrap();
        schedule.set(&id("c"), renewed(), start + SPACING);
        schedule.set(&id("a"), renewed(), start + 2 * SPACING);
        schedule.record(
            under_way,
            Finding {
                outcome: Outcome::Different,
                unexpected: None,
            },
            later,
        );
        assert_eq!(schedule.count(Outcome::Different), 0);
        let order: Vec<_> = std::iter::from_fn(|| schedule.next(later).ok())
            .map(|turn| turn.id)
            .collect();
        assert_eq!(order, ["c", "b", "a"].map(id));
    }
}
