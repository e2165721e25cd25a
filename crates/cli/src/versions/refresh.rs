//! `kvtls refresh`

use std::time::Duration;

use clap::Args;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kvtls_core::{
    annotations::{REFRESH, REFRESHED},
    api::{ApiType, Kind, ObjectId},
    settings,
    status::Report,
    stored::Verdict,
};
use kvtls_io::cluster::Write;
use serde_json::json;
use tokio::time::Instant;

use super::looks_again;
use crate::{
    Connection, Exit, Failure,
    inventory::{Reach, View},
    output, target,
};

const CONCURRENCY: usize = 16;

/// Read objects' certificates from the vault now, and print their health
#[derive(Args)]
#[command(
    after_help = "Examples:\n  kvtls refresh ingress/web -n shop\n  kvtls refresh --certificate shop-vault/web -A\n\nExits 1 unless each object is Healthy."
)]
pub(crate) struct Refresh {
    /// Objects, such as ingress/web
    #[arg(value_name = "KIND/NAME", required_unless_present = "certificate", conflicts_with_all = ["certificate", "all_namespaces"])]
    objects: Vec<String>,

    /// Each managed object that uses this certificate
    #[arg(long, value_name = "VAULT/NAME", value_parser = target::certificate)]
    certificate: Option<String>,

    /// With --certificate, in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Also exit 1 if rotation has stopped, though a good certificate is served
    #[arg(long)]
    strict: bool,

    /// How long to wait for the operator
    #[arg(long, value_name = "DURATION", value_parser = settings::duration, default_value = "1m")]
    timeout: Duration,
}

impl Refresh {
    pub(crate) async fn execute(self, connection: &Connection) -> Exit {
        let objects = target::parse_several(&self.objects)?;
        let view = View::open(connection).await?;
        let objects = match &self.certificate {
            Some(certificate) => self.users_of(certificate, &view).await?,
            None => Vec::from_iter(objects.iter().map(|named| view.id(named))),
        };
        let refresh = async |id: &ObjectId| {
            let prefix = match objects.len() {
                _ if self.all_namespaces => format!("{}: ", id.with_its_namespace()),
                1 if self.certificate.is_none() => String::new(),
                _ => format!("{}: ", id.as_argument()),
            };
            (prefix, self.refresh(id, &view).await)
        };
        let mut results = stream::iter(&objects).map(refresh).buffered(CONCURRENCY);
        let (mut is_well, mut is_current) = (true, true);
        while let Some((prefix, result)) = results.next().await {
            match result {
                Ok(Report { health, record, .. }) => {
                    let verdict = output::coloured(health.verdict.name(), Some(health.verdict));
                    output::print(&format!("{prefix}{verdict} {}\n", health.message))?;
                    let mut secrets = record.secrets.iter();
                    let has_stopped = secrets.any(|it| it.has_stopped() && !it.is_waiting());
                    is_current &= record.secrets.is_empty();
                    is_well &= health.verdict == Verdict::Healthy && !(self.strict && has_stopped);
                }
                Err(failure) => {
                    output::remark(&format!("error: {prefix}{}", failure.message));
                    is_well = false;
                }
            }
        }
        if is_well && is_current {
            output::remark("Up to date: nothing newer is held back or waiting.");
        }
        Ok(crate::exit_code(is_well))
    }

    async fn users_of(&self, certificate: &str, view: &View) -> Result<Vec<ObjectId>, Failure> {
        let namespace = view.namespace(self.all_namespaces);
        let inventory = view.inventory(Reach::Namespace(namespace)).await?;
        inventory.gaps.require(ApiType::Managed(Kind::Ingress))?;
        let managed = inventory.objects.values().filter(|it| it.is_managed());
        let users = managed.filter(|it| inventory.uses(it, certificate));
        let users = Vec::from_iter(users.map(|it| it.object.id.clone()));
        if users.is_empty() {
            return Err(target::unused(certificate, namespace));
        }
        Ok(users)
    }

    async fn refresh(&self, id: &ObjectId, view: &View) -> Result<Report, Failure> {
        let cluster = &view.cluster;
        let mut listed = target::fetch(cluster, id).await?;
        listed.expect(view, None).await?;
        let object = &listed.object;
        let advice = format!("try kvtls explain {}", id.with_its_namespace());
        let failure = |cause: &str| Failure::other(format!("{cause}; {advice}"));
        // Without its parent, a ListenerSet's class cannot be judged here.
        let may_be_ours = listed.may_be_managed() || object.parent().is_some();
        if listed.report().is_none() && !(may_be_ours && object.has_opted_in()) {
            return Err(failure(&format!("{id} is not managed by kvtls")));
        }
        let token = Timestamp::now().to_string();
        let deadline = Instant::now() + self.timeout;
        let mut current = object.clone();
        loop {
            let request = match current.restarts_on_edit {
                true => Write::edit(current.annotate(&[(REFRESH, Some(&token))]), &current),
                false => {
                    Write::metadata(json!({"uid": current.uid, "annotations": {REFRESH: token}}))
                }
            };
            match cluster
                .change(ApiType::Managed(id.kind), &id.key, request)
                .await
            {
                // Its controller writes the status too.
                Err(error) if error.is_stale() && looks_again(deadline).await => {}
                written => break written?,
            }
            current = target::fetch(cluster, id).await?.object;
        }
        loop {
            let object = target::fetch(cluster, id).await?.object;
            // Someone else's later request replaces ours, and its answer is as good.
            let asked = object.annotations.raw(REFRESH);
            if asked.is_some() && asked == object.annotations.raw(REFRESHED) {
                return Report::recorded(&object).ok_or_else(|| failure("no health is recorded"));
            }
            if !looks_again(deadline).await {
                let waited = humantime::format_duration(self.timeout);
                return Err(failure(&format!(
                    "the operator did not answer within {waited}"
                )));
            }
        }
    }
}
