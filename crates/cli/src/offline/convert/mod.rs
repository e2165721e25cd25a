//! `kvtls convert`: the TLS part of a move from Ingresses to Gateways.

mod gateway;
mod moves;
mod routes;

use std::path::PathBuf;

use clap::Args;
use kvtls_core::{api::Kind, kinds::Object, settings::Settings};

use super::{
    input::{self, Document},
    manifests::{Format, Printer, World},
};
use crate::{Connection, Exit, output};
use moves::Moves;

/// Give Gateways the TLS of the Ingresses that they were made from, offline
#[derive(Args)]
#[command(after_help = "\
Example:
  ingress2gateway print --providers ingress-nginx --input-file ingresses.yaml > gateways.yaml
  kvtls convert -f ingresses.yaml -f gateways.yaml | kubectl apply -f -

Takes the settings of `run`, and prints everything but the Ingresses. Exits 1 if a host could not be moved.")]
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
    fn add(&mut self, document: &Document, what: &str) {
        self.0 += 1;
        output::remark(&format!("{}: {what}", document.location()));
    }
}

impl Convert {
    pub(crate) fn execute(self, connection: &Connection) -> Exit {
        let documents = input::read(&self.filename)?;
        let (world, objects) = World::read(self.settings, &documents, connection)?;
        let of_kind = |kind: Kind| -> Vec<(&Document, &Object)> {
            let all = documents.iter().zip(&objects);
            all.filter_map(|(document, object)| Some((document, object.as_deref()?)))
                .filter(|(_, object)| object.id.kind == kind)
                .collect()
        };
        let mut complaints = Complaints::default();
        let moves = Moves::find(
            &of_kind(Kind::Ingress),
            &of_kind(Kind::Gateway),
            &world,
            &mut complaints,
        );

        let mut values: Vec<_> = documents.iter().map(Document::value).collect();
        let mut added = Vec::new();
        for ((document, object), value) in documents.iter().zip(&objects).zip(&mut values) {
            if let Some(object) = object {
                let gateway = gateway::Gateway {
                    document,
                    object,
                    world: &world,
                };
                added.extend(gateway.receive(moves.to(&object.id), value, &mut complaints));
            }
        }

        let mut printer = Printer::start(self.output, "converted")?;
        for (document, mut value) in documents.iter().zip(values) {
            if input::type_of(&value) == (Kind::Ingress.group(), Kind::Ingress.name()) {
                continue;
            }
            if let Err(cause) = routes::attach(&mut value, &added, &world.namespace) {
                complaints.add(document, &cause);
            }
            printer.print(document, &value)?;
        }
        printer.end()?;
        Ok(crate::exit_code(complaints.0 == 0))
    }
}
