//! The command line. Each subcommand has its own file.

mod adopt;
mod certificates;
mod chain;
mod check;
mod classes;
mod connection;
mod convert;
mod copies;
mod crds;
mod deployments;
mod doctor;
mod explain;
mod health;
mod inferred;
mod input;
mod installed;
mod inventory;
mod lists;
mod manifests;
mod no_proxy;
mod output;
mod plan;
mod progress;
mod refresh;
mod release;
mod run;
mod status;
mod survey;
mod target;
mod verify;
mod versions;

use std::{fmt::Display, io::Write, path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use kvtls_core::text;

use crate::cluster::ApiError;
use connection::Connection;
pub(crate) use input::documents_in;

/// Keeps the TLS of Ingresses and Gateways filled from Azure Key Vault
#[derive(Parser)]
#[command(version, max_term_width = 120, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

const EXAMPLES: &str = "\
Examples:
  kvtls status --all -A                all of a cluster's TLS, worst first
  kvtls doctor                         whether kvtls is installed right
  kvtls explain ingress/web -n shop    why its TLS is as it is
  kvtls verify ingress/web -n shop     what its clients really get
  kvtls rollback ingress/web -n shop   undo a bad upload
  helm template . | kvtls plan -f -    catch mistakes before they deploy
  kvtls check -f web.pfx               check a certificate before you upload it";

/// The commands, by what people come to do.
const TASKS: [(&str, &[&str]); 4] = [
    (
        "See what is served",
        &["status", "explain", "verify", "certificates", "history"],
    ),
    (
        "Change which version is served",
        &["refresh", "rollback", "pause", "resume", "approve"],
    ),
    (
        "Work on files, with no cluster",
        &["plan", "convert", "check", "health"],
    ),
    (
        "Run and set up kvtls",
        &["run", "doctor", "adopt", "release", "crds", "completions"],
    ),
];

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Status(status::Status),
    Explain(explain::Explain),
    Verify(verify::Verify),
    Plan(plan::PlanCommand),
    Convert(convert::Convert),
    Check(check::Check),
    Health(health::HealthCommand),
    Refresh(refresh::Refresh),
    #[command(visible_alias = "certs")]
    Certificates(certificates::Certificates),
    History(versions::History),
    Rollback(versions::Rollback),
    Pause(versions::Pause),
    Resume(versions::Resume),
    Approve(versions::Approve),
    Doctor(doctor::Doctor),
    Adopt(adopt::Adopt),
    Release(release::Release),
    Crds(crds::Crds),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(kvtls completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Why a command stopped, and with which exit code.
#[derive(Debug)]
pub(crate) struct Failure {
    code: u8,
    message: String,
}

type Exit = Result<ExitCode, Failure>;

fn exit_code(is_well: bool) -> ExitCode {
    if is_well {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

impl Failure {
    /// A flag, setting or file is wrong.
    fn input(message: impl Display) -> Self {
        Self {
            code: 2,
            message: message.to_string(),
        }
    }

    fn other(message: impl Display) -> Self {
        Self {
            code: 1,
            message: message.to_string(),
        }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::other(error)
    }
}

/// The whole program.
pub fn main() -> ExitCode {
    no_proxy::tidy();
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&program)
        .file_stem()
        .is_some_and(|name| name == "kubectl-kvtls");
    let matches = with_commands_by_task(Cli::command())
        .bin_name(if is_plugin { "kubectl kvtls" } else { "kvtls" })
        .get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // One thread is ample for work that is nearly all waiting, and it keeps memory flat on a node with many cores.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let exit = runtime.map_err(Failure::other).and_then(|runtime| {
        let exit = runtime.block_on(execute(cli));
        runtime.shutdown_background();
        exit
    });
    exit.unwrap_or_else(|Failure { code, message }| {
        let _ = writeln!(std::io::stderr(), "error: {}", text::printable(&message));
        code.into()
    })
}

/// clap lists all commands under one heading.
fn with_commands_by_task(cli: clap::Command) -> clap::Command {
    let (header, literal) = (
        cli.get_styles().get_header(),
        cli.get_styles().get_literal(),
    );
    let mut groups = String::new();
    for (task, names) in TASKS {
        groups += &format!("{header}{task}:{header:#}\n");
        for command in names.iter().filter_map(|name| cli.find_subcommand(name)) {
            let about = command.get_about().unwrap_or_default();
            let aliases: String = command
                .get_visible_aliases()
                .map(|alias| format!(" [alias: {alias}]"))
                .collect();
            groups += &format!(
                "  {literal}{:14}{literal:#}{about}{aliases}\n",
                command.get_name()
            );
        }
        groups.push('\n');
    }
    let options = format!("{header}Options:{header:#}\n{{options}}");
    cli.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{groups}{options}{{after-help}}"
    ))
}

async fn execute(
    Cli {
        command,
        connection,
    }: Cli,
) -> Exit {
    match command {
        Command::Run(run) => run.execute(&connection).await,
        Command::Status(status) => status.execute(&connection).await,
        Command::Explain(explain) => explain.execute(&connection).await,
        Command::Verify(verify) => verify.execute(&connection).await,
        Command::Plan(plan) => plan.execute(&connection),
        Command::Convert(convert) => convert.execute(&connection),
        Command::Check(check) => check.execute().await,
        Command::Health(health) => health.execute(),
        Command::Refresh(refresh) => refresh.execute(&connection).await,
        Command::Certificates(certificates) => certificates.execute(&connection).await,
        Command::History(history) => history.execute(&connection).await,
        Command::Rollback(rollback) => rollback.execute(&connection).await,
        Command::Pause(pause) => pause.execute(&connection).await,
        Command::Resume(resume) => resume.execute(&connection).await,
        Command::Approve(approve) => approve.execute(&connection).await,
        Command::Doctor(doctor) => doctor.execute(&connection).await,
        Command::Adopt(adopt) => adopt.execute(&connection).await,
        Command::Release(release) => release.execute(&connection).await,
        Command::Crds(crds) => crds.execute(),
        Command::Completions { shell } => {
            // The generator panics on a closed pipe, so it is not given the real one.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "kvtls", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_has_each_command_under_one_task() {
        let cli = Cli::command();
        let mut commands: Vec<_> = cli.get_subcommands().map(clap::Command::get_name).collect();
        let mut listed = TASKS.map(|(_, names)| names).concat();
        commands.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, commands);
    }
}
