//! An object's subscriptions, and for how long our copy of its key is kept.

use kvtls_core::{
    decide::{Candidate, VaultFollowUp},
    kinds::{Object, ServiceAccount},
    plan::{AccessPolicy, Plan, PlanInputs, Planner},
    settings::Settings,
    source::Source,
};
use kvtls_x509::{Trust, Usage};
use testbed::manifests::{self, ACCOUNT, CLIENT_ID, Edit, MANAGED, URI};

use super::*;
use crate::{ServiceAccounts, Subscriber, Subscriptions, subscriptions::Answer};

const SECRET: &str = "keyvault-web";

/// One Ingress, and what the operator would know around it.
struct Scene {
    vaults: Vaults,
    azure: Arc<Azure>,
    manifest: Value,
    policy: Option<&'static str>,
    /// That of the ServiceAccount `team`, if it exists.
    client_id: ClientId,
    subscriptions: Subscriptions,
}

struct ClientId(Option<&'static str>);

impl ServiceAccounts for ClientId {
    fn service_account(&self, key: &Key) -> Option<Arc<ServiceAccount>> {
        let account = json!({"metadata": {"namespace": key.namespace(), "name": key.name()}})
            .annotated(CLIENT_ID, self.0?)
            .annotated("azure.workload.identity/tenant-id", "tenant");
        serde_json::from_value(account).unwrap()
    }
}

impl Scene {
    /// Its Secret has been filled, as the ServiceAccount.
    async fn serving() -> Self {
        let (vaults, azure) = start();
        let manifest = manifests::ingress("web", &["a.test"])
            .with(&["metadata", "namespace"], "shop")
            .annotated(MANAGED, "true")
            .annotated(URI, uri("shop/web").to_string())
            .annotated(ACCOUNT, "team")
            .with_tls(SECRET, &["a.test"]);
        let mut scene = Self {
            vaults,
            azure,
            manifest,
            policy: None,
            client_id: ClientId(Some("one")),
            subscriptions: Subscriptions::default(),
        };
        scene.reconcile(&[]);
        pass(1.0).await;
        assert!(scene.reconcile(&[]).1.unwrap().latest.is_some());
        scene
    }

    fn annotate(&mut self, key: &str, value: impl Into<Value>) {
        self.manifest = self.manifest.take().annotated(key, value);
    }

    /// As a reconcile does, whose decision writes the newest version and asks for `reads`.
    fn reconcile(&mut self, reads: &[String]) -> (Plan, Option<Answer>) {
        let object: Object = serde_json::from_str(&self.manifest.to_string()).unwrap();
        let policy = self
            .policy
            .map(|text| Arc::new(AccessPolicy::parse(text).unwrap()));
        let inputs = PlanInputs {
            ingress_classes: &[],
            parent: None,
            policy: policy.as_deref(),
            has_cert_manager: false,
        };
        let settings = Settings::from_flags(&["--service-account-identities"]).unwrap();
        let plan = Planner::new(settings).unwrap().plan(&object, &inputs);
        let subscriber = Subscriber {
            object: &object,
            vaults: &self.vaults,
            policy,
            accounts: &self.client_id,
        };
        self.subscriptions.follow_plan(&subscriber, &plan);
        let Some(slot) = plan.slots.first() else {
            return (plan, None);
        };
        let Source::Vault(uri) = &slot.source else {
            unreachable!()
        };
        let answer = self.subscriptions.ask(&subscriber, slot, uri);
        let copy = answer.latest.clone().map(|latest| Candidate {
            info: latest.version.certificate.chain.check_for(
                Usage::Server,
                &Trust::default(),
                jiff::Timestamp::now(),
            ),
            uri: latest.uri,
            version: latest.version,
        });
        let follow_up = VaultFollowUp {
            news: None,
            secret: SECRET.to_owned(),
            copy,
            reads: kvtls_core::decide::Reads {
                ids: reads.to_vec(),
                listing: false,
            },
        };
        self.subscriptions.follow_up(follow_up, &subscriber);
        (plan, Some(answer))
    }
}

#[tokio::test(start_paused = true)]
async fn the_copy_of_a_key_outlasts_a_mistake_and_not_the_right_to_read_it() {
    type Change = fn(&mut Scene);
    let rows: [(&str, Change, bool); 8] = [
        ("nothing", |_| {}, true),
        (
            "a malformed URI",
            |scene| scene.annotate(URI, "nonsense"),
            true,
        ),
        (
            "another URI",
            |scene| scene.annotate(URI, uri("shop/wbe").to_string()),
            true,
        ),
        (
            "an opt-out",
            |scene| scene.annotate(MANAGED, "false"),
            false,
        ),
        (
            "a policy that refuses it",
            |scene| scene.policy = Some("rules: []"),
            false,
        ),
        (
            "another identity",
            |scene| scene.annotate(ACCOUNT, ""),
            false,
        ),
        (
            "another client id",
            |scene| scene.client_id = ClientId(Some("two")),
            false,
        ),
        (
            "a deleted ServiceAccount",
            |scene| scene.client_id = ClientId(None),
            false,
        ),
    ];
    for (case, change, is_kept) in rows {
        let mut scene = Scene::serving().await;
        change(&mut scene);
        let has_a_copy = match scene.reconcile(&[]) {
            (_, Some(answer)) => answer.copy.is_some(),
            (plan, None) => !scene.subscriptions.copies_without_a_slot(&plan).is_empty(),
        };
        assert_eq!(has_a_copy, is_kept, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_earlier_version_is_read_for_as_long_as_a_decision_asks_for_it() {
    let mut scene = Scene::serving().await;
    let earlier = Vec::from_iter(scene.azure.newest());
    scene.azure.upload();
    assert!(scene.reconcile(&earlier).1.unwrap().by_id.is_empty());
    pass(1.0).await;
    let (id, read) = scene.reconcile(&[]).1.unwrap().by_id.remove(0);
    assert_eq!([&id, &read.unwrap().version.id], [&earlier[0]; 2]);
    sleep(3 * INTERVAL).await;
    assert_eq!(scene.azure.reads_of(&format!("shop/web/{id}")).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn each_value_of_the_refresh_annotation_is_one_read() {
    let mut scene = Scene::serving().await;
    for (value, reads) in [("one", 2), ("one", 2), ("two", 3)] {
        scene.annotate("kvtls.dev/refresh", value);
        let is_new = scene.azure.reads_of("shop").len() < reads;
        scene.reconcile(&[]);
        assert_eq!(scene.subscriptions.is_refreshing(), is_new);
        pass(2.0).await;
        assert_eq!(
            (
                scene.subscriptions.is_refreshing(),
                scene.azure.reads_of("shop").len()
            ),
            (false, reads)
        );
    }
}
