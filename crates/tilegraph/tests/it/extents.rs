//! Run-time extents: only live positions are read or written, through any view.

use tilegraph::{DType, Engine, Error, Field, HostWrite, Program, Result};

use crate::array::{Array, Ops, Twin, indices};
use crate::codelets::{Mixer, Role, custom};
use crate::random::{Rng, cases};
use crate::world::{Cell, View, World};

/// An element, and for each of up to two extents the number of its count and its own row.
type Limited = (Cell, [Option<(usize, usize)>; 2]);

/// Counts that the host sets: their handles, how many each has, and their capacities.
#[derive(Default)]
struct Counts(Vec<(HostWrite, usize, usize)>);

impl Counts {
    /// The view with up to `most` random extents.
    fn limit(
        &mut self,
        world: &mut World,
        rng: &mut Rng,
        view: View,
        most: usize,
    ) -> Result<Twin<Limited>> {
        let (mut tensor, shape) = (view.tensor, &view.array.shape);
        let mut items: Vec<Limited> =
            view.array.items.iter().map(|&cell| (cell, [None; 2])).collect();
        for extent in 0..if shape.is_empty() { 0 } else { rng.within(most.min(1)..=most) } {
            let dim = rng.below(shape.len());
            let groups = &shape[..rng.within(0..=dim)];
            let counts = world.graph.add_mapped_variable(DType::I32, groups, "counts")?;
            let counts = if groups.is_empty() { counts } else { counts.reverse(0)? };
            let first: usize = self.0.iter().map(|counts| counts.1).sum();
            self.0.push((world.graph.host_write(&counts, "counts")?, counts.len(), shape[dim]));
            tensor = tensor.with_extent(dim, &counts)?;
            assert!(tensor.is_empty() || tensor.has_extent_along(dim));
            for (position, index) in indices(shape).enumerate() {
                items[position].1[extent] =
                    Some((first + position * counts.len() / tensor.len(), index[dim]));
            }
        }
        Ok(Twin::new(tensor, Array { shape: shape.clone(), items }))
    }

    /// Gives every count a random value, and returns them all.
    fn draw(&self, engine: &mut Engine, rng: &mut Rng) -> Result<Vec<i32>> {
        let mut all = Vec::new();
        for (handle, len, capacity) in &self.0 {
            let values: Vec<i32> =
                (0..*len).map(|_| rng.within(0..=capacity + 1).min(*capacity) as i32).collect();
            engine.write(handle, &values)?;
            all.extend(values);
        }
        Ok(all)
    }
}

fn is_live(item: &Limited, counts: &[i32]) -> bool {
    item.1.iter().flatten().all(|&(count, row)| (row as i32) < counts[count])
}

#[test]
fn a_copy_moves_only_what_is_live_on_both_sides() {
    cases(400, |rng| {
        let (mut world, mut counts) = (World::new()?, Counts::default());
        let from = world.view(rng, Ops::All)?;
        let from = counts.limit(&mut world, rng, from, 2)?.chain(rng, Ops::All, 4)?;
        let shape = rng.factorisation(from.len());
        let (to, extents) = (world.view_of_shape(rng, &shape, Ops::Selecting)?, rng.below(2));
        let to = counts.limit(&mut world, rng, to, extents)?.chain(rng, Ops::Rearranging, 2)?;
        let (readers, mut memory) = (world.readers()?, world.memory());
        let mut engine = world.engine(Program::copy(&from.tensor, &to.tensor)?)?;
        for _ in 0..2 {
            let counts = counts.draw(&mut engine, rng)?;
            for (from, to) in from.array.items.iter().zip(&to.array.items) {
                if is_live(from, &counts) && is_live(to, &counts) {
                    memory[to.0.0][to.0.1] = memory[from.0.0][from.0.1];
                }
            }
            engine.run()?;
            assert_eq!(readers.read(&mut engine)?, memory);
        }
        Ok(())
    });
}

