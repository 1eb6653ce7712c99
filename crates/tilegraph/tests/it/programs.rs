//! Random programs against a plain interpreter, in which every variable has memory of its own.

use std::rc::Rc;

use tilegraph::{CompileOptions, DType, Engine, Field, Function, Program, Result, Sequence};

use crate::array::Ops;
use crate::codelets::{Memory, Mixer, Role, custom};
use crate::random::{Rng, cases};
use crate::world::{Cell, TILES, View, World};

enum Model {
    Sequence(Vec<Model>),
    Mix(Vec<Mixer>),
    Copy(View, View),
    /// Sets `flag` to whether `counter` being above 0 equals `while_true`, and counts down.
    Countdown {
        counter: Cell,
        flag: Cell,
        while_true: bool,
    },
    Repeat(usize, Box<Model>),
    While {
        condition: Box<Model>,
        flag: Cell,
        while_true: bool,
        body: Box<Model>,
    },
    /// The last case is the default.
    Switch(Cell, Vec<Model>),
    Call(Rc<Model>),
}

impl Model {
    fn run(&self, memory: &mut Memory) {
        match *self {
            Self::Sequence(ref parts) => parts.iter().for_each(|part| part.run(memory)),
            Self::Mix(ref vertices) => vertices.iter().for_each(|vertex| vertex.run(memory)),
            Self::Copy(ref from, ref to) => {
                for (from, to) in from.cells().iter().zip(to.cells()) {
                    memory[to.0][to.1] = memory[from.0][from.1];
                }
            }
            Self::Countdown { counter, flag, while_true } => {
                memory[flag.0][flag.1] =
                    i32::from((memory[counter.0][counter.1] > 0) == while_true);
                memory[counter.0][counter.1] -= 1;
            }
            Self::Repeat(count, ref body) => (0..count).for_each(|_| body.run(memory)),
            Self::While { ref condition, flag, while_true, ref body } => loop {
                condition.run(memory);
                if (memory[flag.0][flag.1] != 0) != while_true {
                    break;
                }
                body.run(memory);
            },
            Self::Switch(selector, ref cases) => {
                cases[(memory[selector.0][selector.1] as usize).min(cases.len() - 1)].run(memory)
            }
            Self::Call(ref body) => body.run(memory),
        }
    }
}

type Both = (Program, Model);

fn sequence(parts: impl IntoIterator<Item = Both>) -> Both {
    let (programs, models): (Vec<_>, _) = parts.into_iter().unzip();
    (Sequence::from_iter(programs).into(), Model::Sequence(models))
}

/// Most variables are defined before a stretch of the program that uses them, so are temporaries.
struct Author<'a> {
    rng: &'a mut Rng,
    world: World,
    /// Takes in values all along the way, so that a wrong one is never lost.
    digest: View,
    in_scope: Vec<View>,
    all: Vec<View>,
    functions: Vec<(Function, Rc<Model>)>,
}

