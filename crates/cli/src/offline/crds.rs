//! `kvtls crds`

use std::process::ExitCode;

use clap::Args;
use kvtls_core::stored::crd;

use crate::{Exit, output};

/// Print the definitions of KeyVaultCertificate and KeyVaultCABundle
#[derive(Args)]
#[command(after_help = "Example:\n  kvtls crds | kubectl apply --server-side -f -")]
pub(crate) struct Crds;

impl Crds {
    pub(crate) fn execute(self) -> Exit {
        for definition in crd::definitions() {
            let yaml = output::yaml(&definition)?;
            output::print(&format!("---\n{yaml}"))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
