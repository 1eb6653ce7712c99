//! What each initialiser of a dynamo export holds, by the notes on it.

use std::collections::HashMap;

use super::super::fx::{self, Signature};
use super::super::stem;
use crate::onnx::file::proto::{GraphFields, Property, PropertyFields, property};

/// Notes on an initialiser that was separated from another, so that a saved model reads the same.
const HOLDS: &str = "tilegraph.holds";
const FORM: &str = "tilegraph.form";

/// FX operators whose result has each element of the operand at most once.
#[rustfmt::skip]
pub(super) const VIEWS: &[&str] = &[
    "_to_copy", "_unsafe_view", "alias", "clone", "contiguous", "detach", "dropout", "flatten",
    "getitem", "narrow", "numpy_t", "permute", "reshape", "select", "slice", "squeeze", "t", "to",
    "transpose", "type_as", "unflatten", "unsqueeze", "view",
];

/// What an initialiser holds. Tensors of the module go by their places in the signature.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Contents {
    Constant,
    Tensor(usize, Form),
    /// A function of these parameters that the file does not spell out.
    Computed(Vec<usize>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Plain,
    Transposed,
    /// Some of its elements, each once.
    Part,
    /// Some of its rows, any number of times.
    Rows,
}

impl Form {
    const NAMES: [&str; 4] = ["plain", "transposed", "part", "rows"];

    /// The form in which a node reads an argument of the FX call that it is a part of, unless that
    /// is as it stands.
    pub(super) fn within(fx_operator: &str, op_type: &str) -> Option<Self> {
        match (fx_operator, op_type) {
            ("linear", "MatMul") => Some(Self::Transposed),
            ("group_norm" | "native_group_norm", "Mul" | "Add") | (_, "PRelu") => Some(Self::Part),
            _ => None,
        }
    }
}

impl Contents {
    /// The notes from which [`of_initialisers`] reads it back.
    pub(super) fn notes(&self, signature: &Signature) -> Vec<Property> {
        let (name, form) = match *self {
            Self::Tensor(tensor, form) => (&*signature.tensors[tensor].name, form),
            _ => ("", Form::Plain),
        };
        let note =
            |(key, value): (&str, &str)| PropertyFields { key: key.into(), value: value.into() };
        [(HOLDS, name), (FORM, Form::NAMES[form as usize])].map(note).map(Into::into).into()
    }
}

/// The contents of each initialiser, in order, and the names of all that was folded into them.
pub(super) fn of_initialisers<'a>(
    graph: &'a GraphFields,
    signature: &Signature,
) -> (Vec<Contents>, Vec<&'a str>) {
    const KIND: &str = "pkg.torch.export.graph_signature.InputSpec.kind";
    let places: HashMap<&str, usize> =
        signature.tensors.values().zip(0..).map(|(tensor, place)| (&*tensor.name, place)).collect();
    let described = graph.value_info.iter().chain(&graph.input);
    let notes: HashMap<&str, &[Property]> =
        described.map(|it| (&*it.name, &*it.metadata_props)).collect();
    let has_kinds =
        notes.values().any(|notes| property(notes, KIND).is_some_and(|it| it == "PARAMETER"));
    let mut forms = HashMap::new();
    for (node, call) in graph.node.iter().filter_map(|node| Some((node, fx::Call::of(node)?))) {
        let form = Form::within(call.operator, &node.op_type);
        forms.extend(node.input.iter().filter_map(|input| Some((&**input, form?))));
    }

    let (mut all, mut folded) = (Vec::new(), Vec::new());
    for tensor in graph.initializer.iter().map(|tensor| &tensor.fields) {
        let (name, own) = (&*tensor.name, &*tensor.metadata_props);
        let both = [own, notes.get(name).copied().unwrap_or_default()];
        let sources = Vec::from_iter(both.into_iter().flat_map(fx::folded_from));
        let tensors = sources.iter().filter_map(|source| places.get(source).copied());
        let mut parameters =
            Vec::from_iter(tensors.filter(|&it| signature.tensors[it].is_parameter));
        parameters.dedup();
        all.push(match (property(own, HOLDS), places.get(name), &parameters[..]) {
            (Some(held), ..) => {
                let form = Form::NAMES.iter().position(|&it| Some(it) == property(own, FORM));
                let form =
                    [Form::Plain, Form::Transposed, Form::Part, Form::Rows][form.unwrap_or(0)];
                places.get(held).map_or(Contents::Constant, |&place| Contents::Tensor(place, form))
            }
            // A rewrite that folds a batch norm into a layer keeps the layer's names, but no notes.
            (_, Some(&place), _)
                if has_kinds && both.iter().all(|it| property(it, KIND).is_none()) =>
            {
                Contents::Computed(vec![place])
            }
            (_, Some(&place), _) => Contents::Tensor(place, Form::Plain),
            (.., []) => Contents::Constant,
            (.., &[place]) => {
                let steps = sources.iter().copied().filter(|source| !places.contains_key(source));
                let is_matrix = tensor.dims.len() == 2;
                let form = folded_form(name, steps.map(stem).collect(), is_matrix, forms.get(name));
                form.map_or(Contents::Computed(parameters), |form| Contents::Tensor(place, form))
            }
            _ => Contents::Computed(parameters),
        });
        folded.extend(sources);
    }
    (all, folded)
}

/// The form of one parameter that the value `name` is. Values are named after the FX operators
/// that made them, but for the inner ones of a call, which are all `val`.
fn folded_form(
    name: &str,
    steps: Vec<&str>,
    is_matrix: bool,
    as_read: Option<&Form>,
) -> Option<Form> {
    let only = |others: &[&str]| {
        let mut steps = steps.iter().copied().chain([stem(name)]);
        steps.all(|step| step == "val" || VIEWS.contains(&step) || others.contains(&step))
    };
    match (stem(name), as_read) {
        ("t" | "numpy_t" | "permute" | "transpose", _) | ("val", Some(Form::Transposed))
            if steps.is_empty() && is_matrix =>
        {
            Some(Form::Transposed)
        }
        ("val", None) => None,
        // Its other steps made the indices.
        ("embedding", _) => Some(Form::Rows),
        _ if only(&[]) => Some(Form::Part),
        _ => only(&["arange", "embedding", "expand", "repeat"]).then_some(Form::Rows),
    }
}
