//! Chooses the source for one place: the first of listener option, host override, URI annotation and cert-manager.

use std::{cell::OnceCell, fmt};

use super::{AccessCheck, PlanInputs, Planner, Scope};
use crate::{
    annotations::{self as key, Annotations},
    api::Kind,
    kinds::{Listener, Object, Place},
    naming,
    problem::Problem,
    settings::UseIngressTls,
    source::{CertificateUri, Issuer, IssuerName, Source, Suffixes},
};

pub(super) struct Choice {
    pub source: Source,
    pub why: Why,
    pub service_account: Option<String>,
    /// Whether the source equals the URI annotation, however it was chosen.
    pub is_annotated_uri: bool,
    /// From `kvtls.dev/secret-name`, if that applies.
    pub secret_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Why {
    ListenerOption,
    Override(String),
    UriAnnotation,
    CertManager,
    Spec,
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ListenerOption => f.write_str("the listener's tls.options"),
            Self::Override(suffix) => write!(f, "the host override for {suffix}"),
            Self::UriAnnotation => f.write_str("the URI annotation"),
            Self::CertManager => f.write_str("--use-ingress-tls"),
            Self::Spec => f.write_str("spec.uri"),
        }
    }
}

/// An object's annotations, read once for all its places.
pub(super) struct Intent<'a> {
    object: &'a Object,
    planner: &'a Planner,
    inputs: &'a PlanInputs<'a>,
    opt_in: OptIn,
    /// For an Ingress the answer is the same for every host.
    is_ingress_free: OnceCell<bool>,
    overrides: Result<Suffixes<Source>, Problem>,
}

enum OptIn {
    No,
    Unclear(Problem),
    Vault(Result<CertificateUri, Problem>),
    SecretOnly(Result<CertificateUri, Problem>),
    CertManager { by_default: bool },
}

impl<'a> Intent<'a> {
    pub(super) fn of(object: &'a Object, planner: &'a Planner, inputs: &'a PlanInputs<'a>) -> Self {
        let pairs = object
            .annotations
            .get(key::HOST_OVERRIDES)
            .unwrap_or_default();
        let overrides = Suffixes::parse(pairs, |source| {
            Source::parse(source, planner.settings.vault_suffix())
        });
        let opt_in = opt_in(object, planner).unwrap_or_else(OptIn::Unclear);
        Self {
            object,
            planner,
            inputs,
            opt_in,
            is_ingress_free: OnceCell::new(),
            overrides: overrides.map_err(Problem::OverrideInvalid),
        }
    }

    /// What the annotations alone make of the object.
    pub(super) fn scope(&self) -> Scope {
        match self.opt_in {
            OptIn::No | OptIn::CertManager { by_default: true } => Scope::Nothing,
            OptIn::Unclear(_) => Scope::Unclear,
            OptIn::SecretOnly(_) => Scope::SecretOnly,
            OptIn::Vault(_) | OptIn::CertManager { by_default: false } => Scope::Managed,
        }
    }

    /// `None` when this place is not ours to fill.
    pub(super) fn choose(&self, place: Place) -> Option<Result<Choice, Problem>> {
        let on_listener =
            |problem: Problem| problem.on(place.listener.map(|listener| listener.name.as_str()));
        let found = match (
            place
                .listener
                .filter(|listener| listener.options.get(key::URI).is_some()),
            &self.opt_in,
        ) {
            (Some(listener), _) => self.listener_uri(listener).map_err(on_listener),
            (None, OptIn::No) if place.listener.is_some_and(has_options) => {
                Err(on_listener(Problem::UriMissing))
            }
            (None, OptIn::No) => return None,
            (None, OptIn::CertManager { by_default: true }) if !self.is_free(place) => return None,
            (
                None,
                OptIn::Unclear(problem)
                | OptIn::Vault(Err(problem))
                | OptIn::SecretOnly(Err(problem)),
            ) => Err(problem.clone()),
            (None, OptIn::SecretOnly(Ok(uri))) => {
                Ok((Source::Vault(uri.clone()), Why::UriAnnotation))
            }
            (None, OptIn::Vault(Ok(_)) | OptIn::CertManager { .. }) => match &self.overrides {
                Ok(overrides) => self.source_for_host(place, overrides).map_err(on_listener),
                Err(problem) => Err(problem.clone()),
            },
        };
        Some(found.and_then(|(source, why)| self.admit(place, source, why).map_err(on_listener)))
    }

    fn listener_uri(&self, listener: &Listener) -> Result<(Source, Why), Problem> {
        Ok((
            Source::Vault(uri_in(&listener.options, self.planner)?),
            Why::ListenerOption,
        ))
    }

