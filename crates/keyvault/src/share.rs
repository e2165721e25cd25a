//! A semaphore whose permits are shared out among tenants, and not in the order of asking.

use std::sync::Arc;

use kvtls_core::turns::Turns;
use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Clone)]
pub struct Share(Arc<Mutex<Turns<oneshot::Sender<Permit>>>>);

pub struct Permit {
    share: Share,
    tenant: Arc<str>,
}

impl Share {
    pub fn new(total: usize, each: usize) -> Self {
        Self(Arc::new(Mutex::new(Turns::new(total, each))))
    }

    pub async fn acquire(&self, tenant: &str) -> Permit {
        let (sender, receiver) = oneshot::channel();
        self.0.lock().push(tenant, sender);
        self.hand_out();
        receiver
            .await
            .expect("a waiter stays in the queue until it has a permit")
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
                    share: self.clone(),
                    tenant,
                }));
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.share.0.lock().finish(&self.tenant);
        self.share.hand_out();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn those_who_give_up_keep_no_permit() {
        let share = Share::new(2, 1);
        let held = share.acquire("a").now_or_never();
        assert!((0..100_000).all(|_| share.acquire("a").now_or_never().is_none()));
        assert!(share.acquire("b").now_or_never().is_some());
        drop(held);
        assert!(share.acquire("a").now_or_never().is_some());
    }
}
