//! `--probe`: shakes hands with the proxies in the background, and wakes an object when what they serve has changed.
//!
//! Only the addresses of the flag are dialled. A tenant's host is no more than a name in the handshake.

mod schedule;

use std::{
    collections::HashMap,
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use jiff::Timestamp;
use kvtls_core::{
    api::{Kind, ObjectId},
    decide::{
        ProbeResult,
        probe::handshakes::{self, UnexpectedCertificate},
    },
    kinds::Object,
    plan::{Plan, Proxy},
    problem::ServedInstead,
    settings::Probe,
};
use kvtls_io::handshake::{self, HandshakeError};
use kvtls_x509::{CertInfo, Chain, Usage};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout_at},
};

use crate::{Context, hosts, queue::Priority};
use schedule::{Finding, Outcome, Schedule, Subject, Turn};

/// 20 handshakes a second.
const SPACING: Duration = Duration::from_millis(50);
const RESOLVE_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Probes {
    schedule: Mutex<Schedule>,
    changed: Notify,
    /// By position in `--probe`.
    addresses: Mutex<HashMap<usize, Vec<SocketAddr>>>,
    pace: tokio::sync::Mutex<()>,
}

impl Probes {
    /// Has each host probed that the spec serves from one of our Secrets.
    pub(crate) fn follow(&self, object: &Object, plan: &Plan, ctx: &Context) {
        let probes = &ctx.settings().probe;
        let endpoints = endpoints_for(object, plan, probes);
        if endpoints.is_empty() || plan.slots.is_empty() {
            return self.forget(&object.id);
        }
        let targets = handshakes::targets(object, plan);
        let mut by_port = HashMap::<_, Vec<_>>::new();
        for index in endpoints {
            let port = probes[index].address.port.and_then(|port| {
                handshakes::port_behind(targets.iter().map(|target| target.place), port)
            });
            by_port.entry(port).or_default().push(index);
        }
        let mut subjects = Vec::new();
        for of_secret in targets.chunk_by(|one, other| one.slot.secret == other.slot.secret) {
            let secret = object.id.key.sibling(&of_secret[0].slot.secret);
            let Some(expected) = ctx
                .caches
                .secrets
                .get(&secret)
                .and_then(|secret| secret.chain.clone())
            else {
                continue;
            };
            let names = expected.names();
            subjects.extend(of_secret.iter().filter_map(|target| {
                Some(Subject {
                    name: handshakes::name_to_ask(target.place, &names).map(Arc::from),
                    endpoints: by_port.get(&Some(target.place.port()))?.as_slice().into(),
                    proxy: Proxy::of(object, plan),
                    secret: secret.clone(),
                    expected: expected.clone(),
                })
            }));
        }
        if self
            .schedule
            .lock()
            .set(&object.id, subjects, Instant::now())
        {
            self.changed.notify_one();
        }
    }

    pub(crate) fn forget(&self, id: &ObjectId) {
        self.schedule.lock().forget(id);
    }

    pub(crate) fn result(&self, id: &ObjectId) -> ProbeResult {
        self.schedule.lock().result(id)
    }

