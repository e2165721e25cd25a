//! Prometheus metrics. None carries an object's name, so their number does not grow with the cluster.

use std::{cmp::Reverse, collections::HashSet};

use jiff::Timestamp;
use kvtls_core::{
    api::{Kind, ObjectId},
    source::CertificateUri,
    status::ObjectMetrics,
    stored::{RotationState, Verdict},
};
use kvtls_io::revocation;
use kvtls_keyvault::{RequestCounter, RequestMetrics};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::totals::Totals;

type Labels = [(&'static str, String); 2];

pub(crate) struct Metrics {
    pub reconcile_duration: Histogram,
    pub reconcile_errors: Counter,
    pub leader: Gauge,
    tasks: Gauge,
    objects: Family<Labels, Gauge>,
    namespace_objects: Family<Labels, Gauge>,
    secrets: Family<[(&'static str, &'static str); 1], Gauge>,
    probed_hosts: Family<[(&'static str, &'static str); 1], Gauge>,
    expiration: Family<Labels, Gauge>,
    not_before: Family<Labels, Gauge>,
    revocation_lists: Family<[(&'static str, &'static str); 1], Gauge>,
    last_read: Family<Labels, Gauge>,
    vault_requests: Family<Labels, Counter>,
    registry: Registry,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let objects = Family::default();
        let namespace_objects = Family::default();
        let secrets = Family::default();
        let probed_hosts = Family::default();
        let expiration = Family::default();
        let not_before = Family::default();
        let revocation_lists = Family::default();
        let last_read = Family::default();
        let vault_requests = Family::default();
        let reconcile_errors = Counter::default();
        let leader = Gauge::default();
        let tasks = Gauge::default();
        let reconcile_duration = Histogram::new(exponential_buckets(0.001, 4.0, 8));
        let mut registry = Registry::with_prefix("kvtls");
        registry.register(
            "objects",
            "Managed objects by kind and health",
            objects.clone(),
        );
        registry.register(
            "reconcile_duration_seconds",
            "How long a reconcile takes",
            reconcile_duration.clone(),
        );
        registry.register(
            "reconcile_errors",
            "Reconciles that failed and will be retried",
            reconcile_errors.clone(),
        );
        registry.register(
            "vault_requests",
            "Key Vault reads by vault and result",
            vault_requests.clone(),
        );
        registry.register(
            "leader",
            "1 while this replica does the work",
            leader.clone(),
        );
        registry.register(
            "tasks",
            "Async tasks: about one for each certificate, watch and connection",
            tasks.clone(),
        );
        registry.register(
            "namespace_objects",
            "Managed objects by namespace and health",
            namespace_objects.clone(),
        );
        registry.register(
            "secrets",
            "Vault Secrets by whether they follow their vault",
            secrets.clone(),
        );
        registry.register(
            "probed_hosts",
            "Hosts by what the last probe of each found",
            probed_hosts.clone(),
        );
        let help = "When the vault last gave the certificate, or 0 if it never has; the earliest, if identities differ";
        registry.register(
            "certificate_last_read_timestamp_seconds",
            help,
            last_read.clone(),
        );
        let help = "When the certificate being served expires; the earliest, if Secrets differ";
        registry.register(
            "certificate_expiration_timestamp_seconds",
            help,
            expiration.clone(),
        );
        let help = "When that certificate became valid";
        registry.register(
            "certificate_not_before_timestamp_seconds",
            help,
            not_before.clone(),
        );
        let help = "Revocation lists by how the last read of each went";
        registry.register("revocation_lists", help, revocation_lists.clone());
        Self {
            not_before,
            revocation_lists,
            reconcile_duration,
            reconcile_errors,
            leader,
            tasks,
            objects,
            namespace_objects,
            secrets,
            probed_hosts,
            last_read,
            expiration,
            vault_requests,
            registry,
        }
    }

    pub(crate) fn set_probed_hosts(&self, counts: [(&'static str, usize); 3]) {
        for (result, count) in counts {
            self.probed_hosts
                .get_or_create(&[("result", result)])
                .set(count.try_into().unwrap_or(i64::MAX));
        }
    }

    pub(crate) fn set_revocation_lists(&self, counts: revocation::Counts) {
        for (result, count) in [("current", counts.current), ("failed", counts.failed)] {
            self.revocation_lists
                .get_or_create(&[("result", result)])
                .set(count.try_into().unwrap_or(i64::MAX));
        }
    }

    /// A read of one version by its id counts only for a certificate whose newest version nobody reads.
    pub(crate) fn set_last_reads(&self, mut reads: Vec<(CertificateUri, Option<Timestamp>)>) {
        self.last_read.clear();
        reads.sort_by_key(|(uri, time)| Reverse((uri.version().is_some(), *time)));
        for (uri, time) in reads {
            self.last_read
                .get_or_create(&certificate_labels(&uri))
                .set(time.map_or(0, Timestamp::as_second));
        }
    }

    /// The gauges are counted afresh for each scrape, so they cannot drift or outlive their objects.
    pub(crate) fn render<'a>(
        &self,
        objects: impl Iterator<Item = (&'a ObjectId, &'a ObjectMetrics)>,
    ) -> String {
        let health = |verdict: Option<Verdict>| {
            (
                "health",
                verdict.map_or("Unknown", Verdict::name).to_owned(),
            )
        };
        let count = |kind: Kind, verdict, by| {
            self.objects
                .get_or_create(&[("kind", kind.name().to_owned()), health(verdict)])
                .inc_by(by);
        };
        self.tasks.set(
            tokio::runtime::Handle::current()
                .metrics()
                .num_alive_tasks()
                .try_into()
                .unwrap_or(i64::MAX),
        );
        self.objects.clear();
        self.namespace_objects.clear();
        self.expiration.clear();
        self.not_before.clear();
        for rotation in RotationState::DECIDED {
            self.secrets
                .get_or_create(&[("state", rotation.name())])
                .set(0);
        }
        for kind in Kind::ROUTING {
            for verdict in Verdict::ALL {
                count(kind, Some(verdict), 0);
            }
        }
        let totals = Totals::of(objects);
        for ((kind, verdict), objects) in totals.by_kind {
            count(kind, verdict, objects);
        }
        for ((namespace, verdict), objects) in totals.by_namespace {
            self.namespace_objects
                .get_or_create(&[("namespace", namespace.to_owned()), health(verdict)])
                .set(objects);
        }
        for (state, secrets) in totals.by_rotation {
            self.secrets.get_or_create(&[("state", state)]).set(secrets);
        }
        for life in totals.first_to_end.into_values() {
            let labels = certificate_labels(&life.uri);
            self.expiration.get_or_create(&labels).set(life.ends);
            if let Some(starts) = life.starts {
                self.not_before.get_or_create(&labels).set(starts);
            }
        }
        let mut text = String::new();
        encode(&mut text, &self.registry)
            .map(|()| text)
            .unwrap_or_default()
    }
}

fn certificate_labels(uri: &CertificateUri) -> Labels {
    [
        ("vault", uri.vault().to_owned()),
        ("certificate", uri.name().to_owned()),
    ]
}

impl RequestMetrics for Metrics {
    fn counter_for(&self, vault: &str) -> Box<dyn RequestCounter> {
        Box::new(VaultRequests {
            family: self.vault_requests.clone(),
            vault: vault.to_owned(),
            series: Mutex::default(),
        })
    }
}

/// One vault's counters. They go when it is no longer used, since anyone can make up a vault's name.
struct VaultRequests {
    family: Family<Labels, Counter>,
    vault: String,
    series: Mutex<HashSet<Labels>>,
}

impl RequestCounter for VaultRequests {
    fn count(&self, code: String) {
        let labels = [("vault", self.vault.clone()), ("code", code)];
        self.family.get_or_create(&labels).inc();
        self.series.lock().insert(labels);
    }
}

impl Drop for VaultRequests {
    fn drop(&mut self) {
        for labels in self.series.get_mut().iter() {
            self.family.remove(labels);
        }
    }
}
