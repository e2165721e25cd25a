//! `kvtls verify`

mod row;
mod verifier;

use std::time::Duration;

use clap::Args;
use futures::{StreamExt, stream};
use kvtls_core::{
    api::{ApiType, Kind, ObjectId},
    settings,
    source::Address,
};
use tokio::time::{Instant, sleep_until};

use super::survey;
use crate::{
    Connection, Exit, Failure,
    installation::installed::Planned,
    inventory::{Hosts, Inventory, Listed, Reach, View},
    lists::{ListFlags, RevocationCheck},
    output::{self, TextFormat},
    target,
};
use row::Row;
use verifier::Verifier;

/// Objects at once, and hosts of each.
const CONCURRENCY: usize = 8;
/// Between two rounds of `--wait`, unless a round takes longer.
const PAUSE: Duration = Duration::from_secs(2);

/// Shake hands for each host, and say whose certificate clients get
#[derive(Args)]
#[command(after_help = "\
Examples:
  kvtls verify ingress/web -n shop
  kvtls verify --certificate shop-vault/web -A --thumbprint 5F3A81C2 --wait 10m
  kvtls verify -A --address 127.0.0.1:8443    through a kubectl port-forward

Exits 0 only if every host was asked, is served its Secret's certificate, and that passes every check.")]
pub(crate) struct Verify {
    /// An object, such as ingress/web; without one, all that are managed
    #[arg(value_name = "KIND/NAME", num_args = 1..=2)]
    object: Vec<String>,

    /// In every namespace
    #[arg(short = 'A', long, conflicts_with = "object")]
    all_namespaces: bool,

    /// Only the hosts that this certificate is for, whoever manages their objects
    #[arg(long, value_name = "VAULT/NAME", value_parser = target::certificate, conflicts_with = "all")]
    certificate: Option<String>,

    /// Expect the certificate with this SHA-1, or its first 8 digits or more
    #[arg(long, value_name = "HEX", value_parser = target::thumbprint)]
    thumbprint: Option<String>,

    /// Try again until all is well, for this long
    #[arg(long, value_name = "DURATION", value_parser = settings::duration)]
    wait: Option<Duration>,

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
        let named = named.map(|named| view.id(&named));
        let revocation = self.lists.open()?;
        let deadline = Instant::now() + self.wait.unwrap_or_default();
        let mut told = None;
        let rows = loop {
            let began = Instant::now();
            let round = self.round(named.as_ref(), &revocation, &view, told.is_none());
            let rows = match round.await {
                // A wait outlasts an outage of the API server.
                Err(failure) if told.is_some() && Instant::now() < deadline => {
                    output::remark(&failure.message);
                    sleep_until(deadline.min(Instant::now() + PAUSE)).await;
                    continue;
                }
                rows => rows?,
            };
            let count = (rows.iter().filter(|row| row.is_well()).count(), rows.len());
            if self.wait.is_some() && told.replace(count) != Some(count) {
                output::remark(&format!(
                    "{} of {} handshakes are as expected.",
                    count.0, count.1
                ));
            }
            if count.0 == count.1 || Instant::now() >= deadline {
                break rows;
            }
            sleep_until(deadline.min(Instant::now() + PAUSE.max(began.elapsed()))).await;
        };
        match self.output {
            TextFormat::Json => output::print_items(&rows)?,
            TextFormat::Text if self.wait.is_some() => {
                let rest = rows.iter().filter(|row| !row.is_well());
                output::print(&String::from_iter(
                    rest.map(|row| row.text(self.all_namespaces)),
                ))?
            }
            TextFormat::Text => {}
        }
        Ok(crate::exit_code(rows.iter().all(Row::is_well)))
    }

    /// Each reads the cluster afresh.
    async fn round(
        &self,
        named: Option<&ObjectId>,
        revocation: &RevocationCheck,
        view: &View,
        is_the_first: bool,
    ) -> Result<Vec<Row>, Failure> {
        let installed = view.installed().await?;
        let namespace = view.namespace(self.all_namespaces);
        let reach = match self.all_namespaces {
            true => Reach::Namespace(""),
            false => Reach::AsWideAsAllowed,
        };
        let inventory = view.inventory(reach).await?;
        let hosts = Hosts::of(
            &inventory,
            installed,
            view.cluster.serves(ApiType::Certificate).await,
        );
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
                revocation,
                inventory: &inventory,
                certificate: self.certificate.as_deref(),
                thumbprint: self.thumbprint.as_deref(),
                instance,
                object: listed.object.clone(),
                plan,
                is_for_all: self.all || self.certificate.is_some(),
                addresses: addresses
                    .find(|it| !it.is_empty())
                    .cloned()
                    .unwrap_or_default(),
            }
        };
        let verifiers = match named {
            Some(id) => vec![verifier(&target::fetch(&view.cluster, id).await?)],
            None => self
                .select(&inventory, namespace, is_the_first)?
                .into_iter()
                .map(verifier)
                .collect(),
        };
        let mut results = stream::iter(verifiers)
            .map(Verifier::rows)
            .buffered(CONCURRENCY);
        let mut rows = Vec::new();
        while let Some(of_object) = results.next().await {
            for row in of_object? {
                if self.output == TextFormat::Text && self.wait.is_none() {
                    output::print(&row.text(self.all_namespaces))?;
                }
                rows.push(row);
            }
        }
        Ok(rows)
    }

    fn select<'a>(
        &self,
        inventory: &'a Inventory,
        namespace: &str,
        has_remarks: bool,
    ) -> Result<Vec<&'a Listed>, Failure> {
        let (gaps, routing) = (&inventory.gaps, Kind::ROUTING.map(ApiType::Managed));
        gaps.require(ApiType::Managed(Kind::Ingress))?;
        let objects = inventory.objects.values().filter(|listed| {
            let ObjectId { kind, key } = &listed.object.id;
            Kind::ROUTING.contains(kind) && (namespace.is_empty() || key.namespace() == namespace)
        });
        if let Some(certificate) = &self.certificate {
            gaps.require_every_host()?;
            let users = Vec::from_iter(objects.filter(|it| inventory.uses(it, certificate)));
            return Some(users)
                .filter(|it| !it.is_empty())
                .ok_or_else(|| target::unused(certificate, namespace));
        }
        let unseen = gaps
            .lines(|api_type| routing.contains(&api_type))
            .into_iter();
        let left_out = survey::left_out(objects.clone()).filter(|_| !self.all);
        let remarks = unseen
            .map(|part| format!("Not seen: {part}"))
            .chain(left_out);
        remarks
            .filter(|_| has_remarks)
            .for_each(|it| output::remark(&it));
        let wanted = Vec::from_iter(
            objects.filter(|it| it.is_managed() || self.all && survey::has_tls(&it.object)),
        );
        if wanted.is_empty() {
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
        Ok(wanted)
    }
}
