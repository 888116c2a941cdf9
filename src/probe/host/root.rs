//! Resolves and opens paths in the host's filesystem, as mounted at `--host-root`. Everything here may block.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

/// The kernel's own limit.
const SYMLINK_LIMIT: u32 = 40;

#[derive(Clone, Debug)]
pub struct HostRoot(PathBuf);

/// A path with no symlink left in it.
#[derive(Debug)]
pub struct ResolvedPath {
    /// The path as the host sees it.
    pub on_host: PathBuf,
    /// The path as this process sees it, below the host root.
    pub local: PathBuf,
}

impl ResolvedPath {
    /// Opening anything but a regular file could block, or act on a device.
    fn open(&self) -> io::Result<File> {
        if !fs::symlink_metadata(&self.local)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::open(&self.local, flags, Mode::empty())?.into())
    }

    /// Up to `limit` bytes of a regular file.
    pub fn read(&self, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl HostRoot {
    pub fn new(path: &Path) -> io::Result<Self> {
        let path = path.canonicalize()?;
        if path.is_dir() { Ok(Self(path)) } else { Err(Errno::NOTDIR.into()) }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Resolves `path` as the host would: neither an absolute symlink nor `..` leads out of the root.
    pub fn resolve(&self, path: impl AsRef<Path>) -> io::Result<ResolvedPath> {
        self.resolve_visiting(path.as_ref(), &mut |_| {})
    }

    /// Resolves `path` from `folder` on, which spares looking that up again.
    pub fn resolve_from(&self, folder: &ResolvedPath, path: impl AsRef<Path>) -> io::Result<ResolvedPath> {
        self.walk(folder.on_host.strip_prefix("/").unwrap_or(&folder.on_host), path.as_ref(), &mut |_| {})
    }

    /// As [`Self::resolve`], but calls `visit` with the local path of each folder on the way, just before it looks a
    /// name up there.
    pub fn resolve_visiting(&self, path: &Path, visit: &mut dyn FnMut(&Path)) -> io::Result<ResolvedPath> {
        self.walk(Path::new(""), path, visit)
    }

    fn walk(&self, start: &Path, path: &Path, visit: &mut dyn FnMut(&Path)) -> io::Result<ResolvedPath> {
        let (mut done, mut rest, mut links) = (start.to_owned(), path.to_owned(), 0);
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { break };
            let mut after = components.as_path().to_owned();
            if let Component::Normal(_) = component {
                visit(&self.0.join(&done));
            }
            match component {
                Component::RootDir => done.clear(),
                Component::ParentDir => _ = done.pop(),
                Component::Normal(name) => match fs::read_link(self.0.join(&done).join(name)) {
                    Ok(_) if links == SYMLINK_LIMIT => return Err(Errno::LOOP.into()),
                    Ok(target) => (after, links) = (target.join(after), links + 1),
                    Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => done.push(name),
                    Err(error) => return Err(error),
                },
                Component::CurDir | Component::Prefix(_) => {}
            }
            rest = after;
        }
        Ok(ResolvedPath { local: self.0.join(&done), on_host: Path::new("/").join(done) })
    }

    /// Opens a regular file for reading.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.resolve(path)?.open()
    }

    /// Up to `limit` bytes of a regular file.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> io::Result<Vec<u8>> {
        self.resolve(path)?.read(limit)
    }

    /// Reads a file about the kernel: from the host's /proc if the root has one, else from our own.
    pub fn read_proc(&self, name: &str) -> io::Result<String> {
        match self.open(Path::new("/proc").join(name)) {
            Ok(file) => io::read_to_string(file),
            Err(_) => fs::read_to_string(Path::new("/proc").join(name)),
        }
    }

    pub fn uptime(&self) -> io::Result<Duration> {
        let text = self.read_proc("uptime")?;
        let seconds = text.split_whitespace().next().and_then(|seconds| seconds.parse().ok());
        seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// The /proc folder of the host's first process, when this process sees the host from inside a container.
    pub fn host_init(&self) -> Option<PathBuf> {
        Some(self.0.join("proc/1")).filter(|init| self.0 != Path::new("/") && init.is_dir())
    }
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_path_leads_out_of_the_root() {
        let folder = tempfile::tempdir().unwrap();
        let inside = |path: &str| folder.path().join(path);
        fs::create_dir_all(inside("run/app")).unwrap();
        fs::create_dir(inside("var")).unwrap();
        fs::write(inside("run/app/pid"), "").unwrap();
        for (link, target) in [("var/run", "/run"), ("up", "../../.."), ("out", "/etc/passwd"), ("loop", "/loop")] {
            symlink(target, inside(link)).unwrap();
        }
        let root = HostRoot::new(folder.path()).unwrap();
        for path in ["/var/run/app/pid", "/../run/./app/pid", "/up/run/app/pid", "/var/run/../run/app/pid"] {
            let resolved = root.resolve(path).unwrap();
            assert_eq!((resolved.on_host, resolved.local), ("/run/app/pid".into(), root.path().join("run/app/pid")));
        }
        for path in ["/out", "/up/etc/passwd", "/run/app/pid/below"] {
            assert!(is_absent(&root.resolve(path).unwrap_err()), "{path}");
        }
        assert_eq!(Errno::from_io_error(&root.resolve("/loop").unwrap_err()), Some(Errno::LOOP));
    }
}
