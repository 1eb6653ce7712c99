//! A limit on the memory that this process gives to tensors.
//!
//! Arrays, weights, constants and the working memory of runs all count against one limit. Whatever
//! would pass it is refused with an error before its memory is touched, where the operating system
//! would sooner or later end the process. Graphs and compiled programs themselves do not count.

mod machine;

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static LIMIT: LazyLock<AtomicUsize> = LazyLock::new(|| machine::memory().into());
static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// The most bytes that tensors may take.
///
/// On Linux it starts as the least of the machine's memory, the container's and `ulimit -v`, and on
/// other Unix systems as the machine's. Elsewhere only the allocator refuses.
pub fn limit() -> usize {
    LIMIT.load(Relaxed)
}

/// Replaces the [`limit`] for the whole process. What is already allocated stays.
pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

/// The bytes that count against the [`limit`] now.
pub fn in_use() -> usize {
    IN_USE.load(Relaxed)
}

/// Counts `bytes` against the [`limit`], for memory that the caller is about to allocate.
pub fn reserve(bytes: usize) -> Result<Reservation, Shortage> {
    let limit = limit();
    let add = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= limit || bytes == 0);
    match IN_USE.fetch_update(Relaxed, Relaxed, add) {
        Ok(_) => Ok(Reservation(bytes)),
        Err(in_use) => Err(Shortage { bytes, in_use, limit }),
    }
}

/// Bytes that count against the [`limit`] until this is dropped. A clone counts them again, and is
/// never refused.
#[derive(Debug, Default)]
#[must_use = "dropping it gives the bytes back"]
pub struct Reservation(usize);

impl Clone for Reservation {
    fn clone(&self) -> Self {
        IN_USE.fetch_add(self.0, Relaxed);
        Self(self.0)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        IN_USE.fetch_sub(self.0, Relaxed);
    }
}

/// Memory that the [`limit`] or the system refused. It prints the figures and the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortage {
    bytes: usize,
    in_use: usize,
    limit: usize,
}

impl Shortage {
    /// The failure to allocate `bytes` just now.
    #[doc(hidden)]
    pub fn of(bytes: usize) -> Self {
        Self { bytes, in_use: in_use(), limit: limit() }
    }

    /// The bytes that were asked for, or `usize::MAX` if they are past counting.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bytes, in_use, limit] = [self.bytes, self.in_use, self.limit].map(Size);
        if self.bytes == usize::MAX {
            return f.write_str("no machine has that much");
        }
        if self.bytes.saturating_add(self.in_use) <= self.limit {
            return write!(f, "the system refused {bytes}; use smaller tensors");
        }
        write!(f, "{bytes} is needed")?;
        if self.bytes <= self.limit {
            write!(f, " beside the {in_use} in use")?;
        }
        write!(f, ", but the memory limit is {limit}; use smaller tensors, or raise the limit")
    }
}

impl std::error::Error for Shortage {}

struct Size(usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog2() / 10;
        match ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize] {
            "B" => write!(f, "{} B", self.0),
            unit => write!(f, "{:.1} {unit}", self.0 as f64 / (1u64 << (10 * power)) as f64),
        }
    }
}

/// Gives the system back the pages that the allocator holds free, where it would otherwise keep them.
#[doc(hidden)] // For the crates that compile a model, whose garbage would count in its peak.
pub fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only free memory, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
