//! `kvtls pause`, `resume`, `rollback` and `approve`: what each takes, and in which order it does its work.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use clap::Args;
use jiff::Timestamp;
use kvtls_core::{
    rollout::steps::{Order, abbreviated},
    settings,
    stored::{Action, Command, Proposal},
    text::listed,
};

use super::{
    fan_out::FanOut,
    issued,
    records::{self, Entry},
    request,
    selection::Selection,
};
use crate::{
    Connection, Exit, Failure,
    inventory::{VaultSecret, View},
    output,
};

/// Pin Secrets to the version that they had before
#[derive(Args)]
#[command(
    after_help = "Examples:\n  kvtls rollback ingress/web -n shop\n  kvtls rollback --certificate shop-vault/wildcard -A --reason \"old phones refuse it\""
)]
pub(crate) struct Rollback {
    #[command(flatten)]
    change: Change,

    /// This version instead: its id, or the start of one that `kvtls history` lists
    #[arg(long, value_name = "VERSION")]
    to: Option<String>,
}

#[derive(Args)]
pub(crate) struct Change {
    #[command(flatten)]
    pub(super) selection: Selection,

    /// Why, for the next person on call; the first 200 bytes are kept
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Say what would be done, and do nothing
    #[arg(long)]
    pub(super) dry_run: bool,

    /// How long to wait while no Secret follows
    #[arg(long, value_name = "DURATION", value_parser = settings::duration, default_value = "1m")]
    pub(super) timeout: Duration,
}

impl Change {
    pub(crate) async fn pause(self, connection: &Connection) -> Exit {
        self.execute(connection, Action::Pause, |_| Ok(Order::Pause))
            .await
    }

    pub(crate) async fn resume(self, connection: &Connection) -> Exit {
        self.execute(connection, Action::Resume, |_| Ok(Order::Resume))
            .await
    }

    pub(crate) async fn approve(self, connection: &Connection) -> Exit {
        let selection = &self.selection;
        let has_none = |secrets: &[VaultSecret]| {
            secrets
                .iter()
                .all(|secret| secret.versions.held.is_none() && secret.versions.approval.is_none())
        };
        if selection.is_one_whole_object() {
            let view = View::open(connection).await?;
            if let Some(owner) = selection.owner(&view)?
                && issued::approve(&view.cluster, &owner, self.dry_run, self.timeout).await?
                && has_none(&selection.secrets(&view).await?)
            {
                return Ok(ExitCode::SUCCESS);
            }
        }
        let order = |secrets: &[VaultSecret]| {
            if has_none(secrets) {
                return Err(Failure::other(
                    "no version is held back; after an upload, run kvtls refresh first",
                ));
            }
            Ok(Order::Approve)
        };
        self.execute(connection, Action::Approve, order).await
    }
}

impl Rollback {
    pub(crate) async fn execute(self, connection: &Connection) -> Exit {
        let order = |secrets: &[VaultSecret]| {
            let certificates: BTreeSet<_> =
                secrets.iter().map(|secret| secret.uri.short()).collect();
            if certificates.len() > 1 {
                let certificates = listed(&Vec::from_iter(certificates), 5);
                return Err(Failure::input(format!(
                    "it has several certificates, so add --certificate with one of {certificates}"
                )));
            }
            match &self.to {
                Some(to) => request::resolve(to, secrets)
                    .map(Order::RollbackTo)
                    .map_err(Failure::input),
                None => Ok(Order::Rollback),
            }
        };
        let exit = self
            .change
            .execute(connection, Action::Rollback, order)
            .await?;
        if !self.change.dry_run {
            output::remark(
                "Rotation stays stopped until you run kvtls resume. To go further back, name a version with --to.",
            );
        }
        Ok(exit)
    }
}

