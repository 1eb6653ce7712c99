//! Ends the process when one input takes too long.
//!
//! It goes by processor time, so that a busy machine or a suspended process is not taken for a hang.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

/// The processor time that one input may take.
const LIMIT: Duration = Duration::from_secs(10);
/// A deadlock takes none, so there is also a longer limit by the clock.
const CLOCK_LIMIT: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_millis(100);

/// What this process has done since [`start`].
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The inputs that it has begun.
    pub inputs: u64,
    /// The time by the clock, without any for which it was suspended.
    pub running: Duration,
    /// The processor time. Only Linux tells it; elsewhere this is `running`.
    pub processor: Duration,
    /// The most of that which one input took, to within a tick.
    pub slowest: Duration,
}

static PROGRESS: Mutex<Progress> = Mutex::new(Progress {
    inputs: 0,
    running: Duration::ZERO,
    processor: Duration::ZERO,
    slowest: Duration::ZERO,
});

/// Starts watching, and calls `report` at every tick.
pub fn start(report: impl Fn(Progress) + Send + 'static) {
    thread::spawn(move || {
        let mut begun = progress();
        loop {
            thread::sleep(TICK);
            let now = update(|now| {
                now.running += TICK;
                now.processor = processor_time().unwrap_or(now.running);
                if now.inputs != begun.inputs || now.inputs == 0 {
                    begun = *now;
                }
                now.slowest = now.slowest.max(now.processor - begun.processor);
            });
            report(now);
            if now.slowest > LIMIT || now.running - begun.running > CLOCK_LIMIT {
                eprintln!("one input has taken over {LIMIT:?}");
                std::process::abort();
            }
        }
    });
}

/// Says that another input begins.
pub fn next_input() {
    update(|now| now.inputs += 1);
}

/// The figures at the last tick.
pub fn progress() -> Progress {
    update(|_| {})
}

fn update(change: impl FnOnce(&mut Progress)) -> Progress {
    let mut progress = PROGRESS.lock().expect("no change panics");
    change(&mut progress);
    *progress
}

fn processor_time() -> Option<Duration> {
    let status = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The user's and the system's time, in hundredths of a second.
    let times = status.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let hundredths: Option<u64> = times.map(|time| time.parse::<u64>().ok()).sum();
    Some(Duration::from_millis(10 * hundredths?))
}
