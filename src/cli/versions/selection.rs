//! Which vault Secrets a command is about.

use clap::Args;
use kvtls_core::{resources::Kind, source::CertificateUri, text::quoted};

use crate::cli::{
    Failure,
    inventory::{Reach, VaultSecret, View},
    output, target,
};

#[derive(Args)]
pub(super) struct Selection {
    /// An object, such as ingress/web
    #[arg(value_name = "KIND/NAME", num_args = 1..=2, required_unless_present = "certificate")]
    object: Vec<String>,

    /// The Secrets that hold this certificate
    #[arg(long, value_name = "VAULT/NAME", value_parser = certificate)]
    certificate: Option<String>,

    /// In every namespace
    #[arg(short = 'A', long, conflicts_with = "object")]
    all_namespaces: bool,
}

fn certificate(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let uri = match text.split_once('/') {
        Some((vault, name)) if !vault.contains([':', '.']) => {
            format!("https://{vault}.vault/certificates/{name}")
        }
        _ => text.to_owned(),
    };
    let uri = CertificateUri::recorded(&uri).filter(|uri| uri.version().is_none());
    uri.map(|uri| uri.short())
        .ok_or("write VAULT/NAME as kvtls certificates lists it, or a URI with no version")
}

impl Selection {
    /// All in its namespaces, in the order of their names.
    pub(super) async fn candidates(&self, view: &View) -> Result<Vec<VaultSecret>, Failure> {
        let reach = Reach::Namespace(view.namespace(self.all_namespaces));
        view.inventory(reach).await?.managed_secrets()
    }

    /// There is at least one.
    pub(super) async fn secrets(&self, view: &View) -> Result<Vec<VaultSecret>, Failure> {
        let mut owner = None;
        if !self.object.is_empty() {
            let (kind, name) = target::parse(&self.object)?;
            if kind == Kind::KeyVaultCABundle {
                return Err(Failure::input(
                    "a bundle keeps no history: kvtls explain shows its versions, and a version at the end of a URI pins that source",
                ));
            }
            owner = Some(
                target::fetch(&view.cluster, kind, &name)
                    .await?
                    .object
                    .id
                    .clone(),
            );
        }
        let namespace = view.namespace(self.all_namespaces);
        let mut secrets = self.candidates(view).await?;
        secrets.retain(|secret| {
            owner.as_ref().is_none_or(|owner| secret.owner == *owner)
                && self
                    .certificate
                    .as_ref()
                    .is_none_or(|certificate| secret.uri.short() == *certificate)
        });
        if !secrets.is_empty() {
            return Ok(secrets);
        }
        let what = self
            .certificate
            .as_deref()
            .map_or("a Key Vault certificate".to_owned(), quoted);
        Err(Failure::other(match owner {
            Some(owner) => format!(
                "kvtls looks after no Secret with {what} for {owner}; try kvtls explain {} -n {namespace}",
                owner.as_argument()
            ),
            None => format!(
                "kvtls looks after no Secret with {what}{}; kvtls certificates -A lists those in use",
                output::in_namespace(namespace)
            ),
        }))
    }
}
