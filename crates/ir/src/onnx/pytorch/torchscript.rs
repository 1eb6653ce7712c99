//! Files from `torch.onnx.export(dynamo=False)`, which leave only names and roles to go by.
//!
//! | initialiser | is |
//! |---|---|
//! | `norm.weight`, `temperature` | an entry of the module's `state_dict`: a parameter or a buffer |
//! | `onnx::MatMul_7`, `412` | worked out from such entries, usually by transposing a layer's weight |
//! | the output of an `Identity` | either of those, merged into an equal one |

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{ReadTensor, float_initialisers, module_and_leaf, stem, values};
use crate::graph::provenance::{InFile, Provenance, Repeats, Role, WeightFacts};
use crate::onnx::file::proto::{GraphFields, NodeProto};

/// The most tables that a layer's weight is compared with, to see whether it is tied to one.
const MAX_TIE_CANDIDATES: usize = 16;

pub(super) fn restore(
    graph: &mut GraphFields,
    provenance: &mut Provenance,
    read: &mut ReadTensor<'_>,
) {
    separate(graph, provenance, read);
    let (floats, readers) = (float_initialisers(graph), Readers::new(graph));
    let tensors = || graph.initializer.iter().filter(|it| floats.contains_key(&it.fields.name));
    let mut matrices = HashMap::<&[i64], Vec<_>>::new();
    for tensor in
        tensors().filter(|it| is_module_name(&it.fields.name) && it.fields.dims.len() == 2)
    {
        matrices.entry(&tensor.fields.dims).or_default().push(tensor);
    }
    matrices.values_mut().for_each(|it| it.sort_by_key(|it| !readers.is_table(&it.fields.name)));
    let wrapper = tensors().find_map(|tensor| readers.unscoped_prefix(&tensor.fields.name));

    for tensor in tensors() {
        let (name, dims) = (&*tensor.fields.name, &*tensor.fields.dims);
        let facts = provenance.weights.entry(name.into()).or_default();
        let role = if is_module_name(name) {
            if readers.is_table(name) {
                facts.padding_row = read(tensor).and_then(|table| values::zeroed_row(&table));
            }
            readers.role_of_named(name, dims.len())
        } else if let (Some(product), &[rows, columns]) = (readers.product_with(name), dims) {
            let bias = readers.bias_after(product, &floats);
            let by_bias =
                bias.and_then(|bias| Some(format!("{}weight", bias.strip_suffix("bias")?)));
            let by_scope = scope(product).map(|scope| readers.weight_name(scope));
            let in_full = by_scope.as_ref().zip(wrapper).map(|(name, it)| format!("{it}{name}"));
            facts.aliases.extend(by_bias.into_iter().chain(in_full).chain(by_scope));
            let candidates = matrices.get(&[columns, rows][..]).into_iter().flatten();
            let tied = candidates.take(MAX_TIE_CANDIDATES).find(|other| {
                read(tensor).zip(read(other)).is_some_and(|(a, b)| values::are_transposes(&a, &b))
            });
            facts.repeats = tied.map(|other| Repeats::TransposeOf(Arc::from(&*other.fields.name)));
            // A `Linear` without a bias is a module of one node.
            let is_layer =
                bias.is_some() || scope(product).is_some_and(|it| readers.scope_sizes[it] == 1);
            match tied {
                None if !is_layer => Role::ParameterOrBuffer,
                None => Role::FoldedLayer,
                Some(_) => Role::Parameter,
            }
        } else if is_literal(name, dims.len()) {
            Role::Buffer
        } else {
            Role::ComputedFrom(Vec::new())
        };
        if facts.role == Role::Parameter {
            facts.role = role;
        }
    }
}

/// Turns each `Identity` that stands for another tensor of the module into an initialiser.
fn separate(graph: &mut GraphFields, provenance: &mut Provenance, read: &mut ReadTensor<'_>) {
    let (floats, readers) = (float_initialisers(graph), Readers::new(graph));
    let merged = graph.node.iter().filter_map(|node| match (&node.input[..], &node.output[..]) {
        ([source], [name]) if node.op_type == "Identity" && scope(node).is_none() => {
            let is_exporters = is_module_name(name) || is_numbered(name);
            Some((&**name, &graph.initializer[*floats.get(source)?])).filter(|_| is_exporters)
        }
        _ => None,
    });
    let merged = Vec::from_iter(merged);
    let mut is_uniform = |tensor| read(tensor).is_some_and(|data| values::is_uniform(&data));
    // Equal random parameters under two names show that one module is a deep copy of another.
    let named = merged.iter().filter(|(name, source)| is_module_name(name) && !is_uniform(source));
    let copied: HashSet<_> =
        named.map(|(name, source)| differing(name, &source.fields.name)).collect();

    let mut separated = Vec::new();
    for &(name, source) in &merged {
        let original = &*source.fields.name;
        let [own, other] = [name, original].map(|it| readers.product_with(it).and_then(scope));
        let [own_bias, other_bias] = [name, original].map(|it| {
            readers.product_with(it).and_then(|product| readers.bias_after(product, &floats))
        });
        let paths = [own, other].map(|scope| scope.map(module_path).unwrap_or_default());
        // The second call of a module `a` has the scope `a_1`.
        let is_called_again =
            own.zip(other).is_some_and(|(own, other)| own != other && stem(own) == other);
        let role = if is_module_name(name) {
            Role::Parameter
        } else if own_bias == other_bias && (own_bias.is_some() || is_called_again) {
            continue;
        } else if is_uniform(source) || copied.contains(&differing(&paths[0], &paths[1])) {
            Role::Parameter
        } else {
            Role::PerhapsTiedTo(original.into())
        };
        let facts =
            WeightFacts { role, in_file: InFile::MergedInto(original.into()), ..<_>::default() };
        provenance.weights.insert(name.into(), facts);
        separated.push(source.clone());
        separated.last_mut().expect("it was just pushed").fields.name = name.into();
    }
    let names: HashSet<String> =
        separated.iter().map(|tensor| tensor.fields.name.clone()).collect();
    graph.node.retain(|node| {
        node.op_type != "Identity" || !node.output.iter().any(|it| names.contains(it))
    });
    graph.initializer.extend(separated);
}

