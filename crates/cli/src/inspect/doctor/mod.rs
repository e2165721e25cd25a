//! `kvtls doctor`: whether an installation is right. It writes nothing.

mod identity;
mod objects;
mod operator;
mod rights;
mod setup;
mod vault;

use clap::Args;
use kvtls_core::{settings::Settings, stored::Verdict};
use kvtls_io::cluster::{Cluster, FORBIDDEN};
use serde::Serialize;

use crate::{
    Connection, Exit, Failure,
    installation::installed::{Installed, Instance},
    inventory::{Inventory, View},
    output::{self, TextFormat},
};

/// Check an installation, and say how to fix what is wrong
#[derive(Args)]
#[command(after_help = "\
Examples:
  kvtls doctor
  kubectl exec -n kvtls deploy/kvtls -- /kvtls doctor --uri https://shop-vault.vault.azure.net/certificates/web

Exits 1 if a check failed. What RBAC hides is not seen, which is no failure.")]
pub(crate) struct Doctor {
    /// Also read this certificate, as the identity in this environment; may be repeated
    #[arg(long)]
    uri: Vec<String>,

    /// For --uri, use the node's managed identity when there is no other
    #[arg(long)]
    managed_identity: bool,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextFormat,
}

/// Scripts read this as JSON: add fields, but never rename one.
#[derive(Serialize)]
struct Line {
    check: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "result", rename_all = "camelCase")]
enum Finding {
    Ok { message: String },
    Failed { message: String, fix: String },
    NotSeen { message: String },
}

/// One Deployment of kvtls.
struct Checkup<'a> {
    cluster: &'a Cluster,
    installed: &'a Installed,
    inventories: &'a [Inventory],
    instance: &'a Instance,
    deployment: &'a crate::installation::deployments::Deployed,
    settings: &'a Settings,
}

impl Finding {
    fn ok(message: impl Into<String>) -> Self {
        Self::Ok {
            message: message.into(),
        }
    }

    fn failed(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Failed {
            message: message.into(),
            fix: fix.into(),
        }
    }

    fn hidden(what: &str) -> Self {
        Self::NotSeen {
            message: format!("{what}: {FORBIDDEN}"),
        }
    }

    fn of(self, check: &'static str) -> Line {
        Line {
            check,
            finding: self,
        }
    }
}

impl Doctor {
    pub(crate) async fn execute(self, connection: &Connection) -> Exit {
        let view = View::open(connection).await?;
        let installed = view.installed().await?;
        let is_seen = !installed.instances[0].is_assumed;
        let inventories = match is_seen {
            true => objects::inventories(&view, installed).await?,
            false => Vec::new(),
        };
        let mut lines = Vec::new();
        for instance in &installed.instances {
            let Some(deployment) = &instance.deployment else {
                lines.push(operator::absent(installed, instance).of("operator"));
                continue;
            };
            let checkup = Checkup {
                cluster: &view.cluster,
                installed,
                inventories: &inventories,
                instance,
                deployment,
                settings: &instance.planner.settings,
            };
            lines.extend(checkup.examine().await?);
        }
        if is_seen {
            lines.push(objects::check(&inventories, installed).of("objects"));
            lines.push(objects::shadows(&inventories, &view).await?.of("shadows"));
        }
        for uri in &self.uri {
            let cluster = connection.open().await?;
            lines.extend(
                vault::check(uri, &installed.instances[0], self.managed_identity, cluster).await,
            );
        }
        match self.output {
            TextFormat::Json => output::print_items(&lines)?,
            TextFormat::Text => output::print(&lines.iter().map(Line::text).collect::<String>())?,
        }
        Ok(crate::exit_code(!lines.iter().any(|line| {
            matches!(line.finding, Finding::Failed { .. })
        })))
    }
}

impl Checkup<'_> {
    async fn examine(&self) -> Result<Vec<Line>, Failure> {
        Ok(vec![
            self.runs().of("operator"),
            self.leads().await?.of("leader"),
            self.version().of("version"),
            self.rights().await?.of("rights"),
            self.classes().await?.of("classes"),
            self.identity().await?.of("identity"),
            self.policy().of("policy"),
            self.crds().await.of("crds"),
            self.dry_run().of("dry-run"),
        ])
    }

    fn namespace(&self) -> &str {
        self.deployment.key.namespace()
    }

    fn service_account(&self) -> &str {
        self.deployment
            .pod
            .service_account_name
            .as_deref()
            .unwrap_or("default")
    }
}

impl Line {
    fn text(&self) -> String {
        let (label, verdict, text) = match &self.finding {
            Finding::Ok { message } => ("ok      ", Verdict::Healthy, message.clone()),
            Finding::Failed { message, fix } => {
                ("FAILED  ", Verdict::Degraded, format!("{message}: {fix}"))
            }
            Finding::NotSeen { message } => ("not seen", Verdict::Progressing, message.clone()),
        };
        format!(
            "{}  {:10}  {}\n",
            output::coloured(label, Some(verdict)),
            self.check,
            kvtls_core::text::printable(&text)
        )
    }
}
