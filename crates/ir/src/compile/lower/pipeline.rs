//! A program that loops over the batches of a run, with its chips as a pipeline if it has stages.
//!
//! In cycle `c`, stage `s` works on batch `c - s`. A cycle runs the chips side by side, and then makes all the
//! copies between them at once. A chip runs its later stages first, which frees the entries of its stashes
//! that the earlier ones are about to fill.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use ops_elementwise::{Expr, fill, map_in_place};
use tilegraph::profile::{Label, Phase};
use tilegraph::{DType, Function, Graph, InputStream, OutputStream, Program, Sequence, Tensor};

use super::Lowerer;
use super::batch::add_copies;
use crate::compile::passes::views::memory_under;
use crate::graph::BodyId;
use crate::{Result, Value};

/// A stage, and a chip that works in it.
pub(super) type Section = (u32, usize);

/// The host's ends of a program that streams its batches.
#[derive(Default)]
pub(crate) struct Streams {
    /// An input or a setting has one for each section that reads it.
    pub(crate) feeds: Vec<(Value, InputStream)>,
    /// One for each output that is not empty.
    pub(crate) outputs: Vec<Option<OutputStream>>,
}

#[derive(Default)]
pub(super) struct Pipeline {
    pub(super) streams: Streams,
    pub(super) sections: BTreeMap<Section, Sequence>,
    /// What each `Receive` reads: one tensor, or a stash with an entry for each batch in flight.
    pub(super) kept: HashMap<usize, Tensor>,
    /// The copies between chips.
    pub(super) links: Vec<[Tensor; 2]>,
    /// For a section and a size of stash, the entry of the batch at hand.
    slots: BTreeMap<(Section, u32), Tensor>,
}

impl Pipeline {
    pub(super) fn slot(
        &mut self,
        graph: &mut Graph,
        section: Section,
        entries: u32,
    ) -> Result<Tensor> {
        if let Some(slot) = self.slots.get(&(section, entries)) {
            return Ok(slot.clone());
        }
        let slot = graph.add_mapped_variable(DType::U32, [1], "entry of the stash")?;
        Ok(self.slots.entry((section, entries)).or_insert(slot).clone())
    }

    fn program(&mut self, graph: &mut Graph, batches: usize) -> Result<Sequence> {
        let (mut program, label) =
            (Sequence::new(), |name| Label::new("pipeline", name, Phase::Forward));
        for (&(section, entries), slot) in &self.slots {
            let (graph, next) = (&mut *graph.on_chip(section.1)?, Expr::input(0) + 1);
            let [mut start, mut advance] = [Sequence::new(), Sequence::new()];
            fill(graph, slot, 0, &mut start, "first entry")?;
            map_in_place(
                graph,
                &next.lt(entries).select(&next, 0),
                &[slot],
                &mut advance,
                "next entry",
            )?;
            program.add(Program::labelled(label("Count"), start));
            self.sections
                .entry(section)
                .or_default()
                .add(Program::labelled(label("Count"), advance));
        }
        let stages = self.sections.keys().last().map_or(1, |section| section.0 + 1);
        let mut chips = BTreeMap::<usize, Vec<(u32, Function)>>::new();
        for ((stage, chip), work) in std::mem::take(&mut self.sections).into_iter().rev() {
            chips
                .entry(chip)
                .or_default()
                .push((stage, Function::new(&format!("stage {stage}"), work)));
        }
        let mut links = Sequence::new();
        add_copies(&self.links, &mut links)?;
        let links = Program::labelled(label("ToChip"), links);
        let cycle = |active: Range<u32>| {
            let branches = chips.values().map(|all| {
                Sequence::from_iter(
                    all.iter().filter(|it| active.contains(&it.0)).map(|it| Program::call(&it.1)),
                )
            });
            let branches = branches.filter(|branch| !branch.is_empty()).map(Program::from);
            Sequence::from_iter([Program::parallel(branches), links.clone()])
        };
        (1..stages).for_each(|filled| program.add(cycle(0..filled)));
        program.add(Program::repeat(batches + 1 - stages as usize, cycle(0..stages)));
        (1..stages).for_each(|drained| program.add(cycle(drained..stages)));
        Ok(program)
    }
}

impl Lowerer<'_> {
    /// Lowers the main body between streams, for so many batches.
    pub(super) fn streamed(
        &mut self,
        graph: &mut Graph,
        batches: usize,
    ) -> Result<(Sequence, Streams)> {
        let (ir, mut each) = (self.ir, Sequence::new());
        self.body(BodyId::MAIN, graph, &mut each)?;
        for (&output, name) in ir.main().outputs.iter().zip(&ir.output_names) {
            let info = &ir[output].info;
            let stream =
                (!info.is_empty()).then(|| graph.add_output_stream(info.dtype(), info.len(), name));
            let stream = stream.transpose()?;
            if let Some(stream) = &stream {
                let makers =
                    memory_under(ir, [output]).into_iter().filter_map(|it| ir.producer(it));
                let last = self.pipeline.sections.keys().last().copied();
                let section = makers.filter_map(|maker| maker.tags.section()).max().or(last);
                let tensor =
                    self.tensors.get(output, &mut *graph.on_chip(section.map_or(0, |it| it.1))?)?;
                let program =
                    section.map_or(&mut each, |it| self.pipeline.sections.entry(it).or_default());
                program.add(Program::copy_to_stream(&tensor, stream)?);
            }
            self.pipeline.streams.outputs.push(stream);
        }
        let program = match self.pipeline.sections.is_empty() {
            true => Sequence::from_iter([Program::repeat(batches, each)]),
            false => self.pipeline.program(graph, batches)?,
        };
        Ok((program, std::mem::take(&mut self.pipeline.streams)))
    }
}
