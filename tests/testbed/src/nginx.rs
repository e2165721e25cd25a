//! A real nginx, which stands for every server on OpenSSL. It reads files, since it has no controller here.

use std::{fs, net::TcpStream, path::Path, process::Command};

use crate::{Process, free_port, run, scratch, tool};

pub struct Nginx {
    pub port: u16,
    _process: Process,
}

impl Nginx {
    /// Each host comes with a folder that has its `tls.crt` and `tls.key`.
    pub fn start(sites: &[(&str, &Path)]) -> Self {
        let port = free_port();
        let process = Process::start(&mut command(sites, port));
        process.wait_for("nginx to listen", || {
            TcpStream::connect(("127.0.0.1", port)).ok()
        });
        Self {
            port,
            _process: process,
        }
    }

    /// One certificate that it cannot load keeps it from starting at all.
    pub fn loads(folder: &Path) -> Result<(), String> {
        let test = run(command(&[("any", folder)], free_port()).arg("-t"), "");
        if test.code == Some(0) {
            Ok(())
        } else {
            Err(test.stderr)
        }
    }
}

fn command(sites: &[(&str, &Path)], port: u16) -> Command {
    let folder = scratch("nginx");
    let server = |(host, files): &(&str, &Path)| {
        let files = files.display();
        format!(
            "server {{ listen 127.0.0.1:{port} ssl; server_name {host}; ssl_certificate {files}/tls.crt; ssl_certificate_key {files}/tls.key; }}\n"
        )
    };
    let servers: String = sites.iter().map(server).collect();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path .;"))
        .concat();
    // Only root may say `user`, and anyone else gets a mere warning.
    let config = format!(
        "daemon off; master_process off; user root; pid pid; error_log stderr; events {{}}
         http {{ access_log off; server_names_hash_max_size 8192; server_names_hash_bucket_size 128; {temporary}\n{servers} }}"
    );
    fs::write(folder.join("nginx.conf"), config).unwrap();
    let mut command = tool("nginx");
    command
        .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(folder);
    command
}
