//! Decides which reconciles may run now.
//!
//! kube's scheduler is first in, first out. Bulk work (a start, a relist, the rotation of a shared certificate, a date
//! that thousands of objects share) would put a user's change at the back of it. So each reconcile first asks here for
//! a permit in its lane. One that gets none returns at once, waits here, and is triggered again when its turn comes.
//!
//! Within a lane, namespaces take turns. A reconcile that is stuck, as behind a webhook that times out, is marked so:
//! it then counts against its namespace alone.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use kvtls_core::{api::ObjectId, fair_queue::FairQueue};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// More concurrent writes add little to the API server's throughput, and each costs a connection.
const MAX_ACTIVE: usize = 16;
/// How many bulk reconciles may run during a user's change, and just after it, since changes come in bursts. Its
/// writes then find short queues in the API server.
const DURING_A_CHANGE: usize = 4;
const AFTER_A_CHANGE: usize = 10;
const BURST: Duration = Duration::from_secs(5);
/// For each lane, with those that are stuck.
const LIMIT: usize = 64;
/// More objects than this, woken by one cause, are bulk work.
const FEW: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Priority {
    Urgent,
    Bulk,
}

pub(crate) struct ReconcileQueue {
    /// Asks the object's Controller for a reconcile. Returns whether it has one.
    trigger: Box<dyn Fn(&ObjectId) -> bool + Send + Sync>,
    state: Mutex<State>,
    /// A namespace has no more bulk work waiting.
    pub caught_up: Notify,
}

/// The right to run in a lane, for as long as a reconcile runs.
pub(crate) struct Permit {
    queue: Arc<ReconcileQueue>,
    id: ObjectId,
    lane: Priority,
    is_stuck: bool,
    pub priority: Priority,
}

#[derive(Default)]
struct State {
    is_open: bool,
    /// When a user's change last led to a write.
    last_change: Option<Instant>,
    urgent: Lane,
    bulk: Lane,
    /// Those whose next reconcile is urgent, though it is the Controller that will start it.
    expedited: HashSet<ObjectId>,
    /// Those that have been given a permit and triggered, and have yet to start.
    called: HashMap<ObjectId, Priority>,
    /// Those that are running, each with the lane in which its turn has come again meanwhile.
    running: HashMap<ObjectId, Option<Priority>>,
}

struct Lane {
    waiting: FairQueue<ObjectId>,
    queued: HashSet<ObjectId>,
    /// The permits that are not stuck.
    active: usize,
}

impl ReconcileQueue {
    pub(crate) fn new(trigger: impl Fn(&ObjectId) -> bool + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            trigger: Box::new(trigger),
            state: Mutex::default(),
            caught_up: Notify::new(),
        })
    }

    /// Until now nothing was let in: a standby does nothing, and a new leader wakes everything.
    pub(crate) fn open(&self) {
        self.state.lock().is_open = true;
    }

    pub(crate) fn is_open(&self) -> bool {
        self.state.lock().is_open
    }

    /// The one way to have objects reconciled for a cause that their Controllers cannot see. Many are bulk work, whatever
    /// the cause.
    pub(crate) fn wake(&self, ids: impl IntoIterator<Item = ObjectId>, priority: Priority) {
        if !self.is_open() {
            return;
        }
        let ids = Vec::from_iter(ids);
        let priority = if ids.len() <= FEW {
            priority
        } else {
            Priority::Bulk
        };
        let mut state = self.state.lock();
        for id in ids {
            state.lane(priority).enqueue(id);
        }
        self.call_next(&mut state);
    }

    /// For a reconcile that the object's Controller is about to start by itself.
    pub(crate) fn expedite(&self, id: &ObjectId) {
        let mut state = self.state.lock();
        if state.is_open {
            state.expedited.insert(id.clone());
        }
    }

    /// `None` when the object has to wait, or this replica does not lead.
    pub(crate) fn enter(self: &Arc<Self>, id: &ObjectId) -> Option<Permit> {
        let mut state = self.state.lock();
        if !state.is_open {
            return None;
        }
        let priority = if state.expedited.remove(id) {
            Priority::Urgent
        } else {
            Priority::Bulk
        };
        let lane = match state.called.remove(id) {
            Some(lane) => lane,
            None if state.has_room(priority)
                && state
                    .lane(priority)
                    .waiting
                    .start_at_once(id.key.namespace()) =>
            {
                state.lane(priority).active += 1;
                priority
            }
            None => {
                state.lane(priority).enqueue(id.clone());
                return None;
            }
        };
        state.running.insert(id.clone(), None);
        Some(Permit {
            queue: self.clone(),
            id: id.clone(),
            lane,
            is_stuck: false,
            priority: if lane == Priority::Urgent {
                lane
            } else {
                priority
            },
        })
    }

    /// The object has gone, and will not take up a permit that it was given.
    pub(crate) fn forget(&self, id: &ObjectId) {
        let mut state = self.state.lock();
        state.expedited.remove(id);
        if let Some(lane) = state.called.remove(id) {
            state.lane(lane).active -= 1;
            state.lane(lane).waiting.finish(id.key.namespace());
            self.call_next(&mut state);
        }
    }

    pub(crate) fn has_backlog(&self, namespace: &str) -> bool {
        self.state.lock().bulk.waiting.waiting_of(namespace) > 0
    }

    fn call_next(&self, state: &mut State) {
        for lane in [Priority::Urgent, Priority::Bulk] {
            while state.has_room(lane)
                && let Some((namespace, id)) = state.lane(lane).dequeue()
            {
                if lane == Priority::Bulk && state.bulk.waiting.waiting_of(&namespace) == 0 {
                    self.caught_up.notify_one();
                }
                // Its Controller would not start it yet, and its permit would lie idle for as long as it is stuck.
                if let Some(again) = state.running.get_mut(&id) {
                    *again = again
                        .filter(|lane| *lane == Priority::Urgent)
                        .or(Some(lane));
                } else if !state.called.contains_key(&id) && (self.trigger)(&id) {
                    state.lane(lane).active += 1;
                    state.called.insert(id, lane);
                    continue;
                }
                state.lane(lane).waiting.finish(&namespace);
            }
        }
    }
}

