//! kvtls keeps the TLS of Ingresses and Gateways filled from Azure Key Vault. This crate is the operator.
//!
//! ```text
//! watch -> plan -> observe -> decide the writes -> apply -> decide the rest -> commit
//! ```
//!
//! To read it, start at `controller.rs`, and go on to `reconcile.rs`. This file starts the watches, waits to lead, and
//! reconciles until it is told to stop. The crate offers a binary, not a library.

mod apply;
mod borrowers;
mod cached;
mod caches;
mod chain_checker;
mod changes;
mod commit;
mod context;
mod controller;
mod events;
mod examples;
mod feed;
mod hosts;
mod leader;
mod lending;
mod memory;
mod objects;
mod observe;
mod pace;
mod probe;
mod queue;
mod reconcile;
mod references;
mod relations;
mod resource;
mod rollout;
mod run;
mod server_state;
mod sharers;
mod store;
mod strays;
mod telemetry;
mod watch;
mod writer;

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use kvtls_io::cluster::{ApiError, Cluster};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use context::Context;
use kvtls_io::settings_file::{FileError, SettingsFile};
use leader::Candidacy;
pub use run::Run;
use server_state::ServerState;

use kvtls_core::plan::{AccessPolicy, Planner};
use kvtls_keyvault::SetupError;
use kvtls_x509::Trust;

/// How often every object is looked at again. Timers run on the monotonic clock and certificates on the wall clock, so
/// a long wait has to be taken in parts anyway.
const RESYNC: Duration = Duration::from_hours(6);

#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    #[error("cannot listen on --http-address {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Identity(#[from] SetupError),
    #[error(transparent)]
    Client(#[from] ApiError),
    #[error("cannot listen for signals: {0}")]
    Signals(#[from] io::Error),
    #[error("cannot start a thread for the Lease: {0}")]
    Thread(io::Error),
    #[error("could not renew the Lease in time, so another replica may be leading now")]
    Deposed,
}

/// The settings, with the files that they name.
pub(crate) struct Setup {
    pub planner: Planner,
    policy: SettingsFile<AccessPolicy>,
    ca_bundle: SettingsFile<Trust>,
}

impl Setup {
    pub(crate) fn open(planner: Planner) -> Result<Self, FileError> {
        let policy = SettingsFile::open(planner.settings.access_policy.as_deref())?;
        let ca_bundle = SettingsFile::open(planner.settings.ca_bundle.as_deref())?;
        Ok(Self {
            planner,
            policy,
            ca_bundle,
        })
    }
}

async fn operate(setup: Setup, config: kube::Config) -> Result<(), RunError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Each watch has a connection, and some runtimes start a container with a soft limit of 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("could not raise the limit on open files: {error}");
    }
    // Watches, writes and the Lease each have their own connections, so that none waits for or breaks with another.
    let connect = || Cluster::new(config.clone());
    let (ctx, controllers) = Context::new(setup, connect()?)?;
    let watching = Arc::new(ServerState::new(connect()?));
    let settings = ctx.settings();
    let address = settings.http_address;
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| RunError::Listen(address, error))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), address = %listener.local_addr()?, "started");
    tokio::spawn(telemetry::serve(listener, ctx.clone()));
    for parts in controllers {
        controller::start(&ctx, &watching, parts);
    }
    controller::watch_the_rest(&ctx, &watching);

    let elects = settings.leader_elect && !settings.dry_run;
    let mut candidacy = elects
        .then(|| Candidacy::start(ctx.clone(), config.clone()))
        .transpose()
        .map_err(RunError::Thread)?;

    let work = async {
        // A restart must not act on half a cache: a Secret that is not there yet would look deleted.
        ctx.readiness.wait().await;
        let Some(candidacy) = &mut candidacy else {
            match lead(&ctx, &watching.cluster).await {}
        };
        if candidacy.win().await {
            tokio::select! {
                () = candidacy.lose() => {}
                never = lead(&ctx, &watching.cluster) => match never {},
            }
        }
        RunError::Deposed
    };
    tokio::select! {
        error = work => return Err(error),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    ctx.writer.stop().await;
    if let Some(candidacy) = candidacy {
        candidacy.resign().await;
    }
    tracing::info!("stopped");
    Ok(())
}

/// The Controllers have been running all along, to keep the stores warm. This lets their reconciles in.
async fn lead(ctx: &Arc<Context>, watching: &Cluster) -> Infallible {
    hosts::index_all(ctx).await;
    if ctx.settings().secret_sync {
        ctx.rollout.load(ctx).await;
    }
    tracing::info!("reconciling");
    ctx.metrics.leader.set(1);
    ctx.queue.open();
    let resync = async {
        loop {
            ctx.wake_all(queue::Priority::Bulk);
            tokio::time::sleep(RESYNC).await;
        }
    };
    tokio::join!(
        ctx.events.send(&ctx.writer, &ctx.queue),
        resync,
        probe::run(ctx),
        ctx.rollout.keep_up_to_date(watching, ctx),
        strays::sweep(ctx),
        lending::sweep(ctx)
    )
    .0
}
