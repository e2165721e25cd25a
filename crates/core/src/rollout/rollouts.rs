//! What the operator knows of every certificate: the rollout record, and what it has learnt since.
//!
//! Once it has read the record it goes by its memory, so a record that is deleted or damaged is written again.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    api::metadata,
    stored::{Action, ClusterCommand, Known, ProposalVerdict, Rollout, RolloutRecord},
    text::quoted,
};

pub struct Rollouts {
    /// As it was last read or written. The error says why it never has been.
    record: Result<RolloutRecord, String>,
    certificates: BTreeMap<String, Arc<Rollout>>,
    /// Each is for the proposal of that time, and counts only once it is in the record.
    verdicts: BTreeMap<String, (Timestamp, ProposalVerdict)>,
}

/// What one reconcile has learnt of a certificate from the vault.
#[derive(Clone, Default)]
pub struct VersionNews {
    pub certificate: String,
    pub versions: Vec<Known>,
    pub verdict: Option<(Timestamp, ProposalVerdict)>,
}

/// A write that brings the record up to date.
pub struct Update {
    pub patch: Value,
    verdicts: Vec<(String, ProposalVerdict)>,
    /// Those that are forgotten if there is no room for them.
    unused: Vec<String>,
}

impl Default for Rollouts {
    fn default() -> Self {
        Self {
            record: Err("it has yet to be read".to_owned()),
            certificates: BTreeMap::new(),
            verdicts: BTreeMap::new(),
        }
    }
}

impl Rollouts {
    /// The error says why the record, which may hold a rollback, cannot be read.
    pub fn get(&self, certificate: &str) -> Result<Arc<Rollout>, String> {
        if let Some(known) = self.certificates.get(certificate) {
            return Ok(known.clone());
        }
        match self.record.as_ref()?.damaged.get(certificate) {
            Some(key) => Err(format!("its entry {} is damaged", quoted(key))),
            None => Ok(Arc::default()),
        }
    }

    pub fn count(&self) -> usize {
        self.certificates.len()
    }

    /// That of the record as it was last read or written, or 0 if there is none.
    pub fn revision(&self) -> u64 {
        let mut records = self.record.iter();
        let version = records.find_map(|record| record.resource_version.as_deref());
        metadata::revision(version.unwrap_or_default())
    }

    pub fn is_stored(&self) -> bool {
        let record = self.record.as_ref();
        record.is_ok_and(|record| record.resource_version.is_some())
    }

    /// What someone else has written is believed. Returns the certificates whose Secrets have something new to go by,
    /// or `None` for all.
    pub fn note_read(&mut self, read: Result<RolloutRecord, String>) -> Option<Vec<String>> {
        let record = match read {
            Ok(record) => record,
            Err(cause) => {
                if self.record.is_err() {
                    self.record = Err(cause);
                }
                return Some(Vec::new());
            }
        };
        let before = std::mem::replace(&mut self.record, Ok(record.clone()));
        let mut changed = Vec::new();
        for (certificate, known) in &mut self.certificates {
            if known.proposal.is_some() && !record.certificates.contains_key(certificate) {
                Arc::make_mut(known).proposal = None;
            }
        }
        for (certificate, new) in record.certificates {
            let old = before
                .iter()
                .find_map(|old| old.certificates.get(&certificate));
            if old == Some(&new) {
                continue;
            }
            let known = Arc::make_mut(self.certificates.entry(certificate.clone()).or_default());
            if !new.versions.is_empty() && old.is_none_or(|old| old.versions != new.versions) {
                known.versions = new.versions;
            }
            known.command = new.command.or(known.command.take());
            known.proposal = new.proposal;
            changed.push(certificate);
        }
        let was_whole = before.is_ok_and(|before| {
            let mut damaged = before.damaged.keys();
            damaged.all(|certificate| record.damaged.contains_key(certificate))
        });
        was_whole.then_some(changed)
    }

    /// Returns whether a proposal is waiting, and now has more to be judged by.
    pub fn note(&mut self, news: VersionNews) -> bool {
        let Ok(mut known) = self.get(&news.certificate) else {
            return false;
        };
        let before = known.clone();
        for version in &news.versions {
            Arc::make_mut(&mut known).note(version);
        }
        if let Some(verdict) = news.verdict {
            self.verdicts.insert(news.certificate.clone(), verdict);
        }
        let is_due = known.pending().is_some() && known != before;
        self.certificates.insert(news.certificate, known);
        is_due
    }

    /// `None` when the record is up to date.
    pub fn update(&self, is_in_use: impl Fn(&str) -> bool) -> Option<Update> {
        let record = self.record.as_ref().ok()?;
        let mut certificates = self.certificates.clone();
        let (mut verdicts, mut carried_out) = (Vec::new(), Vec::new());
        for (certificate, rollout) in &mut certificates {
            let Some(verdict) = self.verdict_on(certificate, rollout) else {
                continue;
            };
            let command = Arc::make_mut(rollout).settle(&verdict);
            carried_out.extend(command.map(|command| ClusterCommand {
                certificate: certificate.clone(),
                command,
            }));
            verdicts.push((certificate.clone(), verdict));
        }
        let wanted = certificates.iter();
        let mut wanted = Vec::from_iter(wanted.map(|(name, rollout)| (name.as_str(), &**rollout)));
        // Where not all fit, no newcomer takes the place of an entry that matters as much.
        wanted.sort_by_cached_key(|(certificate, rollout)| {
            (
                rollout.command.is_none(),
                !rollout.is_in_force(),
                !is_in_use(certificate),
                !record.certificates.contains_key(*certificate),
            )
        });
        let patch = record.patch_to(&wanted, carried_out)?;
        let unused = certificates.into_keys().filter(|name| !is_in_use(name));
        Some(Update {
            patch,
            verdicts,
            unused: unused.collect(),
        })
    }

    /// A pause and a resume name no version, and so need no vault.
    fn verdict_on(&self, certificate: &str, rollout: &Rollout) -> Option<ProposalVerdict> {
        let command = &rollout.pending()?.command;
        if matches!(command.action, Action::Pause | Action::Resume) {
            return Some(Ok(None));
        }
        let (at, verdict) = self.verdicts.get(certificate)?;
        (*at == command.at).then(|| verdict.clone())
    }

    /// Returns the certificates for which a command has come into force.
    pub fn note_written(&mut self, update: Update, record: RolloutRecord) -> Vec<String> {
        let mut changed = Vec::new();
        for (certificate, verdict) in update.verdicts {
            self.verdicts.remove(&certificate);
            if let Some(rollout) = self.certificates.get_mut(&certificate) {
                Arc::make_mut(rollout).settle(&verdict);
                changed.push(certificate);
            }
        }
        for certificate in update.unused {
            if !record.certificates.contains_key(&certificate) {
                self.certificates.remove(&certificate);
            }
        }
        self.record = Ok(record);
        changed
    }
}
