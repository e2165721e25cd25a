//! The plan for one of our own resources, whose spec says outright what an Ingress leaves to be chosen.

use super::{AccessCheck, MAX_SOURCES, MessageScope, Plan, Scope, Slot, Why};
use crate::{
    kinds::{Custom, CustomSpec},
    naming,
    problem::{CustomProblem, Problem},
    source::{CertificateUri, Source},
    stored::crd::CertificateSpec,
};

/// The key pair, `ca.crt` and the template stand alone, so a mistake in one stops only that one.
pub(super) fn fill(plan: &mut Plan, custom: &Custom, access_check: &AccessCheck) {
    plan.scope = Scope::Managed;
    if !naming::is_valid(&custom.target) {
        let field = access_check.object.id.kind.tls_field();
        let name = custom.target.clone();
        plan.note(CustomProblem::NameInvalid { field, name }.into());
        plan.is_frozen = true;
        return;
    }
    if let Some(spec) = custom.certificate() {
        match slot(spec, &custom.target, access_check) {
            Ok(slot) => plan.slots.push(slot),
            Err(problem) => plan.note(problem),
        }
        if let Some(mistake) = spec.secret_template.mistake() {
            plan.note(CustomProblem::TemplateInvalid(mistake).into());
        }
    }
    match ca_sources(custom, access_check) {
        Ok(uris) => plan.ca_sources = uris,
        Err(problem) => plan.note(problem),
    }
    plan.is_frozen = match custom.spec {
        CustomSpec::Certificate(_) => plan.slots.is_empty(),
        CustomSpec::Bundle(_) => plan.ca_sources.is_empty(),
    };
}

fn slot(spec: &CertificateSpec, secret: &str, access_check: &AccessCheck) -> Result<Slot, Problem> {
    let places = 0..access_check.object.places().len();
    Ok(Slot {
        secret: secret.to_owned(),
        is_named: true,
        source: Source::Vault(admitted(&spec.uri, "spec.uri".to_owned(), access_check)?),
        service_account: spec.service_account_name.clone(),
        delay: Default::default(),
        hosts: spec.hosts.clone(),
        lingering: Vec::new(),
        places: places.map(|place| (place, Why::Spec)).collect(),
        scope_of_messages: MessageScope::Resource,
    })
}

/// All of them or none, since a bundle that lacks one source would turn that CA's clients away.
fn ca_sources(custom: &Custom, access_check: &AccessCheck) -> Result<Vec<CertificateUri>, Problem> {
    let field = match &custom.spec {
        CustomSpec::Certificate(_) => "spec.caUris",
        CustomSpec::Bundle(spec) if spec.uris.is_empty() => {
            return Err(CustomProblem::NoUris.into());
        }
        CustomSpec::Bundle(_) => "spec.uris",
    };
    if custom.ca_uris().len() > MAX_SOURCES {
        return Err(Problem::TooMany("distinct sources", MAX_SOURCES));
    }
    let mut uris = Vec::new();
    for (index, text) in custom.ca_uris().iter().enumerate() {
        uris.push(admitted(text, format!("{field}[{index}]"), access_check)?);
    }
    uris.sort_by_cached_key(ToString::to_string);
    uris.dedup();
    Ok(uris)
}

fn admitted(
    text: &str,
    field: String,
    access_check: &AccessCheck,
) -> Result<CertificateUri, Problem> {
    let uri = CertificateUri::parse(text, access_check.settings.vault_suffix())
        .map_err(|cause| CustomProblem::UriInvalid { field, cause })?;
    access_check.admit(&uri, access_check.object.service_account())?;
    Ok(uri)
}
