//! The four programs that have the last word: nginx and Traefik as servers, and OpenSSL and Go as clients.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
    thread,
};

use super::Trial;
use crate::{Nginx, Traefik, pki::Leaf, project, run, scratch, tool};

pub(super) const GO: &str = "the Go client";
const READY: &str = "ready.example.test";

/// Each that is installed. Debian's 3.0 refuses to load some chains that later ones do.
static OPENSSLS: LazyLock<BTreeSet<PathBuf>> = LazyLock::new(|| {
    let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let on_path = folders.into_iter().map(|folder| folder.join("openssl"));
    on_path
        .chain([tool("openssl").get_program().into()])
        .filter_map(|path| path.canonicalize().ok())
        .collect()
});

static GO_CLIENT: LazyLock<PathBuf> = LazyLock::new(|| {
    let binary = scratch("go").join("client");
    let mut go = tool("go");
    go.envs([("CGO_ENABLED", "0"), ("GOTOOLCHAIN", "local")])
        .env("GOCACHE", project("target/go-cache"));
    run(
        go.args(["build", "-o"])
            .arg(&binary)
            .arg(project("tests/testbed/src/interop/client.go")),
        "",
    )
    .ok();
    binary
});

/// For each, who refuses it and why.
pub(super) fn refusals(trials: &[Trial]) -> Vec<Vec<String>> {
    let (ready, folder) = (Leaf::new(&[READY]), scratch("ready"));
    fs::write(folder.join("tls.crt"), ready.chain_pem()).unwrap();
    fs::write(folder.join("tls.key"), ready.key_pem()).unwrap();
    let loads = in_parallel(trials, |trial| Nginx::loads(&trial.folder));
    let loadable = trials.iter().zip(&loads).filter(|(_, loads)| loads.is_ok());
    let sites = loadable.map(|(trial, _)| (trial.draft.host.as_str(), trial.folder.as_path()));
    let nginx = Nginx::start(&Vec::from_iter(
        [(READY, folder.as_path())].into_iter().chain(sites),
    ));
    let traefik = Traefik::for_files(&Vec::from_iter(
        trials
            .iter()
            .map(|trial| trial.folder.as_path())
            .chain([folder.as_path()]),
    ));
    traefik.wait_to_serve(READY, &ready);

    let of_nginx = |loads: Result<(), String>| {
        Vec::from_iter(
            loads
                .err()
                .map(|error| format!("nginx cannot load it: {error}")),
        )
    };
    let mut refusals: Vec<_> = loads.into_iter().map(of_nginx).collect();
    for (server, address) in [
        ("nginx", format!("127.0.0.1:{}", nginx.port)),
        ("Traefik", traefik.address()),
    ] {
        let mut note = |client: &str, errors: Vec<Option<String>>| {
            assert_eq!(errors.len(), trials.len());
            for (refusals, error) in refusals.iter_mut().zip(errors) {
                refusals.extend(
                    error.map(|error| format!("{client} refuses it from {server}: {error}")),
                );
            }
        };
        for openssl in OPENSSLS.iter() {
            note(
                openssl.to_str().unwrap(),
                in_parallel(trials, |trial| by_openssl(openssl, &address, trial)),
            );
        }
        note(GO, by_go(&address, trials));
    }
    refusals
}

/// It is given the chain as its own too, and so loads it as a server on this version of OpenSSL would.
fn by_openssl(openssl: &Path, address: &str, trial: &Trial) -> Option<String> {
    let host = &trial.draft.host;
    let chain = pem::parse_many(fs::read(trial.folder.join("tls.crt")).unwrap()).unwrap();
    fs::write(
        trial.folder.join("issuers.pem"),
        pem::encode_many(&chain[1..]),
    )
    .unwrap();
    let mut client = Command::new(openssl);
    client.current_dir(&trial.folder).args([
        "s_client",
        "-connect",
        address,
        "-servername",
        host,
        "-verify_hostname",
        host,
    ]);
    client.args("-brief -verify_return_error -CAfile root.pem -no-CApath -no-CAstore -auth_level 2 -cipher DEFAULT@SECLEVEL=2".split(' '));
    client.args(["-cert", "tls.crt", "-key", "tls.key"]);
    if chain.len() > 1 {
        client.args(["-cert_chain", "issuers.pem"]);
    }
    let said = run(&mut client, "").stderr;
    (!said.contains("Verification: OK"))
        .then(|| said.lines().take(3).collect::<Vec<_>>().join("; "))
}

fn by_go(address: &str, trials: &[Trial]) -> Vec<Option<String>> {
    let line = |trial: &Trial| {
        format!(
            "{address} {} {}\n",
            trial.draft.host,
            trial.folder.join("root.pem").display()
        )
    };
    let printed = run(
        &mut Command::new(&*GO_CLIENT),
        String::from_iter(trials.iter().map(line)),
    )
    .ok();
    printed
        .lines()
        .map(|line| (!line.is_empty()).then(|| line.to_owned()))
        .collect()
}

pub(super) fn in_parallel<'a, T: Sync, R: Send>(
    items: &'a [T],
    work: impl Fn(&'a T) -> R + Sync,
) -> Vec<R> {
    let share = items
        .len()
        .div_ceil(thread::available_parallelism().unwrap().get());
    thread::scope(|scope| {
        let threads: Vec<_> = items
            .chunks(share)
            .map(|items| scope.spawn(|| Vec::from_iter(items.iter().map(&work))))
            .collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    })
}
