//! `kvtls pause`, `resume`, `rollback` and `approve`: what each takes, and in which order it does its work.

use std::{
    collections::{BTreeSet, HashSet},
    process::ExitCode,
    time::Duration,
};

use clap::Args;
use jiff::Timestamp;
use kvtls_core::{
    rollout::{
        Action, Command,
        steps::{Order, Subject, abbreviated},
    },
    settings,
    text::listed,
};
use tokio::time::{Instant, sleep_until};

use super::{fan_out::FanOut, issued, records, request, selection::Selection};
use crate::{
    cli::{
        Connection, Exit, Failure,
        inventory::{Reach, VaultSecret, View},
        output,
    },
    operator::RECORD_FRESH_FOR,
};

/// How long after the record is written the operator may still make a Secret from what it read before.
const STALE_READS_END: Duration = RECORD_FRESH_FOR.saturating_mul(3);
/// In a cluster that never stops making Secrets, the record has to see to the rest.
const MAX_LOOKS: usize = 10;

/// Hold Secrets on the version that they have
#[derive(Args)]
#[command(after_help = "Example:\n  kvtls pause --certificate shop-vault/wildcard -A")]
pub(in crate::cli) struct Pause {
    #[command(flatten)]
    change: Change,
}

/// End a pause or a rollback, so that Secrets rotate again
#[derive(Args)]
#[command(after_help = "Example:\n  kvtls resume --certificate shop-vault/wildcard -n canary")]
pub(in crate::cli) struct Resume {
    #[command(flatten)]
    change: Change,
}

/// Publish a version that is being held back
#[derive(Args)]
#[command(after_help = "Example:\n  kvtls approve ingress/web -n shop")]
pub(in crate::cli) struct Approve {
    #[command(flatten)]
    change: Change,
}

/// Pin Secrets to the version that they had before
#[derive(Args)]
#[command(
    after_help = "Examples:\n  kvtls rollback ingress/web -n shop\n  kvtls rollback --certificate shop-vault/wildcard -A --reason \"old phones refuse it\""
)]
pub(in crate::cli) struct Rollback {
    #[command(flatten)]
    change: Change,

    /// This version instead: its id, or the start of one that `kvtls history` lists
    #[arg(long, value_name = "VERSION")]
    to: Option<String>,
}

#[derive(Args)]
struct Change {
    #[command(flatten)]
    selection: Selection,

    /// Why, for the next person on call; the first 200 bytes are kept
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,

    /// How long to wait while no Secret follows
    #[arg(long, value_name = "DURATION", value_parser = settings::duration, default_value = "1m")]
    timeout: Duration,
}

impl Pause {
    pub(in crate::cli) async fn execute(self, connection: &Connection) -> Exit {
        self.change
            .execute(connection, Action::Pause, |_| Ok(Order::Pause))
            .await
    }
}

impl Resume {
    pub(in crate::cli) async fn execute(self, connection: &Connection) -> Exit {
        self.change
            .execute(connection, Action::Resume, |_| Ok(Order::Resume))
            .await
    }
}

