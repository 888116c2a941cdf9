//! What a `metric` probe keeps between runs, to find how much its series have grown.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::exposition::SERIES_LIMIT;
use super::histogram::Bucket;
use crate::api::probe::metric::Series;
use crate::probe::increase::{Increase, IncreaseWindow, growth};

#[derive(Default)]
pub struct MetricHistory {
    /// The last value of each series, with a hash of its labels, which themselves could take megabytes. Those that the
    /// last answer lacked come last, so that they are the first to be dropped.
    previous: Option<Vec<(u64, f64)>>,
    /// Whether two answers have come. A series that only the first one lacked is not taken to be new.
    knows_all_series: bool,
    total: Increase,
    /// For a histogram, by the bits of each bucket's bound.
    buckets: BTreeMap<u64, Increase>,
}

impl MetricHistory {
    /// How much all the series have grown within the window.
    pub fn increase(&mut self, series: &[Series], window: IncreaseWindow) -> f64 {
        let grown = self.growths(series).iter().map(|(_, grown)| grown).sum();
        self.total.add(grown, window)
    }

    /// How many values each bucket has gained within the window, summed over the series that share its bound.
    pub fn bucket_increases(&mut self, series: &[Series], window: IncreaseWindow) -> Vec<Bucket> {
        let growths = self.growths(series);
        // After a restart of the server, one bucket may be higher than before while the others show the reset.
        let is_reset = |(series, growth): &&(&Series, f64)| series.value > 0.0 && *growth >= series.value;
        let is_last = |(series, _): &&(&Series, f64)| upper_bound(series) == Some(f64::INFINITY);
        let reset: BTreeSet<_> =
            growths.iter().filter(is_last).filter(is_reset).map(|(it, _)| histogram_of(it)).collect();
        let mut grown = BTreeMap::new();
        for &(series, growth) in &growths {
            let growth = if reset.contains(&histogram_of(series)) { series.value } else { growth };
            if let Some(bound) = upper_bound(series) {
                *grown.entry(bound.to_bits()).or_insert(0.0) += growth;
            }
        }
        self.buckets.retain(|bound, _| grown.contains_key(bound));
        let add = |(bound, growth)| (f64::from_bits(bound), self.buckets.entry(bound).or_default().add(growth, window));
        let mut buckets: Vec<Bucket> = grown.into_iter().map(add).collect();
        buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        buckets
    }

    /// Makes the next answer count from zero, that is, from the start of the server.
    pub fn start_from_zero(&mut self) {
        (self.previous, self.knows_all_series) = (Some(Vec::new()), true);
    }

    /// What each series has grown by since it was last seen. In the first answer none has.
    fn growths<'a>(&mut self, series: &'a [Series]) -> Vec<(&'a Series, f64)> {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let now: BTreeMap<_, _> = series.iter().map(|series| (hasher.hash_one(&series.labels), series)).collect();
        let before: Option<BTreeMap<_, _>> = self.previous.as_ref().map(|values| values.iter().copied().collect());
        // An exporter leaves series out when a collector fails once. Their totals are no growth when they come back.
        let missing = self.previous.take().into_iter().flatten().filter(|(labels, _)| !now.contains_key(labels));
        let present = now.iter().map(|(labels, series)| (*labels, series.value));
        self.previous = Some(present.chain(missing).take(SERIES_LIMIT).collect());
        let if_new = std::mem::replace(&mut self.knows_all_series, before.is_some()).then_some(0.0);
        let earlier = |labels| before.as_ref()?.get(&labels).copied().or(if_new);
        let grown = |labels, value| earlier(labels).map_or(0.0, |earlier| growth(earlier, value));
        now.into_iter().map(|(labels, series)| (series, grown(labels, series.value))).collect()
    }
}

/// The labels that the buckets of one histogram share.
fn histogram_of(series: &Series) -> Vec<(&String, &String)> {
    series.labels.iter().filter(|(name, _)| *name != "le").collect()
}

fn upper_bound(series: &Series) -> Option<f64> {
    series.labels.get("le")?.parse().ok().filter(|bound: &f64| !bound.is_nan())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::probe::metric::SeriesLabels;

    fn series(values: &[(&str, &str, f64)]) -> Vec<Series> {
        let labels = |id: &str, le: &str| SeriesLabels::from([("id".into(), id.into()), ("le".into(), le.into())]);
        values.iter().map(|(id, le, value)| Series { labels: labels(id, le), value: *value }).collect()
    }

    #[test]
    fn increase_is_taken_series_by_series() {
        for (name, now, expected) in [
            ("still", &[("a", "", 10.0), ("b", "", 100.0)][..], 0.0),
            ("both grow", &[("a", "", 12.0), ("b", "", 100.5)], 2.5),
            ("one is reset", &[("a", "", 15.0), ("b", "", 3.0)], 8.0),
            ("one is gone", &[("a", "", 11.0)], 1.0),
            ("one is new", &[("a", "", 10.0), ("b", "", 100.0), ("c", "", 4.0)], 4.0),
        ] {
            let (mut history, window) = (MetricHistory::default(), IncreaseWindow::since_previous_run());
            let (partial, whole) = (&[("a", "", 10.0)][..], &[("a", "", 10.0), ("b", "", 100.0)][..]);
            let found = [partial, whole, now].map(|it| history.increase(&series(it), window));
            assert_eq!(found.to_vec(), [0.0, 0.0, expected], "{name}");
        }
    }

    #[test]
    fn a_series_that_was_missing_grows_from_its_last_value() {
        let (mut history, window) = (MetricHistory::default(), IncreaseWindow::since_previous_run());
        let (a, b) = (|value| ("a", "", value), |value| ("b", "", value));
        let answers = [vec![a(10.0), b(100.0)], vec![a(10.0)], vec![], vec![a(11.0), b(102.0)]];
        assert_eq!(answers.map(|it| history.increase(&series(&it), window)).to_vec(), [0.0, 0.0, 0.0, 3.0]);
    }

    #[test]
    fn series_that_come_and_go_take_bounded_memory_and_push_out_none_that_stays() {
        let (mut history, window) = (MetricHistory::default(), IncreaseWindow::since_previous_run());
        for id in 0..SERIES_LIMIT + 10 {
            let answer = series(&[("steady", "", 50.0), (&id.to_string(), "", 0.0)]);
            assert!(history.increase(&answer, window) < 1.0);
        }
        assert_eq!(history.previous.map(|values| values.len()), Some(SERIES_LIMIT));
    }

    #[test]
    fn buckets_are_summed_by_bound_and_a_restart_resets_all_of_them() {
        let (mut history, window) = (MetricHistory::default(), IncreaseWindow::since_previous_run());
        let mut scrape = |values: [f64; 4]| {
            let [a, b, c, d] = values;
            let found = series(&[("x", "10", a), ("x", "+Inf", b), ("y", "10.0", c), ("y", "+Inf", d)]);
            history.bucket_increases(&found, window)
        };
        assert_eq!(scrape([1.0, 50.0, 5.0, 5.0]), [(10.0, 0.0), (f64::INFINITY, 0.0)]);
        assert_eq!(scrape([2.0, 53.0, 6.0, 6.0]), [(10.0, 2.0), (f64::INFINITY, 4.0)]);
        assert_eq!(scrape([4.0, 4.0, 6.0, 6.0]), [(10.0, 4.0), (f64::INFINITY, 4.0)]);
    }
}
