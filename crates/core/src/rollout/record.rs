//! The rollout record: one ConfigMap for each installation. docs/configuration.md has its format.
//!
//! People write pins and approvals, and the operator the last good versions. Each has a key of its own, so no writer
//! undoes another, and a damaged value costs only itself.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Action, Command, succession::Succession};
use crate::{
    annotations,
    resources::{Ownership, Untyped},
    source::CertificateUri,
    text::quoted,
};

const PIN: &str = "pin";
const APPROVAL: &str = "approval";
const LAST_GOOD: &str = "last-good";
const MAX_COMMANDS: usize = 50;
/// The operator's share of a ConfigMap's 1 MiB. The rest is left for pins.
const MAX_BYTES: usize = 600 << 10;
const MAX_PER_NAMESPACE: usize = 100;

/// Its maps are by `vault/name`.
#[derive(Clone, Default)]
pub struct RolloutRecord {
    pub pins: BTreeMap<String, Command>,
    pub(super) approvals: BTreeMap<String, Command>,
    pub(super) successions: BTreeMap<String, Succession>,
    /// The latest commands with `-A`, oldest first.
    pub commands: Vec<ClusterCommand>,
    /// The keys whose values cannot be read, and are ignored.
    pub damaged: Vec<String>,
    /// `None` when the ConfigMap does not exist.
    pub resource_version: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ClusterCommand {
    pub certificate: String,
    #[serde(flatten)]
    pub command: Command,
}

impl RolloutRecord {
    pub fn name(lease: &str) -> String {
        format!("{lease}-rollout")
    }

    /// The ConfigMap as it is before its first entry.
    pub fn empty(name: &str) -> Value {
        let labels = json!({annotations::MANAGED_BY_LABEL: annotations::MANAGED_BY_US});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}})
    }

    /// A ConfigMap of that name that is something else is an error.
    pub fn read(map: Option<&Untyped>) -> Result<Self, String> {
        let Some(Untyped { metadata, data, .. }) = map else {
            return Ok(Self::default());
        };
        if metadata.label(annotations::MANAGED_BY_LABEL) != Some(annotations::MANAGED_BY_US)
            || Ownership::read(metadata).owner.is_some()
        {
            return Err(format!(
                "ConfigMap {} is something else, or has lost the label {}={}",
                metadata.key(),
                annotations::MANAGED_BY_LABEL,
                annotations::MANAGED_BY_US
            ));
        }
        let mut record = Self {
            resource_version: Some(metadata.resource_version.clone()),
            ..Self::default()
        };
        for (key, value) in data.as_object().into_iter().flatten() {
            if record
                .add(key, value.as_str().unwrap_or_default())
                .is_none()
            {
                record.damaged.push(key.clone());
            }
        }
        match metadata
            .annotation(annotations::COMMANDS)
            .map(serde_json::from_str)
        {
            Some(Ok(commands)) => record.commands = commands,
            Some(Err(_)) => record.damaged.push(annotations::COMMANDS.to_owned()),
            None => {}
        }
        Ok(record)
    }

    fn add(&mut self, key: &str, value: &str) -> Option<()> {
        let [vault, name, part] = Vec::from_iter(key.split('.'))[..] else {
            return None;
        };
        let certificate = format!("{vault}/{name}");
        let is_id = |id: &str| CertificateUri::is_version(id) && id == id.to_ascii_lowercase();
        let command = || {
            serde_json::from_str(value)
                .ok()
                .filter(|command: &Command| command.version.as_deref().is_some_and(is_id))
        };
        match part {
            PIN => {
                _ = self
                    .pins
                    .insert(certificate, command().filter(Command::pins)?)
            }
            APPROVAL => _ = self.approvals.insert(certificate, command()?),
            LAST_GOOD => {
                _ = self.successions.insert(
                    certificate,
                    serde_json::from_str(value)
                        .ok()
                        .filter(Succession::is_well_formed)?,
                )
            }
            _ => return None,
        }
        Some(())
    }

    /// What to log about a record that has just been read in place of `before`.
    pub fn complaint(&self, before: &Self) -> Option<String> {
        if self.resource_version.is_none() && before.resource_version.is_some() {
            return Some(format!(
                "has been deleted, with {} pins: run kvtls pause -A again for each that should stand",
                before.pins.len()
            ));
        }
        let damaged = self
            .damaged
            .iter()
            .find(|key| !before.damaged.contains(key))?;
        Some(format!(
            "has a damaged entry, {}, which is ignored: correct it or remove it",
            quoted(damaged)
        ))
    }

    /// The merge patch for a command with `-A`. A `resume` has no version, and so removes the pin.
    pub fn patch_for(&self, certificate: &str, command: &Command) -> Value {
        let stored = command.version.as_ref().map(|_| json!(command).to_string());
        let data = match command.action {
            Action::Approve => json!({key(certificate, APPROVAL): stored}),
            _ => json!({key(certificate, PIN): stored, key(certificate, APPROVAL): null}),
        };
        let mut commands = self.commands.clone();
        commands.push(ClusterCommand {
            certificate: certificate.to_owned(),
            command: command.clone(),
        });
        let latest = &commands[commands.len().saturating_sub(MAX_COMMANDS)..];
        let mut patch = self.patch(data);
        patch["metadata"]["annotations"] =
            json!({annotations::COMMANDS: json!(latest).to_string()});
        patch
    }

    /// The operator's merge patch, if anything differs. `spent` are the certificates whose approval is to go.
    pub(super) fn patch_to(
        &self,
        wanted: Vec<(&str, &Succession)>,
        spent: &[String],
    ) -> Option<Value> {
        let wanted = as_many_as_fit(wanted);
        let mut data = serde_json::Map::new();
        for key in self.damaged.iter().filter(|key| key.ends_with(LAST_GOOD)) {
            data.insert(key.clone(), Value::Null);
        }
        for certificate in spent {
            data.insert(key(certificate, APPROVAL), Value::Null);
        }
        for certificate in self
            .successions
            .keys()
            .filter(|certificate| !wanted.contains_key(certificate.as_str()))
        {
            data.insert(key(certificate, LAST_GOOD), Value::Null);
        }
        for (certificate, succession) in wanted {
            if self.successions.get(certificate) != Some(succession) {
                data.insert(
                    key(certificate, LAST_GOOD),
                    json!(succession).to_string().into(),
                );
            }
        }
        (!data.is_empty()).then(|| self.patch(data.into()))
    }

    fn patch(&self, data: Value) -> Value {
        let mut patch = json!({"metadata": {"resourceVersion": self.resource_version}});
        patch["data"] = data;
        patch
    }
}

