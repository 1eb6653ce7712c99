//! Which weights are trained: the model's parameters, less those that the user leaves out.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use tilegraph::DType;

use super::Training;
use crate::graph::provenance::{Repeats, Role};
use crate::ops::elementwise::{Binary, Cast};
use crate::ops::quantise::{Dequantise, DequantiseBlocks, Quantise};
use crate::ops::shape::Detach;
use crate::{BinaryOp, Data, Error, Graph, Result, Value};

/// An error lists this many tensors of each kind.
const LISTED: usize = 12;

/// A weight that steps change.
#[derive(Clone, Debug)]
pub(super) struct Trainable {
    pub(super) name: Arc<str>,
    /// The type that the model gives it. One of 16 bits is trained as `f32`.
    pub(super) dtype: DType,
    pub(super) is_pruned: bool,
    pub(super) repeats: Option<Repeats>,
    pub(super) padding_row: Option<usize>,
    /// The label of the first node that reads it, under which a profile shows its update.
    pub(super) layer: Option<Arc<str>>,
    /// The chip of its update, once that is known.
    pub(super) chip: Option<usize>,
}

impl Trainable {
    pub(super) fn plain(name: &str, dtype: DType) -> Self {
        Self {
            name: name.into(),
            dtype,
            is_pruned: false,
            repeats: None,
            padding_row: None,
            layer: None,
            chip: None,
        }
    }
}

pub(super) struct Selection {
    pub(super) trained: Vec<Trainable>,
    /// The weights that a pattern freezes. Their running statistics stay as they are too.
    pub(super) frozen: HashSet<String>,
}

/// A float weight of the graph, or a parameter that its file has lost.
struct Candidate<'a> {
    /// Its own name, and then the others that it answers to.
    names: Vec<String>,
    data: Option<&'a Data>,
}

