//! The handshakes for one object. Each of its hosts gets a row, even one that cannot be asked.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use futures::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use kvtls_core::{
    api::ObjectId,
    decide::probe::handshakes::{self, UnexpectedCertificate},
    key::Key,
    kinds::{Object, Place},
    plan::{Plan, Proxy},
    source::{Address, Source},
    text::quoted,
};
use kvtls_io::{
    cluster::{ApiError, Cluster},
    handshake::{self, HandshakeError},
};
use kvtls_x509::{CertInfo, Chain, Host, Usage};

use super::{
    CONCURRENCY,
    row::{Outcome, Row},
};
use crate::{
    Failure,
    inspect::survey::{DEFAULT, Fault, Surveyed},
    installation::installed::Instance,
    inventory::{Hosts, Inventory},
    lists::RevocationCheck,
};

/// One object, and all that it takes to judge what its hosts are served.
pub(super) struct Verifier<'a> {
    pub cluster: &'a Cluster,
    pub inventory: &'a Inventory,
    pub hosts: &'a Hosts<'a>,
    pub revocation: &'a RevocationCheck,
    pub instance: &'a Instance,
    pub object: Arc<Object>,
    pub plan: Option<Plan>,
    /// A host that is not kvtls's is compared with the Secret that it names.
    pub is_for_all: bool,
    pub addresses: Vec<Address>,
    /// Only the hosts of this `vault/name`.
    pub certificate: Option<&'a str>,
    /// What that of each served certificate has to start with.
    pub thumbprint: Option<&'a str>,
}

struct Target<'a> {
    place: Place<'a>,
    /// `None` when it is kvtls's to fill, and is not served from a Secret of kvtls's.
    secret: Option<Key>,
}

