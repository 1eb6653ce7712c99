//! How much memory the machine, or the container, lets this process have.

use std::path::Path;

pub(super) fn memory() -> usize {
    let read = |path: &Path| std::fs::read_to_string(path).ok();
    let reported = if cfg!(target_os = "linux") { linux(&read) } else { None };
    reported.or_else(physical).and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX)
}

/// The least of the figures in the files that `read` can read.
fn linux(read: &dyn Fn(&Path) -> Option<String>) -> Option<u64> {
    let number_after = |file: &str, label: &str| -> Option<u64> {
        read(file.as_ref())?.split_once(label)?.1.split_whitespace().next()?.parse().ok()
    };
    let mut limits = vec![
        number_after("/proc/meminfo", "MemTotal:").map(|kib| kib.saturating_mul(1024)),
        number_after("/proc/self/limits", "Max address space"),
    ];
    for line in read("/proc/self/cgroup".as_ref()).unwrap_or_default().lines() {
        let (root, file, group) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group)
            }
            _ => continue,
        };
        // Every enclosing group's limit holds, and a container may see its own group as the root.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let text = read(&Path::new(root).join(group).join(file));
            limits.push(text.and_then(|text| text.trim().parse().ok()));
        }
    }
    limits.into_iter().flatten().min()
}

#[cfg(unix)]
fn physical() -> Option<u64> {
    // SAFETY: `sysconf` only looks a number up.
    let ask = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok().filter(|&n| n > 0);
    ask(libc::_SC_PHYS_PAGES)?.checked_mul(ask(libc::_SC_PAGESIZE)?)
}

/// Windows promises no more memory than it has, so its allocator is limit enough.
#[cfg(not(unix))]
fn physical() -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn the_least_of_machine_container_and_process_counts() {
        let limit = |files: &[(&str, &str)]| {
            let all = [files, &[("/proc/meminfo", "MemTotal:   8 kB\nMemFree: 1 kB\n")]].concat();
            super::linux(&|path| Some(all.iter().find(|it| Path::new(it.0) == path)?.1.into()))
        };
        let (v1, v2) = ("2:cpu:/c\n1:blkio,memory:/a/b\n", "0::/a/b\n");
        let [v1, v2] = [v1, v2].map(|groups| ("/proc/self/cgroup", groups));
        let (inner, outer) = ("/sys/fs/cgroup/a/b/memory.max", "/sys/fs/cgroup/a/memory.max");
        let old = "/sys/fs/cgroup/memory/memory.limit_in_bytes";
        for (files, expected) in [
            (&[][..], 8192),
            (&[v2, (inner, "max\n")], 8192),
            (&[v2, (inner, "700\n"), (outer, "max\n")], 700),
            (&[v2, (inner, "700\n"), (outer, "600\n")], 600),
            (&[v1, (old, "500\n")], 500),
            (&[v1, (old, "9223372036854771712\n")], 8192),
            (&[("/proc/self/limits", "Max address space  400  unlimited  bytes\n")], 400),
            (&[("/proc/self/limits", "Max address space  unlimited  unlimited  bytes\n")], 8192),
        ] {
            assert_eq!(limit(files), Some(expected), "{files:?}");
        }
        assert_eq!(super::linux(&|_| None), None);
    }

    #[test]
    #[cfg(unix)]
    fn the_portable_figure_is_at_least_what_this_process_may_use() {
        let physical = super::physical().unwrap();
        assert!((1 << 28..1 << 50).contains(&physical) && super::memory() as u64 <= physical);
    }
}
