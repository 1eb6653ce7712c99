//! Turns `[batch, length]` into one dimension of real tokens.
//!
//! Attention, and every node around it that treats each token alone, moves to `[tokens, ..]`.
//! Whatever else those read is computed on the padded batch, and its real rows are taken. Whatever
//! else reads them gets zeros for the padding. The graph gains the [`TOKEN_TABLES`] as inputs.

mod analysis;

use analysis::{Analysis, Condition, TokenRule};
use foldhash::HashMap;
use ops_elementwise::BinaryOp;
use tilegraph::DType;

use super::prune;
use super::rows::RowLayout;
use super::rows::rules::Operand;
use super::strides::{Factor, by_stride, counts, inverse};
use crate::graph::size::Symbols;
use crate::graph::{BodyId, Node, NodeId, Origin, Values};
use crate::ops::attention::Attention;
use crate::ops::live::TakeRows;
use crate::ops::loss::IGNORED_LABEL;
use crate::ops::narrow::FirstRows;
use crate::{Builder, Graph, Result, SessionOptions, Size, Value, ValueInfo};

/// The last inputs of a packed graph, all `i64`. The first is a scalar. The next two have an entry
/// for each position of the padded batch: where the token of that number lies in the batch, and
/// the number of the token that lies there, or -1. The rest have one for each sequence.
pub(crate) const TOKEN_TABLES: [&str; 6] =
    ["token count", "token positions", "token numbers", "offsets", "lengths", "starts"];

/// What it takes to find the real tokens of a batch.
pub(crate) struct Padding {
    /// It has the model's inputs. It gives the masks, as `f32` of rank 4, and then the tensors that
    /// must be zero throughout the padding, with a row for each position of the batch.
    pub(crate) probe: Graph,
    pub(crate) marks: Marks,
}

/// How to read the probe's outputs.
pub(crate) struct Marks {
    /// The number of sequences, and their length with padding.
    pub(crate) batch: [Size; 2],
    pub(crate) masks: usize,
    /// From each start and for each length, every sequence must hold real tokens.
    pub(crate) real: Vec<[Size; 2]>,
}

/// How many rows the packed tokens have.
#[derive(Clone, Copy)]
pub(crate) enum Room<'a> {
    /// As many as each run has tokens.
    Counted(&'a Symbols),
    /// This many. The spare ones repeat the batch's first position, and nothing reads their results.
    Fixed(usize),
}

/// Packs a simplified graph, or leaves it as it is and says why.
pub(crate) fn run(graph: &mut Graph, room: Room<'_>) -> Result<Result<Padding, String>> {
    let whole = graph.clone();
    let checked = Analysis::new(&whole).and_then(|analysis| Ok((analysis.conditions()?, analysis)));
    let (conditions, analysis) = match checked {
        Ok(checked) => checked,
        Err(why) => return Ok(Err(why)),
    };
    let padding = padding(&whole, &analysis, conditions)?;
    let mut packer = Packer::new(graph, &analysis, room)?;
    graph.rewrite(|b, id| {
        match (id.index() < whole.node_bound()).then(|| analysis.rule(id)).flatten() {
            Some(rule) => packer.add_node(b, &whole[id], &b.graph()[id].inputs.clone(), rule),
            None => Ok(None),
        }
    })?;
    prune::run(graph, &SessionOptions::new())?;
    Ok(Ok(padding))
}

