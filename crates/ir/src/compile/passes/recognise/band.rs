//! Masks that depend only on the distance from a query to a key, read without making them.
//!
//! The nodes that make one are followed with two kinds of description. Positions are *linear* in the
//! query and the key. Comparing two of those gives *steps* along `key - query`, and any element-wise
//! node turns steps into steps. For a window of two keys:
//!
//! ```text
//!  key <= query    key > query - 2    both        as steps
//!  1 0 0 0         1 1 1 1            1 0 0 0     0 below -1
//!  1 1 0 0         1 1 1 1            1 1 0 0     1 from -1
//!  1 1 1 0         0 1 1 1            0 1 1 0     0 from 1
//!  1 1 1 1         0 0 1 1            0 0 1 1
//! ```

use ops_elementwise::{BinaryOp, Scalar};
use tilegraph::{DType, with_element};

use crate::graph::Node;
use crate::ops::elementwise::{Binary, Cast, Select, Unary};
use crate::ops::generate::Iota;
use crate::ops::view::{Broadcast, Reshape};
use crate::{Array, Builder, Result, Size, Value};

/// The most nodes that are followed back from one mask.
const MAX_NODES: usize = 64;

/// Whole numbers below this, and sums of a few, are exact in every type that positions may have.
const EXACT: usize = 1 << 22;

/// A fixed mask whose structure says nothing is worked out to see, up to this size.
const MAX_EXAMINED: usize = 1 << 24;

/// The keys that a causal query sees.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Band {
    /// Whether the last query goes with the last key, in place of the first with the first.
    pub from_end: bool,
    pub window: Option<usize>,
}

/// If `mask` has one number in a band and another outside it, that band and those numbers.
pub(super) fn of(
    b: &mut Builder,
    mask: Value,
    matrix: &[Size; 2],
) -> Result<Option<(Band, [f64; 2])>> {
    if !b.sizes(mask)?.ends_with(matrix) || matrix.iter().any(|size| *size == 1) {
        return Ok(None);
    }
    let steps = match (Reading { b, matrix, budget: MAX_NODES }).matrix(mask) {
        Some(Form::Steps(steps)) => Some(steps),
        _ => examine(b, mask, matrix)?,
    };
    Ok(steps.and_then(|steps| steps.band(matrix)))
}

/// A tensor whose matrices are all the same.
#[derive(Clone)]
enum Form {
    /// The factors on the query's position and on the key's, and what is added.
    Linear([i64; 2], Size),
    Steps(Steps),
}

/// A number for each range of `key - query - origin`.
#[derive(Clone)]
struct Steps {
    origin: Size,
    /// Where each range but the first starts, ascending.
    starts: Vec<i64>,
    numbers: Vec<f64>,
}

impl Steps {
    /// Neighbouring ranges with one number become one.
    fn new(origin: Size, mut starts: Vec<i64>, mut numbers: Vec<f64>) -> Self {
        let mut differs = numbers.windows(2).map(|pair| pair[0] != pair[1]);
        starts.retain(|_| differs.next() == Some(true));
        numbers.dedup();
        Self { origin, starts, numbers }
    }

    fn band(&self, [queries, keys]: &[Size; 2]) -> Option<(Band, [f64; 2])> {
        let (window, end, numbers) = match (&self.starts[..], &self.numbers[..]) {
            (&[end], &[inside, outside]) => (None, end, [inside, outside]),
            (&[start, end], &[before, inside, after]) if before == after => {
                (Some((end - start) as usize), end, [inside, after])
            }
            _ => return None,
        };
        let own_key = &self.origin + Size::signed(end - 1);
        let window = window.filter(|&window| {
            keys.fixed().is_none_or(|keys| window < keys.max(queries.current() as usize))
        });
        (own_key == 0 || own_key == keys - queries)
            .then(|| (Band { from_end: own_key != 0, window }, numbers))
    }
}

struct Reading<'a> {
    b: &'a mut Builder,
    matrix: &'a [Size; 2],
    budget: usize,
}

