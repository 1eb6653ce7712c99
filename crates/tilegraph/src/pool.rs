//! Threads that share out the tasks of one step after another.
//!
//! Steps last microseconds, so an idle worker spins briefly before it sleeps. A step ends when its
//! tasks are done, whoever did them: a worker that is asleep or descheduled delays nothing.
//!
//! Each thread has a range of tasks, and does them in ascending order. The caller starts with all
//! of them, and a thread with none takes the upper half of another's. So neighbouring tiles run one
//! after another on one core, where the first can prefetch for the second, and claiming a task
//! seldom touches a cache line that another core holds.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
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
    /// The work. It is read only by a thread that has claimed a task and not reported it finished,
    /// and written only when there is no such thread.
    job: UnsafeCell<Option<*const Work<'static>>>,
    /// Each thread's unclaimed tasks.
    queues: Vec<Padded<Queue>>,
    unfinished: Padded<AtomicUsize>,
    sleepers: AtomicUsize,
    closing: AtomicBool,
    bed: Mutex<()>,
    alarm: Condvar,
}

/// A value with a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// A range of tasks, with its start in the low half of a word and its end in the high half. Any
/// thread may shorten it. Only its owner fills it, and only when it is empty.
#[derive(Default)]
struct Queue(AtomicU64);

impl Queue {
    fn fill(&self, tasks: Range<u32>) {
        self.0.store(Self::pack(tasks), SeqCst);
    }

    fn is_empty(&self) -> bool {
        Self::unpack(self.0.load(SeqCst)).is_empty()
    }

    fn take_first(&self) -> Option<u32> {
        self.shorten(|tasks| tasks.start + 1..tasks.end).map(|tasks| tasks.start)
    }

    fn take_upper_half(&self) -> Option<Range<u32>> {
        let middle = |tasks: &Range<u32>| tasks.start.midpoint(tasks.end);
        self.shorten(|tasks| tasks.start..middle(&tasks)).map(|tasks| middle(&tasks)..tasks.end)
    }

    /// Replaces a range that is not empty with a part of it, and returns what it was.
    fn shorten(&self, part: impl Fn(Range<u32>) -> Range<u32>) -> Option<Range<u32>> {
        let shortened = |word| {
            Some(Self::unpack(word)).filter(|tasks| !tasks.is_empty()).map(&part).map(Self::pack)
        };
        self.0.fetch_update(AcqRel, Relaxed, shortened).ok().map(Self::unpack)
    }

    fn pack(tasks: Range<u32>) -> u64 {
        u64::from(tasks.end) << 32 | u64::from(tasks.start)
    }

    fn unpack(word: u64) -> Range<u32> {
        word as u32..(word >> 32) as u32
    }
}

// SAFETY: `job` points to `Sync` work, and the rule on that field keeps its reads and writes apart.
unsafe impl Sync for Shared {}
// SAFETY: as above; nothing in it belongs to one thread.
unsafe impl Send for Shared {}

impl Pool {
    /// A pool in which a caller and `threads - 1` workers share each step.
    pub(crate) fn new(threads: usize) -> std::io::Result<Self> {
        let queues = (0..threads.max(1)).map(|_| Padded::default()).collect();
        let shared = Arc::new(Shared { queues, ..Shared::default() });
        let mut pool = Self { shared, workers: Vec::new() };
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
        let count = u32::try_from(tasks).expect("a step has at most one task for each tile");
        // A caller that finds the pool busy has a core of its own, and may be inside a task.
        if tasks <= 1 || self.workers.is_empty() || shared.busy.swap(true, Acquire) {
            return (0..tasks).for_each(|task| contain(|| work(task, 0)));
        }
        // SAFETY: this erases only a lifetime. The pointer is used only during a task, and this
        // function neither returns nor unwinds until every task has finished.
        let work = unsafe { std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work) };
        // SAFETY: `busy` excludes other callers, and the last job's tasks have all finished.
        unsafe { *shared.job.get() = Some(work) };
        shared.unfinished.0.store(tasks, Relaxed);
        shared.queues[0].0.fill(0..count);
        if shared.sleepers.load(SeqCst) > 0 {
            shared.wake();
        }
        shared.drain(0);
        let finished = || shared.unfinished.0.load(Acquire) == 0;
        let mut is_patient = true;
        while !finished() {
            // A range is in no queue for a moment as it changes hands, so tasks can reappear.
            if shared.has_tasks() {
                shared.drain(0);
            } else if is_patient {
                is_patient = spin_until(|| finished() || shared.has_tasks());
            } else {
                thread::sleep(PATIENCE / 4);
            }
        }
        shared.busy.store(false, Release);
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        let wanted = || self.has_tasks() || self.closing.load(SeqCst);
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

    fn has_tasks(&self) -> bool {
        self.queues.iter().any(|queue| !queue.0.is_empty())
    }

    /// Does tasks until none is left to claim.
    fn drain(&self, thread: usize) {
        let (before, [Padded(own), after @ ..]) = self.queues.split_at(thread) else { return };
        let mut next = own.take_first();
        loop {
            let mut done = 0;
            while let Some(task) = next {
                // SAFETY: this thread now holds an unfinished task, so the job is neither changing
                // nor gone, and the claim made its writing visible.
                if let Some(work) = unsafe { (*self.job.get()).map(|work| &*work) } {
                    contain(|| work(task as usize, thread));
                }
                (done, next) = (done + 1, own.take_first());
            }
            if done > 0 {
                self.unfinished.0.fetch_sub(done, Release);
            }
            let mut others = after.iter().chain(before);
            let Some(tasks) = others.find_map(|other| other.0.take_upper_half()) else { return };
            own.fill(tasks.start + 1..tasks.end);
            next = Some(tasks.start);
            if tasks.len() > 1 && self.sleepers.load(SeqCst) > 0 {
                self.wake();
            }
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
    fn a_thief_takes_the_upper_half_and_at_least_one_task() {
        let queue = Queue::default();
        queue.fill(3..8);
        assert_eq!((queue.take_upper_half(), queue.take_first()), (Some(5..8), Some(3)));
        assert_eq!((queue.take_upper_half(), queue.take_first()), (Some(4..5), None));
        assert!(queue.is_empty() && queue.take_upper_half().is_none());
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