    pub(crate) fn counts(&self) -> [(&'static str, usize); 3] {
        let schedule = self.schedule.lock();
        [
            ("served", Outcome::Served),
            ("different", Outcome::Different),
            ("unreachable", Outcome::Unreachable),
        ]
        .map(|(result, outcome)| (result, schedule.count(outcome)))
    }

    async fn next_turn(&self) -> Turn {
        loop {
            let next = self.schedule.lock().next(Instant::now());
            match next {
                Ok(turn) => return turn,
                Err(Some(due)) => _ = timeout_at(due.into(), self.changed.notified()).await,
                Err(None) => self.changed.notified().await,
            }
        }
    }

    async fn wait_for_the_pace(&self) {
        let _turn = self.pace.lock().await;
        sleep(SPACING).await;
    }
}

/// Those of its own Gateway if there are any, else those of its class.
fn endpoints_for(object: &Object, plan: &Plan, probes: &[Probe]) -> Vec<usize> {
    let named = |target: Option<&str>| -> Vec<_> {
        (0..probes.len())
            .filter(|index| Some(probes[*index].target.as_str()) == target)
            .collect()
    };
    let gateway = object
        .parent()
        .or((object.id.kind == Kind::Gateway).then(|| object.id.clone()));
    match named(gateway.as_ref().map(|gateway| gateway.key.as_str())) {
        own if own.is_empty() => named(plan.class.name.as_deref()),
        own => own,
    }
}

pub(crate) async fn run(ctx: &Arc<Context>) -> Infallible {
    let resolvers = (0..ctx.settings().probe.len()).map(|index| keep_resolved(index, ctx));
    tokio::join!(dispatch(ctx), join_all(resolvers)).0
}

async fn keep_resolved(index: usize, ctx: &Context) -> Infallible {
    let address = &ctx.settings().probe[index].address;
    let mut has_failed = false;
    loop {
        let found = handshake::resolve(address, 0).await;
        if let Err(error) = &found
            && !has_failed
        {
            tracing::warn!("the --probe address {address} {error}");
        }
        has_failed = found.is_err();
        ctx.probes
            .addresses
            .lock()
            .insert(index, found.unwrap_or_default());
        sleep(RESOLVE_EVERY).await;
    }
}

/// Each handshake is a task of its own, so an address that hangs delays no other.
async fn dispatch(ctx: &Arc<Context>) -> Infallible {
    let probes = &ctx.probes;
    loop {
        probes.wait_for_the_pace().await;
        let turn = probes.next_turn().await;
        let mut addresses = Vec::new();
        for index in turn.subject.endpoints.iter() {
            addresses.extend(probes.addresses.lock().get(index).into_iter().flatten());
        }
        let mut answers = Vec::new();
        for (number, address) in addresses.into_iter().enumerate() {
            if number > 0 {
                probes.wait_for_the_pace().await;
            }
            let name = turn.subject.name.clone();
            answers.push(tokio::spawn(async move {
                (address, handshake::chain_at(address, name.as_deref()).await)
            }));
        }
        let ctx = ctx.clone();
        tokio::spawn(async move {
            let answers = join_all(answers).await.into_iter().flatten().collect();
            conclude(turn, answers, &ctx).await;
        });
    }
}

async fn conclude(
    mut turn: Turn,
    answers: Vec<(SocketAddr, Result<Chain, HandshakeError>)>,
    ctx: &Context,
) {
    let interval = ctx.settings().poll_interval;
    let is_unreachable = answers.is_empty() || answers.iter().any(|(_, answer)| answer.is_err());
    let served = answers
        .into_iter()
        .filter_map(|(address, answer)| Some((address, answer.ok()?)));
    let others: Vec<_> = served
        .filter(|(_, chain)| !chain.has_same_leaf(&turn.subject.expected))
        .collect();
    let differing: Vec<_> = others.iter().map(|(address, _)| *address).collect();
    let confirmed = turn.streak.note(&differing, interval, Instant::now());
    let outcome = match (differing.is_empty(), is_unreachable) {
        (false, _) => Outcome::Different,
        (true, true) => Outcome::Unreachable,
        (true, false) => Outcome::Served,
    };
    let mut unexpected = None;
    if let Some((address, chain)) = others
        .into_iter()
        .find(|(address, _)| Some(*address) == confirmed)
    {
        unexpected = Some((address, identify(&turn, address, chain.into(), ctx).await).into());
    }
    let id = turn.id.clone();
    let is_news = ctx.probes.schedule.lock().record(
        turn,
        Finding {
            outcome,
            unexpected,
        },
        Instant::now() + interval,
    );
    ctx.probes.changed.notify_one();
    if is_news {
        ctx.queue.wake([id], Priority::Bulk);
    }
}

async fn identify(
    turn: &Turn,
    address: SocketAddr,
    chain: Arc<Chain>,
    ctx: &Context,
) -> ServedInstead {
    let info = ctx
        .chain_checker
        .check(&turn.id, &chain, Usage::Server, Timestamp::now())
        .await;
    let mut holder = None;
    if let Some(proxy) = turn.subject.proxy {
        let names = handshakes::names_to_search(turn.subject.name.as_deref(), &info);
        let holds_it = |_: &_, theirs: &CertInfo| theirs.has_same_leaf(&info);
        holder = hosts::find_neighbour(&turn.id, proxy, &names, holds_it, ctx)
            .await
            .unwrap_or_default();
    }
    ctx.probes.wait_for_the_pace().await;
    let secret = ctx.caches.secrets.get(&turn.subject.secret);
    let unexpected = UnexpectedCertificate {
        info: &info,
        history: &secret
            .map(|secret| secret.versions.history.clone())
            .unwrap_or_default(),
        holder: holder.as_ref().map(|holder| &holder.id),
        is_default: handshake::is_the_default_at(address, &chain).await,
    };
    unexpected.identify()
}
