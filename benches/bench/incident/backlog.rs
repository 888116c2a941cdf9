//! How far behind the controller says that it is.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use crate::measure::report;
use support::process::Process;

const METRIC: &str = "nodepulse_backlog_seconds";
const SCRAPE_PERIOD: Duration = Duration::from_millis(500);

/// The largest value that was scraped. Release 0.1 does not have the metric.
pub struct PeakBacklog(Option<f64>);

impl PeakBacklog {
    /// Scrapes the controller for as long as `work` runs.
    pub fn during<T>(controller: &Process, work: impl FnOnce() -> T) -> (Self, T) {
        let (running, ended) = channel::<()>();
        thread::scope(|scope| {
            let scraper = scope.spawn(move || {
                let mut values = scrape(controller);
                while ended.recv_timeout(SCRAPE_PERIOD) == Err(RecvTimeoutError::Timeout) {
                    values.extend(scrape(controller));
                }
                values.into_iter().reduce(f64::max)
            });
            let outcome = work();
            drop(running);
            (Self(scraper.join().unwrap()), outcome)
        })
    }

    pub fn report(&self) {
        report(&format!("peak of {METRIC}"), &self.0.map_or("no such metric".into(), |peak| format!("{peak:.2} s")));
    }
}

/// The value of each of the metric's series.
fn scrape(controller: &Process) -> Vec<f64> {
    let (_, text) = controller.get("/metrics");
    let series = text.lines().filter(|line| line.split([' ', '{']).next() == Some(METRIC));
    series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}
