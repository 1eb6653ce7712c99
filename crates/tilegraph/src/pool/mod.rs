//! Threads that share out the tasks of one step after another.
//!
//! Steps last microseconds, so an idle worker spins briefly before it sleeps. A step ends when its
//! tasks are done, whoever did them: a worker that is asleep or descheduled delays nothing.
//!
//! Each thread has a range of tasks, and does them in ascending order. The caller starts with all
//! of them, and a thread with none takes the upper half of another's. So neighbouring tiles run one
//! after another on one core, where the first can prefetch for the second, and claiming a task
//! seldom touches a cache line that another core holds.
//!
//! Each caller's step is a job of its own. One word says which jobs have tasks to claim, and an idle
//! worker watches only that. While several have, a worker takes one task from each in turn.

#![allow(unsafe_code)]

mod queue;
mod recording;

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Barrier, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use queue::Queue;
pub use recording::time_tasks;

/// How long a thread waits for the next event before it sleeps.
const PATIENCE: Duration = Duration::from_micros(200);
/// Spins between offers of the core to another thread.
const SPINS_PER_YIELD: usize = 64;
/// The most callers that get help at once.
const MAX_JOBS: usize = u32::BITS as usize;

/// Does the task of this number on the thread of this number.
type Work<'a> = dyn Fn(usize, usize) + Sync + 'a;

pub(crate) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    jobs: Vec<Job>,
    /// A bit for each job that has unclaimed tasks. It is only a hint, on which no result depends.
    open: Padded<AtomicU32>,
    sleepers: AtomicUsize,
    closing: AtomicBool,
    bed: Mutex<()>,
    alarm: Condvar,
}

/// The place for one caller's step.
#[derive(Default)]
struct Job {
    /// Set while a caller owns it.
    is_taken: AtomicBool,
    /// It is read only by a thread that has claimed a task and not reported it finished, and
    /// written only when there is no such thread.
    work: UnsafeCell<Option<*const Work<'static>>>,
    /// Each thread's unclaimed tasks.
    queues: Vec<Padded<Queue>>,
    unfinished: Padded<AtomicUsize>,
}

/// A value with a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

// SAFETY: `work` points to `Sync` work, and the rule on that field keeps its reads and writes apart.
unsafe impl Sync for Job {}
// SAFETY: as above; nothing in it belongs to one thread.
unsafe impl Send for Job {}

impl Pool {
    /// A pool in which a caller and `threads - 1` workers share each step.
    pub(crate) fn new(threads: usize) -> std::io::Result<Self> {
        let job =
            |_| Job { queues: (0..threads).map(|_| Padded::default()).collect(), ..Job::default() };
        let jobs = (0..threads.min(MAX_JOBS)).map(job).collect();
        let shared = Arc::new(Shared { jobs, ..Shared::default() });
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
        if recording::is_on() {
            return recording::run(tasks, |task| contain(|| work(task, 0)));
        }
        // With no job free there are as many callers as threads, and no core is left to help.
        let is_shared = tasks > 1 && !self.workers.is_empty();
        let free =
            shared.jobs.iter().position(|job| is_shared && !job.is_taken.swap(true, Acquire));
        let Some(number) = free else {
            return (0..tasks).for_each(|task| contain(|| work(task, 0)));
        };
        let job = &shared.jobs[number];
        // SAFETY: this erases only a lifetime. The pointer is used only during a task, and this
        // function neither returns nor unwinds until every task has finished.
        let work = unsafe { std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work) };
        // SAFETY: `is_taken` excludes other callers, and the last step's tasks have all finished.
        unsafe { *job.work.get() = Some(work) };
        job.unfinished.0.store(tasks, Relaxed);
        job.queues[0].0.fill(0..count);
        shared.announce(number);
        shared.drain(number, 0);
        let finished = || job.unfinished.0.load(Acquire) == 0;
        let is_open = || shared.open.0.load(Relaxed) & 1 << number != 0;
        let mut is_patient = true;
        while !finished() {
            // A range is in no queue for a moment as it changes hands, so tasks can reappear.
            if is_open() || job.has_tasks() {
                shared.drain(number, 0);
            } else if is_patient {
                is_patient = spin_until(|| finished() || is_open());
            } else {
                thread::sleep(PATIENCE / 4);
            }
        }
        job.is_taken.store(false, Release);
    }
}

