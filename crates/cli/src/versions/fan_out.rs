//! Annotates Secrets, waits for the operator to follow, and says what became of each. What is not followed is taken back.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
    time::Duration,
};

use futures::{StreamExt, stream};
use kvtls_core::{
    api::ApiType,
    key::Key,
    rollout::steps::{self, Request, Step, abbreviated},
    stored::{Command, Verdict},
};
use kvtls_io::cluster::{Receipt, Write};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    commands::Change,
    request::{self, Answer},
};
use crate::{
    Exit, Failure,
    inventory::{VaultSecret, View},
    output::{self, progress::Progress},
};

const CONCURRENCY: usize = 16;
const POLL: Duration = Duration::from_millis(250);

pub(super) struct FanOut<'a> {
    view: &'a View,
    change: &'a Change,
    total: usize,
    failures: usize,
    has_changed_any: bool,
}

impl<'a> FanOut<'a> {
    pub(super) fn new(view: &'a View, change: &'a Change) -> Self {
        Self {
            view,
            change,
            total: 0,
            failures: 0,
            has_changed_any: false,
        }
    }

    /// There is one step for each Secret.
    pub(super) async fn ask(
        &mut self,
        secrets: &[VaultSecret],
        steps: Vec<Step>,
        command: &Command,
    ) -> Result<(), Failure> {
        self.total = secrets.len();
        let mut requests = BTreeMap::new();
        for (secret, step) in secrets.iter().zip(steps) {
            match step {
                Step::Ask(request) if self.change.dry_run => {
                    tell(secret, &intention(&request, secret))?
                }
                Step::Ask(request) => _ = requests.insert(&secret.key, request),
                Step::Needless(why) => tell(secret, why)?,
                Step::Impossible(_) => {}
            }
        }
        let wanted = |secret: &VaultSecret| {
            Some(
                json!({"uid": secret.uid, "annotations": requests.get(&secret.key)?.annotations(command)}),
            )
        };
        let asked = self.annotate(secrets, wanted, Write::MergeMetadata).await;
        let left = self
            .wait(asked, |secret| requests.get(&secret.key).cloned())
            .await?;
        if !left.is_empty() {
            let before = BTreeMap::from_iter(secrets.iter().map(|it| (&it.key, &it.versions)));
            // Someone else may have run a command since.
            let as_before = |secret: &VaultSecret| {
                let is_ours =
                    left.contains(&secret.key) && secret.versions.told_at() == Some(command.at);
                let annotations = steps::annotations_as_they_were(before.get(&secret.key)?);
                is_ours.then(|| json!({"resourceVersion": secret.resource_version, "annotations": annotations}))
            };
            let now = self.change.selection.candidates(self.view).await?;
            self.annotate(&now, as_before, Write::MergeMetadata).await;
        }
        Ok(())
    }

    /// Unless all can be asked, none is.
    pub(super) async fn require_the_rights(
        &mut self,
        secrets: &[VaultSecret],
        steps: &[Step],
    ) -> Result<(), Failure> {
        let mut to_ask = BTreeSet::new();
        for (secret, step) in secrets.iter().zip(steps) {
            match step {
                Step::Ask(_) if !self.change.dry_run => _ = to_ask.insert(&secret.key),
                Step::Impossible(why) => self.fail(&secret.key, why),
                _ => {}
            }
        }
        let nothing = |secret: &VaultSecret| to_ask.contains(&secret.key).then(|| json!({}));
        self.annotate(secrets, nothing, Write::TrialMergeMetadata)
            .await;
        match self.failures {
            0 => Ok(()),
            count => Err(Failure::other(format!(
                "nothing has changed, since {count} of {} Secrets cannot follow",
                secrets.len()
            ))),
        }
    }

    /// For a command with `-A`, which the operator takes to each Secret.
    pub(super) async fn watch(
        &mut self,
        secrets: &[VaultSecret],
        command: &Command,
    ) -> Result<(), Failure> {
        self.total = secrets.len();
        let mut awaited = BTreeSet::new();
        for secret in secrets {
            match request::exemption(secret) {
                Some(why) => tell(secret, why)?,
                None if self.change.dry_run => tell(
                    secret,
                    &intention(&request::forecast(command, secret), secret),
                )?,
                None => _ = awaited.insert(secret.key.clone()),
            }
        }
        let taken_up = |secret: &VaultSecret| request::taken_up(command, secret);
        self.wait(awaited, taken_up).await.map(drop)
    }

