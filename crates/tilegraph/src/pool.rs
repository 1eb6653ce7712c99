//! Threads that share out the tasks of one step after another.
//!
//! Steps last microseconds, so an idle worker spins briefly before it sleeps. A step ends when its
//! tasks are done, whoever did them: a worker that is asleep or descheduled delays nothing.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long a thread waits for the next event before it sleeps.
const PATIENCE: Duration = Duration::from_micros(200);
/// Spins between offers of the core to another thread.
const SPINS_PER_YIELD: usize = 64;

/// Does the task of this number on the thread of this number.
type Work<'a> = dyn Fn(usize, usize) + Sync + 'a;

pub(crate) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    /// Set while a caller owns `job`.
    busy: AtomicBool,
    /// The work and its number of tasks. It is read only by a thread that has claimed a task and
    /// not finished it, and written only when there is no such thread.
    job: UnsafeCell<Option<(*const Work<'static>, usize)>>,
    unclaimed: Padded,
    /// How many tasks have been taken from the first onwards, and from the last backwards.
    taken: [Padded; 2],
    unfinished: Padded,
    sleepers: AtomicUsize,
    closing: AtomicBool,
    bed: Mutex<()>,
    alarm: Condvar,
}

/// A counter with a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
struct Padded(AtomicUsize);

// SAFETY: `job` points to `Sync` work, and the rule on that field keeps its reads and writes apart.
unsafe impl Sync for Shared {}
// SAFETY: as above; nothing in it belongs to one thread.
unsafe impl Send for Shared {}

impl Pool {
    /// A pool in which a caller and `threads - 1` workers share each step.
    pub(crate) fn new(threads: usize) -> std::io::Result<Self> {
        let mut pool = Self { shared: Arc::default(), workers: Vec::new() };
        for number in 1..threads {
            // Starting a thread allocates, so it is over before any run begins.
            let started = Arc::new(Barrier::new(2));
            let (shared, signal) = (pool.shared.clone(), started.clone());
            pool.workers.push(thread::Builder::new().name(format!("tilegraph-{number}")).spawn(
                move || {
                    signal.wait();
                    shared.serve(number);
                },
            )?);
            started.wait();
        }
        Ok(pool)
    }

    pub(crate) fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `work(task, thread)` once for each task, in no promised order, and returns when all
    /// have ended. Calls that overlap have different thread numbers, all below [`Self::threads`].
    /// `work` reports its own failures: a panic that escapes it only ends that task.
    pub(crate) fn run(&self, tasks: usize, work: &Work<'_>) {
        let shared = &*self.shared;
        // A caller that finds the pool busy has a core of its own, and may be inside a task.
        if tasks <= 1 || self.workers.is_empty() || shared.busy.swap(true, Acquire) {
            return (0..tasks).for_each(|task| contain(|| work(task, 0)));
        }
        // SAFETY: this erases only a lifetime. The pointer is used only during a task, and this
        // function neither returns nor unwinds until every task has finished.
        let work = unsafe { std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work) };
        // SAFETY: `busy` excludes other callers, and the last job's tasks have all finished.
        unsafe { *shared.job.get() = Some((work, tasks)) };
        shared.taken.iter().for_each(|taken| taken.0.store(0, Relaxed));
        shared.unfinished.0.store(tasks, Relaxed);
        shared.unclaimed.0.store(tasks, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            shared.wake();
        }
        shared.drain(0);
        let finished = || shared.unfinished.0.load(Acquire) == 0;
        if !spin_until(finished) {
            while !finished() {
                thread::sleep(PATIENCE / 4);
            }
        }
        shared.busy.store(false, Release);
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        let wanted = || self.unclaimed.0.load(SeqCst) > 0 || self.closing.load(SeqCst);
        while !self.closing.load(SeqCst) {
            self.drain(thread);
            if !spin_until(wanted) {
                let bed = self.bed.lock().unwrap_or_else(PoisonError::into_inner);
                // Either `run` sees this sleeper, or the test that follows sees its tasks.
                self.sleepers.fetch_add(1, SeqCst);
                drop(self.alarm.wait_while(bed, |_| !wanted()));
                self.sleepers.fetch_sub(1, SeqCst);
            }
        }
    }

    /// Does tasks until none is left to claim.
    fn drain(&self, thread: usize) {
        while self.unclaimed.0.fetch_update(Acquire, Relaxed, |left| left.checked_sub(1)).is_ok() {
            // SAFETY: this thread now holds an unfinished task, so the job is neither changing
            // nor gone, and the claim made its writing visible.
            let job = unsafe { (*self.job.get()).map(|(work, tasks)| (&*work, tasks)) };
            if let Some((work, tasks)) = job {
                // Working inwards from both ends keeps neighbouring tiles on one core. There are
                // only as many claims as tasks, so the ends never cross.
                let taken = self.taken[thread % 2].0.fetch_add(1, Relaxed);
                let task = if thread.is_multiple_of(2) { taken } else { tasks - 1 - taken };
                contain(|| work(task, thread));
            }
            self.unfinished.0.fetch_sub(1, Release);
        }
    }

    fn wake(&self) {
        drop(self.bed.lock());
        self.alarm.notify_all();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        self.shared.wake();
        self.workers.drain(..).for_each(|worker| _ = worker.join());
    }
}

fn contain(task: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(task)) {
        // Dropping it could panic again.
        std::mem::forget(payload);
    }
}

/// Waits without sleeping, for a short while. False if `done` never held.
fn spin_until(done: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..SPINS_PER_YIELD {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return false;
        }
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_and_no_thread_number_is_used_twice_at_once() {
        let pool = Pool::new(5).unwrap();
        thread::scope(|scope| {
            for _caller in 0..3 {
                scope.spawn(|| {
                    for tasks in (0..3000).map(|round| round % 23) {
                        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                        let in_use: Vec<_> = (0..5).map(|_| Mutex::new(())).collect();
                        pool.run(tasks, &|task, thread| {
                            let _alone = in_use[thread].try_lock().unwrap();
                            runs[task].fetch_add(1, Relaxed);
                        });
                        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
                    }
                });
            }
        });
    }

    #[test]
    fn sleeping_workers_wake_for_a_step() {
        let pool = Pool::new(3).unwrap();
        for _ in 0..3 {
            while pool.shared.sleepers.load(SeqCst) < 2 {
                thread::sleep(PATIENCE);
            }
            // The barrier opens only if three threads hold a task each.
            let (together, threads) = (Barrier::new(3), AtomicUsize::new(0));
            pool.run(3, &|_, thread| {
                together.wait();
                threads.fetch_or(1 << thread, Relaxed);
            });
            assert_eq!(threads.into_inner(), 0b111);
        }
    }
}