fn padding(whole: &Graph, analysis: &Analysis<'_>, conditions: Vec<Condition>) -> Result<Padding> {
    let (mut probe, mut real) = (whole.clone(), Vec::new());
    let mask_of =
        |&id: &NodeId| Some(whole[id].inputs[whole[id].op_as::<Attention>()?.mask_input()?]);
    let masks =
        indexmap::IndexSet::<Value>::from_iter(whole.main().nodes.iter().filter_map(mask_of));
    let outputs = probe.edit(BodyId::MAIN, |b| -> Result<Vec<Value>> {
        let mut outputs = Vec::new();
        for &mask in &masks {
            let mask = b.reshape_dims(mask, 0..0, &[1; 4][b.info(mask)?.rank()..])?;
            outputs.push(b.cast(mask, DType::F32)?);
        }
        for condition in conditions {
            match condition {
                Condition::Real(places) => real.push(places),
                Condition::Ignored(labels, sizes, layout) => {
                    let is_counted = b.with_number(BinaryOp::NotEqual, labels, IGNORED_LABEL)?;
                    let is_counted = b.reshape_to(is_counted, sizes.clone())?;
                    outputs.push(as_table(b, is_counted, &sizes, &layout)?.0);
                }
                Condition::Zero(factor, Operand::Rows(sizes, layout)) => {
                    let factor = b.expand(factor, sizes.clone())?;
                    outputs.push(as_table(b, factor, &sizes, &layout)?.0);
                }
                Condition::Zero(_, Operand::Shared) => {
                    unreachable!("a shared factor is no condition")
                }
            }
        }
        Ok(outputs)
    })?;
    probe.output_names = (0..outputs.len()).map(|number| number.to_string().into()).collect();
    probe[BodyId::MAIN].outputs = outputs;
    prune::run(&mut probe, &SessionOptions::new())?;
    Ok(Padding { probe, marks: Marks { batch: analysis.batch.clone(), masks: masks.len(), real } })
}

struct Packer<'a> {
    analysis: &'a Analysis<'a>,
    /// Where each real token lies in the padded batch.
    positions: Value,
    /// The token at each position of the padded batch.
    numbers: Value,
    /// The offsets, the lengths and the starts.
    sequences: [Value; 3],
    /// The results of the packed nodes, by the values that they stand for.
    results: HashMap<Value, Value>,
    taken: HashMap<(Value, Operand), Value>,
}

impl<'a> Packer<'a> {
    fn new(graph: &mut Graph, analysis: &'a Analysis<'a>, room: Room<'_>) -> Result<Self> {
        let (all, each) = (vec![Size::product(&analysis.batch)], analysis.batch[..1].to_vec());
        let most = all[0].clone();
        let mut sizes = [vec![], all.clone(), all, each.clone(), each.clone(), each].into_iter();
        let [count, positions, numbers, sequences @ ..] = TOKEN_TABLES.map(|name| {
            let info = ValueInfo::sized(DType::I64, sizes.next().unwrap_or_default());
            let input = graph.add_value(info, Origin::Input, Some(BodyId::MAIN));
            graph[input].name = Some(name.into());
            graph[BodyId::MAIN].inputs.push(input);
            input
        });
        let nodes = graph.main().nodes.len();
        let positions = graph.edit(BodyId::MAIN, |b| match room {
            Room::Counted(symbols) => {
                b.apply_one(FirstRows(symbols.count("tokens", &most)), &[positions, count])
            }
            Room::Fixed(rows) => b.slice(positions, 0, 0..rows),
        })?;
        graph[BodyId::MAIN].nodes.rotate_left(nodes);
        Ok(Self {
            analysis,
            positions,
            numbers,
            sequences,
            results: <_>::default(),
            taken: <_>::default(),
        })
    }

    /// Adds the packed form of `node`, whose inputs have become `padded`. Returns what replaces its
    /// outputs, if they are no longer computed with padding.
    fn add_node(
        &mut self,
        b: &mut Builder,
        node: &Node,
        padded: &[Value],
        rule: &TokenRule,
    ) -> Result<Option<Values>> {
        let mut inputs = Vec::new();
        for ((&input, &padded), operand) in node.inputs.iter().zip(padded).zip(rule.inputs()) {
            inputs.push(self.operand(b, input, padded, operand)?);
        }
        let outputs = match (rule, node.op_as::<Attention>()) {
            (TokenRule::Alone(rule), _) => rule.apply(b, &inputs)?,
            (TokenRule::Attend(_), attention) => {
                let attention = Attention {
                    has_starts: true,
                    is_aligned: false,
                    ..*attention.expect("only attention attends")
                };
                for input in &mut inputs {
                    *input = b.flatten_dims(*input, 0..2)?;
                }
                let [offsets, lengths, starts] = self.sequences;
                inputs.extend(
                    [&[offsets, lengths], &padded[attention.mask_inputs()], &[starts]].concat(),
                );
                b.apply(attention, &inputs)?.into()
            }
        };
        self.results.extend(node.outputs.iter().copied().zip(outputs));
        let unpacked = node.outputs.iter().map(|&output| self.unpack(b, output));
        self.analysis.is_packed_result(node.outputs[0]).then(|| unpacked.collect()).transpose()
    }

