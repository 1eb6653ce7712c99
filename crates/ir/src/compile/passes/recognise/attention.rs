//! `softmax(adjusted(q·kᵀ))·v`, where the adjustments are scales, masks, casts and reshapes.

use ops_elementwise::{BinaryOp, UnaryOp};
use ops_nn::NanRows;
use ops_reduce::ReduceOp;
use tilegraph::DType;

use super::Facts;
use super::mask::{Adjustment, Mask};
use crate::compile::passes::pattern::MAX_VIEWS;
use crate::compile::passes::strides::{Factors, Walk, by_dimension};
use crate::graph::Values;
use crate::graph::formula::computed_in;
use crate::ops::elementwise::{Cast, Select};
use crate::ops::matmul::MatMul;
use crate::ops::reduce::Reduce;
use crate::ops::softmax::Softmax;
use crate::ops::view::Reshape;
use crate::{AttentionOptions, Builder, Graph, Result, Size, Value};

/// The most nodes between the two products, on either side of the softmax.
const MAX_STEPS: usize = 10;
/// Larger heads do not fit the kernel's blocks in a cache or a tile.
const MAX_HEAD_SIZE: usize = 256;
/// The gradients have a query in each lane, so plain products do better for fewer against many keys.
const LEAST_QUERIES: usize = 4;

struct Found {
    /// As the products take them, each with whether it must be transposed to `[.., tokens, size]`.
    operands: [(Value, bool); 3],
    scores: Value,
    /// In the order in which they are applied, each with its result.
    adjustments: Vec<(Adjustment, Value)>,
    nan_rows: NanRows,
}

pub(super) fn replace(b: &mut Builder, facts: &mut Facts, y: Value) -> Result<Option<Value>> {
    let graph = b.graph();
    let Some(found) =
        find(graph, y).filter(|found| found.suits_kernel(graph, facts.trained.is_training()))
    else {
        return Ok(None);
    };
    let masks = Values::from_iter(found.adjustments.iter().filter_map(|step| step.0.operand()));
    let operands = [&masks[..], &found.operands.map(|operand| operand.0)].concat();
    if masks.iter().any(|&mask| facts.trained.contains(graph, mask))
        || !facts.is_private(graph, y, &operands)
        || !Mask::can_express(&found.adjustments, facts.trained.is_training())
    {
        return Ok(None);
    }

    let (mut scale, mut operands) = (1.0, found.operands.map(|operand| operand.0));
    for operand in &mut operands[..2] {
        *operand = unscaled(b, *operand, &mut scale)?;
    }
    for (operand, (_, transposed)) in operands.iter_mut().zip(found.operands) {
        if transposed {
            *operand = b.transpose(*operand)?;
        }
    }
    let lead = found.batch_and_heads(b.graph(), operands[0]);
    for operand in &mut operands {
        let shape = [lead.clone(), last_two(b.graph(), *operand)].concat();
        *operand = b.reshape_to(*operand, shape)?;
    }
    share_key_heads(b, &mut operands)?;

    let ([batch, heads], [queries, keys]) = (lead, last_two(b.graph(), found.scores));
    let (shape, dtype) = ([batch, heads, queries, keys], b.info(y)?.dtype());
    let mut mask = Mask::new(shape, dtype);
    for &(adjustment, result) in &found.adjustments {
        if let Adjustment::Scale(factor) = adjustment {
            scale *= factor;
        }
        mask.apply(b, adjustment, result)?;
    }
    let mut options = mask.finish(b, AttentionOptions::new().scale(scale))?;
    options.rules.nan_rows = found.nan_rows;
    let attended = b.padded_attention(operands, &options)?;
    let shape = b.graph().sizes_of(y);
    b.reshape_to(attended, shape).map(Some)
}

fn find(graph: &Graph, y: Value) -> Option<Found> {
    let (&MatMul { transposed: [false, v_transposed], .. }, &[mut weights, v]) =
        graph.made_by(y)?
    else {
        return None;
    };
    let (dtype, mut nan_rows) = (graph[y].info.dtype(), NanRows::Kept);
    for _ in 0..MAX_STEPS {
        if let Some((Select, &[is_nan, zero, plain])) = graph.made_by(weights)
            && graph.unary_of(UnaryOp::IsNan, is_nan) == Some(plain)
            && graph.number(zero) == Some(0.0)
            && graph.are_alike(plain, weights)
        {
            (weights, nan_rows) = (plain, NanRows::Zeroed);
        } else if let Some(same) = recast_from(graph, weights, dtype) {
            weights = same;
        } else {
            break;
        }
    }
    let logits = match softmax_or_zeros_of(graph, weights) {
        Some(logits) if nan_rows == NanRows::Kept => {
            nan_rows = NanRows::ZeroIfHidden;
            logits
        }
        _ => softmax_of(graph, weights)?,
    };
    let mut adjustments = Vec::new();
    let scores = scores_under(graph, logits, dtype, MAX_STEPS, &mut adjustments)?;
    let (&MatMul { transposed, .. }, &[q, k]) = graph.made_by(scores)? else { return None };
    let operands = [(q, transposed[0]), (k, !transposed[1]), (v, v_transposed)];
    Some(Found { operands, scores, adjustments, nan_rows })
}

