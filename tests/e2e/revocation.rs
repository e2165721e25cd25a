//! Revocation, with lists that `openssl ca` makes.

use std::fs;

use testbed::revocation::{Authority, ListServer, P256, Reply};

use crate::prelude::*;

const FLAGS: [&str; 2] = ["--crl-hosts=127.0.0.1", "--crl-interval=1s"];
const FAILED: &str = r#"kvtls_revocation_lists{result="failed"}"#;

fn authorities() -> (ListServer, Authority, Authority) {
    let server = ListServer::start();
    let root = Authority::root("root", P256, &server);
    let issuer = root.intermediate("issuer", P256);
    (server, root, issuer)
}

fn upload(bed: &Bed, issuer: &Authority) -> (Leaf, String) {
    let leaf = issuer.issue(&[HOST]);
    let id = bed.azure.store("web", &leaf.pem());
    (leaf, id)
}

fn revoke(issuer: &Authority, leaf: &Leaf, reason: &str) {
    issuer.revoke(leaf.der(), reason);
    issuer.publish();
}

#[test]
fn check_agrees_with_openssl_verify_on_seeded_cases() {
    let keys = [
        (P256, ""),
        ("ec -pkeyopt ec_paramgen_curve:P-384", "-md sha384"),
        ("rsa:2048", "-md sha512"),
        ("rsa:2048", "-sigopt rsa_padding_mode:pss"),
        ("ed25519", ""),
    ];
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let server = ListServer::start();
        let (key, signing) = keys[random.usize(..keys.len())];
        let root = Authority::root("root", P256, &server);
        let issuer = root.intermediate("issuer", key);
        let leaf = issuer.issue(&[HOST]);
        issuer.pad(random.usize(..300));
        let reason = random
            .choice([
                "keyCompromise",
                "superseded",
                "certificateHold",
                "removeFromCRL",
            ])
            .unwrap();
        match random.u8(..4) {
            0 => {}
            1 => root.revoke(&issuer.chain[0], "CACompromise"),
            _ => issuer.revoke(leaf.der(), reason),
        }
        let shard = |address: &str, more: &str| {
            format!(
                "issuingDistributionPoint=critical,@point\n[point]\nfullname=URI:{address}\n{more}"
            )
        };
        let own = server.address("issuer");
        let mut list = match random.u8(..12) {
            0 => issuer.list(&shard(&server.address("other"), ""), signing),
            1 => issuer.list(&shard(&own, "onlyCA=TRUE"), signing),
            2 => issuer.list("1.2.3.4=critical,DER:05:00", signing),
            3 => issuer.list("2.5.29.27=critical,DER:02:01:01", signing),
            4 => issuer.list(
                "",
                "-crl_lastupdate 20200101000000Z -crl_nextupdate 20200108000000Z",
            ),
            5..8 => issuer.list(&shard(&own, "onlyuser=TRUE"), signing),
            _ => issuer.list("", signing),
        };
        if random.u8(..8) == 0 {
            *list.last_mut().unwrap() ^= 1;
        }
        issuer.serve(list.clone());

        let folder = scratch("verify");
        let lists = [root.publish(), list]
            .map(|list| pki::to_pem("X509 CRL", &list))
            .concat();
        for (file, text) in [
            ("lists", lists),
            ("chain", leaf.chain_pem()),
            ("root", pki::to_pem("CERTIFICATE", &root.chain[0])),
        ] {
            fs::write(folder.join(file), text).unwrap();
        }
        let arguments =
            "verify -crl_check_all -CRLfile lists -CAfile root -untrusted chain chain".split(' ');
        let theirs = run(tool("openssl").current_dir(&folder).args(arguments), "");
        let first_error = theirs
            .stderr
            .lines()
            .find(|line| line.contains("depth lookup"))
            .unwrap_or_default();
        let expected = match first_error {
            "" => "good",
            _ if first_error.contains("certificate revoked") => "revoked",
            _ => "not checked",
        };
        let ours = offline(&["check", "-f", "-", FLAGS[0]], leaf.pem());
        let found = match ours.stdout.contains("CertificateRevoked") {
            _ if ours.stderr.contains("not checked") => "not checked",
            true => "revoked",
            false => "good",
        };
        assert_eq!(
            found, expected,
            "seed {seed}: {}{}{}",
            theirs.stderr, ours.stdout, ours.stderr
        );
        seen.insert((expected, first_error.contains("at 1 depth")));
    }
    assert_eq!(seen.len(), 4, "{seen:?}");
}

