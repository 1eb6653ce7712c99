//! The program that applies the sums of gradients, and clears them.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::gradients::{Change, first_values, tags};
use super::off_chip::{Load, Store};
use super::precision::Refresh;
use super::selection::Trainable;
use super::step::{Updater, loss_scale};
use super::update::Clear;
use super::{Plan, names};
use crate::compile::options::UpdateLayout;
use crate::compile::passes::views::memory_under;
use crate::graph::{Origin, Phase};
use crate::{Builder, Graph, OptimizerState, Result, Session, SessionOptions, Value};

/// Compiles it beside `running`, which adds to the sums. Each weight is updated on the chip that reads it.
pub(super) fn compile(running: &Session, plan: &Plan, options: &SessionOptions) -> Result<Session> {
    let (model, used) = (running.graph(), weights_in_use(running.graph()));
    let is_off_chip =
        plan.training.optimizer_state == OptimizerState::OffChip && options.target.has_exchange();
    let chip = |it: &Trainable| {
        let names = [&*it.name, &names::working_copy(&it.name), &names::gradient_sum(&it.name)];
        names.into_iter().find_map(|name| *used.get(name)?)
    };
    let weights =
        Vec::from_iter(plan.weights.iter().map(|it| Trainable { chip: chip(it), ..it.clone() }));

    let (mut b, mut changes, mut sums) = (Builder::new(), Vec::new(), Vec::new());
    let same =
        |b: &mut Builder, name: &str| b.weight(name, first_values(model, model.value(name)?)?);
    let scale = loss_scale(&mut b, plan)?;
    for trainable in &weights {
        let (weight, sum) =
            (same(&mut b, &trainable.name)?, same(&mut b, &names::gradient_sum(&trainable.name))?);
        let dtype = b.info(weight)?.dtype();
        let gradient = b.tagged(tags(trainable, Phase::Update), |b| b.cast(sum, dtype))?;
        sums.push(sum);
        changes.push(Change { trainable, weight, gradient, indices: None });
    }
    let updater = Updater::new(&mut b, plan, scale, &mut changes)?;
    for (change @ &Change { trainable, weight, .. }, sum) in changes.iter().zip(sums) {
        b.tagged(tags(trainable, Phase::Update), |b| -> Result<()> {
            let stored = [&[weight][..], &updater.state(b, change)?].concat();
            let is_off_chip =
                |at: usize| is_off_chip && (at > 0 || !used.contains_key(&*trainable.name));
            let mut loaded = stored.clone();
            for (_, value) in loaded.iter_mut().enumerate().filter(|it| is_off_chip(it.0)) {
                *value = b.apply_one(Load(b.graph().node_bound()), &[*value])?;
            }
            let changed = updater.add(b, change, &loaded)?;
            let copy = names::working_copy(&trainable.name);
            if used.contains_key(&*copy) {
                same(b, &copy).and_then(|copy| {
                    b.apply(Refresh(b.graph().node_bound()), &[copy, changed[0]])
                })?;
            }
            for at in (0..stored.len()).filter(|&at| is_off_chip(at)) {
                b.apply(Store(b.graph().node_bound()), &[stored[at], changed[at]])?;
            }
            b.apply(Clear, &[sum]).map(drop)
        })?;
    }
    let (graph, mut layout) =
        (b.finish()?, UpdateLayout { is_state_off_chip: is_off_chip, ..UpdateLayout::default() });
    for (name, _) in graph.weights() {
        let list = match used.contains_key(name) {
            true if name.ends_with(&names::gradient_sum("")) => &mut layout.sums,
            true => &mut layout.gathered,
            false => &mut layout.state,
        };
        list.push(name.into());
        layout.chips.extend(used.get(name).copied().flatten().map(|chip| (name.into(), chip)));
    }
    let options = SessionOptions {
        fetches: IndexMap::new(),
        batches: None,
        pipeline: false,
        // With the state off chip a call's arguments are loaded in place, and so cost no copy.
        copy_cost_pruning: options.copy_cost_pruning && !is_off_chip,

        placements: Vec::new(),
        update: Some(Arc::new(layout)),
        ..options.clone()
    };
    running.placed_beside(&graph, &options)
}

/// The weights that some node uses, each with the chip of the first that does.
pub(super) fn weights_in_use(graph: &Graph) -> HashMap<&str, Option<usize>> {
    let mut used = HashMap::new();
    let name = |value: Value| {
        graph[value].name.as_deref().filter(|_| matches!(graph[value].origin, Origin::Weight(_)))
    };
    for node in graph.main().nodes.iter().rev().map(|&id| &graph[id]).filter(|node| !node.is_view())
    {
        let read = memory_under(graph, node.inputs.iter().copied());
        used.extend(read.into_iter().filter_map(name).map(|name| (name, node.tags.chip)));
    }
    let returned = memory_under(graph, graph.main().outputs.iter().copied());
    returned.into_iter().filter_map(name).for_each(|name| _ = used.entry(name).or_insert(None));
    used
}
