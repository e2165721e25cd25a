//! Traefik as the ingress controller, and a client that verifies what it serves.

use serde_json::json;
use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use tokio_rustls::rustls::{
    ClientConfig, ClientConnection, RootCertStore, Stream,
    client::Resumption,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{Bed, Link, Process, free_port, manifests::text_in, pki, run, scratch, tool};

pub struct Traefik {
    pub port: u16,
    process: Process,
}

impl Traefik {
    pub fn for_ingresses(bed: &Bed) -> Self {
        Self::start(bed, "kubernetesingress")
    }

    /// For these namespaces, split by commas. It pools their certificates.
    pub fn for_ingresses_in(bed: &Bed, namespaces: &str) -> Self {
        let flag = format!("--providers.kubernetesingress.namespaces={namespaces}");
        Self::with_flags(free_port(), bed.cluster.port, bed, &[flag])
    }

    /// A listener's port must be this one's.
    pub fn for_gateways(bed: &Bed) -> Self {
        Self::start(bed, "kubernetesgateway")
    }

    /// The same, with this port for plain HTTP too.
    pub fn for_gateways_with_http(bed: &Bed, http: u16) -> Self {
        let flags = [
            format!("--providers.kubernetesgateway.namespaces={}", bed.namespace),
            format!("--entrypoints.web.address=127.0.0.1:{http}"),
        ];
        Self::with_flags(free_port(), bed.cluster.port, bed, &flags)
    }

    /// For IngressRoutes, TLSStores and TLSOptions.
    pub fn for_its_own_resources(bed: &Bed) -> Self {
        Self::start(bed, "kubernetescrd")
    }

    /// With no cluster. Each folder has a `tls.crt` and a `tls.key`.
    pub fn for_files(folders: &[&Path]) -> Self {
        let pair = |folder: &&Path| json!({"certFile": folder.join("tls.crt"), "keyFile": folder.join("tls.key")});
        let config = scratch("traefik").join("certificates.yaml");
        fs::write(
            &config,
            json!({"tls": {"certificates": Vec::from_iter(folders.iter().map(pair))}}).to_string(),
        )
        .unwrap();
        Self::run(
            tool("traefik").arg(format!("--providers.file.filename={}", config.display())),
            free_port(),
        )
    }

    /// For all three, in every namespace.
    pub fn for_everything(bed: &Bed) -> Self {
        let providers = ["kubernetesingress", "kubernetesgateway", "kubernetescrd"];
        let flags = providers.map(|provider| format!("--providers.{provider}=true"));
        Self::with_flags(free_port(), bed.cluster.port, bed, &flags)
    }

    /// One that reaches the API server through `link`, and goes stale while that is down.
    pub fn behind(link: &Link, bed: &Bed) -> Self {
        Self::start_at(free_port(), link.port, bed, "kubernetesingress")
    }

    /// Only for one that serves Ingresses.
    pub fn restart(self, bed: &Bed) -> Self {
        let port = self.port;
        drop(self);
        Self::start_at(port, bed.cluster.port, bed, "kubernetesingress")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    fn start(bed: &Bed, provider: &str) -> Self {
        Self::start_at(free_port(), bed.cluster.port, bed, provider)
    }

    fn start_at(port: u16, api_port: u16, bed: &Bed, provider: &str) -> Self {
        let flag = format!("--providers.{provider}.namespaces={}", bed.namespace);
        Self::with_flags(port, api_port, bed, &[flag])
    }

    fn with_flags(port: u16, api_port: u16, bed: &Bed, flags: &[String]) -> Self {
        let mut command = tool("traefik");
        command.env(
            "KUBECONFIG",
            bed.cluster.kubeconfig("admin", &bed.namespace, api_port),
        );
        Self::run(command.args(flags), port)
    }

    fn run(command: &mut Command, port: u16) -> Self {
        command.arg(format!("--entrypoints.websecure.address=127.0.0.1:{port}"));
        command.args([
            "--providers.providersthrottleduration=50ms",
            "--global.checknewversion=false",
            "--global.sendanonymoususage=false",
        ]);
        Self {
            port,
            process: Process::start(command),
        }
    }

    #[track_caller]
    pub fn wait_to_serve(&self, host: &str, leaf: &pki::Leaf) {
        let is_served = || {
            handshake(self.port, host)
                .is_ok_and(|served| served == leaf.der())
                .then_some(())
        };
        self.process.wait_for(
            &format!("Traefik to serve the certificate for {host}"),
            is_served,
        );
    }

    /// The leaf, from a handshake that verified its chain, dates and name against the root alone.
    pub fn handshake(&self, host: &str) -> Result<Vec<u8>, String> {
        handshake(self.port, host)
    }

    pub fn visit(&self, hosts: &[&str]) -> Visitor {
        let port = self.port;
        Visitor::start(hosts, move |host| handshake(port, host))
    }

    /// A request with the key pair of this Secret. In TLS 1.3 a client learns only from the reply that it was accepted.
    pub fn request_as(&self, secret: &serde_json::Value, host: &str) -> Result<Vec<u8>, String> {
        connect(self.port, host, Some(secret))
    }

    /// `secret` is asked before each request, as a client reloads its files.
    pub fn visit_as(
        &self,
        secret: impl Fn() -> serde_json::Value + Send + 'static,
        host: &str,
    ) -> Visitor {
        let port = self.port;
        Visitor::start(&[host], move |host| connect(port, host, Some(&secret())))
    }

    /// A client that trusts this root alone. It takes sound chains that rustls does not, and refuses weak ones.
    pub fn openssl_client(&self, root_pem: &str) -> OpensslClient {
        let root = scratch("client").join("root.pem");
        fs::write(&root, root_pem).unwrap();
        OpensslClient {
            port: self.port,
            root,
        }
    }
}

#[derive(Clone)]
pub struct OpensslClient {
    port: u16,
    root: PathBuf,
}

impl OpensslClient {
    /// The leaf, from a handshake that verified it.
    pub fn handshake(&self, host: &str) -> Result<Vec<u8>, String> {
        let mut command = tool("openssl");
        command.args([
            "s_client",
            "-connect",
            &format!("127.0.0.1:{}", self.port),
            "-servername",
            host,
        ]);
        command.args([
            "-verify_hostname",
            host,
            "-verify_return_error",
            "-auth_level",
            "2",
        ]);
        let run = run(
            command
                .args(["-no-CApath", "-no-CAstore", "-CAfile"])
                .arg(&self.root),
            "",
        );
        match pem::parse(&run.stdout) {
            Ok(leaf) if run.code == Some(0) => Ok(leaf.into_contents()),
            _ => Err(format!("{host}: {}", run.stderr)),
        }
    }

    pub fn visit(&self, hosts: &[&str]) -> Visitor {
        let client = self.clone();
        Visitor::start(hosts, move |host| client.handshake(host))
    }
}

/// Shakes hands with each host again and again, until told to leave.
pub struct Visitor {
    is_done: Arc<AtomicBool>,
    thread: Option<JoinHandle<Vec<Result<(), String>>>>,
}

impl Visitor {
    fn start(
        hosts: &[&str],
        handshake: impl Fn(&str) -> Result<Vec<u8>, String> + Send + 'static,
    ) -> Self {
        let (hosts, is_done) = (
            Vec::from_iter(hosts.iter().map(ToString::to_string)),
            Arc::new(AtomicBool::new(false)),
        );
        let told = is_done.clone();
        let thread = thread::spawn(move || {
            let mut results = Vec::new();
            while results.is_empty() || !told.load(Ordering::Relaxed) {
                for host in &hosts {
                    thread::sleep(Duration::from_millis(10));
                    results.push(handshake(host).map(drop));
                }
            }
            results
        });
        Self {
            is_done,
            thread: Some(thread),
        }
    }

    #[track_caller]
    pub fn saw_no_failure(mut self) {
        self.is_done.store(true, Ordering::Relaxed);
        let results = self.thread.take().unwrap().join().unwrap();
        assert!(!results.is_empty());
        assert_eq!(
            results.iter().find(|result| result.is_err()),
            None,
            "among {} handshakes",
            results.len()
        );
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        self.is_done.store(true, Ordering::Relaxed);
    }
}

fn handshake(port: u16, host: &str) -> Result<Vec<u8>, String> {
    connect(port, host, None)
}

fn connect(port: u16, host: &str, secret: Option<&serde_json::Value>) -> Result<Vec<u8>, String> {
    let mut roots = RootCertStore::empty();
    roots
        .add(pem::parse(pki::root_pem()).unwrap().into_contents().into())
        .unwrap();
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap();
    let builder = builder.with_root_certificates(roots);
    let mut config = match secret {
        None => builder.with_no_client_auth(),
        Some(secret) => {
            let chain = text_in(secret, "tls.crt");
            let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).map(Result::unwrap);
            let key = PrivateKeyDer::from_pem_slice(text_in(secret, "tls.key").as_bytes()).unwrap();
            builder.with_client_auth_cert(chain.collect(), key).unwrap()
        }
    };
    config.resumption = Resumption::disabled();
    let mut connection =
        ClientConnection::new(Arc::new(config), host.to_owned().try_into().unwrap()).unwrap();
    let shaken = TcpStream::connect(("127.0.0.1", port)).and_then(|mut socket| {
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        connection.complete_io(&mut socket)?;
        if secret.is_some() {
            let mut stream = Stream::new(&mut connection, &mut socket);
            write!(stream, "GET / HTTP/1.0\r\nHost: {host}\r\n\r\n")?;
            stream.read_exact(&mut [0; 4])?;
        }
        Ok(())
    });
    shaken.map_err(|error| format!("{host}: {error}"))?;
    Ok(connection.peer_certificates().ok_or("no certificate")?[0].to_vec())
}
