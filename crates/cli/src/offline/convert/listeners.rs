//! A Gateway's listeners, and which of them a host or a route gets.

use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Listener {
    pub name: String,
    pub port: u16,
    pub protocol: String,
    pub hostname: Option<String>,
    /// It was not in the input.
    #[serde(skip)]
    pub added_beside: Option<String>,
}

pub(super) struct Listeners {
    pub all: Vec<Listener>,
}

/// Whether a listener's or a route's host name takes the host in. Unlike a certificate's, its wildcard spans dots.
pub(super) fn takes(name: Option<&str>, host: Option<&str>) -> bool {
    match (name, host) {
        (None, _) => true,
        (Some(name), Some(host)) => {
            name == host
                || name
                    .strip_prefix('*')
                    .is_some_and(|domain| host.ends_with(domain))
        }
        (Some(_), None) => false,
    }
}

impl Listener {
    pub(super) fn speaks_tls(&self) -> bool {
        ["HTTPS", "TLS"].contains(&self.protocol.as_str())
    }

    /// Higher is closer.
    fn closeness(&self) -> (bool, usize) {
        let name = self.hostname.as_deref().unwrap_or("*");
        (!name.starts_with('*'), name.len())
    }
}

impl Listeners {
    /// Those of this protocol that get the host's requests: on each port, the one with the closest host name.
    pub(super) fn serving(
        &self,
        protocol: &str,
        host: Option<&str>,
    ) -> impl Iterator<Item = &Listener> {
        let fitting = self
            .all
            .iter()
            .filter(move |it| takes(it.hostname.as_deref(), host));
        fitting.clone().filter(move |listener| {
            let mut rivals = fitting.clone().filter(|it| it.port == listener.port);
            listener.protocol == protocol && rivals.all(|it| it.closeness() <= listener.closeness())
        })
    }

    /// A controller serves neither of two that clients cannot be sorted between.
    pub(super) fn in_conflict_with(&self, listener: &Listener) -> Option<&Listener> {
        self.all.iter().find(|other| {
            let can_share = other.speaks_tls() && other.hostname != listener.hostname;
            other.name != listener.name
                && other.port == listener.port
                && other.protocol != "UDP"
                && !can_share
        })
    }
}
