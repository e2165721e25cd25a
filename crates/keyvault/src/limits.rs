//! What the reads of all vaults share. Each part is bounded as a whole.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::fair_semaphore::FairSemaphore;

pub(super) struct Limits {
    /// Reads under way, each of which has a connection.
    pub reads: FairSemaphore,
    /// Threads that open values. A PFX can take a second, and a start must not take every core.
    pub openings: FairSemaphore,
    /// Vaults whose idle connections are kept. The HTTP client can limit those only for each host.
    /// The first to be used get these, and a read of any other costs a handshake.
    pub pools: Arc<Semaphore>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            reads: FairSemaphore::new(128, 48),
            openings: FairSemaphore::new(3, 1),
            pools: Arc::new(Semaphore::new(16)),
        }
    }
}
