//! `make bench`: the release binary on a real API server, beside the floor that the API server itself sets.
//!
//! It reads `/proc`, so it runs on Linux. docs/performance.md has the method in words.

mod fairness;
mod floor;
mod growth;
mod latency;
mod layouts;
mod lease;
mod meter;
mod plot;
mod probe;
mod revocation;
mod scale;
mod shapes;
mod survey;

use std::{
    fs::File,
    io::Read,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::Value;
use testbed::{
    Bed, Cluster, Operator,
    manifests::{self, Edit},
    pki::Leaf,
};

const USAGE: &str = "usage: [BASELINE='KVTLS...'] bench KVTLS [SIZE|starts|shapes|growth[=SHAPE[,SIZE]]|sharers|hogs|probe|survey|revocation|lease...]";
const DEFAULT_PARTS: [&str; 11] = [
    "starts",
    "1000",
    "10000",
    "shapes",
    "growth",
    "sharers",
    "hogs",
    "probe",
    "survey",
    "revocation",
    "lease",
];
const CERTIFICATES: usize = 100;

/// How many objects were done at each moment.
type Progress = Vec<(Duration, usize)>;

fn main() {
    let mut arguments = std::env::args().skip(1);
    let binary = arguments.next().expect(USAGE);
    let baselines = std::env::var("BASELINE").unwrap_or_default();
    let baselines: Vec<_> = baselines.split_whitespace().collect();
    let mut parts: Vec<_> = arguments.collect();
    if parts.is_empty() {
        parts = DEFAULT_PARTS.map(str::to_owned).into();
    }
    testbed::set_wait_limit(Duration::from_mins(20));
    // RSA, as most bought certificates are. Its keys are the largest and the slowest to check.
    let leaves: Vec<_> = (0..CERTIFICATES)
        .map(|_| Leaf::rsa(&["*.example.com"]))
        .collect();
    for part in parts {
        measure(&part, &binary, &baselines, &leaves);
    }
}

fn measure(part: &str, binary: &str, baselines: &[&str], leaves: &[Leaf]) {
    let all_binaries = baselines.iter().chain([&binary]);
    match part {
        "hogs" => {
            println!("\nA new or restored Secret, beside a namespace with");
            fairness::measure(binary, &leaves[0]);
        }
        "survey" => {
            println!("\nstatus --all -A");
            survey::measure(binary, leaves);
        }
        "revocation" => {
            println!("\n1,000 Ingresses on ten certificates of one CA");
            revocation::measure(binary, &leaves[0]);
        }
        "probe" => {
            println!("\nThe probe");
            probe::measure(binary, &leaves[0]);
        }
        "lease" => {
            for binary in all_binaries {
                println!("\nA 15-second Lease on a narrow priority level, with {binary}");
                lease::measure(binary, leaves);
            }
        }
        "starts" => {
            println!("\nCold starts of 1,000 Ingresses");
            scale::starts(&Vec::from_iter(all_binaries.copied()), 1000, leaves);
        }
        "sharers" => {
            println!("\nA cold start on one certificate");
            growth::sharers(binary, leaves);
        }
        _ if part.starts_with("growth") => {
            growth::measure(binary, part.strip_prefix("growth="), leaves);
        }
        "shapes" => {
            for binary in all_binaries {
                println!("\nOther shapes, with {binary}");
                shapes::measure(binary, leaves);
            }
        }
        size => {
            let size = size.parse().expect(USAGE);
            println!("\n{size} Ingresses on {CERTIFICATES} certificates");
            let floor = floor::best(binary, size, leaves);
            let mut progress = Progress::new();
            for binary in all_binaries {
                println!(" {binary}");
                progress = scale::measure(binary, size, leaves, floor.last().unwrap().0);
            }
            plot::write(size, &floor, &progress);
        }
    }
}

fn report(what: &str, figure: String) {
    println!("  {what:<58}{figure}");
}

fn ingress(number: usize) -> Value {
    let name = format!("web-{number}");
    manifests::ingress(&name, &[&format!("{name}.example.com")])
        .managed(&format!("web-{}", number % CERTIFICATES))
}

/// A new cluster with these objects in it.
fn populated(binary: &str, objects: impl Iterator<Item = Value>) -> Bed {
    let bed = Bed::new(Cluster::start(), binary);
    floor::in_parallel(
        &bed,
        32,
        objects.map(|object| vec![("POST", bed.path(object["kind"].as_str().unwrap()), object)]),
    );
    bed
}

/// With the default poll interval, and cluster-wide.
fn command(bed: &Bed, flags: &[&str]) -> Command {
    let mut command = bed.command(flags);
    command
        .env_remove("KVTLS_POLL_INTERVAL")
        .env_remove("KVTLS_WATCH_NAMESPACES");
    command
}

fn operator(bed: &Bed) -> Operator {
    Operator::spawn(&mut command(bed, &[]))
}

/// Follows the operator's log until `line` has been in it `count` times. Asking the API server would slow it down.
fn follow(operator: &Operator, line: &str, count: usize, began: Instant) -> Progress {
    let (mut log, mut unread, mut progress) = (
        File::open(operator.log_path()).unwrap(),
        String::new(),
        vec![(Duration::ZERO, 0)],
    );
    let mut last_line = Instant::now();
    while let Some(&(_, done)) = progress.last().filter(|(_, done)| *done < count) {
        assert!(
            last_line.elapsed() < Duration::from_mins(3),
            "stuck at {done} of {count}"
        );
        sleep(Duration::from_millis(20));
        log.read_to_string(&mut unread).unwrap();
        let whole: String = unread
            .drain(..unread.rfind('\n').map_or(0, |end| end + 1))
            .collect();
        let new = whole.matches(line).count();
        if new > 0 {
            last_line = Instant::now();
        }
        progress.push((began.elapsed(), done + new));
    }
    progress
}

fn mebibytes(operator: &Operator) -> f64 {
    operator.status("VmHWM") as f64 / 1024.0
}
