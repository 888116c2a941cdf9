//! Reads a log probe's lookback, the recent past of its source, once and without a reader thread.

use std::sync::Arc;
use std::time::Duration;

use super::admission::refusals;
use super::context::LogContext;
use super::reader::group::CursorGroup;
use super::reader::share::TimeShare;
use super::source::batch::Batch;
use super::source::cursor::millis;
use super::source::watcher::FileWatcher;
use super::state::checkpoint::source_key;
use super::subscription::LogSubscription;
use crate::api::probe::log::{LogObservation, LogProbe};
use crate::probe::error::ProbeError;
use crate::probe::host::Host;
use crate::probe::observation::Observation;
use crate::time::seconds;

const DEFAULT_LOOKBACK_SECONDS: u32 = 300;

/// Reads one probe's lookback on the calling thread, which blocks until the end of the log.
pub fn read_lookback(host: &Arc<Host>, settings: LogProbe) -> Result<Observation<LogObservation>, ProbeError> {
    let unreadable = |error| ProbeError::from_io("read the boot ID and uptime", error);
    let (boot_id, uptime) = (host.boot_id().map_err(unreadable)?, host.uptime().map_err(unreadable)?);
    let context = Arc::new(LogContext::new(Arc::clone(host), boot_id, uptime, |_, _| ()));
    let lookback = lookback(&settings);
    let (source, since) = (source_key(&settings), context.now().saturating_sub(millis(lookback)));
    let subscription = Arc::new(LogSubscription::new(Arc::clone(&context), ("", ""), (settings, None), lookback, true));
    context.store.checkpoint().register(&subscription.key, &source, since);
    subscription.set_refusal(refusals(&[("", subscription.measure_patterns())]).pop().map(|(_, cause)| cause));
    let (mut batch, watcher, mut share) = (Batch::default(), FileWatcher::disabled(), TimeShare::dedicated());
    for mut group in CursorGroup::partition(&context, vec![Arc::clone(&subscription)]) {
        while group.step(&mut batch, &watcher, &mut share) {}
    }
    subscription.observe().ok_or_else(|| ProbeError::internal("the log was not read"))?
}

/// How far into the past a probe reads when it has no saved position.
pub fn lookback(settings: &LogProbe) -> Duration {
    seconds(settings.lookback_seconds.or(settings.window_seconds).unwrap_or(DEFAULT_LOOKBACK_SECONDS))
}
