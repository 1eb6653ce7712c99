use ops_slice::{OutOfRange, SliceOptions, sequence_slice, sequence_slice_with};
use tilegraph::{DType, Target};

use crate::support::{Case, Outcome, for_cases};

#[test]
fn runs_are_copied_in_order() {
    for_cases(400, |case| {
        let (dtype, rule, zero_unused) = (case.dtype(), case.rule(), case.flip());
        let (scale, rank) = (if case.below(25) == 0 { 24 } else { 1 }, case.below(3));
        let row = if scale > 1 { vec![6, 30] } else { case.shape(rank) };
        let [from_rows, to_rows] =
            [(); 2].map(|()| scale * case.pick(&[0, 1, 7, 8, 12, 24, 24, 36]));
        let columns: usize = row.iter().product();
        let (source, values) = case.data(dtype, &[&[from_rows], &row[..]].concat())?;
        let to_row = if case.flip() { vec![columns] } else { row };
        let (destination, mut expected) = case.data(dtype, &[&[to_rows], &to_row[..]].concat())?;
        if zero_unused {
            expected.fill(0.0);
        }

        let entries = case.below(6);
        let (live, mut lists) =
            (entries - case.below(4).min(entries) / 3, [vec![], vec![], vec![]]);
        for entry in 0..entries {
            let (from, to) = (case.index(from_rows, rule), case.index(to_rows, rule));
            let length = match rule.policy {
                OutOfRange::Error => {
                    case.below((from_rows - from as usize).min(to_rows - to as usize) + 1) as i64
                }
                _ => case.index(from_rows, rule),
            };
            lists.iter_mut().zip([length, from, to]).for_each(|(list, x)| list.push(x));
            let (from, to) = (rule.absolute(from, from_rows), rule.absolute(to, to_rows));
            let exists =
                |row: i64, rows: usize| usize::try_from(row).ok().filter(|&row| row < rows);
            let pairs = (0..length).map(|i| (exists(from + i, from_rows), exists(to + i, to_rows)));
            let whole = pairs.clone().all(|(from, to)| from.and(to).is_some());
            for pair in pairs.filter(|_| entry < live && (whole || rule.policy != OutOfRange::Skip))
            {
                match pair {
                    (Some(from), Some(to)) => expected[to * columns..][..columns]
                        .copy_from_slice(&values[from * columns..][..columns]),
                    (None, Some(to)) if rule.policy == OutOfRange::Zero => {
                        expected[to * columns..][..columns].fill(0.0)
                    }
                    _ => {}
                }
            }
        }
        let [lengths, from, to] = lists.map(|list| case.integers(&[entries], &list).unwrap());
        let lengths = lengths.with_extent(0, &case.integers(&[], &[live as i64])?)?;
        let (Case { graph, program, .. }, options) =
            (&mut *case, rule.options().zero_unused(zero_unused));
        sequence_slice_with(
            graph,
            &source,
            &destination,
            &lengths,
            &from,
            &to,
            &options,
            program,
            "s",
        )?;
        assert_eq!(case.run(&destination)?, expected);
        Ok(())
    });
}

#[test]
fn a_source_that_is_also_the_destination_is_read_first() -> Outcome {
    let mut case = Case::on(Target::host(), 0);
    let rows = case.holding(DType::F32, &[4], &[1.0, 2.0, 3.0, 4.0])?;
    let [lengths, from, to] =
        [[2, 2], [0, 2], [2, 0]].map(|list| case.integers(&[2], &list).unwrap());
    sequence_slice(&mut case.graph, &rows, &rows, &lengths, &from, &to, &mut case.program, "swap")?;
    assert_eq!(case.run(&rows)?, [3.0, 4.0, 1.0, 2.0]);
    Ok(())
}

/// Attention's slices: one of three interleaved tensors, to and from transposed panels.
#[test]
fn panelled_transposes_need_no_gather() -> Outcome {
    let mut listings = Vec::new();
    for target in [Target::host(), Target::mk2()] {
        let mut case = Case::on(target, 0);
        let [lengths, from, to] = [[250, 37], [3, 256], [0, 256]]
            .map(|list: [u32; 2]| case.graph.add_constant([2], &list, "entries").unwrap());
        let keys =
            case.graph.add_mapped_variable(DType::F16, [300, 4, 3, 64], "qkv")?.slice(2, 1..2)?;
        let panels = case.graph.add_mapped_variable(DType::F16, [2, 4, 16, 64, 16], "panels")?;
        let rows = panels.permute([0, 2, 4, 1, 3])?.flatten_dims(0..3)?;
        let back = case.graph.add_mapped_variable(DType::F16, [300, 256], "back")?;
        let mut values = case.values(keys.len());
        case.set(&keys, &values)?;
        let (Case { graph, program, .. }, zeroing) =
            (&mut case, SliceOptions::new().zero_unused(true));
        sequence_slice_with(
            graph, &keys, &rows, &lengths, &from, &to, &zeroing, program, "unpack",
        )?;
        sequence_slice(graph, &rows, &back, &lengths, &to, &from, program, "pack")?;

        for unused in [0..3, 253..256, 293..300] {
            values[unused.start * 256..unused.end * 256].fill(0.0);
        }
        assert_eq!(case.run(&back)?, values);
        assert_eq!(case.graph.enumerated_runs(), 0);
        listings.extend(case.compile()?.to_string().lines().take(3).map(String::from));
    }
    insta::assert_snapshot!(listings.join("\n"));
    Ok(())
}
