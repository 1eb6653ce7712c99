//! The order, aliases and tiles of every kind of clone.

use std::collections::BTreeMap;

use tilegraph::CloneMethod::{self, *};
use tilegraph::{DType, Result, Sequence, Tensor};

use crate::array::Ops;
use crate::queries::{follows, strides};
use crate::random::cases;
use crate::world::{CHIPS, Cell, TILES, View, World};

const METHODS: [CloneMethod; 4] =
    [PreserveOrderUnlessAliases, PreserveOrderAndAliases, CreateNewOrder, GatherByTile];

/// The element at each position of a tensor that shows all of one variable.
fn addresses(tensor: &Tensor) -> Result<Vec<usize>> {
    let all = 0..tensor.len();
    let lists = tensor.sorted_contiguous_regions(std::slice::from_ref(&all), true)?;
    assert!(lists.len() <= 1, "a clone has no gaps");
    let mut by_first_alias = BTreeMap::new();
    for (address, position) in lists.into_iter().flatten().flatten().enumerate() {
        by_first_alias.insert(tensor.first_alias(position)?, address);
    }
    all.map(|position| Ok(by_first_alias[&tensor.first_alias(position)?])).collect()
}

/// The rank of each key among the distinct keys.
fn ranks<K: Ord + Clone>(keys: &[K]) -> Vec<usize> {
    let mut sorted = keys.to_vec();
    sorted.sort_unstable();
    sorted.dedup();
    keys.iter().map(|key| sorted.binary_search(key).unwrap()).collect()
}

/// For each position, the first that has the same item.
fn sharing<T: PartialEq>(items: &[T]) -> Vec<usize> {
    items.iter().map(|item| items.iter().position(|other| other == item).unwrap()).collect()
}

/// Whether the source's order is defined element by element, and not only piece by piece.
fn has_exact_order(world: &World, view: &View) -> bool {
    let elements: Vec<Cell> = view.elements().into_iter().collect();
    let whole = |cells: &[Cell]| cells.len() == world.variables[cells[0].0].whole.len();
    let steps = strides(&view.array).map(|strides| {
        let mut steps: Vec<_> =
            strides.iter().map(|s| s.unsigned_abs()).zip(&view.array.shape).collect();
        steps.retain(|step| step.0 > 0);
        steps.sort_unstable();
        steps
    });
    elements.chunk_by(|a, b| a.0 == b.0).all(whole)
        || steps
            .is_some_and(|steps| steps.windows(2).all(|pair| pair[0].0 * pair[0].1 <= pair[1].0))
}

#[test]
fn clones_have_the_order_aliases_and_tiles_that_their_method_promises() {
    cases(400, |rng| {
        let mut world = World::new()?;
        let (view, method) = (world.view(rng, Ops::All)?, rng.pick(&METHODS));
        let dtype = rng.pick(&[DType::I32, DType::F16]);
        let clone = world.graph.clone_as(&view.tensor, dtype, method, "clone")?;
        assert_eq!((clone.shape(), clone.dtype()), (view.tensor.shape(), dtype));
        assert!(!clone.intersects(&view.tensor) && !clone.contains_constant());
        let (tiles, addresses) = (world.tiles(&view), addresses(&clone)?);
        assert_eq!(world.graph_tiles(&clone)?, tiles);

        if method == CreateNewOrder || (method == PreserveOrderUnlessAliases && view.has_aliases())
        {
            assert!(clone.is_contiguous() && clone.is_writable());
            return Ok(());
        }
        assert_eq!(sharing(&addresses), sharing(view.cells()));
        assert_eq!(clone.contains_aliases(), view.has_aliases());
        if method == GatherByTile {
            let mut in_memory: Vec<_> = addresses.iter().zip(&tiles).collect();
            in_memory.sort_unstable();
            assert!(in_memory.iter().map(|(_, tile)| tile).is_sorted());
        } else if has_exact_order(&world, &view) {
            assert_eq!(addresses, ranks(view.cells()), "{view:?}");
        } else if view.cells().is_sorted_by(follows) {
            assert!(clone.is_contiguous());
        }
        Ok(())
    });
}

#[test]
fn remapping_a_clone_leaves_its_source_alone() {
    cases(50, |rng| {
        let mut world = World::new()?;
        let view = world.view(rng, Ops::Rearranging)?;
        let clone = world.graph.clone_tensor(&view.tensor, "clone")?;
        world.graph.map_to_tile(&clone.flatten().slice(0, rng.range(view.len()))?, 3)?;
        assert_eq!(world.graph_tiles(&view.tensor)?, world.tiles(&view));
        Ok(())
    });
}

#[test]
fn copies_to_a_chip_keep_values_and_tiles_within_the_chip() {
    cases(300, |rng| {
        let mut world = World::new()?;
        let (view, method, chip) =
            (world.view(rng, Ops::All)?, rng.pick(&METHODS), rng.below(CHIPS));
        let mut program = Sequence::new();
        let clone = world.graph.clone_to_chip(&view.tensor, chip, method, "clone")?;
        let copy = world.graph.copy_to_chip(&view.tensor, chip, method, &mut program, "copy")?;
        let moved = |tile: usize| chip * (TILES / CHIPS) + tile % (TILES / CHIPS);
        let expected: Vec<_> = world.tiles(&view).into_iter().map(|tile| tile.map(moved)).collect();
        for tensor in [&clone, &copy] {
            assert_eq!(world.graph_tiles(tensor)?, expected);
            let keeps_aliases = matches!(method, PreserveOrderAndAliases | GatherByTile);
            assert_eq!(tensor.contains_aliases(), keeps_aliases && view.has_aliases());
        }
        assert_eq!(world.graph_tiles(&view.tensor)?, world.tiles(&view));
        let result = world.graph.host_read(&copy, "copy")?;
        let mut engine = world.engine(program)?;
        engine.run()?;
        assert_eq!(engine.read::<i32>(&result)?, view.labels());
        Ok(())
    });
}
