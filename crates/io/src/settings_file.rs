//! The settings that are files, the access policy and the CA bundle, followed while they change.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use kvtls_core::plan::AccessPolicy;
use kvtls_x509::Trust;
use parking_lot::Mutex;

use crate::file;

/// A ConfigMap volume changes by swapping a symlink above the file, which a file watch would miss.
const POLL: Duration = Duration::from_secs(2);

pub trait FromFile: Sized {
    const FLAG: &str;
    /// What log lines call it.
    const NAME: &str;

    fn from_bytes(bytes: &[u8]) -> Result<Self, String>;

    /// What is worth a word about a file that is in use all the same.
    fn remarks(&self) -> Vec<String> {
        Vec::new()
    }
}

impl FromFile for AccessPolicy {
    const FLAG: &str = "--access-policy";
    const NAME: &str = "policy";

    fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let text = file::read_text(bytes).map_err(|error| error.to_string())?;
        Self::parse(&text).map_err(|error| error.to_string())
    }
}

impl FromFile for Trust {
    const FLAG: &str = "--ca-bundle";
    const NAME: &str = "CA bundle";

    fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        Self::with_bundle(bytes).map_err(|error| error.to_string())
    }

    fn remarks(&self) -> Vec<String> {
        self.omissions
            .iter()
            .map(|omission| format!("{omission}: {}", omission.fix()))
            .collect()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {0} {1:?}: {2}")]
    Unreadable(&'static str, PathBuf, io::Error),
    #[error("in {0} {1:?}: {2}")]
    Invalid(&'static str, PathBuf, String),
}

pub struct SettingsFile<T> {
    path: Option<PathBuf>,
    /// The last good contents, and what they came to.
    current: Mutex<Option<(Vec<u8>, Arc<T>)>>,
}

impl<T: FromFile> SettingsFile<T> {
    /// With no path there is never a value.
    pub fn open(path: Option<&Path>) -> Result<Self, FileError> {
        let file = Self {
            path: path.map(Path::to_owned),
            current: Mutex::default(),
        };
        if let Some(path) = path {
            file.reload(path)?;
        }
        Ok(file)
    }

    pub fn current(&self) -> Option<Arc<T>> {
        self.current.lock().as_ref().map(|(_, value)| value.clone())
    }

    /// A broken edit leaves the last good value in place.
    pub async fn follow(&self, on_change: impl Fn()) {
        let Some(path) = &self.path else { return };
        let mut last_error = None;
        self.log_remarks();
        loop {
            tokio::time::sleep(POLL).await;
            let result = self.reload(path).map_err(|error| error.to_string());
            match &result {
                Ok(true) => {
                    tracing::info!("read the changed {}", T::NAME);
                    self.log_remarks();
                    on_change();
                }
                Err(error) if last_error.as_ref() != Some(error) => {
                    tracing::error!("the last good {} stays: {error}", T::NAME)
                }
                _ => {}
            }
            last_error = result.err();
        }
    }

    fn log_remarks(&self) {
        for remark in self.current().iter().flat_map(|value| value.remarks()) {
            tracing::warn!("in {}, {remark}", T::FLAG);
        }
    }

    /// Returns whether it changed.
    fn reload(&self, path: &Path) -> Result<bool, FileError> {
        let bytes = std::fs::File::open(path).and_then(file::read_bytes);
        let bytes =
            bytes.map_err(|error| FileError::Unreadable(T::FLAG, path.to_owned(), error))?;
        let mut current = self.current.lock();
        if current.as_ref().is_some_and(|(known, _)| *known == bytes) {
            return Ok(false);
        }
        let value = T::from_bytes(&bytes)
            .map_err(|error| FileError::Invalid(T::FLAG, path.to_owned(), error))?;
        *current = Some((bytes, Arc::new(value)));
        Ok(true)
    }
}