impl Permit {
    /// Our own patches come back as urgent too, but their reconciles have nothing to write.
    pub(crate) fn note_a_write(&self) {
        if self.priority == Priority::Urgent {
            self.queue.state.lock().last_change = Some(Instant::now());
        }
    }

    pub(crate) fn mark_stuck(&mut self) {
        let mut state = self.queue.state.lock();
        if !std::mem::replace(&mut self.is_stuck, true) {
            state.lane(self.lane).active -= 1;
        }
        self.queue.call_next(&mut state);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.lane(self.lane).active -= usize::from(!self.is_stuck);
        state
            .lane(self.lane)
            .waiting
            .finish(self.id.key.namespace());
        if let Some(Some(again)) = state.running.remove(&self.id) {
            state.lane(again).enqueue(self.id.clone());
        }
        self.queue.call_next(&mut state);
    }
}

impl State {
    fn lane(&mut self, priority: Priority) -> &mut Lane {
        match priority {
            Priority::Urgent => &mut self.urgent,
            Priority::Bulk => &mut self.bulk,
        }
    }

    fn has_room(&self, lane: Priority) -> bool {
        match lane {
            Priority::Urgent => self.urgent.active < MAX_ACTIVE,
            Priority::Bulk if self.urgent.active > 0 => self.bulk.active < DURING_A_CHANGE,
            Priority::Bulk if self.last_change.is_some_and(|at| at.elapsed() < BURST) => {
                self.bulk.active < AFTER_A_CHANGE
            }
            Priority::Bulk => self.bulk.active < MAX_ACTIVE,
        }
    }
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            waiting: FairQueue::new(LIMIT, MAX_ACTIVE),
            queued: HashSet::new(),
            active: 0,
        }
    }
}

impl Lane {
    fn enqueue(&mut self, id: ObjectId) {
        if self.queued.insert(id.clone()) {
            self.waiting.push(id.key.namespace(), id.clone());
        }
    }

    fn dequeue(&mut self) -> Option<(Arc<str>, ObjectId)> {
        let (namespace, id) = self.waiting.start_next(|_| true)?;
        self.queued.remove(&id);
        if self.queued.is_empty() {
            self.queued.shrink_to(LIMIT);
        }
        Some((namespace, id))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, channel};

    use kvtls_core::{api::Kind, key::Key};

    use super::*;

    fn id(number: usize) -> ObjectId {
        ObjectId {
            kind: Kind::Ingress,
            key: Key::new("shop", &number.to_string()),
        }
    }

    fn queue() -> (Arc<ReconcileQueue>, Receiver<ObjectId>) {
        let (sender, triggered) = channel();
        (
            ReconcileQueue::new(move |id| sender.send(id.clone()).is_ok()),
            triggered,
        )
    }

