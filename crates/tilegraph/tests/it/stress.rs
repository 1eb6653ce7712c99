//! The pool under callers that overlap, fail, nest and leave, with more threads than cores.
//!
//! These are samples. `cargo xtask stress` runs many more cases.

use std::panic::resume_unwind;
use std::thread;
use std::time::Duration;

use tilegraph::{
    CodeletError, DType, Engine, Error, Executable, Field, Graph, HostRead, HostWrite, Program,
    Result, Sequence, Target, Vertex,
};

use crate::codelets::custom;
use crate::random::{Rng, cases};

const STEPS: i32 = 4;
/// Engines with equal numbers share a pool.
const THREADS: [usize; 6] = [1, 2, 2, 3, 8, 33];

/// What one vertex does besides counting.
const PLAIN: i32 = 0;
const FAIL: i32 = 1;
const PANIC: i32 = 2;
/// Outlasts the other threads' spinning, so that they fall asleep in the middle of a step.
const DAWDLE: i32 = 3;
/// Makes, runs and drops an engine of its own.
const NEST: i32 = 4;

/// Adds [`STEPS`] to a count on each tile, by way of a temporary and of scratch.
#[derive(Clone)]
struct Counter {
    executable: Executable,
    tiles: usize,
    acts: HostWrite,
    start: HostWrite,
    end: HostRead,
}

impl Counter {
    fn new(tiles: usize, inner: Option<Counter>) -> Result<Self> {
        let mut graph = Graph::new(Target::host());
        let acts = graph.add_mapped_variable(DType::I32, [tiles], "acts")?;
        let counts = graph.clone_tensor(&acts, "counts")?;
        let work = graph.clone_tensor(&acts, "work")?;
        let fields = [Field::input("act", DType::I32), Field::in_out("count", DType::I32)];
        let codelet = custom(fields, move |vertex| count(vertex, inner.as_ref()));
        let mut set = graph.compute_set("count");
        for tile in 0..tiles {
            let at = tile..tile + 1;
            set.add_vertex(tile, &codelet, &[&acts.slice(0, at.clone())?, &work.slice(0, at)?])?;
        }
        let steps = Program::repeat(STEPS as _, set);
        let program = [Program::copy(&counts, &work)?, steps, Program::copy(&work, &counts)?];
        Ok(Self {
            tiles,
            acts: graph.host_write(&acts, "acts")?,
            start: graph.host_write(&counts, "start")?,
            end: graph.host_read(&counts, "end")?,
            executable: graph.compile(Sequence::from_iter(program))?,
        })
    }

    /// Runs once from `first`, `first + 1` and so on, and checks the counts or the error.
    fn check(&self, engine: &mut Engine, acts: &[i32], first: i32) -> Result<()> {
        let counts = |first| Vec::from_iter((first..).take(self.tiles));
        engine.write(&self.acts, acts)?;
        engine.write(&self.start, &counts(first))?;
        let failing = acts.iter().position(|act| [FAIL, PANIC].contains(act));
        match (engine.run(), failing.map(|tile| (tile, acts[tile]))) {
            (Ok(()), None) => assert_eq!(engine.read::<i32>(&self.end)?, counts(first + STEPS)),
            (Err(Error::VertexFailed { tile, .. }), Some((lowest, FAIL)))
            | (Err(Error::VertexPanicked { tile, .. }), Some((lowest, PANIC))) => {
                assert_eq!(tile, lowest);
            }
            other => panic!("{other:?}"),
        }
        Ok(())
    }
}

fn count(vertex: &Vertex<'_>, inner: Option<&Counter>) -> Result<(), CodeletError> {
    let (count, scratch) = (&mut vertex.write::<i32>(1)?[0], vertex.scratch::<i32>()?);
    // Any other vertex that was given this scratch meanwhile would spoil the count.
    scratch.fill(*count);
    match (vertex.read::<i32>(0)?[0], inner) {
        (FAIL, _) => return Err("no good".into()),
        (PANIC, _) => resume_unwind(Box::new("no good")),
        (DAWDLE, _) => thread::sleep(Duration::from_micros(400)),
        (NEST, Some(inner)) => {
            let mut engine = Engine::with_threads(&inner.executable, 2 + *count as usize % 3)?;
            inner.check(&mut engine, &vec![PLAIN; inner.tiles], -*count)?;
        }
        _ if *count % 8 == 0 => thread::yield_now(),
        _ => {}
    }
    *count = std::hint::black_box(scratch)[0] + 1;
    Ok(())
}

/// Runs at random, and now and then drops its engine while others keep the pool busy.
fn caller(counters: &[Counter], mut rng: Rng) -> Result<()> {
    for _ in 0..3 {
        let counter = rng.pick(counters);
        let mut engine = Engine::with_threads(&counter.executable, rng.pick(&THREADS))?;
        for _ in 0..rng.within(0..=12) {
            let mut acts = vec![PLAIN; counter.tiles];
            for _ in 0..rng.below(3) {
                acts[rng.below(counter.tiles)] = rng.pick(&[FAIL, PANIC, DAWDLE, NEST, NEST]);
            }
            counter.check(&mut engine, &acts, rng.below(1 << 20) as i32)?;
        }
    }
    Ok(())
}

#[test]
fn callers_that_overlap_fail_nest_and_leave_get_their_own_results() -> Result<()> {
    let inner = Counter::new(5, None)?;
    let counters = [1, 2, 3, 17, 64, 250].map(|tiles| Counter::new(tiles, Some(inner.clone())));
    let counters = counters.into_iter().collect::<Result<Vec<_>>>()?;
    cases(8, |rng| {
        thread::scope(|scope| {
            let counters = &counters;
            let start = |rng: Rng| scope.spawn(move || caller(counters, rng));
            let callers = Vec::from_iter((0..rng.within(1..=6)).map(|_| start(rng.fork())));
            callers.into_iter().try_for_each(|caller| caller.join().unwrap())
        })
    });
    Ok(())
}

/// Runs this test again where only it can see some made-up files of either version of cgroups.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs two cores, and leave to make user and mount namespaces"]
fn a_cgroup_quota_sets_the_default_number_of_threads() -> Result<()> {
    const NAME: &str = "stress::a_cgroup_quota_sets_the_default_number_of_threads";
    const SCRIPT: &str = r#"
        mount -t tmpfs none /sys/fs/cgroup
        v1=/sys/fs/cgroup/cpu$(sed -En 's/^[0-9]+:(.*,)?cpu(,.*)?://p' /proc/self/cgroup)
        v2=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
        mkdir -p "$v1" "$v2"
        echo "$QUOTA" > "$v1/cpu.cfs_quota_us"
        echo 100000 > "$v1/cpu.cfs_period_us"
        touch "$v2/cgroup.controllers"
        echo "$QUOTA 100000" > "$v2/cpu.max"
        exec "$0" --ignored --exact --nocapture "$1""#;

    if std::env::var_os("QUOTA").is_some() {
        let executable = Graph::new(Target::host()).compile(Sequence::new())?;
        println!("<{} threads>", Engine::new(&executable)?.threads());
        return Ok(());
    }
    for (quota, threads) in [(50_000, 1), (100_000, 1), (150_000, 1), (200_000, 2)] {
        let mut child = std::process::Command::new("unshare");
        child.args(["--map-root-user", "--mount", "sh", "-ec", SCRIPT]);
        child.arg(std::env::current_exe().unwrap()).arg(NAME).env("QUOTA", quota.to_string());
        let output = child.output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(printed.contains(&format!("<{threads} threads>")), "{quota}: {output:?}");
    }
    Ok(())
}
