//! `kvtls check`

mod input;
mod report;
mod users;

use std::{
    fs::File,
    io,
    net::IpAddr,
    path::{Path, PathBuf},
};

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use jiff::Timestamp;
use kvtls_core::naming;
use kvtls_io::{
    file,
    settings_file::{FromFile, SettingsFile},
};
use kvtls_x509::{Host, Trust, Unusable, Usage};
use zeroize::Zeroizing;

use crate::{
    Connection, Exit, Failure,
    inventory::View,
    lists::ListFlags,
    output::{self, TextFormat},
    target,
};
use input::Input;
use report::Report;
use users::Upload;

/// Check a certificate as the operator would, before you upload it
#[derive(Args)]
#[command(after_help = "\
Examples:
  kvtls check -f new.pfx --certificate shop-vault/web -A
  kvtls check -f web.pfx --host shop.example.com --password-stdin < password.txt
  kvtls check -f new.pem --against old.pem --host shop.example.com

Exits 0 if the operator would publish it with no Warning, 1 if not, and 2 if the file cannot be opened.")]
pub(crate) struct Check {
    /// A PFX or PEM file, with or without its key, a Secret's manifest, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    filename: PathBuf,

    /// A host or IP address that it must cover; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = host)]
    host: Vec<Host>,

    /// The certificate that it would replace, with or without its key
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,

    /// Judge it for each Secret that holds this certificate now; only this needs a cluster
    #[arg(long, value_name = "VAULT/NAME", value_parser = target::certificate, conflicts_with = "against")]
    certificate: Option<String>,

    /// With --certificate, in every namespace
    #[arg(short = 'A', long, requires = "certificate")]
    all_namespaces: bool,

    /// Which side of the handshake it is for
    #[arg(
        long,
        value_name = "SIDE",
        default_value = "server",
        ignore_case = true,
value_parser = usage()
    )]
    usage: Usage,

    /// The operator's --ca-bundle
    #[arg(
        long,
        value_name = "FILE",
        env = "KVTLS_CA_BUNDLE",
        hide_env_values = true
    )]
    ca_bundle: Option<PathBuf>,

    #[command(flatten)]
    lists: ListFlags,

    /// Read the password of a PFX from standard input
    #[arg(long)]
    password_stdin: bool,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextFormat,
}

fn usage() -> impl TypedValueParser<Value = Usage> {
    PossibleValuesParser::new(["server", "client"]).map(|side| {
        if side.eq_ignore_ascii_case("client") {
            Usage::Client
        } else {
            Usage::Server
        }
    })
}

fn host(text: &str) -> Result<Host, &'static str> {
    let host = text.trim().to_ascii_lowercase();
    let is_valid = naming::is_valid(host.strip_prefix("*.").unwrap_or(&host))
        || host.parse::<IpAddr>().is_ok();
    is_valid
        .then(|| Host::from(host.as_str()))
        .ok_or("write a host name or an IP address alone, such as shop.example.com")
}

impl Check {
    pub(crate) async fn execute(self, connection: &Connection) -> Exit {
        let password = self.password()?;
        let trust =
            SettingsFile::<Trust>::open(self.ca_bundle.as_deref()).map_err(Failure::input)?;
        let trust = trust.current().unwrap_or_default();
        for remark in trust.remarks() {
            output::remark(&format!("In --ca-bundle, {remark}."));
        }
        let now = Timestamp::now();
        let open = |path: &Path| {
            let opened = Input::open(&read(path)?, &password);
            match opened.map_err(|cause| Failure::input(format!("{} {cause}", path.display())))? {
                Err(cause) if cause.is_unopened() => Err(unopened(path, cause)),
                opened => Ok(opened),
            }
        };
        let check = |input: &Input| input.chain.check_for(self.usage, &trust, now);
        let revocation = self.lists.open()?;
        let present = match &self.against {
            Some(path) => Some(
                revocation
                    .of(check(&open(path)?.map_err(|cause| unopened(path, cause))?))
                    .await
                    .0,
            ),
            None => None,
        };
        let next = open(&self.filename)?;
        let has_key = next
            .as_ref()
            .map_or_else(|cause| *cause != Unusable::NoKey, |input| input.has_key);
        let (next, mut report) = match next {
            Ok(input) => {
                let (next, standing) = revocation.of(check(&input)).await;
                let mut report = Report::of(&next, standing, present.as_deref(), &self.host, now);
                if let Some(certificate) = &self.certificate {
                    let upload = Upload {
                        certificate,
                        chain: &input.chain,
                        revocation: next.revocation.as_ref(),
                        trust: self.ca_bundle.as_ref().map(|_| &*trust),
                    };
                    let view = View::open(connection).await?;
                    report.add(upload.outlooks(self.all_namespaces, &view).await?);
                }
                (Some(next), report)
            }
            Err(cause) => (None, Report::refusing(cause)),
        };
        report.has_key = has_key;
        output::print(&match self.output {
            TextFormat::Text => report.text(next, now),
            TextFormat::Json => output::json(&report) + "\n",
        })?;
        Ok(crate::exit_code(report.is_well()))
    }

    fn password(&self) -> Result<Zeroizing<String>, Failure> {
        let files_on_stdin = self
            .against
            .iter()
            .chain([&self.filename])
            .filter(|path| is_stdin(path))
            .count();
        if files_on_stdin + usize::from(self.password_stdin) > 1 {
            return Err(Failure::input(
                "standard input can be read only once, so name a file in place of -",
            ));
        }
        if !self.password_stdin {
            return Ok(Zeroizing::default());
        }
        let line = file::read_text(io::stdin())
            .map_err(|error| Failure::input(format!("cannot read the password: {error}")))?;
        Ok(Zeroizing::new(
            Zeroizing::new(line)
                .trim_end_matches(['\r', '\n'])
                .to_owned(),
        ))
    }
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn read(path: &Path) -> Result<Zeroizing<Vec<u8>>, Failure> {
    let bytes = if is_stdin(path) {
        file::read_bytes(io::stdin())
    } else {
        File::open(path).and_then(file::read_bytes)
    };
    bytes
        .map(Zeroizing::new)
        .map_err(|error| Failure::input(format!("{}: {error}", path.display())))
}

fn unopened(path: &Path, cause: Unusable) -> Failure {
    let fix = match cause {
        Unusable::Password => {
            "give a PFX's right password with --password-stdin, or decrypt a PEM key first"
        }
        Unusable::NotACertificate => "name a PFX or PEM file",
        _ => cause.fix(),
    };
    Failure::input(format!("{} {cause}: {fix}", path.display()))
}
