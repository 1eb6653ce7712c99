//! Small programs whose every figure is worked out in the test.

use tilegraph::profile::{Cycles, Memory, StepKind, Tally};
use tilegraph::{
    CompileOptions, DType, Engine, Function, Graph, Profile, Program, Target, Tensor, TileMapping,
};

use super::{START, copy, machine, on_tile, sequence, work};

fn profile(graph: &Graph, program: Program) -> Profile {
    let options = CompileOptions::new().allow_out_of_memory(true);
    graph.compile_with(program, &options).unwrap().profile().clone()
}

fn pairs(tally: &Tally) -> Vec<(usize, u64)> {
    tally.iter().collect()
}

/// Sync, exchange, copy, compute and host.
fn cycles(cycles: Cycles) -> Vec<u64> {
    assert_eq!(cycles.dram, 0);
    cycles.kinds().take(5).map(|kind| kind.1).collect()
}

/// Always live, temporaries, buffers, vertex state, code and reserved.
fn bytes(memory: Memory) -> Vec<u64> {
    memory.kinds().map(|kind| kind.1).collect()
}

#[test]
fn one_send_feeds_many_tiles_and_each_receives_once() {
    let mut graph = machine(1, 4);
    let x = on_tile(&mut graph, 0, [100], "x");
    let [a, b, c, d] = [1, 1, 2, 3].map(|tile| on_tile(&mut graph, tile, [10], "y"));
    let (front, middle) = (x.slice(0, 0..50).unwrap(), x.slice(0, 40..60).unwrap());
    // The last vertex is on tile 2, and its output on tile 3.
    let vertices = [(1, &front, &a), (1, &middle, &b), (2, &front, &c), (2, &front, &d)];
    let profile = profile(&graph, work(&graph, "work", 1000, &vertices));

    let step = &profile.steps()[0];
    assert_eq!(pairs(&step.inputs.sent), [(0, 240)]);
    assert_eq!(pairs(&step.inputs.received), [(1, 240), (2, 200)]);
    assert_eq!(pairs(&step.outputs.sent), [(2, 40)]);
    assert_eq!(pairs(&step.outputs.received), [(3, 40)]);
    assert_eq!(cycles(profile.cycles()), [2 * 125, 2 * START + 240 / 4 + 40 / 4, 0, 2 * 1000, 0]);
    assert_eq!(profile.exchange_bytes(), 480);

    // A vertex has a word for its codelet and two for each field.
    let (state, code) = (2 * 5 * 4, 512 + 16);
    let tiles: Vec<_> = profile.tiles().iter().map(|peak| bytes(peak.memory)).collect();
    assert_eq!(tiles[0], [400, 0, 0, 0, 64, 256]);
    assert_eq!(tiles[1], [0, 80, 240, state, code + 64, 256]);
    assert_eq!(tiles[2], [0, 40, 200 + 40, state, code + 2 * 64, 256]);
    assert_eq!(tiles[3], [0, 40, 0, 0, 64, 256]);
}

#[test]
fn a_copy_is_exchange_or_local_and_never_compute() {
    let mut graph = machine(1, 2);
    let x = on_tile(&mut graph, 0, [20, 50], "x");
    let (near, far) =
        (on_tile(&mut graph, 0, [20, 50], "near"), on_tile(&mut graph, 1, [20, 50], "far"));
    let cost = |from: &Tensor, to| cycles(profile(&graph, copy(from, to)).cycles());
    assert_eq!(cost(&x, &far), [125, START + 4000 / 4, 0, 0, 0]);
    assert_eq!(cost(&x, &near), [0, 0, 288 + 4000 / 8, 0, 0]);
    // A transposition moves one element at a time.
    assert_eq!(cost(&x.transpose().unwrap(), &near), [0, 0, 288 + 4000 / 4, 0, 0]);
    // One row arrives, and fills the other nineteen on the tile.
    let rows = x.index(0, 0).unwrap().broadcast_to([20, 50]).unwrap();
    assert_eq!(cost(&rows, &far), [125, START + 200 / 4, 288 + 3800 / 8, 0, 0]);
    assert_eq!(bytes(profile(&graph, copy(&x, &far)).tiles()[1].memory), [0, 4000, 0, 0, 64, 256]);
}

#[test]
fn a_gathered_field_costs_a_local_copy_and_a_buffer() {
    let mut graph = machine(1, 1);
    let (x, y) = (on_tile(&mut graph, 0, [8, 8], "x"), on_tile(&mut graph, 0, [1], "y"));
    let profile = profile(&graph, work(&graph, "work", 7, &[(0, &x.transpose().unwrap(), &y)]));
    assert_eq!(cycles(profile.cycles()), [0, 0, 288 + 256 / 4, 7, 0]);
    assert_eq!(bytes(profile.max_tile_memory()), [256, 4, 256, 20, 2 * 512 + 16, 256]);
}

