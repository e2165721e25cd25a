//! Which of an object's Secrets and Certificates are to be deleted.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use super::{Observed, Owned, requeue::Wake};
use crate::{
    annotations,
    health::{Health, Verdict},
    plan::Plan,
    problem::{CustomProblem, Problem},
    resources::{ApiType, Object},
};

/// Time for the proxies to follow the spec away from a Secret before it goes.
const GRACE: Duration = Duration::from_secs(2);

/// In the order given, in which a Certificate comes before its Secret. Else cert-manager would make the Secret again.
#[derive(Debug, Default)]
pub enum Prune {
    #[default]
    Nothing,
    /// Those of these that no object in the namespace refers to. That takes a live list to know.
    Unused(Vec<Owned>),
    All(Vec<Owned>),
}

#[derive(Default)]
pub(super) struct Cleanup {
    pub prune: Prune,
    /// Each name that is to go, and since when.
    pub waiting: Box<[(Box<str>, Instant)]>,
    pub wakes: Vec<Wake>,
}

pub(super) fn unwanted(object: &Object, plan: &Plan, observed: &Observed) -> Cleanup {
    // Whoever uses an old target must have a good new one to move to.
    let is_moving = object.id.kind.is_custom()
        && Health::recorded(object).is_none_or(|health| health.verdict != Verdict::Healthy);
    if plan.is_frozen || is_moving || is_another_instances(object, plan) {
        return Cleanup::default();
    }
    let referenced: HashSet<_> = object.references().into_iter().flatten().collect();
    let known: HashMap<_, _> = observed
        .state
        .unwanted
        .iter()
        .map(|(name, since)| (&**name, *since))
        .collect();
    let is_kept = |name: &str| {
        plan.wants(name)
            || referenced.contains(name)
            || plan.spared.iter().any(|spared| spared == name)
    };
    let now = observed.now.monotonic;
    let mut due = Vec::new();
    let mut waiting = Vec::new();
    let mut wakes = Vec::new();
    for owned in observed.owned.iter().filter(|owned| {
        !owned.ownership.is_adopted
            && !owned.is_shared
            && owned.borrowers.is_empty()
            && !is_kept(&owned.name)
            && !is_the_target(object, owned)
    }) {
        let since = known.get(owned.name.as_str()).copied().unwrap_or(now);
        waiting.push((owned.name.as_str().into(), since));
        if now - since < GRACE {
            wakes.push(Wake::After(GRACE - (now - since)));
        } else {
            due.push(owned.clone());
            // Someone may borrow the Secret, and no watch of ours is sure to see a borrower let go.
            wakes.push(Wake::Recheck);
        }
    }
    let prune = if due.is_empty() {
        Prune::Nothing
    } else {
        Prune::Unused(due)
    };
    Cleanup {
        prune,
        waiting: waiting.into(),
        wakes,
    }
}

fn is_the_target(object: &Object, owned: &Owned) -> bool {
    object
        .custom()
        .is_some_and(|custom| custom.target_type() == owned.api_type && custom.target == owned.name)
}

/// The garbage collector knows nothing of borrowers, so the owner is told what its deletion would do.
///
/// The Secret of one of our own resources is there to be used by others. Only one that it has left is worth a word.
pub(super) fn borrowed(object: &Object, plan: &Plan, observed: &Observed) -> Vec<Problem> {
    if !plan.class.is_ours {
        return Vec::new();
    }
    let is_at_risk = |owned: &&Owned| {
        owned.api_type != ApiType::Certificate
            && owned.ownership.is_linked_to(object)
            && !owned.is_shared
            && !owned.borrowers.is_empty()
            && !is_the_target(object, owned)
    };
    let at_risk = observed.owned.iter().filter(is_at_risk);
    let warning = |owned: &Owned| {
        let secret = owned.name.clone();
        let borrowers = owned.borrowers.iter().map(ToString::to_string).collect();
        match object.custom() {
            Some(_) => CustomProblem::LeftBehind {
                kind: owned.api_type.kind(),
                name: secret,
                borrowers,
            }
            .into(),
            None => Problem::Borrowed { secret, borrowers },
        }
    };
    at_risk.map(warning).collect()
}

/// Another kvtls may look after that class. It records so, unless it only fills the Secret for a bare URI.
fn is_another_instances(object: &Object, plan: &Plan) -> bool {
    let has = |key| object.annotations.get(key).is_some();
    !plan.class.is_ours
        && (has(annotations::CLASS) || has(annotations::URI) && !object.has_opted_in())
}

