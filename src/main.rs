//! The program's arguments and its help. `run` is the operator, and the other commands are in `kvtls_cli`.

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use kvtls_cli::{Connection, Exit, Failure, no_proxy};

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
    Run(kvtls::Run),
    #[command(flatten)]
    Other(kvtls_cli::Command),
}

fn main() -> ExitCode {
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
    exit.unwrap_or_else(Failure::report)
}

async fn execute(cli: Cli) -> Exit {
    match cli.command {
        Command::Run(run) => run.execute(&cli.connection).await,
        Command::Other(other) => kvtls_cli::execute(other, cli.connection, Cli::command()).await,
    }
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

#[cfg(test)]
mod tests {
    use crate::*;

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
