use ops_slice::{
    EmbeddingOptions, EmbeddingPlan, SliceOptions, Update, create_sliceable, dynamic_slice,
    multi_slice, multi_slice_with, multi_update_add, multi_update_with,
};
use tilegraph::{DType, Graph, Sequence, Target};

use crate::support::Outcome;

/// The two embeddings of Graphcore's benchmarks, and a narrow, a huge, a grouped and a cramped one.
fn plans(graph: &Graph) -> Outcome<Vec<EmbeddingPlan>> {
    let usual = EmbeddingOptions::new();
    let problems = [
        ([1000, 200], 21_600, usual.clone()),
        ([100_000, 200], 1440, usual.clone()),
        ([1501, 8], 10, usual.clone()),
        ([50_000_000, 4], 256, usual.clone()),
        ([500, 64], 100, usual.clone().groups(26)),
        ([100_000, 200], 20_000, usual.memory_proportion(0.1)),
    ];
    let plan =
        |(shape, lookups, options)| EmbeddingPlan::new(graph, DType::F16, shape, lookups, &options);
    Ok(problems.into_iter().map(plan).collect::<Result<_, _>>()?)
}

#[test]
fn plans_print() -> Outcome {
    let plans = plans(&Graph::new(Target::mk2()))?;
    insta::assert_snapshot!(
        Vec::from_iter(plans.iter().map(EmbeddingPlan::to_string)).join("\n\n")
    );
    Ok(())
}

#[test]
fn a_plan_spreads_its_table_and_costs_what_the_profile_shows() -> Outcome {
    for plan in &plans(&Graph::new(Target::mk2()))? {
        let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
        let (table, slices) =
            (plan.create_table(&mut graph, "table")?, plan.create_slices(&mut graph, "slices")?);
        let fullest =
            graph.tile_mapping(&table)?.iter().map(|(_, region)| region.len()).max().unwrap();
        assert!(fullest <= (2 * table.len().div_ceil(graph.tiles())).max(32), "{plan}");

        let (indices, dim) =
            (plan.create_indices(&mut graph, DType::U32, "indices")?, table.rank() - 2);
        let options = SliceOptions::new().plan(plan).group_dims(dim);
        multi_slice_with(&mut graph, &table, &indices, dim, &options, &mut program, "slice")?;
        multi_update_with(
            &mut graph,
            &table,
            &slices,
            &indices,
            dim,
            &options.clone().update(Update::Add),
            &mut program,
            "add",
        )?;
        let executable = graph.compile(program)?;
        let (listing, profile) = (executable.to_string(), executable.profile());
        let (counted, planned) = (profile.cycles().total(), plan.cycles());
        assert!(counted.abs_diff(planned) <= counted / 100, "{counted} cycles for {plan}");
        assert!(profile.overflow().is_none(), "{plan}");
        assert!(!listing.contains("gathered"), "{listing}");
        assert_eq!(graph.enumerated_runs(), 0, "{plan}");
    }
    Ok(())
}

#[test]
fn slicing_a_sliceable_tensor_exchanges_only_the_indices() -> Outcome {
    let (graph, program) = (&mut Graph::new(Target::mk2()), &mut Sequence::new());
    let table = create_sliceable(graph, DType::F32, [50, 200, 40], [0, 2], 2, "table")?;
    let indices = graph.add_mapped_variable(DType::U32, [2], "indices")?;
    dynamic_slice(graph, &table, &indices, [0, 2], [5, 7], program, "window")?;
    let rows = multi_slice(graph, &table, &indices, 0, program, "rows")?;
    multi_update_add(graph, &table, &rows, &indices, 0, 2, program, "add")?;
    // The 99 other tiles get two indices three times, and the scale once.
    assert_eq!(graph.compile(program.clone())?.profile().exchange_bytes(), 99 * (3 * 8 + 4));
    Ok(())
}
