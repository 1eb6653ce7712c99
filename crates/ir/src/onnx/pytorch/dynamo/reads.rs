//! Which tensor of the module each node means when it reads an initialiser.
//!
//! Merging redirects a node to an equal initialiser, but the text of its FX call still names the
//! tensor that it had. Calls that the optimiser removed show only as operands that no node makes.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::super::fx::{Call, Signature};
use super::super::{float_initialisers, stem};
use super::contents::{Contents, Form, VIEWS};
use crate::onnx::file::proto::{GraphFields, property};

/// With a factor of one or an addend of zero, these are removed as the views are.
const NEUTRAL: &[&str] = &["add", "div", "expand", "mul", "sub"];

/// An input of a node that must have an initialiser other than the one that it names.
pub(super) struct Redirect {
    pub(super) node: usize,
    pub(super) input: usize,
    pub(super) contents: Contents,
}

#[derive(Default)]
pub(super) struct Reads {
    pub(super) redirects: Vec<Redirect>,
    /// The tensors that some call names, each with the modules that make such a call.
    pub(super) named: IndexMap<usize, Vec<String>>,
    /// Each table with a `padding_idx`, and that index.
    pub(super) padding_rows: HashMap<usize, usize>,
    /// The running statistics of batch norms that were training.
    pub(super) statistics: HashSet<usize>,
    /// Whether a call that may have read a parameter has been removed.
    pub(super) lacks_calls: bool,
    /// Each input that lost a `detach`: its node, its place there, and the name of the lost call.
    pub(super) detached: Vec<(usize, usize, String)>,
    /// The running statistics that each module's batch norm took on its first call.
    first_statistics: HashMap<String, Vec<usize>>,
}

/// What every call is read against.
struct Context<'a> {
    graph: &'a GraphFields,
    signature: &'a Signature,
    contents: &'a [Contents],
    floats: HashMap<String, usize>,
    /// The FX values that have a counterpart in the file.
    present: HashSet<&'a str>,
    /// For each ONNX value that a node makes, the name of that node's call.
    makers: HashMap<&'a str, &'a str>,
    /// The ONNX values whose elements depend on an input or on a parameter.
    varying: HashSet<&'a str>,
}

impl Reads {
    pub(super) fn new(
        graph: &GraphFields,
        signature: &Signature,
        contents: &[Contents],
        folded: &[&str],
    ) -> Self {
        let mut calls = IndexMap::<&str, (Call<'_>, Vec<usize>)>::new();
        for (place, call) in
            graph.node.iter().enumerate().filter_map(|(i, it)| Some((i, Call::of(it)?)))
        {
            calls.entry(call.name).or_insert((call, Vec::new())).1.push(place);
        }
        let stored = graph.initializer.iter().map(|tensor| &*tensor.fields.name);
        let declared = signature.tensors.keys().chain(&signature.user_inputs).map(String::as_str);
        let made = graph.node.iter().flat_map(|node| &node.output).map(String::as_str);
        let present = stored.chain(declared).chain(made).chain(calls.keys().chain(folded).copied());
        let outputs = |(name, (_, nodes)): (&&'_ str, &(Call<'_>, Vec<usize>))| {
            Vec::from_iter(
                nodes
                    .iter()
                    .flat_map(|&it| &graph.node[it].output)
                    .map(|it| (it, name.to_string())),
            )
        };
        let makers = Vec::from_iter(calls.iter().flat_map(outputs));
        let context = Context {
            graph,
            signature,
            contents,
            floats: float_initialisers(graph),
            present: present.collect(),
            makers: makers.iter().map(|(value, call)| (value.as_str(), call.as_str())).collect(),
            varying: varying(graph, signature, contents),
        };
        let is_removed = |name: &&String| !context.present.contains(name.as_str());
        let lacks_calls =
            signature.outputs.iter().filter(is_removed).any(|it| !VIEWS.contains(&stem(it)));
        let mut reads = Self { lacks_calls, ..Self::default() };
        calls.values().for_each(|(call, nodes)| reads.add(&context, call, nodes));
        reads
    }

    fn add(&mut self, cx: &Context<'_>, call: &Call<'_>, nodes: &[usize]) {
        let tensors = call.operands.iter().filter_map(|it| cx.signature.tensors.get_index_of(*it));
        let mut unmatched = Vec::from_iter(tensors);
        self.note_arguments(cx, call, &mut unmatched);
        self.note_detaches(cx, call, nodes);
        // A product of ATen's `addmm` takes its bias first, and ONNX's takes it last.
        if call.operator == "addmm" {
            unmatched.reverse();
        }
        let named = unmatched.clone();

        let (mut unexplained, mut replaced) = (Vec::new(), Vec::new());
        for &node in nodes {
            for (input, name) in cx.graph.node[node].input.iter().enumerate() {
                match cx.floats.get(name).map(|&place| (place, &cx.contents[place])) {
                    _ if call.operands.contains(&&**name) => {}
                    Some((_, Contents::Tensor(held, _))) if unmatched.contains(held) => {
                        unmatched.remove(unmatched.iter().position(|it| it == held).unwrap_or(0));
                    }
                    Some((_, Contents::Computed(_))) => {}
                    Some((place, _)) => unexplained.push((node, input, place)),
                    None if cx.is_stand_in(call, name) => replaced.push(&**name),
                    None => {}
                }
            }
        }
        let is_literal = |place: usize| {
            cx.contents[place] == Contents::Constant
                && cx.graph.initializer[place].fields.dims.is_empty()
        };
        if unexplained.len() > unmatched.len() {
            unexplained.retain(|&(.., place)| !is_literal(place));
        }
        if let Some(node) =
            cx.product_without_bias(nodes).filter(|_| unmatched.len() == unexplained.len() + 1)
        {
            let contents = Contents::Tensor(unmatched.remove(unmatched.len() - 1), Form::Plain);
            self.redirects.push(Redirect { node, input: 2, contents });
        }

        let removed =
            call.operands.iter().filter(|it| !cx.present.contains(*it)).map(|it| stem(it));
        let removed = Vec::from_iter(removed);
        self.lacks_calls |= removed.iter().any(|it| !VIEWS.contains(it))
            && replaced.iter().any(|value| cx.varying.contains(value));
        if unexplained.len() <= unmatched.len() && !unexplained.is_empty() {
            // Tensors that are left over are not floats, such as a count of batches, or are lost.
            for ((node, input, _), tensor) in unexplained.into_iter().zip(unmatched) {
                let form = Form::within(call.operator, &cx.graph.node[node].op_type);
                let contents = Contents::Tensor(tensor, form.unwrap_or(Form::Plain));
                self.redirects.push(Redirect { node, input, contents });
            }
            return;
        }
        let passed_on = removed.iter().filter(|it| VIEWS.contains(it) || NEUTRAL.contains(it));
        let mut passed_on = passed_on.count().saturating_sub(replaced.len());
        for (node, input, place) in unexplained {
            match cx.contents[place] {
                Contents::Tensor(held, _) if named.contains(&held) => {}
                Contents::Tensor(..) if passed_on > 0 => {
                    (passed_on, self.lacks_calls) = (passed_on - 1, true);
                }
                Contents::Tensor(..) => {
                    self.lacks_calls |= !removed.is_empty();
                    self.redirects.push(Redirect { node, input, contents: Contents::Constant });
                }
                _ => {}
            }
        }
    }

