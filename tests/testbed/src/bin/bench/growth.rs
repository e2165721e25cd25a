//! Whether ten times the input costs about ten times as much, for each command in each layout of a cluster.

use std::{
    collections::BTreeSet,
    fs,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{
    Bed, Cluster, Operator,
    manifests::{self, Edit},
    pki::Leaf,
    servers,
};

use super::{
    floor, follow,
    layouts::{self, Layout},
    mebibytes,
    meter::{self, Cost},
    report,
};

const MAX_GROWTH: f64 = 13.0;

type Rows = Vec<(&'static str, Cost)>;

/// `only` names one layout, and perhaps its smaller size, as in `certificates,1000`.
pub fn measure(binary: &str, only: Option<&str>, leaves: &[Leaf]) {
    let (only, size) = match only.and_then(|only| only.split_once(',')) {
        Some((only, size)) => (Some(only), Some(size.parse().expect(super::USAGE))),
        None => (only, None),
    };
    let mut too_steep = Vec::new();
    for layout in &layouts::ALL {
        if only.is_some_and(|only| only != layout.name) {
            continue;
        }
        let sizes = [1, 10].map(|times| times * size.unwrap_or(layout.usual_size));
        let [small, large] = sizes.map(|size| life(binary, layout, size, leaves));
        println!(
            "\n{} {} and {}: CPU in ms, peak MiB, requests, and the steepest growth",
            layout.name, sizes[0], sizes[1]
        );
        for ((work, small), (_, large)) in small.into_iter().zip(large) {
            let figures = |it: Cost| {
                [
                    1000.0 * it.cpu.as_secs_f64(),
                    it.mebibytes,
                    it.requests as f64,
                ]
            };
            let pairs = Vec::from_iter(figures(small).into_iter().zip(figures(large)));
            let cells: String = pairs
                .iter()
                .map(|(small, large)| format!("{small:7.0}{large:7.0} |"))
                .collect();
            let growths = pairs.iter().map(|(small, large)| large / small.max(1.0));
            let growth = growths.fold(0.0, f64::max);
            println!("  {work:<22}{cells}{growth:6.1}");
            if growth > MAX_GROWTH {
                too_steep.push(format!("{work} with {}", layout.name));
            }
        }
    }
    println!("\nRows that grow more than {MAX_GROWTH} times: {too_steep:?}");
}

/// The operator's work and every command, from a cold start to the way back.
fn life(binary: &str, layout: &Layout, size: usize, leaves: &[Leaf]) -> Rows {
    let objects = (layout.objects)(size);
    let bed = cluster_of(binary, &objects, leaves);
    if layout.name == "versions" {
        let (value, last) = (leaves[0].pfx(), leaves[3].pfx());
        (2..size).for_each(|_| drop(bed.azure.store("web", &value)));
        bed.azure.store("web", &last);
        bed.azure.disable_newest("web");
    }
    let mut rows = Rows::new();
    let operator = super::operator(&bed);
    let mut spent = (Duration::ZERO, 0);
    let mut operators_part = || {
        settle(&operator, &bed);
        let now = (operator.cpu_time(), bed.cluster.count_requests_of("kvtls"));
        let (cpu, requests) = (now.0 - spent.0, now.1 - spent.1);
        spent = now;
        Cost {
            cpu,
            mebibytes: mebibytes(&operator),
            requests,
        }
    };
    rows.push(("run: a cold start", operators_part()));

    let first = &objects[0];
    let namespace = first["metadata"]["namespace"]
        .as_str()
        .unwrap_or(&bed.namespace);
    let one = format!(
        "{}/web-0 -n {namespace}",
        first["kind"].as_str().unwrap().to_lowercase()
    );
    let all = "--certificate shop/web -A";
    let run = |rows: &mut Rows, work, line: &str, code: i32| {
        let arguments = Vec::from_iter(line.split(' '));
        // What reads only files takes milliseconds, which noise can double. It can be run again, so its best run counts.
        let runs = if line.contains("-f ") && !line.contains(all) {
            5
        } else {
            1
        };
        let costs = (0..runs).map(|_| meter::command(&bed, &arguments, code).0);
        rows.push((work, costs.min_by_key(|cost| cost.cpu).unwrap()));
    };
    fs::write(bed.folder.join("next.pem"), leaves[1].pem()).unwrap();
    run(
        &mut rows,
        "check --certificate",
        &format!("check -f next.pem {all}"),
        0,
    );
    bed.azure.store("web", &leaves[1].pfx());
    run(
        &mut rows,
        "refresh",
        &format!("refresh {all} --timeout 10m"),
        0,
    );
    rows.push(("run: a renewal", operators_part()));
    for (work, line) in [
        ("status", "status -A".to_owned()),
        ("status --all", "status --all -A".to_owned()),
        ("certificates --all", "certificates --all -A".to_owned()),
        ("history", format!("history {all}")),
        ("explain", format!("explain {one}")),
        ("pause", format!("pause {all}")),
        ("rollback", format!("rollback {all}")),
        ("resume", format!("resume {all}")),
        ("approve", format!("approve {all}")),
    ] {
        run(&mut rows, work, &line, 0);
    }
    rows.push(("run: those commands", operators_part()));
    let verify = format!("verify -A --address {}", servers::tls(&leaves[1], false));
    run(&mut rows, "verify", &verify, 0);
    // There is no Deployment.
    run(&mut rows, "doctor", "doctor", 1);
    bed.azure.issue("web", &["web-0.example.com"]);
    bed.cli(&["refresh", one.split(' ').next().unwrap(), "-n", namespace]);
    rows.push(("run: a held renewal", operators_part()));

    fs::write(
        bed.folder.join("all.json"),
        json!({"kind": "List", "items": objects}).to_string(),
    )
    .unwrap();
    run(&mut rows, "plan -o diff", "plan -f all.json -o diff", 0);
    if layout.name == "hosts" {
        fs::write(
            bed.folder.join("over.json"),
            layouts::hosts(size + 10_000)[0].to_string(),
        )
        .unwrap();
        run(&mut rows, "plan, over the limit", "plan -f over.json", 1);
    }
    operator.stop();
    run(&mut rows, "release --restore", "release -A --restore", 0);
    if layout.name == "ingresses" {
        let opted_out = json!({})
            .annotated(manifests::MANAGED, Value::Null)
            .annotated(manifests::URI, Value::Null);
        for name in bed.names("Ingress") {
            bed.patch("Ingress", &name, &opted_out);
        }
        bed.azure.store("web", &leaves[1].pfx());
        let _operator = super::operator(&bed);
        let served = bed
            .cli(&["status", "--all", "ingress/web-0", "-o", "json"])
            .ok();
        let served = manifests::parse(&served)[0]["items"][0]["thumbprint"].take();
        let adopt = format!(
            "adopt --thumbprint {} --uri {} --timeout 10m",
            served.as_str().unwrap(),
            manifests::uri("web")
        );
        run(&mut rows, "adopt", &adopt, 0);
        let documents = json!({"kind": "List", "items": layouts::conversion(size)});
        fs::write(bed.folder.join("move.json"), documents.to_string()).unwrap();
        run(&mut rows, "convert", "convert -f move.json", 0);
    }
    if layout.name == "certificates" {
        let resource = |number| manifests::vault_certificate(&format!("web-{number}"), "web");
        let resources = json!({"kind": "List", "items": Vec::from_iter((0..size).map(resource))});
        fs::write(bed.folder.join("resources.json"), resources.to_string()).unwrap();
        // None has a status, so all are Progressing.
        run(&mut rows, "health", "health -f resources.json", 3);
        run(&mut rows, "crds", "crds", 0);
    }
    if layout.name == "hosts" {
        let hosts = Vec::from_iter((0..size / 10).map(layouts::host));
        let leaf = Leaf::new(&Vec::from_iter(hosts.iter().map(String::as_str)));
        fs::write(bed.folder.join("names.pem"), leaf.pem()).unwrap();
        run(&mut rows, "check, a name for ten", "check -f names.pem", 0);
    }
    rows
}

/// Until it has logged nothing and sent no Event for longer than any of its timers. `Operator::settle` would scrape
/// its metrics all the while, and that would count as its work.
pub fn settle(operator: &Operator, bed: &Bed) {
    operator.wait_for_log("reconciling");
    let activity = || {
        let logged = fs::metadata(operator.log_path()).unwrap().len();
        (
            logged,
            bed.cluster.count_requests_with(r#""resource":"events""#),
        )
    };
    let mut before = None;
    while before.replace(activity()) != before {
        std::thread::sleep(Duration::from_secs(4));
    }
}

/// With the certificates that the objects name, and a Secret `old`.
fn cluster_of(binary: &str, objects: &[Value], leaves: &[Leaf]) -> Bed {
    let bed = Bed::new(Cluster::start(), binary);
    bed.cluster.install_gateway_api();
    bed.create(&manifests::tls_secret("old", &leaves[leaves.len() - 1]));
    let creation = |object: &Value| {
        let mut requests = Vec::new();
        let mut api = bed.within(&bed.namespace);
        if let Some(namespace) = object["metadata"]["namespace"].as_str() {
            requests.push((
                "POST",
                bed.path("Namespace"),
                manifests::named("Namespace", namespace),
            ));
            api = bed.within(namespace);
        }
        requests.push((
            "POST",
            api.path(object["kind"].as_str().unwrap()),
            object.clone(),
        ));
        requests
    };
    floor::in_parallel(&bed, 32, objects.iter().map(creation));
    let uris = objects
        .iter()
        .filter_map(|it| it["metadata"]["annotations"][manifests::URI].as_str());
    // Only `web` is renewed, to what the others have all along.
    let [first, renewed] = [0, 1].map(|number| leaves[number].pfx());
    for uri in BTreeSet::from_iter(uris) {
        let name = uri.rsplit('/').next().unwrap();
        bed.azure
            .store(name, if name == "web" { &first } else { &renewed });
    }
    bed
}

/// How long a cold start takes with one Secret for all, beside one each.
pub fn sharers(binary: &str, leaves: &[Leaf]) {
    const SIZE: usize = 1000;
    let cold_start = |what: &str, objects: Vec<Value>| {
        let bed = cluster_of(binary, &objects, leaves);
        let (began, operator) = (Instant::now(), super::operator(&bed));
        follow(&operator, "update the TLS", SIZE, began);
        let elapsed = began.elapsed();
        operator.settle();
        let figure = format!("{elapsed:.2?}, {} writes", bed.writes().len());
        report(&format!("{SIZE} Ingresses with {what}"), figure);
        elapsed
    };
    let own = cold_start("a Secret each", layouts::ingresses(SIZE));
    let shared = cold_start("one Secret", layouts::sharers(SIZE));
    report("the ratio", format!("{:.2}", shared.div_duration_f64(own)));
}
