//! Sets our times and outputs beside the peers'.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::peers::Results;

/// Our speed against the fastest peer's. A ratio above 1 means that we are faster.
#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Comparison {
    pub peer: String,
    pub peer_median_s: f64,
    /// Of the medians over all rounds.
    pub ratio: f64,
    /// The extremes within single rounds.
    pub ratio_min: f64,
    pub ratio_max: f64,
    /// Our rate of arithmetic, or of moving bytes, over the best that the machine reached. A workload
    /// that passes that limit, as one within the caches does, is not bound by it and has no share.
    pub share_of_limit: Option<f64>,
}

/// Each side's time in each round.
#[derive(Default)]
pub(super) struct Rounds {
    ours: Vec<f64>,
    theirs: BTreeMap<String, Vec<f64>>,
    /// The time that the work would take at the machine's limit.
    ideal: Vec<f64>,
}

impl Rounds {
    /// Records a round, unless our output differs from some peer's.
    pub(super) fn add(
        &mut self,
        seconds: f64,
        sample: &[Option<f64>],
        theirs: Results,
    ) -> Result<()> {
        let Results { tolerance, peers, .. } = theirs;
        for (name, timing) in peers {
            let difference = difference(sample, &timing.sample);
            ensure!(
                difference <= tolerance,
                "our output differs from {name}'s by {difference:.1e}; the limit is {tolerance:e}"
            );
            self.theirs.entry(name).or_default().push(timing.median_s);
        }
        self.ours.push(seconds);
        Ok(())
    }

    /// Records that the machine did `rate` billions a second of what a step needs `work` of.
    pub(super) fn add_limit(&mut self, work: f64, rate: f64) {
        self.ideal.push(work / (rate * 1e9));
    }

    /// Our median, and how it compares.
    pub(super) fn summarise(&self) -> Result<(f64, Comparison)> {
        let fastest = self.theirs.iter().min_by(|a, b| median(a.1).total_cmp(&median(b.1)));
        let (peer, times) = fastest.context("no peer was timed")?;
        let ratios = || times.iter().zip(&self.ours).map(|(theirs, ours)| theirs / ours);
        let comparison = Comparison {
            peer: peer.clone(),
            peer_median_s: median(times),
            ratio: median(times) / median(&self.ours),
            ratio_min: ratios().fold(f64::INFINITY, f64::min),
            ratio_max: ratios().fold(0.0, f64::max),
            // A slow moment while the limit was measured must not flatter us.
            share_of_limit: self
                .ideal
                .iter()
                .copied()
                .reduce(f64::min)
                .map(|ideal| ideal / median(&self.ours))
                .filter(|&share| share <= 1.0),
        };
        Ok((median(&self.ours), comparison))
    }
}

fn median(times: &[f64]) -> f64 {
    let mut times = times.to_vec();
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) / 2].midpoint(times[times.len() / 2])
}

/// The largest difference, relative to the peer's largest value. A missing value differs infinitely.
fn difference(ours: &[Option<f64>], theirs: &[Option<f64>]) -> f64 {
    if ours.len() != theirs.len() {
        return f64::INFINITY;
    }
    let gaps = ours.iter().zip(theirs).map(|(a, b)| a.zip(*b).map(|(a, b)| (a - b).abs()));
    let gap = gaps.map(|gap| gap.unwrap_or(f64::INFINITY)).fold(0.0, f64::max);
    gap / theirs.iter().flatten().map(|value| value.abs()).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::peers::Timing;

    const SAMPLE: [Option<f64>; 2] = [Some(-10.0), Some(0.0)];

    fn results(times: &[(&str, f64)]) -> Results {
        let timing = |median_s| Timing { median_s, sample: SAMPLE.to_vec() };
        let peers = times.iter().map(|&(name, time)| (name.to_owned(), timing(time))).collect();
        Results { tolerance: 2e-3, work: 0.0, unit: String::new(), peers }
    }

    #[test]
    fn the_peer_with_the_lowest_median_is_compared() {
        let mut rounds = Rounds::default();
        for (ours, a, b) in [(1.0, 0.5, 4.0), (2.0, 5.0, 3.0), (4.0, 5.0, 2.0)] {
            rounds.add(ours, &SAMPLE, results(&[("a", a), ("b", b)])).unwrap();
            rounds.add_limit(4e9, b * 2.0);
        }
        let (peer, peer_median_s) = ("b".to_owned(), 3.0);
        let expected = Comparison {
            peer,
            peer_median_s,
            ratio: 1.5,
            ratio_min: 0.5,
            ratio_max: 4.0,
            share_of_limit: Some(0.25),
        };
        assert_eq!(rounds.summarise().unwrap(), (2.0, expected));
    }

    #[test]
    fn a_wrong_short_or_not_finite_sample_fails() {
        let agrees =
            |sample: &[_]| Rounds::default().add(1.0, sample, results(&[("a", 1.0)])).is_ok();
        assert!(agrees(&[Some(-10.0), Some(0.019)]));
        assert!(!agrees(&[Some(-10.0), Some(0.021)]));
        assert!(!agrees(&[Some(-10.0), None]));
        assert!(!agrees(&[Some(-10.0)]));
    }
}
