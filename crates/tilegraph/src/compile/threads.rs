//! Sharing the steps of a large program among threads, to compile or to profile them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::Target;
use crate::engine::default_threads;

/// Steps times tiles that are worth a thread: about a tenth of a second.
const WORK_FOR_A_THREAD: usize = 50_000;
/// A thread may keep its own tables of mappings.
const MAX_THREADS: usize = 8;

/// What `work` gives on each thread. Between them, the iterators give each number below `steps` once.
pub(crate) fn share_out<T: Send>(
    target: &Target,
    steps: usize,
    work: impl Fn(&mut dyn Iterator<Item = usize>) -> T + Sync,
) -> Vec<T> {
    // The host's steps have few vertices, and its users choose how many threads there are.
    let size =
        if target.has_exchange() { steps.saturating_mul(target.tiles_per_chip()) } else { 0 };
    let (threads, next) = ((size / WORK_FOR_A_THREAD).min(MAX_THREADS), AtomicUsize::new(0));
    if threads < 2 {
        return vec![work(&mut (0..steps))];
    }
    let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&step| step < steps);
    let run = || work(&mut std::iter::from_fn(claim));
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, run).ok();
        let helpers = Vec::from_iter((1..threads.min(default_threads())).filter_map(spawn));
        let own = run();
        let joined = helpers
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|why| std::panic::resume_unwind(why)));
        joined.chain([own]).collect()
    })
}
