//! Annotates Secrets, waits for the operator to follow, and says what became of each.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use kvtls_core::{
    health::Verdict,
    key::Key,
    resources::ApiType,
    rollout::{
        Command,
        steps::{Request, Step, abbreviated},
    },
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    request::{self, Answer},
    selection::Selection,
};
use crate::cli::progress::Progress;
use crate::{
    cli::{
        Failure,
        inventory::{VaultSecret, View},
        output,
    },
    cluster::{Receipt, Write},
};

const CONCURRENCY: usize = 16;
const POLL: Duration = Duration::from_millis(250);

pub(super) struct FanOut<'a> {
    view: &'a View,
    selection: &'a Selection,
    command: &'a Command,
    timeout: Duration,
    is_dry_run: bool,
    total: usize,
    failures: usize,
    has_changed_any: bool,
}

impl<'a> FanOut<'a> {
    pub(super) fn new(
        view: &'a View,
        selection: &'a Selection,
        command: &'a Command,
        timeout: Duration,
        is_dry_run: bool,
    ) -> Self {
        Self {
            view,
            selection,
            command,
            timeout,
            is_dry_run,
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
    ) -> Result<(), Failure> {
        self.total += secrets.len();
        let mut requests = Vec::new();
        for (secret, step) in secrets.iter().zip(steps) {
            match step {
                Step::Ask(request) if self.is_dry_run => {
                    tell(secret, &intention(&request, secret))?
                }
                Step::Ask(request) => requests.push((secret, request)),
                Step::Needless(why) => tell(secret, why)?,
                Step::Impossible(why) => self.fail(&secret.key, &why),
            }
        }
        let asked = self.annotate(requests).await;
        self.has_changed_any |= !asked.is_empty();
        self.wait(asked).await
    }

    /// For Secrets that nothing looks after now. There is nothing to wait for.
    pub(super) async fn leave_word(&mut self, secrets: &[VaultSecret], steps: Vec<Step>) {
        let request = |(secret, step)| match step {
            Step::Ask(request) => Some((secret, request)),
            _ => None,
        };
        let requests: Vec<_> = secrets.iter().zip(steps).filter_map(request).collect();
        let failures = self.failures;
        for key in self.annotate(requests).await.keys() {
            output::remark(&format!(
                "Secret {key} has no owner now, and will follow once it has."
            ));
        }
        // One that cannot be patched has been named. It serves nobody, so that is no failure.
        self.failures = failures;
    }

    /// Names each object that is left Degraded. That is no failure: a pin is followed whatever it does to a host.
    pub(super) async fn finish(self) -> Result<(), Failure> {
        if self.has_changed_any {
            let mut told = BTreeSet::new();
            for secret in self.selection.secrets(self.view).await? {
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
            0 => Ok(()),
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

    /// Returns the requests that were stored. One Secret that may not be patched stops no other.
    async fn annotate(&mut self, requests: Vec<(&VaultSecret, Request)>) -> BTreeMap<Key, Request> {
        let mut progress = Progress::new("are annotated", requests.len());
        let (cluster, command) = (&self.view.cluster, self.command);
        let patch = async |(secret, request): (&VaultSecret, Request)| {
            let patch = json!({"metadata": {"uid": secret.uid, "annotations": request.annotations(command)}});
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
                Err(error) => self.fail(&key, &format!("could not be patched: {error}")),
            }
            progress.reach(asked.len());
        }
        asked
    }

    async fn wait(&mut self, mut awaited: BTreeMap<Key, Request>) -> Result<(), Failure> {
        let total = awaited.len();
        let mut progress = Progress::new("have followed", total);
        let mut deadline = Instant::now() + self.timeout;
        while !awaited.is_empty() && Instant::now() < deadline {
            let began = Instant::now();
            for secret in self.selection.candidates(self.view).await? {
                let Some(request) = awaited.get(&secret.key) else {
                    continue;
                };
                match request::answer(request, &secret) {
                    Answer::Awaited => continue,
                    Answer::Followed => tell(&secret, &result(request, &secret))?,
                    Answer::Refused(cause) => {
                        self.fail(&secret.key, &format!("did not follow: {cause}"))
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
        for key in awaited.keys() {
            self.fail(key, &format!("has not followed within {waited}; the annotation stands, so try kvtls status -n {}", key.namespace()));
        }
        Ok(())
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
