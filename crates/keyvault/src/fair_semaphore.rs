//! A semaphore that gives each tenant a fair part of its permits, whatever the order of asking.

use std::sync::Arc;

use kvtls_core::fair_queue::FairQueue;
use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Clone)]
pub struct FairSemaphore(Arc<Mutex<FairQueue<oneshot::Sender<Permit>>>>);

pub struct Permit {
    semaphore: FairSemaphore,
    tenant: Arc<str>,
}

impl FairSemaphore {
    pub fn new(total: usize, each: usize) -> Self {
        Self(Arc::new(Mutex::new(FairQueue::new(total, each))))
    }

    pub async fn acquire(&self, tenant: &str) -> Permit {
        let (sender, receiver) = oneshot::channel();
        self.0.lock().push(tenant, sender);
        self.hand_out();
        receiver
            .await
            .expect("a waiter stays in the queue until it has a permit")
    }

    pub fn set_total(&self, total: usize) {
        self.0.lock().set_total(total);
        self.hand_out();
    }

    pub fn waiting(&self) -> usize {
        self.0.lock().waiting()
    }

    /// How many permits the tenant has and waits for.
    pub fn load_of(&self, tenant: &str) -> usize {
        self.0.lock().load_of(tenant)
    }

    fn hand_out(&self) {
        loop {
            let Some((tenant, waiter)) = self.0.lock().start_next(|_| true) else {
                return;
            };
            // Thousands may have given up, and a permit that is dropped would come back here for each.
            if waiter.is_closed() {
                self.0.lock().finish(&tenant);
            } else {
                drop(waiter.send(Permit {
                    semaphore: self.clone(),
                    tenant,
                }));
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.semaphore.0.lock().finish(&self.tenant);
        self.semaphore.hand_out();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn those_who_give_up_keep_no_permit() {
        let semaphore = FairSemaphore::new(2, 1);
        let held = semaphore.acquire("a").now_or_never();
        assert!((0..100_000).all(|_| semaphore.acquire("a").now_or_never().is_none()));
        assert!(semaphore.acquire("b").now_or_never().is_some());
        drop(held);
        assert!(semaphore.acquire("a").now_or_never().is_some());
    }
}