    fn note_arguments(&mut self, cx: &Context<'_>, call: &Call<'_>, tensors: &mut Vec<usize>) {
        for &tensor in &*tensors {
            self.named.entry(tensor).or_default().push(call.module.into());
        }
        if let ("embedding", Some(&table)) = (call.operator, tensors.first()) {
            let row = call.arguments.get(2).and_then(|row| row.parse::<usize>().ok());
            self.padding_rows.extend(row.map(|row| (table, row)));
        }
        if call.operator.contains("batch_norm") && call.arguments.get(5) == Some(&"True") {
            let buffers = tensors.iter().filter(|&&it| !cx.signature.tensors[it].is_parameter);
            let buffers = Vec::from_iter(buffers.copied());
            self.statistics.extend(&buffers);
            if !buffers.is_empty() {
                self.first_statistics.insert(call.module.into(), buffers);
            } else if call.arguments.get(3).is_some_and(|mean| mean.starts_with("%getitem")) {
                // A later call names the statistics only as results of the call before.
                tensors.extend(self.first_statistics.get(call.module).into_iter().flatten());
            }
        }
    }

    /// The optimiser removes a `detach`, and its readers then read its operand.
    fn note_detaches(&mut self, cx: &Context<'_>, call: &Call<'_>, nodes: &[usize]) {
        let removed = Vec::from_iter(call.operands.iter().filter(|it| !cx.present.contains(*it)));
        for &node in nodes {
            let inputs = &cx.graph.node[node].input;
            let is_in_order =
                nodes.len() == 1 && inputs.len() == call.operands.len() && call.operator != "addmm";
            for (place, input) in inputs.iter().enumerate() {
                let meant = match removed[..] {
                    _ if is_in_order => &call.operands[place],
                    [only] if cx.is_stand_in(call, input) => only,
                    _ => continue,
                };
                if meant.starts_with("detach")
                    && removed.contains(&meant)
                    && cx.varying.contains(&**input)
                {
                    self.detached.push((node, place, meant.to_string()));
                }
            }
        }
    }
}

impl Context<'_> {
    /// Whether a node of `call` reads `value` in place of an operand that has been removed.
    fn is_stand_in(&self, call: &Call<'_>, value: &str) -> bool {
        match self.makers.get(value) {
            Some(maker) => *maker != call.name && !call.operands.contains(maker),
            None => {
                self.graph.input.iter().any(|input| input.name == value)
                    && !self.signature.user_inputs.iter().any(|it| call.operands.contains(&&**it))
            }
        }
    }

    /// The node of a call from which the optimiser took a bias of zeros.
    fn product_without_bias(&self, nodes: &[usize]) -> Option<usize> {
        nodes.iter().copied().find(|&node| {
            let node = &self.graph.node[node];
            let rule = property(&node.metadata_props, "pkg.onnxscript.rewriter.rule_name");
            node.op_type == "Gemm"
                && matches!(&node.input[..], [_, weight] if self.floats.contains_key(weight))
                && rule.is_none_or(|rule| rule.contains("RemoveOptionalBias"))
        })
    }
}

fn varying<'a>(
    graph: &'a GraphFields,
    signature: &Signature,
    contents: &[Contents],
) -> HashSet<&'a str> {
    let is_learnt = |contents: &Contents| match *contents {
        Contents::Tensor(tensor, _) => signature.tensors[tensor].is_parameter,
        _ => *contents != Contents::Constant,
    };
    let stored = graph.initializer.iter().zip(contents).filter(|(_, contents)| is_learnt(contents));
    let floats = graph
        .input
        .iter()
        .filter(|it| crate::onnx::Port::new(it).dtype().is_some_and(|it| it.is_float()));
    let mut varying: HashSet<&str> =
        stored.map(|(tensor, _)| &*tensor.fields.name).chain(floats.map(|it| &*it.name)).collect();
    for node in graph.node.iter().filter(|node| !matches!(&*node.op_type, "Shape" | "Size")) {
        if node.input.iter().any(|input| varying.contains(&**input)) {
            varying.extend(node.output.iter().map(String::as_str));
        }
    }
    varying
}
