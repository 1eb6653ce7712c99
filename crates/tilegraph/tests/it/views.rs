//! Values go through random chains of views to the elements that the oracle names.

use tilegraph::{DType, Error, MAX_RANK, Program, Tensor};

use crate::array::{Array, Ops, Twin};
use crate::random::cases;
use crate::world::{World, label, positions, random_mapping};

#[test]
fn reading_a_view_gives_the_oracles_elements() {
    cases(600, |rng| {
        let mut world = World::new()?;
        let view = world.view(rng, Ops::All)?;
        assert_eq!(world.values(&view.tensor)?, view.labels());
        Ok(())
    });
}

#[test]
fn chains_of_hundreds_of_views_stay_right() {
    cases(4, |rng| {
        let mut world = World::new()?;
        let mut view = world.add(rng, &[5, 6, 7], false)?;
        for _ in 0..700 {
            view = view.step(rng, Ops::Rearranging)?;
        }
        assert_eq!(world.values(&view.tensor)?, view.labels());
        Ok(())
    });
}

#[test]
fn writing_a_view_changes_its_elements_and_no_others() {
    cases(400, |rng| {
        let mut world = World::new()?;
        let ops = rng.pick(&[Ops::All, Ops::Selecting]);
        let view = world.view(rng, ops)?;
        let handle = match world.graph.host_write(&view.tensor, "view") {
            Err(Error::WritesAliases { .. }) if view.has_aliases() => return Ok(()),
            Err(Error::WritesConstant { .. }) if world.has_constant(&view) => return Ok(()),
            other => other?,
        };
        assert!(world.is_writable(&view));
        let (readers, mut expected) = (world.readers()?, world.memory());
        let values: Vec<i32> = (0..view.len() as i32).map(|position| -position).collect();
        view.cells()
            .iter()
            .zip(&values)
            .for_each(|(cell, &value)| expected[cell.0][cell.1] = value);
        let mut engine = world.engine(Program::sync())?;
        engine.write(&handle, &values)?;
        assert_eq!(readers.read(&mut engine)?, expected);
        Ok(())
    });
}

#[test]
fn a_copy_pairs_flat_positions_unless_its_sides_overlap() {
    let mut refused = 0;
    let total = cases(500, |rng| {
        let mut world = World::new()?;
        let (from, to) = if rng.one_in(2) {
            let to = world.view(rng, Ops::Selecting)?;
            let shape = rng.factorisation(to.len());
            (world.view_of_shape(rng, &shape, Ops::All)?, to)
        } else {
            let from = world.view(rng, Ops::All)?;
            let to = world.view_of_shape(rng, &from.array.shape, Ops::Selecting)?;
            (from, to.chain(rng, Ops::Rearranging, 4)?)
        };
        let copy = Program::copy(&from.tensor, &to.tensor);
        if from.meets(&to) && from.cells() != to.cells() {
            assert!(matches!(copy, Err(Error::OverlappingCopy { .. })));
            refused += 1;
            return Ok(());
        }
        let (readers, mut expected) = (world.readers()?, world.memory());
        to.cells()
            .iter()
            .zip(from.cells())
            .for_each(|(to, &from)| expected[to.0][to.1] = label(from));
        let mut engine = world.engine(copy?)?;
        engine.run()?;
        assert_eq!(readers.read(&mut engine)?, expected);
        Ok(())
    });
    assert!(0 < refused && refused < total / 4, "{refused} of {total}");
}

#[test]
fn a_copy_may_have_more_loops_than_a_vertex_has_dimensions() {
    cases(3, |rng| {
        let mut world = World::new()?;
        let shape = [2; MAX_RANK + 3];
        let (from, to) = (world.add(rng, &shape, false)?, world.add(rng, &shape, false)?);
        world.graph.map_to_tile(&to.tensor, 0)?;
        let order: Vec<usize> = (0..shape.len()).rev().collect();
        let from = Twin::new(from.tensor.permute(&order)?, from.array.permute(&order));
        assert_eq!(world.values(&from.tensor)?, from.labels());
        let result = world.graph.host_read(&to.tensor, "to")?;
        let mut engine = world.engine(Program::copy(&from.tensor, &to.tensor)?)?;
        engine.run()?;
        assert_eq!(engine.read::<i32>(&result)?, from.labels());
        Ok(())
    });
}

#[test]
fn reinterpreting_keeps_the_bits() {
    cases(20, |rng| {
        let mut world = World::new()?;
        let view = world.view(rng, Ops::All)?;
        let floats = world.graph.host_read(&view.tensor.reinterpret(DType::F32)?, "floats")?;
        let floats = world.engine(Program::sync())?.read::<f32>(&floats)?;
        assert!(floats.iter().map(|float| float.to_bits() as i32).eq(view.labels()));
        Ok(())
    });
}

#[test]
fn split_regions_partition_the_region_and_are_strided_in_every_tensor() {
    cases(500, |rng| {
        let mut world = World::new()?;
        let first = world.view(rng, Ops::All)?;
        let mut views = vec![first.clone()];
        for _ in 0..rng.below(3) {
            views.push(world.view_of_shape(rng, &first.array.shape, Ops::All)?);
        }
        let tensors: Vec<&Tensor> = views.iter().map(|view| &view.tensor).collect();
        let mapping = match rng.below(2) {
            0 => world.graph.tile_mapping(&first.tensor)?,
            _ => random_mapping(rng, &first.array.shape, 3)?.0,
        };
        let whole = first.tensor.all_positions();
        for region in mapping.iter().map(|(_, region)| region).chain(&whole) {
            let mut covered = Vec::new();
            for part in region.split_strided(&tensors)? {
                let positions = positions(&part);
                assert!(part.shape().len() <= MAX_RANK && part.len() == positions.len());
                for (number, view) in views.iter().enumerate() {
                    let items = positions.iter().map(|&at| view.cells()[at]).collect();
                    let selected =
                        Twin::new(view.tensor.select(&part)?, Array { shape: part.shape(), items });
                    let strides = selected.tensor.strides();
                    assert!(strides.is_some(), "{part:?} of {view:?}");
                    assert_eq!(strides, crate::queries::strides(&selected.array));
                    let steps = strides.iter().flatten().map(|stride| stride.abs());
                    assert!(number > 0 || steps.rev().is_sorted(), "not in memory order");
                }
                covered.extend(positions);
            }
            covered.sort_unstable();
            assert!(region.intervals().into_iter().flatten().eq(covered));
        }
        Ok(())
    });
}
