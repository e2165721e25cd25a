//! Whether an object's class is one of ours, and why.

use std::fmt;

use wildmatch::WildMatch;

use super::PlanInputs;
use crate::{
    api::Kind,
    kinds::{ClassRef, Object},
    settings::Settings,
    text::quoted,
};

#[derive(Debug)]
pub struct Class {
    /// `None` when the object has no class, even by default or through a parent.
    pub name: Option<String>,
    pub is_ours: bool,
    pub because: &'static str,
}

impl Class {
    pub(super) fn of(object: &Object, inputs: &PlanInputs, settings: &Settings) -> Self {
        let name = match resolve(&object.class, inputs) {
            Ok(name) => name.to_owned(),
            Err(_) if object.class == ClassRef::Classless && settings.custom_resources => {
                return Self {
                    name: None,
                    is_ours: true,
                    because: "it needs none, and --custom-resources is on",
                };
            }
            Err(because) => {
                return Self {
                    name: None,
                    is_ours: false,
                    because,
                };
            }
        };
        let has_our_controller = || {
            let mut classes = inputs
                .ingress_classes
                .iter()
                .filter(|class| class.name == name);
            classes.any(|class| {
                settings
                    .ingress_controllers
                    .iter()
                    .any(|glob| WildMatch::new(glob).matches(&class.controller))
            })
        };
        let (is_ours, because) = match object.id.kind {
            Kind::Ingress if settings.ingress_class.contains(&name) => {
                (true, "it is in --ingress-class")
            }
            Kind::Ingress if has_our_controller() => {
                (true, "its controller matches --ingress-controllers")
            }
            Kind::Ingress => (
                false,
                "it matches neither --ingress-class nor --ingress-controllers",
            ),
            _ if settings.gateway_class.contains(&name) => (true, "it is in --gateway-class"),
            _ => (false, "it is not in --gateway-class"),
        };
        Self {
            name: Some(name),
            is_ours,
            because,
        }
    }
}

fn resolve<'a>(class: &'a ClassRef, inputs: &PlanInputs<'a>) -> Result<&'a str, &'static str> {
    match class {
        ClassRef::Named(name) => Ok(name),
        ClassRef::AcmeSolver => Err("it is one of cert-manager's ACME solvers"),
        ClassRef::Classless => Err("it needs none, but --custom-resources is off"),
        ClassRef::Default => {
            // Among several defaults Kubernetes takes the newest, then the first by name.
            let defaults = inputs
                .ingress_classes
                .iter()
                .filter(|class| class.is_default);
            let newest =
                defaults.max_by_key(|class| (class.created, std::cmp::Reverse(&class.name)));
            newest
                .map(|class| class.name.as_str())
                .ok_or("it names no class, and there is no default IngressClass")
        }
        ClassRef::Parent(_) => match inputs.parent.map(|parent| &parent.class) {
            Some(ClassRef::Named(name)) => Ok(name),
            _ => Err("its parent Gateway does not exist or is not watched"),
        },
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.is_ours {
            "managed"
        } else {
            "not managed"
        };
        match &self.name {
            Some(name) => write!(f, "{} is {verdict}: {}", quoted(name), self.because),
            None => write!(f, "{verdict}: {}", self.because),
        }
    }
}
