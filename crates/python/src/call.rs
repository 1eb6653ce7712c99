//! Doing work without the GIL: Ctrl-C, panics and forks.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::errors::{InternalError, Result};

/// How often a run takes the GIL to look for signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);
const FORK_POLL: Duration = Duration::from_millis(1);

/// The calls in progress, and the forks that wait for them. Each count rises only under the GIL.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The calls that this thread is in. A signal's handler runs inside one, and may fork.
    static OWN_CALLS: Cell<usize> = const { Cell::new(0) };
}

/// Runs `work` with the GIL released. A panic becomes an exception.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let outer = OWN_CALLS.get();
    if outer == 0 {
        wait_until(py, &FORKS, 0);
    }
    CALLS.fetch_add(1, SeqCst);
    OWN_CALLS.set(outer + 1);
    let outcome = py.detach(|| catch_unwind(AssertUnwindSafe(work)));
    OWN_CALLS.set(outer);
    CALLS.fetch_sub(1, SeqCst);
    outcome.unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(InternalError::new_err(format!("a fault in tilegraph: {}", text.unwrap_or("a panic")))
            .into())
    })
}

fn wait_until(py: Python<'_>, count: &AtomicUsize, most: usize) {
    while count.load(SeqCst) > most {
        py.detach(|| std::thread::sleep(FORK_POLL));
    }
}

/// Waits for the calls of other threads to end, since a child would inherit their locks.
#[pyfunction]
pub(crate) fn before_fork(py: Python<'_>) {
    FORKS.fetch_add(1, SeqCst);
    wait_until(py, &CALLS, OWN_CALLS.get());
}

#[pyfunction]
pub(crate) fn after_fork(is_child: bool) {
    if is_child {
        FORKS.store(0, SeqCst);
        ir::tilegraph::Engine::after_fork();
    } else {
        FORKS.fetch_sub(1, SeqCst);
    }
}

/// Gives `run` a function that says whether to stop, and raises what a signal's handler raised.
pub(crate) fn interruptible<T>(
    run: impl FnOnce(Box<dyn FnMut() -> bool + Send>) -> Result<T>,
) -> Result<T> {
    let (raised, mut asked) = (Arc::new(OnceLock::new()), Instant::now());
    let noted = raised.clone();
    let outcome = run(Box::new(move || {
        if asked.elapsed() < SIGNAL_INTERVAL {
            return false;
        }
        let signal = Python::attach(|py| py.check_signals());
        asked = Instant::now();
        signal.map_err(|error| noted.set(error)).is_err()
    }));
    match raised.get() {
        Some(error) => Err(Python::attach(|py| error.clone_ref(py)).into()),
        None => outcome,
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
