//! The Kubernetes objects that kvtls reads, each in a typed form that keeps only what matters to it. Pure.
//!
//! JSON is deserialised straight into these. Paths, statuses and `managedFields` are skipped as they are read, so a
//! large object costs no more to keep than a small one.

mod api_type;
mod bundle;
pub mod certificate;
pub mod crd;
mod custom;
mod extras;
mod filler;
mod gateway;
mod guard;
pub mod history;
mod id;
mod ingress;
mod ingress_class;
mod mention;
mod metadata;
mod object;
pub mod ownership;
mod patch;
mod refusal;
mod revoked;
pub mod secret;
mod service_account;
mod tls;
mod untyped;
mod versions;

pub use api_type::ApiType;
pub use bundle::{BundleTarget, SourcedBundle, StoredBundle};
pub use certificate::CertManagerCertificate;
pub use crd::Template;
pub use custom::{Custom, CustomSpec};
pub use extras::{Extras, StoredExtras, WantedBundle};
pub use filler::{Filler, foreign_owner};
pub use gateway::{AllowedSets, Listener};
pub use guard::Guarded;
pub use history::History;
pub use id::{Kind, ObjectId};
pub use ingress_class::IngressClass;
pub use mention::Mention;
pub use metadata::{FIELD_MANAGER, Metadata, TlsWriter};
pub use object::{ClassRef, Object, Place, misspelt_keys};
pub use ownership::Ownership;
pub use patch::Patch;
pub use refusal::{Refusal, RefusalCause};
pub use revoked::Revoked;
pub use secret::{Secret, UnopenedSecret};
pub use service_account::ServiceAccount;
pub use tls::{Leftover, Tls};
pub use untyped::Untyped;
pub use versions::Versions;

use serde::{Deserialize, Deserializer};

/// Reads a field that may be absent or `null`, as an empty key in YAML is.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    field: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(field)?.unwrap_or_default())
}