#[test]
fn a_clone_keeps_extents_and_can_be_a_temporary() {
    cases(100, |rng| {
        let (mut world, mut counts) = (World::new()?, Counts::default());
        let from = world.view(rng, Ops::All)?;
        let from = counts.limit(&mut world, rng, from, 1)?.chain(rng, Ops::All, 2)?;
        let between = world.graph.clone_tensor(&from.tensor, "between")?;
        let to = world.add(rng, &from.array.shape, false)?;
        let (readers, mut memory) = (world.readers()?, world.memory());
        let copies = [(&from.tensor.without_extents(), &between), (&between, &to.tensor)];
        let program = copies.iter().map(|(from, to)| Program::copy(from, to));
        let program = Program::from(program.collect::<Result<tilegraph::Sequence>>()?);
        assert_eq!(world.graph.compile(program.clone())?.arena_bytes() > 0, from.len() > 0);
        let mut engine = world.engine(program)?;
        let counts = counts.draw(&mut engine, rng)?;
        for (from, to) in
            from.array.items.iter().zip(to.cells()).filter(|pair| is_live(pair.0, &counts))
        {
            memory[to.0][to.1] = memory[from.0.0][from.0.1];
        }
        engine.run()?;
        assert_eq!(readers.read(&mut engine)?, memory);
        Ok(())
    });
}

#[test]
fn a_field_holds_only_live_rows_even_when_it_is_gathered() {
    cases(300, |rng| {
        let (mut world, shape) = (World::new()?, [rng.within(1..=9), rng.within(1..=5)]);
        let count = world.graph.add_mapped_variable(DType::U8, [], "count")?;
        let (set_count, rows) =
            (world.graph.host_write(&count, "count")?, rng.within(0..=shape[0]));
        let (first, step) = (rng.below(shape[0]), rng.within(1..=2));
        let (mut fields, mut live_fields) = (Vec::new(), Vec::new());
        for role in [Role::In, rng.pick(&[Role::Out, Role::InOut])] {
            let mut view = world.view_of_shape(rng, &shape, Ops::Selecting)?;
            view.tensor = view.tensor.with_extent(0, &count)?;
            let rows_of = |end: usize| {
                let part = view.slice(0, first..end.max(first))?;
                let array =
                    part.array.along(0, part.array.shape[0].div_ceil(step), |row| row * step);
                part.tensor.subsample(0, step).map(|tensor| (role, Twin::new(tensor, array)))
            };
            fields.push(rows_of(shape[0])?);
            live_fields.push(rows_of(rows)?);
        }
        let (readers, mut memory) = (world.readers()?, world.memory());
        let (mut set, mut vertex) =
            (world.graph.compute_set("rows"), Mixer::new(rng, fields, i32::MAX));
        vertex.add_to(&mut set, 0)?;
        vertex.fields = live_fields;
        vertex.run(&mut memory);
        let mut engine = world.engine(set)?;
        engine.write(&set_count, &[rows as u8])?;
        engine.run()?;
        assert_eq!(readers.read(&mut engine)?, memory);
        Ok(())
    });
}

#[test]
fn a_count_out_of_range_fails_that_run_alone() -> Result<()> {
    let mut graph = World::new()?.graph;
    let from = graph.add_constant([2, 3], &[1, 2, 3, 4, 5, 6], "from")?;
    let (to, sum) =
        (graph.clone_tensor(&from, "to")?, graph.add_mapped_variable(DType::I32, [], "sum")?);
    let counts = graph.add_mapped_variable(DType::I64, [2], "counts")?;
    let (set_counts, result) = (graph.host_write(&counts, "counts")?, graph.host_read(&to, "to")?);
    let ragged = from.with_extent(1, &counts)?;
    let add_up =
        custom([Field::input("x", DType::I32), Field::output("sum", DType::I32)], |vertex| {
            vertex.write::<i32>(1)?[0] = vertex.read::<i32>(0)?.iter().sum();
            Ok(())
        });
    let mut set = graph.compute_set("sum");
    set.add_vertex(0, &add_up, &[&ragged.index(0, 1)?, &sum])?;
    let (sum, programs) =
        (graph.host_read(&sum, "sum")?, [Program::copy(&ragged, &to)?, set.into()]);
    let mut engine = Engine::new(&graph.compile_many(programs, &Default::default())?)?;
    for bad in [-1, 4, i64::MIN, i64::MAX, 1 << 32] {
        engine.write(&set_counts, &[0, bad])?;
        for program in 0..2 {
            let error = engine.run_program(program, &mut []).unwrap_err();
            assert!(matches!(error, Error::VertexFailed { .. }));
            let cause = format!("extent `counts` is {bad}, but must be from 0 to 3");
            assert!(error.to_string().ends_with(&cause), "{error}");
        }
    }
    for (rows, expected) in [(2i64, 9), (0, 0)] {
        engine.write(&set_counts, &[1, rows])?;
        (0..2).try_for_each(|program| engine.run_program(program, &mut []))?;
        assert_eq!(engine.read::<i32>(&result)?, [1, 0, 0, 4, 5, 0]);
        assert_eq!(engine.read::<i32>(&sum)?, [expected]);
    }
    Ok(())
}

