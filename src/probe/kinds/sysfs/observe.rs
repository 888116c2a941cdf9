//! Reads attributes of each folder under /sys that matches a pattern.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::attribute::AttributeReader;
use crate::api::probe::sysfs::{SysfsObservation, SysfsProbe};
use crate::probe::error::ProbeError;
use crate::probe::host::root::{HostRoot, is_absent};
use crate::probe::increase::{Increase, IncreaseWindow, growth};
use crate::probe::observation::{Observation, Target};
use crate::probe::run::RunContext;
use crate::probe::targets::calls::{self, CallResult};
use crate::probe::targets::glob;
use crate::text::one_line;

/// The bytes of one value that a message quotes.
const QUOTED_LIMIT: usize = 40;

#[derive(Default)]
pub struct SysfsHistory {
    /// The last number of each attribute, and its recent growth, by target and attribute.
    numbers: BTreeMap<String, BTreeMap<String, (f64, Increase)>>,
    reader: Arc<AttributeReader>,
}

pub async fn observe_all(
    settings: &SysfsProbe,
    run: &RunContext,
    history: &mut SysfsHistory,
) -> Result<Vec<Target>, ProbeError> {
    let (attributes, reader) = (settings.attributes.clone(), Arc::clone(&history.reader));
    let look = Box::new(move |root: &HostRoot, path: &Path| read_folder(root, path, &attributes, &reader));
    let operation = format!("sysfs {:?}", settings.attributes);
    let mut targets = calls::observe_all(glob::search(&settings.glob, &settings.exclude, operation, look), run).await?;
    // Otherwise `minTargets: 0` would call the node healthy without having seen it.
    if targets.is_empty() {
        run.blocking(|root| match root.resolve("/sys").and_then(|sys| sys.local.read_dir()).map(|mut it| it.next()) {
            Ok(Some(_)) => Ok(()),
            _ => Err(ProbeError::CannotObserve("the node's /sys is not under --host-root: mount it there".into())),
        })
        .await?;
    }
    let window = run.probe.reads("increase").then(|| IncreaseWindow::new(settings.window_seconds, run));
    complete(settings, &mut targets, window, history);
    Ok(targets)
}

/// Gives each target its summary and, if there is a `window`, the increases of its counters.
pub fn complete(
    settings: &SysfsProbe,
    targets: &mut [Target],
    window: Option<IncreaseWindow>,
    history: &mut SysfsHistory,
) {
    let mut earlier = std::mem::take(&mut history.numbers);
    for Target { name, result, .. } in targets {
        let mut counters = earlier.remove(name).unwrap_or_default();
        if let Ok(observation) = result {
            if let Some(window) = window {
                observation.fields["increase"] = increases(&observation.fields["number"], &mut counters, window);
            }
            observation.summary = format!("{name} has {}", quote(&observation.fields, &settings.attributes));
        }
        if window.is_some() {
            history.numbers.insert(name.clone(), counters);
        }
    }
}

fn read_folder(
    root: &HostRoot,
    path: &Path,
    attributes: &[String],
    reader: &AttributeReader,
) -> Result<CallResult, ProbeError> {
    let folder = match root.resolve(path) {
        Ok(folder) if folder.local.is_dir() => folder,
        Err(error) if !is_absent(&error) => {
            return Err(ProbeError::from_io(&format!("read {}", path.display()), error));
        }
        _ => return Ok(CallResult::Gone),
    };
    let observation = describe(attributes, &|attribute| reader.read(root, &folder, attribute));
    // A device that was removed during the reads would seem to lack its attributes.
    if observation.fields.text.len() < attributes.len() && !folder.local.is_dir() {
        return Ok(CallResult::Gone);
    }
    observation.into_json().map(CallResult::Observed)
}

/// What the probe makes of one folder, whose attributes `read` gives.
pub fn describe(attributes: &[String], read: &dyn Fn(&str) -> io::Result<String>) -> Observation<SysfsObservation> {
    let (mut fields, mut absent) = (SysfsObservation::default(), Vec::new());
    for attribute in attributes {
        match read(attribute) {
            Ok(text) => {
                match number_in(&text) {
                    Some(number) => _ = fields.number.insert(attribute.clone(), number),
                    None => absent.push((
                        attribute.clone().into(),
                        format!("\"{}\" is no number", one_line(&text, QUOTED_LIMIT)),
                    )),
                }
                fields.text.insert(attribute.clone(), text);
            }
            Err(error) if is_absent(&error) => absent.push((attribute.clone().into(), "there is no such file".into())),
            Err(error) => absent.push((attribute.clone().into(), format!("it cannot be read: {error}"))),
        }
    }
    Observation { fields, passes: true, summary: String::new(), absent }
}

/// Reads `7`, `0x10de`, `16.0 GT/s` and `4: ACTIVE`, and the total that ends a list of PCIe errors. A row of several
/// numbers has none.
fn number_in(text: &str) -> Option<f64> {
    let total = text.lines().next_back()?.strip_prefix("TOTAL_ERR_").and_then(|line| Some(line.split_once(' ')?.1));
    let mut words = total.unwrap_or(text).split_whitespace();
    let first = words.next()?.trim_end_matches(':');
    if words.next().is_some_and(|second| second.starts_with(|first: char| first.is_ascii_digit())) {
        return None;
    }
    match first.strip_prefix("0x") {
        Some(digits) => Value::from(u64::from_str_radix(digits, 16).ok()?).as_f64(),
        None => first.parse().ok().filter(|_| first.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'))),
    }
    .filter(|number: &f64| number.is_finite())
}

fn increases(numbers: &Value, counters: &mut BTreeMap<String, (f64, Increase)>, window: IncreaseWindow) -> Value {
    let numbers = numbers.as_object().into_iter().flatten().filter_map(|(name, it)| Some((name, it.as_f64()?)));
    let increase = |(attribute, now): (&String, f64)| {
        let (before, increase) = counters.entry(attribute.clone()).or_insert_with(|| (now, Increase::default()));
        (attribute.clone(), increase.add(growth(std::mem::replace(before, now), now), window))
    };
    numbers.map(increase).collect()
}

/// Such as `operstate=down, carrier_changes=9 (+4)`.
fn quote(fields: &Value, attributes: &[String]) -> String {
    let values = attributes.iter().filter_map(|attribute| {
        let text = fields["text"][attribute].as_str()?;
        let text = text.lines().next_back().filter(|line| line.starts_with("TOTAL_ERR_")).unwrap_or(text);
        let increase = fields["increase"][attribute].as_f64().filter(|increase| *increase > 0.0);
        let increase = increase.map(|increase| format!(" (+{increase})")).unwrap_or_default();
        Some(format!("{attribute}={}{increase}", one_line(text, QUOTED_LIMIT)))
    });
    Some(values.collect::<Vec<_>>().join(", ")).filter(|all| !all.is_empty()).unwrap_or("none of the attributes".into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers() {
        for (text, expected) in [
            ("42", Some(42.0)),
            ("-1", Some(-1.0)),
            ("0x10de", Some(4318.0)),
            ("16.0 GT/s PCIe", Some(16.0)),
            ("400 Gb/sec (4X NDR)", Some(400.0)),
            ("4: ACTIVE", Some(4.0)),
            ("Undefined 0\nDLP 2\nTOTAL_ERR_FATAL 3", Some(3.0)),
            ("N/A (no PMA)", None),
            ("12 0 7", None),
            ("00:1a:2b:3c:4d:5e", None),
            ("1e5", None),
            ("inf", None),
            ("", None),
        ] {
            assert_eq!(super::number_in(text), expected, "{text}");
        }
    }
}
