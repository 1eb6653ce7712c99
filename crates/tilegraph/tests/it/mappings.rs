//! Tile mappings through views, linear mappings, groupings and virtual graphs.

use tilegraph::{DType, Error, Graph, LinearOptions, Result, Target, TileMapping};

use crate::array::{Array, Ops};
use crate::queries::runs;
use crate::random::cases;
use crate::world::{Cell, TILES, World, random_mapping, tiles_of};

#[test]
fn later_mappings_override_earlier_ones_through_any_view() {
    cases(400, |rng| {
        let mut world = World::new()?;
        for _ in 0..rng.below(5) {
            let (view, window) = (world.view(rng, Ops::All)?, rng.range(TILES - 1));
            let (mapping, tiles) = random_mapping(rng, &view.array.shape, window.len() + 1)?;
            world
                .graph
                .on_tiles(window.start..window.end + 1)?
                .set_tile_mapping(&view.tensor, &mapping)?;
            // An element that several positions show gets the highest of their tiles.
            let mut placed: Vec<_> = tiles.iter().zip(view.cells()).collect();
            placed.sort_unstable();
            for (tile, cell) in placed {
                world.variables[cell.0].tiles[cell.1] = window.start + tile;
            }
        }
        let mut views = vec![world.view(rng, Ops::All)?];
        views.extend(world.variables.iter().map(|variable| variable.whole.clone()));
        for view in views {
            let (mapping, expected) = (world.graph.tile_mapping(&view.tensor)?, world.tiles(&view));
            assert_eq!(tiles_of(&mapping, view.len()), expected);
            assert!(
                mapping.used_tiles().eq((0..TILES).filter(|&tile| expected.contains(&Some(tile))))
            );
            for tile in 0..TILES {
                let intervals = mapping.intervals(tile);
                assert!(intervals.windows(2).all(|pair| pair[0].end < pair[1].start));
                let on_tile = (0..view.len()).filter(|&at| expected[at] == Some(tile));
                assert!(intervals.into_iter().flatten().eq(on_tile));
            }
        }
        Ok(())
    });
}

#[test]
fn a_view_is_mapped_only_if_all_its_elements_are() {
    cases(400, |rng| {
        let (mut world, shape) = (World::new()?, rng.shape());
        let mut whole = world.add(rng, &shape, false)?;
        whole.tensor = world.graph.add_variable(DType::I32, &shape, "bare")?;
        let mut tiles = vec![None; whole.len()];
        for tile in 0..4 {
            let part = whole.chain(rng, Ops::All, 8)?;
            world.graph.map_to_tile(&part.tensor, tile)?;
            part.cells().iter().for_each(|cell| tiles[cell.1] = Some(tile));
            let view = whole.chain(rng, Ops::All, 8)?;
            let expected: Vec<_> = view.cells().iter().map(|cell| tiles[cell.1]).collect();
            assert_eq!(world.graph.is_mapped(&view.tensor), !expected.contains(&None));
            match world.graph_tiles(&view.tensor) {
                Err(Error::Unmapped { .. }) => assert!(expected.contains(&None)),
                found => assert_eq!(found?, expected),
            }
        }
        Ok(())
    });
}

#[test]
fn a_thousand_halves_take_fifteen_tiles() -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let halves = graph.add_mapped_variable(DType::F16, [1000], "halves")?;
    let mapping = graph.tile_mapping(&halves)?;
    assert!(mapping.used_tiles().eq(0..15));
    assert_eq!(
        [0, 1, 14].map(|tile| mapping.intervals(tile)).concat(),
        [0..64, 64..132, 932..1000]
    );
    Ok(())
}

#[test]
fn linear_mapping_follows_poplars_rule() {
    cases(1000, |rng| {
        let (tiles, len) = (rng.within(1..=40), rng.below(700));
        let (grain, least, first) =
            (rng.within(1..=9), rng.below(3) * rng.below(40), rng.below(tiles));
        let descending = rng.one_in(2);

        let grains = len.div_ceil(grain);
        let mut quota = grains.div_ceil(tiles);
        if least > 0 {
            quota = quota.max(grains.div_ceil((grains / least.div_ceil(grain)).max(1)));
        }
        let (used, mut expected) = (grains.div_ceil(quota.max(1)), Vec::new());
        for share in 0..used {
            let tile = if descending { first + tiles - share } else { first + share } % tiles;
            expected.resize(((share + 1) * grains / used * grain).min(len), Some(tile));
        }

        let graph = Graph::new(Target::mk2().with_tiles_per_chip(tiles)?);
        let options = LinearOptions::new().grain(grain).min_per_tile(least);
        let options = options.first_tile(first).descending(descending);
        assert_eq!(tiles_of(&graph.linear_mapping(DType::F32, len, &options)?, len), expected);
        Ok(())
    });
}