#[test]
fn a_revoked_certificate_is_degraded_until_a_sound_upload_and_no_revoked_one_is_published() {
    let (bed, (server, _root, issuer)) = (bed(), authorities());
    let (traefik, operator) = (Traefik::for_ingresses(&bed), bed.operator(&FLAGS));
    let client = traefik.openssl_client(&pki::to_pem("CERTIFICATE", &issuer.chain[1]));
    let (first, first_id) = upload(&bed, &issuer);
    bed.create(&web());
    wait_eq(|| client.handshake(HOST), Ok(first.der().to_vec()));
    let visitor = client.visit(&[HOST]);
    wait_until("a conditional read", || server.requests("issuer") > 2);
    assert_eq!((server.downloads("issuer"), bed.writes().len()), (1, 2));

    revoke(&issuer, &first, "keyCompromise");
    assert!(
        bed.wait_for_event("web", "CertificateRevoked", "was revoked at 20")
            .contains("keyCompromise")
    );
    assert_eq!(bed.health("web"), "Degraded");
    let verify =
        |flags: &[&str]| bed.cli(&[&["verify", "--address", &traefik.address()], flags].concat());
    verify(&[]).ok();
    assert!(verify(&FLAGS[..1]).exits(1).stdout.contains("was revoked"));

    let revoked = issuer.issue(&[HOST]);
    revoke(&issuer, &revoked, "superseded");
    let revoked_id = bed.azure.store("web", &revoked.pem());
    bed.wait_for_event("web", "CertificateRevoked", &revoked_id);

    // Nor does a restart forget either, with no list to be had.
    operator.stop();
    server.set("issuer", Reply::Redirect(server.address("elsewhere")));
    let objects = || [bed.get("Secret", SECRET), bed.get("Ingress", "web")];
    let (before, operator) = (objects(), bed.operator(&FLAGS));
    wait_eq(|| operator.metric(FAILED), Some(1.0));
    operator.settle();
    assert!(objects() == before && server.requests("elsewhere") == 0);
    issuer.publish();

    let (second, _) = upload(&bed, &issuer);
    bed.wait_for_secret(SECRET, &second);
    wait_eq(|| bed.health("web"), "Healthy");
    assert!(
        !bed.annotation("Secret", SECRET, "kvtls.dev/history")
            .to_string()
            .contains(&revoked_id)
    );
    bed.cli(&["rollback", "ingress/web"]).exits(1);

    // This one is revoked only once nothing serves it.
    let (third, _) = upload(&bed, &issuer);
    bed.wait_for_secret(SECRET, &third);
    operator.settle();
    revoke(&issuer, &second, "superseded");
    bed.cli(&["rollback", "ingress/web"])
        .exits(1)
        .complains("was revoked");
    assert!(bed.holds(SECRET, &third));
    bed.cli(&["rollback", "ingress/web", "--to", &first_id])
        .exits(0);
    assert!(bed.holds(SECRET, &first));
    visitor.saw_no_failure();
}

