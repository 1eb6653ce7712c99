//! What engines share: threads, and arenas for the runs in progress.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use crate::arena::Buffer;
use crate::pool::Pool;
use crate::{Error, Result};

const MAX_THREADS: usize = 1024;

static RUNTIMES: Mutex<Vec<Weak<Runtime>>> = Mutex::new(Vec::new());
/// How many forks this process descends by.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// There is one for each thread count in use, and it ends with its last engine.
pub(super) struct Runtime {
    pub(super) pool: Pool,
    idle_arenas: Mutex<Vec<Buffer>>,
    forks: u64,
}

impl Runtime {
    pub(super) fn with_threads(threads: usize) -> Result<Arc<Self>> {
        let refuse = || Error::BadThreads { threads, limit: MAX_THREADS };
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(refuse());
        }
        let mut runtimes = lock(&RUNTIMES);
        runtimes.retain(|runtime| runtime.strong_count() > 0);
        if let Some(runtime) =
            runtimes.iter().filter_map(Weak::upgrade).find(|r| r.pool.threads() == threads)
        {
            return Ok(runtime);
        }
        let pool = Pool::new(threads).map_err(|_| refuse())?;
        let runtime = Arc::new(Self {
            pool,
            idle_arenas: Mutex::default(),
            forks: FORKS.load(Ordering::Relaxed),
        });
        runtimes.push(Arc::downgrade(&runtime));
        Ok(runtime)
    }

    /// Leaks every runtime, since dropping one would wait for threads that only the parent has.
    pub(super) fn after_fork() {
        lock(&RUNTIMES)
            .drain(..)
            .filter_map(|runtime| runtime.upgrade())
            .for_each(std::mem::forget);
        FORKS.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether its threads are another process's.
    pub(super) fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Ordering::Relaxed)
    }

    /// Lends an arena of at least `bytes`. It allocates only if more runs are in progress, or a
    /// larger arena is needed, than ever before.
    pub(super) fn with_arena<T>(
        &self,
        bytes: usize,
        run: impl FnOnce(&mut Buffer) -> Result<T>,
    ) -> Result<T> {
        let idle = {
            let mut idle = lock(&self.idle_arenas);
            let last = idle.len().checked_sub(1);
            idle.iter()
                .rposition(|arena| arena.len() >= bytes)
                .or(last)
                .map(|at| idle.swap_remove(at))
        };
        let mut arena = match idle.filter(|arena| arena.len() >= bytes) {
            Some(arena) => arena,
            None => Buffer::in_huge_pages(bytes, "temporaries")?,
        };
        let result = run(&mut arena);
        lock(&self.idle_arenas).push(arena);
        result
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The cores that this process may use, within any quota of its container.
pub(crate) fn default_threads() -> usize {
    // Finding the quota reads several files, and every graph asks.
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| {
        std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS))
    })
}