/// What `weights` is the softmax of, along the last dimension.
fn softmax_of(graph: &Graph, weights: Value) -> Option<Value> {
    let (&Softmax { dim, log: false }, &[logits]) = graph.made_by(weights)? else { return None };
    (dim + 1 == graph[logits].info.rank()).then_some(logits)
}

/// The operand of the nodes that [`Builder::softmax_or_zeros`] adds.
fn softmax_or_zeros_of(graph: &Graph, weights: Value) -> Option<Value> {
    let zeroed = |value| match graph.made_by(value)? {
        (Select, &[hidden, zero, kept]) if graph.number(zero) == Some(0.0) => Some([hidden, kept]),
        _ => None,
    };
    let [hidden, plain] = zeroed(weights)?;
    let [same, logits] = zeroed(softmax_of(graph, plain)?)?;
    let [highest, lowest] = graph.binary_of(BinaryOp::Equal, hidden)?;
    let (Reshape(kept), &[highest]) = graph.made_by(highest)? else { return None };
    let (Reduce { op: ReduceOp::Max, dims }, &[reduced]) = graph.made_by(highest)? else {
        return None;
    };
    let (&last, rows) = (dims.first()?, graph.sizes_of(highest));
    let is_by_row = last == rows.len() && kept[..] == [&rows[..], &[1.into()]].concat();
    let tests_logits = (same, reduced) == (hidden, logits);
    (is_by_row && tests_logits && graph.number(lowest) == Some(f64::NEG_INFINITY)).then_some(logits)
}

/// The product from which `value` is made. The steps from there are added to `adjustments`.
fn scores_under(
    graph: &Graph,
    value: Value,
    dtype: DType,
    steps: usize,
    adjustments: &mut Vec<(Adjustment, Value)>,
) -> Option<Value> {
    if graph.made_by::<MatMul>(value).is_some() {
        return Some(value);
    }
    let steps = steps.checked_sub(1)?;
    let mut through = |earlier: Value, adjustment| {
        if graph[earlier].info.elements() != graph[value].info.elements() {
            return None;
        }
        let scores = scores_under(graph, earlier, dtype, steps, adjustments)?;
        adjustments.push((adjustment, value));
        Some(scores)
    };
    if let Some(same) = recast_from(graph, value, dtype) {
        return through(same, Adjustment::None);
    }
    if let Some((unscaled, factor)) = graph.scaled_from(value) {
        return is_sane(factor).then(|| through(unscaled, Adjustment::Scale(factor)))?;
    }
    if let Some((Select, &[condition, then, otherwise])) = graph.made_by(value) {
        let mut arms = [(then, otherwise, true), (otherwise, then, false)].into_iter();
        return arms.find_map(|(kept, fill, keep_if)| {
            through(kept, Adjustment::Fill { condition, keep_if, with: graph.number(fill)? })
        });
    }
    if let Some([x, mask]) = graph.binary_of(BinaryOp::Sub, value) {
        return through(x, Adjustment::Subtract(mask));
    }
    let mut floors = graph.either_order(BinaryOp::Max, value);
    floors.find_map(|[x, floor]| through(x, Adjustment::Floor(graph.number(floor)?))).or_else(
        || {
            let mut sums = graph.either_order(BinaryOp::Add, value);
            sums.find_map(|[x, mask]| through(x, Adjustment::Add(mask)))
        },
    )
}

/// What `value` is a cast of, between `dtype` and the type that it is computed in, or a reshape of
/// that keeps each matrix whole.
fn recast_from(graph: &Graph, value: Value, dtype: DType) -> Option<Value> {
    let is_exact = |x: Value| [dtype, computed_in(dtype)].contains(&graph[x].info.dtype());
    if let Some((Cast(_), &[x])) = graph.made_by(value) {
        return (is_exact(x) && is_exact(value)).then_some(x);
    }
    let (Reshape(shape), &[x]) = graph.made_by(value)? else { return None };
    graph.sizes_of(x).ends_with(shape.last_chunk::<2>()?).then_some(x)
}

/// Several such factors together stay well within the range of `f32`.
fn is_sane(factor: f64) -> bool {
    (1e-3..=1e3).contains(&factor)
}

fn last_two(graph: &Graph, matrices: Value) -> [Size; 2] {
    let sizes = graph.sizes_of(matrices);
    [2, 1].map(|back| sizes[sizes.len() - back].clone())
}

