//! `kvtls check`, which needs no cluster.

use std::{fs, path::PathBuf, process::Command};

use testbed::{
    forge::Draft,
    renewals::{self, Renewal, Verdict},
};

use crate::prelude::*;

struct Folder(PathBuf);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = scratch("check");
        for (name, contents) in files {
            fs::write(folder.join(name), contents).unwrap();
        }
        Self(folder)
    }

    fn check(&self, arguments: &str, input: &str) -> Run {
        let run = run(
            Command::new(KVTLS)
                .current_dir(&self.0)
                .arg("check")
                .args(arguments.split(' ')),
            input,
        );
        assert!(!pki::has_key_material(&(run.stdout.clone() + &run.stderr)));
        run
    }

    fn openssl(&self, arguments: &str) {
        run(
            tool("openssl")
                .current_dir(&self.0)
                .args(arguments.split(' ')),
            "",
        )
        .ok();
    }
}

fn each_gets_its_verdict(renewals: Vec<Renewal>) {
    for Renewal {
        name,
        present,
        next,
        root,
        hosts,
        verdict,
        cause,
    } in renewals
    {
        let folder = Folder::with(&[("present", &present), ("next", &next), ("root", &root)]);
        for bundle in ["", " --ca-bundle root"] {
            let run = folder.check(
                &format!(
                    "-f next --against present -o json --host {}{bundle}",
                    hosts.join(",")
                ),
                "",
            );
            let report: Value = serde_json::from_str(&run.stdout).unwrap();
            let expected = if verdict == Verdict::Hold {
                (Some(1), "hold")
            } else {
                (Some(0), "publish")
            };
            assert_eq!(
                (run.code, report["verdict"].as_str().unwrap()),
                expected,
                "{name}: {}",
                run.stdout
            );
            assert!(
                report["warnings"][0]["message"]
                    .as_str()
                    .unwrap_or_default()
                    .contains(cause),
                "{name}"
            );
        }
    }
}

#[test]
fn each_kind_of_renewal_gets_the_operators_verdict() {
    each_gets_its_verdict(renewals::generated());
}

#[test]
#[ignore = "needs outside data"]
fn outside_renewals_get_their_verdicts() {
    each_gets_its_verdict(renewals::from_folder(&outside_data("renewals").unwrap()));
    each_gets_its_verdict(renewals::from_folder(&outside_data("oddities").unwrap()));
}

#[test]
fn it_prints_the_chain_and_each_check_as_text() {
    let ca = Draft::ca("ca\u{1b}[2J\u{202e}").self_signed();
    let leaf = Draft::leaf(&[HOST])
        .openssl("-sha1 -set_serial 0xabcd")
        .issued_by(&ca);
    let folder = Folder::with(&[("web.pem", &leaf.with(&[&ca]).pem())]);
    let printed = folder
        .check("-f web.pem --host other.example.com", "")
        .exits(1)
        .stdout;
    let sha256 = run(tool("openssl").args(["dgst", "-sha256", "-r"]), &leaf.der).ok();
    for expected in [
        r#"1. "CN=leaf", issued by "CN=ca\u{1b}[2J\u{202e}""#,
        "serial abcd, expires ",
        &sha256[..64],
        "failed signature-hash: it is signed with SHA-1",
        "passed dates, issuer-key-size",
        "HostNotCovered: the certificate does not cover other.example.com",
    ] {
        assert!(
            printed.contains(expected),
            "{expected} is not in:\n{printed}"
        );
    }
    assert!(
        !(printed + &folder.check("-f web.pem -o json", "").stdout)
            .contains(['\u{1b}', '\u{202e}'])
    );
}

#[test]
fn it_opens_a_pfx_with_its_password() {
    let leaf = Leaf::new(&[HOST]);
    let folder = Folder::with(&[
        ("web.pem", &leaf.pem()),
        ("tls.crt", &Leaf::new(&[HOST]).chain_pem()),
    ]);
    folder.openssl("pkcs12 -export -in web.pem -passout pass: -out blank.pfx");
    folder.check("-f blank.pfx --against tls.crt", "").ok();
    for options in ["", " -legacy"] {
        folder.openssl(&format!(
            "pkcs12 -export -in web.pem -passout pass:pässword -out web.pfx{options}"
        ));
        folder
            .check(
                "-f web.pfx --against blank.pfx --password-stdin",
                "pässword\r\n",
            )
            .ok();
        folder
            .check("-f web.pfx --password-stdin", "wrong")
            .exits(2)
            .complains("right password");
        folder
            .check("-f web.pfx", "")
            .exits(2)
            .complains("--password-stdin");
    }
    let utf16: Vec<_> = format!("\u{feff}{}", leaf.pem())
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    offline(&["check", "-f", "-"], utf16).ok();
}

