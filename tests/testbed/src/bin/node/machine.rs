//! A node in QEMU, under software emulation. It reaches the API server and the vault emulator, and nothing else.

use std::{path::Path, process::Command};

use testbed::{Bed, Process, free_port, wait_for};

/// The vault emulator, as the pods see it.
pub const VAULT_PROXY: &str = "http://10.0.0.4:3128";
const NODE: &str = "node/localhost";

pub struct Machine {
    _qemu: Process,
    kubelet_port: u16,
}

/// `folder` has what `scripts/node` assembled. Returns once the node is Ready.
pub fn boot(bed: &Bed, folder: &Path) -> Machine {
    let kubelet_port = free_port();
    let relay =
        |from: &str, port: u16| format!("guestfwd=tcp:{from}-cmd:./busybox nc 127.0.0.1 {port}");
    let network = [
        // The subnet is the cluster's Service range, whose first address pods take for the API server's.
        "user,model=virtio-net-pci,restrict=on,ipv6=off,net=10.0.0.0/24".to_owned(),
        relay("10.0.0.1:443", bed.cluster.port),
        relay(VAULT_PROXY.trim_start_matches("http://"), bed.azure.port),
        format!("hostfwd=tcp:127.0.0.1:{kubelet_port}-10.0.0.15:{kubelet_port}"),
    ];
    let qemu = Process::start(
        Command::new("qemu-system-x86_64")
            .current_dir(folder)
            .args(["-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "3072"])
            .args(["-nographic", "-no-reboot"])
            .args(["-kernel", "vmlinuz", "-initrd", "initramfs"])
            .args(["-nic", &network.join(",")])
            .arg("-append")
            .arg(format!(
                "console=ttyS0 quiet panic=-1 KUBELET_PORT={kubelet_port}"
            )),
    );

    for condition in ["--for=create", "--for=condition=Ready"] {
        let waited = bed.kubectl(&["wait", NODE, condition, "--timeout=4m"], "");
        assert_eq!(waited.code, Some(0), "{}{}", waited.stderr, qemu.log());
    }
    Machine {
        _qemu: qemu,
        kubelet_port,
    }
}

impl Machine {
    /// One of the kubelet's figures for the cgroup of a pod's container, in MiB.
    pub fn mebibytes(&self, pod: &str, metric: &str) -> f64 {
        // The kubelet has signed its own certificate.
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_danger_accept_invalid_certs(true);
        let (client, port) = (client.build().unwrap(), self.kubelet_port);
        let parts = [metric, "container=\"kvtls\"", &format!("pod=\"{pod}\"")];
        let bytes: f64 = wait_for(metric, || {
            let reply = client
                .get(format!("https://127.0.0.1:{port}/metrics/cadvisor"))
                .send();
            let metrics = reply.unwrap().text().unwrap();
            let line = metrics
                .lines()
                .find(|line| parts.iter().all(|part| line.contains(part)))?;
            line.rsplit_once("} ")?.1.split(' ').next()?.parse().ok()
        });
        bytes / 1024.0 / 1024.0
    }
}