impl Change {
    async fn execute(
        &self,
        connection: &Connection,
        action: Action,
        order: impl Fn(&[VaultSecret]) -> Result<Order, Failure>,
    ) -> Exit {
        self.selection.require_a_target()?;
        let view = View::open(connection).await?;
        let secrets = self.selection.secrets(&view).await?;
        let certificate = self.selection.for_the_cluster();
        // The cluster's pin outlasts its last Secret.
        if secrets.is_empty() && (action != Action::Resume || certificate.is_none()) {
            return Err(self.selection.nothing_found(&view));
        }
        let order = order(&secrets)?;
        let user = if self.dry_run {
            None
        } else {
            view.cluster.user_name().await
        };
        let command = Command {
            named: matches!(order, Order::RollbackTo(_)),
            ..Command::new(
                action,
                user.as_deref(),
                Timestamp::now(),
                self.reason.as_deref(),
            )
        };
        let command = command.after(
            secrets
                .iter()
                .filter_map(|secret| secret.versions.told_at()),
        );
        let subjects = Vec::from_iter(secrets.iter().map(VaultSecret::subject));
        if order == Order::Rollback
            && secrets
                .iter()
                .all(|secret| secret.versions.is_rolled_back())
        {
            output::remark("A rollback is in force already, and this goes no further.");
        }
        let mut fan_out = FanOut::new(&view, self);
        let steps = order.steps(&subjects, command.at);
        let Some(certificate) = certificate else {
            fan_out.require_the_rights(&secrets, &steps).await?;
            fan_out.ask(&secrets, steps, &command).await?;
            if command.pins() && !self.dry_run {
                output::remark(
                    "Only these Secrets are pinned. A proxy that pools certificates, as Traefik does, may still serve another Secret's version. To pin them all, use --certificate with -A.",
                );
            }
            return fan_out.finish().await;
        };
        let proposal = order.proposal(&subjects, &command);
        if action == Action::Approve {
            fan_out.require_the_rights(&secrets, &steps).await?;
        }
        let recorded = self
            .record(&view, certificate, &proposal, secrets.is_empty())
            .await?;
        // The operator sees to each Secret, but an approval is only for those that hold the version back now.
        match action {
            Action::Approve => fan_out.ask(&secrets, steps, &command).await?,
            _ => fan_out.watch(&secrets, &recorded).await?,
        }
        fan_out.finish().await
    }

    /// Returns the command as it now stands, or in a dry run as it probably would.
    async fn record(
        &self,
        view: &View,
        certificate: &str,
        proposal: &Proposal,
        is_unused: bool,
    ) -> Result<Command, Failure> {
        let unchanged = |cause: String| Failure::other(records::unchanged(&cause));
        let (mut recorded, mut causes) = (Vec::new(), Vec::new());
        for key in records::locate(view).await.map_err(unchanged)? {
            let cluster = &view.cluster;
            let record = records::read(cluster, &key).await.map_err(unchanged)?;
            let rollout = record
                .certificates
                .get(certificate)
                .cloned()
                .unwrap_or_default();
            if is_unused && rollout.pin().is_none() {
                continue;
            }
            let entry = Entry {
                cluster,
                key: &key,
                certificate,
            };
            let (result, says) = match self.dry_run {
                true => (Ok(rollout.forecast(proposal)), "would say"),
                false => (entry.propose(proposal, self.timeout).await, "says"),
            };
            match result {
                Ok(command) => {
                    output::remark(&format!(
                        "ConfigMap {key} {says} that {}.",
                        meaning(&command)
                    ));
                    recorded.push(command);
                }
                Err(cause) => causes.push(cause),
            }
        }
        // Another installation may well have no use for the certificate.
        match recorded.into_iter().min_by_key(|command| command.at) {
            Some(first) => {
                causes.iter().for_each(|cause| output::remark(cause));
                Ok(first)
            }
            None => Err(causes
                .pop()
                .map_or_else(|| self.selection.nothing_found(view), Failure::other)),
        }
    }
}

fn meaning(command: &Command) -> String {
    match (command.action, command.version.as_deref().map(abbreviated)) {
        (Action::Resume, _) => "new Secrets rotate".to_owned(),
        (Action::Approve, Some(version)) => format!("new Secrets may have version {version}"),
        (_, Some(version)) => format!("new Secrets are pinned to version {version}"),
        (action, None) => format!("kvtls {action} was run"),
    }
}
