//! The commands that hand objects to kvtls, and take them back.

pub(crate) mod adopt;
pub(crate) mod classes;
pub(crate) mod copies;
pub(crate) mod release;