impl Approve {
    pub(in crate::cli) async fn execute(self, connection: &Connection) -> Exit {
        let Change {
            selection,
            dry_run,
            timeout,
            ..
        } = &self.change;
        let has_none = |secrets: &[VaultSecret]| {
            secrets
                .iter()
                .all(|secret| secret.versions.held.is_none() && secret.versions.approval.is_none())
        };
        if selection.is_one_whole_object() {
            let view = View::open(connection).await?;
            if let Some(owner) = selection.owner(&view)?
                && issued::approve(&view.cluster, &owner, *dry_run, *timeout).await?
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
        self.change
            .execute(connection, Action::Approve, order)
            .await
    }
}

impl Rollback {
    pub(in crate::cli) async fn execute(self, connection: &Connection) -> Exit {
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
            output::remark("Rotation stays stopped until you run kvtls resume.");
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
        let for_all =
            certificate.and_then(|_| order.version_for_all(&subjects(&secrets), command.at));
        let steps = |secrets: &[VaultSecret]| {
            order.steps(&subjects(secrets), for_all.as_deref(), command.at)
        };
        let mut fan_out = FanOut::new(&view, &self.selection, &command, self.timeout, self.dry_run);

        // The record comes first, so that a Secret which is made from here on needs nothing more.
        let mut stale_reads_end = Instant::now();
        if let Some(certificate) = certificate {
            match self
                .record(&view, certificate, &command.about(for_all.as_deref()))
                .await
            {
                Ok(ended_a_pin) if secrets.is_empty() && !ended_a_pin => {
                    return Err(self.selection.nothing_found(&view));
                }
                Ok(_) => stale_reads_end = Instant::now() + STALE_READS_END,
                Err(_) if secrets.is_empty() => return Err(self.selection.nothing_found(&view)),
                Err(cause) if action == Action::Resume => output::remark(&format!(
                    "Any pin of the cluster's stands, and new Secrets will follow it: {cause}."
                )),
                Err(cause) => output::remark(&format!("New Secrets will not follow: {cause}.")),
            }
        }
        fan_out.ask(&secrets, steps(&secrets)).await?;
        if let Some(certificate) = certificate.filter(|_| !self.dry_run) {
            let mut ownerless = view
                .inventory(Reach::Namespace(""))
                .await?
                .ownerless_secrets();
            ownerless.retain(|secret| secret.uri.short() == certificate);
            fan_out.leave_word(&ownerless, steps(&ownerless)).await;

            sleep_until(stale_reads_end).await;
            let mut seen: HashSet<_> = secrets.iter().map(|secret| secret.uid.clone()).collect();
            for _ in 0..MAX_LOOKS {
                let mut late = self.selection.secrets(&view).await?;
                late.retain(|secret| {
                    seen.insert(secret.uid.clone()) && is_missed(secret, &command)
                });
                if late.is_empty() {
                    break;
                }
                fan_out.ask(&late, steps(&late)).await?;
            }
        }
        fan_out.finish().await?;
        if command.pins() && certificate.is_none() && !self.dry_run {
            output::remark(
                "Only these Secrets are pinned. A proxy that pools certificates, as Traefik does, may still serve another Secret's version. To pin them all, use --certificate with -A.",
            );
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Returns whether the cluster had a pin. The error says why some record was not written.
    async fn record(
        &self,
        view: &View,
        certificate: &str,
        command: &Command,
    ) -> Result<bool, String> {
        let version = command.version.as_deref().map(abbreviated);
        let what = match (command.action, version) {
            (Action::Resume, _) => "rotate".to_owned(),
            (Action::Approve, Some(version)) => format!("may have version {version}"),
            (_, Some(version)) => format!("are pinned to version {version}"),
            (Action::Approve, None) => {
                return Err("the Secrets hold back no one version".to_owned());
            }
            (_, None) => {
                return Err(
                    "the Secrets point to no one version, so name one with kvtls rollback --to"
                        .to_owned(),
                );
            }
        };
        let mut had_a_pin = false;
        for key in records::locate(view).await? {
            if self.dry_run {
                output::remark(&format!(
                    "ConfigMap {key} would say that new Secrets {what}."
                ));
                continue;
            }
            had_a_pin |= records::write(&view.cluster, &key, certificate, command)
                .await?
                .pins
                .contains_key(certificate);
            output::remark(&format!("New Secrets {what}, by ConfigMap {key}."));
        }
        Ok(had_a_pin)
    }
}

fn subjects(secrets: &[VaultSecret]) -> Vec<Subject<'_>> {
    secrets.iter().map(VaultSecret::subject).collect()
}

/// Whether a Secret that was made while the command ran has yet to do as it says.
fn is_missed(secret: &VaultSecret, command: &Command) -> bool {
    let versions = &secret.versions;
    match command.action {
        Action::Pause | Action::Rollback => versions
            .pinned_by()
            .is_none_or(|pinned_by| pinned_by.at != command.at),
        Action::Resume => versions.pin.is_some(),
        Action::Approve => versions.held.is_some(),
    }
}