    #[test]
    fn a_standby_lets_nothing_in() {
        let (queue, triggered) = queue();
        queue.wake([id(0)], Priority::Urgent);
        assert!(triggered.try_recv().is_err() && queue.enter(&id(0)).is_none());
    }

    #[test]
    fn a_change_passes_all_bulk_work_that_has_no_permit() {
        let (queue, triggered) = queue();
        let triggered = || triggered.try_iter().collect::<Vec<_>>();
        queue.open();
        queue.wake((0..1000).map(id), Priority::Urgent);
        queue.wake([id(5000)], Priority::Urgent);
        assert_eq!(
            triggered(),
            (0..MAX_ACTIVE).chain([5000]).map(id).collect::<Vec<_>>()
        );

        queue.expedite(&id(900));
        assert_eq!(
            queue.enter(&id(900)).map(|permit| permit.priority),
            Some(Priority::Urgent)
        );
        assert!(queue.enter(&id(6000)).is_none(), "a timer is bulk work");
        drop(queue.enter(&id(3)));
        queue.forget(&id(4));
        assert_eq!(triggered(), [], "bulk work narrows for a change");
        drop(queue.enter(&id(5000)));
        assert_eq!(triggered(), [id(MAX_ACTIVE), id(MAX_ACTIVE + 1)]);
    }

    #[test]
    fn bulk_work_stays_narrow_after_a_change_that_wrote() {
        let (queue, triggered) = queue();
        queue.open();
        queue.expedite(&id(5000));
        queue.enter(&id(5000)).unwrap().note_a_write();
        queue.wake((0..1000).map(id), Priority::Urgent);
        assert_eq!(triggered.try_iter().count(), AFTER_A_CHANGE);
    }

    #[test]
    fn a_namespace_that_is_stuck_leaves_the_lane_to_the_others() {
        let (queue, triggered) = queue();
        queue.open();
        queue.wake((0..1000).map(id), Priority::Urgent);
        let mut stuck: Vec<_> = triggered
            .try_iter()
            .filter_map(|id| queue.enter(&id))
            .collect();
        let other = |number: usize| ObjectId {
            key: Key::new("blog", &number.to_string()),
            ..id(0)
        };
        queue.wake((0..10).map(other), Priority::Urgent);
        queue.wake([id(0)], Priority::Urgent);
        stuck.iter_mut().for_each(Permit::mark_stuck);
        assert_eq!(
            Vec::from_iter(triggered.try_iter()),
            Vec::from_iter((0..10).map(other))
        );
        drop(stuck.swap_remove(0));
        assert_eq!(triggered.try_recv(), Ok(id(0)));
    }

    #[test]
    fn whatever_the_order_each_wake_gets_a_reconcile_and_no_permit_is_lost() {
        for seed in 0..50 {
            let (queue, triggered) = queue();
            queue.open();
            let mut random = fastrand::Rng::with_seed(seed);
            let mut running = Vec::new();
            let mut owed = HashSet::new();
            let start = |id: ObjectId, running: &mut Vec<Permit>, owed: &mut HashSet<ObjectId>| {
                // A Controller runs one reconcile of an object at a time.
                running.retain(|permit| permit.id != id);
                match queue.enter(&id) {
                    Some(permit) => (running.push(permit), owed.remove(&id)).0,
                    None => _ = owed.insert(id),
                }
            };
            for _ in 0..2000 {
                let id = id(random.usize(..200));
                match random.usize(..8) {
                    0..=2 => {
                        owed.insert(id.clone());
                        queue.wake(
                            [id],
                            if random.bool() {
                                Priority::Urgent
                            } else {
                                Priority::Bulk
                            },
                        );
                    }
                    3 => start(id, &mut running, &mut owed),
                    4 if random.bool() => queue.expedite(&id),
                    4 => running.iter_mut().take(9).for_each(Permit::mark_stuck),
                    5 if !running.is_empty() => {
                        drop(running.swap_remove(random.usize(..running.len())))
                    }
                    _ => triggered
                        .try_iter()
                        .take(1)
                        .for_each(|id| start(id, &mut running, &mut owed)),
                }
                assert!(running.len() <= 2 * LIMIT);
            }
            running.clear();
            while let Ok(id) = triggered.try_recv() {
                start(id, &mut running, &mut owed);
                running.clear();
            }
            let state = queue.state.lock();
            assert_eq!(
                (
                    owed.len(),
                    state.urgent.active,
                    state.bulk.waiting.load_of("shop")
                ),
                (0, 0, 0),
                "seed {seed}"
            );
        }
    }
}
