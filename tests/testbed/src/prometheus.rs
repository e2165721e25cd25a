//! Prometheus, scraping one operator every second.

use std::fs;

use serde_json::{Value, json};

use crate::{Process, free_port, scratch, tool};

pub struct Prometheus {
    port: u16,
    process: Process,
    client: reqwest::blocking::Client,
}

impl Prometheus {
    pub fn scraping(address: &str, rules: &Value) -> Self {
        let (folder, port) = (scratch("prometheus"), free_port());
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "kvtls", "honor_labels": true, "static_configs": [{"targets": [address]}]}],
        });
        fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
        fs::write(folder.join("rules.yaml"), rules.to_string()).unwrap();
        // Debian's build has the system's own paths as its defaults.
        let flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address=127.0.0.1:{port}"),
        ];
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_certs_only([]);
        Self {
            port,
            process: Process::start(tool("prometheus").current_dir(&folder).args(flags)),
            client: client.build().unwrap(),
        }
    }

    /// The series that answer it now.
    pub fn query(&self, query: &str) -> Vec<Value> {
        serde_json::from_value(self.get("query", query)["result"].take()).unwrap()
    }

    pub fn rules(&self) -> Vec<Value> {
        serde_json::from_value(self.get("rules", "")["groups"][0]["rules"].take()).unwrap()
    }

    fn get(&self, path: &str, query: &str) -> Value {
        let url = format!("http://127.0.0.1:{}/api/v1/{path}", self.port);
        let url = reqwest::Url::parse_with_params(&url, [("query", query)]).unwrap();
        // Until it has started, there is no reply, or one that is no JSON.
        let mut reply: Value = self.process.wait_for("Prometheus to answer", || {
            let text = self.client.get(url.clone()).send().ok()?.text().ok()?;
            serde_json::from_str(&text).ok()
        });
        assert_eq!(reply["status"], "success", "{query}: {reply}");
        reply["data"].take()
    }
}
