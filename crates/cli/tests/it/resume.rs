//! Runs that are killed, interrupted or out of disk, and then resumed.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::classifier::{TRAIN, folder};
use crate::tilegraph_in;

const ADAM: &str = "--optimizer adamw --lr 0.01 --dropout on --seed 3 --threads 1";
const ENDLESS: u64 = 1 << 40;

fn start(folder: &Path, flags: &str) -> Child {
    start_under(&["env"], folder, flags)
}

fn start_under(launcher: &[&str], folder: &Path, flags: &str) -> Child {
    let mut command = Command::new(launcher[0]);
    command.args(&launcher[1..]).arg(env!("CARGO_BIN_EXE_tilegraph"));
    command.args(format!("{TRAIN} {ADAM} {flags}").split_whitespace()).current_dir(folder);
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The steps that the checkpoint holds, or none if there is no checkpoint.
fn steps(path: &Path) -> u64 {
    let Ok(bytes) = fs::read(path) else { return 0 };
    let text = String::from_utf8_lossy(&bytes);
    text.split_once(r#""steps":""#).unwrap().1.split('"').next().unwrap().parse().unwrap()
}

fn wait_for_a_step(child: &mut Child, path: &Path, after: u64) {
    while steps(path) <= after {
        assert!(child.try_wait().unwrap().is_none(), "training ended by itself");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Finishes the run in `state`, and compares it with one that never stopped.
fn assert_ends_as_if_uninterrupted(folder: &Path) {
    let total = steps(&folder.join("state")) + 3;
    for flags in ["state --resume", "straight"] {
        tilegraph_in(folder, &format!("{TRAIN} {ADAM} --steps {total} --checkpoint {flags}"))
            .success();
    }
    assert_eq!(steps(&folder.join("state")), total);
    assert_eq!(fs::read(folder.join("state")).unwrap(), fs::read(folder.join("straight")).unwrap());
}

#[test]
fn fifty_kills_change_no_bit() -> anyhow::Result<()> {
    let folder = folder()?;
    let (path, mut random) = (folder.path().join("state"), 1u64);
    let flags = format!("--steps {ENDLESS} --checkpoint state --checkpoint-every 1 --resume");
    for kill in 0..50 {
        let (before, mut child) = (steps(&path), start(folder.path(), &flags));
        // Every fifth falls while the program is starting.
        if kill % 5 > 0 {
            wait_for_a_step(&mut child, &path, before);
        }
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        std::thread::sleep(Duration::from_micros((random >> 33) % 15_000));
        child.kill()?;
        child.wait()?;
        assert!(steps(&path) >= before);
    }
    assert_ends_as_if_uninterrupted(folder.path());
    Ok(())
}

#[test]
fn a_checkpoint_replaces_no_other_file_and_resumes_only_its_own_run() -> anyhow::Result<()> {
    let folder = folder()?;
    let train = |flags: &str| tilegraph_in(folder.path(), &format!("{TRAIN} --lr 0.01 {flags}"));
    train("--optimizer adamw --steps 4 --checkpoint state").success();
    let refusals = [
        "--checkpoint ./model.onnx",
        "--checkpoint x.npy",
        "--checkpoint out --save out",
        "--optimizer lamb --checkpoint state --resume",
        "--optimizer adamw --steps 3 --checkpoint state --resume",
        "--precision half --loss-scale 1e30 --steps 2 --save out",
    ];
    insta::assert_snapshot!(refusals.map(|flags| train(flags).failure(1)).concat());
    assert_eq!((steps(&folder.path().join("state")), fs::read_dir(&folder)?.count()), (4, 4));
    Ok(())
}

#[test]
fn force_replaces_a_checkpoint_but_no_stranger() -> anyhow::Result<()> {
    let folder = folder()?;
    let train = |flags: &str| tilegraph_in(folder.path(), &format!("{TRAIN} --lr 0.01 {flags}"));
    let (state, notes) = (folder.path().join("state"), folder.path().join("notes"));
    fs::write(&state, "")?;
    for count in [4, 1] {
        train(&format!("--steps {count} --checkpoint state --force")).success();
        assert_eq!(steps(&state), count);
    }
    fs::write(&notes, "precious")?;
    assert!(train("--checkpoint notes --force").failure(1).contains("notes is not a checkpoint"));
    assert_eq!(fs::read_to_string(&notes)?, "precious");
    Ok(())
}

#[test]
fn a_run_that_does_not_shuffle_keeps_its_seed_too() -> anyhow::Result<()> {
    let folder = folder()?;
    let run = format!("{TRAIN} --lr 0.01 --no-shuffle --checkpoint state --resume");
    let train = |flags| tilegraph_in(folder.path(), &format!("{run} {flags}"));
    train("--steps 1 --seed 3").success();
    assert!(train("--steps 2 --seed 4").failure(1).contains("has --seed 3"));
    train("--steps 2 --seed 3").success();
    assert_eq!(steps(&folder.path().join("state")), 2);
    Ok(())
}

fn send(signal: &str, child: &Child) {
    let script = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
}

#[test]
fn ctrl_c_and_a_hang_up_leave_a_checkpoint() -> anyhow::Result<()> {
    for signal in ["INT", "HUP"] {
        let folder = folder()?;
        let path = folder.path().join("state");
        let flags = format!("--steps {ENDLESS} --checkpoint state --checkpoint-every 50");
        // The tests themselves may run under `nohup`.
        let mut child = start_under(&["env", "--default-signal=HUP"], folder.path(), &flags);
        wait_for_a_step(&mut child, &path, 0);
        send(signal, &child);
        let output = child.wait_with_output()?;
        let expected = format!("interrupted after step {},", steps(&path));
        assert!(String::from_utf8(output.stderr)?.contains(&expected));
        assert_eq!(output.status.code(), Some(1));
        assert_ends_as_if_uninterrupted(folder.path());
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_with_no_destination_keeps_its_model_when_it_is_interrupted() -> anyhow::Result<()> {
    let folder = folder()?;
    let (files, child) =
        (fs::read_dir(&folder)?.count(), start(folder.path(), &format!("--steps {ENDLESS}")));
    let catches_sigterm = || {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        assert!(!status.contains("zombie"), "training ended by itself");
        u128::from_str_radix(caught.trim(), 16).unwrap() >> 14 & 1 == 1
    };
    while !catches_sigterm() {
        std::thread::sleep(Duration::from_millis(1));
    }
    // The handler that sets the flag is installed a moment after the first.
    std::thread::sleep(Duration::from_millis(100));
    send("TERM", &child);
    let error = String::from_utf8(child.wait_with_output()?.stderr)?;
    assert!(error.contains("which model-trained.onnx holds"), "{error}");
    ir::Model::load(folder.path().join("model-trained.onnx"))?;
    assert_eq!(fs::read_dir(&folder)?.count(), files + 1);
    Ok(())
}

#[test]
fn a_run_under_nohup_outlives_a_hang_up_and_keeps_others_from_its_checkpoint() -> anyhow::Result<()>
{
    let folder = folder()?;
    let path = folder.path().join("state");
    let flags = format!("--steps {ENDLESS} --checkpoint state --checkpoint-every 1 --resume");
    let mut child = start_under(&["nohup"], folder.path(), &flags);
    wait_for_a_step(&mut child, &path, 0);
    send("HUP", &child);
    let second =
        tilegraph_in(folder.path(), &format!("{TRAIN} {ADAM} --checkpoint ./state --force"));
    wait_for_a_step(&mut child, &path, steps(&path) + 2);
    child.kill()?;
    child.wait()?;
    assert!(second.failure(1).contains("another run is writing ./state"));
    assert_ends_as_if_uninterrupted(folder.path());
    Ok(())
}

#[test]
fn a_write_that_runs_out_of_room_leaves_the_last_checkpoint() -> anyhow::Result<()> {
    let folder = folder()?;
    let run = format!("{TRAIN} {ADAM} --checkpoint state --resume --steps");
    tilegraph_in(folder.path(), &format!("{run} 2")).success();
    let files = fs::read_dir(&folder)?.count();
    // A limit on the size of files fails a write part way, as a full disk does.
    let script = format!("trap '' XFSZ; ulimit -f 1; exec \"$0\" {run} 4");
    let mut limited = Command::new("sh");
    limited.args(["-c", &script, env!("CARGO_BIN_EXE_tilegraph")]).current_dir(&folder);
    let output = limited.output()?;
    assert!(String::from_utf8(output.stderr)?.contains("state"));
    assert_eq!(output.status.code(), Some(1));
    assert_eq!((steps(&folder.path().join("state")), fs::read_dir(&folder)?.count()), (2, files));
    assert_ends_as_if_uninterrupted(folder.path());
    Ok(())
}
