//! Bringing each node what it reads: from another chip, from an earlier stage, or from the host.

use std::collections::HashMap;
use std::sync::Arc;

use crate::compile::lower::{Feed, Receive, Send, ToChip};
use crate::compile::passes::views::memory_under;
use crate::error::require;
use crate::graph::{BodyId, Node, Origin, Tags};
use crate::ops::view::Concat;
use crate::{Builder, Graph, Op, Result, SessionOptions, Value};

/// A longer chain of views is copied as it stands.
const MAX_VIEW_DEPTH: usize = 128;

/// A chip, and in a pipeline a stage.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    chip: usize,
    stage: Option<u32>,
}

/// `homes` has the chip of each weight, parameter and step's result.
pub(super) fn insert(
    graph: &mut Graph,
    homes: HashMap<Value, usize>,
    options: &SessionOptions,
) -> Result<()> {
    let streams = options.streams_batches();
    if let Some((name, _)) = graph.states().next().filter(|_| streams) {
        return Err(crate::Error::invalid(format_args!(
            "a pipeline cannot keep a cache or other state between batches, as `{name}` is; leave the pipeline out"
        )));
    }
    let mut mover = Mover { homes, streams, moved: HashMap::new() };
    graph.rewrite(|b, id| {
        let node = &b.graph()[id];
        if let Some(chip) = node.tags.chip.filter(|_| !node.is_view()) {
            let stage = node.tags.stage.filter(|_| b.body() == BodyId::MAIN);
            let mut inputs = node.inputs.clone();
            for input in &mut inputs {
                *input = mover.bring(b, *input, Place { chip, stage }, MAX_VIEW_DEPTH)?;
            }
            b.graph_mut()[id].inputs = inputs;
        }
        Ok(None)
    })?;
    if !streams {
        return Ok(());
    }
    // The last section streams out an output that shows more than one, or none.
    let last = graph.main().nodes.iter().map(|&id| &graph[id]).filter(|it| !it.is_view());
    let last = last.map(|it| (it.tags.stage, it.tags.chip.unwrap_or(0))).max();
    let (stage, chip) = last.unwrap_or((options.pipeline.then_some(0), 0));
    graph.edit(BodyId::MAIN, |b| {
        for (number, output) in b.graph().main().outputs.clone().into_iter().enumerate() {
            let place = mover.maker_of(b.graph(), output).unwrap_or(Place { chip, stage });
            b.graph_mut()[BodyId::MAIN].outputs[number] =
                mover.bring(b, output, place, MAX_VIEW_DEPTH)?;
        }
        Ok(())
    })
}

struct Mover {
    homes: HashMap<Value, usize>,
    streams: bool,
    /// The latest copy of each value on each chip, with its stage.
    moved: HashMap<(BodyId, Value, usize), (Option<u32>, Value)>,
}

impl Mover {
    /// The stage that a buffer belongs to. Any stage may use a weight, and what an update makes of one.
    fn stage_of(graph: &Graph, value: Value) -> Option<u32> {
        let maker = graph.producer(value).filter(|_| graph[value].body == Some(BodyId::MAIN))?;
        let is_update = maker.overwrites.iter().any(|it| maker.outputs[it.output] == value);
        maker.tags.stage.filter(|_| !is_update)
    }

    /// Where all the memory under `value` is made, if that is one place.
    fn maker_of(&self, graph: &Graph, value: Value) -> Option<Place> {
        let place = |buffer| {
            Some(Place {
                chip: *self.homes.get(&buffer)?,
                stage: graph.producer(buffer)?.tags.stage,
            })
        };
        memory_under(graph, [value]).into_iter().map(place).reduce(|a, b| a.filter(|_| a == b))?
    }

