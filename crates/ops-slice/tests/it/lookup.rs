use ops_slice::{
    EmbeddingOptions, EmbeddingPlan, OutOfRange, Scalar, SliceOptions, Update, create_sliceable,
    multi_slice, multi_slice_into, multi_slice_into_with, multi_slice_with, multi_update,
    multi_update_add, multi_update_with,
};
use tilegraph::{DType, Target, Tensor};

use crate::support::{Case, Outcome, Rule, flat, for_cases, indices};

const UPDATES: [Update; 5] = [Update::Replace, Update::Add, Update::Mul, Update::Max, Update::Min];

/// Where a position of the slices lies in the table.
#[derive(Clone, Copy)]
enum Place {
    At(usize),
    Missing,
    Dead,
}

struct Problem {
    rule: Rule,
    options: SliceOptions,
    table: Tensor,
    values: Vec<f64>,
    indices: Tensor,
    dim: usize,
    shape: Vec<usize>,
    places: Vec<Place>,
    /// An extent that the slices must be given, as a dimension and a count.
    slices_extent: Option<(usize, Tensor)>,
}

fn problem(case: &mut Case, dtype: DType, may_limit_slices: bool) -> Outcome<Problem> {
    let ranks = [case.below(3), case.below(3) / 2, case.below(3), case.below(3)];
    let [mut groups, mut before, mut lookups, mut after] = ranks.map(|rank| case.shape(rank));
    let mut rows = case.pick(&[1, 2, 6, 12, 45]);
    if case.below(12) == 0 {
        // Enough for the host to divide, and for several batches.
        (groups, before, lookups, after, rows) = (vec![], vec![], vec![3, 230], vec![2, 32], 90);
    } else if [&groups[..], &before, &lookups, &after].concat().iter().product::<usize>() > 600 {
        (before, after) = (vec![], vec![3]);
        groups.truncate(1);
    }
    let mut rule = case.rule();
    if case.below(30) == 0 {
        (rows, rule.policy) = (0, OutOfRange::Zero);
    }
    let (g, dim) = (groups.len(), groups.len() + before.len());
    let table_shape = [&groups[..], &before, &[rows], &after].concat();
    let (index_shape, shape) =
        ([&groups[..], &lookups].concat(), [&groups[..], &before, &lookups, &after].concat());

    let mut options = rule.options().group_dims(g);
    let (mut table, values) = case.data(dtype, &table_shape)?;
    let [group_count, lookup_count, columns] = [&groups, &lookups, &[&before[..], &after].concat()]
        .map(|dims| dims.iter().product::<usize>());
    match case.below(4) {
        0 => {
            let dims = Vec::from_iter((0..g).chain([dim]));
            table = create_sliceable(&mut case.graph, dtype, &table_shape, &dims, 1, "table")?;
        }
        1 | 2 => {
            let proportion = case.pick(&[0.6, 0.6, 0.001, 0.0002]);
            let planning = EmbeddingOptions::new().groups(group_count).skewed(case.flip());
            let planning = planning.memory_proportion(proportion);
            let (planned_lookups, tiles) =
                (case.pick(&[lookup_count, 500]), case.graph.tiles().min(40));
            let graph = &case.graph.on_tiles(0..tiles)?;
            let plan =
                EmbeddingPlan::new(graph, dtype, [rows, columns], planned_lookups, &planning)?;
            options = options.plan(&plan);
        }
        _ => {}
    }
    case.set(&table, &values)?;

    let mut list: Vec<i64> = indices(&index_shape).map(|_| case.index(rows, rule)).collect();
    let (mut live, mut extent, mut slices_extent) = (vec![true; list.len()], None, None);
    if !index_shape.is_empty() && case.below(3) == 0 {
        let along = case.below(index_shape.len());
        let on_slices = may_limit_slices && case.flip();
        let count_shape = &index_shape[..if on_slices { 0 } else { case.below(along + 1) }];
        let counts: Vec<i64> =
            indices(count_shape).map(|_| case.below(index_shape[along] + 1) as i64).collect();
        for (at, index) in indices(&index_shape).enumerate() {
            live[at] = (index[along] as i64) < counts[flat(count_shape, &index)];
            // A dead index is never looked at.
            list[at] += if live[at] || shape.contains(&0) { 0 } else { 1000 };
        }
        let counts = case.integers(count_shape, &counts)?;
        match on_slices {
            true => {
                slices_extent = Some((along + if along < g { 0 } else { before.len() }, counts))
            }
            false => extent = Some((along, counts)),
        }
    }
    let mut index_tensor = case.integers(&index_shape, &list)?;
    if let Some((along, counts)) = extent {
        index_tensor = index_tensor.with_extent(along, &counts)?;
    }
    let place = |index: Vec<usize>| {
        let at = flat(&index_shape, &[&index[..g], &index[dim..dim + lookups.len()]].concat());
        match rule.position(list[at], rows) {
            _ if !live[at] => Place::Dead,
            Some(row) => Place::At(flat(
                &table_shape,
                &[&index[..dim], &[row], &index[dim + lookups.len()..]].concat(),
            )),
            None => Place::Missing,
        }
    };
    let places = indices(&shape).map(place).collect();
    Ok(Problem {
        rule,
        options,
        table,
        values,
        indices: index_tensor,
        dim,
        shape,
        places,
        slices_extent,
    })
}

