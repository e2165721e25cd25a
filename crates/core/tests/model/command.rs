//! One run of a command. Its decisions are the real ones, and this stands in for its requests and its waiting.

use std::sync::Arc;

use jiff::Timestamp;
use kvtls_core::{
    key::Key,
    rollout::steps::{self, Order, Request, Step, Subject},
    stored::{Action, Command, Progress, Proposal, Versions},
};
use serde_json::{Value, json};

use crate::{cluster::Cluster, story::Verb, vault, world::CERTIFICATE};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failed {
    Wholly,
    /// Some Secrets could not follow, and others or the record have.
    Partly,
}

pub struct Run {
    command: Command,
    /// With each Secret as the command found it.
    requests: Vec<(Key, Request, Arc<Versions>)>,
    phase: Phase,
}

enum Phase {
    Propose(Proposal),
    AwaitTheVerdict(Command),
    Annotate,
    AwaitTheSecrets,
}

impl Run {
    /// It reads the cluster, and writes nothing yet.
    pub fn start(
        verb: Verb,
        namespace: Option<&str>,
        first: &str,
        cluster: &Cluster,
        now: Timestamp,
    ) -> Result<Self, Failed> {
        let (action, order) = match verb {
            Verb::Pause => (Action::Pause, Order::Pause),
            Verb::Rollback => (Action::Rollback, Order::Rollback),
            Verb::RollbackToFirst => (Action::Rollback, Order::RollbackTo(first.to_owned())),
            Verb::RollbackToATypo => (Action::Rollback, Order::RollbackTo("f".repeat(32))),
            Verb::Approve => (Action::Approve, Order::Approve),
            Verb::Resume => (Action::Resume, Order::Resume),
        };
        let mut secrets = Vec::from_iter(
            cluster
                .secrets()
                .iter()
                .map(|(key, it)| (key, &it.read.versions)),
        );
        secrets.retain(|(key, _)| {
            namespace.is_none_or(|only| key.namespace() == only) && cluster.is_in_use(key)
        });
        if secrets.is_empty() {
            return Err(Failed::Wholly);
        }
        let uri = vault::uri();
        let subjects = Vec::from_iter(secrets.iter().map(|(key, versions)| Subject {
            namespace: key.namespace(),
            uri: &uri,
            versions,
        }));
        let command = Command {
            named: matches!(order, Order::RollbackTo(_)),
            ..Command::new(action, None, now, None)
        };
        let command = command.after(
            secrets
                .iter()
                .filter_map(|(_, versions)| versions.told_at()),
        );
        let mut requests = Vec::new();
        if namespace.is_some() || verb == Verb::Approve {
            for ((key, versions), step) in secrets.iter().zip(order.steps(&subjects, now)) {
                match step {
                    Step::Ask(request) => {
                        requests.push(((*key).clone(), request, (*versions).clone()))
                    }
                    Step::Needless(_) => {}
                    Step::Impossible(_) => return Err(Failed::Wholly),
                }
            }
        }
        let phase = match namespace {
            Some(_) => Phase::Annotate,
            None => Phase::Propose(order.proposal(&subjects, &command)),
        };
        Ok(Self {
            command,
            requests,
            phase,
        })
    }

    pub fn has_left_a_request_standing(&self, cluster: &Cluster) -> bool {
        let first = self.requests.first();
        let first = first.filter(|_| matches!(self.phase, Phase::AwaitTheSecrets));
        first.is_some_and(|(key, request, _)| {
            !has_followed(request, &cluster.secret(key).unwrap().versions)
        })
    }

    pub fn not_killed(self) -> Self {
        Self {
            phase: Phase::Annotate,
            ..self
        }
    }

    /// Goes on until it has to wait for the operator, or has made so many writes. Returns its result once it has one.
    pub fn write(
        &mut self,
        cluster: &mut Cluster,
        now: Timestamp,
        most: usize,
    ) -> Option<Result<(), Failed>> {
        let record = cluster.record();
        let annotate = |cluster: &mut Cluster, key: &Key, annotations: Value| {
            cluster.patch_secret(key, &json!({"metadata": {"annotations": annotations}}), now);
        };
        self.phase = match &self.phase {
            Phase::Propose(proposal) => {
                let same = record.same_proposal(CERTIFICATE, &proposal.command);
                let proposal = same.cloned().unwrap_or(record.dated(proposal));
                cluster.patch_record(&record.patch_for(CERTIFICATE, Some(&proposal)));
                Phase::AwaitTheVerdict(proposal.command)
            }
            Phase::AwaitTheVerdict(command) => match record.progress(CERTIFICATE, command) {
                Some(Progress::Accepted(_)) => Phase::Annotate,
                _ => {
                    cluster.patch_record(&record.patch_for(CERTIFICATE, None));
                    return Some(Err(Failed::Wholly));
                }
            },
            Phase::Annotate => {
                for (key, request, _) in self.requests.iter().take(most) {
                    annotate(cluster, key, request.annotations(&self.command));
                }
                Phase::AwaitTheSecrets
            }
            Phase::AwaitTheSecrets => {
                let mut left = 0;
                for (key, request, before) in &self.requests {
                    if !has_followed(request, &cluster.secret(key)?.versions) {
                        annotate(cluster, key, steps::annotations_as_they_were(before));
                        left += 1;
                    }
                }
                return Some(match left {
                    0 => Ok(()),
                    _ if left == self.requests.len()
                        && record.progress(CERTIFICATE, &self.command).is_none() =>
                    {
                        Err(Failed::Wholly)
                    }
                    _ => Err(Failed::Partly),
                });
            }
        };
        None
    }
}

fn has_followed(request: &Request, versions: &Versions) -> bool {
    match request {
        Request::Pin(id) => versions.holds_its_pin() && versions.pin.as_deref() == Some(id),
        Request::Approve(id) => versions.present.as_deref() == Some(id),
        Request::Unpin => true,
    }
}
