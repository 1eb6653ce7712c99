//! Warms a workload up, samples its output and times it.

use std::time::Instant;

use crate::Result;

/// A step that takes longer is timed [`SLOW_RUNS`] times rather than [`MIN_RUNS`].
const SLOW_SECONDS: f64 = 0.3;
const SLOW_RUNS: usize = 3;
/// A step this long is an average in itself, and is timed once.
const LONG_SECONDS: f64 = 2.0;
const MIN_RUNS: usize = 7;
/// Shorter steps are timed in batches of about this length.
const BATCH_SECONDS: f64 = 1e-3;

/// A workload whose data is made, whose program is compiled and whose weights are packed.
pub trait Prepared {
    /// Does the timed work once, from row-major inputs to row-major outputs.
    fn step(&mut self) -> Result<()>;

    /// Applies [`data::sample`](crate::data::sample) to the last step's output. It is not timed.
    fn sample(&mut self) -> Result<Vec<f64>>;

    /// If this measures a limit of the machine, the operations or bytes of the last step.
    fn work(&self) -> Option<f64> {
        None
    }
}

/// Something to time.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    name: &'static str,
    prepare: fn(usize) -> Result<Box<dyn Prepared>>,
    warmups: usize,
}

/// What timing a workload found.
#[derive(Clone, Debug)]
pub struct Measurement {
    /// The median time of one step, in seconds.
    pub median_s: f64,
    /// Values of the output after the warm-up.
    pub sample: Vec<f64>,
    /// The [work](Prepared::work), in billions a second.
    pub rate: Option<f64>,
}

impl Workload {
    /// A workload that `prepare` sets up for a given number of threads.
    pub const fn new(name: &'static str, prepare: fn(usize) -> Result<Box<dyn Prepared>>) -> Self {
        Self { name, prepare, warmups: 2 }
    }

    /// Sets how many steps precede the sample, where the peers take other than two.
    pub const fn warmups(self, warmups: usize) -> Self {
        Self { warmups, ..self }
    }

    /// The name by which it is selected, and matched with the peers' workload.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// Makes its data and its program, for this many threads.
    pub fn prepare(&self, threads: usize) -> Result<Box<dyn Prepared>> {
        (self.prepare)(threads)
    }

    /// Prepares the workload and times it for at least `seconds`.
    pub fn measure(&self, threads: usize, seconds: f64) -> Result<Measurement> {
        let mut prepared = (self.prepare)(threads)?;
        (0..self.warmups).try_for_each(|_| prepared.step())?;
        let sample = prepared.sample()?;
        let timed = |calls| {
            let start = Instant::now();
            (0..calls).try_for_each(|_| prepared.step())?;
            Ok(start.elapsed().as_secs_f64().max(1e-9) / calls as f64)
        };
        let median_s = median_time(timed, page_faults, seconds)?;
        Ok(Measurement {
            median_s,
            sample,
            rate: prepared.work().map(|work| work / median_s / 1e9),
        })
    }
}

/// `timed` runs a batch of steps and returns the time of one.
fn median_time(
    mut timed: impl FnMut(usize) -> Result<f64>,
    mut page_faults: impl FnMut() -> u64,
    seconds: f64,
) -> Result<f64> {
    // Whatever allocates is warm only once its heap stops growing.
    let mut first = 0.0;
    for _ in 0..16 {
        let faults = page_faults();
        first = timed(1)?;
        if page_faults() < faults + 16 || first > SLOW_SECONDS {
            break;
        }
    }
    let calls = (BATCH_SECONDS / first).ceil() as usize;
    let runs = match first {
        LONG_SECONDS.. => 1,
        SLOW_SECONDS.. => SLOW_RUNS,
        _ => MIN_RUNS,
    };
    let mut times = vec![first];
    while times.len() < runs || times.iter().sum::<f64>() * (calls as f64) < seconds {
        times.push(timed(calls)?);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]))
}

/// This process's minor page faults, or zero where there is no `/proc`.
fn page_faults() -> u64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let field = stat.rsplit_once(')').and_then(|(_, fields)| fields.split_whitespace().nth(7));
    field.and_then(|count| count.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::median_time;

    /// The median and the size of each batch, on a scripted clock whose last time repeats.
    fn run(
        times: &[f64],
        mut faults: impl Iterator<Item = u64>,
        seconds: f64,
    ) -> (f64, Vec<usize>) {
        let mut batches = Vec::new();
        let timed = |calls| {
            batches.push(calls);
            Ok(times[batches.len().min(times.len()) - 1])
        };
        let median = median_time(timed, || faults.next().unwrap_or(0), seconds).unwrap();
        (median, batches)
    }

    #[test]
    fn slow_steps_run_once_or_three_times_or_until_the_time_is_spent() {
        assert_eq!(run(&[1.5, 0.5, 1.0], 0.., 0.4), (1.0, vec![1; 3]));
        assert_eq!(run(&[9.0, 1.0, 2.0], 0.., 0.4), (9.0, vec![1]));
        assert_eq!(run(&[9.0, 1.0, 2.0, 4.0], 0.., 13.0), (3.0, vec![1; 4]));
    }

    #[test]
    fn short_steps_are_batched() {
        assert_eq!(run(&[3e-4], 0.., 0.0), (3e-4, vec![1, 4, 4, 4, 4, 4, 4]));
    }

    #[test]
    fn steps_that_fault_in_pages_are_not_counted() {
        let faults = [0, 100, 100, 200, 200, 201].into_iter();
        assert_eq!(run(&[0.25, 0.25, 0.125], faults, 0.0), (0.125, vec![1; 9]));
    }
}
