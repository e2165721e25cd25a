//! The values that settings can take.

use std::time::Duration;

use clap::ValueEnum;

use crate::{naming, source::Address};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Cloud {
    Public,
    Usgov,
    China,
}

impl Cloud {
    pub fn vault_suffix(self) -> &'static str {
        match self {
            Self::Public => "vault.azure.net",
            Self::Usgov => "vault.usgovcloudapi.net",
            Self::China => "vault.azure.cn",
        }
    }
}

/// Spelled as FIAAS spells it.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum UseIngressTls {
    Disabled,
    DefaultOff,
    DefaultOn,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

/// One `--probe`.
#[derive(Clone, Debug)]
pub struct Probe {
    /// A class, or `namespace/name` for one Gateway.
    pub target: String,
    pub address: Address,
}

pub(super) fn probe(text: &str) -> Result<Probe, &'static str> {
    const HOW: &str = "write CLASS=HOST:PORT, or NAMESPACE/NAME=HOST:PORT for one Gateway";
    let (target, address) = text.trim().split_once('=').ok_or(HOW)?;
    let address: Address = address.parse().map_err(|_| HOW)?;
    if address.port.is_none() || !target.splitn(2, '/').all(naming::is_valid) {
        return Err(HOW);
    }
    Ok(Probe {
        target: target.to_owned(),
        address,
    })
}

/// The upper bound keeps all arithmetic on times from overflowing.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(365 * 24);
    let duration = humantime::parse_duration(text)
        .ok()
        .filter(|duration| allowed.contains(duration));
    duration.ok_or("write a duration such as 90s or 2m, from 1s to 365d")
}

pub fn delay(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Ok(Duration::ZERO),
        _ => duration(text).map_err(|_| "write 0, or a duration such as 30m or 24h, up to 365d"),
    }
}

pub(super) fn dns_suffix(text: &str) -> Result<String, &'static str> {
    let suffix = text.trim().trim_start_matches('.').to_ascii_lowercase();
    naming::is_valid(&suffix)
        .then_some(suffix)
        .ok_or("write a domain such as vault.azure.net")
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    naming::is_valid(text)
        .then(|| text.to_owned())
        .ok_or("a name has only lower-case letters, digits, dashes and dots")
}

/// An item of a list, which may be blank.
pub(super) fn namespace(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Ok(String::new()),
        name => object_name(name),
    }
}

/// An item of a list, which may be blank.
pub fn host_glob(text: &str) -> Result<String, &'static str> {
    let glob = text.trim().to_ascii_lowercase();
    let is_valid = glob.is_empty() || naming::is_valid(&glob.replace(['*', '?'], "x"));
    is_valid
        .then_some(glob)
        .ok_or("write a host name alone, such as crl3.digicert.com or *.c.lencr.org")
}