#[test]
fn a_list_that_does_not_count_changes_no_verdict_and_a_hold_can_end() {
    let (bed, (server, _root, issuer)) = (bed(), authorities());
    let operator = bed.operator(&FLAGS);
    let (leaf, _) = upload(&bed, &issuer);
    bed.create(&web());
    wait_eq(|| bed.health("web"), "Healthy");
    let older = issuer.list("", "");
    issuer.revoke(leaf.der(), "certificateHold");
    let whole = issuer.list("", "");
    let impostor = Authority::root("issuer", P256, &ListServer::start());
    impostor.revoke(leaf.der(), "keyCompromise");
    let list = |bytes: &[u8]| Reply::List(bytes.to_vec().into());
    let writes = bed.writes();
    for (reply, logged) in [
        (list(&impostor.list("", "")), "is not signed by"),
        (list(&whole[..whole.len() - 9]), "is cut off"),
        (list(&[0x30, 0x84, 0x09, 0, 0, 0]), "is larger than"),
        (Reply::Silent, "timed out"),
    ] {
        server.set("issuer", reply);
        operator.wait_for_log(logged);
    }
    let requests = server.requests("issuer");
    server.set("issuer", Reply::Endless);
    wait_until("an endless list to be given up", || {
        server.requests("issuer") > requests + 2
    });
    assert_eq!((bed.writes(), operator.metric(FAILED)), (writes, Some(1.0)));

    issuer.serve(whole);
    wait_eq(|| bed.health("web"), "Degraded");
    issuer.serve(older);
    operator.wait_for_log("is older than");
    assert_eq!(bed.health("web"), "Degraded");
    issuer.forget_revocations();
    issuer.publish();
    wait_eq(|| bed.health("web"), "Healthy");
    wait_eq(
        || bed.annotation("Secret", SECRET, "kvtls.dev/revoked"),
        Value::Null,
    );

    server.set("issuer", Reply::Silent);
    bed.wait_for_secret(SECRET, &upload(&bed, &issuer).0);
}

#[test]
fn no_list_is_fetched_unless_its_host_is_allowed_and_a_proxy_is_honoured() {
    let (bed, (server, _root, issuer)) = (bed(), authorities());
    bed.create(&web());
    for flags in [&[][..], &["--crl-hosts=*.example.com"]] {
        let operator = bed.operator(flags);
        let (leaf, _) = upload(&bed, &issuer);
        bed.wait_for_secret(SECRET, &leaf);
        operator.settle();
        offline(
            &["check", "-f", "-", "--crl-hosts=*.example.com"],
            leaf.pem(),
        )
        .exits(0)
        .complains("127.0.0.1 is not in --crl-hosts");
    }
    assert!(
        bed.cli(&["certificates", "-o", "wide"])
            .ok()
            .contains(" 127.0.0.1 ")
    );
    let proxy = ListServer::start();
    let _operator = Operator::start(
        bed.command(&FLAGS)
            .env_remove("NO_PROXY")
            .env_remove("HTTPS_PROXY")
            .env("HTTP_PROXY", format!("http://127.0.0.1:{}", proxy.port))
            .env_remove("AZURE_CLIENT_ID"),
    );
    wait_until("a request to the proxy", || proxy.requests("issuer") > 0);
    assert_eq!(server.requests("issuer") + server.requests("root"), 0);
}

#[test]
fn a_late_renewal_shows_as_a_share_of_life() {
    let bed = bed();
    let operator = bed.operator(&[]);
    bed.azure
        .store("web", &Leaf::valid(&[HOST], -175 * DAY, 25 * DAY).pfx());
    bed.create(&web());
    wait_eq(|| bed.health("web"), "Healthy");
    assert!(
        bed.cli(&["certificates", "--expiring", "85%"])
            .ok()
            .contains(" 87% ")
    );
    bed.cli(&["certificates", "--expiring", "90%"])
        .exits(0)
        .complains("No certificates expire that soon");
    let time = |name: &str| {
        wait_for(name, || {
            operator.metric(&format!("kvtls_certificate_{name}_timestamp_seconds"))
        })
    };
    assert_eq!(time("expiration") - time("not_before"), 200.0 * DAY as f64);
}

