//! `kvtls check`

mod input;

use std::{
    fs::File,
    io,
    net::IpAddr,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use jiff::Timestamp;
use kvtls_core::{naming, stored::Reason, text};
use kvtls_io::{
    file,
    settings_file::{FromFile, SettingsFile},
};
use kvtls_x509::{
    CertInfo, CheckResult, Host, Loss, Summary, Trust, Unusable, Usage,
    hold::{Change, Holding, Hosts, Ruling},
};
use serde::Serialize;
use zeroize::Zeroizing;

use crate::{
    Exit, Failure,
    lists::{ListFlags, Standing},
    output::{self, TextFormat, chain},
};
use input::Input;

/// Check a certificate as the operator would, offline, before you upload it
#[derive(Args)]
#[command(after_help = "\
Examples:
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

/// Scripts read this as JSON: add fields, but never rename one.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    verdict: Verdict,
    /// Without one, the verdict is what the chain would get with its key.
    has_key: bool,
    thumbprint: Option<String>,
    warnings: Vec<Warning>,
    /// What it lacks, and the one that it would replace has.
    loses: Vec<String>,
    names: Vec<String>,
    addresses: Vec<IpAddr>,
    /// The earliest on the path.
    expires: Option<Timestamp>,
    trusted: bool,
    chain: Vec<Summary>,
    checks: Vec<CheckResult>,
    revocation: Option<Standing>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Publish,
    Hold,
    #[default]
    Refuse,
}

#[derive(Serialize)]
struct Warning {
    reason: Reason,
    message: String,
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
    pub(crate) async fn execute(self) -> Exit {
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
        let check = |input: Input| input.chain.check_for(self.usage, &trust, now);
        let revocation = self.lists.open()?;
        let present = match &self.against {
            Some(path) => Some(
                revocation
                    .of(check(open(path)?.map_err(|cause| unopened(path, cause))?))
                    .await
                    .0,
            ),
            None => None,
        };
        let next = open(&self.filename)?;
        let has_key = next
            .as_ref()
            .map_or_else(|cause| *cause != Unusable::NoKey, |input| input.has_key);
        let (next, report) = match next {
            Ok(input) => {
                let (next, standing) = revocation.of(check(input)).await;
                let report = Report::of(&next, standing, present.as_deref(), &self.host, now);
                (Some(next), report)
            }
            Err(cause) => (None, Report::refusing(cause)),
        };
        let report = Report { has_key, ..report };
        output::print(&match self.output {
            TextFormat::Text => report.text(next, now),
            TextFormat::Json => output::json(&report) + "\n",
        })?;
        Ok(if report.warnings.is_empty() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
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

impl Report {
    fn of(
        next: &CertInfo,
        revocation: Standing,
        present: Option<&CertInfo>,
        hosts: &[Host],
        now: Timestamp,
    ) -> Self {
        let change = |present| Change {
            present,
            next,
            hosts: Hosts {
                wanted: hosts,
                ..Hosts::default()
            },
            now,
        };
        let (verdict, objection) =
            match present.map(|present| change(present).ruling(Holding::EveryRegression)) {
                None | Some(Ruling::Publish) => (Verdict::Publish, None),
                Some(Ruling::PublishDespite(objection)) => (Verdict::Publish, Some(objection)),
                Some(Ruling::Hold(objection)) => (Verdict::Hold, Some(objection)),
            };
        let objection =
            objection.map(|why| Warning::new(Reason::for_objection(&why), &why, why.fix()));
        let findings = next.findings(hosts, now).into_iter();
        let findings = findings
            .map(|finding| Warning::new(Reason::for_finding(&finding), &finding, finding.fix()));
        // A defect that is the cause of a hold is said once.
        let mut warnings: Vec<_> = objection.into_iter().chain(findings).collect();
        let losses = present
            .map(|present| Loss::between(present, next))
            .unwrap_or_default();
        warnings.extend(losses.iter().filter_map(|lost| match lost {
            Loss::Roots(_) if next.is_trusted() => Some(Warning::new(
                Reason::ChainIncomplete,
                lost,
                "if they matter, upload it with a cross-signature from that root",
            )),
            Loss::Names(_) if hosts.is_empty() => Some(Warning::new(
                Reason::HostNotCovered,
                lost,
                "if no host needs them, name those in use with --host",
            )),
            _ => None,
        }));
        let mut seen = std::collections::HashSet::new();
        warnings.retain(|warning| seen.insert(warning.message.clone()));
        Self {
            verdict,
            has_key: true,
            thumbprint: Some(next.thumbprint()),
            warnings,
            loses: losses.iter().map(|lost| format!("it {lost}")).collect(),
            names: next.names.to_vec(),
            addresses: next.addresses.to_vec(),
            expires: Some(next.expiry()),
            trusted: next.is_trusted(),
            chain: next.summaries().collect(),
            checks: next.check_results(),
            revocation: Some(revocation),
        }
    }

    fn refusing(cause: Unusable) -> Self {
        let message = format!("the file {cause}: {}", cause.fix());
        Self {
            warnings: vec![Warning {
                reason: Reason::CertificateInvalid,
                message,
            }],
            ..Self::default()
        }
    }

    fn text(&self, info: Option<Arc<CertInfo>>, now: Timestamp) -> String {
        let verdict = match self.verdict {
            Verdict::Publish if self.warnings.is_empty() => "It would be published.",
            Verdict::Publish
                if info
                    .as_ref()
                    .is_some_and(|info| !info.defects.is_empty() || info.revocation.is_some()) =>
            {
                "It would be published with a Warning, unless a certificate without that defect is in place."
            }
            Verdict::Publish => "It would be published with a Warning.",
            Verdict::Hold => "It would be held back, and the present certificate would stay.",
            Verdict::Refuse => "It would be refused.",
        };
        let mut sections = Vec::new();
        if let Some(info) = &info {
            let names = info.all_names();
            let names = if names.is_empty() {
                "none".to_owned()
            } else {
                text::listed(&names, 20)
            };
            sections.push(("Names", vec![names]));
            sections.push(("Thumbprint", vec![info.thumbprint()]));
            sections.push(("Chain", chain::certificates(info, now)));
            sections.push(("Checks", chain::checks(info)));
            sections.extend(
                self.revocation
                    .as_ref()
                    .map(|it| ("Revocation", it.lines())),
            );
        }
        let warnings = self
            .warnings
            .iter()
            .map(|warning| format!("{}: {}", warning.reason, warning.message));
        sections.push(("Loses", self.loses.clone()));
        sections.push(("Warnings", warnings.collect()));
        let mut verdict = vec![verdict.to_owned()];
        if !self.has_key && info.is_some() {
            verdict.push("The file holds no private key, so only its chain was judged. Upload it with its key.".to_owned());
        }
        sections.push(("Verdict", verdict));
        sections
            .iter()
            .map(|(heading, lines)| output::section(heading, lines, None))
            .collect()
    }
}

impl Warning {
    fn new(reason: Reason, what: &impl std::fmt::Display, fix: &str) -> Self {
        Self {
            reason,
            message: format!("the certificate {what}: {fix}"),
        }
    }
}
