//! Starts every watch and Controller, and feeds the caches.

use std::{future::ready, pin::pin, sync::Arc};

use futures::StreamExt;
use kube::runtime::{Config, Controller, controller, reflector::store::Writer, watcher::Event};
use kvtls_core::{
    api::{ApiType, Kind, ObjectId},
    key::Key,
    kinds::Object,
};

use crate::{
    Context,
    cached::Cached,
    changes,
    objects::ControllerParts,
    queue::Priority,
    reconcile,
    server_state::ServerState,
    store::{Change, Store},
    watch::{Update, Watch, WatchEvent},
};

/// The queue is the real limit. This one only keeps a burst of timers from becoming as many tasks at once.
const CONCURRENCY: u16 = 192;

pub(crate) fn start(
    ctx: &Arc<Context>,
    server: &Arc<ServerState>,
    controllers: Vec<ControllerParts>,
) {
    for parts in controllers {
        control(ctx, server, parts);
    }
    let settings = ctx.settings();
    for namespace in settings.namespaces() {
        if settings.secret_sync {
            follow(
                ctx,
                server,
                namespace,
                |ctx| &ctx.caches.secrets,
                changes::wake_owners_and_borrowers,
            );
        }
        // A host override can name an issuer whatever the flags say.
        follow(
            ctx,
            server,
            namespace,
            |ctx| &ctx.caches.certificates,
            changes::wake_owners_and_rivals,
        );
        if settings.custom_resources {
            follow(
                ctx,
                server,
                namespace,
                |ctx| &ctx.caches.config_maps,
                changes::wake_owners,
            );
        }
        if settings.service_account_identities {
            follow(
                ctx,
                server,
                namespace,
                |ctx| &ctx.caches.accounts,
                changes::wake_users_of_account,
            );
        }
    }
    follow(
        ctx,
        server,
        "",
        |ctx| &ctx.caches.classes,
        changes::wake_ingresses,
    );

    let ctx = ctx.clone();
    let server = server.clone();
    tokio::spawn(async move {
        let wake_all = || {
            ctx.queue.wake(
                ctx.caches.objects.select(&Kind::ALL, |_| true),
                Priority::Urgent,
            )
        };
        tokio::join!(
            server.look_out_for_restores(),
            ctx.policy.follow(wake_all),
            ctx.chain_checker.bundle.follow(wake_all)
        )
    });
}

/// Runs the Controller for one kind in one namespace. It reconciles an object when its watch brings a change, when a
/// timer from an `Action` is due, and when the queue triggers it.
fn control(ctx: &Arc<Context>, server: &Arc<ServerState>, parts: ControllerParts) {
    let ControllerParts {
        kind,
        namespace,
        writer,
        triggers,
    } = parts;
    let store = writer.as_reader();
    let cached = writer.as_reader();
    let watch = Watch::new(
        server,
        ApiType::Managed(kind),
        &namespace,
        ctx.settings(),
        &ctx.readiness,
    );
    let events = watch.stream(move || {
        cached
            .state()
            .iter()
            .map(|object| object.id.key.clone())
            .collect()
    });
    let mut feed = StoreFeed {
        ctx: ctx.clone(),
        kind,
        namespace: namespace.clone(),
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

/// Gives kube's store the first list as a list, and each later one as what changed. It would otherwise hold every
/// object twice during a relist.
struct StoreFeed {
    ctx: Arc<Context>,
    kind: Kind,
    namespace: String,
    writer: Writer<Object>,
    has_listed: bool,
}

impl StoreFeed {
    /// Returns the object, if it is to be reconciled.
    fn apply(&mut self, event: WatchEvent<Object>) -> Option<Object> {
        match event {
            WatchEvent::Update(update) => return self.update(update),
            _ if self.has_listed => {}
            // The store drops what a first list gave before it failed, so no later event would undo that here.
            WatchEvent::ListStarted => {
                self.ctx
                    .caches
                    .relations
                    .lock()
                    .forget(self.kind, &self.namespace);
                self.writer.apply_watcher_event(&Event::Init);
            }
            WatchEvent::ListEnded(_) => {
                self.has_listed = true;
                self.writer.apply_watcher_event(&Event::InitDone);
            }
        }
        None
    }

    fn update(
        &mut self,
        Update {
            key,
            value: new,
            is_listed,
            ..
        }: Update<Object>,
    ) -> Option<Object> {
        let id = ObjectId {
            kind: self.kind,
            key,
        };
        let old = self.ctx.caches.objects.get(&id);
        if old.as_ref().map(|old| &old.resource_version)
            == new.as_ref().map(|new| &new.resource_version)
        {
            return None;
        }
        let is_news = !old
            .as_ref()
            .zip(new.as_ref())
            .is_some_and(|(old, new)| new.is_no_news_since(old));
        if is_news {
            let priority = if is_listed {
                Priority::Bulk
            } else {
                Priority::Urgent
            };
            changes::on_object_change(&self.ctx, &id, old.as_deref(), new.as_deref(), priority);
        }
        // The first list triggers nothing, since a new leader wakes every object anyway.
        let event = match new.map(Arc::unwrap_or_clone) {
            Some(new) if self.has_listed => Event::Apply(new),
            Some(new) => Event::InitApply(new),
            None => Event::Delete(Arc::unwrap_or_clone(old?)),
        };
        self.writer.apply_watcher_event(&event);
        match event {
            Event::Apply(object) if is_news => Some(object),
            _ => None,
        }
    }
}

/// Keeps a store in step with one namespace. kube's `owns` and `watches` cannot do this: each would open a watch of
/// its own for every Controller, and neither keeps what it has seen.
fn follow<T: Cached>(
    ctx: &Arc<Context>,
    server: &Arc<ServerState>,
    namespace: &str,
    store: fn(&Context) -> &Store<T>,
    on_change: fn(&Context, Change<T>),
) {
    let watch = Watch::new(
        server,
        T::API_TYPE,
        namespace,
        ctx.settings(),
        &ctx.readiness,
    );
    let cached = {
        let ctx = ctx.clone();
        let namespace = namespace.to_owned();
        move || store(&ctx).keys_in(&namespace)
    };
    let ctx = ctx.clone();
    let namespace = namespace.to_owned();
    tokio::spawn(async move {
        let mut events = pin!(watch.stream(cached));
        while let Some(event) = events.next().await {
            match event {
                WatchEvent::ListStarted => store(&ctx).set_out_of_step(&namespace),
                WatchEvent::Update(Update {
                    key,
                    revision,
                    value,
                    is_listed,
                }) => {
                    let value = match value {
                        Some(json) => Some(T::from_json(json, key.namespace()).await),
                        None => None,
                    };
                    if let Some(change) = store(&ctx).apply(Update {
                        key,
                        revision,
                        value,
                        is_listed,
                    }) {
                        on_change(&ctx, change);
                    }
                }
                // cert-manager has come or gone, which changes what can be planned.
                WatchEvent::ListEnded(availability) => {
                    if store(&ctx).set_availability(&namespace, availability) != availability {
                        ctx.queue.wake(
                            ctx.caches.objects.select(&Kind::ALL, |_| true),
                            Priority::Urgent,
                        );
                    }
                }
            }
        }
    });
}
