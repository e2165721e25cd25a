//! A stand-in for a node. It runs the program of the chart's Deployment, Job and test Pod as a local process, with no image.

use std::{
    collections::HashMap,
    fs,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{Bed, Process, azure, free_port, run, scratch};

const RESTART_DELAY: Duration = Duration::from_secs(10);

pub(super) struct Kubelet {
    bed: Bed,
    /// By the UID of its Deployment. There is one, however many replicas that asks for.
    pods: HashMap<String, Pod>,
    client: reqwest::blocking::Client,
}

struct Pod {
    spec: Value,
    address: String,
    process: Process,
    started: Instant,
}

impl Kubelet {
    pub(super) fn new(bed: Bed) -> Self {
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_certs_only([]);
        Self {
            bed,
            pods: HashMap::new(),
            client: client.build().unwrap(),
        }
    }

    /// One round. What cannot be done yet, for want of a ServiceAccount or a ConfigMap, is tried in the next.
    pub(super) fn sync(&mut self) {
        let mut deployments = self.ours("Deployment");
        deployments.retain(|deployment| deployment["spec"]["replicas"] != 0);
        self.pods.retain(|uid, pod| {
            let is_wanted =
                |deployment: &Value| uid == uid_of(deployment) && deployment["spec"] == pod.spec;
            let is_due_a_restart =
                pod.process.exited().is_some() && pod.started.elapsed() > RESTART_DELAY;
            deployments.iter().any(is_wanted) && !is_due_a_restart
        });
        for deployment in &deployments {
            self.keep_running(deployment);
        }
        for job in &self.ours("Job") {
            if job["status"]["succeeded"].is_null() {
                self.complete(job);
            }
        }
        for pod in &self.ours("Pod") {
            if pod["status"]["phase"] == "Pending" {
                self.run_once(pod);
            }
        }
    }

    fn ours(&self, kind: &str) -> Vec<Value> {
        let mut workloads = self.bed.within("").list(kind);
        workloads
            .retain(|workload| workload["metadata"]["labels"]["app.kubernetes.io/name"] == "kvtls");
        workloads
    }

    fn keep_running(&mut self, deployment: &Value) -> Option<()> {
        let (uid, mounts) = (uid_of(deployment), self.mount_config_maps(deployment)?);
        if !self.pods.contains_key(uid) {
            let address = format!("127.0.0.1:{}", free_port());
            let process = Process::start(&mut self.command(deployment, &mounts, &address)?);
            let log = process.log_path().display();
            println!("kvtls has started.\n  tail -f {log}\n  curl http://{address}/metrics");
            let pod = Pod {
                spec: deployment["spec"].clone(),
                address,
                process,
                started: Instant::now(),
            };
            self.pods.insert(uid.to_owned(), pod);
        }
        let probe = self
            .client
            .get(format!("http://{}/readyz", self.pods[uid].address))
            .send();
        let is_ready = probe.is_ok_and(|reply| reply.status().is_success());
        let replicas = deployment["spec"]["replicas"].as_u64()?;
        let (ready, available) = if is_ready {
            (replicas, "True")
        } else {
            (0, "False")
        };
        let status = json!({
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": ready, "availableReplicas": ready,
            "conditions": [
                {"type": "Available", "status": available},
                {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
            ],
        });
        self.set_status("Deployment", deployment, &status)
    }

    fn complete(&self, job: &Value) -> Option<()> {
        let ended = run(&mut self.command(job, &[], "")?, "");
        print!("{}{}", ended.stdout, ended.stderr);
        if ended.code != Some(0) {
            return None;
        }
        self.set_status("Job", job, &crate::manifests::completed(job))
    }

    fn run_once(&self, pod: &Value) -> Option<()> {
        let workload = json!({"metadata": pod["metadata"], "spec": {"template": pod}});
        let ended = run(&mut self.command(&workload, &[], "")?, "");
        print!("{}{}", ended.stdout, ended.stderr);
        let phase = if ended.code == Some(0) {
            "Succeeded"
        } else {
            "Failed"
        };
        self.set_status("Pod", pod, &json!({"phase": phase}))
    }

    fn set_status(&self, kind: &str, workload: &Value, status: &Value) -> Option<()> {
        let name = format!("{}/status", workload["metadata"]["name"].as_str()?);
        let api = self.bed.within(namespace_of(workload));
        api.try_patch(kind, &name, &json!({"status": status}))
            .ok()
            .map(drop)
    }

    /// Brings a folder up to date with each mounted ConfigMap. Returns each path in the pod, with that folder's.
    fn mount_config_maps(&self, workload: &Value) -> Option<Vec<(String, String)>> {
        let (pod, api) = (
            &workload["spec"]["template"]["spec"],
            self.bed.within(namespace_of(workload)),
        );
        let mut mounts = Vec::new();
        for mount in each(&pod["containers"][0]["volumeMounts"]) {
            let volume = each(&pod["volumes"]).find(|volume| volume["name"] == mount["name"])?;
            let Some(name) = volume["configMap"]["name"].as_str() else {
                continue;
            };
            let folder = self
                .bed
                .folder
                .join("volumes")
                .join(&api.namespace)
                .join(name);
            fs::create_dir_all(&folder).unwrap();
            for (key, text) in api.get("ConfigMap", name)["data"].as_object()? {
                // As on a node, a reader never sees half a file.
                fs::write(folder.join("..new"), text.as_str()?).unwrap();
                fs::rename(folder.join("..new"), folder.join(key)).unwrap();
            }
            mounts.push((
                mount["mountPath"].as_str()?.to_owned(),
                folder.display().to_string(),
            ));
        }
        Some(mounts)
    }

    fn command(
        &self,
        workload: &Value,
        mounts: &[(String, String)],
        address: &str,
    ) -> Option<Command> {
        let (bed, template) = (&self.bed, &workload["spec"]["template"]);
        let api = bed.within(namespace_of(workload));
        let (account, container) = (
            template["spec"]["serviceAccountName"].as_str()?,
            &template["spec"]["containers"][0],
        );
        let token = api.try_token_for(account, &[]).ok()?;
        let mut command = bed.kvtls(&token);
        for argument in each(&container["args"]) {
            let mut argument = argument.as_str()?.to_owned();
            if argument.starts_with("--http-address=") {
                argument = format!("--http-address={address}");
            }
            for (in_pod, here) in mounts {
                argument = argument.replace(&format!("{in_pod}/"), &format!("{here}/"));
            }
            command.arg(argument);
        }
        // What Azure's workload identity webhook would add.
        if template["metadata"]["labels"]["azure.workload.identity/use"] == "true" {
            let file = scratch("token").join("token");
            fs::write(&file, api.try_token_for(account, &[azure::AUDIENCE]).ok()?).unwrap();
            command
                .env("AZURE_FEDERATED_TOKEN_FILE", file)
                .env("AZURE_TENANT_ID", azure::TENANT);
        }
        for variable in each(&container["env"]) {
            command.env(
                variable["name"].as_str()?,
                variable["value"].as_str().unwrap_or_default(),
            );
        }
        // These come last, so that whatever the chart's values say, each request to Azure goes to the emulator.
        let emulator = format!("http://127.0.0.1:{}", bed.azure.port);
        command
            .env(
                "KUBECONFIG",
                bed.cluster
                    .kubeconfig(&token, &api.namespace, bed.cluster.port),
            )
            .env("SSL_CERT_FILE", bed.folder.join("roots.pem"))
            .env("HTTPS_PROXY", &emulator)
            .env("NO_PROXY", "127.0.0.1")
            .env("IDENTITY_ENDPOINT", format!("{emulator}/token"))
            .env("IDENTITY_HEADER", azure::IDENTITY_HEADER);
        Some(command)
    }
}

impl Drop for Pod {
    /// Lets it hand its Lease back.
    fn drop(&mut self) {
        self.process.signal("TERM");
        self.process.exit_code();
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn uid_of(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap()
}

fn namespace_of(object: &Value) -> &str {
    object["metadata"]["namespace"].as_str().unwrap()
}
