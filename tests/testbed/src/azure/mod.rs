//! Key Vault and Entra, behind an HTTPS proxy on loopback that forwards nothing.
//!
//! kvtls reaches it through `HTTPS_PROXY` and `SSL_CERT_FILE` alone, with the real SDK and no switch of its own.

mod entra;
mod key_vault;
mod server;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use parking_lot::{Mutex, MutexGuard};

use crate::pki::Leaf;

pub const TENANT: &str = "11111111-1111-1111-1111-111111111111";
/// The operator's own identity.
pub const OPERATOR: &str = "22222222-2222-2222-2222-222222222222";
pub const CLIENT_SECRET: &str = "the-client-secret";
pub const AUDIENCE: &str = "api://AzureADTokenExchange";
/// What the managed identity stand-in expects in `X-IDENTITY-HEADER`.
pub const IDENTITY_HEADER: &str = "the-identity-header";

pub struct Azure {
    pub port: u16,
    state: Arc<Mutex<State>>,
    task: tokio::task::JoinHandle<()>,
}

#[derive(Default)]
pub struct State {
    /// The attribute of every secret. A vault returns a secret after that time too.
    pub exp: Option<i64>,
    /// By `vault/name`, oldest first.
    versions: HashMap<String, Vec<Version>>,
    faults: HashMap<String, Fault>,
    pub latency: Duration,
    /// The vaults know only API version 7.4, like a cloud that has yet to get the newer ones.
    pub is_lagging: bool,
    pub identities: HashMap<String, Identity>,
    /// The client id and resource of each access token.
    tokens: HashMap<String, (String, String)>,
    /// Those that get a claims challenge.
    revoked: Vec<String>,
    /// Entra answers every sign-in with this AADSTS code.
    pub sign_in_error: Option<u32>,
    /// Each read that carried a token.
    pub reads: Vec<Read>,
    /// Each page of versions that was asked for.
    pub listings: Vec<Read>,
    /// As under an access policy that has only `get`.
    pub forbids_listing: bool,
    /// In place of the vault's own, in each `nextLink`.
    pub next_link_host: Option<String>,
    /// The client id of each request for a token.
    pub sign_ins: Vec<String>,
    /// Each host that the proxy was asked for.
    pub hosts: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Identity {
    /// The subjects of its federated credentials.
    pub subjects: Vec<String>,
    /// It may read each `vault/name` that starts with one of these.
    pub grants: Vec<String>,
}

struct Version {
    id: String,
    value: String,
    is_enabled: bool,
    /// In seconds since 1970.
    created: u64,
}

#[derive(Clone, Debug)]
pub struct Read {
    /// `vault/name`
    pub certificate: String,
    /// `None` when the newest was asked for.
    pub version: Option<String>,
    pub client_id: String,
    pub at: Instant,
}

#[derive(Clone, Debug)]
pub enum Fault {
    Hang,
    /// Closes the connection with no reply.
    Reset,
    Status(u16),
    /// A 403 with this inner code.
    Forbidden(&'static str),
    SubscriptionDisabled,
    /// A 401 that asks for a newer token, whichever is sent.
    Claims,
    /// A 429, perhaps with `Retry-After`.
    Throttle(Option<u64>),
    /// A 200 with this body.
    Body(String),
    Redirect(String),
}

impl State {
    /// As continuous access evaluation does.
    pub fn revoke_tokens(&mut self) {
        self.revoked = self.tokens.keys().cloned().collect();
    }

    fn store(&mut self, certificate: &str, value: &str) -> String {
        let id = format!("{:032x}", fastrand::u128(..));
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        self.store_as(certificate, &id, value, now.as_secs());
        id
    }

    /// Tests upload faster than people do, so each version gets a second of its own.
    fn store_as(&mut self, certificate: &str, id: &str, value: &str, created: u64) {
        let versions = self.versions.entry(in_vault(certificate)).or_default();
        versions.push(Version {
            id: id.to_owned(),
            value: value.to_owned(),
            is_enabled: true,
            created: created.max(versions.last().map_or(0, |last| last.created + 1)),
        });
    }
}

impl Azure {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let served = state.clone();
        let (port, task) = crate::listen(move |stream| server::proxy(stream, served.clone()));
        Self { port, state, task }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Lets a ServiceAccount sign in as `client_id`, which may read what starts with `grant`.
    pub fn federate(&self, client_id: &str, namespace: &str, service_account: &str, grant: &str) {
        let mut state = self.state();
        let identity = state.identities.entry(client_id.to_owned()).or_default();
        identity.subjects.push(format!(
            "system:serviceaccount:{namespace}:{service_account}"
        ));
        identity.grants.push(grant.to_owned());
    }

    /// Adds a version with any value, and returns its id. A bare name is in the vault `shop`.
    pub fn store(&self, certificate: &str, value: &str) -> String {
        self.state().store(certificate, value)
    }

    /// Adds one that was made long ago.
    pub fn store_as(&self, certificate: &str, id: &str, value: &str) {
        self.state().store_as(certificate, id, value, 1_000_000_000);
    }

    /// As if this much time had passed since each of its versions was made.
    pub fn age(&self, certificate: &str, time: Duration) {
        let mut state = self.state();
        for version in state.versions.get_mut(&in_vault(certificate)).unwrap() {
            version.created -= time.as_secs();
        }
    }

    /// Adds a version for these hosts, as a PFX.
    pub fn issue(&self, certificate: &str, hosts: &[&str]) -> Leaf {
        let leaf = Leaf::new(hosts);
        self.store(certificate, &leaf.pfx());
        leaf
    }

    pub fn disable_newest(&self, certificate: &str) {
        self.set_enabled(
            certificate,
            self.versions(certificate).last().unwrap(),
            false,
        );
    }

    /// The ids of its versions, oldest first.
    pub fn versions(&self, certificate: &str) -> Vec<String> {
        self.state().versions[&in_vault(certificate)]
            .iter()
            .map(|version| version.id.clone())
            .collect()
    }

    pub fn set_enabled(&self, certificate: &str, id: &str, is_enabled: bool) {
        let mut state = self.state();
        let mut versions = state
            .versions
            .get_mut(&in_vault(certificate))
            .unwrap()
            .iter_mut();
        versions
            .find(|version| version.id == id)
            .unwrap()
            .is_enabled = is_enabled;
    }

    pub fn break_vault(&self, vault: &str, fault: Fault) {
        self.state().faults.insert(vault.to_owned(), fault);
    }

    pub fn mend(&self) {
        self.state().faults.clear();
    }

    pub fn reads_of(&self, certificate: &str) -> Vec<Read> {
        self.state()
            .reads
            .iter()
            .filter(|read| read.certificate == in_vault(certificate))
            .cloned()
            .collect()
    }

    /// Waits until the certificate has been read this many more times.
    #[track_caller]
    pub fn wait_for_reads(&self, certificate: &str, more: usize) {
        let wanted = self.reads_of(certificate).len() + more;
        crate::wait_until("the vault to be read again", || {
            self.reads_of(certificate).len() >= wanted
        });
    }
}

impl Drop for Azure {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn in_vault(certificate: &str) -> String {
    if certificate.contains('/') {
        certificate.to_owned()
    } else {
        format!("shop/{certificate}")
    }
}
