//! `make playground`: the testbed, left running.

use testbed::playground::Playground;

fn main() {
    let binary = std::env::args().nth(1).expect("usage: playground KVTLS");
    println!("Starting etcd, kube-apiserver, a Key Vault emulator and Traefik, all on loopback.");
    let playground = Playground::start(binary);
    println!(
        "Ready. In another terminal, run this and follow docs/playground.md. Ctrl-C stops everything.\n\n  . {}\n",
        playground.shell_file.display()
    );
    loop {
        std::thread::park();
    }
}