#[test]
fn only_a_read_under_the_count_of_the_write_leaves_a_variable_temporary() -> Result<()> {
    use tilegraph::{CompileOptions, Graph, Sequence, Target};
    for (other_count, recount) in [(false, false), (true, false), (false, true)] {
        let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
        let source = graph.add_constant([4], &[1, 2, 3, 4], "source")?;
        let (two, four) =
            (graph.add_constant([], &[2], "two")?, graph.add_constant([], &[4], "four")?);
        let [middle, end] =
            ["middle", "end"].map(|name| graph.clone_tensor(&source, name).unwrap());
        let count = graph.clone_tensor(&two, "count")?;
        program.add(Program::copy(&two, &count)?);
        program.add(Program::copy(&source, &middle.with_extent(0, &count)?)?);
        if recount {
            program.add(Program::copy(&four, &count)?);
        }
        program.add(Program::copy(
            &middle.with_extent(0, if other_count { &four } else { &count })?,
            &end,
        )?);

        let read = graph.host_read(&end, "end")?;
        let executable = graph.compile_with(program, &CompileOptions::new().poison(true))?;
        let is_temporary = executable.to_string().contains("`middle` i32[4]: arena");
        assert_eq!(is_temporary, !other_count && !recount);
        let mut engine = Engine::new(&executable)?;
        engine.run()?;
        assert_eq!(engine.read::<i32>(&read)?, [1, 2, 0, 0]);
    }
    Ok(())
}

#[test]
fn a_prefix_is_lent_only_as_far_as_it_is_safe() -> Result<()> {
    let mut graph = tilegraph::Graph::new(tilegraph::Target::host());
    let rows = graph.add_mapped_variable(DType::I64, [], "rows")?;
    let (x, y) = (
        graph.add_mapped_variable(DType::U8, [4, 2], "x")?,
        graph.add_mapped_variable(DType::U8, [4, 2], "y")?,
    );
    let (count, input, output) =
        (graph.bind_input(&rows)?, graph.bind_input(&x)?, graph.bind_output(&y)?);
    let live = graph.compile(Program::copy(&x.reverse(1)?.with_extent(0, &rows)?, &y)?)?;
    let whole = graph.compile(Program::copy(&x, &y)?)?;
    assert_eq!([&x, &y, &rows].map(|it| live.takes_prefix_of(it)), [true, true, false]);
    assert!(!whole.takes_prefix_of(&x) && input.bind_prefix(&[0u8; 9]).is_err());

    for (executable, rows, lent, fits) in [
        (&live, 2, [4, 4], true),
        (&live, 2, [3, 4], false),
        (&live, 3, [8, 5], false),
        (&whole, 2, [4, 8], false),
    ] {
        let (rows, mut written) = ([rows as i64], *b"........");
        let bindings = &mut [
            count.bind(&rows)?,
            input.bind_prefix(&b"abcdefgh"[..lent[0]])?,
            output.bind_prefix(&mut written[..lent[1]])?,
        ];
        assert_eq!(Engine::new(executable)?.run_with(bindings).is_ok(), fits);
        assert_eq!(&written, if fits { b"badc...." } else { b"........" });
    }
    Ok(())
}
