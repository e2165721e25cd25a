//! What `explain` says of an object whose Secrets someone else fills.

use kvtls_core::kinds::Filler;
use serde_json::{Value, json};

use super::Findings;
use crate::{inspect::survey::Condition, output::chain};

const MAX_SECRETS: usize = 5;

impl Findings<'_> {
    pub(super) fn served(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (position, (key, secret, facts)) in self.foreign.of(self.object).enumerate() {
            let filler = match facts.filled_by {
                Filler::Missing => String::new(),
                filler => format!(", filled by {filler}"),
            };
            lines.push(format!("Secret {key}{filler}: {}", facts.verdict));
            lines.extend(facts.problem);
            if let (Some(info), true) = (&secret.certificate, position < MAX_SECRETS) {
                lines.push(format!("thumbprint {}", info.thumbprint()));
                lines.extend(chain::in_brief(info, self.now));
            }
        }
        lines
    }

    pub(super) fn served_json(&self) -> Vec<Value> {
        let secrets = self.foreign.of(self.object).map(|(key, secret, facts)| {
            let info = secret.certificate.as_ref();
            let mut value = json!(facts);
            value["secret"] = key.to_string().into();
            value["expires"] = json!(secret.expires());
            value["issuer"] = secret.issuer().into();
            value["chain"] = json!(info.map(|info| Vec::from_iter(info.summaries())));
            value["checks"] = json!(info.map(|info| info.check_results()));
            value
        });
        secrets.collect()
    }

    /// `None` unless it serves one Secret that could be adopted.
    pub(super) fn how_to_adopt(&self) -> Option<String> {
        let [(_, secret, facts)] = &Vec::from_iter(self.foreign.of(self.object))[..] else {
            return None;
        };
        let id = &self.object.id;
        let urgency = if facts.verdict < Condition::Doubtful {
            "Renew its certificate. "
        } else {
            ""
        };
        (secret.certificate.is_some() && !self.object.has_opted_in()).then(|| {
            format!("{urgency}To have kvtls fill its Secret, run kvtls adopt {} --uri <its URI in Key Vault>.", id.with_its_namespace())
        })
    }
}