#[test]
fn links_carry_an_element_once_to_each_chip_that_needs_it() {
    let mut graph = machine(3, 100);
    let x = graph.add_variable(DType::F32, [100_000], "x").unwrap();
    let shares = (0..100).map(|tile| (tile, tile * 1000..(tile + 1) * 1000));
    graph.set_tile_mapping(&x, &TileMapping::from_intervals(100_000, shares).unwrap()).unwrap();
    let copies = [1, 2].map(|chip| graph.clone_to_chip(&x, chip, Default::default(), "y").unwrap());
    let both = Tensor::concat(&copies, 0).unwrap();
    let profile = profile(&graph, copy(&x.repeat(0, 2).unwrap(), &both));

    let exchange = &profile.steps()[0].inputs;
    assert_eq!((exchange.sent.max(), exchange.received.total()), (4000, 800_000));
    assert_eq!(pairs(&exchange.link_sent), [(0, 800_000)]);
    assert_eq!(pairs(&exchange.link_received), [(1, 400_000), (2, 400_000)]);
    // 800 kB at 160 GB/s is 5 us, or 6650 cycles at 1.33 GHz; a tile needs only 1000.
    assert_eq!(cycles(profile.cycles()), [125 + 600, START + 6650, 0, 0, 0]);
    let planned = graph.target().exchange_cycles_between_chips(4000, 4000, 800_000);
    assert_eq!((profile.cycles().total(), profile.link_bytes()), (planned, 800_000));
}

#[test]
fn repeats_multiply_and_a_branch_counts_its_dearest_case() {
    let mut graph = machine(1, 2);
    let (x, y) = (on_tile(&mut graph, 0, [1], "x"), on_tile(&mut graph, 0, [1], "y"));
    let flag = graph.add_mapped_variable(DType::I32, [], "flag").unwrap();
    let costing = |cycles| work(&graph, "work", cycles, &[(0, &x, &y)]);
    let branch = Program::if_else(&flag, costing(30), Program::repeat(2, costing(10))).unwrap();
    let looping = Program::repeat_while(costing(200), &flag, costing(4000)).unwrap();
    let never = Program::repeat(0, costing(50_000));
    let profile = profile(&graph, sequence([Program::repeat(5, branch), looping, never]));

    // Tile 1 gets the flag's 4 bytes before each of the six tests.
    assert_eq!(cycles(profile.cycles()), [6 * 125, 6 * (START + 1), 0, 5 * 30 + 200 + 4000, 0]);
    let timeline: Vec<_> = profile.events().iter().map(|e| (e.start, e.executions)).collect();
    let test = 125 + START + 1;
    let after = 5 * (test + 30);
    assert_eq!(timeline[..3], [(0, 5), (test, 0), (test, 5)]);
    assert_eq!(timeline[3..], [(after, 1), (after + 200, 1), (after + 200 + test, 1)]);
    let of_steps: u64 = profile.steps().iter().map(|step| step.total_cycles()).sum();
    assert_eq!(of_steps, profile.cycles().total());
}

#[test]
fn code_counts_once_however_often_it_is_called() {
    let mut graph = machine(1, 2);
    let (x, y) = (on_tile(&mut graph, 0, [4], "x"), on_tile(&mut graph, 1, [4], "y"));
    let body = || work(&graph, "body", 10, &[(1, &x, &y)]);
    let function = Function::new("f", body());
    let called = profile(&graph, sequence((0..10).map(|_| Program::call(&function))));
    let inlined = profile(&graph, sequence((0..10).map(|_| body())));
    assert_eq!(called.cycles(), inlined.cycles());
    assert_eq!(bytes(called.tiles()[1].memory), [0, 16, 16, 20, 512 + 16 + 64, 256]);
    assert_eq!(bytes(inlined.tiles()[1].memory), [0, 16, 16, 200, 512 + 10 * (16 + 64), 256]);
}

#[test]
fn temporaries_share_a_tile_whatever_the_hosts_arena_does() {
    let mut graph = machine(1, 1);
    let chain = [10, 20, 30, 5].map(|len| on_tile(&mut graph, 0, [len], "link"));
    on_tile(&mut graph, 0, [1000], "unused");
    let program = sequence(chain.windows(2).map(|p| work(&graph, "work", 1, &[(0, &p[0], &p[1])])));
    for reuse in [true, false] {
        let options = CompileOptions::new().reuse_memory(reuse);
        let executable = graph.compile_with(program.clone(), &options).unwrap();
        let (events, peak) = (executable.profile().events(), &executable.profile().tiles()[0]);
        let live: Vec<_> = events.iter().map(|event| event.memory.temporaries).collect();
        assert_eq!(live, [80, 80 + 120, 120 + 20]);
        assert_eq!(
            (peak.memory.always_live, peak.memory.temporaries, peak.event),
            (40, 200, Some(1))
        );
    }
}

