//! `nodepulse run-once`: the init container that keeps a kubelet from starting a step's Pod a second time.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

/// It returns only once the disk has its mark, since the Pod's next container may reboot the node at once.
pub fn run(folder: &Path) -> Result<(), String> {
    let marked = File::create_new(folder.join("started")).and_then(|mark| mark.sync_all());
    marked.and_then(|()| File::open(folder)?.sync_all()).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => "this Pod was started before, as before a reboot, and does not run again".into(),
        _ => format!("cannot write to {}: {error}", folder.display()),
    })
}
