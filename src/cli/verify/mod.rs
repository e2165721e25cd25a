//! `kvtls verify`

mod row;

use std::{net::SocketAddr, process::ExitCode, sync::Arc};

use clap::Args;
use futures::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use kvtls_core::{
    decide::handshakes::{self, ProbeTarget, UnexpectedCertificate},
    key::Key,
    plan::{Plan, Proxy},
    resources::{ApiType, Kind, Object, ObjectId, Secret, UnopenedSecret},
    source::Address,
    text::quoted,
};
use kvtls_x509::{CertInfo, Chain, Host, Usage};

use super::{
    Connection, Exit, Failure,
    installed::{Instance, Planned},
    inventory::{Hosts, Inventory, Listed, Reach, View},
    output::{self, TextFormat},
    target,
};
use crate::{
    cluster::Cluster,
    handshake::{self, HandshakeError},
};
use row::{Outcome, Row};

/// Objects at once, and hosts of each.
const CONCURRENCY: usize = 8;

/// Shake hands for each host, and say whose certificate clients get
#[derive(Args)]
#[command(after_help = "\
Examples:
  kvtls verify ingress/web -n shop
  kvtls verify -A --address 127.0.0.1:8443    through a kubectl port-forward

Exits 0 only if every host is served its Secret's certificate, and that passes every check.")]
pub(super) struct Verify {
    /// An object, such as ingress/web; without one, all that are managed
    #[arg(value_name = "KIND/NAME", num_args = 1..=2)]
    object: Vec<String>,

    /// In every namespace
    #[arg(short = 'A', long, conflicts_with = "object")]
    all_namespaces: bool,

    /// Connect here, and not to the address in the object's status; may be repeated
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Vec<Address>,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextFormat,
}

/// One object, and all that it takes to judge what its hosts are served.
struct Verifier<'a> {
    cluster: &'a Cluster,
    hosts: &'a Hosts<'a>,
    instance: &'a Instance,
    object: Arc<Object>,
    plan: Option<Plan>,
    addresses: Vec<Address>,
}

