//! Follows the lines that a test of a policy gives, in place of a log. The search, the latches and the windows are those
//! of a reader thread, on a clock that the test sets.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::api::probe::log::{LogProbe, LogSource};
use crate::policy::{Policy, Probe};
use crate::probe::host::Host;
use crate::probe::log::context::{LogClock, LogContext};
use crate::probe::log::manager::LogManager;
use crate::probe::log::reader::member::{BatchInput, GroupMember};
use crate::probe::log::search::filter::full_unit_name;
use crate::probe::log::search::matcher::Matcher;
use crate::probe::log::search::meter::SearchMeter;
use crate::probe::log::search::scan::Scanner;
use crate::probe::log::search::subject::{LineSubject, SubjectLookup};
use crate::probe::log::source::batch::{Batch, JournalOrigin, LINE_LIMIT};
use crate::probe::log::source::cursor::millis;
use crate::probe::log::state::checkpoint::source_key;
use crate::probe::log::subscription::{HEARTBEAT_INTERVAL, LogSubscription, LogUpdate};

/// What is written to one log.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct GivenLines {
    /// `None` only until the file has been read, which fills in the one source that the policies have.
    pub source: Option<LogSource>,
    pub path: Option<String>,
    pub unit: Option<String>,
    pub identifier: Option<String>,
    pub lines: Vec<String>,
    /// Why the log cannot be read after these lines.
    pub error: Option<String>,
}

/// The block devices and the processes that are not the node's own, for `nodeOnly`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSubjects {
    pod_devices: Vec<String>,
    pod_processes: Vec<u32>,
}

/// One log probe, for one boot.
pub struct GivenLog {
    context: Arc<LogContext>,
    manager: LogManager,
    subscription: Arc<LogSubscription>,
    /// Most probes of a test see no line, so the patterns are compiled when the first comes.
    search: Option<(GroupMember, Scanner)>,
}

impl GivenLines {
    pub fn is_read_by(&self, settings: &LogProbe) -> bool {
        self.source == Some(settings.source) && (settings.source != LogSource::File || self.path == settings.path)
    }

    fn batch(&self) -> Batch {
        let mut batch = Batch::default();
        batch.is_escaped = self.source == Some(LogSource::Kernel);
        for line in &self.lines {
            for byte in line.bytes().take(LINE_LIMIT) {
                // This is how /dev/kmsg writes a message.
                if batch.is_escaped && (byte == b'\\' || !(b' '..=b'~').contains(&byte)) {
                    _ = write!(batch.text, "\\x{byte:02x}");
                } else {
                    batch.text.push(byte);
                }
            }
            if self.source == Some(LogSource::File) {
                batch.text.extend((!line.ends_with('\n')).then_some(b'\n'));
            } else {
                let unit = self.unit.as_deref().map(|unit| full_unit_name(unit).into_bytes().into());
                let identifier = self.identifier.as_ref().map(|identifier| identifier.as_bytes().into());
                let origin = JournalOrigin { units: [unit, None], identifier };
                batch.end_record(Duration::ZERO, origin);
            }
        }
        batch
    }
}

impl GivenLog {
    /// `None` for a probe of another kind.
    pub fn new(policy: &Policy, probe: &Probe) -> Option<Self> {
        // Nothing is read below this root: there is no cursor, and `nodeOnly` goes by what the test gives.
        let host = Arc::new(Host::new("/".as_ref(), "", false).ok()?);
        let clock = LogClock::Simulated(AtomicU64::new(0));
        let context = Arc::new(LogContext { clock, ..LogContext::new(host, String::new(), Duration::ZERO, |_, _| ()) });
        let manager = LogManager::with_context(Arc::clone(&context));
        let subscription = manager.subscribe(policy, probe)?;
        context.store.checkpoint().register(&subscription.key, &source_key(&subscription.settings), 0);
        subscription.set_status(Some(Ok(())));
        Some(Self { context, manager, subscription, search: None })
    }

    pub fn update_node(&self, node: &Value) {
        self.manager.update_node(node);
    }

    pub fn clear_latch(&self, policy: &Policy, probe: &str) {
        self.manager.clear_latch(policy, probe);
    }

    /// Searches the lines, if they are in the probe's log.
    pub fn read(&mut self, lines: &GivenLines, of_pods: &PodSubjects, uptime: Duration) {
        if !lines.is_read_by(&self.subscription.settings) {
            return;
        }
        self.set_time(uptime);
        let searched = self.search(&lines.batch(), of_pods);
        self.subscription.set_status(Some(searched.and(lines.error.clone().map_or(Ok(()), Err))));
    }

    fn search(&mut self, batch: &Batch, of_pods: &PodSubjects) -> Result<(), String> {
        if self.search.is_none() {
            let matcher = Matcher::new(&self.subscription.settings).map_err(|cause| format!("a pattern {cause}"))?;
            let scanner = Scanner::new([&matcher].into_iter());
            let member = |claim| GroupMember::new(Arc::clone(&self.subscription), claim, matcher);
            self.search = self.subscription.claim().map(|claim| (member(claim), scanner));
        }
        let Some((member, scanner)) = &mut self.search else { return Ok(()) };
        let devices = of_pods.pod_devices.iter().cloned().map(LineSubject::Device);
        let processes = of_pods.pod_processes.iter().map(|pid| LineSubject::Process(pid.to_string()));
        let of_pods: Vec<_> = devices.chain(processes).collect();
        let (candidates, subjects) =
            (scanner.candidates(batch), SubjectLookup::given(&self.context.host.root, &of_pods));
        let mut input = BatchInput { batch, candidates, now: self.context.now(), since: None, subjects };
        // A meter that always lets the search go on interrupts nothing.
        _ = member.search(&mut input, &mut SearchMeter::new(&mut |_, _| true));
        if let Some(entry) = self.context.store.checkpoint().probes.get_mut(&self.subscription.key) {
            member.commit(entry);
        }
        Ok(())
    }

    /// The probe's result at `uptime`, and how soon time alone may change it or its message.
    pub fn update(&self, uptime: Duration) -> Option<(LogUpdate, Option<Duration>)> {
        self.set_time(uptime);
        let update = self.subscription.take_update()?;
        let fails = !update.result.as_ref().is_ok_and(|observation| observation.passes);
        // A failure that came during the start-up grace counts at the first heartbeat after it.
        let wait = self.subscription.until_window_ends().into_iter().chain(fails.then_some(HEARTBEAT_INTERVAL)).min();
        Some((update, wait))
    }

    fn set_time(&self, uptime: Duration) {
        if let LogClock::Simulated(now) = &self.context.clock {
            now.store(millis(uptime), Ordering::Relaxed);
        }
    }
}
