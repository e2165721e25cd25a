//! References to cert-manager issuers.

use std::{fmt, str::FromStr};

use crate::{naming, text::quoted};

const CERT_MANAGER: &str = "cert-manager.io";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Issuer {
    pub r#type: IssuerType,
    pub name: IssuerName,
}

/// The kind and API group of an issuer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IssuerType {
    pub kind: String,
    pub group: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IssuerName(String);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum IssuerError {
    #[error(
        "a source is a Key Vault URI, Issuer/<name>, ClusterIssuer/<name> or <Kind>.<group>/<name>"
    )]
    Shape,
    #[error("{} is no issuer type (Issuer, ClusterIssuer or <Kind>.<group>)", quoted(.0))]
    Type(String),
    #[error("{} is no valid name for an issuer", quoted(.0))]
    Name(String),
}

impl FromStr for Issuer {
    type Err = IssuerError;

    fn from_str(text: &str) -> Result<Self, IssuerError> {
        let (r#type, name) = text.rsplit_once('/').ok_or(IssuerError::Shape)?;
        Ok(Self {
            r#type: r#type.parse()?,
            name: name.parse()?,
        })
    }
}

impl FromStr for IssuerType {
    type Err = IssuerError;

    fn from_str(text: &str) -> Result<Self, IssuerError> {
        let is_kind = |kind: &str| {
            kind.starts_with(|first: char| first.is_ascii_uppercase())
                && kind.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        // FIAAS spells a type as the annotation that it would put on an Ingress.
        let (kind, group) = match text {
            "Issuer" | "cert-manager.io/issuer" | "certmanager.k8s.io/issuer" => {
                ("Issuer", CERT_MANAGER)
            }
            "ClusterIssuer"
            | "cert-manager.io/cluster-issuer"
            | "certmanager.k8s.io/cluster-issuer" => ("ClusterIssuer", CERT_MANAGER),
            _ => text
                .split_once('.')
                .filter(|(kind, group)| is_kind(kind) && naming::is_valid(group))
                .ok_or_else(|| IssuerError::Type(text.to_owned()))?,
        };
        Ok(Self {
            kind: kind.to_owned(),
            group: group.to_owned(),
        })
    }
}

impl FromStr for IssuerName {
    type Err = IssuerError;

    fn from_str(text: &str) -> Result<Self, IssuerError> {
        if naming::is_valid(text) {
            Ok(Self(text.to_owned()))
        } else {
            Err(IssuerError::Name(text.to_owned()))
        }
    }
}

impl IssuerName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The one spelling of an issuer. Secret names hash it, so it must never change.
impl fmt::Display for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (IssuerType { kind, group }, name) = (&self.r#type, self.name.as_str());
        if group == CERT_MANAGER {
            write!(f, "{kind}/{name}")
        } else {
            write!(f, "{kind}.{group}/{name}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_has_one_form() {
        for (text, expected) in [
            ("Issuer/ca", Some("Issuer/ca")),
            ("ClusterIssuer.cert-manager.io/le", Some("ClusterIssuer/le")),
            ("cert-manager.io/issuer/ca", Some("Issuer/ca")),
            (
                "certmanager.k8s.io/cluster-issuer/le",
                Some("ClusterIssuer/le"),
            ),
            (
                "StepIssuer.certmanager.step.sm/a.b",
                Some("StepIssuer.certmanager.step.sm/a.b"),
            ),
            ("letsencrypt", None),
            ("issuer/ca", None),
            ("shop.vault.azure.net/web", None),
            ("Issuer/", None),
            ("Issuer/Not Valid", None),
        ] {
            assert_eq!(
                text.parse::<Issuer>()
                    .ok()
                    .map(|issuer| issuer.to_string())
                    .as_deref(),
                expected,
                "{text}"
            );
        }
    }
}
