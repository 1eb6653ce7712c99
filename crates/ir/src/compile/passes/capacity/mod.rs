//! Gives a graph whose sizes vary fixed shapes, with room to spare.
//!
//! Each such value is kept as [rows](super::rows), whose number is a run-time extent. An operator
//! that treats rows alone then runs as it is, and its time follows the live rows. A view along a
//! dimension that varies becomes a copy, whose loops the run supplies. Inputs and outputs are in
//! row-major order, so the caller's arrays are the first rows of theirs.

mod copies;
mod room;

use copies::Strided;
use foldhash::HashMap;
pub(crate) use room::Demands;
pub(super) use room::rounded_up;
use tilegraph::DType;

use super::confine::only_moves;
use super::prune;
use super::rows::RowLayout;
use super::rows::rules::{Operand, Rule, is_row_wise_formula};
use crate::error::require;
use crate::graph::size::{Assumptions, Polynomial};
use crate::graph::{BodyId, Node, Origin, Values};
use crate::limits::MAX_ELEMENTS;
use crate::ops::generate::Iota;
use crate::ops::live::Live;
use crate::ops::matmul::MatMul;
use crate::ops::narrow::FirstRows;
use crate::ops::sizes::SizeTensor;
use crate::{Builder, Error, Graph, Result, SessionOptions, Size, Value, ValueInfo};

/// Takes a graph that has been [confined](super::confine). If anything in it varies, it gains a last
/// input, which is a vector of `i64`. Returns what each entry of that must be.
pub(crate) fn run(
    graph: &mut Graph,
    assumptions: &Assumptions,
    demands: &Demands,
    capacities: &[usize],
) -> Result<Vec<Polynomial>> {
    // Its length is known only at the end.
    let open = ValueInfo::new(DType::I64, [MAX_ELEMENTS.min(usize::MAX as u64) as usize]);
    let numbers = graph.add_value(open, Origin::Input, Some(BodyId::MAIN));
    let mut pass = Pass {
        assumptions,
        demands,
        capacities,
        numbers,
        entries: Vec::new(),
        vectors: <_>::default(),
        counts: <_>::default(),
        forms: <_>::default(),
        arranged: <_>::default(),
        views: <_>::default(),
    };
    graph.edit(BodyId::MAIN, |b| pass.main(b))?;
    if !pass.entries.is_empty() {
        graph[numbers].name = Some("sizes".into());
        graph[BodyId::MAIN].inputs.push(numbers);
    }
    graph[numbers].info = ValueInfo::new(DType::I64, [pass.entries.len()]);
    // Later passes look at dead values too, and must not pin their sizes.
    graph.values().for_each(|value| graph[value].info = graph[value].info.current());
    prune::run(graph, &SessionOptions::new())?;
    Ok(pass.entries)
}

/// A value as it is kept: `[capacity, ..]` if it varies, and otherwise as it is.
#[derive(Clone)]
struct Form {
    tensor: Value,
    layout: RowLayout,
}

struct Pass<'a> {
    assumptions: &'a Assumptions,
    demands: &'a Demands,
    capacities: &'a [usize],
    /// The input that holds the entries.
    numbers: Value,
    entries: Vec<Polynomial>,
    vectors: HashMap<Vec<Size>, Value>,
    /// The scalar that binds each count, by its atom.
    counts: HashMap<usize, Value>,
    forms: HashMap<Value, Form>,
    arranged: HashMap<(Value, Vec<Size>, RowLayout), Value>,
    /// For each view that became a copy, what it copies from. Other copies go straight to that.
    views: HashMap<Value, Strided>,
}

