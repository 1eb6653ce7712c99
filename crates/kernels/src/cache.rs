//! How large this CPU's data caches are.

use std::sync::OnceLock;

const KIB: usize = 1024;

/// The sizes of the data caches that one core uses.
///
/// ```
/// let caches = kernels::internal::CacheSizes::detect();
/// assert!(caches.l1() < caches.l2());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CacheSizes {
    pub(crate) l1: usize,
    pub(crate) l2: usize,
}

impl CacheSizes {
    /// Asks the CPU or the operating system, once. Where neither answers, the sizes are 32 KiB and
    /// 512 KiB.
    pub fn detect() -> Self {
        static SIZES: OnceLock<CacheSizes> = OnceLock::new();
        *SIZES.get_or_init(|| Self::from_reports(reported(1), reported(2)))
    }

    /// Bytes in the first-level data cache.
    pub const fn l1(self) -> usize {
        self.l1
    }

    /// Bytes in the second-level cache, counting at most 2 MiB: a larger one serves several cores.
    pub const fn l2(self) -> usize {
        self.l2
    }

    /// Hypervisors and emulators report anything, so the sizes are kept to what real cores have.
    fn from_reports(l1: Option<usize>, l2: Option<usize>) -> Self {
        let l1 = l1.unwrap_or(32 * KIB).clamp(16 * KIB, 128 * KIB);
        Self { l1, l2: l2.unwrap_or(512 * KIB).clamp(4 * l1, 2048 * KIB) }
    }
}

/// The size of the data cache at `level`, from CPUID.
#[cfg(target_arch = "x86_64")]
fn reported(level: u32) -> Option<usize> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};

    // Intel and AMD list their caches in one format, under different leaves.
    let leaves = [4, 0x8000_001d].into_iter();
    let mut caches = leaves.filter(|leaf| __cpuid(leaf & 1 << 31).eax >= *leaf).flat_map(|leaf| {
        (0..8).map(move |index| __cpuid_count(leaf, index)).take_while(|cache| cache.eax & 31 != 0)
    });
    let cache = caches.find(|cache| cache.eax & 1 == 1 && cache.eax >> 5 & 7 == level)?;
    let [ways, partitions, line, sets] =
        [cache.ebx >> 22, cache.ebx >> 12 & 0x3ff, cache.ebx & 0xfff, cache.ecx]
            .map(|field| field as usize + 1);
    (ways * partitions * line).checked_mul(sets)
}

/// The size of the data cache at `level`, from Linux's sysfs.
#[cfg(not(target_arch = "x86_64"))]
fn reported(level: u32) -> Option<usize> {
    (0..8).filter(|_| cfg!(target_os = "linux")).find_map(|index| {
        let directory = format!("/sys/devices/system/cpu/cpu0/cache/index{index}");
        let read = |name| std::fs::read_to_string(format!("{directory}/{name}")).ok();
        if read("level")?.trim().parse() != Ok(level) || read("type")?.trim() == "Instruction" {
            return None;
        }
        read("size")?.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(KIB)
    })
}

#[cfg(test)]
mod tests {
    use super::{CacheSizes, KIB};

    #[test]
    fn missing_and_absurd_reports_give_usable_sizes() {
        let kib = |l1, l2| {
            let sizes = CacheSizes::from_reports(l1, l2);
            (sizes.l1() / KIB, sizes.l2() / KIB)
        };
        assert_eq!(kib(None, None), (32, 512));
        assert_eq!(kib(Some(48 * KIB), Some(1280 * KIB)), (48, 1280));
        assert_eq!(kib(Some(0), Some(0)), (16, 64));
        assert_eq!(kib(Some(usize::MAX), Some(usize::MAX)), (128, 2048));
    }
}