/// The product of all dimensions but the last two.
fn matrices_in(graph: &Graph, matrices: Value) -> Size {
    Size::product(graph.sizes_of(matrices).iter().rev().skip(2))
}

impl Found {
    fn suits_kernel(&self, graph: &Graph, is_training: bool) -> bool {
        let [queries, keys] = last_two(graph, self.scores);
        let mut operands = self.operands.iter().zip([&queries, &keys, &keys]);
        // A product with a weight is a layer, which has its weight packed.
        let suits = |(&(operand, transposed), tokens): (&(Value, bool), &Size)| {
            let matrix = last_two(graph, operand);
            graph[operand].info.dtype() == graph[self.operands[2].0].info.dtype()
                && matrix[usize::from(!transposed)]
                    .fixed()
                    .is_some_and(|size| (1..=MAX_HEAD_SIZE).contains(&size))
                && matrix[usize::from(transposed)] == *tokens
                && matrices_in(graph, operand) == matrices_in(graph, self.scores)
                && !graph.is_stored(graph.unarranged(operand))
        };
        let is_counted = queries.has_count() || keys.has_count();
        if graph[self.scores].info.is_empty() || is_counted {
            return false;
        }
        (!is_training || keys.min(LEAST_QUERIES).is_at_most(queries.clone())) && operands.all(suits)
    }

    /// How the leading dimensions divide into sequences and heads. Any answer gives the same result.
    fn batch_and_heads(&self, graph: &Graph, q: Value) -> [Size; 2] {
        let stages = std::iter::once(self.scores).chain(self.adjustments.iter().map(|step| step.1));
        let (mut shapes, matrices) = (stages.map(|it| graph.sizes_of(it)), matrices_in(graph, q));
        let heads = match shapes.find(|shape| shape.len() >= 4).as_deref() {
            Some([_, heads @ .., _, _]) => Some(Size::product(heads)),
            // Otherwise the heads are what lies within one token in memory.
            _ => {
                let sizes = [&[matrices.clone()][..], &last_two(graph, q)].concat();
                by_dimension(&Walk::of(graph, q, false).factors, &sizes).and_then(|dims| {
                    let (head, token) = (dims[0].last()?, dims[1].last()?);
                    (head.stride.current() < token.stride.current()).then(|| head.count.clone())
                })
            }
        };
        let heads = heads.filter(|heads| !heads.varies());
        let split = heads.and_then(|heads| Some([matrices.exactly_divided_by(&heads)?, heads]));
        split.unwrap_or([matrices, 1.into()])
    }
}

/// `operand` without a constant factor that was applied under its views. That joins `scale`.
fn unscaled(b: &mut Builder, operand: Value, scale: &mut f64) -> Result<Value> {
    let graph = b.graph();
    let chain = std::iter::successors(Some(operand), |&value| graph.rearranged_from(value));
    let mut chain = Vec::from_iter(chain.take(MAX_VIEWS));
    let scaled = chain.pop().and_then(|source| graph.scaled_from(source));
    let Some((mut value, factor)) = scaled.filter(|scaled| is_sane(scaled.1)) else {
        return Ok(operand);
    };
    *scale *= factor;
    let views = chain.iter().rev().filter_map(|&view| Some(graph.producer(view)?.op.clone()));
    for view in Vec::from_iter(views) {
        value = b.apply_shared(view, &[value])?[0];
    }
    Ok(value)
}

/// Where keys and values repeat each head for a run of the queries' heads, keeps one of each run.
fn share_key_heads(b: &mut Builder, operands: &mut [Value; 3]) -> Result<()> {
    let graph = b.graph();
    let repeats = |x| {
        let (walk, mut sizes) = (Walk::of(graph, x, true), graph.sizes_of(x));
        let mut dims = by_dimension(&walk.factors, &sizes)?;
        let group = dims[1].pop().filter(|factor| factor.stride == 0)?.count;
        sizes[1] = sizes[1].exactly_divided_by(&group)?;
        // What else it repeats along is repeated again afterwards.
        let kept = |dim: &Factors| dim.iter().all(|factor| factor.stride != 0);
        let mut own = sizes.clone();
        for (size, dim) in own.iter_mut().zip(&dims).filter(|it| !kept(it.1)) {
            *size = dim.iter().all(|factor| factor.stride == 0).then(|| 1.into())?;
        }
        Some((group, walk, own, sizes))
    };
    if let [Some(keys), Some(values)] = [operands[1], operands[2]].map(repeats)
        && keys.0 == values.0
    {
        for (operand, (_, walk, own, sizes)) in operands[1..].iter_mut().zip([keys, values]) {
            *operand = walk.without_repeats(b, own).and_then(|once| b.expand(once, sizes))?;
        }
    }
    Ok(())
}