#[test]
fn what_cannot_be_opened_is_exit_2_and_what_cannot_be_served_is_1() {
    let leaf = Leaf::new(&[HOST]);
    let expiring = Leaf::valid(&[HOST], -80 * DAY, 10 * DAY).pem();
    let files = [
        ("web", &*leaf.pem()),
        ("keyless", &leaf.chain_pem()),
        ("junk", "hello"),
        ("expiring", &expiring),
    ];
    let folder = Folder::with(&files);
    for (arguments, complaint) in [
        ("-f absent", "absent: No such file"),
        ("-f junk", "junk is not a certificate"),
        ("-f web --against junk", "junk is not a certificate"),
        ("-f web --ca-bundle junk", "holds no certificate"),
        (
            "-f web --host https://shop.example.com",
            "a host name or an IP address alone",
        ),
        ("-f - --password-stdin", "only once"),
    ] {
        folder.check(arguments, "").exits(2).complains(complaint);
    }
    assert!(
        folder
            .check("-f keyless", "")
            .exits(0)
            .stdout
            .contains("holds no private key")
    );
    assert!(
        folder
            .check("-f expiring", "")
            .exits(1)
            .stdout
            .contains("CertificateExpiring")
    );
}

#[test]
fn the_present_chain_needs_no_key_and_no_order() {
    let mut present = Leaf::new(&[HOST]);
    present.chain.reverse();
    let self_signed = Draft::leaf(&[HOST]).self_signed().with(&[]).pem();
    let folder = Folder::with(&[("present", &present.chain_pem()), ("next", &self_signed)]);
    assert!(
        folder
            .check(&format!("-f next --against present --host {HOST}"), "")
            .exits(1)
            .stdout
            .contains("held back")
    );
}

#[test]
fn a_lost_name_is_named_with_no_host_to_go_by() {
    let (present, next) = (Leaf::new(&[HOST, "api.example.com"]), Leaf::new(&[HOST]));
    let folder = Folder::with(&[("present", &present.pem()), ("next", &next.pem())]);
    let lost = "no longer has the names api.example.com";
    assert!(
        folder
            .check("-f next --against present", "")
            .exits(1)
            .stdout
            .contains(lost)
    );
    assert!(
        folder
            .check(&format!("-f next --against present --host {HOST}"), "")
            .ok()
            .contains(lost)
    );
}

#[test]
fn a_manifest_has_one_secret_or_is_refused_with_the_cause() {
    let folder = Folder::with(&[]);
    let [good, expired] = [Leaf::new(&[HOST]), Leaf::valid(&[HOST], -9 * DAY, -DAY)]
        .map(|leaf| tls_secret("web", &leaf));
    let list =
        |items: Value| json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    folder.check("-f -", &list(json!([good]))).ok();
    let chain = good["data"]["tls.crt"].as_str().unwrap();
    for (text, cause) in [
        (list(json!([good, expired])), "holds 2 TLS Secrets"),
        (format!("{good}\n{expired}"), "holds 2 TLS Secrets"),
        (
            format!("apiVersion: v1\nkind: Secret\ndata:\n  tls.crt: {chain}\n tls.key: x\n"),
            "YAML or JSON at line 5",
        ),
        (
            format!("apiVersion: v1\nkind: Secret\ndata:\ntls.crt: {chain}\n"),
            "indentation",
        ),
    ] {
        folder.check("-f -", &text).exits(2).complains(cause);
    }
}

#[test]
fn a_ca_that_was_appended_in_another_encoding_is_not_lost_in_silence() {
    let folder = Folder::with(&[("leaf", &Leaf::new(&[HOST]).pem())]);
    let plain = pki::root_pem().into_bytes();
    let other = format!("\u{feff}{}", Draft::ca("other").self_signed().pem());
    let wide = Vec::from_iter(other.encode_utf16().flat_map(u16::to_le_bytes));
    for parts in [[&plain[..], &wide], [&wide[..], &plain]] {
        fs::write(folder.0.join("bundle"), parts.concat()).unwrap();
        folder
            .check("-f leaf --ca-bundle bundle", "")
            .complains("another text encoding");
    }
}