impl Verifier<'_> {
    pub(super) async fn rows(self) -> Result<Vec<Row>, Failure> {
        let targets = self.targets();
        let unknown = |problem: &str| {
            Ok(vec![
                self.row().failing(Outcome::Unknown, problem.to_owned()),
            ])
        };
        if targets.iter().all(|target| target.secret.is_none()) {
            return unknown(
                "it serves no Secret of kvtls's: kvtls explain says why, and --all takes it in",
            );
        }
        if self.addresses.is_empty() {
            return unknown("its status has no address: give one with --address");
        }
        let mut expected = HashMap::new();
        for key in targets.iter().filter_map(|target| target.secret.as_ref()) {
            if !expected.contains_key(key) {
                expected.insert(key, self.expected(key).await?);
            }
        }
        let asked = stream::iter(&targets).map(|target| {
            let expected = target.secret.as_ref().and_then(|key| expected.get(key));
            self.ask(target, &targets, expected)
        });
        Ok(asked.buffered(CONCURRENCY).concat().await)
    }

    /// A listener that has not opted in is compared with the Secret that it names.
    fn targets(&self) -> Vec<Target<'_>> {
        let object = &*self.object;
        let mut ours = HashMap::new();
        let mut ignored = &[][..];
        if let Some(plan) = self.plan.as_ref().filter(|plan| !plan.slots.is_empty()) {
            ignored = &plan.ignored;
            for target in handshakes::targets(object, plan) {
                ours.insert(target.index, object.id.key.sibling(&target.slot.secret));
            }
        }
        let places = object
            .places()
            .into_iter()
            .zip(object.secret_of_each_place());
        let planned = self
            .plan
            .as_ref()
            .map(Plan::filled_places)
            .unwrap_or_default();
        let is_unseen = object.places_served_unseen();
        let targets = places.enumerate().filter_map(|(index, (place, named))| {
            let is_theirs = place
                .listener
                .is_some_and(|listener| ignored.contains(&listener.name));
            let secret = match ours.remove(&index) {
                None if is_theirs || self.is_for_all => {
                    match named.or(is_unseen[index].then(|| object.id.key.sibling(DEFAULT))) {
                        None if !planned.contains(&index) => return None,
                        secret => secret,
                    }
                }
                ours => ours,
            };
            self.is_wanted(index, secret.as_ref())
                .then_some(Target { place, secret })
        });
        targets.collect()
    }

    /// A place counts for the certificate that it is to get, as well as for the one that it has.
    fn is_wanted(&self, place: usize, secret: Option<&Key>) -> bool {
        let Some(certificate) = self.certificate else {
            return true;
        };
        let mut slots = self.plan.iter().flat_map(|plan| &plan.slots);
        secret.is_some_and(|key| self.inventory.is_filled_from(key, certificate))
            || slots.any(|slot| {
                matches!(&slot.source, Source::Vault(uri) if uri.short() == certificate)
                    && slot
                        .places
                        .binary_search_by_key(&place, |(at, _)| *at)
                        .is_ok()
            })
    }

    /// One row for each address that leads to this place, or one that says why none does.
    async fn ask(
        &self,
        target: &Target<'_>,
        all: &[Target<'_>],
        expected: Option<&Surveyed>,
    ) -> Vec<Row> {
        let names = expected
            .and_then(Surveyed::chain)
            .map(Chain::names)
            .unwrap_or_default();
        let row = Row {
            host: handshakes::name_to_ask(target.place, &names),
            secret: target.secret.as_ref().map(|key| key.name().to_owned()),
            filled_by: expected.map(|expected| expected.filled_by),
            ..self.row()
        };
        let Some(expected) = expected else {
            return vec![
                row.skipped("it is not served from a Secret of kvtls's: kvtls explain says why"),
            ];
        };
        let port = target.place.port();
        let port_behind =
            |given| handshakes::port_behind(all.iter().map(|target| target.place), given);
        let leads_here = |address: &&Address| {
            address
                .port
                .is_none_or(|given| port_behind(given) == Some(port))
        };
        let mut rows = Vec::new();
        for address in self.addresses.iter().filter(leads_here) {
            match handshake::resolve(address, port).await {
                Ok(sockets) => {
                    let shake = |socket| self.shake(row.clone(), socket, expected);
                    rows.extend(join_all(sockets.into_iter().map(shake)).await);
                }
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
        if rows.is_empty() {
            rows.push(row.skipped(&format!("no address leads to its port, {port}: add an --address with that port, or with none")));
        }
        rows
    }

    async fn shake(&self, mut row: Row, address: SocketAddr, expected: &Surveyed) -> Row {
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
        let (info, standing) = self
            .revocation
            .of(chain.check_for(Usage::Server, &self.instance.trust, now))
            .await;
        row.revocation = Some(standing);
        row.chain = info.summaries().collect();
        row.checks = info.check_results();
        row.thumbprint = Some(info.thumbprint());
        row.expires = Some(info.expiry());
        row.issuer = row.chain.first().map(|leaf| leaf.issuer.clone());
        let hosts = Vec::from_iter(row.host.as_deref().map(Host::from));
        for finding in info.findings(&hosts, now) {
            row.problems
                .push(format!("the certificate that is served {finding}"));
        }
        let missed = self
            .thumbprint
            .filter(|it| !info.thumbprint().starts_with(it));
        if let Some(expected) = missed {
            let served = &info.thumbprint()[..expected.len()];
            row.problems.insert(0, format!("it serves {served}, and not {expected}: kvtls status says whether a renewal waits or is held"));
        }
        let name = quoted(row.secret.as_deref().unwrap_or_default());
        row.not_compared = match expected.fault {
            Some(Fault::Hidden) => Some(format!(
                "it was not compared with Secret {name}, which is hidden from you by RBAC"
            )),
            Some(Fault::Default) => {
                Some("it names no Secret, so this is the proxy's default certificate".to_owned())
            }
            _ => None,
        };
        if row.not_compared.is_some() {
            return row;
        }
        let Some(secret) = &expected.stored else {
            let why = format!("Secret {name} does not exist, so there is nothing to compare with");
            return row.failing(Outcome::Unknown, why);
        };
        if expected.chain().is_some_and(|it| it.has_same_leaf(&chain)) {
            row.result = if missed.is_some() {
                Outcome::Different
            } else {
                Outcome::Served
            };
            return row;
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
            if let Ok(theirs) = self.expected(&neighbour.secret).await
                && theirs.chain().is_some_and(|it| it.has_same_leaf(chain))
            {
                return Some(neighbour.id);
            }
        }
        None
    }

    async fn expected(&self, key: &Key) -> Result<Surveyed, ApiError> {
        Surveyed::read(key, Usage::Server, &self.instance.trust, self.cluster).await
    }

    fn row(&self) -> Row {
        let ObjectId { kind, key } = &self.object.id;
        Row {
            kind: kind.name(),
            namespace: key.namespace().to_owned(),
            name: key.name().to_owned(),
            ..Row::default()
        }
    }
}
