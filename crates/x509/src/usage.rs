//! Which side of a handshake a certificate is for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Usage {
    #[default]
    Server,
    Client,
}
