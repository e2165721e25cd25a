//! The ways in which a cluster can be large. Each object is managed, and in all but one layout on the certificate `web`.

use serde_json::{Value, json};
use testbed::manifests::{self, Edit};

pub struct Layout {
    pub name: &'static str,
    pub usual_size: usize,
    pub objects: fn(usize) -> Vec<Value>,
}

pub const ALL: [Layout; 8] = [
    Layout {
        name: "ingresses",
        usual_size: 100,
        objects: moved_ingresses,
    },
    Layout {
        name: "sharers",
        usual_size: 100,
        objects: sharers,
    },
    Layout {
        name: "borrowers",
        usual_size: 100,
        objects: borrowers,
    },
    Layout {
        name: "namespaces",
        usual_size: 100,
        objects: namespaces,
    },
    Layout {
        name: "certificates",
        usual_size: 100,
        objects: certificates,
    },
    // The vault has them.
    Layout {
        name: "versions",
        usual_size: 100,
        objects: |_| ingresses(1),
    },
    Layout {
        name: "hosts",
        usual_size: 1000,
        objects: hosts,
    },
    Layout {
        name: "listeners",
        usual_size: 6,
        objects: listeners,
    },
];

pub fn host(number: usize) -> String {
    format!("web-{number}.example.com")
}

fn unmanaged(number: usize) -> Value {
    manifests::ingress(&format!("web-{number}"), &[&host(number)])
}

pub fn ingresses(size: usize) -> Vec<Value> {
    (0..size)
        .map(|number| unmanaged(number).managed("web"))
        .collect()
}

/// They had TLS before, so there is a way back, and then something to adopt.
fn moved_ingresses(size: usize) -> Vec<Value> {
    let moved = |number| {
        unmanaged(number)
            .managed("web")
            .with_tls("old", &[&host(number)])
    };
    (0..size).map(moved).collect()
}

pub fn sharers(size: usize) -> Vec<Value> {
    let share = |ingress: Value| ingress.annotated("kvtls.dev/secret-name", "shared");
    ingresses(size).into_iter().map(share).collect()
}

/// Only the first is managed.
fn borrowers(size: usize) -> Vec<Value> {
    let borrower = |number| unmanaged(number).with_tls("keyvault-web-0", &[&host(number)]);
    ingresses(1)
        .into_iter()
        .chain((1..size).map(borrower))
        .collect()
}

fn namespaces(size: usize) -> Vec<Value> {
    let placed = |(number, ingress): (usize, Value)| {
        ingress.with(&["metadata", "namespace"], format!("own-{number}"))
    };
    ingresses(size)
        .into_iter()
        .enumerate()
        .map(placed)
        .collect()
}

fn certificates(size: usize) -> Vec<Value> {
    let own = |number| unmanaged(number).managed(&format!("own-{number}"));
    ingresses(1).into_iter().chain((1..size).map(own)).collect()
}

pub fn hosts(size: usize) -> Vec<Value> {
    let hosts: Vec<_> = (0..size).map(host).collect();
    let hosts: Vec<_> = hosts.iter().map(String::as_str).collect();
    vec![manifests::ingress("web-0", &hosts).managed("web")]
}

/// On each of ten Gateways.
fn listeners(size: usize) -> Vec<Value> {
    let gateway = |number: usize| {
        let listener = |it| manifests::listener(&format!("https-{it}"), &host(number * size + it));
        let listeners: Vec<_> = (0..size).map(listener).collect();
        manifests::gateway(&format!("web-{number}"), &listeners).managed("web")
    };
    (0..10).map(gateway).collect()
}

/// What `convert` takes: Ingresses, with a Gateway for every ten, and a route each.
pub fn conversion(size: usize) -> Vec<Value> {
    let gateway = |number: usize| {
        let plain = |it| json!({"name": format!("http-{it}"), "hostname": host(10 * number + it), "port": 80, "protocol": "HTTP"});
        manifests::gateway(
            &format!("edge-{number}"),
            &Vec::from_iter((0..10).map(plain)),
        )
    };
    let route = |number: usize| {
        let spec = json!({"hostnames": [host(number)], "parentRefs": [{"name": format!("edge-{}", number / 10)}]});
        manifests::object(
            "gateway.networking.k8s.io/v1",
            "HTTPRoute",
            &format!("web-{number}"),
            spec,
        )
    };
    let others = (0..size / 10).map(gateway).chain((0..size).map(route));
    let plain_too = |it: Value| it.annotated("nginx.ingress.kubernetes.io/ssl-redirect", "false");
    ingresses(size)
        .into_iter()
        .map(plain_too)
        .chain(others)
        .collect()
}
