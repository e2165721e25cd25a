//! The Controller, and what it owns and watches. Read this first, and then `reconcile.rs`.

use std::{future::ready, sync::Arc};

use futures::StreamExt;
use kube::runtime::{Config, Controller, controller};
use kvtls_core::{
    api::{ApiType, ObjectId},
    key::Key,
};

use crate::{
    Context,
    changes::*,
    feed::{Related, StoreFeed},
    objects::ControllerParts,
    queue::Priority,
    reconcile,
    server_state::ServerState,
    watch::Watch,
};

/// The queue is the real limit. This one only keeps a burst of timers from becoming as many tasks at once.
const CONCURRENCY: u16 = 192;

/// Runs the Controller for one kind in one namespace. It reconciles an object when its watch brings a change, when a
/// timer from an `Action` is due, and when the queue triggers it.
pub(crate) fn start(ctx: &Arc<Context>, server: &Arc<ServerState>, parts: ControllerParts) {
    let ControllerParts {
        kind,
        namespace,
        writer,
        triggers,
    } = parts;
    let store = writer.as_reader();
    let cached = writer.as_reader();
    let watch = Watch::new(ctx, server, ApiType::Managed(kind), &namespace);
    let events = watch.stream(move || {
        cached
            .state()
            .iter()
            .map(|it| it.object.id.key.clone())
            .collect()
    });
    let mut feed = StoreFeed {
        ctx: ctx.clone(),
        kind,
        namespace,
        writer,
        has_listed: false,
    };
    let changes = events.filter_map(move |event| ready(feed.apply(event).map(Ok)));
    let results = Controller::for_stream_with(changes, store, kind)
        .with_config(Config::default().concurrency(CONCURRENCY))
        .reconcile_on(triggers)
        .run(reconcile::run, reconcile::error_policy, ctx.clone());

    let ctx = ctx.clone();
    tokio::spawn(results.for_each(move |result| {
        if let Err(controller::Error::ObjectNotFound(gone)) = result {
            let key = Key::new(gone.namespace.as_deref().unwrap_or_default(), &gone.name);
            ctx.queue.forget(&ObjectId { kind, key });
        }
        ready(())
    }));
}

/// What the Controllers own and depend on. A change to any of it reaches them as a trigger, through the queue.
pub(crate) fn watch_the_rest(ctx: &Arc<Context>, server: &Arc<ServerState>) {
    let settings = ctx.settings();
    let of = |namespace| Related {
        ctx,
        server,
        namespace,
    };
    of("").watch(|ctx| &ctx.caches.classes, wake_ingresses);
    for related in settings.namespaces().map(of) {
        // A host override can name an issuer whatever the flags say.
        related.watch(|ctx| &ctx.caches.certificates, wake_owners_and_rivals);
        if settings.secret_sync {
            related.watch(|ctx| &ctx.caches.secrets, wake_owners_and_borrowers);
        }
        if settings.custom_resources {
            related.watch(|ctx| &ctx.caches.config_maps, wake_owners);
        }
        if settings.service_account_identities {
            related.watch(|ctx| &ctx.caches.accounts, wake_users_of_account);
        }
    }

    let ctx = ctx.clone();
    let server = server.clone();
    tokio::spawn(async move {
        let wake_all = || ctx.wake_all(Priority::Urgent);
        tokio::join!(
            server.look_out_for_restores(),
            ctx.policy.follow(wake_all),
            ctx.chain_checker.bundle.follow(wake_all)
        )
    });
}
