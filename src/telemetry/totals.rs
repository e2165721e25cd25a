//! Adds up what the metrics say of each object. A scrape goes through all of them, so this copies no label.

use std::collections::HashMap;

use kvtls_core::{
    api::{Kind, ObjectId},
    status::{Life, ObjectMetrics},
    stored::Verdict,
};

#[derive(Default)]
pub(super) struct Totals<'a> {
    pub by_kind: HashMap<(Kind, Option<Verdict>), i64>,
    pub by_namespace: HashMap<(&'a str, Option<Verdict>), i64>,
    pub by_rotation: HashMap<&'static str, i64>,
    /// By vault and certificate.
    pub first_to_end: HashMap<(&'a str, &'a str), &'a Life>,
}

impl<'a> Totals<'a> {
    pub(super) fn of(objects: impl Iterator<Item = (&'a ObjectId, &'a ObjectMetrics)>) -> Self {
        let mut totals = Self::default();
        for (id, metrics) in objects {
            let ObjectMetrics::Managed {
                verdict,
                lives,
                rotations,
            } = metrics
            else {
                continue;
            };
            *totals.by_kind.entry((id.kind, *verdict)).or_default() += 1;
            *totals
                .by_namespace
                .entry((id.key.namespace(), *verdict))
                .or_default() += 1;
            for rotation in rotations {
                *totals.by_rotation.entry(rotation.name()).or_default() += 1;
            }
            for life in lives {
                let certificate = (life.uri.vault(), life.uri.name());
                let first = totals.first_to_end.entry(certificate).or_insert(life);
                if life.ends < first.ends {
                    *first = life;
                }
            }
        }
        totals
    }
}