impl Author<'_> {
    fn variable(&mut self) -> View {
        let choices = if self.rng.one_in(25) { &self.all } else { &self.in_scope };
        let last = choices.len() - 1;
        choices[self.rng.within(0..=last).max(self.rng.within(0..=last))].clone()
    }

    fn part(&mut self, ops: Ops) -> Result<View> {
        self.variable().chain(self.rng, ops, 2)
    }

    /// One compute set that writes `to`, cut among several vertices.
    fn mix(&mut self, role: Role, to: &View, limit: i32) -> Result<Both> {
        let (mut set, mut vertices) = (self.world.graph.compute_set("mix"), Vec::new());
        for cut in self.rng.cuts(to.len(), 2).windows(2) {
            let mut fields = vec![(role, to.reshape(&[to.len()])?.slice(0, cut[0]..cut[1])?)];
            for _ in 0..self.rng.within(1..=2) {
                fields.extend(
                    Some((Role::In, self.part(Ops::All)?)).filter(|from| !from.1.meets(to)),
                );
            }
            vertices.push(Mixer::new(self.rng, fields, limit));
            vertices[vertices.len() - 1].add_to(&mut set, self.rng.below(TILES))?;
        }
        Ok((set.into(), Model::Mix(vertices)))
    }

    /// Sets all of `to` in one step.
    fn write(&mut self, to: &View) -> Result<Both> {
        let from = self.part(Ops::All)?;
        if from.len() < to.len() || from.meets(to) {
            return self.mix(Role::Out, to, i32::MAX);
        }
        let from = from.window(self.rng, to.len())?;
        Ok((Program::copy(&from.tensor, &to.tensor)?, Model::Copy(from, to.clone())))
    }

    /// Sets all of `to` in some roundabout way, or on some paths fails to.
    fn define(&mut self, to: &View, depth: usize) -> Result<Both> {
        let to = to.chain(self.rng, Ops::Rearranging, 2)?;
        let inner = &mut |author: &mut Self| match author.rng.below(12) {
            0 => Ok(sequence([])),
            _ => author.define(&to, depth - 1),
        };
        match self.rng.below(8) {
            0..=2 if depth > 0 => self.control(inner),
            3 | 4 if depth > 0 => {
                let (flat, cut) = (to.reshape(&[to.len()])?, self.rng.within(0..=to.len()));
                let first = self.define(&flat.slice(0, 0..cut)?, depth - 1)?;
                let between = self.block(depth - 1)?;
                let second = self.define(&flat.slice(0, cut / 2..to.len())?, depth - 1)?;
                Ok(sequence([first, between, second]))
            }
            5 => {
                let discard = (Program::discard(&to.tensor), Model::Sequence(Vec::new()));
                Ok(sequence([discard, self.mix(Role::Overwritten, &to, i32::MAX)?]))
            }
            _ => self.write(&to),
        }
    }

    /// A loop, branch or call, whose parts `inner` writes.
    fn control(&mut self, inner: &mut dyn FnMut(&mut Self) -> Result<Both>) -> Result<Both> {
        match self.rng.below(5) {
            0 => {
                let (count, (program, model)) = (self.rng.pick(&[0, 1, 2, 2, 3, 3]), inner(self)?);
                Ok((Program::repeat(count, program), Model::Repeat(count, model.into())))
            }
            1 => self.while_loop(inner),
            2 => {
                let (program, model) = inner(self)?;
                let (function, model) = (Function::new("function", program), Rc::new(model));
                self.functions.push((function.clone(), model.clone()));
                Ok((Program::call(&function), Model::Call(model)))
            }
            _ => {
                let (selector, count) =
                    (self.world.add_temporary(self.rng, &[])?, self.rng.within(1..=3));
                let choose = self.mix(Role::Out, &selector, count as i32)?;
                let cases = (0..count).map(|_| inner(self));
                let (mut programs, models): (Vec<_>, _) = cases.collect::<Result<_>>()?;
                let program = if count == 2 {
                    Program::if_else(&selector.tensor, programs[1].clone(), programs[0].clone())?
                } else if self.rng.one_in(2) {
                    Program::switch_exhaustive(&selector.tensor, (0..).zip(programs))?
                } else {
                    let default = programs.remove(count - 1);
                    Program::switch(&selector.tensor, (0..).zip(programs), default)?
                };
                Ok(sequence([choose, (program, Model::Switch(selector.cells()[0], models))]))
            }
        }
    }

    fn while_loop(&mut self, inner: &mut dyn FnMut(&mut Self) -> Result<Both>) -> Result<Both> {
        let counter = self.world.add_temporary(self.rng, &[])?;
        let (flag, while_true) = (self.world.add_temporary(self.rng, &[1])?, self.rng.one_in(2));
        let start = self.mix(Role::Out, &counter, 4)?;
        let fields = [Field::in_out("counter", DType::I32), Field::output("flag", DType::I32)];
        let codelet = custom(fields, move |vertex| {
            let counter = &mut vertex.write::<i32>(0)?[0];
            vertex.write::<i32>(1)?[0] = i32::from((*counter > 0) == while_true);
            *counter -= 1;
            Ok(())
        });
        let mut set = self.world.graph.compute_set("countdown");
        set.add_vertex(0, &codelet, &[&counter.tensor, &flag.tensor])?;
        let (predicate, counter, flag) = (&flag.tensor, counter.cells()[0], flag.cells()[0]);
        let mut condition = vec![(set.into(), Model::Countdown { counter, flag, while_true })];
        if self.rng.one_in(2) {
            condition.insert(self.rng.below(2), inner(self)?);
        }
        let (condition, body) = (sequence(condition), inner(self)?);
        let program = match while_true {
            true => Program::repeat_while(condition.0, predicate, body.0)?,
            false => Program::repeat_until(condition.0, predicate, body.0)?,
        };
        let (condition, body) = (condition.1.into(), body.1.into());
        Ok(sequence([start, (program, Model::While { condition, flag, while_true, body })]))
    }

    fn observe(&mut self) -> Result<Both> {
        self.mix(Role::InOut, &self.digest.clone(), i32::MAX)
    }

    fn block(&mut self, depth: usize) -> Result<Both> {
        let statements = (0..self.rng.within(1..=3)).map(|_| self.statement(depth));
        Ok(sequence(statements.collect::<Result<Vec<_>>>()?))
    }

    fn statement(&mut self, depth: usize) -> Result<Both> {
        match self.rng.below(10) {
            0..=3 if depth > 0 => {
                let shape = [self.rng.within(1..=5), self.rng.within(1..=8)];
                let temporary = self.world.add_temporary(self.rng, &shape)?;
                let define = self.define(&temporary, depth - 1)?;
                self.all.push(temporary.clone());
                self.in_scope.push(temporary);
                let parts = [define, self.block(depth - 1)?, self.observe()?];
                self.in_scope.pop();
                Ok(sequence(parts))
            }
            4 | 5 if depth > 0 => self.control(&mut |author| author.block(depth - 1)),
            6 if !self.functions.is_empty() && self.rng.one_in(2) => {
                let (function, model) = self.rng.pick(&self.functions);
                Ok((Program::call(&function), Model::Call(model)))
            }
            0 | 7 => self.part(Ops::Selecting).and_then(|to| self.write(&to)),
            1 | 8 => self.part(Ops::Selecting).and_then(|to| self.mix(Role::InOut, &to, i32::MAX)),
            _ => self.observe(),
        }
    }
}

