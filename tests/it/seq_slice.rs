//! PopLibs' `SeqSliceTest`: runs of rows out of a narrow table of halves.
//!
//! Upstream tries each pattern with a few of the settings, on up to four tiles. Here each meets
//! them all, and 1024 tiles too.

use ops_slice::{
    EmbeddingOptions, EmbeddingPlan, Result, SliceOptions, create_sliceable, sequence_slice_with,
};
use tilegraph::{DType, Engine, Graph, Sequence, Target, Tensor, f16};

const ROWS: usize = 1501;
const WIDTH: usize = 8;
const UNTOUCHED: f16 = f16::from_f32_const(-1.5);

const SCATTERED_TEN: &[u32] = &[2, 1, 3, 4, 80, 70, 60, 50, 40, 30];
const FIRST_TEN: &[u32] = &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9];

/// Lengths, source offsets and destination offsets.
const PATTERNS: [[&[u32]; 3]; 11] = [
    // An empty run in the middle, and sources that overlap.
    [
        &[3, 2, 1, 0, 1, 2, 3, 4, 2, 2],
        &[2, 0, 2, 1, 80, 70, 60, 50, 40, 30],
        &[20, 30, 40, 50, 60, 70, 80, 90, 25, 35],
    ],
    // Single rows, gathered and scattered.
    [&[1; 2], &[100, 0], &[0, 1]],
    [&[1; 2], &[0, 1], &[100, 0]],
    [&[1; 5], &[100, 0, 50, 48, 49], &[0, 1, 2, 3, 4]],
    [&[1; 5], &[0, 1, 2, 3, 4], &[100, 0, 50, 48, 49]],
    [&[1; 10], SCATTERED_TEN, FIRST_TEN],
    [&[1; 10], FIRST_TEN, SCATTERED_TEN],
    // Short runs, and long ones at odd offsets.
    [&[5, 4, 3, 2, 1], &[100, 90, 80, 70, 50], &[10, 20, 30, 40, 50]],
    [&[1, 2, 3, 4, 5], &[100, 90, 80, 70, 50], &[1, 2, 4, 7, 11]],
    [&[55, 44, 33, 22, 11], &[1000, 901, 800, 701, 500], &[100, 200, 301, 401, 501]],
    [&[11, 22, 33, 44, 55], &[100, 900, 800, 700, 500], &[100, 201, 402, 56, 111]],
];

fn table_on(tiles: usize, planned: bool, lookups: usize) -> Result<(Graph, Tensor)> {
    let mut graph = Graph::new(Target::mk2().with_tiles_per_chip(tiles)?);
    let table = match planned {
        true => EmbeddingPlan::new(
            &graph,
            DType::F16,
            [ROWS, WIDTH],
            lookups,
            &EmbeddingOptions::new(),
        )?
        .create_table(&mut graph, "table")?,
        false => create_sliceable(&mut graph, DType::F16, [ROWS, WIDTH], [0], 1, "table")?,
    };
    Ok((graph, table))
}

fn check(pattern: [&[u32]; 3], tiles: usize, planned: bool, zero_unused: bool) -> Result<()> {
    let entries = pattern[0].len();
    let runs = (0..entries).map(|entry| pattern.map(|list| list[entry] as usize));
    let rows = runs.clone().map(|[length, _, to]| to + length).max().unwrap_or(0);
    // Each element has bits of its own, and none is zero or negative.
    let values: Vec<f16> = (1..=ROWS * WIDTH).map(|i| f16::from_bits(i as u16)).collect();
    let mut expected = vec![if zero_unused { f16::ZERO } else { UNTOUCHED }; rows * WIDTH];
    for [length, from, to] in runs.map(|run| run.map(|rows| rows * WIDTH)) {
        expected[to..to + length].copy_from_slice(&values[from..from + length]);
    }

    let ((mut graph, table), mut program) = (table_on(tiles, planned, entries)?, Sequence::new());
    let slices = graph.clone_tensor(&table.slice(0, 0..rows)?, "slices")?;
    let [lengths, from, to] = pattern.map(|list| graph.add_constant([entries], list, "entries"));
    let options = SliceOptions::new().zero_unused(zero_unused);
    sequence_slice_with(
        &mut graph,
        &table,
        &slices,
        &lengths?,
        &from?,
        &to?,
        &options,
        &mut program,
        "slice",
    )?;
    graph.set_initial_value(&table, &values)?;
    graph.set_initial_value(&slices, &vec![UNTOUCHED; slices.len()])?;
    let result = graph.host_read(&slices, "slices")?;
    let mut engine = Engine::new(&graph.compile(program)?)?;
    engine.run()?;
    let case = format!("{pattern:?} on {tiles} tiles, planned {planned}, zeroing {zero_unused}");
    assert_eq!(engine.read::<f16>(&result)?, expected, "{case}");
    Ok(())
}

#[test]
fn every_pattern_is_copied_exactly() -> Result<()> {
    for pattern in PATTERNS {
        for tiles in [1, 2, 4, 1024] {
            for (planned, zero_unused) in
                [(false, false), (false, true), (true, false), (true, true)]
            {
                check(pattern, tiles, planned, zero_unused)?;
            }
        }
    }
    Ok(())
}

#[test]
fn only_a_plan_spreads_the_table_over_hundreds_of_tiles() -> Result<()> {
    let tiles_used = |planned, lookups| -> Result<usize> {
        let (graph, table) = table_on(1024, planned, lookups)?;
        Ok(graph.tile_mapping(&table)?.used_tiles().count())
    };
    for lookups in [2, 5, 10] {
        assert!(tiles_used(true, lookups)? >= 300);
        assert!(tiles_used(false, lookups)? <= WIDTH);
    }
    Ok(())
}