#[test]
fn linear_mapping_follows_the_views_order_within_a_virtual_graph() {
    cases(100, |rng| {
        let mut world = World::new()?;
        let view = world.view(rng, Ops::Selecting)?;
        let mut chip = world.graph.on_chip(1)?;
        let mut inner = chip.on_tiles(1..4)?;
        assert_eq!((inner.tiles(), inner.tile_range()), (3, 6..9));
        inner.map_linearly(&view.tensor)?;
        let linear = inner.linear_mapping(DType::I32, view.len(), &LinearOptions::new())?;
        let seen = inner.tile_mapping(&view.tensor)?;
        assert_eq!(tiles_of(&seen, view.len()), tiles_of(&linear, view.len()));
        drop(inner);
        assert_eq!(chip.tile_range(), 5..10);
        drop(chip);
        assert_eq!(
            world.graph_tiles(&view.tensor)?,
            tiles_of(&linear.map_tiles(|t| t + 6), view.len())
        );
        let outside = world.graph.on_chip(0)?.tile_mapping(&view.tensor);
        assert_eq!(matches!(outside, Err(Error::OutsideVirtualGraph { .. })), view.len() > 0);
        Ok(())
    });
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn innermost_grouping(world: &World, array: &Array<Cell>) -> usize {
    if array.items.is_empty() {
        return 1;
    }
    let row = &array.items[..*array.shape.last().unwrap()];
    let tile = |cell: &Cell| world.variables[cell.0].tiles[cell.1];
    let on_one_tile = row.chunk_by(|a, b| tile(a) == tile(b)).map(<[_]>::len).max().unwrap();
    let grouping = gcd(runs(row)[0].len(), on_one_tile);
    if row.len().is_multiple_of(grouping) { grouping } else { 1 }
}

fn dim_groupings(world: &World, array: &Array<Cell>) -> Vec<(usize, usize)> {
    let mut groups = Vec::new();
    if array.items.is_empty() {
        return groups;
    }
    // The offsets, in flat positions, of the members of the group so far.
    let (mut members, mut sizes) = (vec![0], array.shape.clone());
    let mut steps: Vec<usize> =
        (1..=sizes.len()).map(|dim| sizes[dim..].iter().product()).collect();
    loop {
        let spread = |dim: usize, count: usize| -> Vec<usize> {
            let starts = (0..count).map(|at| at * steps[dim]);
            starts.flat_map(|start| members.iter().map(move |member| start + member)).collect()
        };
        let grouping = |dim: usize| {
            let items: Vec<Cell> =
                spread(dim, sizes[dim]).iter().map(|&at| array.items[at]).collect();
            let run = innermost_grouping(world, &Array { shape: vec![items.len()], items });
            gcd(if run.is_multiple_of(members.len()) { run / members.len() } else { 1 }, sizes[dim])
        };
        let best = (0..sizes.len()).rev().map(|dim| (dim, grouping(dim))).max_by_key(|best| best.1);
        let Some((dim, size)) = best.filter(|best| best.1 > 1) else { return groups };
        members = spread(dim, size);
        (sizes[dim], steps[dim]) = (sizes[dim] / size, steps[dim] * size);
        groups.push((dim, size));
    }
}

#[test]
fn groupings_follow_poplars_rule() {
    let mut nested = 0;
    let total = cases(400, |rng| {
        let mut world = World::new()?;
        let view = world.view(rng, Ops::All)?;
        for variable in world.variables.iter_mut().filter(|_| rng.one_in(2)) {
            world.graph.map_to_tile(&variable.whole.tensor, 0)?;
            variable.tiles.fill(0);
        }
        match world.graph.innermost_grouping(&view.tensor) {
            Err(Error::NoSuchDim { .. }) if view.array.shape.is_empty() => {}
            found => assert_eq!(found?, innermost_grouping(&world, &view.array)),
        }
        let expected = dim_groupings(&world, &view.array);
        assert_eq!(world.graph.dim_groupings(&view.tensor)?, expected);
        nested += usize::from(expected.len() > 1);
        Ok(())
    });
    assert!(nested > total / 20, "{nested} of {total}");
}

#[test]
fn a_blocked_matrix_gives_back_its_blocks() -> Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let blocks = graph.add_variable(DType::F16, [3, 5, 4, 8], "blocks")?;
    let one_each = (0..15).map(|block| (block, block * 32..(block + 1) * 32));
    graph.set_tile_mapping(&blocks, &TileMapping::from_intervals(480, one_each)?)?;
    let matrix = blocks.permute([0, 2, 1, 3])?.reshape([12, 40])?;
    assert_eq!(graph.dim_groupings(&matrix)?, [(1, 8), (0, 4)]);
    Ok(())
}