    /// Names each object that is left Degraded. That is no failure: a pin is followed whatever it does to a host.
    pub(super) async fn finish(self) -> Exit {
        if self.has_changed_any {
            let mut told = BTreeSet::new();
            for secret in self.change.selection.secrets(self.view).await? {
                let health = secret.report.as_ref().map(|report| &report.health);
                if let Some(health) = health.filter(|health| {
                    health.verdict == Verdict::Degraded && told.insert(secret.owner.clone())
                }) {
                    output::remark(&format!(
                        "{} is left Degraded: {}",
                        secret.owner, health.message
                    ));
                }
            }
        }
        match self.failures {
            0 => Ok(ExitCode::SUCCESS),
            count => Err(Failure::other(format!(
                "{count} of {} Secrets did not follow",
                self.total
            ))),
        }
    }

    fn fail(&mut self, secret: &Key, why: &str) {
        self.failures += 1;
        output::remark(&format!("Secret {secret} {why}"));
    }

    /// Returns those that were patched.
    async fn annotate(
        &mut self,
        secrets: &[VaultSecret],
        metadata: impl Fn(&VaultSecret) -> Option<Value>,
        write: fn(Value) -> Write,
    ) -> BTreeSet<Key> {
        let patches = secrets.iter().filter_map(|secret| {
            Some((&secret.key, write(json!({"metadata": metadata(secret)?}))))
        });
        let patches = Vec::from_iter(patches);
        let mut progress = Progress::new("are annotated", patches.len());
        let cluster = &self.view.cluster;
        let send = async |(key, write)| {
            (
                key,
                cluster.write::<Receipt>(ApiType::Secret, key, write).await,
            )
        };
        let mut results = stream::iter(patches).map(send).buffered(CONCURRENCY);
        let mut patched = BTreeSet::new();
        while let Some((key, result)) = results.next().await {
            match result {
                Ok(_) => _ = patched.insert(key.clone()),
                Err(error) => self.fail(key, &format!("could not be patched: {error}")),
            }
            progress.reach(patched.len());
        }
        patched
    }

    /// Returns those that have not followed. `request` says what a Secret is to do, once that is known.
    async fn wait(
        &mut self,
        mut awaited: BTreeSet<Key>,
        request: impl Fn(&VaultSecret) -> Option<Request>,
    ) -> Result<BTreeSet<Key>, Failure> {
        let total = awaited.len();
        self.has_changed_any = total > 0;
        let mut left = BTreeSet::new();
        let mut progress = Progress::new("have followed", total);
        let mut deadline = Instant::now() + self.change.timeout;
        while !awaited.is_empty() && Instant::now() < deadline {
            let began = Instant::now();
            for secret in self.change.selection.candidates(self.view).await? {
                let Some(request) = request(&secret).filter(|_| awaited.contains(&secret.key))
                else {
                    continue;
                };
                match request::answer(&request, &secret) {
                    Answer::Awaited => continue,
                    Answer::Followed => tell(&secret, &result(&request, &secret))?,
                    Answer::Refused(cause) => {
                        self.fail(&secret.key, &format!("did not follow: {cause}"));
                        left.insert(secret.key.clone());
                    }
                }
                awaited.remove(&secret.key);
                deadline = Instant::now() + self.change.timeout;
            }
            if !awaited.is_empty() {
                progress.reach(total - awaited.len());
                // A long list must leave the API server time for the operator's writes.
                sleep(POLL.max(began.elapsed())).await;
            }
        }
        let waited = humantime::format_duration(self.change.timeout);
        for key in &awaited {
            let namespace = key.namespace();
            self.fail(
                key,
                &format!("has not followed within {waited}; try kvtls status -n {namespace}"),
            );
        }
        Ok(&left | &awaited)
    }
}

fn tell(secret: &VaultSecret, what: &str) -> Result<(), Failure> {
    output::print_line(&format!("Secret {} {what}", secret.key))
}

fn present(secret: &VaultSecret) -> String {
    match (&secret.versions.present, &secret.versions.source) {
        (Some(present), _) => format!("version {}", abbreviated(present)),
        (None, None) => "the certificate that it was adopted with".to_owned(),
        (None, Some(_)) => "version unknown".to_owned(),
    }
}

fn intention(request: &Request, secret: &VaultSecret) -> String {
    let what = match request {
        Request::Pin(version) if version == kvtls_core::annotations::PIN_AS_ADOPTED => {
            "be pinned to that".to_owned()
        }
        Request::Pin(version) => format!("be pinned to {}", abbreviated(version)),
        Request::Unpin => "rotate again".to_owned(),
        Request::Approve(version) => format!("get {}", abbreviated(version)),
    };
    format!("holds {}, and would {what}", present(secret))
}

fn result(request: &Request, secret: &VaultSecret) -> String {
    let present = present(secret);
    match (request, secret.cause()) {
        (Request::Pin(_), _) => format!("is pinned to {present}"),
        (Request::Approve(_), _) => format!("holds the approved {present}"),
        (Request::Unpin, None) => format!("is no longer pinned, and holds {present}"),
        (Request::Unpin, Some(cause)) => {
            format!("is no longer pinned, but stays on {present}: {cause}")
        }
    }
}
