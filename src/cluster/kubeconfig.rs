//! Reads and merges kubeconfig files as kubectl does, and stores a user's refreshed tokens in them.
//!
//! kube parses and merges them. Its `Kubeconfig::from_env` is not used, because it fails if one file in `$KUBECONFIG` is
//! missing, and lets an empty `current-context` in one file hide that of the next.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use kube::config::{Kubeconfig, KubeconfigError};
use serde_json::Value;
use tower::BoxError;

/// The settings of a user's `auth-provider`.
pub type ProviderSettings = HashMap<String, String>;

/// The files in `$KUBECONFIG`. Empty if it names none.
pub fn listed_files() -> Vec<PathBuf> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// Merges the files that exist; the first to set something wins. `None` if none exists.
pub fn merge(files: &[PathBuf]) -> Result<Option<Kubeconfig>, String> {
    let mut merged: Option<Kubeconfig> = None;
    for file in files {
        let unusable = |error| format!("cannot use {}: {error}", file.display());
        let mut next = match Kubeconfig::read_from(file) {
            Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == ErrorKind::NotFound => continue,
            // The parser's own message would quote the file, tokens included.
            Err(KubeconfigError::Parse(error)) => {
                let line = error.location().map(|it| format!(" at line {}", it.line())).unwrap_or_default();
                return Err(format!("cannot use {}: its YAML is not a kubeconfig{line}: correct it", file.display()));
            }
            other => other.map_err(unusable)?,
        };
        // kubectl writes an empty name where there is no current context.
        next.current_context.take_if(|name| name.is_empty());
        merged = Some(merged.unwrap_or_default().merge(next).map_err(unusable)?);
    }
    Ok(merged)
}

/// A user's entry in the file that defines it.
pub struct UserEntry {
    pub file: PathBuf,
    name: String,
}

impl UserEntry {
    /// The entry that [`merge`] would take for the user `name`.
    pub fn find(files: &[PathBuf], name: &str) -> Option<Self> {
        let mut entries = files.iter().map(|file| Self { file: file.clone(), name: name.to_owned() });
        entries.find(|entry| entry.provider_settings().is_some())
    }

    /// What the file says now.
    pub fn provider_settings(&self) -> Option<ProviderSettings> {
        let user =
            Kubeconfig::read_from(&self.file).ok()?.auth_infos.into_iter().find(|user| user.name == self.name)?;
        Some(user.auth_info?.auth_provider?.config)
    }

    /// Writes `settings` into the file. As with kubectl, the file loses its comments.
    pub fn store(&self, settings: &ProviderSettings) -> Result<(), BoxError> {
        let file = self.file.canonicalize()?;
        // kubectl takes this name as its lock. It is also the draft, so that a failed write leaves the file whole.
        let lock = file.with_added_extension("lock");
        let draft = File::options().write(true).create_new(true).mode(0o600).open(&lock)?;
        let stored = self.write_draft(&file, draft, settings).and_then(|()| Ok(fs::rename(&lock, &file)?));
        stored.inspect_err(|_| _ = fs::remove_file(&lock))
    }

    fn write_draft(&self, file: &Path, mut draft: File, settings: &ProviderSettings) -> Result<(), BoxError> {
        // A parser's error would quote the file, tokens included.
        let mut config: Value =
            serde_saphyr::from_str(&fs::read_to_string(file)?).map_err(|_| "it is not one YAML document")?;
        let mut users = config.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten();
        let stored = users.find(|user| user["name"] == *self.name);
        *stored.and_then(|user| user.pointer_mut("/user/auth-provider/config")).ok_or("the user is gone")? =
            settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        draft.write_all(serde_saphyr::to_string(&config)?.as_bytes())?;
        let original = file.metadata()?;
        // Under sudo the file must stay its owner's. Anyone else cannot give it away, and need not.
        let _ = fchown(&draft, Some(original.uid()), Some(original.gid()));
        draft.set_permissions(original.permissions())?;
        Ok(draft.sync_all()?)
    }
}