    /// `value`, with all its memory at `to`.
    fn bring(&mut self, b: &mut Builder, value: Value, to: Place, depth: usize) -> Result<Value> {
        let (graph, key) = (b.graph(), (b.body(), value, to.chip));
        let under = memory_under(graph, [value]);
        let is_here = |&buffer: &Value| {
            self.homes.get(&buffer) == Some(&to.chip)
                && Self::stage_of(graph, buffer).is_none_or(|it| Some(it) == to.stage)
        };
        if under.iter().all(is_here) {
            return Ok(value);
        }
        let earlier = self.moved.get(&key).copied().filter(|it| it.0 <= to.stage);
        if let Some((_, moved)) =
            earlier.filter(|it| it.0 == to.stage || graph.constant(value).is_some())
        {
            return Ok(moved);
        }
        let (info, maker) = (graph[value].info.clone(), self.maker_of(graph, value));
        let is_constant = under.iter().all(|&source| graph.constant(source).is_some());
        // Only a view that leaves something out is cheaper to send than what it shows.
        let shows_all =
            |inputs: &[Value]| inputs.iter().all(|&x| graph[x].info.len() <= info.len());
        let view = graph.producer(value).filter(|node| node.is_view() && depth > 0);
        let is_remade = is_constant || self.streams && maker.is_none();
        let view = view.filter(|view| is_remade || shows_all(&view.inputs)).cloned();
        let is_given = matches!(graph[value].origin, Origin::Input | Origin::Setting(_));
        let (home, number) =
            (under.first().and_then(|it| self.homes.get(it)).copied(), graph.node_bound());

        let moved = if let Some(data) = graph.constant(value).cloned() {
            b.graph_mut().add_value(info, Origin::Constant(data), None)
        } else if let Some(view) = view {
            let inputs =
                match view.op_as::<Concat>().filter(|_| to.stage.is_none() && !self.streams) {
                    Some(_) => self.bring_parts(b, &view, to, depth - 1)?,
                    None => view
                        .inputs
                        .iter()
                        .map(|&x| self.bring(b, x, to, depth - 1))
                        .collect::<Result<_>>()?,
                };
            add(b, view.op, &inputs, Some(to))?
        } else if self.streams && is_given {
            require!(
                b.body() == BodyId::MAIN,
                "a subgraph reads {}, which is streamed to each batch; pass it in as an argument",
                b.graph().describe_value(value)
            );
            add(b, Arc::new(Feed { number }), &[value], Some(to))?
        } else if let Some(stage) = to.stage {
            let from = match (earlier, maker, home) {
                (Some((stage, copy)), Some(_), _) => (copy, Place { stage, ..to }),
                (_, Some(maker), _) if maker.chip == to.chip || maker.stage == Some(stage - 1) => {
                    (value, maker)
                }
                // It waits on the chip that has it, and crosses just in time.
                (.., Some(chip)) if maker.is_some() || b.graph().producer(value).is_none() => {
                    let relay = Place { chip, stage: Some(stage - 1) };
                    (self.bring(b, value, relay, depth)?, relay)
                }
                _ => {
                    return Err(crate::Error::invalid(
                        "a view of too many others cannot cross stages; copy it first",
                    ));
                }
            };
            let (delay, number) = (stage - from.1.stage.unwrap_or(0), b.graph().node_bound());
            let sent =
                add(b, Arc::new(Send { number, delay, chip: to.chip }), &[from.0], Some(from.1))?;
            add(b, Arc::new(Receive { number, delay, info }), &[sent], Some(to))?
        } else {
            add(
                b,
                Arc::new(ToChip { chip: to.chip, number }),
                &[value],
                home.map(|chip| Place { chip, stage: None }),
            )?
        };
        self.homes.insert(moved, to.chip);
        self.moved.insert(key, (to.stage, moved));
        Ok(moved)
    }

    /// The inputs of a concatenation. Neighbours from one chip cross together, since each copy costs a sync.
    fn bring_parts(
        &mut self,
        b: &mut Builder,
        concat: &Node,
        to: Place,
        depth: usize,
    ) -> Result<Vec<Value>> {
        let made =
            Vec::from_iter(concat.inputs.iter().map(|&it| (it, self.maker_of(b.graph(), it))));
        let mut parts = Vec::new();
        for run in made.chunk_by(|a, b| a.1 == b.1 && a.1.is_some_and(|it| it.chip != to.chip)) {
            let values = Vec::from_iter(run.iter().map(|it| it.0));
            parts.push(match values[..] {
                [one] => self.bring(b, one, to, depth)?,
                _ => {
                    let joined = add(b, concat.op.clone(), &values, None)?;
                    self.bring(b, joined, to, 0)?
                }
            });
        }
        Ok(parts)
    }
}

fn add(b: &mut Builder, op: Arc<dyn Op>, inputs: &[Value], place: Option<Place>) -> Result<Value> {
    let tags = Tags {
        chip: place.map(|it| it.chip),
        stage: place.and_then(|it| it.stage),
        ..b.tags.clone()
    };
    let (body, outputs) = (b.body(), op.infer(&b.graph().infos(inputs))?);
    let node = b.graph_mut().add_node(body, op, inputs.into(), outputs, tags);
    Ok(b.graph()[node].outputs[0])
}
