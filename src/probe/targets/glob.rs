//! Finds the paths that match a pattern. Each folder is listed by a call of its own, so a mount that hangs hides only
//! what is on it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::calls::{BlockingCall, CALL_LIMIT, CallResult};
use crate::glob::{Exclusions, GlobPart, PathGlob};
use crate::probe::error::ProbeError;
use crate::probe::host::root::{HostRoot, is_absent};

/// Looks at one match, given its path on the node.
pub type MatchReader = Box<dyn Fn(&HostRoot, &Path) -> Result<CallResult, ProbeError> + Send + Sync>;

/// The call that starts the search. `operation` tells `look` from those of other probes that would not hang with it.
pub fn search(pattern: &str, exclude: &[String], operation: String, look: MatchReader) -> BlockingCall {
    let (source, exclude) = (pattern.to_owned(), exclude.to_vec());
    // Compiling is left to the call, since the agent's main thread serves all policies.
    let work = Box::new(move |_: &HostRoot| {
        Ok(match PathGlob::parse(&source).and_then(|glob| Ok((glob.0, Exclusions::new(&exclude)?))) {
            Ok((parts, exclusions)) => {
                let search = Arc::new(GlobSearch { parts, exclusions, operation, look });
                CallResult::Listed(search.call_for("/".into(), 0).into_iter().collect())
            }
            Err(cause) => CallResult::Refused(format!("glob or exclude {cause}")),
        })
    });
    BlockingCall { name: pattern.into(), key: format!("compile {:x}", fastrand::u64(..)), is_listing: true, work }
}

struct GlobSearch {
    parts: Vec<GlobPart>,
    exclusions: Exclusions,
    operation: String,
    look: MatchReader,
}

impl GlobSearch {
    /// The call that goes on from `path`, which has matched the parts before `next`. `None` if it is excluded.
    fn call_for(self: &Arc<Self>, mut path: PathBuf, mut next: usize) -> Option<BlockingCall> {
        while let Some(GlobPart::Name(name)) = self.parts.get(next) {
            path.push(name);
            next += 1;
        }
        let is_listing = next < self.parts.len();
        let is_excluded =
            if is_listing { self.exclusions.excludes_all_in(&path) } else { self.exclusions.excludes(&path) };
        if is_excluded {
            return None;
        }
        let name = self.parts[next..].iter().fold(path.clone(), |name, part| name.join(part.text()));
        // Unlike the name, the key keeps bytes that are not UTF-8 apart.
        let key = format!(
            "{} {}",
            if is_listing { "list" } else { &self.operation },
            path.as_os_str().as_encoded_bytes().escape_ascii()
        );
        let search = Arc::clone(self);
        let work = Box::new(
            move |root: &HostRoot| if is_listing { search.list(root, &path, next) } else { (search.look)(root, &path) },
        );
        Some(BlockingCall { name: name.to_string_lossy().into_owned(), key, is_listing, work })
    }

    fn list(self: &Arc<Self>, root: &HostRoot, folder: &Path, next: usize) -> Result<CallResult, ProbeError> {
        let mut calls = Vec::new();
        let mut read = || -> io::Result<()> {
            for entry in fs::read_dir(root.resolve(folder)?.local)? {
                let entry = entry?;
                // `**` follows no symlink, since those in /sys and /proc lead in circles.
                let is_folder = || entry.file_type().is_ok_and(|found| found.is_dir());
                let steps = self.steps(next, &entry.file_name(), &is_folder);
                calls.extend(steps.filter_map(|next| self.call_for(folder.join(entry.file_name()), next)));
                if calls.len() > CALL_LIMIT {
                    break;
                }
            }
            Ok(())
        };
        match read() {
            Ok(()) => Ok(CallResult::Listed(calls)),
            Err(error) if is_absent(&error) => Ok(CallResult::Gone),
            Err(error) => Err(ProbeError::from_io(&format!("list {}", folder.display()), error)),
        }
    }

    /// The parts at which the search goes on below the entry `name`, if its folder has matched those before `next`.
    fn steps(&self, next: usize, name: &OsStr, is_folder: &dyn Fn() -> bool) -> impl Iterator<Item = usize> + use<> {
        let is_any = matches!(self.parts.get(next), Some(GlobPart::AnyFolders));
        let part = next + usize::from(is_any);
        let matches = match self.parts.get(part) {
            Some(GlobPart::Name(wanted)) => name == wanted.as_str(),
            Some(GlobPart::Wildcard(_, matcher)) => matcher.is_match(name),
            Some(GlobPart::AnyFolders) | None => false,
        };
        [(is_any && is_folder()).then_some(next), matches.then_some(part + 1)].into_iter().flatten()
    }
}
