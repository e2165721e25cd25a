//! `make playground`: an empty cluster, vaults and Traefik, on which to install the chart and try things by hand.

mod kubelet;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};

use self::kubelet::Kubelet;
use crate::{Bed, Cluster, Issuer, Traefik, azure, forge::Draft, manifests, pki::Leaf, project};

const HOST: &str = "shop.example.com";

pub struct Playground {
    /// For a shell to source: the way to the cluster, and the commands `upload` and `visit`.
    pub shell_file: PathBuf,
    _traefik: Traefik,
    _issuer: Issuer,
    /// The kubelet works until this is dropped.
    _is_open: mpsc::Sender<()>,
}

impl Playground {
    pub fn start(binary: impl AsRef<Path>) -> Self {
        let cluster = Cluster::start();
        cluster.install_gateway_api();
        cluster.install_cert_manager();
        cluster.install_traefiks_resources();
        cluster.start_garbage_collector();
        let bed = Bed::in_namespace(cluster, binary, "shop");
        bed.create(&manifests::ingress_class(
            "traefik",
            "traefik.io/ingress-controller",
        ));
        bed.azure.federate(azure::OPERATOR, "kvtls", "kvtls", "");
        let (traefik, issuer) = (Traefik::for_everything(&bed), Issuer::start(&bed));
        write_certificates(&bed.folder);
        let shell_file = bed.folder.join("playground.sh");
        fs::write(
            &shell_file,
            variables(&bed, &traefik) + include_str!("commands.sh"),
        )
        .unwrap();

        let (is_open, closing) = mpsc::channel();
        let mut kubelet = Kubelet::new(bed);
        thread::spawn(move || {
            while closing.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout)
            {
                kubelet.sync();
            }
        });
        Self {
            shell_file,
            _traefik: traefik,
            _issuer: issuer,
            _is_open: is_open,
        }
    }
}

/// Each has its file's name as its common name, so that a visitor can tell which is served.
fn write_certificates(folder: &Path) {
    let pfx = |name, host| BASE64.decode(Leaf::named(name, &[host]).pfx()).unwrap();
    let by_hand = Leaf::named("by-hand", &[HOST]);
    let self_signed = Draft::leaf(&[HOST]).named("self-signed").self_signed();
    for (name, contents) in [
        ("by-hand.crt", by_hand.chain_pem().into_bytes()),
        ("by-hand.key", by_hand.key_pem().into_bytes()),
        ("self-signed.pem", self_signed.with(&[]).pem().into_bytes()),
        ("first.pfx", pfx("first", HOST)),
        ("second.pfx", pfx("second", HOST)),
        ("third.pfx", pfx("third", HOST)),
        ("wildcard.pfx", pfx("wildcard", "*.example.com")),
    ] {
        fs::write(folder.join(name), contents).unwrap();
    }
}

fn variables(bed: &Bed, traefik: &Traefik) -> String {
    let kubeconfig = bed
        .cluster
        .kubeconfig("admin", &bed.namespace, bed.cluster.port);
    let (tools, programs) = (project(".tools/bin"), bed.binary.parent().unwrap());
    [
        (
            "PATH",
            format!("{}:{}:$PATH", programs.display(), tools.display()),
        ),
        ("KUBECONFIG", kubeconfig.display().to_string()),
        ("FILES", bed.folder.display().to_string()),
        ("CLIENT_ID", azure::OPERATOR.to_owned()),
        ("TRAEFIK", traefik.address()),
        ("VAULTS", format!("127.0.0.1:{}", bed.azure.port)),
    ]
    .map(|(name, value)| format!("export {name}=\"{value}\"\n"))
    .concat()
}
