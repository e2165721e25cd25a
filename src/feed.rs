//! From the watches into the stores.

use std::{collections::HashSet, pin::pin, sync::Arc};

use futures::StreamExt;
use kube::runtime::{reflector::store::Writer, watcher::Event};
use kvtls_core::{
    api::{Kind, ObjectId},
    key::Key,
    kinds::Object,
};

use crate::{
    Context,
    cached::Cached,
    changes,
    queue::Priority,
    resource::Managed,
    server_state::ServerState,
    store::{Change, Store},
    watch::{Update, Watch, WatchEvent},
};

/// Gives kube's store the first list as a list, and each later one as what changed. It would otherwise hold every
/// object twice during a relist.
pub(crate) struct StoreFeed {
    pub ctx: Arc<Context>,
    pub kind: Kind,
    pub namespace: String,
    pub writer: Writer<Managed>,
    pub has_listed: bool,
}

impl StoreFeed {
    /// Returns the object, if it is to be reconciled.
    pub(crate) fn apply(&mut self, event: WatchEvent<Object>) -> Option<Managed> {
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

    fn update(&mut self, update: Update<Object>) -> Option<Managed> {
        let (priority, key, new) = (update.priority(), update.key, update.value);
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
        // No reconcile runs between this and the store's update, since there is one thread and no await.
        if is_news {
            changes::on_object_change(&self.ctx, &id, old.as_deref(), new.as_deref(), priority);
        }
        // The first list triggers nothing, since a new leader wakes every object anyway.
        let event = match new {
            Some(new) if self.has_listed => Event::Apply(new.into()),
            Some(mut new) => {
                Arc::make_mut(&mut new).is_from_the_start = true;
                Event::InitApply(new.into())
            }
            None => Event::Delete(old?.into()),
        };
        self.writer.apply_watcher_event(&event);
        match event {
            Event::Apply(object) if is_news => Some(object),
            _ => None,
        }
    }
}

/// One namespace's watches of what objects own or depend on. The empty name stands for all.
///
/// kube's `owns` and `watches` would each open a watch of their own for every Controller, and keep nothing.
pub(crate) struct Related<'a> {
    pub ctx: &'a Arc<Context>,
    pub server: &'a Arc<ServerState>,
    pub namespace: &'a str,
}

impl Related<'_> {
    /// Keeps a store in step, and has `on_change` say which objects to reconcile.
    pub(crate) fn watch<T: Cached>(
        &self,
        store: fn(&Context) -> &Store<T>,
        on_change: fn(&Context, Change<T>),
    ) {
        let Self {
            ctx,
            server,
            namespace,
        } = *self;
        let watch = Watch::new(ctx, server, T::API_TYPE, namespace);
        let cached = {
            let ctx = ctx.clone();
            let namespace = namespace.to_owned();
            let is_watched = move |key: &Key| namespace.is_empty() || key.namespace() == namespace;
            move || {
                HashSet::from_iter(
                    store(&ctx).filter_map(|key, _| is_watched(key).then(|| key.clone())),
                )
            }
        };
        let ctx = ctx.clone();
        let namespace = namespace.to_owned();
        tokio::spawn(async move {
            let mut events = pin!(watch.stream(cached));
            while let Some(event) = events.next().await {
                match event {
                    WatchEvent::ListStarted => store(&ctx).set_out_of_step(&namespace),
                    WatchEvent::Update(update) => {
                        if let Some(change) = store(&ctx).apply(opened(update).await) {
                            on_change(&ctx, change);
                        }
                    }
                    // cert-manager has come or gone, which changes what can be planned.
                    WatchEvent::ListEnded(availability) => {
                        if store(&ctx).set_availability(&namespace, availability) != availability {
                            ctx.wake_all(Priority::Urgent);
                        }
                    }
                }
            }
        });
    }
}

async fn opened<T: Cached>(update: Update<T::Json>) -> Update<T> {
    let value = match update.value {
        Some(json) => Some(T::from_json(json, update.key.namespace()).await),
        None => None,
    };
    Update {
        value,
        key: update.key,
        revision: update.revision,
        is_listed: update.is_listed,
    }
}