impl Reading<'_> {
    fn matrix(&mut self, value: Value) -> Option<Form> {
        let (own, elements) = (self.last_two(value), self.b.graph()[value].info.elements());
        if own.iter().zip(self.matrix).any(|(own, full)| *own != 1 && own != full) {
            return None;
        }
        if let Some(along) = (0..2).find(|&side| own[side] == elements && own[1 - side] == 1)
            && let Some(form) = self.vector(value, along)
        {
            return Some(form);
        }
        let node = self.visit(value)?;
        let keeps_matrix = node.op_as::<Reshape>().is_some() || node.run_of_positions().is_some();
        if node.op_as::<Broadcast>().is_some()
            || keeps_matrix && self.last_two(node.inputs[0]) == own
        {
            return self.matrix(node.inputs[0]);
        }
        self.element_wise(&node, Self::matrix)
    }

    /// For one number, or for a vector that lies `along` the queries or the keys.
    fn vector(&mut self, value: Value, along: usize) -> Option<Form> {
        let linear = |step: i64, first| Form::Linear([[step, 0], [0, step]][along], first);
        if let Some(all) = numbers(self.b, value) {
            if all.iter().all(|&x| x == all[0]) {
                return Some(Form::Steps(Steps::new(0.into(), vec![], all[..1].into())));
            }
            let (first, step) = (whole(all[0])?, whole(all[1] - all[0])?);
            let is_even = all.windows(2).all(|pair| pair[1] == pair[0] + step as f64);
            return self.positions(value, is_even.then(|| linear(step, Size::signed(first)))?);
        }
        if let Some([size]) = self.b.graph().sizes_in(value).as_deref() {
            return self.positions(value, linear(0, size.clone()));
        }
        let node = self.visit(value)?;
        let is_vector = |b: &Builder, x: Value| {
            b.graph().sizes_of(x).iter().filter(|it| **it != 1).count() <= 1
        };
        if node.op_as::<Iota>().is_some() {
            self.positions(value, linear(1, 0.into()))
        } else if node.op_as::<Reshape>().is_some() {
            is_vector(self.b, node.inputs[0]).then(|| self.vector(node.inputs[0], along))?
        } else if node.op_as::<Broadcast>().is_some() {
            self.vector(node.inputs[0], along)
        } else if let Some((dim, [start, _])) = node.run_of_positions() {
            let source = &self.b.graph()[node.inputs[0]].info;
            (source.size(dim).ok()? == source.elements()).then_some(())?;
            let len = self.b.graph()[value].info.elements();
            match self.vector(node.inputs[0], along)? {
                Form::Linear(factors, first) => {
                    let first = first + start * Size::signed(factors[along]);
                    Some(if len == 1 { linear(0, first) } else { Form::Linear(factors, first) })
                }
                Form::Steps(steps) => Some(Form::Steps(steps)),
            }
        } else {
            self.element_wise(&node, |reading, input| reading.vector(input, along))
        }
    }

    fn element_wise(
        &mut self,
        node: &Node,
        read: impl Fn(&mut Self, Value) -> Option<Form>,
    ) -> Option<Form> {
        let (binary, is_cast) =
            (node.op_as::<Binary>().map(|it| it.0), node.op_as::<Cast>().is_some());
        if binary.is_none()
            && !is_cast
            && node.op_as::<Unary>().is_none()
            && node.op_as::<Select>().is_none()
        {
            return None;
        }
        let forms =
            node.inputs.iter().map(|&input| read(self, input)).collect::<Option<Vec<_>>>()?;
        let steps =
            forms.iter().map(|form| if let Form::Steps(steps) = form { Some(steps) } else { None });
        if let Some(steps) = steps.collect::<Option<Vec<_>>>() {
            return self.combine(node, &steps).map(Form::Steps);
        }
        let linear = |form: &Form| match form {
            Form::Linear(factors, first) => Some((*factors, first.clone())),
            Form::Steps(it) if it.starts.is_empty() => {
                Some(([0; 2], Size::signed(whole(it.numbers[0])?)))
            }
            Form::Steps(_) => None,
        };
        let (x, y) = match &forms[..] {
            [x] if is_cast => return self.positions(node.outputs[0], x.clone()),
            [x, y] => (linear(x)?, linear(y)?),
            _ => return None,
        };
        let sign = if binary == Some(BinaryOp::Add) { 1 } else { -1 };
        let (factors, first) =
            ([0, 1].map(|side| x.0[side] + sign * y.0[side]), x.1 + y.1 * Size::signed(sign));
        let compare = match binary? {
            BinaryOp::Add | BinaryOp::Sub => {
                return self.positions(node.outputs[0], Form::Linear(factors, first));
            }
            BinaryOp::Equal => i64::eq,
            BinaryOp::NotEqual => i64::ne,
            BinaryOp::Less => i64::lt,
            BinaryOp::LessEqual => i64::le,
            BinaryOp::Greater => i64::gt,
            BinaryOp::GreaterEqual => i64::ge,
            _ => return None,
        };
        let ([-1, slope @ 1] | [1, slope @ -1]) = factors else { return None };
        let numbers = [-slope, 0, slope].map(|gap| f64::from(compare(&gap, &0)));
        Some(Form::Steps(Steps::new(first * Size::signed(-slope), vec![0, 1], numbers.into())))
    }

    /// Runs the node on one element for each range.
    fn combine(&mut self, node: &Node, operands: &[&Steps]) -> Option<Steps> {
        let origin = operands
            .iter()
            .find(|it| !it.starts.is_empty())
            .map_or(0.into(), |it| it.origin.clone());
        let shifted = |steps: &&Steps| {
            let shift = (&steps.origin - &origin).constant();
            steps.starts.iter().map(|start| start.checked_add(shift?)).collect::<Option<Vec<_>>>()
        };
        let own_starts = operands.iter().map(shifted).collect::<Option<Vec<_>>>()?;
        let starts = std::collections::BTreeSet::from_iter(own_starts.iter().flatten().copied());
        let mut inputs = Vec::new();
        for ((steps, own), &input) in operands.iter().zip(&own_starts).zip(&node.inputs) {
            let places =
                [0].into_iter().chain(starts.iter().map(|at| own.partition_point(|it| it <= at)));
            let numbers = places.map(|place| Scalar::from(steps.numbers[place]));
            let array = with_element!(self.b.graph()[input].info.dtype(), T => {
                Array::from_vec(&[starts.len() + 1], numbers.map(Scalar::to_element::<T>).collect())
            });
            inputs.push(self.b.constant(array.ok()?).ok()?);
        }
        let result = self.b.apply_shared(node.op.clone(), &inputs).ok()?[0];
        Some(Steps::new(origin, starts.into_iter().collect(), numbers(self.b, result)?))
    }

    /// `form`, if the type of `value` holds all its numbers exactly.
    fn positions(&self, value: Value, form: Form) -> Option<Form> {
        let Form::Linear(factors, first) = &form else { return None };
        let reach = &self.matrix[0] + &self.matrix[1];
        let is_exact = match self.b.graph()[value].info.dtype() {
            DType::I64 => first.current().unsigned_abs() < 1 << 48,
            DType::I32 | DType::F32 | DType::F64 => {
                (&reach + first).is_at_most(EXACT) && (&reach - first).is_at_most(EXACT)
            }
            _ => false,
        };
        (is_exact && factors.iter().all(|factor| factor.abs() <= 1)).then_some(form)
    }

    fn visit(&mut self, value: Value) -> Option<Node> {
        self.budget = self.budget.checked_sub(1)?;
        self.b.graph().producer(value).cloned()
    }

    /// The last two sizes, where a missing one is 1.
    fn last_two(&self, value: Value) -> [Size; 2] {
        let sizes = self.b.graph().sizes_of(value);
        [2, 1].map(|back| sizes.len().checked_sub(back).map_or(1.into(), |dim| sizes[dim].clone()))
    }
}