#[test]
fn each_certificate_is_revoked_clear_or_not_checked_with_a_reason() {
    let (bed, (server, root, issuer)) = (bed(), authorities());
    let (traefik, _operator) = (Traefik::for_ingresses(&bed), bed.operator(&FLAGS));
    let client = traefik.openssl_client(&pki::to_pem("CERTIFICATE", &root.chain[0]));
    let (own, ldap) = (server.address("issuer"), "ldap://ca.example/issuer");
    let names = |points: &str| format!("crlDistributionPoints={points}");
    let point = |lines: &str| {
        format!("crlDistributionPoints=point\n[point]\n{lines}\n[directory]\nCN=other")
    };
    let scope = |name: &str| {
        format!(
            "issuingDistributionPoint=critical,@point\n[point]\nfullname={name}\n[directory]\nCN=other"
        )
    };
    let delta = format!("freshestCRL=URI:{own}-delta");
    let (plain, none) = (names(&format!("URI:{own}")), String::new());
    // The leaf's extensions, the list's, why it is on the list, and what is said.
    let cases = [
        (none.clone(), none.clone(), "", "names no list"),
        (
            names(&format!("URI:{ldap}")),
            none.clone(),
            "",
            "on the web",
        ),
        (
            point(&format!("fullname=URI:{own}\nCRLissuer=dirName:directory")),
            none.clone(),
            "",
            "its own issuer's",
        ),
        (plain.clone(), delta.clone(), "", "has a delta"),
        (
            plain.clone(),
            delta.clone(),
            "certificateHold",
            "has it on hold",
        ),
        (names(&format!("URI:{own}-gone")), none.clone(), "", "404"),
        (
            names(&format!("URI:{own}-gone,URI:{own}")),
            none.clone(),
            "",
            "clear",
        ),
        (
            point(&format!("fullname=URI:{ldap},URI:{own}")),
            scope(&format!("URI:{ldap}")),
            "",
            "clear",
        ),
        (
            point(&format!("fullname=dirName:directory,URI:{own}")),
            scope("dirName:directory"),
            "",
            "clear",
        ),
        (
            plain.clone(),
            scope(&format!("URI:{}", own.to_uppercase())),
            "",
            "clear",
        ),
        (
            names(&format!("URI:{own}-gone,URI:{own}")),
            none,
            "superseded",
            "revoked",
        ),
        (plain, delta, "superseded", "revoked"),
    ];
    bed.create(&web());
    for (of_leaf, of_list, reason, said) in cases {
        let leaf = issuer.issue_with(&[HOST], &of_leaf);
        if !reason.is_empty() {
            issuer.revoke(leaf.der(), reason);
        }
        issuer.serve(issuer.list(&of_list, ""));
        let checked = offline(&["check", "-f", "-", FLAGS[0], "-o", "json"], leaf.pem());
        let standing = parse(&checked.stdout)[0]["revocation"].clone();
        let id = bed.azure.store("web", &leaf.pem());
        if said == "revoked" {
            assert_eq!(standing["result"], said, "{of_leaf}");
            bed.wait_for_event("web", "CertificateRevoked", &id);
            continue;
        }
        wait_eq(|| client.handshake(HOST), Ok(leaf.der().to_vec()));
        let verified = items(&bed, &["verify", "--address", &traefik.address(), FLAGS[0]]);
        assert_eq!(verified[0]["revocation"], standing);
        if said == "clear" {
            assert_eq!(standing, json!({"result": said}), "{of_leaf}");
        } else {
            assert_eq!(standing["result"], "notChecked", "{of_leaf}");
            assert!(
                standing["reasons"][0].to_string().contains(said),
                "{standing}"
            );
            bed.wait_for_event("web", "RevocationNotChecked", said);
        }
        assert_eq!(bed.health("web"), "Healthy");
    }
}

#[test]
fn a_slow_list_lets_no_revoked_renewal_in() {
    let (bed, (server, _root, issuer)) = (bed(), authorities());
    let _operator = bed.operator(&FLAGS[..1]);
    let (good, _) = upload(&bed, &issuer);
    bed.create(&web());
    wait_eq(|| bed.health("web"), "Healthy");
    let revoked = issuer.issue(&[HOST]);
    issuer.revoke(revoked.der(), "keyCompromise");
    let delay = std::time::Duration::from_secs(7);
    server.set("issuer", Reply::Slow(issuer.list("", "").into(), delay));
    let id = bed.azure.store("web", &revoked.pem());
    bed.wait_for_event("web", "CertificateRevoked", &format!("version {id}"));
    assert!(bed.holds(SECRET, &good));
    assert!(!bed.has_event("web", "CertificateRotated", ""));
}
