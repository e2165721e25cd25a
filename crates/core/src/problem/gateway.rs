//! What can be wrong with a Gateway or ListenerSet whose Secrets are right.

use std::borrow::Cow;

use crate::{
    key::Key,
    kinds::{RefusalCause, Tls},
    stored::Reason,
    text::quoted,
};

/// An Event has room for no more.
const MAX_LINES: usize = 4;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum GatewayProblem {
    #[error("its controller does not serve it ({words})")]
    Refused { cause: RefusalCause, words: String },
    #[error("the allowedListeners of Gateway {0} leave this ListenerSet out")]
    ShutOut(Key),
    #[error(
        "certificateRefs were erased, as by a client-side apply of a manifest that leaves them out, and handshakes failed until kvtls put them back"
    )]
    Erased(Vec<MissingReference>),
}

/// One that a manifest should have written out.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingReference {
    pub listener: String,
    pub secret: String,
}

impl MissingReference {
    /// The first reference of each of these listeners.
    pub fn all_in(tls: &Tls) -> Vec<Self> {
        let Tls::Listeners(listeners) = tls else {
            return Vec::new();
        };
        let first_of_each = listeners.iter().filter_map(|(listener, references)| {
            Some(Self {
                listener: listener.clone(),
                secret: references.first()?.to_text(),
            })
        });
        first_of_each.collect()
    }

    pub fn fix(missing: &[Self]) -> String {
        let line = |Self { listener, secret }: &Self| {
            format!(
                "`certificateRefs: [{{name: {secret}}}]` to the tls block of listener {}",
                quoted(listener)
            )
        };
        let lines: Vec<_> = missing.iter().take(MAX_LINES).map(line).collect();
        let rest = match missing.len() - lines.len() {
            0 => String::new(),
            more => format!(", and {more} more that kvtls plan -o diff prints"),
        };
        format!("add {}{rest}, or apply server-side", lines.join(", "))
    }
}

impl GatewayProblem {
    pub(super) fn reason(&self) -> Reason {
        match self {
            Self::Refused { .. } | Self::ShutOut(_) => Reason::ListenerNotAccepted,
            Self::Erased(_) => Reason::TlsContested,
        }
    }

    pub(super) fn fix(&self) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::Refused { cause, .. } => match cause {
                RefusalCause::NotAccepted => {
                    "correct what the controller names, such as a port that the proxy does not have"
                }
                RefusalCause::Conflicted => {
                    "give it a host name or a port that no other listener has"
                }
                RefusalCause::InvalidCertificateRef => {
                    "its Secret is valid, so read the controller's log, and check that it may read Secrets here"
                }
                RefusalCause::RefNotPermitted => {
                    "remove its reference to another namespace, or add a ReferenceGrant there"
                }
            },
            Self::ShutOut(_) => {
                "ask that Gateway's owner to allow this namespace in spec.allowedListeners"
            }
            Self::Erased(missing) => return MissingReference::fix(missing).into(),
        })
    }
}
