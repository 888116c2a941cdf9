//! Reads one attribute without disturbing its device.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::probe::host::root::{HostRoot, ResolvedPath};

/// An attribute that is text holds one page at most.
const ATTRIBUTE_LIMIT: u64 = 4096;
/// The kernel reads these from a PCI device's configuration space, and resumes a suspended device for that.
const WAKING: [&str; 7] = [
    "config",
    "current_link_speed",
    "current_link_width",
    "max_link_width",
    "secondary_bus_number",
    "subordinate_bus_number",
    "vpd",
];
/// A counter gets a pause once it has refused this many reads in a row, so that one glitch does not hide it for several
/// runs. The pause doubles each time.
const REFUSALS_BEFORE_A_PAUSE: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct AttributeReader {
    refusals: Mutex<BTreeMap<PathBuf, RefusedRead>>,
}

#[derive(Clone)]
struct RefusedRead {
    time: Instant,
    in_a_row: u32,
    cause: String,
}

impl RefusedRead {
    fn pause(&self) -> Duration {
        let doublings = self.in_a_row.checked_sub(REFUSALS_BEFORE_A_PAUSE);
        doublings.map_or(Duration::ZERO, |times| LONGEST_PAUSE.min(FIRST_PAUSE * 2_u32.saturating_pow(times)))
    }
}

impl AttributeReader {
    pub fn read(&self, root: &HostRoot, folder: &ResolvedPath, attribute: &str) -> io::Result<String> {
        let file = root.resolve_from(folder, attribute)?;
        // Messages quote the values, which they must not do with a file that may hold a secret.
        if !file.on_host.starts_with("/sys") {
            return Err(io::Error::other("it is outside /sys, so use a file probe"));
        }
        if would_wake_its_device(root, &file.on_host) {
            return Err(io::Error::other("that would wake the device, which is suspended"));
        }
        let read = || file.read(ATTRIBUTE_LIMIT);
        let bytes =
            if is_counter(&file.on_host) { self.with_backoff(&file.on_host, Instant::now(), read) } else { read() };
        Ok(String::from_utf8_lossy(&bytes?).trim().to_owned())
    }

    /// The lock is not held during `read`, which may hang.
    fn with_backoff(
        &self,
        path: &Path,
        now: Instant,
        read: impl FnOnce() -> io::Result<Vec<u8>>,
    ) -> io::Result<Vec<u8>> {
        let refusals = || self.refusals.lock().unwrap_or_else(PoisonError::into_inner);
        let last = refusals().get(path).cloned();
        if let Some(last) = last.as_ref().filter(|last| now < last.time + last.pause()) {
            return Err(io::Error::other(last.cause.clone()));
        }
        let result = read();
        let mut refusals = refusals();
        // What has not been tried for this long belongs to a device that is gone.
        refusals.retain(|other, refusal| other != path && now < refusal.time + 2 * LONGEST_PAUSE);
        if let Err(error) = &result {
            let in_a_row = last.map_or(1, |last| last.in_a_row.saturating_add(1));
            refusals.insert(path.into(), RefusedRead { time: now, in_a_row, cause: error.to_string() });
        }
        result
    }
}

fn would_wake_its_device(root: &HostRoot, file: &Path) -> bool {
    let status = || root.read(file.with_file_name("power/runtime_status"), ATTRIBUTE_LIMIT);
    WAKING.iter().any(|name| file.ends_with(name)) && status().is_ok_and(|status| status.starts_with(b"suspend"))
}

/// An RDMA port's counter is a query of the adapter's firmware, and a driver may log each one that is refused. Other
/// attributes are refused by a state that can end at any time, as `carrier` is, and so are always read again.
fn is_counter(file: &Path) -> bool {
    file.parent().is_some_and(|folder| folder.ends_with("counters") || folder.ends_with("hw_counters"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_refuses_is_read_ever_more_rarely_until_it_answers() {
        let (reader, start, mut tried) = (AttributeReader::default(), Instant::now(), Vec::new());
        for minute in 0..=187 {
            let result = reader.with_backoff("/sys/a/counters/b".as_ref(), start + FIRST_PAUSE * minute, || {
                tried.push(minute);
                if minute < 180 { Err(io::Error::other("refused")) } else { Ok(Vec::new()) }
            });
            assert_eq!(result.err().map(|error| error.to_string()), (minute < 185).then(|| "refused".into()));
        }
        assert_eq!(tried, [0, 1, 2, 3, 5, 9, 17, 33, 65, 125, 185, 186, 187]);
    }

    #[test]
    fn only_counters_get_a_pause() {
        let files = ["ports/1/counters/symbol_error", "ports/1/hw_counters/out_of_buffer", "net/eth0/carrier"];
        assert_eq!(files.map(|file| is_counter(file.as_ref())), [true, true, false]);
    }
}