/// What goes with an object that is being deleted and has our finalizer.
pub(super) fn with_the_owner(object: &Object, owned: &[Owned]) -> Prune {
    // `kubectl delete --cascade=orphan` asks for the dependents to stay. The garbage collector then cuts their links.
    if object
        .finalizers
        .iter()
        .any(|finalizer| finalizer == "orphan")
    {
        return Prune::Nothing;
    }
    Prune::All(
        owned
            .iter()
            .filter(|owned| owned.ownership.is_linked_to(object) && !owned.is_shared)
            .cloned()
            .collect(),
    )
}

/// The rest of [`Prune::Unused`], once the names that are in use are known.
pub fn unused(candidates: Vec<Owned>, in_use: &HashSet<String>) -> Vec<Owned> {
    candidates
        .into_iter()
        .filter(|owned| !in_use.contains(&owned.name))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use testbed::manifests::{Edit, MANAGED, URI};

    use super::*;
    use crate::decide::{self, ObjectState, scene::*};

    /// docs/objects.md, "Secrets".
    #[test]
    fn a_secret_goes_only_once_its_object_has_let_go_of_it() {
        let moved = |object: Value| object.with_tls("their-own", &[HOST]);
        let opted_out = |object: Value| object.annotated(MANAGED, "false");
        type Edited<'a> = &'a dyn Fn(Value) -> Value;
        let edits: [(&str, Edited, &str); 6] = [
            ("still wanted", &|object| object, ""),
            ("opted out, and still served", &opted_out, ""),
            (
                "opted out, and no longer served",
                &|object| moved(opted_out(object)),
                SECRET,
            ),
            (
                "a mistake",
                &|object| moved(object).annotated(URI, "nonsense"),
                "",
            ),
            (
                "left the class",
                &|object| moved(object).of_class("nginx"),
                SECRET,
            ),
            (
                "another instance's",
                &|object| {
                    moved(object)
                        .of_class("nginx")
                        .annotated("kvtls.dev/class", "nginx")
                },
                "",
            ),
        ];
        for (case, edit, expected) in edits {
            let mut scene = Scene::serving(&good());
            scene.object = edit(scene.object);
            scene.restart();
            assert_eq!(
                [scene.reconcile().pruned(), scene.reconcile().pruned()],
                ["", ""],
                "{case}"
            );
            scene.pass(GRACE);
            assert_eq!(scene.reconcile().pruned(), expected, "{case}");
        }
    }

    #[test]
    fn a_borrowed_secret_is_warned_about_and_outlasts_its_use() {
        let mut scene = Scene::serving(&good());
        scene.borrowers.push(crate::resources::ObjectId {
            kind: crate::resources::Kind::Gateway,
            key: crate::key::Key::new("edge", "shared"),
        });
        assert_eq!(
            (scene.reconcile().warnings(), scene.verdict()),
            (
                "SecretBorrowed".to_owned(),
                Some(crate::health::Verdict::Healthy)
            )
        );
        scene.object = scene
            .object
            .annotated(MANAGED, "false")
            .with_tls("their-own", &[HOST]);
        for _ in 0..3 {
            assert_eq!(scene.reconcile().pruned(), "");
            scene.pass(GRACE);
        }
    }

    #[test]
    fn each_secret_has_a_grace_of_its_own() {
        let mut scene = Scene::serving(&good());
        let secret = scene.secrets[SECRET].clone();
        for name in ["first", "second"] {
            scene = scene.with_secret(secret.clone().with(&["metadata", "name"], name));
            assert_eq!(
                scene.reconcile().pruned(),
                if name == "first" { "" } else { "first" }
            );
            scene.pass(GRACE);
        }
        assert_eq!(scene.reconcile().pruned(), "first, second");
        let owned = scene.owned();
        assert_eq!(
            unused(
                owned,
                &HashSet::from(["first".to_owned(), SECRET.to_owned()])
            )[0]
            .name,
            "second"
        );
    }

    #[test]
    fn the_finalizer_takes_the_secrets_unless_they_are_to_be_orphaned() {
        for (finalizers, pruned, is_patched) in [
            (json!(["kvtls.dev/cleanup"]), SECRET, true),
            (json!(["orphan", "kvtls.dev/cleanup"]), "", true),
            (json!(["other"]), "", false),
        ] {
            let mut scene = Scene::serving(&good());
            scene.object["metadata"]["finalizers"] = finalizers;
            let decision =
                decide::deletion(&scene.planned().0, &scene.owned(), &ObjectState::default());
            assert_eq!(decision.patch.is_some(), is_patched);
            assert_eq!(
                Reconciled {
                    decision,
                    applied: Vec::new()
                }
                .pruned(),
                pruned
            );
        }
    }
}
