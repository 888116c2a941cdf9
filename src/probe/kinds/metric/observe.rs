//! Reads one metric from a Prometheus endpoint.

use super::exposition::SeriesParser;
use super::histogram::quantile;
use super::history::MetricHistory;
use crate::api::probe::metric::{MetricObservation, MetricProbe, Series};
use crate::probe::error::ProbeError;
use crate::probe::increase::IncreaseWindow;
use crate::probe::net::credentials::{self, BearerToken};
use crate::probe::net::http::get;
use crate::probe::observation::Observation;
use crate::probe::run::{Baseline, RunContext};

pub async fn observe(
    settings: &MetricProbe,
    run: &RunContext,
    history: &mut MetricHistory,
) -> Result<Observation, ProbeError> {
    let token = BearerToken::load(&settings.target, run).await?;
    let name = match settings.quantile {
        Some(_) => format!("{}_bucket", settings.name.trim_end_matches("_bucket")),
        None => settings.name.clone(),
    };
    let scraped = scrape(settings, &name, &token, run).await;
    token.mask(
        scraped.and_then(|(request, series)| interpret(settings, &name, &request, series, run, history)?.into_json()),
    )
}

/// Returns the description of the request, and the matching series called `name`.
async fn scrape(
    settings: &MetricProbe,
    name: &str,
    token: &BearerToken,
    run: &RunContext,
) -> Result<(String, Vec<Series>), ProbeError> {
    let mut target = settings.target.clone();
    target.path.get_or_insert_with(|| "/metrics".into());
    let mut response = get(&target, token, run).await?;
    if !response.status.is_success() {
        let answer = format!("{} answered {}", response.request, response.status.as_u16());
        return Err(match response.status.as_u16() {
            401 | 403 => credentials::refused(&target, &answer),
            // It leads to another host, as to a login page, and is not followed.
            300..=399 => ProbeError::CannotObserve(format!("{answer}: probe the host and path that serve the metrics")),
            _ => ProbeError::BadResponse(answer),
        });
    }
    let mut scan = SeriesParser::new(name, &settings.labels, run.memory.clone());
    while let Some(chunk) = response.chunk().await? {
        scan.push(&chunk)?;
    }
    Ok((response.request, scan.finish()?))
}

fn interpret(
    settings: &MetricProbe,
    name: &str,
    request: &str,
    series: Vec<Series>,
    run: &RunContext,
    history: &mut MetricHistory,
) -> Result<Observation<MetricObservation>, ProbeError> {
    let window = IncreaseWindow::new(settings.window_seconds, run);
    if settings.quantile.is_some() && run.baseline == Baseline::Nothing {
        history.start_from_zero();
    }
    let buckets = settings.quantile.map(|fraction| (history.bucket_increases(&series, window), fraction));
    let increase = match &buckets {
        Some((buckets, _)) => buckets.last().map(|(_, count)| *count),
        None => run.probe.reads("increase").then(|| history.increase(&series, window)),
    };

    let values: Vec<_> = series.iter().map(|series| series.value).collect();
    let Some((least, most)) = values.iter().copied().reduce(f64::min).zip(values.iter().copied().reduce(f64::max))
    else {
        // An empty list would let `self.values.all(...)` pass for ever on a misspelt name.
        let summary = format!("{request} has no matching series of {name}");
        let absent = ["values", "series", "increase", "quantile"].map(|field| (field.into(), summary.clone())).into();
        return Ok(Observation { fields: MetricObservation::default(), passes: false, summary, absent });
    };
    if buckets.as_ref().is_some_and(|(all, _)| all.len() < 2 || all.last().is_some_and(|last| last.0.is_finite())) {
        return Err(ProbeError::CannotObserve(format!(
            "the matching series of {name} are no whole histogram: remove quantile, or le from labels"
        )));
    }
    let span = settings.window_seconds.filter(|_| run.baseline != Baseline::Nothing);
    let span = span.map(|seconds| format!(" in {seconds}s")).unwrap_or_default();
    let estimate = buckets.as_ref().and_then(|(buckets, fraction)| quantile(buckets, *fraction));
    let summary = match (settings.quantile.map(|fraction| (fraction, estimate)), increase, values.len()) {
        (Some((fraction, Some(estimate))), count, _) => {
            let count = count.unwrap_or_default();
            format!("the {fraction} quantile of {} is {estimate:.4}, of {count} values{span}", settings.name)
        }
        (Some((_, None)), ..) => format!("{} has recorded no new value{span}", settings.name),
        (None, Some(increase), _) => format!("{name} grew by {increase}{span}"),
        (None, None, 1) => format!("{name} is {least}"),
        (None, None, count) => format!("{name} is from {least} to {most} in {count} series"),
    };
    let why_no_quantile =
        if settings.quantile.is_some() { summary.clone() } else { "the probe sets no quantile".into() };
    let series = run.probe.reads("series").then_some(series);
    let fields = MetricObservation { values: Some(values), series, increase, quantile: estimate };
    Ok(Observation { fields, passes: true, summary, absent: vec![("quantile".into(), why_no_quantile)] })
}
