//! Running this machine's test programs on a CPU with AVX-512, which QEMU cannot emulate.
//!
//! Bochs emulates a whole PC. It boots Linux from a CD whose RAM disk holds the programs, their
//! libraries and the snapshots, and the serial port carries back what they print. The paths are
//! those of Debian's packages.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::process;
use crate::suite::Suite;

const NEEDS: &str = "docs/testing.md says what this task needs";
const BUSYBOX: &str = "/bin/busybox";
const BOOT_LOADER: [&str; 2] =
    ["/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32"];
const PASSED: &str = "every test program passed with AVX-512";

const MACHINE: &str = "\
megs: 2048
cpu: model=corei7_skylake_x, ips=1000000000, reset_on_triple_fault=0
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=cd.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial.txt
display_library: term
sound: driver=dummy
speaker: enabled=0
log: bochs.log
error: action=ignore
panic: action=fatal
";

// Bochs misreports the size of compacted register saves, and Linux would then turn off AVX.
const BOOT: &str = "\
default linux
label linux
kernel /linux
append initrd=/initrd console=ttyS0,115200 quiet clearcpuid=xsaves,xsavec,pku \
mitigations=off cryptomgr.notests panic=-1 reboot=triple
";

pub(super) fn test(suite: &Suite, linux: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folder, cd) = (folder.path(), folder.path().join("cd"));
    fs::create_dir(&cd)?;
    copy(linux, &cd.join("linux")).context(NEEDS)?;
    for file in BOOT_LOADER.map(Path::new) {
        copy(file, &cd.join(file.file_name().unwrap_or_default())).context(NEEDS)?;
    }
    fs::write(cd.join("isolinux.cfg"), BOOT)?;
    let programs = process::executables(suite.cargo_test().arg("--no-run"))?;
    fill_ram_disk(&folder.join("disk"), &programs, &suite.args)?;
    let pack = "(cd disk && find . | cpio --quiet -o -H newc) > cd/initrd && genisoimage -quiet \
                -o cd.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table cd";
    process::run(Command::new("sh").args(["-c", pack]).current_dir(folder)).context(NEEDS)?;
    ensure!(boot(folder)?.contains(PASSED), "the tests did not all pass under Bochs");
    Ok(())
}

fn fill_ram_disk(disk: &Path, programs: &[process::Executable], args: &[String]) -> Result<()> {
    let root = process::root();
    let inside = |path: &Path| disk.join(path.strip_prefix("/").unwrap_or(path));
    let sources = process::stdout(Command::new("git").args(["ls-files", "-z"]).current_dir(&root))?;
    let mut files = Vec::from_iter(sources.split('\0').map(|file| root.join(file)));
    files.retain(|file| file.is_file());
    files.push(BUSYBOX.into());

    let mut init = format!(
        "#!{BUSYBOX} sh\n{BUSYBOX} --install /bin\nmkdir -p /proc /dev /tmp\n\
         mount -t proc proc /proc\nmount -t devtmpfs dev /dev\n\
         export INSTA_WORKSPACE_ROOT={}\ngrep -q avx512vl /proc/cpuinfo || failed=1\n",
        quote(&root.to_string_lossy())
    );
    let args = Vec::from_iter(args.iter().map(|arg| quote(arg))).join(" ");
    for process::Executable { path, package } in programs {
        let libraries = process::stdout(Command::new("ldd").arg(path))?;
        let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
        files.extend(libraries.map(PathBuf::from));
        // Debugging information is most of a program, and the CD is slow.
        fs::create_dir_all(inside(path).with_file_name(""))?;
        process::run(Command::new("strip").arg(path).arg("-o").arg(inside(path)))?;
        let [package, path] = [package, path].map(|path| quote(&path.to_string_lossy()));
        init += &format!("cd {package} && pwd && {path} --color never {args} || failed=1\n");
    }
    files.iter().try_for_each(|file| copy(file, &inside(file)))?;
    // The pause lets the serial port drain.
    init += &format!("[ $failed ] || echo {PASSED}\nsleep 1\npoweroff -f\n");
    fs::write(disk.join("init"), init)?;
    process::run(Command::new("chmod").arg("+x").arg(disk.join("init")))
}

/// Runs the machine until it turns itself off, and both shows and returns what it printed.
fn boot(folder: &Path) -> Result<String> {
    fs::write(folder.join("bochsrc"), MACHINE)?;
    // Debian's Bochs starts in its debugger.
    fs::write(folder.join("debugger"), "continue\nquit\n")?;
    File::create(folder.join("serial.txt"))?;
    let (mut serial, mut printed) = (File::open(folder.join("serial.txt"))?, Vec::new());
    let mut bochs = Command::new("bochs");
    bochs.args(["-f", "bochsrc", "-rc", "debugger"]).current_dir(folder).env("TERM", "vt100");
    bochs.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut bochs = bochs.spawn().with_context(|| format!("cannot start `bochs`; {NEEDS}"))?;
    loop {
        let (has_ended, shown) = (bochs.try_wait()?.is_some(), printed.len());
        serial.read_to_end(&mut printed)?;
        io::stderr().write_all(&printed[shown..])?;
        if has_ended {
            let log = || fs::read_to_string(folder.join("bochs.log")).unwrap_or_default();
            ensure!(!printed.is_empty(), "Linux did not start under Bochs:\n{}", log());
            return Ok(String::from_utf8_lossy(&printed).into_owned());
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.with_file_name(""))?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {from:?}"))
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