impl Selection {
    /// The weights to train for a loss of `output`, unless the file leaves some in doubt.
    pub(super) fn new(graph: &Graph, output: Value, training: &Training) -> Result<Self> {
        let candidates = candidates(graph);
        let [frozen, pruned, chosen] =
            [&training.frozen, &training.pruned, &training.only].map(|it| select(it, &candidates));
        let (frozen, pruned, chosen) = (frozen?, pruned?, chosen?);
        let (reaching, mut trained) = (reaching(graph, output), Vec::new());
        let scales = scales(graph);
        let mut doubts = IndexMap::<Doubt, BTreeSet<String>>::new();
        for (place, Candidate { names, data }) in candidates.iter().enumerate() {
            if frozen[place] || !(training.only.is_empty() || chosen[place]) {
                continue;
            }
            let (name, facts) = (&names[0], graph.facts(&names[0]).cloned().unwrap_or_default());
            let is_named = |names: &[String]| training.only.iter().any(|it| names.contains(it));
            let doubt = match (data, &facts.role) {
                (None, _) => Some((Doubt::Lost, format!("`{name}`"))),
                _ if scales.contains(&graph.value(name)?) && !is_named(names) => continue,
                (_, Role::Buffer) if is_named(names) => None,
                (_, Role::Buffer | Role::RunningStatistic) => continue,
                (_, Role::Parameter) => None,
                _ if is_named(&names[..1]) || !reaching.contains(&graph.value(name)?) => None,
                (_, Role::ParameterOrBuffer) => {
                    (!chosen[place]).then(|| (Doubt::Kind, format!("`{name}`")))
                }
                (Some(data), Role::FoldedLayer) => {
                    let is_open = !chosen[place] && !pruned[place] && is_partly_zero(data)?;
                    is_open.then(|| (Doubt::Mask, format!("`{name}`")))
                }
                (_, Role::PerhapsTiedTo(other)) => {
                    Some((Doubt::Tie, format!("`{name}` and `{other}`")))
                }
                (_, Role::ComputedFrom(sources)) => Some((
                    Doubt::Computed,
                    match &sources[..] {
                        [only] if only == name => format!("`{name}`"),
                        [] => format!("`{name}`"),
                        _ => format!("`{name}`, from `{}`", sources.join("` and `")),
                    },
                )),
            };
            if let Some((doubt, tensor)) = doubt.filter(|_| !training.guesses_parameters) {
                doubts.entry(doubt).or_default().insert(tensor);
            } else if let Some(info) = data.map(Data::info).filter(|info| !info.is_empty()) {
                let (is_pruned, repeats, padding_row) =
                    (pruned[place], facts.repeats, facts.padding_row);
                trained.push(Trainable {
                    layer: None,
                    chip: None,
                    is_pruned,
                    repeats,
                    padding_row,
                    ..Trainable::plain(name, info.dtype())
                });
            }
        }
        if !doubts.is_empty() {
            return Err(Error::UnsettledParameters {
                doubts: doubts.iter().map(Doubt::explain).collect(),
            });
        }
        let frozen = candidates.into_iter().zip(frozen).filter(|it| it.1);
        Ok(Self { trained, frozen: frozen.map(|(mut it, _)| it.names.swap_remove(0)).collect() })
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Doubt {
    Kind,
    Mask,
    Tie,
    Computed,
    Lost,
}

impl Doubt {
    fn explain((doubt, tensors): (&Self, &BTreeSet<String>)) -> String {
        let (problem, remedy) = match doubt {
            Self::Kind => (
                "these may be parameters or buffers",
                "leave buffers out with --freeze NAME, or list all that is to be trained with --train-only PATTERN",
            ),
            Self::Mask => (
                "these have many zeros, which a pruning mask may have made",
                "--keep-pruned PATTERN keeps the zeros, as a mask would, and --train-only '*' trains them too",
            ),
            Self::Tie => (
                "these are equal, and may be one parameter or two",
                "if they are two, give the first name of each pair to --train-only in full, and add --train-only '*' for the other parameters; or --freeze them",
            ),
            Self::Computed => (
                "the exporter worked these out from parameters or buffers that it did not keep",
                "--freeze NAME leaves one as it is, and --train-only with its full name trains it as it stands; add --train-only '*' for the other parameters",
            ),
            Self::Lost => (
                "the exporter removed these parameters, or merged them past recovery",
                "--freeze NAME goes on without one",
            ),
        };
        let listed = Vec::from_iter(tensors.iter().take(LISTED).map(String::as_str)).join("; ");
        let more =
            tensors.len().checked_sub(LISTED + 1).map(|more| format!("; and {} more", more + 1));
        format!("\n- {problem}: {listed}{}\n  {remedy}", more.unwrap_or_default())
    }
}

fn candidates(graph: &Graph) -> Vec<Candidate<'_>> {
    let uses = graph.uses();
    // An exporter numbers a matrix that it has transposed, but names the node that reads it.
    let reader_name = |name: &str| {
        let reader =
            uses.readers(*graph.names.get(name)?).first().filter(|_| name.contains("::"))?;
        Some(graph[*reader].tags.label.trim_start_matches('/').replace('/', "."))
    };
    let floats = graph.weights().filter(|weight| weight.1.info().dtype().is_float());
    let stored = floats.map(|(name, data)| {
        let aliases = graph.facts(name).into_iter().flat_map(|facts| facts.aliases.iter().cloned());
        let names = [name.to_owned()].into_iter().chain(aliases).chain(reader_name(name));
        Candidate { names: names.collect(), data: Some(data) }
    });
    let lost = graph.provenance.iter().flat_map(|provenance| &provenance.lost);
    stored.chain(lost.map(|name| Candidate { names: vec![name.clone()], data: None })).collect()
}

/// Whether a twentieth of a sample of its elements are zero, and yet not all.
fn is_partly_zero(data: &Data) -> Result<bool> {
    const RUNS: usize = 32;
    const RUN: usize = 16;
    let (len, mut sample) = (data.info().len(), Vec::new());
    for start in (0..len).step_by((len / RUNS + 1).max(RUN)) {
        sample.extend(data.elements(start..len.min(start + RUN))?.to_f64());
    }
    let zeros = sample.iter().filter(|&&x| x == 0.0).count();
    Ok((sample.len().div_ceil(20).max(2)..sample.len()).contains(&zeros))
}

/// The floats to which a gradient of `output` may flow.
fn reaching(graph: &Graph, output: Value) -> HashSet<Value> {
    let mut reached = HashSet::from([output]);
    for node in graph.main().nodes.iter().rev().map(|&node| &graph[node]) {
        if node.op_as::<Detach>().is_none() && node.outputs.iter().any(|it| reached.contains(it)) {
            reached.extend(node.inputs.iter().filter(|&&it| graph[it].info.dtype().is_float()));
        }
    }
    reached
}

/// The scales and zero points of quantised tensors, which are no parameters.
fn scales(graph: &Graph) -> HashSet<Value> {
    let (mut scales, nodes) = (HashSet::new(), || graph.main().nodes.iter().map(|&id| &graph[id]));
    for node in nodes().rev() {
        let is_arranged = node.is_view() || node.op_as::<Cast>().is_some();
        if node.op_as::<Quantise>().is_some()
            || node.op_as::<Dequantise>().is_some()
            || node.op_as::<DequantiseBlocks>().is_some()
        {
            scales.extend(&node.inputs[1..]);
        } else if is_arranged && scales.contains(&node.outputs[0]) {
            scales.extend(&node.inputs);
        }
    }
    // Dynamic quantising multiplies the activations' scale by that of the weights.
    for node in nodes().filter(|it| it.op_as::<Binary>().is_some_and(|op| op.0 == BinaryOp::Mul)) {
        if node.inputs.iter().any(|&it| graph.producer(it).is_some() && scales.contains(&it)) {
            scales.extend(&node.inputs);
        }
    }
    scales
}

/// For each candidate, whether one of `patterns` stands for it.
fn select(patterns: &[String], candidates: &[Candidate<'_>]) -> Result<Vec<bool>> {
    let answers =
        |pattern: &str, it: &Candidate<'_>| it.names.iter().any(|name| matches(pattern, name));
    let mut selected = vec![false; candidates.len()];
    for pattern in patterns {
        let readings = [pattern.clone(), format!("*{pattern}*")];
        let reading =
            readings.iter().find(|reading| candidates.iter().any(|it| answers(reading, it)));
        let reading = reading.ok_or_else(|| {
            let names = candidates.iter().map(|it| &*it.names[usize::from(it.names.len() > 1)]);
            Error::unknown_name("weight that matches", pattern, names)
        })?;
        selected.iter_mut().zip(candidates).for_each(|(is, it)| *is |= answers(reading, it));
    }
    Ok(selected)
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    let skip = |name: &'_ str| {
        middle.split('*').try_fold(name, |name, part| Some(name.split_once(part)?.1)).is_some()
    };
    inner.is_some_and(skip)
}
