//! The race proof against a comparison of every pair of fields.

use tilegraph::{CompileOptions, Engine, Error, Result};

use crate::array::Ops;
use crate::codelets::{Mixer, Role};
use crate::random::{Rng, cases};
use crate::world::{TILES, View, World};

/// Cuts a view into interleaved parts that share no position.
fn partition(rng: &mut Rng, view: View, depth: usize, parts: &mut Vec<View>) -> Result<()> {
    if depth == 0 || view.len() < 2 {
        parts.push(view);
        return Ok(());
    }
    let view = view.chain(rng, Ops::Rearranging, 1)?;
    let dim = rng.below(view.array.shape.len());
    for cut in rng.cuts(view.array.shape[dim], 3).windows(2).filter(|cut| cut[0] < cut[1]) {
        partition(rng, view.slice(dim, cut[0]..cut[1])?, depth - 1, parts)?;
    }
    Ok(())
}

#[test]
fn a_compute_set_is_refused_exactly_when_a_written_element_has_another_use() {
    let mut races = 0;
    let total = cases(500, |rng| {
        let (mut world, mut parts) = (World::new()?, Vec::new());
        let whole = world.view(rng, Ops::Rearranging)?;
        partition(rng, whole.clone(), 4, &mut parts)?;
        let roles = [Role::In, Role::Out, Role::InOut];
        let mut fields: Vec<_> =
            parts.iter().map(|part| (rng.pick(&roles), part.clone())).collect();
        // Strays, some so small that they meet only one part, and some that repeat an input.
        for _ in 0..rng.below(3) {
            let role = rng.pick(&roles);
            let source = if rng.one_in(3) { rng.pick(&parts) } else { whole.clone() };
            let stray =
                source.chain(rng, if role == Role::In { Ops::All } else { Ops::Selecting }, 5)?;
            let len = stray.len().min(2);
            let stray = if rng.one_in(2) { stray.window(rng, len)? } else { stray };
            fields.insert(rng.below(fields.len() + 1), (role, stray));
        }
        let racy = fields.iter().enumerate().any(|(at, (role, view))| {
            fields[..at]
                .iter()
                .any(|other| (*role, other.0) != (Role::In, Role::In) && view.meets(&other.1))
        });

        let (readers, mut memory) = (world.readers()?, world.memory());
        let mut set = world.graph.compute_set("random");
        for fields in fields.chunks(rng.within(1..=3)) {
            let vertex = Mixer::new(rng, fields.into(), i32::MAX);
            vertex.add_to(&mut set, rng.below(TILES))?;
            vertex.run(&mut memory);
        }
        let compiled = world.graph.compile_with(set, &CompileOptions::new().poison(true));
        assert_eq!(matches!(compiled, Err(Error::Race { .. })), racy);
        races += usize::from(racy);
        if !racy {
            let mut engine = Engine::with_threads(&compiled?, 2)?;
            engine.run()?;
            assert_eq!(readers.read(&mut engine)?, memory);
        }
        Ok(())
    });
    assert!(total / 4 < races && races < total * 3 / 4, "{races} of {total}");
}
