//! Asks the node's systemd about a unit, over D-Bus.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::restarts::{Restarts, UnitStart};
use crate::api::probe::systemd::{SystemdObservation, SystemdProbe};
use crate::probe::error::ProbeError;
use crate::probe::host::bus::{Properties, connect, explain, full_name, unit_properties};
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;
use crate::time::seconds;

/// A moment on the monotonic clock.
fn moment(properties: &Properties, name: &str) -> Duration {
    Duration::from_micros(properties.get(name))
}

fn latest_start(properties: &Properties) -> Option<UnitStart> {
    let id: Vec<u8> = properties.0.get("InvocationID")?.try_clone().ok()?.try_into().ok()?;
    let at = moment(properties, "InactiveExitTimestampMonotonic");
    (!id.is_empty()).then(|| UnitStart { id, at, automatic_restarts: properties.get("NRestarts") })
}

pub async fn observe(
    settings: &SystemdProbe,
    run: &RunContext,
    history: &mut Restarts,
) -> Result<Observation<SystemdObservation>, ProbeError> {
    let unit = full_name(&settings.unit);
    let bus = connect(run).await?;
    let properties = unit_properties(&bus, &unit).await.map_err(|error| explain(&unit, &error))?;
    let (active_state, sub_state): (&str, &str) = (properties.get("ActiveState"), properties.get("SubState"));
    // A unit whose file was removed while it ran still has a state to report.
    if properties.get::<&str>("LoadState") == "not-found" && active_state == "inactive" {
        return Err(ProbeError::CannotObserve(format!(
            "systemd has no unit {unit}: correct unit, or narrow the nodeSelector"
        )));
    }
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    let window = settings.window_seconds.unwrap_or(600);
    let restarts = history.count(latest_start(&properties), now, seconds(window));
    let passes = passes(active_state);
    let active_for = now.saturating_sub(moment(&properties, "ActiveEnterTimestampMonotonic"));
    let fields = SystemdObservation {
        active_state: active_state.to_owned(),
        sub_state: sub_state.to_owned(),
        active_seconds: if passes { active_for.as_secs() } else { 0 },
        restarts,
    };
    let summary = format!("{unit} is {active_state} ({sub_state}); restarts in the last {window}s: {restarts}");
    Ok(Observation { fields, passes, summary, absent: Vec::new() })
}

/// The result of a probe that has no `expect`.
pub fn passes(active_state: &str) -> bool {
    matches!(active_state, "active" | "reloading" | "refreshing")
}
