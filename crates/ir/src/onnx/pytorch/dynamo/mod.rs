//! Files from `torch.onnx.export(dynamo=True)`, whose notes say what each tensor was.

mod contents;
mod reads;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use contents::{Contents, Form};
use reads::{Reads, Redirect};

use super::fx::{self, Signature};
use super::{ReadTensor, float_initialisers, module_and_leaf, value_names, values};
use crate::Array;
use crate::graph::provenance::{InFile, Provenance, Repeats, Role, WeightFacts};
use crate::onnx::file::element_type;
use crate::onnx::file::proto::{GraphFields, NodeFields, NodeProto, TensorProto};

pub(super) fn restore(
    graph: &mut GraphFields,
    signature: &Signature,
    provenance: &mut Provenance,
    read: &mut ReadTensor<'_>,
) {
    let (contents, folded) = contents::of_initialisers(graph, signature);
    let mut reads = Reads::new(graph, signature, &contents, &folded);
    let mut stored = Vec::from_iter(contents.into_iter().map(|it| (it, InFile::Own)));
    separate(graph, signature, std::mem::take(&mut reads.redirects), &mut stored);
    restore_detaches(graph, std::mem::take(&mut reads.detached), provenance);

    let mut floats = Vec::from_iter(float_initialisers(graph).into_values());
    floats.sort_unstable();
    let mut copies = HashMap::<usize, Vec<(usize, Form)>>::new();
    for &place in &floats {
        match &stored[place].0 {
            Contents::Tensor(tensor, form) => {
                copies.entry(*tensor).or_default().push((place, *form))
            }
            Contents::Computed(tensors) => {
                tensors
                    .iter()
                    .for_each(|&it| copies.entry(it).or_default().push((place, Form::Part)));
            }
            Contents::Constant => {}
        }
    }
    let mut aliases = account_for_absent(graph, signature, &reads, &copies, provenance);
    let name_of = |place: usize| Arc::<str>::from(&*graph.initializer[place].fields.name);
    for place in floats {
        let (contents, in_file) = stored[place].clone();
        let mut facts = WeightFacts { in_file, role: Role::Buffer, ..WeightFacts::default() };
        let tensors = match contents {
            Contents::Constant => Vec::new(),
            Contents::Tensor(tensor, _) => vec![tensor],
            Contents::Computed(ref tensors) => tensors.clone(),
        };
        let names = Vec::from_iter(tensors.iter().map(|&it| signature.tensors[it].name.clone()));
        match contents {
            Contents::Tensor(tensor, _) if reads.statistics.contains(&tensor) => {
                facts.role = Role::RunningStatistic;
            }
            Contents::Tensor(tensor, form) if signature.tensors[tensor].is_parameter => {
                let repeats = match (form, &copies[&tensor][..]) {
                    (Form::Rows, [_]) => read(&graph.initializer[place])
                        .and_then(|data| values::first_equal_rows(&data))
                        .map(|rows| {
                            (0..)
                                .zip(&rows)
                                .any(|(row, &first)| row != first)
                                .then(|| Repeats::Rows(rows.into()))
                        }),
                    (_, [_]) | (Form::Plain, _) => Some(None),
                    (Form::Transposed, all) => {
                        let plain = all.iter().find(|copy| copy.1 == Form::Plain);
                        plain.map(|&(original, _)| Some(Repeats::TransposeOf(name_of(original))))
                    }
                    _ => None,
                };
                facts.role = repeats
                    .as_ref()
                    .map_or_else(|| Role::ComputedFrom(names.clone()), |_| Role::Parameter);
                facts.repeats = repeats.flatten();
                facts.padding_row =
                    reads.padding_rows.get(&tensor).copied().filter(|_| form == Form::Plain);
            }
            Contents::Computed(_) => facts.role = Role::ComputedFrom(names.clone()),
            _ => {}
        }
        facts.aliases = names;
        facts.aliases.extend(tensors.iter().flat_map(|&it| aliases.entry(it).or_default().clone()));
        provenance.weights.insert(name_of(place), facts);
    }
}

