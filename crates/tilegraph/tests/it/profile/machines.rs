//! Branches side by side, replicas, DRAM and labels, with every figure worked out.

use tilegraph::profile::{FindingKind, Label, Phase};
use tilegraph::{Collective, Engine, Error, Function, Graph, Profile, Program, Result};

use super::{START, copy, machine, on_tile, sequence, work};

fn profile(graph: &Graph, program: Program) -> Result<Profile> {
    let profile = graph.compile(program)?.profile().clone();
    assert_eq!(Profile::from_json(&profile.to_json())?, profile);
    Ok(profile)
}

/// A step of so many cycles on one tile, which holds its operands.
fn job(graph: &mut Graph, tile: usize, cycles: u64) -> Program {
    let [x, y] = ["x", "y"].map(|name| on_tile(graph, tile, [1], name));
    work(graph, "job", cycles, &[(tile, &x, &y)])
}

#[test]
fn branches_last_as_long_as_the_slowest_and_may_share_no_tile() -> Result<()> {
    let mut graph = machine(2, 1);
    let [short, long] = [(0, 100), (1, 9000)]
        .map(|(chip, cycles)| job(&mut graph.on_chip(chip).unwrap(), 0, cycles));
    let both = Program::parallel([Program::repeat(3, short.clone()), long.clone()]);
    let found = profile(&graph, sequence([both, short.clone()]))?;
    assert_eq!(found.cycles().total(), 9000 + 100);
    assert!(found.events().iter().map(|it| it.start).eq([0, 0, 9000]));
    assert_eq!(Vec::from_iter(found.layers().chips), [(0, 400), (1, 9000)]);
    assert!(found.findings().iter().map(|it| it.kind).eq([FindingKind::ChipImbalance]));

    // The second only reads from the first's tile.
    let (x, y) = (on_tile(&mut graph, 0, [1], "x"), on_tile(&mut graph, 1, [1], "y"));
    let reading = work(&graph, "reading", 1, &[(1, &x, &y)]);
    let error = graph.compile(Program::parallel([short, reading])).unwrap_err();
    assert!(matches!(error, Error::BranchesShareTile { .. }), "{error}");
    Ok(())
}

#[test]
fn a_ring_passes_a_share_in_each_round() -> Result<()> {
    let mut graph = machine(1, 1);
    let x = on_tile(&mut graph, 0, [4000], "x");
    let gather = Program::collective(Collective::AllGather, std::slice::from_ref(&x));
    assert_eq!(profile(&graph, gather.clone())?.cycles().total(), 0);

    graph.set_replicas(4)?;
    let (gathered, summed) = (
        profile(&graph, gather)?,
        profile(&graph, Program::collective(Collective::AllReduce, &[x]))?,
    );
    assert_eq!(gathered.cycles().total(), 3 * (125 + 600 + START + 4000 / 4));
    assert_eq!((gathered.link_bytes(), summed.link_bytes()), (3 * 4000, 6 * 4000));
    let whole = job(&mut graph, 0, 1000);
    assert_eq!(profile(&graph, Program::sharded(whole))?.cycles().total(), 250);
    Ok(())
}

#[test]
fn a_tensor_off_chip_keeps_its_values_and_takes_no_tile() -> Result<()> {
    let mut graph = machine(1, 1);
    let [x, stored, y] = ["x", "stored", "y"].map(|name| on_tile(&mut graph, 0, [5000], name));
    graph.keep_off_chip(&stored)?;
    let (input, output) = (graph.host_write(&x, "x")?, graph.host_read(&y, "y")?);
    let executable = graph.compile(sequence([copy(&x, &stored), copy(&stored, &y)]))?;
    let (profile, values) = (executable.profile(), Vec::from_iter((0..5000u16).map(f32::from)));
    assert_eq!((profile.max_tile_memory().always_live, profile.off_chip_bytes()), (40_000, 20_000));
    // 20,000 bytes at 5 GB/s and 1.33 GHz, each way.
    assert_eq!(profile.cycles().dram, 2 * 5320);

    let mut engine = Engine::new(&executable)?;
    engine.write(&input, &values)?;
    engine.run()?;
    assert_eq!(engine.read::<f32>(&output)?, values);
    let error = graph.compile(work(&graph, "work", 1, &[(0, &stored, &y)])).unwrap_err();
    assert!(matches!(error, Error::OffChipOperand { .. }), "{error}");
    Ok(())
}

#[test]
fn each_call_of_a_function_counts_for_its_own_layer() -> Result<()> {
    let mut graph = machine(1, 1);
    let body =
        Program::labelled(Label::new("a/inner", "Job", Phase::Forward), job(&mut graph, 0, 10));
    let call = Program::call(&Function::new("shared", body));
    let again = |it: &Label| Label::new("b", it.operator.clone(), Phase::Backward);
    let twice = Program::relabelled(again, Program::repeat(2, call.clone()));
    let found = profile(&graph, sequence([call, twice]))?;
    let layers = found.layers().parts.into_iter().map(|it| (it.name, it.phases));
    assert_eq!(
        Vec::from_iter(layers),
        [("a/inner".into(), [10, 0, 0, 0]), ("b".into(), [0, 0, 20, 0])]
    );
    assert_eq!((found.steps().len(), found.operators()[0].cycles()), (1, 30));
    Ok(())
}

#[test]
fn a_program_of_many_steps_is_counted_as_their_sum() -> Result<()> {
    // Enough steps and tiles for several threads.
    let mut graph = machine(1, 1472);
    let jobs = Vec::from_iter((0..200).map(|number| job(&mut graph, number % 2, number as u64)));
    let found = profile(&graph, sequence(jobs))?;
    assert!(found.steps().iter().map(|it| it.cycles.total()).eq(0..200));
    // One codelet, and 100 steps.
    assert_eq!(found.tiles()[1].memory.code, 512 + 100 * 16);
    Ok(())
}
