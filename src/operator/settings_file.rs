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

pub(crate) trait FromFile: Sized {
    const FLAG: &str;
    /// What log lines call it.
    const NAME: &str;

    fn from_text(text: &str) -> Result<Self, String>;
}

impl FromFile for AccessPolicy {
    const FLAG: &str = "--access-policy";
    const NAME: &str = "policy";

    fn from_text(text: &str) -> Result<Self, String> {
        Self::parse(text).map_err(|error| error.to_string())
    }
}

impl FromFile for Trust {
    const FLAG: &str = "--ca-bundle";
    const NAME: &str = "CA bundle";

    fn from_text(text: &str) -> Result<Self, String> {
        Self::with_bundle(text).map_err(|error| error.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error("cannot read {0} {1:?}: {2}")]
    Unreadable(&'static str, PathBuf, io::Error),
    #[error("in {0} {1:?}: {2}")]
    Invalid(&'static str, PathBuf, String),
}

pub(crate) struct SettingsFile<T> {
    path: Option<PathBuf>,
    /// The last good text, and what it came to.
    current: Mutex<Option<(String, Arc<T>)>>,
}

impl<T: FromFile> SettingsFile<T> {
    /// With no path there is never a value.
    pub(crate) fn open(path: Option<&Path>) -> Result<Self, FileError> {
        let file = Self {
            path: path.map(Path::to_owned),
            current: Mutex::default(),
        };
        if let Some(path) = path {
            file.reload(path)?;
        }
        Ok(file)
    }

    pub(crate) fn current(&self) -> Option<Arc<T>> {
        self.current.lock().as_ref().map(|(_, value)| value.clone())
    }

    /// A broken edit leaves the last good value in place.
    pub(super) async fn follow(&self, on_change: impl Fn()) {
        let Some(path) = &self.path else { return };
        let mut last_error = None;
        loop {
            tokio::time::sleep(POLL).await;
            let result = self.reload(path).map_err(|error| error.to_string());
            match &result {
                Ok(true) => {
                    tracing::info!("read the changed {}", T::NAME);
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

    /// Returns whether the text changed.
    fn reload(&self, path: &Path) -> Result<bool, FileError> {
        let text = std::fs::File::open(path).and_then(file::read_text);
        let text = text.map_err(|error| FileError::Unreadable(T::FLAG, path.to_owned(), error))?;
        let mut current = self.current.lock();
        if current.as_ref().is_some_and(|(known, _)| *known == text) {
            return Ok(false);
        }
        let value = T::from_text(&text)
            .map_err(|error| FileError::Invalid(T::FLAG, path.to_owned(), error))?;
        *current = Some((text, Arc::new(value)));
        Ok(true)
    }
}
