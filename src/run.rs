//! `kvtls run`

use std::process::ExitCode;

use clap::Args;
use kvtls_cli::{Connection, Exit, Failure};
use kvtls_core::{plan::Planner, settings::Settings};

use crate::{RunError, Setup, telemetry};

const NO_POLICY: &str = "\
kvtls has an Azure identity, so whoever can write an Ingress could obtain any key that it can read. Choose one: \
(1) list which namespaces may use which certificates, in --access-policy FILE; \
(2) have each team read the vault as its own ServiceAccount, with --require-service-account; \
(3) accept that on a cluster with one team, with the policy: rules: [{namespaces: ['*'], certificates: ['*/*']}]";

/// Run the operator
#[derive(Args)]
#[command(after_help = "\
Examples:
  kvtls run --access-policy policy.yaml --ingress-class nginx --dry-run
  KVTLS_POLL_INTERVAL=30s kvtls run --require-service-account --leader-elect")]
pub struct Run {
    #[command(flatten)]
    settings: Settings,
}

impl Run {
    pub async fn execute(self, connection: &Connection) -> Exit {
        let planner = Planner::new(self.settings).map_err(Failure::input)?;
        if planner.settings.limits_no_access() && kvtls_keyvault::has_an_identity(&planner.settings)
        {
            return Err(Failure::input(NO_POLICY));
        }
        // Before the cluster is looked for, so that a mistake in a file is the first thing said.
        let setup = Setup::open(planner).map_err(Failure::input)?;
        let config = connection.config().await?;
        let settings = &setup.planner.settings;
        telemetry::start_logging(settings.log_format, settings.log_level);
        let Err(error) = crate::operate(setup, config).await else {
            return Ok(ExitCode::SUCCESS);
        };
        tracing::error!("{error}");
        Ok(match error {
            RunError::Listen(..) | RunError::Identity(_) | RunError::Client(_) => 2.into(),
            RunError::Signals(_) | RunError::Thread(_) | RunError::Deposed => ExitCode::FAILURE,
        })
    }
}