#[test]
fn a_stream_is_held_back_by_its_tile_or_by_the_hosts_link() {
    let mut graph = machine(1, 100);
    let spread = graph.add_mapped_variable(DType::F32, [8000], "spread").unwrap();
    let lumped = on_tile(&mut graph, 0, [8000], "lumped");
    let stream = graph.add_input_stream(DType::F32, 8000, "batch").unwrap();
    let cost =
        |to| cycles(profile(&graph, Program::copy_from_stream(&stream, to).unwrap()).cycles());
    // 32 kB at 32 GB/s is 1 us.
    assert_eq!(cost(&spread), [725, 0, 0, 0, 1330]);
    assert_eq!(cost(&lumped), [725, 0, 0, 0, 32_000 / 4]);
}

#[test]
fn extents_count_at_capacity() {
    let mut graph = machine(1, 2);
    let (x, y) = (on_tile(&mut graph, 0, [10, 10], "x"), on_tile(&mut graph, 1, [10, 10], "y"));
    let rows = graph.add_constant([], &[3u32], "rows").unwrap();
    let profile = profile(&graph, copy(&x.with_extent(0, &rows).unwrap(), &y));
    assert_eq!(profile.exchange_bytes(), 400 + 4);
    assert!(profile.to_string().contains("extents count at full capacity"));
}

#[test]
fn a_vast_transposition_is_counted_symbolically() {
    let mut graph = Graph::new(Target::mk2());
    let side = 1472 * 100;
    let x = graph.add_mapped_variable(DType::F32, [side, side], "x").unwrap();
    let y = graph.add_mapped_variable(DType::F32, [side, side], "y").unwrap();
    let profile = profile(&graph, copy(&x.transpose().unwrap(), &y));
    // Each tile has 100 rows, and keeps only its square on the diagonal.
    let (each, step) = (4 * 100 * (side as u64 - 100), &profile.steps()[0]);
    assert!(step.inputs.sent.iter().eq((0..1472).map(|tile| (tile, each))));
    assert_eq!(step.inputs.received, step.inputs.sent);
    assert_eq!(graph.enumerated_runs(), 0);
}

#[test]
fn counts_saturate() {
    let mut graph = machine(1, 2);
    let (x, y) = (on_tile(&mut graph, 0, [1], "x"), on_tile(&mut graph, 1, [1], "y"));
    let step = work(&graph, "forever", u64::MAX, &[(1, &x, &y)]);
    let profile = profile(&graph, Program::repeat(usize::MAX, Program::repeat(usize::MAX, step)));
    assert_eq!((profile.cycles().total(), profile.exchange_bytes()), (u64::MAX, u64::MAX));
    assert!(profile.to_string().contains("18,446,744,073,709,551,615"));
}

#[test]
fn timing_counts_what_really_ran() {
    let mut graph = Graph::new(Target::host());
    let [x, taken, skipped] =
        ["x", "taken", "skipped"].map(|name| on_tile(&mut graph, 0, [9], name));
    let flag = graph.add_constant([], &[1i32], "flag").unwrap();
    let branch = Program::if_else(&flag, Program::repeat(3, copy(&x, &taken)), copy(&x, &skipped));
    let executable = graph.compile(branch.unwrap()).unwrap();
    let mut engine = Engine::new(&executable).unwrap();
    engine.run().unwrap();
    assert_eq!(&engine.profile(), executable.profile());

    engine.set_timing(true);
    (0..2).for_each(|_| engine.run().unwrap());
    let timed = engine.profile();
    let copies = timed.steps().iter().filter(|step| step.kind == StepKind::Copy);
    let ran: Vec<_> = copies.map(|s| (&*s.name, s.measured.map(|m| m.executions))).collect();
    assert_eq!(ran, [("copy x to skipped", None), ("copy x to taken", Some(6))]);
    let (whole, part) = (timed.blocks()[0].measured.unwrap(), timed.steps()[1].measured.unwrap());
    assert!(whole.executions == 2 && whole.nanoseconds >= part.nanoseconds);
    assert!(timed.to_string().contains("this CPU"));
    assert_eq!(Profile::from_json(&timed.to_json()).unwrap(), timed);

    engine.set_timing(false);
    assert_eq!(&engine.profile(), executable.profile());
}
