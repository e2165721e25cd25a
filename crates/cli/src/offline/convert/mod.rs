//! `kvtls convert`: the TLS part of a move from Ingresses to Gateways.

mod gateway;
mod listeners;
mod moves;
mod outcome;
mod routes;

use std::{collections::BTreeMap, fmt::Display, path::PathBuf};

use clap::Args;
use kvtls_core::{
    api::Kind,
    kinds::Object,
    plan::{Plan, Scope},
    settings::Settings,
};
use kvtls_x509::Host;

use super::{
    input::{self, Document},
    manifests::{Format, Printer, World},
};
use crate::{Connection, Exit, output};
use moves::Moves;
use routes::Route;

/// Give Gateways the TLS of the Ingresses that they were made from, offline
#[derive(Args)]
#[command(after_help = "\
Example:
  kvtls convert -f ingresses.yaml -f routes.yaml > gateways.yaml    routes.yaml is from ingress2gateway

Takes the settings of `run`, and prints everything but the Ingresses. Exits 0 only if those can then be deleted.")]
pub(crate) struct Convert {
    #[command(flatten)]
    settings: Settings,

    /// A file, a folder, or - for standard input; may be repeated
    #[arg(short, long, value_name = "PATH", required = true)]
    filename: Vec<PathBuf>,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

/// What could not be done. Each is said as it is found.
#[derive(Default)]
struct Complaints(usize);

impl Complaints {
    fn about(
        &mut self,
        document: &Document,
        subject: &impl Display,
        faults: impl IntoIterator<Item = String>,
    ) {
        for fault in faults {
            self.0 += 1;
            output::remark(&format!("{}: {subject}: {fault}", document.location()));
        }
    }
}

struct Ingress<'a> {
    document: &'a Document,
    object: &'a Object,
    plan: Plan,
    /// Its controller sends plain requests on to HTTPS.
    redirects: bool,
}

impl<'a> Ingress<'a> {
    fn new(document: &'a Document, object: &'a Object, world: &World) -> Self {
        let (plan, value) = (world.plan(object), document.value());
        let says = |key: &str| {
            value["metadata"]["annotations"][format!("nginx.ingress.kubernetes.io/{key}")]
                .as_str()?
                .parse()
                .ok()
        };
        // ingress-nginx does so unless it is told not to, and App Routing's controller is that.
        let is_nginx = |class: &String| class.contains("nginx") || class.contains("approuting");
        let by_default = plan.class.name.as_ref().is_some_and(is_nginx);
        let redirects =
            says("force-ssl-redirect") == Some(true) || says("ssl-redirect").unwrap_or(by_default);
        Self {
            document,
            object,
            plan,
            redirects,
        }
    }

    /// `None` stands for an Ingress with no host at all.
    fn hosts_with_tls(&self) -> impl Iterator<Item = Option<&'a Host>> + use<'a> {
        let is_managed = self.plan.scope == Scope::Managed;
        let places = self
            .object
            .places()
            .into_iter()
            .zip(self.object.secret_of_each_place());
        places
            .filter(move |(_, secret)| is_managed || secret.is_some())
            .map(|(place, _)| place.host)
    }
}

impl Convert {
    pub(crate) fn execute(self, connection: &Connection) -> Exit {
        let documents = input::read(&self.filename)?;
        let (world, objects) = World::read(self.settings, &documents, connection)?;
        let of_kind = |kind: Kind| {
            let all = documents.iter().zip(&objects).enumerate();
            let all =
                all.filter_map(|(at, (document, object))| Some((at, document, object.as_deref()?)));
            all.filter(move |(.., object)| object.id.kind == kind)
        };
        let mut complaints = Complaints::default();
        let ingresses = Vec::from_iter(
            of_kind(Kind::Ingress)
                .map(|(_, document, object)| Ingress::new(document, object, &world)),
        );
        let gateways = Vec::from_iter(of_kind(Kind::Gateway).map(|(.., object)| object));
        let moves = Moves::find(&ingresses, &gateways, &mut complaints);

        // As text, since a tree takes ten times the memory.
        let (mut edited, mut listeners, mut results) =
            (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (at, document, object) in of_kind(Kind::Gateway) {
            let gateway = gateway::Gateway {
                document,
                object,
                world: &world,
            };
            let mut value = document.value();
            let its_listeners =
                gateway.receive(moves.to(&object.id), &mut value, &mut complaints)?;
            results.push((
                document,
                gateway
                    .read(&value)
                    .map_err(|cause| document.error(cause))?,
            ));
            listeners.insert(object.id.key.clone(), its_listeners);
            edited.insert(at, value.to_string());
        }

        let mut routes = Vec::new();
        let mut printer = Printer::start(self.output, "converted")?;
        for (at, document) in documents.iter().enumerate() {
            let mut value = edited
                .get(&at)
                .and_then(|json| serde_json::from_str(json).ok())
                .unwrap_or_else(|| document.value());
            if input::type_of(&value) == (Kind::Ingress.group(), Kind::Ingress.name()) {
                continue;
            }
            if let Some(route) = Route::read(&value, &world.namespace) {
                route.attach(&mut value, &listeners);
                routes.extend(Route::read(&value, &world.namespace).map(|route| (document, route)));
            }
            printer.print(document, &value)?;
        }
        printer.end()?;

        if routes.is_empty() {
            output::remark("The input holds no route, so routes and redirects are not checked.");
        }
        let gateways = results
            .into_iter()
            .map(|(document, object)| outcome::Gateway {
                document,
                plan: world.plan(&object),
                listeners: &listeners[&object.id.key],
                object,
            });
        outcome::check(
            &ingresses,
            &Vec::from_iter(gateways),
            &Vec::from_iter(
                of_kind(Kind::ListenerSet).map(|(_, document, object)| (document, object)),
            ),
            &routes,
            &mut complaints,
        );
        Ok(crate::exit_code(complaints.0 == 0))
    }
}
