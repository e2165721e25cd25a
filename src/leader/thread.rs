//! The election has a thread and connections of its own, so that no burst of reconciles can make a renewal late.
//!
//! Should the main thread hang, the liveness probe ends the process, and with it the renewals.

use std::{io, sync::Arc, thread};

use kvtls_io::cluster::Cluster;
use tokio::sync::oneshot;

use super::{Election, lease::ClusterLease};
use crate::Context;

pub(crate) struct Candidacy {
    /// It is closed without a value if the thread ends first.
    won: oneshot::Receiver<()>,
    /// It is closed when the thread ends.
    ended: oneshot::Receiver<()>,
    stop: oneshot::Sender<()>,
}

impl Candidacy {
    /// It stands for election once the caches are ready.
    pub(crate) fn start(ctx: Arc<Context>, config: kube::Config) -> io::Result<Self> {
        let (win, won) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        thread::Builder::new()
            .name("lease".to_owned())
            .spawn(move || {
                runtime.block_on(run(&ctx, config, win, stopped));
                drop(end);
            })?;
        Ok(Self { won, ended, stop })
    }

    /// Returns whether this replica leads now. It does not only if the thread has failed.
    pub(crate) async fn win(&mut self) -> bool {
        (&mut self.won).await.is_ok()
    }

    pub(crate) async fn lose(&mut self) {
        let _ = (&mut self.ended).await;
    }

    pub(crate) async fn resign(self) {
        drop(self.stop);
        let _ = self.ended.await;
    }
}

async fn run(
    ctx: &Context,
    config: kube::Config,
    win: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
) {
    let cluster = match Cluster::new(config) {
        Ok(cluster) => cluster,
        Err(error) => return tracing::error!("cannot make a client for the Lease: {error}"),
    };
    let (settings, writer) = (ctx.settings(), &ctx.writer);
    let mut election = Election::new(
        ClusterLease::new(cluster, settings),
        settings.lease_duration,
    );
    let campaign = async {
        ctx.readiness.wait().await;
        election
            .win(&writer.term, |attempt| {
                ctx.readiness.report("the Lease", attempt)
            })
            .await;
        let _ = win.send(());
        election.hold(&writer.term, &writer.pace).await;
    };
    tokio::select! {
        () = campaign => {}
        _ = stopped => election.resign().await,
    }
}