/// Gives each redirected input an initialiser with the contents that it means.
fn separate(
    graph: &mut GraphFields,
    signature: &Signature,
    redirects: Vec<Redirect>,
    stored: &mut Vec<(Contents, InFile)>,
) {
    let (floats, mut taken) = (float_initialisers(graph), value_names(graph));
    let own = floats.iter().filter(|(_, place)| matches!(stored[**place].0, Contents::Tensor(..)));
    let mut homes: HashMap<_, _> =
        own.map(|(name, &it)| ((stored[it].0.clone(), None), name.clone())).collect();
    for Redirect { node, input, contents } in redirects {
        let source = graph.node[node].input.get(input).cloned();
        let key = (contents.clone(), source.clone().filter(|_| contents == Contents::Constant));
        if !homes.contains_key(&key) {
            let copy = source.as_ref().map(|source| graph.initializer[floats[source]].clone());
            let Some(mut tensor) = copy.or_else(|| zero_bias(graph, &floats, node)) else {
                continue;
            };
            let mut name = match contents {
                Contents::Tensor(it, Form::Transposed) => {
                    format!("{}.T", signature.tensors[it].name)
                }
                Contents::Tensor(it, _) => signature.tensors[it].name.clone(),
                _ => format!("{}.constant", tensor.fields.name),
            };
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            (tensor.fields.name, tensor.fields.metadata_props) =
                (name.clone(), contents.notes(signature));
            graph.initializer.push(tensor);
            stored.push((
                contents,
                source.map_or(InFile::Dropped, |it| InFile::MergedInto(it.into())),
            ));
            homes.insert(key.clone(), name);
        }
        let inputs = &mut graph.node[node].input;
        inputs.resize(inputs.len().max(input + 1), String::new());
        inputs[input] = homes[&key].clone();
    }
}

/// Puts back the `Identity` that an export without optimising has for each `detach`, and lists them.
fn restore_detaches(
    graph: &mut GraphFields,
    mut lost: Vec<(usize, usize, String)>,
    provenance: &mut Provenance,
) {
    let mut taken = value_names(graph);
    lost.sort();
    for (done, (node, input, call)) in lost.into_iter().enumerate() {
        let mut name = call.clone();
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        let operand = std::mem::replace(&mut graph.node[node + done].input[input], name.clone());
        let identity = NodeFields {
            op_type: "Identity".into(),
            metadata_props: vec![fx::detach_note(&call, &operand)],
            input: vec![operand],
            output: vec![name],
            ..NodeFields::default()
        };
        // It goes before its reader. A second one for that reader goes between the two.
        graph.node.insert(node + done, identity.into());
    }
    let is_detach =
        |node: &&NodeProto| fx::Call::of(node).is_some_and(|it| it.operator == "detach");
    provenance
        .detached
        .extend(graph.node.iter().filter(is_detach).flat_map(|it| it.output.clone()));
}

/// Zeros for each column of a `Gemm`'s result.
fn zero_bias(
    graph: &GraphFields,
    floats: &HashMap<String, usize>,
    node: usize,
) -> Option<TensorProto> {
    /// A malformed weight may claim any size.
    const MAX_COLUMNS: usize = 1 << 24;
    let node = &graph.node[node];
    let weight = &graph.initializer[*floats.get(&node.input[1])?].fields;
    let is_transposed = node.attribute.iter().any(|it| it.name == "transB" && it.int == Some(1));
    let columns = usize::try_from(*weight.dims.get(usize::from(!is_transposed))?).ok()?;
    let dtype = element_type::from_code(weight.data_type.into()).ok()?;
    let zeros = Array::zeros(dtype, &[Some(columns).filter(|&it| it <= MAX_COLUMNS)?]).ok()?;
    Some(TensorProto::new("", &zeros))
}

/// A parameter that no initialiser holds is another name of one that is tied, or is unused, or is
/// lost. Lists the lost ones, and returns the other names of each tied one.
fn account_for_absent(
    graph: &GraphFields,
    signature: &Signature,
    reads: &Reads,
    copies: &HashMap<usize, Vec<(usize, Form)>>,
    provenance: &mut Provenance,
) -> HashMap<usize, Vec<String>> {
    // Under its module and its own name there, each parameter that a module or its parent borrows.
    let mut borrowed = HashMap::new();
    for (&tensor, modules) in
        reads.named.iter().filter(|(it, _)| signature.tensors[**it].is_parameter)
    {
        let (owner, leaf) = module_and_leaf(&signature.tensors[tensor].name);
        for module in modules {
            borrowed.entry((module_and_leaf(module).0, leaf)).or_insert(tensor);
            if module != owner {
                borrowed.insert((module, leaf), tensor);
            }
        }
    }
    let running: HashSet<&str> = graph.node.iter().filter_map(fx::module_of).collect();
    let mut aliases = HashMap::<usize, Vec<String>>::new();
    for (place, tensor) in signature.tensors.values().enumerate() {
        let (module, leaf) = module_and_leaf(&tensor.name);
        // Without the text of the calls, a parameter of a module that runs may have been merged.
        let is_used =
            reads.named.contains_key(&place) || reads.named.is_empty() && running.contains(module);
        match borrowed.get(&(module, leaf)) {
            _ if !tensor.is_parameter || copies.contains_key(&place) => {}
            Some(&tied) if !is_used => aliases.entry(tied).or_default().push(tensor.name.clone()),
            _ if is_used || reads.lacks_calls => provenance.lost.push(tensor.name.clone()),
            _ => {}
        }
    }
    aliases
}
