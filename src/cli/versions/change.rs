//! `kvtls pause`, `resume`, `rollback` and `approve`: annotate Secrets, and wait for the operator to follow.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
    time::Duration,
};

use clap::Args;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kvtls_core::{key::Key, resources::ApiType, settings, text::listed};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    abbreviated,
    progress::Progress,
    request::{self, Answer, Request, Step},
    selection::Selection,
};
use crate::{
    cli::{
        Connection, Exit, Failure,
        inventory::{VaultSecret, View},
        output,
    },
    cluster::{Cluster, Receipt, Write},
};

const CONCURRENCY: usize = 16;
const POLL: Duration = Duration::from_millis(250);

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
    after_help = "Examples:\n  kvtls rollback ingress/web -n shop\n  kvtls rollback --certificate shop-vault/wildcard -A"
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
            .execute(connection, |secrets| {
                Ok(secrets.iter().map(request::pause).collect())
            })
            .await
    }
}

impl Resume {
    pub(in crate::cli) async fn execute(self, connection: &Connection) -> Exit {
        self.change
            .execute(connection, |secrets| {
                Ok(secrets.iter().map(request::resume).collect())
            })
            .await
    }
}

impl Approve {
    pub(in crate::cli) async fn execute(self, connection: &Connection) -> Exit {
        let steps = |secrets: &[VaultSecret]| {
            if secrets
                .iter()
                .all(|secret| secret.versions.held.is_none() && secret.versions.approval.is_none())
            {
                return Err(Failure::other(
                    "no version is held back; after an upload, run kvtls refresh first",
                ));
            }
            Ok(secrets.iter().map(request::approve).collect())
        };
        self.change.execute(connection, steps).await
    }
}

impl Rollback {
    pub(in crate::cli) async fn execute(self, connection: &Connection) -> Exit {
        let steps = |secrets: &[VaultSecret]| {
            let certificates: BTreeSet<_> =
                secrets.iter().map(|secret| secret.uri.short()).collect();
            if certificates.len() > 1 {
                let certificates = listed(&Vec::from_iter(certificates), 5);
                return Err(Failure::input(format!(
                    "it has several certificates, so add --certificate with one of {certificates}"
                )));
            }
            let Some(to) = &self.to else {
                return Ok(request::rollback(secrets, Timestamp::now()));
            };
            let version = request::resolve(to, secrets).map_err(Failure::input)?;
            Ok(secrets
                .iter()
                .map(|secret| request::rollback_to(secret, &version))
                .collect())
        };
        let exit = self.change.execute(connection, steps).await?;
        if !self.change.dry_run {
            output::remark("Rotation stays stopped until you run kvtls resume.");
            output::remark(
                "A pin counts only in its namespace: a new object elsewhere gets the newest version, unless you disable that in the vault.",
            );
        }
        Ok(exit)
    }
}

impl Change {
    /// `steps` gives one for each Secret.
    async fn execute(
        &self,
        connection: &Connection,
        steps: impl Fn(&[VaultSecret]) -> Result<Vec<Step>, Failure>,
    ) -> Exit {
        let view = View::open(connection).await?;
        let secrets = self.selection.secrets(&view).await?;
        let mut requests = Vec::new();
        let mut failures = Vec::new();
        for (secret, step) in secrets.iter().zip(steps(&secrets)?) {
            match step {
                Step::Ask(request) if self.dry_run => tell(secret, &intention(&request, secret))?,
                Step::Ask(request) => requests.push((secret, request)),
                Step::Needless(why) => tell(secret, why)?,
                Step::Impossible(why) => failures.push(format!("Secret {} {why}", secret.key)),
            }
        }
        let asked = annotate(&view.cluster, requests, &mut failures).await;
        let waited = self.wait(&view, asked, &mut failures).await;
        for failure in &failures {
            output::remark(failure);
        }
        waited?;
        match failures.len() {
            0 => Ok(ExitCode::SUCCESS),
            count => Err(Failure::other(format!(
                "{count} of {} Secrets did not follow",
                secrets.len()
            ))),
        }
    }

    async fn wait(
        &self,
        view: &View,
        mut awaited: BTreeMap<Key, Request>,
        failures: &mut Vec<String>,
    ) -> Result<(), Failure> {
        let total = awaited.len();
        let mut progress = Progress::new("have followed", total);
        let mut deadline = Instant::now() + self.timeout;
        while !awaited.is_empty() && Instant::now() < deadline {
            let began = Instant::now();
            for secret in self.selection.candidates(view).await? {
                let Some(request) = awaited.get(&secret.key) else {
                    continue;
                };
                match request.answer(&secret) {
                    Answer::Awaited => continue,
                    Answer::Followed => tell(&secret, &result(request, &secret))?,
                    Answer::Refused(cause) => {
                        failures.push(format!("Secret {} did not follow: {cause}", secret.key))
                    }
                }
                awaited.remove(&secret.key);
                deadline = Instant::now() + self.timeout;
            }
            if !awaited.is_empty() {
                progress.reach(total - awaited.len());
                // A long list must leave the API server time for the operator's writes.
                sleep(POLL.max(began.elapsed())).await;
            }
        }
        let waited = humantime::format_duration(self.timeout);
        failures.extend(awaited.keys().map(|key| {
            format!("Secret {key} has not followed within {waited}; the annotation stands, so try kvtls status -n {}", key.namespace())
        }));
        Ok(())
    }
}

/// Returns the requests that were stored. One Secret that may not be patched stops no other.
async fn annotate(
    cluster: &Cluster,
    requests: Vec<(&VaultSecret, Request)>,
    failures: &mut Vec<String>,
) -> BTreeMap<Key, Request> {
    let mut progress = Progress::new("are annotated", requests.len());
    let patch = async |(secret, request): (&VaultSecret, Request)| {
        let (key, value) = request.annotation();
        let patch = json!({"metadata": {"uid": secret.uid, "annotations": {key: value}}});
        let result = cluster
            .write::<Receipt>(ApiType::Secret, &secret.key, Write::MergeMetadata(patch))
            .await;
        (secret.key.clone(), request, result)
    };
    let mut results = stream::iter(requests).map(patch).buffered(CONCURRENCY);
    let mut asked = BTreeMap::new();
    while let Some((key, request, result)) = results.next().await {
        match result {
            Ok(_) => _ = asked.insert(key, request),
            Err(error) => failures.push(format!("Secret {key} could not be patched: {error}")),
        }
        progress.reach(asked.len());
    }
    asked
}

fn tell(secret: &VaultSecret, what: &str) -> Result<(), Failure> {
    output::print_line(&format!("Secret {} {what}", secret.key))
}

fn present(secret: &VaultSecret) -> &str {
    secret
        .versions
        .present
        .as_deref()
        .map_or("unknown", abbreviated)
}

fn intention(request: &Request, secret: &VaultSecret) -> String {
    let what = match request {
        Request::Pin(version) => format!("be pinned to {}", abbreviated(version)),
        Request::Unpin => "rotate again".to_owned(),
        Request::Approve(version) => format!("get {}", abbreviated(version)),
    };
    format!("holds version {}, and would {what}", present(secret))
}

fn result(request: &Request, secret: &VaultSecret) -> String {
    let present = present(secret);
    match (request, secret.cause()) {
        (Request::Pin(_), _) => format!("is pinned to version {present}"),
        (Request::Approve(_), _) => format!("holds the approved version {present}"),
        (Request::Unpin, None) => format!("is no longer pinned, and holds version {present}"),
        (Request::Unpin, Some(cause)) => {
            format!("is no longer pinned, but stays on version {present}: {cause}")
        }
    }
}
