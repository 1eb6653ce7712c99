//! Masks that depend only on the distance from a query to a key, read without making them.
//!
//! Such a matrix is constant along each diagonal, so its first column and row say it all. The
//! element-wise nodes that make it are run on that *edge* alone. For `key <= query`:
//!
//! ```text
//!  query      key        mask      edge: up the first column, then along the first row
//!  0 0 0     0 1 2      1 0 0      query  2 1 0 0 0
//!  1 1 1     0 1 2      1 1 0      key    0 0 0 1 2
//!  2 2 2     0 1 2      1 1 1      mask   1 1 1 0 0
//! ```
//!
//! One step down a diagonal adds 1 to both operands, so it cannot change their comparison.

use ops_elementwise::BinaryOp;
use tilegraph::DType;

use crate::ops::elementwise::{Binary, Cast, Select, Unary};
use crate::ops::view::{Broadcast, Reshape, Slice};
use crate::{Array, Builder, Result, Value};

/// The most nodes that are followed back from one mask.
const MAX_NODES: usize = 64;
/// Whole numbers below this, and sums of a few, are exact in every type that positions may have.
const EXACT: f64 = (1 << 22) as f64;

/// A tensor whose matrices are all the same.
#[derive(Clone, Copy)]
struct Edge {
    values: Value,
    /// What one step down any diagonal adds.
    step: f64,
}

/// The number on each diagonal of `mask`, from the bottom left, if its making shows that it has
/// only one. The diagonal where a query meets its own key is number `queries - 1`.
pub(super) fn of(
    b: &mut Builder,
    mask: Value,
    queries: usize,
    keys: usize,
) -> Result<Option<Vec<f64>>> {
    match (Walk { queries, keys, budget: MAX_NODES }).edge(b, mask)? {
        Some(Edge { values, step: 0.0 }) => numbers(b, values),
        _ => Ok(None),
    }
}

fn numbers(b: &mut Builder, value: Value) -> Result<Option<Vec<f64>>> {
    b.known(value)?.map(|data| Ok(data.load()?.to_f64())).transpose()
}

fn holds_positions(b: &mut Builder, value: Value) -> Result<bool> {
    let is_wide =
        [DType::I32, DType::I64, DType::F32, DType::F64].contains(&b.info(value)?.dtype());
    let is_exact = |x: &f64| x.fract() == 0.0 && x.abs() < EXACT;
    Ok(is_wide && numbers(b, value)?.is_some_and(|all| all.iter().all(is_exact)))
}

/// The last two sizes of a shape, where a missing one is 1.
fn matrix(shape: &[usize]) -> [usize; 2] {
    [2, 1].map(|back| shape.len().checked_sub(back).map_or(1, |dim| shape[dim]))
}

struct Walk {
    queries: usize,
    keys: usize,
    budget: usize,
}

impl Walk {
    fn edge(&mut self, b: &mut Builder, value: Value) -> Result<Option<Edge>> {
        let info = b.info(value)?;
        let [rows, columns] = matrix(info.shape());
        if self.budget == 0
            || ![1, self.queries].contains(&rows)
            || ![1, self.keys].contains(&columns)
        {
            return Ok(None);
        }
        self.budget -= 1;
        if info.len() == rows.max(columns) {
            return self.edge_of_vector(b, value, rows > 1);
        }
        let Some(node) = b.graph().producer(value).cloned() else { return Ok(None) };
        let keeps_matrix = || matrix(b.graph().shape_of(node.inputs[0])) == [rows, columns];
        if node.op_as::<Broadcast>().is_some()
            || (node.op_as::<Reshape>().is_some()
                || node.op_as::<Slice>().is_some_and(|it| it.step == 1))
                && keeps_matrix()
        {
            return self.edge(b, node.inputs[0]);
        }
        let (binary, is_cast) =
            (node.op_as::<Binary>().map(|it| it.0), node.op_as::<Cast>().is_some());
        if binary.is_none()
            && !is_cast
            && node.op_as::<Unary>().is_none()
            && node.op_as::<Select>().is_none()
        {
            return Ok(None);
        }
        let (mut operands, mut steps) = (Vec::new(), Vec::new());
        for &input in &node.inputs {
            let Some(Edge { values, step }) = self.edge(b, input)? else { return Ok(None) };
            operands.push(values);
            steps.push(step);
        }
        let values = b.apply_shared(node.op, &operands)?[0];
        if steps.iter().all(|&step| step == 0.0) {
            return Ok(Some(Edge { values, step: 0.0 }));
        }
        use BinaryOp::{Add, Equal, Greater, GreaterEqual, Less, LessEqual, NotEqual, Sub};
        let step = match binary {
            Some(Add) => steps[0] + steps[1],
            Some(Sub) => steps[0] - steps[1],
            Some(Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual)
                if steps[0] == steps[1] =>
            {
                0.0
            }
            None if is_cast && holds_positions(b, values)? => steps[0],
            _ => return Ok(None),
        };
        for operand in operands {
            if !holds_positions(b, operand)? {
                return Ok(None);
            }
        }
        Ok(Some(Edge { values, step }).filter(|_| step.abs() <= 1.0))
    }

    /// For one number, or for evenly spaced positions of the queries or of the keys.
    fn edge_of_vector(
        &self,
        b: &mut Builder,
        vector: Value,
        is_column: bool,
    ) -> Result<Option<Edge>> {
        let Some(all) = numbers(b, vector)? else { return Ok(None) };
        let step = all.get(1).filter(|&&next| next != all[0]).map_or(0.0, |next| next - all[0]);
        if !all.windows(2).all(|pair| pair[1] == pair[0] + step) {
            return Ok(None);
        }
        let corner = self.queries - 1;
        let place = |at: usize| {
            if is_column { corner.saturating_sub(at) } else { at.saturating_sub(corner) }
        };
        let places =
            Vec::from_iter((0..corner + self.keys).map(|at| place(at).min(all.len() - 1) as i64));
        let (places, vector) = (
            b.constant(Array::from_slice(&[places.len()], &places)?)?,
            b.reshape(vector, [all.len()])?,
        );
        Ok(Some(Edge { values: b.gather(vector, places, 0)?, step }))
    }
}
