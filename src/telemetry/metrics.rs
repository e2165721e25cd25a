//! Prometheus metrics. None carries an object's name, so their number does not grow with the cluster.

use std::collections::HashSet;

use kvtls_keyvault::{RequestCounter, RequestMetrics};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use super::gauges;
use crate::Context;

type Labels = [(&'static str, String); 2];

/// Those that are kept from one scrape to the next.
pub(crate) struct Metrics {
    pub reconcile_duration: Histogram,
    pub reconcile_errors: Counter,
    pub leader: Gauge,
    vault_requests: Family<Labels, Counter>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            reconcile_duration: Histogram::new([
                0.001, 0.004, 0.016, 0.064, 0.256, 1.024, 4.096, 16.384,
            ]),
            reconcile_errors: Counter::default(),
            leader: Gauge::default(),
            vault_requests: Family::default(),
        }
    }

    pub(crate) fn render(&self, ctx: &Context) -> String {
        let mut registry = Registry::with_prefix("kvtls");
        registry.register(
            "reconcile_duration_seconds",
            "How long a reconcile takes",
            self.reconcile_duration.clone(),
        );
        registry.register(
            "reconcile_errors",
            "Reconciles that failed and will be retried",
            self.reconcile_errors.clone(),
        );
        registry.register(
            "vault_requests",
            "Key Vault reads by vault and result",
            self.vault_requests.clone(),
        );
        registry.register(
            "leader",
            "1 while this replica does the work",
            self.leader.clone(),
        );
        gauges::register(&mut registry, ctx);
        let mut text = String::new();
        encode(&mut text, &registry)
            .map(|()| text)
            .unwrap_or_default()
    }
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