    /// `value` as `[tokens, ..]`. If no packed node makes it so, its rows are taken from `padded`.
    fn operand(
        &mut self,
        b: &mut Builder,
        value: Value,
        padded: Value,
        operand: &Operand,
    ) -> Result<Value> {
        let Operand::Rows(sizes, layout) = operand else { return Ok(padded) };
        let made = self.results.get(&value).filter(|_| self.analysis.suits(value, operand));
        let rows = match made.or(self.taken.get(&(value, operand.clone()))) {
            Some(&rows) => rows,
            None => {
                let (table, digits) = as_table(b, padded, sizes, layout)?;
                let indices = self.indices(b, &digits, &layout.rows())?;
                let rows = b.apply_one(TakeRows, &[table, indices])?;
                *self.taken.entry((value, operand.clone())).or_insert(rows)
            }
        };
        let row = layout.row_shape(sizes).expect("a rule's layouts suit their tensors");
        b.reshape_dims(rows, 1..b.info(rows)?.rank(), &row)
    }

    /// Each token's row in a table that has only these `digits` of its position among `all`.
    fn indices(&self, b: &mut Builder, digits: &[Factor], all: &Size) -> Result<Value> {
        if Size::product(digits.iter().map(|digit| &digit.count)) == *all {
            return Ok(self.positions);
        }
        let mut indices = b.full_like(self.positions, 0)?;
        for Factor { count, stride } in digits {
            let digit = b.with_size(BinaryOp::Div, self.positions, stride)?;
            let digit = b.with_size(BinaryOp::Rem, digit, count)?;
            indices =
                b.with_size(BinaryOp::Mul, indices, count).and_then(|high| b.add(high, digit))?;
        }
        Ok(indices)
    }

    /// A packed result in its own shape, with zeros for the padding.
    fn unpack(&self, b: &mut Builder, value: Value) -> Result<Value> {
        let (sizes, layout) = (b.sizes(value)?, self.analysis.layout(value));
        let dims = layout.and_then(|layout| layout.dims(&sizes)).expect("a result has a layout");
        let factors = Vec::from_iter(dims.into_iter().flatten());
        let order = by_stride(&factors);
        let rows = b.apply_one(TakeRows, &[self.results[&value], self.numbers])?;
        let rows = b.reshape_to(rows, counts(&factors, &order))?;
        b.permute(rows, inverse(&order)).and_then(|padded| b.reshape_to(padded, sizes))
    }
}

/// `x`, which broadcasts to `sizes`, as a matrix with a row for each row of `layout` that it does
/// not repeat. Also gives the factors that number those rows, outermost first.
fn as_table(
    b: &mut Builder,
    x: Value,
    sizes: &[Size],
    layout: &RowLayout,
) -> Result<(Value, Vec<Factor>)> {
    let mut own = [vec![Size::from(1); sizes.len() - b.info(x)?.rank()], b.sizes(x)?].concat();
    let mut factors = Vec::new();
    for (dim, all) in
        layout.dims(sizes).expect("a rule's layouts suit their tensors").into_iter().enumerate()
    {
        if own[dim] != 1 || all.iter().any(|factor| factor.stride == 0) {
            own[dim] = sizes[dim].clone();
            factors.extend(all.into_iter().map(|factor| (factor, true)));
        } else {
            factors.extend(all.into_iter().map(|factor| (factor, false)));
        }
    }
    let (factors, is_kept): (Vec<Factor>, Vec<bool>) = factors.into_iter().unzip();
    let (order, x) = (by_stride(&factors), b.expand(x, own)?);
    let count = |place: usize| if is_kept[place] { factors[place].count.clone() } else { 1.into() };
    let x = b.reshape_to(x, Vec::from_iter((0..factors.len()).map(count)))?;
    let digits = factors.iter().filter(|factor| factor.stride != 0).count();
    let x = b.permute(x, &order).and_then(|x| b.flatten_dims(x, digits..order.len()))?;
    let kept = order[..digits].iter().filter(|&&place| is_kept[place]);
    Ok((b.flatten_dims(x, 0..digits)?, kept.map(|&place| factors[place].clone()).collect()))
}