impl Pass<'_> {
    fn main(&mut self, b: &mut Builder) -> Result<()> {
        let main = std::mem::take(&mut b.graph_mut()[BodyId::MAIN]);
        b.graph_mut()[BodyId::MAIN].name = main.name;
        for input in main.inputs {
            let input = self.input(b, input)?;
            b.graph_mut()[BodyId::MAIN].inputs.push(input);
        }
        for id in main.nodes {
            let node = b.graph()[id].clone();
            b.tags = node.tags.clone();
            if node.varies(b.graph()) {
                self.node(b, &node).map_err(|error| error.in_node(b.graph().describe_node(id)))?;
            } else {
                let inputs = node
                    .inputs
                    .iter()
                    .map(|x| self.forms.get(x).map_or(*x, |form| form.tensor))
                    .collect();
                b.graph_mut()[id].inputs = inputs;
                b.graph_mut()[BodyId::MAIN].nodes.push(id);
            }
        }
        b.tags = <_>::default();
        for output in main.outputs {
            let sizes = b.sizes(output)?;
            let tensor = match sizes.iter().any(|size| *size == 0) {
                true => self.form(b, output).tensor,
                false => self.arrange(b, output, &sizes, &RowLayout::in_order(&sizes))?,
            };
            let graph = b.graph_mut();
            graph[tensor].name = graph[tensor].name.take().or(graph[output].name.clone());
            graph[BodyId::MAIN].outputs.push(tensor);
        }
        Ok(())
    }

    fn input(&mut self, b: &mut Builder, input: Value) -> Result<Value> {
        let (record, sizes) = (b.graph()[input].clone(), b.sizes(input)?);
        if !record.info.varies() {
            return Ok(input);
        }
        let (layout, is_empty) = (RowLayout::in_order(&sizes), sizes.iter().any(|size| *size == 0));
        let shape = if is_empty { vec![0] } else { self.kept_shape(&sizes, &layout)? };
        let (info, is_state) =
            (record.info.with_shape(shape), matches!(record.origin, Origin::State));
        info.check_size()?;
        let kept = b.graph_mut().add_value(info, record.origin, record.body);
        b.graph_mut()[kept].name = record.name;
        // An append says itself how much of its state is live.
        let tensor = if is_state || is_empty { kept } else { self.live(b, kept, &layout.rows())? };
        self.forms.insert(input, Form { tensor, layout });
        Ok(kept)
    }

    fn node(&mut self, b: &mut Builder, node: &Node) -> Result<()> {
        let (output, sizes) = (node.outputs[0], b.sizes(node.outputs[0])?);
        if sizes.iter().any(|size| *size == 0) {
            let empty = b.filled(&b.info(output)?.current(), 0)?;
            self.set(output, empty, RowLayout::leading(&[0.into()], 0));
            return Ok(());
        }
        if let Some(SizeTensor(info, sizes)) = node.op_as() {
            let numbers =
                self.vector(b, sizes).and_then(|numbers| b.reshape(numbers, info.shape()))?;
            self.set(output, b.cast(numbers, info.dtype())?, RowLayout::in_order(&info.sizes()));
            return Ok(());
        }
        if let Some(Iota(info)) = node.op_as() {
            let layout = RowLayout::in_order(&sizes);
            let all = b.iota(info.dtype(), self.kept_shape(&sizes, &layout)?)?;
            let live = self.live(b, all, &layout.rows())?;
            self.set(output, live, layout);
            return Ok(());
        }
        if let Some(rule) = self.rule_as_it_lies(b, node) {
            return self.apply(b, node, &rule);
        }
        if only_moves(node) {
            return self.copy_view(b, node);
        }
        match self.rule_after_copying(b.graph(), node) {
            Some(rule) => self.apply(b, node, &rule),
            None => self.along_first_dimension(b, node),
        }
    }

    fn rule_as_it_lies(&self, b: &Builder, node: &Node) -> Option<Rule> {
        let mut leads =
            (0..node.inputs.len()).filter(|&lead| b.graph()[node.inputs[lead]].info.varies());
        leads.find_map(|lead| {
            Rule::find(b.graph(), node, lead, &self.form(b, node.inputs[lead]).layout)
        })
    }

    fn rule_after_copying(&self, graph: &Graph, node: &Node) -> Option<Rule> {
        if is_row_wise_formula(graph, node) {
            return Rule::of_formula(
                graph,
                node,
                RowLayout::of_varying(&graph.sizes_of(node.outputs[0])),
            );
        }
        let mut leads =
            (0..node.inputs.len()).filter(|&lead| graph[node.inputs[lead]].info.varies());
        leads.find_map(|lead| {
            Rule::find(
                graph,
                node,
                lead,
                &RowLayout::of_varying(&graph.sizes_of(node.inputs[lead])),
            )
        })
    }

    fn apply(&mut self, b: &mut Builder, node: &Node, rule: &Rule) -> Result<()> {
        let mut inputs = Values::new();
        for (&input, operand) in node.inputs.iter().zip(&rule.inputs) {
            inputs.push(match operand {
                Operand::Shared => self.form(b, input).tensor,
                Operand::Rows(sizes, layout) => self.arrange(b, input, sizes, layout)?,
            });
        }
        let (rows, is_product) = (rule.outputs[0].rows(), node.op_as::<MatMul>().is_some());
        let lhs = b.shape(inputs[0])?;
        let outputs = match &lhs[..] {
            // A product has one dimension of rows, and its extent must count them all.
            [capacity, within @ .., _]
                if is_product
                    && rule.inputs[1] == Operand::Shared
                    && within.iter().any(|&it| it > 1) =>
            {
                let matrix = b.flatten_dims(inputs[0], 0..lhs.len() - 1)?;
                inputs[0] = self.live(b, matrix, &(&rows * within.iter().product::<usize>()))?;
                let product = rule.apply(b, &inputs)?[0];
                let product = b.reshape_dims(product, 0..1, &[&[*capacity], within].concat())?;
                Values::from_slice(&[self.live(b, product, &rows)?])
            }
            _ => rule.apply(b, &inputs)?,
        };
        for ((&output, mut tensor), layout) in node.outputs.iter().zip(outputs).zip(&rule.outputs) {
            if rule.drops_extent {
                tensor = self.live(b, tensor, &rows)?;
            }
            self.set(output, tensor, layout.clone());
        }
        Ok(())
    }

    /// For an operator whose operands and results vary only along their first dimensions.
    fn along_first_dimension(&mut self, b: &mut Builder, node: &Node) -> Result<()> {
        let mut inputs = Values::new();
        for &input in &node.inputs {
            let sizes = b.sizes(input)?;
            require!(!sizes.iter().skip(1).any(Size::varies), "it has no rule for {sizes:?}");
            inputs.push(match b.graph()[input].origin {
                Origin::State => self.form(b, input).tensor,
                _ if !b.info(input)?.varies() => self.form(b, input).tensor,
                _ => self
                    .arrange(b, input, &sizes, &RowLayout::leading(&sizes, 1))
                    .and_then(|rows| b.flatten_dims(rows, 0..2))?,
            });
        }
        let outputs = match node.op_as() {
            Some(FirstRows(count)) => {
                let binder = b.cast(inputs[1], DType::I64).and_then(|it| b.reshape(it, [1]))?;
                self.counts.extend(count.polynomial().atoms().map(|atom| (atom, binder)));
                let room = self.capacity_of(count)?;
                let rows = b.slice(inputs[0], 0, 0..room)?;
                Values::from_slice(&[self.live(b, rows, count)?])
            }
            None => b.apply_shared(node.op.clone(), &inputs)?,
        };
        for (&output, mut tensor) in node.outputs.iter().zip(outputs) {
            let sizes = b.sizes(output)?;
            let layout = RowLayout::in_order(&sizes);
            if b.info(output)?.varies() {
                tensor = b.reshape(tensor, self.kept_shape(&sizes, &layout)?)?;
            }
            self.set(output, tensor, layout);
        }
        Ok(())
    }

    fn set(&mut self, value: Value, tensor: Value, layout: RowLayout) {
        self.forms.insert(value, Form { tensor, layout });
    }

    fn form(&self, b: &Builder, value: Value) -> Form {
        let fixed =
            || Form { tensor: value, layout: RowLayout::in_order(&b.graph().sizes_of(value)) };
        self.forms.get(&value).cloned().unwrap_or_else(fixed)
    }

    /// The shape in which a value of these sizes is kept.
    fn kept_shape(&self, sizes: &[Size], layout: &RowLayout) -> Result<Vec<usize>> {
        let unsuited = || Error::invalid(format_args!("{sizes:?} cannot be kept as rows"));
        let row = layout.row_shape(sizes).ok_or_else(unsuited)?;
        let rows =
            sizes.iter().any(Size::varies).then(|| self.capacity_of(&layout.rows())).transpose()?;
        Ok(rows.into_iter().chain(row).collect())
    }

    fn capacity_of(&self, size: &Size) -> Result<usize> {
        let capacity = self.demands.capacity_of(size, self.assumptions, self.capacities);
        capacity.ok_or_else(|| Error::invalid(format_args!("there is no room for {size} rows")))
    }

    fn live(&mut self, b: &mut Builder, tensor: Value, rows: &Size) -> Result<Value> {
        let count = self.vector(b, std::slice::from_ref(rows))?;
        b.apply_one(Live, &[tensor, count])
    }

    /// A vector that holds `sizes` in each run.
    fn vector(&mut self, b: &mut Builder, sizes: &[Size]) -> Result<Value> {
        if let Some(&known) = self.vectors.get(sizes) {
            return Ok(known);
        }
        let polynomials = sizes.iter().map(|size| size.polynomial().into_owned());
        let vector = if sizes.iter().any(Size::has_count) {
            let each = polynomials.map(|it| self.computed(b, &it)).collect::<Result<Vec<_>>>()?;
            b.concat(&each, 0)?
        } else {
            self.supplied(b, polynomials)?
        };
        Ok(*self.vectors.entry(sizes.into()).or_insert(vector))
    }

    /// Numbers that the caller works out before the run.
    fn supplied(
        &mut self,
        b: &mut Builder,
        numbers: impl IntoIterator<Item = Polynomial>,
    ) -> Result<Value> {
        let first = self.entries.len();
        self.entries.extend(numbers);
        let is_known = !self.entries[first..].iter().any(|it| self.assumptions.has_count(it));
        require!(is_known, "a size uses a count that no earlier node has found");
        b.apply_one(
            crate::ops::view::Slice {
                dim: 0,
                start: first,
                step: 1,
                len: self.entries.len() - first,
            },
            &[self.numbers],
        )
    }

    /// A number that depends on counts, as a vector of one.
    fn computed(&mut self, b: &mut Builder, number: &Polynomial) -> Result<Value> {
        let (counted, rest): (Vec<_>, Vec<_>) = number
            .terms()
            .iter()
            .cloned()
            .partition(|term| term.0.iter().any(|atom| self.counts.contains_key(atom)));
        let mut terms = Vec::new();
        if !rest.is_empty() || counted.is_empty() {
            terms.push(self.supplied(b, [Polynomial::sum(rest)])?);
        }
        for (mut atoms, factor) in counted {
            let mut factors =
                Vec::from_iter(atoms.iter().filter_map(|atom| self.counts.get(atom).copied()));
            atoms.retain(|atom| !self.counts.contains_key(atom));
            if factor != 1 || !atoms.is_empty() {
                factors.push(self.supplied(b, [Polynomial::sum([(atoms, factor)])])?);
            }
            terms.push(factors[1..].iter().try_fold(factors[0], |x, &y| b.mul(x, y))?);
        }
        terms[1..].iter().try_fold(terms[0], |x, &y| b.add(x, y))
    }
}
