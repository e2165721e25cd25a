//! Replicas on one Lease in memory, with a clock that jumps whenever everything waits.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use kvtls_core::key::Key;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
};

use super::*;

const DURATION: Duration = Duration::from_secs(15);

type Stored = watch::Sender<Option<Value>>;

#[derive(Clone, Copy, PartialEq)]
enum Network {
    Up,
    Silent,
    /// Writes arrive, and their replies do not.
    LosesReplies,
}

/// One replica's way to the Lease.
struct Link {
    key: Key,
    stored: Stored,
    network: Arc<Mutex<Network>>,
}

impl Link {
    async fn reach(&self) -> Result<(), ApiError> {
        if *self.network.lock() != Network::Silent {
            sleep(Duration::from_millis(10)).await;
            return Ok(());
        }
        sleep(DURATION / 4).await;
        Err(ApiError::Unreachable("no answer".to_owned()))
    }
}

impl LeaseStore for Link {
    fn key(&self) -> &Key {
        &self.key
    }

    async fn get(&self) -> Result<Option<Lease>, ApiError> {
        self.reach().await?;
        Ok(self
            .stored
            .borrow()
            .clone()
            .map(|lease| serde_json::from_value(lease).unwrap()))
    }

    async fn write(&self, patch: Lease) -> Result<Lease, ApiError> {
        self.reach().await?;
        let revision = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
        let patch = serde_json::to_value(patch).unwrap();
        let mut lease = match self.stored.borrow().clone() {
            None if revision(&patch).is_null() => patch,
            Some(mut lease) if revision(&patch) == revision(&lease) => {
                json_patch::merge(&mut lease, &patch);
                lease
            }
            _ => {
                return Err(ApiError::Answered {
                    code: 409,
                    message: "conflict".to_owned(),
                });
            }
        };
        lease["metadata"]["resourceVersion"] = fastrand::u64(1..).to_string().into();
        self.stored.send_replace(Some(lease.clone()));
        if *self.network.lock() == Network::LosesReplies {
            return Err(ApiError::Unreachable("reset".to_owned()));
        }
        Ok(serde_json::from_value(lease).unwrap())
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        let next =
            async |mut changes: watch::Receiver<_>| changes.changed().await.ok().zip(Some(changes));
        stream::unfold(self.stored.subscribe(), next).boxed()
    }
}

struct Replica {
    term: Arc<Term>,
    network: Arc<Mutex<Network>>,
    stop: Arc<Notify>,
    task: JoinHandle<()>,
}

impl Replica {
    fn start(stored: &Stored) -> Self {
        let (term, stop) = (Arc::<Term>::default(), Arc::<Notify>::default());
        let network = Arc::new(Mutex::new(Network::Up));
        term.end();
        let link = Link {
            key: Key::new("kvtls", "kvtls"),
            stored: stored.clone(),
            network: network.clone(),
        };
        let (its_term, stopped) = (term.clone(), stop.clone());
        let task = tokio::spawn(async move {
            let mut election = Election::new(link, DURATION);
            election.win(&its_term, |_| {}).await;
            let pace = Pace::default();
            tokio::select! {
                () = election.hold(&its_term, &pace) => return,
                () = stopped.notified() => its_term.end(),
            }
            election.resign().await;
        });
        Self {
            term,
            network,
            stop,
            task,
        }
    }

    fn may_write(&self) -> bool {
        !self.term.is_over()
    }

    fn set(&self, network: Network) {
        *self.network.lock() = network;
    }
}

/// A leader and a standby, just after a renewal.
async fn pair() -> (Replica, Replica, Stored) {
    let stored = Stored::default();
    let leader = Replica::start(&stored);
    time_until(|| leader.may_write()).await;
    let standby = Replica::start(&stored);
    sleep(4 * DURATION).await;
    stored.subscribe().changed().await.unwrap();
    assert!(leader.may_write() && !standby.may_write());
    (leader, standby, stored)
}

/// In whole seconds, to the nearest.
async fn time_until(is_done: impl Fn() -> bool) -> u64 {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < 10 * DURATION, "it never happens");
        sleep(Duration::from_millis(50)).await;
    }
    began.elapsed().as_secs_f64().round() as u64
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_resigns_is_replaced_at_once() {
    let (leader, standby, _) = pair().await;
    leader.stop.notify_one();
    assert_eq!(time_until(|| standby.may_write()).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_a_third_of_the_lease_before_it_is_replaced() {
    let (leader, standby, _) = pair().await;
    leader.set(Network::Silent);
    assert_eq!(time_until(|| !leader.may_write()).await, 10);
    assert_eq!(time_until(|| standby.may_write()).await, 5);
    assert!(leader.task.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_leader_outlasts_a_short_fault_and_a_deleted_lease() {
    for network in [Network::Silent, Network::LosesReplies, Network::Up] {
        let (leader, standby, stored) = pair().await;
        leader.set(network);
        if network == Network::Up {
            stored.send_replace(None);
        }
        sleep(DURATION / 3).await;
        leader.set(Network::Up);
        sleep(2 * DURATION).await;
        assert!(leader.may_write() && !standby.may_write());
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_the_network_does_there_are_never_two_writers() {
    let mut random = fastrand::Rng::with_seed(3);
    let stored = Stored::default();
    let mut replicas = [(); 3].map(|()| Replica::start(&stored));
    let mut deposed = 0;
    for _ in 0..20_000 {
        sleep(Duration::from_millis(random.u64(..500))).await;
        assert!(
            replicas
                .iter()
                .filter(|replica| replica.may_write())
                .count()
                <= 1
        );
        let replica = &mut replicas[random.usize(..3)];
        match random.u8(..100) {
            _ if replica.task.is_finished() => {
                deposed += 1;
                *replica = Replica::start(&stored);
            }
            0 | 1 => replica.set(Network::Silent),
            2 => replica.set(Network::LosesReplies),
            3..8 => replica.set(Network::Up),
            _ => {}
        }
    }
    assert!(deposed > 20, "{deposed}");
}