/// The elements of a constant, if an `f64` holds each exactly.
fn numbers(b: &mut Builder, value: Value) -> Option<Vec<f64>> {
    let data = b.known(value).ok()??;
    let all = data.load().ok()?.to_f64();
    let is_exact = data.info().dtype().is_float() || all.iter().all(|&x| whole(x).is_some());
    (is_exact && !all.is_empty()).then_some(all)
}

fn whole(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < EXACT as f64).then_some(number as i64)
}

/// The steps of a constant, from its elements.
fn examine(b: &mut Builder, mask: Value, matrix: &[Size; 2]) -> Result<Option<Steps>> {
    let is_small = b.info(mask)?.elements().fixed().is_some_and(|len| len <= MAX_EXAMINED);
    let Some(data) = is_small.then(|| b.known(mask)).transpose()?.flatten() else {
        return Ok(None);
    };
    let (elements, [queries, keys]) = (data.load()?.to_f64(), matrix.each_ref().map(Size::pin));
    let first_column = (1..queries).rev().map(|query| elements[query * keys]);
    let diagonals = Vec::from_iter(first_column.chain(elements[..keys].iter().copied()));
    let mut rows = elements.chunks(keys).zip((0..queries).rev().cycle());
    let starts = (2 - queries as i64..keys as i64).collect();
    Ok(rows
        .all(|(row, first)| *row == diagonals[first..][..keys])
        .then(|| Steps::new(0.into(), starts, diagonals)))
}
