//! Which renewals are held back, and until when.

use jiff::Timestamp;
use testbed::{
    forge::{Cert, Draft},
    pki::{DAY, Leaf},
    renewals::{self, Verdict},
};

use super::{after, info, info_with};
use crate::{
    CertInfo, Certificate, Host, Trust,
    hold::{Borrower, Change, Holding, Hosts, Ruling},
};

fn hosts(names: &[&str]) -> Vec<Host> {
    names.iter().map(|name| Host::from(*name)).collect()
}

fn outcome(
    present: &CertInfo,
    next: &CertInfo,
    hosts: Hosts,
    holding: Holding,
    now: Timestamp,
) -> &'static str {
    match (Change {
        present,
        next,
        hosts,
        now,
    })
    .ruling(holding)
    {
        Ruling::Publish => "publish",
        Ruling::PublishDespite(_) => "warn",
        Ruling::Hold(_) => "hold",
    }
}

#[test]
fn each_kind_of_renewal_gets_its_verdict_with_and_without_the_bundle() {
    for renewal in renewals::generated() {
        for trust in [Trust::default(), Trust::with_bundle(&renewal.root).unwrap()] {
            let name = &renewal.name;
            let now = after(0);
            let wanted = hosts(&renewals::HOSTS);
            let check = |value| {
                Certificate::read(value)
                    .expect(name)
                    .chain
                    .check(&trust, now)
            };
            let present = check(&renewal.present);
            let next = check(&renewal.next);
            let change = Change {
                present: &present,
                next: &next,
                hosts: Hosts {
                    wanted: &wanted,
                    ..Hosts::default()
                },
                now,
            };
            match (change.ruling(Holding::EveryRegression), renewal.verdict) {
                (Ruling::Hold(why), Verdict::Hold) => {
                    assert!(why.to_string().contains(renewal.cause), "{name}: {why}")
                }
                (Ruling::Publish, Verdict::Publish) => {
                    assert_eq!((&next.defects, &next.doubt), (&vec![], &None), "{name}")
                }
                (ruling, _) => panic!("{name}: {ruling:?}"),
            }
        }
    }
}

#[test]
fn a_name_may_go_only_if_nobody_uses_it() {
    type Names = &'static [&'static str];
    // The present names, the next ones, the wanted hosts, a lingering or borrowed host, and the outcome.
    let rows: [(Names, Names, Names, Names, &str); 14] = [
        (&["a.x", "b.x"], &["a.x"], &["a.x"], &[], "publish"),
        (&["a.x", "b.x"], &["a.x"], &["a.x", "b.x"], &[], "hold"),
        (&["a.x", "b.x"], &["a.x"], &["a.x"], &["b.x"], "hold"),
        (&["a.x"], &["a.x"], &["a.x", "b.x"], &["c.x"], "publish"),
        (&["a.x"], &["b.x"], &["a.x", "b.x"], &[], "hold"),
        (&["a.x", "b.x"], &["*.x"], &["a.x", "b.x"], &[], "publish"),
        (&["*.x"], &["a.x"], &["a.x"], &[], "publish"),
        (&["*.x"], &["a.x"], &["*.x"], &[], "hold"),
        (&["old.x"], &["a.x"], &["a.x"], &[], "publish"),
        (&["a.x"], &["b.y"], &[], &[], "hold"),
        (&["a.x"], &["b.y"], &["*.x"], &[], "hold"),
        (&["a.x"], &["*.x"], &[], &[], "publish"),
        (&["a.x", "b.x"], &["b.x", "c.x"], &[], &[], "publish"),
        (&[], &["a.x"], &[], &[], "publish"),
    ];
    for (present, next, wanted, others, expected) in rows {
        let wanted = hosts(wanted);
        let others = hosts(others);
        let borrowers = [Borrower {
            name: "Ingress shop/other".into(),
            hosts: others.clone(),
        }];
        for hosts in [
            Hosts {
                wanted: &wanted,
                lingering: &others,
                borrowers: &[],
            },
            Hosts {
                wanted: &wanted,
                lingering: &[],
                borrowers: &borrowers,
            },
        ] {
            let found = outcome(
                &info(&Leaf::new(present)),
                &info(&Leaf::new(next)),
                hosts,
                Holding::EveryRegression,
                after(0),
            );
            assert_eq!(
                found, expected,
                "{present:?} to {next:?} for {wanted:?} and {others:?}"
            );
        }
    }
}

#[test]
fn a_root_may_change_only_to_a_trusted_one() {
    let identified =
        |draft: Draft| draft.with(|params| params.use_authority_key_identifier_extension = true);
    let [root, namesake, other] =
        ["root", "root", "other"].map(|name| Draft::ca(name).self_signed());
    let chain = |root: &Cert, has_root: bool| {
        let ca = identified(Draft::ca("ca")).issued_by(root);
        Draft::leaf(&["a.x"])
            .issued_by(&ca)
            .with(&[&ca, root][..1 + usize::from(has_root)])
    };
    let ca = Draft::ca("ca").issued_by(&root);
    let self_signed = || Draft::leaf(&["a.x"]).self_signed().with(&[]);
    let from_ca = |issuers: &[&Cert]| Draft::leaf(&["a.x"]).issued_by(&ca).with(issuers);
    let mut rows = vec![
        (self_signed(), self_signed(), vec![], "publish"),
        (self_signed(), chain(&root, true), vec![], "publish"),
        (from_ca(&[]), from_ca(&[]), vec![], "publish"),
        (from_ca(&[]), from_ca(&[&ca, &root]), vec![], "publish"),
        (from_ca(&[&ca]), from_ca(&[]), vec![&ca], "publish"),
        (from_ca(&[&ca]), from_ca(&[]), vec![], "hold"),
        (
            chain(&root, true),
            chain(&other, true),
            vec![&other],
            "publish",
        ),
        (chain(&root, true), chain(&other, true), vec![&root], "hold"),
        (
            chain(&root, true),
            chain(&other, true),
            vec![&root, &other],
            "publish",
        ),
    ];
    for (present_has_root, next_has_root) in
        [(true, true), (true, false), (false, true), (false, false)]
    {
        for (next_root, expected) in [(&root, "publish"), (&namesake, "hold"), (&other, "hold")] {
            rows.push((
                chain(&root, present_has_root),
                chain(next_root, next_has_root),
                vec![],
                expected,
            ));
        }
    }
    for (row, (present, next, bundle, expected)) in rows.into_iter().enumerate() {
        let present = info_with(&present, &bundle);
        let next = info_with(&next, &bundle);
        let wanted = hosts(&["a.x"]);
        let hosts = Hosts {
            wanted: &wanted,
            ..Hosts::default()
        };
        assert_eq!(
            outcome(&present, &next, hosts, Holding::EveryRegression, after(0)),
            expected,
            "row {row}"
        );
    }
}