    fn source_for_host(
        &self,
        place: Place,
        overrides: &Suffixes<Source>,
    ) -> Result<(Source, Why), Problem> {
        let issuer = |named: Option<&Issuer>| {
            let host = place.host.ok_or(Problem::NoHostForIssuer)?;
            let annotated = self
                .object
                .annotations
                .get(key::ISSUER)
                .map(str::parse::<IssuerName>);
            let issuer = self.planner.issuers.resolve(
                host,
                named,
                annotated.transpose().map_err(Problem::IssuerInvalid)?,
            );
            issuer
                .map(Source::Issuer)
                .ok_or_else(|| Problem::NoIssuer(vec![host.clone()]))
        };
        Ok(
            match (
                place.host.and_then(|host| overrides.find(host)),
                &self.opt_in,
            ) {
                (Some((suffix, Source::Issuer(named))), _) => {
                    (issuer(Some(named))?, Why::Override(suffix.to_owned()))
                }
                (Some((suffix, source)), _) => (source.clone(), Why::Override(suffix.to_owned())),
                (None, OptIn::Vault(Ok(uri))) => (Source::Vault(uri.clone()), Why::UriAnnotation),
                (None, _) => (issuer(None)?, Why::CertManager),
            },
        )
    }

    fn admit(&self, place: Place, source: Source, why: Why) -> Result<Choice, Problem> {
        let Source::Vault(uri) = &source else {
            let choice = Choice {
                source,
                why,
                service_account: None,
                is_annotated_uri: false,
                secret_name: None,
            };
            return self
                .inputs
                .has_cert_manager
                .then_some(choice)
                .ok_or(Problem::NoCertManager);
        };
        let on_listener = place
            .listener
            .and_then(|listener| listener.options.get(key::SERVICE_ACCOUNT));
        let service_account = on_listener.or(self.object.service_account());
        let access_check = AccessCheck {
            object: self.object,
            settings: &self.planner.settings,
            policy: self.inputs.policy,
        };
        access_check.admit(uri, service_account)?;
        let is_annotated_uri = matches!(&self.opt_in, OptIn::Vault(Ok(own)) | OptIn::SecretOnly(Ok(own)) if own == uri);
        Ok(Choice {
            source,
            why,
            service_account: service_account.map(str::to_owned),
            secret_name: self.secret_name(place, is_annotated_uri)?,
            is_annotated_uri,
        })
    }

    /// A listener with options of its own keeps a Secret of its own.
    fn secret_name(&self, place: Place, is_annotated_uri: bool) -> Result<Option<String>, Problem> {
        if !is_annotated_uri || place.listener.is_some_and(has_options) {
            return Ok(None);
        }
        match self.object.annotations.get(key::SECRET_NAME) {
            Some(name) if !naming::is_valid(name) => {
                Err(Problem::SecretNameInvalid(name.to_owned()))
            }
            Some(_) if !self.planner.settings.secret_sync => Err(Problem::SecretNameWithoutSync),
            name => Ok(name.map(str::to_owned)),
        }
    }

    /// `default_on` takes only a place with a host whose TLS nobody else has set up.
    fn is_free(&self, place: Place) -> bool {
        let listener = place.listener.map(|listener| listener.name.as_str());
        // People write the names of vault Secrets by hand too, as App Routing's guide has them do beside the URI.
        // Such a name is ours only on an object that we managed and that has given up its URI.
        let annotations = &self.object.annotations;
        let has_left_the_vault =
            annotations.get(key::CLASS).is_some() && annotations.get(key::URI).is_none();
        let key = &self.object.id.key;
        let is_ours = |secret: Option<&str>| {
            secret.is_some_and(|secret| {
                naming::is_for_an_issuer(key, secret)
                    || has_left_the_vault && naming::is_generated(key, listener, secret)
            })
        };
        place.host.is_some()
            && match place.listener {
                Some(listener) => listener
                    .references
                    .iter()
                    .all(|secret| is_ours(secret.as_deref())),
                None => *self
                    .is_ingress_free
                    .get_or_init(|| self.object.references().into_iter().all(is_ours)),
            }
    }
}

pub(super) fn has_options(listener: &Listener) -> bool {
    [key::URI, key::SERVICE_ACCOUNT]
        .iter()
        .any(|option| listener.options.raw(option).is_some())
}

fn opt_in(object: &Object, planner: &Planner) -> Result<OptIn, Problem> {
    let annotations = &object.annotations;
    let settings = &planner.settings;
    let flag = |annotation| {
        annotations
            .flag(annotation)
            .map_err(|value| Problem::NotTrueOrFalse {
                annotation,
                value: value.to_owned(),
            })
    };
    if flag(key::MANAGED)? == Some(true) {
        return Ok(OptIn::Vault(uri_in(annotations, planner)));
    }
    let cert_manager = if settings.use_ingress_tls == UseIngressTls::Disabled {
        Some(false)
    } else {
        flag(key::CERT_MANAGER)?
    };
    let syncs = settings.sync_unmanaged
        && object.id.kind == Kind::Ingress
        && annotations.get(key::URI).is_some();
    Ok(match cert_manager {
        Some(true) => OptIn::CertManager { by_default: false },
        _ if syncs => OptIn::SecretOnly(uri_in(annotations, planner)),
        None if settings.use_ingress_tls == UseIngressTls::DefaultOn => {
            OptIn::CertManager { by_default: true }
        }
        _ => OptIn::No,
    })
}

fn uri_in(annotations: &Annotations, planner: &Planner) -> Result<CertificateUri, Problem> {
    let text = annotations.get(key::URI).ok_or(Problem::UriMissing)?;
    CertificateUri::parse(text, planner.settings.vault_suffix()).map_err(Problem::UriInvalid)
}
