//! The rollout record, as a command finds, reads and writes it: with the rights of the person who runs it.

use std::{collections::BTreeSet, time::Duration};

use kvtls_core::{
    api::{ApiType, Untyped},
    key::Key,
    stored::{Command, Progress, Proposal, RolloutRecord},
    text::{self, listed, quoted},
};
use kvtls_io::cluster::{ApiError, Cluster, Receipt, Write};
use tokio::time::{Instant, sleep};

use crate::{
    installation::deployments::{DEFAULT_NAME, Deployed, Deployments},
    inventory::View,
};

/// The operator writes to it too, and so may other people.
const ATTEMPTS: usize = 10;
const POLL: Duration = Duration::from_millis(250);

/// That of each installation. The error says why none can be told.
pub(super) async fn locate(view: &View) -> Result<BTreeSet<Key>, String> {
    let given = &view.operator_namespaces;
    let Deployments {
        found, why_none, ..
    } = Deployments::find(&view.cluster, given)
        .await
        .map_err(|error| error.to_string())?;
    let mut records: BTreeSet<_> = found.iter().map(record_of).collect();
    for namespace in given {
        if records.iter().all(|record| record.namespace() != namespace) {
            records.insert(Key::new(namespace, &RolloutRecord::name(DEFAULT_NAME)));
        }
    }
    match found.len() {
        _ if !given.is_empty() => Ok(records),
        0 => Err(format!(
            "{why_none}, so name the namespace of kvtls with --operator-namespace"
        )),
        1 => Ok(records),
        // Anyone can label a Deployment.
        _ => {
            let names: Vec<_> = found
                .iter()
                .map(|deployment| deployment.key.to_string())
                .collect();
            Err(format!(
                "several Deployments say that they are kvtls ({}), so choose with --operator-namespace",
                listed(&names, 10)
            ))
        }
    }
}

/// It goes by the one flag, so that it also works for an operator with flags that this command line does not know.
fn record_of(deployment: &Deployed) -> Key {
    let flags = deployment.flags();
    let mut words = flags.iter().flat_map(|flag| flag.splitn(2, '='));
    let lease = words
        .find(|word| *word == "--lease-name")
        .and_then(|_| words.next());
    let lease = lease
        .filter(|lease| kvtls_core::naming::is_valid(lease))
        .unwrap_or(DEFAULT_NAME);
    deployment.key.sibling(&RolloutRecord::name(lease))
}

/// Those that can be seen, for a command that does without the rest.
pub(crate) async fn visible(view: &View) -> Vec<RolloutRecord> {
    let mut records = Vec::new();
    for key in locate(view).await.unwrap_or_default() {
        records.extend(read(&view.cluster, &key).await.ok());
    }
    records
}

pub(super) async fn read(cluster: &Cluster, key: &Key) -> Result<RolloutRecord, String> {
    let map = cluster
        .get::<Untyped>(ApiType::ConfigMap, key)
        .await
        .map_err(|error| refusal(key, &error))?;
    RolloutRecord::read(map.as_ref())
}

/// One certificate's entry in one record.
pub(super) struct Entry<'a> {
    pub cluster: &'a Cluster,
    pub key: &'a Key,
    pub certificate: &'a str,
}

impl Entry<'_> {
    /// Returns the command as the operator has carried it out.
    pub(super) async fn propose(
        &self,
        proposal: &Proposal,
        timeout: Duration,
    ) -> Result<Command, String> {
        let command = self.put_in(proposal).await?;
        let deadline = Instant::now() + timeout;
        loop {
            let is_late = Instant::now() >= deadline;
            match self.outcome(&command, is_late.then_some(timeout)).await {
                Ok(Some(outcome)) => return outcome,
                Err(cause) if is_late => return Err(uncertain(&cause)),
                _ => sleep(POLL).await,
            }
        }
    }

    /// `None` while it is open. It is withdrawn if it is refused, or if the wait has `timed_out`.
    async fn outcome(
        &self,
        command: &Command,
        timed_out: Option<Duration>,
    ) -> Result<Option<Result<Command, String>>, String> {
        let record = read(self.cluster, self.key).await?;
        let cause = match (record.progress(self.certificate, command), timed_out) {
            (Some(Progress::Accepted(command)), _) => return Ok(Some(Ok(command))),
            (Some(Progress::Pending), None) => return Ok(None),
            (Some(Progress::Refused(cause)), _) => text::printable(&cause).to_string(),
            (Some(Progress::Pending), Some(timeout)) => format!(
                "no operator has taken it up within {}; it has to be running, and to reach the vault",
                humantime::format_duration(timeout)
            ),
            (None, _) => {
                return Ok(Some(Err(unchanged(
                    "another run has withdrawn or replaced it",
                ))));
            }
        };
        // If the record has changed meanwhile, the operator may have accepted it after all.
        let is_withdrawn = self
            .write(Write::Merge(record.patch_for(self.certificate, None)))
            .await?;
        Ok(is_withdrawn.then(|| Err(unchanged(&cause))))
    }

    /// Returns the command to wait for, which is another run's if that asks for the same.
    async fn put_in(&self, proposal: &Proposal) -> Result<Command, String> {
        let Self {
            cluster,
            key,
            certificate,
        } = *self;
        for _ in 0..ATTEMPTS {
            let record = read(cluster, key)
                .await
                .map_err(|cause| unchanged(&cause))?;
            if let Some(damaged) = record.damaged.get(certificate) {
                let damaged = quoted(damaged);
                return Err(unchanged(&format!(
                    "the entry {damaged} of ConfigMap {key} is damaged, so correct it or remove it"
                )));
            }
            if let Some(same) = record.same_proposal(certificate, &proposal.command) {
                return Ok(same.command.clone());
            }
            let proposal = record.dated(proposal);
            if record.resource_version.is_none() {
                self.write(Write::Apply(RolloutRecord::empty(key.name())))
                    .await?;
            } else if self
                .write(Write::Merge(record.patch_for(certificate, Some(&proposal))))
                .await?
            {
                return Ok(proposal.command);
            }
        }
        Err(unchanged(&format!(
            "ConfigMap {key} keeps changing, so run this again"
        )))
    }

    /// Returns whether the record was still as it had been read.
    async fn write(&self, write: Write) -> Result<bool, String> {
        match self
            .cluster
            .write::<Receipt>(ApiType::ConfigMap, self.key, write)
            .await
        {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some(409) => Ok(false),
            Err(error) if error.is_refusal() || error.is_stale() => {
                Err(unchanged(&refusal(self.key, &error)))
            }
            Err(error) => Err(uncertain(&refusal(self.key, &error))),
        }
    }
}

pub(super) fn unchanged(cause: &str) -> String {
    format!("nothing has changed: {cause}")
}

fn uncertain(cause: &str) -> String {
    format!("the request may yet be carried out, so run this again: {cause}")
}

fn refusal(key: &Key, error: &ApiError) -> String {
    if error.is_forbidden() {
        format!(
            "you may not write ConfigMap {key}, which takes the chart's Role for pinning the cluster"
        )
    } else {
        format!("ConfigMap {key}: {error}")
    }
}