impl Verify {
    pub(super) async fn execute(self, connection: &Connection) -> Exit {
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
        let verifier = |listed: &Listed| {
            let parent = listed.object.parent().and_then(|id| inventory.object(&id));
            let Planned { instance, plan, .. } = installed.plan(listed, parent.as_deref(), true);
            Verifier {
                cluster: &view.cluster,
                hosts: &hosts,
                instance,
                object: listed.object.clone(),
                plan,
                addresses: if self.address.is_empty() {
                    listed.addresses.clone()
                } else {
                    self.address.clone()
                },
            }
        };
        let verifiers: Vec<_> = match &named {
            Some((kind, name)) => vec![verifier(&target::fetch(&view.cluster, *kind, name).await?)],
            None => routing_objects(&inventory, namespace)?
                .map(verifier)
                .collect(),
        };
        if verifiers.is_empty() {
            return Err(Failure::other(format!(
                "there is no managed object{}",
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
        let is_well = rows.iter().all(|row| row.problems.is_empty());
        Ok(if is_well {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

/// Those that are managed.
fn routing_objects<'a>(
    inventory: &'a Inventory,
    namespace: &'a str,
) -> Result<impl Iterator<Item = &'a Listed>, Failure> {
    inventory.gaps.require(ApiType::Managed(Kind::Ingress))?;
    for part in inventory
        .gaps
        .lines(|api_type| Kind::ROUTING.map(ApiType::Managed).contains(&api_type))
    {
        output::remark(&format!("Not seen: {part}"));
    }
    Ok(inventory.objects.values().filter(move |listed| {
        let ObjectId { kind, key } = &listed.object.id;
        listed.is_managed()
            && Kind::ROUTING.contains(kind)
            && (namespace.is_empty() || key.namespace() == namespace)
    }))
}

impl Verifier<'_> {
    async fn rows(mut self) -> Result<Vec<Row>, Failure> {
        if self.addresses.is_empty()
            && let Some(parent) = self.object.parent()
        {
            let parent = self
                .cluster
                .get(ApiType::Managed(Kind::Gateway), &parent.key)
                .await;
            let parent = parent
                .ok()
                .flatten()
                .and_then(|stored| Listed::read(Kind::Gateway, stored).ok());
            self.addresses = parent.map(|parent| parent.addresses).unwrap_or_default();
        }
        let targets = self
            .plan
            .iter()
            .flat_map(|plan| handshakes::targets(&self.object, plan));
        let targets: Vec<_> = targets.collect();
        let unknown = |problem: String| Ok(vec![self.row().failing(Outcome::Unknown, problem)]);
        if targets.is_empty() {
            return unknown("it serves no Secret of kvtls's: kvtls explain says why".to_owned());
        }
        if self.addresses.is_empty() {
            return unknown("its status has no address: give one with --address".to_owned());
        }
        let mut rows = Vec::new();
        for of_secret in targets.chunk_by(|one, other| one.slot.secret == other.slot.secret) {
            let secret = self
                .secret(&self.object.id.key.sibling(&of_secret[0].slot.secret))
                .await?;
            let asked = stream::iter(of_secret).map(|target| self.ask(target, &targets, &secret));
            rows.extend(asked.buffered(CONCURRENCY).concat().await);
        }
        if rows.is_empty() {
            return unknown("no listener has that port: give --address with no port".to_owned());
        }
        Ok(rows)
    }

    /// One row for each address that leads to this place.
    async fn ask(
        &self,
        target: &ProbeTarget<'_>,
        all: &[ProbeTarget<'_>],
        secret: &Result<Secret, &str>,
    ) -> Vec<Row> {
        let expected = secret
            .as_ref()
            .ok()
            .and_then(|secret| secret.chain.as_deref());
        let row = Row {
            host: target.name(&expected.map(Chain::names).unwrap_or_default()),
            secret: Some(target.slot.secret.clone()),
            ..self.row()
        };
        let leads_here = |address: &&Address| {
            target.place.listener.is_none()
                || address
                    .port
                    .is_none_or(|port| handshakes::port_behind(all, port) == Some(target.port()))
        };
        let mut rows = Vec::new();
        for address in self.addresses.iter().filter(leads_here) {
            match handshake::resolve(address, target.port()).await {
                Ok(sockets) => rows.extend(
                    join_all(
                        sockets
                            .into_iter()
                            .map(|socket| self.shake(row.clone(), socket, secret)),
                    )
                    .await,
                ),
                Err(cause) => {
                    let row = Row {
                        address: Some(address.to_string()),
                        ..row.clone()
                    };
                    rows.push(row.failing(
                        Outcome::Unreachable,
                        format!("the address {cause}: check its spelling"),
                    ));
                }
            }
        }
        rows
    }

    async fn shake(&self, mut row: Row, address: SocketAddr, secret: &Result<Secret, &str>) -> Row {
        row.address = Some(address.to_string());
        let chain = match handshake::chain_at(address, row.host.as_deref()).await {
            Ok(chain) => chain,
            Err(cause) => {
                let fix = match cause {
                    HandshakeError::WrongKey => {
                        "the proxy has loaded another certificate's key, so restart it"
                    }
                    _ => {
                        "check that it is the proxy's HTTPS port, and that it can be reached from here"
                    }
                };
                return row.failing(Outcome::Unreachable, format!("the address {cause}: {fix}"));
            }
        };
        let now = Timestamp::now();
        let info = chain.check_for(Usage::Server, &self.instance.trust, now);
        row.chain = info.summaries().collect();
        row.checks = info.check_results();
        let hosts = Vec::from_iter(row.host.as_deref().map(Host::from));
        for finding in info.findings(&hosts, now) {
            row.problems
                .push(format!("the certificate that is served {finding}"));
        }
        let secret = match secret {
            Ok(secret) => secret,
            Err(cause) => {
                let name = quoted(row.secret.as_deref().unwrap_or_default());
                return row.failing(
                    Outcome::Unknown,
                    format!("Secret {name} {cause}, so there is nothing to compare with"),
                );
            }
        };
        if secret
            .chain
            .as_ref()
            .is_some_and(|expected| expected.has_same_leaf(&chain))
        {
            return Row {
                result: Outcome::Served,
                ..row
            };
        }
        let holder = self.holder_of(&chain, &info, row.host.as_deref()).await;
        let unexpected = UnexpectedCertificate {
            info: &info,
            history: &secret.versions.history,
            holder: holder.as_ref(),
            is_default: handshake::is_the_default_at(address, &chain).await,
        };
        row.serving(&unexpected.identify())
    }

    async fn holder_of(
        &self,
        chain: &Chain,
        info: &Arc<CertInfo>,
        asked: Option<&str>,
    ) -> Option<ObjectId> {
        let proxy = Proxy::of(&self.object, self.plan.as_ref()?)?;
        let names = handshakes::names_to_search(asked, info);
        for neighbour in self.hosts.neighbours(&self.object.id, proxy, &names) {
            if let Ok(Ok(Secret {
                chain: Some(theirs),
                ..
            })) = self.secret(&neighbour.secret).await
                && theirs.has_same_leaf(chain)
            {
                return Some(neighbour.id);
            }
        }
        None
    }

    /// The inner error continues "the Secret …".
    async fn secret(&self, key: &Key) -> Result<Result<Secret, &'static str>, Failure> {
        match self
            .cluster
            .get::<UnopenedSecret>(ApiType::Secret, key)
            .await
        {
            Ok(secret) => Ok(secret.map(|secret| secret.open()).ok_or("does not exist")),
            Err(error) => Ok(error
                .forbidden_or_fatal()
                .map(|_| Err("is hidden from you by RBAC"))?),
        }
    }

    fn row(&self) -> Row {
        let ObjectId { kind, key } = &self.object.id;
        Row {
            kind: *kind,
            namespace: key.namespace().to_owned(),
            name: key.name().to_owned(),
            host: None,
            address: None,
            secret: None,
            result: Outcome::Unknown,
            whose: None,
            problems: Vec::new(),
            chain: Vec::new(),
            checks: Vec::new(),
        }
    }
}
