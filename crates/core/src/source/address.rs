//! Where a proxy listens. An administrator or the person at the terminal gives one, and never a tenant's object.

use std::{fmt, net::IpAddr, str::FromStr};

use crate::naming;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// A name or an IP address.
    pub host: String,
    pub port: Option<u16>,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HOW: &str = "write HOST:PORT, such as traefik.traefik.svc:443 or [::1]:8443";
        let text = text.trim().to_ascii_lowercase();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if text.parse::<IpAddr>().is_err() && !text.ends_with(']') => (
                host,
                Some(port.parse().ok().filter(|port| *port != 0).ok_or(HOW)?),
            ),
            _ => (text.as_str(), None),
        };
        let bare = host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'));
        let host = bare.unwrap_or(host);
        if host.parse::<IpAddr>().is_err()
            && !naming::is_valid(host.strip_suffix('.').unwrap_or(host))
        {
            return Err(HOW);
        }
        Ok(Self {
            host: host.to_owned(),
            port,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_perhaps_a_port() {
        for (text, read) in [
            ("Proxy.svc.:443", Some("proxy.svc.:443")),
            ("127.0.0.1", Some("127.0.0.1")),
            ("[::1]:8443", Some("[::1]:8443")),
            ("[::1]", Some("::1")),
            ("::1", Some("::1")),
            ("https://proxy", None),
            ("proxy:0", None),
            ("proxy:65536", None),
            ("proxy:443/", None),
            (":443", None),
            ("a b:443", None),
        ] {
            assert_eq!(
                text.parse::<Address>()
                    .ok()
                    .map(|address| address.to_string())
                    .as_deref(),
                read,
                "{text}"
            );
        }
    }
}
