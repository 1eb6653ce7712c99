//! What the planner chooses.

use ops_matmul::{MatMulOptions, MatMulPlan, matmul_with};
use tilegraph::{DType, Graph, PlanCache, Sequence, SimdLevel, Target};

/// A graph whose plans do not depend on this machine's cores.
fn for_two_threads(target: Target) -> Graph {
    let mut graph = Graph::new(target);
    graph.plan_for_threads(2);
    graph
}

fn plan(target: Target, [g, m, k, n]: [usize; 4], options: &MatMulOptions) -> MatMulPlan {
    MatMulPlan::new(&for_two_threads(target), DType::F16, [g, m, k], [g, k, n], options).unwrap()
}

#[test]
fn plans_print() {
    let (host, default) = (Target::host().with_simd(SimdLevel::PORTABLE), MatMulOptions::new());
    let plans = [
        plan(host.clone(), [1, 2048, 1024, 3072], &default),
        plan(host.clone(), [1, 1, 4096, 4096], &default),
        plan(host, [1, 8, 8, 8], &default),
        plan(Target::mk2(), [1, 2048, 1024, 3072], &default),
        plan(Target::mk2(), [1, 2048, 1024, 3072], &MatMulOptions::new().partials_type(DType::F16)),
        plan(Target::mk2(), [1, 2048, 1024, 3072], &MatMulOptions::new().memory_proportion(0.1)),
        plan(Target::mk2(), [32, 512, 64, 512], &default),
        plan(Target::mk1(), [1, 16, 100_000, 16], &default),
    ];
    insta::assert_snapshot!(plans.map(|plan| plan.to_string()).join("\n\n"));
}

#[test]
fn less_memory_costs_steps_and_cycles() {
    let with = |share| {
        plan(Target::mk2(), [1, 2048, 1024, 3072], &MatMulOptions::new().memory_proportion(share))
    };
    let plans = [1.0, 0.3, 0.1, 0.03].map(|share| (share, with(share)));
    for (share, plan) in &plans {
        assert!(plan.temporary_bytes() as f64 <= share * 638_976.0, "{plan}");
        assert!(with(0.0).temporary_bytes() <= plan.temporary_bytes());
    }
    assert!(plans.is_sorted_by_key(|(_, plan)| plan.cycles()));
    assert!(plans[0].1.steps() == 1 && plans[3].1.steps() > 1);
}

#[test]
fn a_cache_changes_no_plan() {
    let cache = PlanCache::new();
    for target in [Target::host(), Target::mk1(), Target::mk2(), Target::mk1()] {
        let cached = plan(target.clone(), [2, 300, 500, 700], &MatMulOptions::new().cache(&cache));
        assert_eq!(cached, plan(target, [2, 300, 500, 700], &MatMulOptions::new()));
    }
    assert_eq!(cache.len(), 3);
}

#[test]
fn a_virtual_graph_keeps_everything_on_its_tiles_and_spreads_it_there() {
    let mut graph = Graph::new(Target::mk2().with_chips(2).unwrap());
    let tensors = {
        let (chip, options) = (&mut *graph.on_chip(1).unwrap(), MatMulOptions::new());
        let plan = MatMulPlan::new(chip, DType::F16, [509, 1021], [1021, 2039], &options).unwrap();
        let (lhs, rhs) =
            (plan.create_lhs(chip, "lhs").unwrap(), plan.create_rhs(chip, "rhs").unwrap());
        let out = matmul_with(chip, &lhs, &rhs, &options, &mut Sequence::new(), "out").unwrap();
        [lhs, rhs, out]
    };
    for tensor in tensors {
        let mapping = graph.tile_mapping(&tensor).unwrap();
        assert!(mapping.used_tiles().all(|tile| tile >= 1472));
        let fullest = mapping
            .used_tiles()
            .map(|tile| mapping.regions(tile).map(|r| r.len()).sum::<usize>())
            .max();
        assert!(fullest.unwrap() < 2 * tensor.len() / 1472, "{tensor} has {fullest:?} on a tile");
    }
    assert_eq!(graph.enumerated_runs(), 0);
}

#[test]
fn rows_with_an_extent_are_cut_finely_enough_for_a_few_to_be_shared() {
    let vertices = |ragged: bool| {
        let (mut graph, mut program) = (for_two_threads(Target::host()), Sequence::new());
        let x = graph.add_mapped_variable(DType::F32, [8192, 128], "x").unwrap();
        let w = graph.add_mapped_variable(DType::F32, [128, 128], "w").unwrap();
        let live = graph.add_constant([], &[100u32], "live").unwrap();
        let x = if ragged { x.with_extent(0, &live).unwrap() } else { x };
        matmul_with(&mut graph, &x, &w, &MatMulOptions::new(), &mut program, "y").unwrap();
        graph.compile(program).unwrap().vertices()
    };
    assert!(vertices(true) >= 2 * vertices(false));
}