#[test]
fn random_programs_match_the_interpreter_with_any_reuse_and_threads() {
    let (mut sharing, mut kept) = (0, 0);
    let total = cases(250, |rng| {
        let mut world = World::new()?;
        let (digest, data) = (world.add(rng, &[3], false)?, world.add(rng, &[4, 6], false)?);
        let (readers, in_scope) = (world.readers()?, vec![data]);
        let mut author =
            Author { rng, world, digest, all: in_scope.clone(), in_scope, functions: Vec::new() };
        let entries = (0..author.rng.within(1..=3)).map(|_| author.block(4));
        let (programs, models): (Vec<_>, Vec<_>) = entries.collect::<Result<_>>()?;
        let Author { rng, world, .. } = author;

        let (mut engines, mut bytes) = (Vec::new(), Vec::new());
        for (reuse, poison, threads) in
            [(false, true, 1), (true, true, 1), (true, false, 2), (true, true, 8)]
        {
            let options = CompileOptions::new().reuse_memory(reuse).poison(poison);
            let executable = world.graph.compile_many(programs.clone(), &options)?;
            bytes.push((executable.arena_bytes(), executable.state_bytes()));
            engines.push(Engine::with_threads(&executable, threads)?);
        }
        let mut memory = world.memory();
        memory[2..].iter_mut().for_each(|temporary| temporary.fill(0));
        let hosts_bytes = 3 * 64;
        sharing += usize::from(bytes[1].0 + bytes[1].1 < bytes[0].1 * 3 / 4);
        kept += usize::from(bytes[1].1 > hosts_bytes);
        assert_eq!(bytes[0].0, 0);

        for _ in 0..4 {
            let entry = rng.below(models.len());
            models[entry].run(&mut memory);
            for engine in &mut engines {
                engine.run_program(entry, &mut [])?;
                assert_eq!(readers.read(engine)?, memory[..2], "{engine:?}");
            }
        }
        Ok(())
    });
    assert!(sharing > total / 2, "temporaries shared memory in only {sharing} of {total}");
    assert!(kept > total / 4, "a read may have seen an earlier run in only {kept} of {total}");
}

#[test]
fn a_variable_is_a_temporary_if_every_path_writes_all_of_it_first() -> Result<()> {
    let mut graph = World::new()?.graph;
    let (flag, ones) =
        (graph.add_constant([], &[1], "flag")?, graph.add_constant([4], &[1; 4], "ones")?);
    let x = graph.clone_tensor(&ones, "x")?;
    let set = |start, end| Program::copy(&ones.slice(0, start..end)?, &x.slice(0, start..end)?);
    let either = |then, otherwise| Program::if_else(&flag, then, otherwise);
    let table = [
        (vec![set(0, 3)?, set(2, 4)?], true),
        (vec![set(0, 3)?, set(1, 3)?], false),
        (vec![set(0, 2)?, either(set(2, 4)?, set(1, 4)?)?], true),
        (vec![set(0, 2)?, either(set(2, 4)?, set(0, 3)?)?], false),
        (vec![set(0, 2)?, either(set(2, 3)?, set(0, 1)?)?, set(3, 4)?], false),
        (vec![Program::repeat(2, set(0, 4)?)], true),
        (vec![Program::repeat(0, set(0, 4)?)], false),
        (vec![Program::repeat_until(set(0, 4)?, &flag, Sequence::new())?], true),
        (vec![Program::repeat_until(Sequence::new(), &flag, set(0, 4)?)?], false),
        (vec![Program::discard(&x), set(0, 1)?], true),
    ];
    for (row, (writes, temporary)) in table.into_iter().enumerate() {
        let program = Sequence::from_iter(writes.into_iter().chain([Program::print("x", &x)]));
        assert_eq!(graph.compile(program)?.state_bytes() == 0, temporary, "row {row}");
    }
    Ok(())
}