impl Problem {
    fn limited(&self, slices: &Tensor) -> Outcome<Tensor> {
        let Some((dim, count)) = &self.slices_extent else { return Ok(slices.clone()) };
        Ok(slices.with_extent(*dim, count)?)
    }
}

#[test]
fn a_multi_slice_takes_the_listed_rows() {
    for_cases(240, |case| {
        let dtype = case.dtype();
        let p = problem(case, dtype, false)?;
        let (copy, old) = case.data(dtype, &p.shape)?;
        let Case { graph, program, .. } = &mut *case;
        let slices =
            multi_slice_with(graph, &p.table, &p.indices, p.dim, &p.options, program, "s")?;
        // The copy leaves alone what the result's extents call dead.
        program.add(tilegraph::Program::copy(&slices, &copy)?);
        assert_eq!(slices.shape(), p.shape);
        let expected = p.places.iter().zip(old).map(|(place, old)| match *place {
            Place::At(at) => p.values[at],
            Place::Missing => 0.0,
            Place::Dead => old,
        });
        assert_eq!(case.run(&copy)?, Vec::from_iter(expected));
        Ok(())
    });
}

#[test]
fn a_given_output_keeps_its_dead_and_skipped_rows() {
    for_cases(180, |case| {
        let dtype = case.dtype();
        let p = problem(case, dtype, true)?;
        let (output, old) = case.data(dtype, &p.shape)?;
        let (Case { graph, program, .. }, live) = (&mut *case, p.limited(&output)?);
        multi_slice_into_with(graph, &p.table, &p.indices, p.dim, &live, &p.options, program, "s")?;
        let expected = p.places.iter().zip(old).map(|(place, old)| match *place {
            Place::At(at) => p.values[at],
            Place::Missing if p.rule.policy != OutOfRange::Skip => 0.0,
            _ => old,
        });
        assert_eq!(case.run(&output)?, Vec::from_iter(expected));
        Ok(())
    });
}

#[test]
fn a_multi_update_applies_every_slice() {
    for_cases(360, |case| {
        let update = case.pick(&UPDATES);
        // Types in which nothing wraps, and whose accumulators are exact.
        let dtype = match update {
            Update::Add | Update::Mul => {
                case.pick(&[DType::F16, DType::BF16, DType::F32, DType::F64, DType::I32])
            }
            _ => case.dtype(),
        };
        let mut p = problem(case, dtype, true)?;
        let mut new = case.values(p.places.len());
        for value in &mut new {
            match update {
                Update::Mul => *value = if *value == 1.0 { 0.0 } else { case.pick(&[1.0, -1.0]) },
                // Sums stay below 256, so no pass of a plan has anything to round.
                Update::Add => *value = case.pick(&[-1.0, 0.0, 1.0]),
                _ => {}
            }
        }
        let slices = p.limited(&case.holding(dtype, &p.shape, &new)?)?;
        let (scale, options) = match case.below(3) {
            0 => (1.0, p.options),
            1 => (-2.0, p.options.scale(-2)),
            _ => (2.0, p.options.scale(&case.holding(dtype, &[1], &[2.0])?)),
        };
        let Case { graph, program, .. } = &mut *case;
        multi_update_with(
            graph,
            &p.table,
            &slices,
            &p.indices,
            p.dim,
            &options.clone().update(update),
            program,
            "u",
        )?;
        for (place, new) in p.places.iter().zip(new) {
            let Place::At(at) = *place else { continue };
            p.values[at] = match update {
                Update::Add => p.values[at] + scale * new,
                Update::Mul => p.values[at] * new,
                Update::Max => p.values[at].max(new),
                Update::Min => p.values[at].min(new),
                _ => new,
            };
        }
        assert_eq!(case.run(&p.table)?, p.values, "{update:?}");
        Ok(())
    });
}