#[test]
fn a_hold_never_ends_in_an_expired_certificate() {
    let root = Draft::ca("root").self_signed();
    let both = ["a.x", "b.x"];
    let issue = |draft: Draft| info(&draft.issued_by(&root).with(&[&root]));
    let present = issue(Draft::leaf(&both).valid(-DAY, 10 * DAY));
    let wanted = hosts(&both);
    // The outcome now, in the last hour, after the expiry, and now with `--hold-regressions=false`.
    for (next, expected) in [
        (
            issue(Draft::leaf(&both)),
            ["publish", "publish", "publish", "publish"],
        ),
        (
            issue(Draft::leaf(&["a.x"])),
            ["hold", "warn", "publish", "warn"],
        ),
        (info(&Leaf::new(&both)), ["hold", "warn", "publish", "warn"]),
        (
            issue(renewals::for_clients(Draft::leaf(&both))),
            ["hold", "hold", "publish", "warn"],
        ),
        (
            issue(Draft::leaf(&["c.x"])),
            ["hold", "hold", "publish", "hold"],
        ),
        (
            issue(Draft::leaf(&both).valid(-9 * DAY, -DAY)),
            ["hold", "hold", "publish", "hold"],
        ),
    ] {
        let at = |holding, seconds| {
            outcome(
                &present,
                &next,
                Hosts {
                    wanted: &wanted,
                    ..Hosts::default()
                },
                holding,
                after(seconds),
            )
        };
        let [before, during, afterwards] =
            [-3700, -3500, 60].map(|seconds| at(Holding::EveryRegression, 10 * DAY + seconds));
        assert_eq!(
            [before, during, afterwards, at(Holding::BasicsOnly, 0)],
            expected,
            "{next:?}"
        );
    }
    assert_eq!(
        present.next_change(present.critical_from()),
        Some(present.last_hour_from())
    );
}

#[test]
fn only_what_works_now_is_defended() {
    let root = Draft::ca("root").self_signed();
    let issue = |draft: Draft| info(&draft.issued_by(&root).with(&[&root]));
    let public_and_alone = |issuer| {
        info(
            &Draft::leaf(&["a.x"])
                .public("http://ca.example")
                .issued_by(&Draft::ca(issuer).issued_by(&root))
                .with(&[]),
        )
    };
    let sha1_ca = Draft::ca("ca").openssl("-sha1").issued_by(&root);
    let under_sha1_ca = || {
        info(
            &Draft::leaf(&["a.x"])
                .issued_by(&sha1_ca)
                .with(&[&sha1_ca, &root]),
        )
    };
    let expired_root = root.draft.clone().valid(-9 * DAY, -DAY).self_signed();
    let under_expired_root = || {
        info(
            &Draft::leaf(&["a.x"])
                .issued_by(&root)
                .with(&[&expired_root]),
        )
    };
    let sha1 = || issue(Draft::leaf(&["a.x"]).openssl("-sha1"));
    let wanted = hosts(&["a.x"]);
    for (present, next, expected) in [
        (sha1(), sha1(), "publish"),
        (under_sha1_ca(), sha1(), "hold"),
        (sha1(), under_sha1_ca(), "publish"),
        (under_expired_root(), info(&Leaf::new(&["a.x"])), "publish"),
        (
            under_expired_root(),
            issue(Draft::leaf(&["a.x"]).valid(-9 * DAY, -DAY)),
            "hold",
        ),
        (public_and_alone("R10"), public_and_alone("R11"), "publish"),
        (public_and_alone("R10"), info(&Leaf::new(&["a.x"])), "hold"),
        (
            sha1(),
            issue(renewals::for_clients(Draft::leaf(&["a.x"]))),
            "hold",
        ),
        (
            issue(Draft::leaf(&["old.x"])),
            info(&Leaf::new(&["a.x"])),
            "publish",
        ),
    ] {
        let hosts = Hosts {
            wanted: &wanted,
            ..Hosts::default()
        };
        assert_eq!(
            outcome(&present, &next, hosts, Holding::EveryRegression, after(0)),
            expected
        );
    }
}

#[test]
fn a_name_below_a_wildcard_host_is_defended() {
    let present = info(&Leaf::new(&["a.x"]));
    let wanted = hosts(&["*.x", "other.y"]);
    let next = info(&Draft::leaf(&["*.x"]).self_signed().with(&[]));
    let hosts = Hosts {
        wanted: &wanted,
        ..Hosts::default()
    };
    assert_eq!(
        outcome(&present, &next, hosts, Holding::EveryRegression, after(0)),
        "hold"
    );
}
