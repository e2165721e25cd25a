//! `kvtls run`

use std::process::ExitCode;

use clap::Args;
use kvtls_core::{plan::Planner, settings::Settings};

use super::{Connection, Exit, Failure};
use crate::{
    operator::{self, RunError, Setup},
    telemetry,
};

/// Run the operator
#[derive(Args)]
#[command(after_help = "\
Examples:
  kvtls run --dry-run --ingress-class nginx
  KVTLS_POLL_INTERVAL=30s kvtls run --leader-elect")]
pub(super) struct Run {
    #[command(flatten)]
    settings: Settings,
}

impl Run {
    pub(super) async fn execute(self, connection: &Connection) -> Exit {
        let planner = Planner::new(self.settings).map_err(Failure::input)?;
        // Before the cluster is looked for, so that a mistake in a file is the first thing said.
        let setup = Setup::open(planner).map_err(Failure::input)?;
        let config = connection.config().await?;
        let settings = &setup.planner.settings;
        telemetry::start_logging(settings.log_format, settings.log_level);
        let Err(error) = operator::run(setup, config).await else {
            return Ok(ExitCode::SUCCESS);
        };
        tracing::error!("{error}");
        Ok(match error {
            RunError::Listen(..) | RunError::Identity(_) | RunError::Client(_) => 2.into(),
            RunError::Signals(_) | RunError::Thread(_) | RunError::Deposed => ExitCode::FAILURE,
        })
    }
}