/// Who reads each value.
struct Readers<'a> {
    /// Each node with the place of the value among its inputs.
    of: HashMap<&'a str, Vec<(&'a NodeProto, usize)>>,
    /// The nodes that each module makes itself.
    scope_sizes: HashMap<&'a str, usize>,
}

impl<'a> Readers<'a> {
    fn new(graph: &'a GraphFields) -> Self {
        let (mut of, mut scope_sizes) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for node in &graph.node {
            node.input
                .iter()
                .zip(0..)
                .for_each(|(it, i)| of.entry(&**it).or_default().push((node, i)));
            scope(node).into_iter().for_each(|scope| *scope_sizes.entry(scope).or_default() += 1);
        }
        Self { of, scope_sizes }
    }

    fn find(&self, value: &str, op_type: &str, places: &[usize]) -> Option<&'a NodeProto> {
        let mut readers = self.of.get(value)?.iter();
        readers
            .find(|(node, place)| node.op_type == op_type && places.contains(place))
            .map(|it| it.0)
    }

    fn is_table(&self, value: &str) -> bool {
        self.find(value, "Gather", &[0]).is_some()
    }

    fn product_with(&self, matrix: &str) -> Option<&'a NodeProto> {
        self.find(matrix, "MatMul", &[1])
    }

    /// The name of the module's own tensor that is added to a product, if it is called a bias.
    fn bias_after(&self, product: &NodeProto, floats: &HashMap<String, usize>) -> Option<&'a str> {
        let sum = self.find(product.output.first()?, "Add", &[0, 1])?;
        let is_bias =
            |it: &&String| it.ends_with("bias") && (floats.contains_key(*it) || is_module_name(it));
        sum.input.iter().find(is_bias).map(String::as_str).filter(|_| scope(sum) == scope(product))
    }

    /// The name of the weight of the `Linear` that has this scope.
    fn weight_name(&self, scope: &str) -> String {
        // PEFT keeps an adapter's two layers in dictionaries, which leave only their key in a scope.
        if let Some((outer, key)) = scope.rsplit_once('/')
            && key != "base_layer"
            && self.scope_sizes.contains_key(&*format!("{outer}/base_layer"))
        {
            let is_second = stem(key) != key && self.scope_sizes.contains_key(stem(scope));
            let (layer, key) = if is_second { ("lora_B", stem(key)) } else { ("lora_A", key) };
            return format!("{}{layer}.{key}.weight", module_path(outer));
        }
        module_path(scope) + "weight"
    }

    /// The start of a tensor's name that its reader's scope lacks. A wrapper that calls `forward`
    /// itself leaves no scope.
    fn unscoped_prefix<'n>(&self, name: &'n str) -> Option<&'n str> {
        let path = module_path(scope(self.of.get(name)?.first()?.0)?);
        let prefix = name.strip_suffix(module_and_leaf(name).1)?.strip_suffix(&path)?;
        Some(prefix).filter(|it| it.ends_with('.') && !path.is_empty())
    }

    /// PyTorch's own layers have a `weight` and a `bias`, or names such as `in_proj_weight`.
    fn role_of_named(&self, name: &str, rank: usize) -> Role {
        let leaf = module_and_leaf(name).1;
        if self.find(name, "BatchNormalization", &[3, 4]).is_some() || leaf.starts_with("running_")
        {
            Role::Buffer
        } else if (leaf == "weight" || leaf.ends_with("_proj_weight")) && rank > 0
            || (leaf == "bias" || leaf.ends_with("_proj_bias")) && rank == 1
        {
            Role::Parameter
        } else {
            Role::ParameterOrBuffer
        }
    }
}

/// The part of a node's name that says which module made it: `/layers.0/norm` of `/layers.0/norm/Add`.
fn scope(node: &NodeProto) -> Option<&str> {
    node.name.rsplit_once('/').map(|(scope, _)| scope).filter(|_| node.name.starts_with('/'))
}

/// What the names of a module's tensors start with: `blocks.0.base.` for `/blocks/blocks.0/base`.
fn module_path(scope: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in scope.split('/').filter(|part| !part.is_empty()) {
        parts.pop_if(|outer| part.strip_prefix(*outer).is_some_and(|rest| rest.starts_with('.')));
        parts.push(part);
    }
    parts.iter().flat_map(|part| [part, "."]).collect()
}

/// Two paths without the modules that they end in alike: `layers.0` and `layers.1`, in order.
fn differing(first: &str, second: &str) -> [String; 2] {
    let (mut first, mut second) = (first, second);
    while module_and_leaf(first).1 == module_and_leaf(second).1
        && !(first.is_empty() && second.is_empty())
    {
        (first, second) = (module_and_leaf(first).0, module_and_leaf(second).0);
    }
    [first.min(second).into(), first.max(second).into()]
}

fn is_numbered(name: &str) -> bool {
    name.contains("::") || name.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether a name may be one of the module's own. `val_7` is from a dynamo export without its notes.
fn is_module_name(name: &str) -> bool {
    !is_numbered(name) && !name.contains('/') && stem(name) != "val"
}

/// Whether another tool has made an initialiser of a constant that was written in the forward pass.
fn is_literal(name: &str, rank: usize) -> bool {
    name.contains("/Constant") || rank == 0 && !name.contains("::")
}
