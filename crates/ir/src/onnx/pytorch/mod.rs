//! Finds a PyTorch module's parameters in the file that it was exported to.
//!
//! To an exporter, parameters, buffers and constants are all just tensors. It merges those that are
//! equal, and folds whatever it can compute from them. So before a model is imported, each
//! parameter is given an initialiser of its own again, which changes no result. What cannot be
//! undone is noted in the [`Provenance`], and stops training unless the user settles it.

mod dynamo;
mod fx;
mod recurrent;
mod torchscript;
mod values;

use std::collections::{HashMap, HashSet};

use super::file::element_type;
use super::file::proto::{GraphFields, ModelProto, TensorProto};
use crate::Data;
use crate::graph::provenance::{Provenance, Repeats};

/// Gives a tensor's values, unless they cannot be read. Importing then says why.
pub(super) type ReadTensor<'a> = dyn FnMut(&TensorProto) -> Option<Data> + 'a;

/// Separates the parameters of a file from PyTorch, and notes what each initialiser is.
pub(super) fn restore(
    model: &mut ModelProto,
    provenance: &mut Provenance,
    read: &mut ReadTensor<'_>,
) {
    let is_named = model.producer_name.as_deref() == Some(b"pytorch");
    let graph = &mut **model.graph.as_mut().expect("a decoded model has a graph");
    let signature = fx::Signature::of(graph);
    provenance.is_from_pytorch = is_named || signature.is_some();
    match signature {
        Some(signature) => dynamo::restore(graph, &signature, provenance, read),
        None if is_named => torchscript::restore(graph, provenance, read),
        None => {}
    }
    recurrent::restore(graph, provenance);
    share_names_of_copies(provenance);
}

/// The copies of one parameter answer to the same names, so that they are frozen together.
fn share_names_of_copies(provenance: &mut Provenance) {
    let original = |(name, facts): (
        &std::sync::Arc<str>,
        &crate::graph::provenance::WeightFacts,
    )| match &facts.repeats {
        Some(Repeats::TransposeOf(original)) => Some([name.clone(), original.clone()]),
        _ => None,
    };
    for pair in Vec::from_iter(provenance.weights.iter().filter_map(original)) {
        let mut names = Vec::from_iter(pair.iter().map(|name| name.to_string()));
        names.extend(pair.iter().flat_map(|name| provenance.weights[name].aliases.clone()));
        pair.iter().for_each(|name| provenance.weights[name].aliases = names.clone());
    }
}

/// The place of each initialiser of floats, by name.
fn float_initialisers(graph: &GraphFields) -> HashMap<String, usize> {
    let is_float = |tensor: &TensorProto| {
        element_type::from_code(tensor.fields.data_type.into()).is_ok_and(|it| it.is_float())
    };
    let floats = graph.initializer.iter().enumerate().filter(|(_, tensor)| is_float(tensor));
    floats.map(|(place, tensor)| (tensor.fields.name.clone(), place)).collect()
}

/// The names of the main graph's values.
fn value_names(graph: &GraphFields) -> HashSet<String> {
    let stored = graph.initializer.iter().map(|tensor| &tensor.fields.name);
    let made = graph.node.iter().flat_map(|node| &node.output);
    stored.chain(made).chain(graph.input.iter().map(|input| &input.name)).cloned().collect()
}

/// `name` without the number that tells it from others: `linear` for `linear_2`.
fn stem(name: &str) -> &str {
    match name.rsplit_once('_') {
        Some((stem, number)) if number.parse::<u32>().is_ok() => stem,
        _ => name,
    }
}

/// A parameter's module and its own name there: `layers.0.norm` and `weight`.
fn module_and_leaf(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}
