//! `kvtls verify`

mod row;
mod verifier;

use clap::Args;
use futures::{StreamExt, stream};
use kvtls_core::{
    api::{ApiType, Kind, ObjectId},
    source::Address,
};

use super::survey;
use crate::{
    Connection, Exit, Failure,
    installation::installed::Planned,
    inventory::{Hosts, Inventory, Listed, Reach, View},
    lists::ListFlags,
    output::{self, TextFormat},
    target,
};
use verifier::Verifier;

/// Objects at once, and hosts of each.
const CONCURRENCY: usize = 8;

/// Shake hands for each host, and say whose certificate clients get
#[derive(Args)]
#[command(after_help = "\
Examples:
  kvtls verify ingress/web -n shop
  kvtls verify -A --address 127.0.0.1:8443    through a kubectl port-forward

Exits 0 only if every host was asked, is served its Secret's certificate, and that passes every check.")]
pub(crate) struct Verify {
    /// An object, such as ingress/web; without one, all that are managed
    #[arg(value_name = "KIND/NAME", num_args = 1..=2)]
    object: Vec<String>,

    /// In every namespace
    #[arg(short = 'A', long, conflicts_with = "object")]
    all_namespaces: bool,

    /// Also the objects that kvtls does not manage; needs no operator
    #[arg(long)]
    all: bool,

    /// Connect here, and not to the address in the object's status; may be repeated
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Vec<Address>,

    #[command(flatten)]
    lists: ListFlags,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextFormat,
}

impl Verify {
    pub(crate) async fn execute(self, connection: &Connection) -> Exit {
        let named = (!self.object.is_empty())
            .then(|| target::parse(&self.object))
            .transpose()?;
        let view = View::open(connection).await?;
        let installed = view.installed().await?;
        let namespace = view.namespace(self.all_namespaces);
        let inventory = view
            .inventory(if self.all_namespaces {
                Reach::Namespace("")
            } else {
                Reach::AsWideAsAllowed
            })
            .await?;
        let hosts = Hosts::of(
            &inventory,
            installed,
            view.cluster.serves(ApiType::Certificate).await,
        );
        let revocation = self.lists.open()?;
        let verifier = |listed: &Listed| {
            let parent = inventory.parent_of(&listed.object);
            let Planned { instance, plan, .. } = installed.plan(listed, parent, true);
            let of_parent = parent.map(|parent| &inventory.objects[&parent.id].addresses);
            let mut addresses = [&self.address, &listed.addresses]
                .into_iter()
                .chain(of_parent);
            Verifier {
                cluster: &view.cluster,
                hosts: &hosts,
                revocation: &revocation,
                instance,
                object: listed.object.clone(),
                plan,
                is_for_all: self.all,
                addresses: addresses
                    .find(|it| !it.is_empty())
                    .cloned()
                    .unwrap_or_default(),
            }
        };
        let verifiers: Vec<_> = match &named {
            Some(named) => vec![verifier(
                &target::fetch(&view.cluster, &view.id(named)).await?,
            )],
            None => {
                let objects = routing_objects(&inventory, namespace)?;
                if let (false, Some(remark)) = (self.all, survey::left_out(objects.clone())) {
                    output::remark(&remark);
                }
                let is_wanted = |listed: &&Listed| {
                    listed.is_managed() || self.all && survey::has_tls(&listed.object)
                };
                objects.filter(is_wanted).map(verifier).collect()
            }
        };
        if verifiers.is_empty() {
            let what = if self.all {
                "object with TLS"
            } else {
                "managed object"
            };
            return Err(Failure::other(format!(
                "there is no {what}{}",
                output::in_namespace(namespace)
            )));
        }
        self.report(verifiers).await
    }

    async fn report(&self, verifiers: Vec<Verifier<'_>>) -> Exit {
        let mut results = stream::iter(verifiers)
            .map(Verifier::rows)
            .buffered(CONCURRENCY);
        let mut rows = Vec::new();
        while let Some(of_object) = results.next().await {
            for row in of_object? {
                if self.output == TextFormat::Text {
                    output::print(&row.text(self.all_namespaces))?;
                }
                rows.push(row);
            }
        }
        if self.output == TextFormat::Json {
            output::print_items(&rows)?;
        }
        Ok(crate::exit_code(
            rows.iter().all(|row| row.problems.is_empty()),
        ))
    }
}

fn routing_objects<'a>(
    inventory: &'a Inventory,
    namespace: &'a str,
) -> Result<impl Iterator<Item = &'a Listed> + Clone, Failure> {
    inventory.gaps.require(ApiType::Managed(Kind::Ingress))?;
    for part in inventory
        .gaps
        .lines(|api_type| Kind::ROUTING.map(ApiType::Managed).contains(&api_type))
    {
        output::remark(&format!("Not seen: {part}"));
    }
    Ok(inventory.objects.values().filter(move |listed| {
        let ObjectId { kind, key } = &listed.object.id;
        Kind::ROUTING.contains(kind) && (namespace.is_empty() || key.namespace() == namespace)
    }))
}
