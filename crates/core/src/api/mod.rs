//! What every Kubernetes object has: a type, a name and metadata.

mod api_type;
mod guard;
mod id;
pub(crate) mod metadata;
mod untyped;

pub use api_type::ApiType;
pub use guard::Guarded;
pub use id::{Kind, ObjectId};
pub use metadata::{FIELD_MANAGER, Metadata, TlsWriter};
pub use untyped::Untyped;

use serde::{Deserialize, Deserializer};

/// Reads a field that may be absent or `null`, as an empty key in YAML is.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    field: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(field)?.unwrap_or_default())
}