#[test]
fn halves_accumulate_in_f32() -> Outcome {
    for (target, planned) in
        [(Target::host(), false), (Target::mk2(), false), (Target::mk2(), true)]
    {
        let mut case = Case::on(target, 1);
        let table = case.holding(DType::F16, &[2, 1], &[2048.0, 1.0])?;
        let slices = case.holding(DType::F16, &[2000, 1], &[1.0; 2000])?;
        let indices = case.integers(&[2000], &[0, 1].repeat(1000))?;
        let (Case { graph, program, .. }, mut options) =
            (&mut case, SliceOptions::new().scale(0.1f32));
        if planned {
            let plan =
                EmbeddingPlan::new(graph, DType::F16, [2, 1], 2000, &EmbeddingOptions::new())?;
            assert!(plan.to_string().contains("partial tables"));
            options = options.plan(&plan);
        }
        multi_update_with(
            graph,
            &table,
            &slices,
            &indices,
            0,
            &options.clone().update(Update::Add),
            program,
            "u",
        )?;
        assert_eq!(case.run(&table)?, [2148.0, 101.0]);
    }
    Ok(())
}

#[test]
fn the_mapping_of_an_unplanned_table_changes_no_bit() -> Outcome {
    let results = (0..6).map(|seed| {
        let mut case = Case::on(Target::mk2().with_tiles_per_chip(32)?, seed);
        let inexact =
            |len| Vec::from_iter((0..len).map(|i| Scalar::from(f64::from(i).sin()).to_f64()));
        let mut table = case.holding(DType::F32, &[12, 24], &inexact(288))?;
        if seed == 0 {
            table = create_sliceable(&mut case.graph, DType::F32, [12, 24], [0], 1, "table")?;
            case.set(&table, &inexact(288))?;
        }
        let slices = case.holding(DType::F32, &[300, 24], &inexact(7200))?;
        let indices = case.integers(&[300], &Vec::from_iter((0..300).map(|i| i * i % 12)))?;
        multi_update_add(
            &mut case.graph,
            &table,
            &slices,
            &indices,
            0,
            0.3,
            &mut case.program,
            "u",
        )?;
        case.run(&table)
    });
    let results = results.collect::<Outcome<Vec<_>>>()?;
    assert!(results.iter().all(|result| *result == results[0]));
    Ok(())
}

#[test]
fn operands_that_overlap_are_read_first() -> Outcome {
    let mut case = Case::on(Target::host(), 0);
    let table = case.holding(DType::I32, &[4], &[2.0, 3.0, 1.0, 0.0])?;
    let Case { graph, program, .. } = &mut case;
    multi_slice_into(graph, &table, &table, 0, &table, program, "gives 1 0 3 2")?;
    multi_update(graph, &table, &table.reverse(0)?, &table, 0, program, "gives 3 2 1 0")?;
    multi_update_add(graph, &table, &table, &table, 0, &table.index(0, 0)?, program, "add")?;
    assert_eq!(case.run(&table)?, [3.0, 5.0, 7.0, 9.0]);
    Ok(())
}

#[test]
fn a_virtual_graph_keeps_the_work_on_its_tiles() -> Outcome {
    let mut case = Case::on(Target::mk2(), 0);
    let (table, values) = case.data(DType::F32, &[60, 12])?;
    let indices = case.integers(&[2], &[59, 0])?;
    let slices = multi_slice(
        &mut *case.graph.on_tiles(100..108)?,
        &table,
        &indices,
        0,
        &mut case.program,
        "s",
    )?;
    assert!(case.graph.tile_mapping(&slices)?.used_tiles().all(|tile| (100..108).contains(&tile)));
    assert_eq!(case.run(&slices)?, [&values[708..], &values[..12]].concat());
    Ok(())
}