fn key(certificate: &str, part: &str) -> String {
    format!("{}.{part}", certificate.replace('/', "."))
}

/// Each namespace's first entry goes in before any namespace's second, so that none can crowd out another.
fn as_many_as_fit<'a>(
    entries: Vec<(&'a str, &'a Succession)>,
) -> BTreeMap<&'a str, &'a Succession> {
    let mut counts = HashMap::<&str, usize>::new();
    let mut ranked = Vec::new();
    for (certificate, succession) in entries {
        let mut rank = usize::MAX;
        for namespace in succession.namespaces() {
            let count = counts.entry(namespace).or_default();
            rank = rank.min(*count);
            *count += 1;
        }
        ranked.push((rank, certificate, succession));
    }
    ranked.sort_by_key(|(rank, ..)| *rank);
    let mut size = 0;
    let fitting = ranked
        .into_iter()
        .take_while(|(rank, certificate, succession)| {
            size += key(certificate, LAST_GOOD).len() + json!(succession).to_string().len();
            *rank < MAX_PER_NAMESPACE && size <= MAX_BYTES
        });
    fitting
        .map(|(_, certificate, succession)| (certificate, succession))
        .collect()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn stored(data: &Value) -> RolloutRecord {
        let mut map = RolloutRecord::empty("kvtls-rollout");
        json_patch::merge(&mut map, data);
        RolloutRecord::read(Some(&serde_json::from_value(map).unwrap())).unwrap()
    }

    fn held_in(namespace: &str) -> Value {
        json!({"versions": ["a".repeat(32), "b".repeat(32)], "lastGood": 0, "holders": [format!("{namespace}/tls")]})
    }

    #[test]
    fn a_damaged_value_costs_only_itself() {
        let pin = Command::new(Action::Pause, None, Timestamp::UNIX_EPOCH, None)
            .about(Some(&"a".repeat(32)));
        let sound = [
            ("pin", json!(pin).to_string()),
            ("last-good", held_in("shop").to_string()),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (part, value) = &sound[random.usize(..2)];
            let mut value = value.clone().into_bytes();
            let at = random.usize(..value.len());
            value[at] = random.choice(b"09a/\"{]x ".iter().copied()).unwrap();
            let data = json!({"shop.web.pin": sound[0].1, format!("shop.other.{part}"): String::from_utf8(value).unwrap()});
            let record = stored(&json!({"data": data}));
            assert_eq!(record.pins["shop/web"], pin);
            assert_eq!(
                record.pins.len() + record.successions.len() + record.damaged.len(),
                2
            );
            assert_eq!(
                record.complaint(&RolloutRecord::default()).is_some(),
                !record.damaged.is_empty()
            );
            assert!(
                record
                    .pins
                    .values()
                    .all(|pin| CertificateUri::is_version(pin.version.as_ref().unwrap()))
            );
            assert!(
                record
                    .successions
                    .values()
                    .all(|succession| succession.last_good(None).is_some())
            );
        }
    }

    #[test]
    fn one_namespace_cannot_crowd_out_another() {
        let [busy, quiet]: [Succession; 2] =
            ["busy", "quiet"].map(|namespace| serde_json::from_value(held_in(namespace)).unwrap());
        let names: Vec<_> = (0..5000).map(|number| format!("aaa/{number}")).collect();
        let mut entries: Vec<_> = names.iter().map(|name| (name.as_str(), &busy)).collect();
        entries.push(("zzz/web", &quiet));
        let record = stored(&RolloutRecord::default().patch_to(entries, &[]).unwrap());
        assert_eq!(record.successions.len(), MAX_PER_NAMESPACE + 1);
        assert_eq!(record.successions["zzz/web"], quiet);
    }
}