impl Job {
    fn has_tasks(&self) -> bool {
        self.queues.iter().any(|queue| !queue.0.is_empty())
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        let wanted = || self.open.0.load(SeqCst) != 0 || self.closing.load(SeqCst);
        let mut last = thread as u32;
        while !self.closing.load(SeqCst) {
            let open = self.open.0.load(SeqCst);
            if open != 0 {
                last = (last + 1 + open.rotate_right(last + 1).trailing_zeros()) % u32::BITS;
                self.drain(last as usize, thread);
            } else if !spin_until(wanted) {
                let bed = self.bed.lock().unwrap_or_else(PoisonError::into_inner);
                // Either `announce` sees this sleeper, or the test that follows sees its bit.
                self.sleepers.fetch_add(1, SeqCst);
                drop(self.alarm.wait_while(bed, |_| !wanted()));
                self.sleepers.fetch_sub(1, SeqCst);
            }
        }
    }

    /// Says that a job has tasks in a queue.
    fn announce(&self, job: usize) {
        if self.open.0.load(SeqCst) & 1 << job == 0 {
            self.open.0.fetch_or(1 << job, SeqCst);
        }
        if self.sleepers.load(SeqCst) > 0 {
            self.wake();
        }
    }

    /// Does a job's tasks until none is left to claim, or until a worker owes another job its turn.
    /// What is then left in that worker's queue waits for it, or for a thief.
    fn drain(&self, number: usize, thread: usize) {
        let (job, bit) = (&self.jobs[number], 1 << number);
        let (before, [Padded(own), after @ ..]) = job.queues.split_at(thread) else { return };
        let (mut next, mut must_leave) = (own.take_first(), false);
        loop {
            let mut done = 0;
            while let Some(task) = next {
                // SAFETY: this thread now holds an unfinished task, so the work is neither changing
                // nor gone, and the claim made its writing visible.
                if let Some(work) = unsafe { (*job.work.get()).map(|work| &*work) } {
                    contain(|| work(task as usize, thread));
                }
                must_leave = thread > 0 && self.open.0.load(Relaxed) & !bit != 0;
                (done, next) = (done + 1, if must_leave { None } else { own.take_first() });
            }
            if done > 0 {
                job.unfinished.0.fetch_sub(done, Release);
            }
            if must_leave {
                return;
            }
            let mut others = after.iter().chain(before);
            let Some(tasks) = others.find_map(|other| other.0.take_upper_half()) else { break };
            own.fill(tasks.start + 1..tasks.end);
            next = Some(tasks.start);
            if tasks.len() > 1 {
                self.announce(number);
            }
        }
        // Whoever has filled a queue since the search either is seen here, or sets the bit again.
        if self.open.0.load(SeqCst) & bit != 0 {
            self.open.0.fetch_and(!bit, SeqCst);
            if job.has_tasks() {
                self.announce(number);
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
    fn one_worker_serves_both_of_two_long_steps_before_either_ends() {
        const TASKS: usize = 64;
        let (pool, all_started) = (Pool::new(2).unwrap(), Barrier::new(3));
        let (served, is_first) = (Mutex::new(Vec::new()), AtomicBool::new(true));
        thread::scope(|scope| {
            for caller in 0..2 {
                let (pool, all_started, served, is_first) =
                    (&pool, &all_started, &served, &is_first);
                let has_begun = AtomicBool::new(false);
                let work = move |_, thread| {
                    if thread > 0 {
                        if is_first.swap(false, SeqCst) {
                            all_started.wait();
                        }
                        served.lock().unwrap().push(caller);
                    } else if !has_begun.swap(true, SeqCst) {
                        all_started.wait();
                        while served.lock().unwrap().len() < TASKS / 4 {
                            thread::yield_now();
                        }
                    }
                };
                scope.spawn(move || pool.run(TASKS, &work));
            }
        });
        let served = served.into_inner().unwrap();
        assert_eq!(served[..TASKS / 4].iter().sum::<usize>(), TASKS / 8, "{served:?}");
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
