//! What the device model counts for slices and updates.

use ops_slice::{
    EmbeddingOptions, EmbeddingPlan, SliceOptions, Update, create_sliceable, dynamic_slice,
    multi_slice, multi_slice_with, multi_update_with,
};
use tilegraph::{DType, Graph, Sequence, Target};

use crate::support::Outcome;

#[test]
fn a_plan_foretells_its_profile() -> Outcome {
    let (usual, mut misses) = (EmbeddingOptions::new(), Vec::new());
    for (tiles, shape, lookups, options) in [
        (1472, [1000, 200], 21_600, usual.clone()),
        (1472, [100_000, 200], 1440, usual.clone()),
        (64, [1501, 8], 10, usual.clone()),
        (64, [30_000, 128], 512, usual.clone()),
        (64, [500, 64], 100, usual.clone().groups(26)),
        (32, [10_000, 64], 4000, usual.clone().memory_proportion(0.05)),
    ] {
        let (graph, mut steps) =
            (&mut Graph::new(Target::mk2().with_tiles_per_chip(tiles)?), Sequence::new());
        let plan = EmbeddingPlan::new(graph, DType::F16, shape, lookups, &options)?;
        let (table, rows) =
            (plan.create_table(graph, "table")?, plan.create_slices(graph, "rows")?);
        let (at, dim) = (plan.create_indices(graph, DType::U32, "at")?, table.rank() - 2);
        let options = SliceOptions::new().plan(&plan).group_dims(dim);
        multi_slice_with(graph, &table, &at, dim, &options, &mut steps, "slice")?;
        multi_update_with(
            graph,
            &table,
            &rows,
            &at,
            dim,
            &options.clone().update(Update::Add),
            &mut steps,
            "add",
        )?;

        let counted = graph.compile(steps)?.profile().cycles();
        if plan.cycles().abs_diff(counted.total()) > counted.total() / 50 {
            misses.push(format!("{plan}\nbut {counted:?}"));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n\n"));
    Ok(())
}

#[test]
fn slicing_a_sliceable_tensor_exchanges_only_the_indices() -> Outcome {
    for lookups in [1, 20] {
        let (graph, mut steps) = (&mut Graph::new(Target::mk2()), Sequence::new());
        let table = create_sliceable(graph, DType::F32, [1000, 64], [0], 4, "table")?;
        let indices = graph.add_mapped_variable(DType::U32, [lookups], "indices")?;
        match lookups {
            1 => dynamic_slice(graph, &table, &indices, [0], [7], &mut steps, "window")?,
            _ => multi_slice(graph, &table, &indices, 0, &mut steps, "rows")?,
        };
        // The table is on 16 tiles, of which the first holds the indices.
        assert_eq!(graph.compile(steps)?.profile().exchange_bytes(), 15 * 4 * lookups as u64);
    }
    Ok(())
}
