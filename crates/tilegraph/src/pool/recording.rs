//! Timing tasks one at a time, so that a benchmark can replay them on more cores than it has.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

thread_local! {
    /// Apart from the times, since a first use of those would allocate.
    static IS_ON: Cell<bool> = const { Cell::new(false) };
    static STEPS: RefCell<Vec<Vec<Duration>>> = const { RefCell::new(Vec::new()) };
}

/// Runs `work` with no help from other threads. Returns its result, and for each step that they
/// could have shared, the time of each task.
#[doc(hidden)] // For the benchmarks.
pub fn time_tasks<T>(work: impl FnOnce() -> T) -> (T, Vec<Vec<Duration>>) {
    let was_on = IS_ON.replace(true);
    let result = work();
    IS_ON.set(was_on);
    (result, STEPS.take())
}

pub(super) fn is_on() -> bool {
    IS_ON.get()
}

pub(super) fn run(tasks: usize, work: impl Fn(usize)) {
    let time = |task| {
        let start = Instant::now();
        work(task);
        start.elapsed()
    };
    let times = (0..tasks).map(time).collect();
    STEPS.with_borrow_mut(|steps| steps.push(times));
}
