//! Matrix products.

use std::fmt;

use ops_matmul::{Epilogue, MatMulOptions, MatMulPlan};
use tilegraph::{DType, Tensor};

use super::sparse::{self, SparseProduct};
use crate::error::require;
use crate::graph::Values;
use crate::graph::info::{broadcast_sizes, sizes_agree};
use crate::graph::op::exactly;
use crate::{Backward, Builder, Lowering, Op, Result, Size, Value, ValueInfo};

/// The part that a product plays. Products with different roles never share code, since each
/// wants its operands laid out for itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Forward,
    LhsGrad,
    RhsGrad,
}

/// The product over the last two dimensions. The right operand has the same leading dimensions as
/// the left, or none.
#[derive(Clone, Copy, Default)]
pub(crate) struct MatMul {
    /// For each operand, whether its last two dimensions are exchanged first.
    pub(crate) transposed: [bool; 2],
    pub(crate) role: Role,
    /// The operand that is a stored matrix with enough zeros to be multiplied as a sparse one, and
    /// the type that its values are kept in.
    pub(crate) sparse: Option<(usize, DType)>,
    /// Whether the operands are any narrow floats or `f32`, and the result is `f32`.
    pub(crate) is_mixed: bool,
}

impl MatMul {
    /// An operand's leading dimensions, rows and columns, once it is transposed.
    fn sizes_of(&self, operand: usize, info: &ValueInfo) -> Result<(Vec<Size>, [Size; 2])> {
        require!(info.rank() >= 2, "{info} is not a matrix");
        let mut sizes = info.sizes();
        let [last, before] = [1, 2].map(|back| sizes.remove(info.rank() - back));
        Ok((sizes, if self.transposed[operand] { [last, before] } else { [before, last] }))
    }

    /// The same, as plain numbers.
    fn split<'a>(&self, operand: usize, info: &'a ValueInfo) -> Result<(&'a [usize], [usize; 2])> {
        let (batch, matrix) = self.sizes_of(operand, info)?;
        Ok((&info.shape()[..batch.len()], matrix.map(|size| size.pin())))
    }

    /// The shapes of the operands and the output, as `ops_matmul` takes them.
    fn grouped_shapes(&self, lhs: &ValueInfo, rhs: &ValueInfo) -> Result<[Vec<usize>; 3]> {
        let ((batch, [m, k]), (groups, [_, n])) = (self.split(0, lhs)?, self.split(1, rhs)?);
        let count = batch.iter().product();
        Ok(if groups.is_empty() || count == 1 {
            [vec![count * m, k], vec![k, n], vec![count * m, n]]
        } else {
            [vec![count, m, k], vec![count, k, n], vec![count, m, n]]
        })
    }

    /// The tensors of the two operands, which are the node's inputs from `first` on.
    pub(crate) fn prepare(&self, cx: &mut Lowering<'_>, first: usize) -> Result<Product> {
        let shapes = self.grouped_shapes(cx.input_info(first)?, cx.input_info(first + 1)?)?;
        // A sparse matrix is stored with a row for each of the result's features.
        let sparse = self.sparse.map(|(side, dtype)| {
            sparse::input(cx, first + side, self.transposed[side] != (side == 1), dtype)
        });
        let operands = match self.sparse.zip(sparse.transpose()?.flatten()) {
            Some(((side, _), matrix)) => {
                let dense = self.operand(cx, first, 1 - side, &shapes)?;
                Operands::Sparse(SparseProduct { matrix, dense, on_right: side == 1 })
            }
            None => Operands::Dense([
                self.operand(cx, first, 0, &shapes)?,
                self.operand(cx, first, 1, &shapes)?,
            ]),
        };
        let [.., shape] = shapes;
        Ok(Product { operands, shape, output_type: self.is_mixed.then_some(DType::F32) })
    }

    /// An operand in its grouped shape. If it has no layout yet, it gets the plan's.
    fn operand(
        &self,
        cx: &mut Lowering<'_>,
        first: usize,
        side: usize,
        shapes: &[Vec<usize>; 3],
    ) -> Result<Tensor> {
        let info = cx.input_info(first + side)?;
        let options = options(cx, info.dtype());
        let (batch, matrix) = self.split(side, info)?;
        let transpose = |x: Tensor| if self.transposed[side] { x.transpose() } else { Ok(x) };
        // Panels suit a weight only while no gradient transposes it and no update writes it.
        let operand = if cx.graph.target().follows_cpu() && (side == 0 || cx.is_training()) {
            cx.input(first + side)?
        } else {
            cx.input_with(first + side, |graph, name| {
                let plan = MatMulPlan::new(graph, info.dtype(), &shapes[0], &shapes[1], &options)?;
                let create =
                    if side == 0 { MatMulPlan::create_lhs } else { MatMulPlan::create_rhs };
                Ok(transpose(create(&plan, graph, name)?.reshape([batch, &matrix].concat())?)?)
            })?
        };
        Ok(transpose(operand)?.reshape(&shapes[side])?)
    }
}

fn options(cx: &Lowering<'_>, dtype: DType) -> MatMulOptions {
    let options = MatMulOptions::new().cache(cx.plans()).memory_proportion(cx.memory_proportion());
    options.partials_type(cx.partials(dtype))
}

/// A product whose operands have their tensors.
pub(crate) struct Product {
    operands: Operands,
    shape: Vec<usize>,
    /// Unless it is the operands'.
    output_type: Option<DType>,
}

enum Operands {
    Dense([Tensor; 2]),
    Sparse(SparseProduct),
}

impl Product {
    /// The shape of the result and of an epilogue's tensors: a matrix, or one for each group.
    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Adds the work, and returns the result with its extents.
    pub(crate) fn emit(
        &self,
        cx: &mut Lowering<'_>,
        destination: Option<Tensor>,
        epilogue: Epilogue,
    ) -> Result<Tensor> {
        let (shape, [lhs, rhs]) = match &self.operands {
            Operands::Dense(operands) => (&self.shape, operands),
            Operands::Sparse(product) => {
                return product.emit(cx, &self.shape, destination, epilogue);
            }
        };
        let Some(destination) = destination else {
            let options = options(cx, lhs.dtype()).epilogue(epilogue);
            let options = self.output_type.into_iter().fold(options, MatMulOptions::output_type);
            return Ok(ops_matmul::matmul_with(cx.graph, lhs, rhs, &options, cx.program, cx.name)?);
        };
        let mut output = destination.reshape(shape)?;
        let inner = shape.len() - 2;
        for (operand, dim) in [(lhs, inner + 1), (rhs, inner)] {
            if operand.has_extents() && !operand.is_empty() {
                let outline = operand.without_extents_along(dim).slice(dim, 0..1)?;
                output = output.with_extents_of(&outline)?;
            }
        }
        output = epilogue.operands().iter().try_fold(output, |live, x| live.with_extents_of(x))?;
        let options = options(cx, lhs.dtype()).epilogue(epilogue);
        ops_matmul::matmul_into_with(cx.graph, lhs, rhs, &output, &options, cx.program, cx.name)?;
        Ok(output)
    }
}

impl Op for MatMul {
    fn takes_stored_types(&self) -> bool {
        self.is_mixed
    }

    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [lhs, rhs] = exactly(inputs)?;
        let [(mut batch, [m, k]), (groups, [rows, n])] =
            [self.sizes_of(0, lhs)?, self.sizes_of(1, rhs)?];
        require!(
            self.is_mixed || lhs.dtype() == rhs.dtype(),
            "the operands have different types; cast one"
        );
        require!(
            k.equals(&rows),
            "the left operand has {k} columns, but the right has {rows} rows"
        );
        require!(
            groups.is_empty() || sizes_agree(&groups, &batch),
            "the leading dimensions differ"
        );
        batch.extend([m, n]);
        Ok(vec![ValueInfo::sized(if self.is_mixed { DType::F32 } else { lhs.dtype() }, batch)])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let output = self.prepare(cx, 0)?.emit(cx, cx.destination(0), Epilogue::new())?;
        cx.set_output(0, output.reshape(cx.output_info(0)?.shape())?)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let ([lhs, rhs], grad) = ([cx.input(0)?, cx.input(1)?], cx.grad()?);
        let [mut lhs_transposed, rhs_transposed] = self.transposed;
        let product = |b: &mut Builder, role, operands: [(Value, bool); 2]| {
            let op =
                MatMul { transposed: operands.map(|operand| operand.1), role, ..Self::default() };
            b.apply_one(op, &operands.map(|operand| operand.0))
        };
        if cx.wants(0) {
            let lhs_grad = product(b, Role::LhsGrad, [(grad, false), (rhs, !rhs_transposed)])?;
            cx.set(0, if lhs_transposed { b.transpose(lhs_grad)? } else { lhs_grad })?;
        }
        if cx.wants(1) {
            let mut operands = Values::from_slice(&[lhs, grad]);
            if b.info(rhs)?.rank() < b.info(lhs)?.rank() {
                // One matrix served the whole batch, so the batch joins the sum.
                if std::mem::take(&mut lhs_transposed) {
                    operands[0] = b.transpose(lhs)?;
                }
                for operand in &mut operands {
                    let shape = b.info(*operand)?.shape();
                    let (rows, columns) = shape.split_at(shape.len() - 1);
                    *operand = b.reshape(*operand, [rows.iter().product(), columns[0]])?;
                }
            }
            let operands = match rhs_transposed {
                false => [(operands[0], !lhs_transposed), (operands[1], false)],
                true => [(operands[1], true), (operands[0], lhs_transposed)],
            };
            cx.set(1, product(b, Role::RhsGrad, operands)?)?;
        }
        Ok(())
    }
}

impl fmt::Debug for MatMul {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MatMul")?;
        if self.role != Role::Forward {
            write!(f, " {:?}", self.role)?;
        }
        if self.is_mixed {
            f.write_str(" mixed")?;
        }
        if let Some((side, dtype)) = self.sparse {
            write!(f, " sparse {} of {dtype}", ["lhs", "rhs"][side])?;
        }
        let sides = ["lhs", "rhs"].into_iter().zip(self.transposed).filter(|side| side.1);
        sides.into_iter().try_for_each(|(side, _)| write!(f, " {side}.T"))
    }
}

impl Builder {
    /// The matrix product, by NumPy's rules: leading dimensions broadcast, and a vector is a row
    /// on the left or a column on the right.
    pub fn matmul(&mut self, mut lhs: Value, mut rhs: Value) -> Result<Value> {
        let (left, right) = (self.info(lhs)?.clone(), self.info(rhs)?.clone());
        if left.rank() == 1 {
            lhs = self.reshape_dims(lhs, 0..0, &[1])?;
        }
        if right.rank() == 1 {
            rhs = self.reshape_dims(rhs, 1..1, &[1])?;
        }
        let batch = |info: &ValueInfo| info.with_sizes(&info.sizes()[..info.rank().max(2) - 2]);
        // Operands that do not broadcast are left for the operator to refuse.
        if right.rank() > 2
            && left.rank() > 0
            && let Ok(batch) = broadcast_sizes(&[&batch(&left), &batch(&right)])
        {
            for operand in [&mut lhs, &mut rhs] {
                let sizes = self.sizes(*operand)?;
                *operand = self.expand(*operand, [&batch, &sizes[sizes.len() - 2..]].concat())?;
            }
        }
        let product = self.apply_one(MatMul::default(), &[lhs, rhs])?;
        let mut sizes = self.sizes(product)?;
        if left.rank() == 1 {
            sizes.remove(sizes.len() - 2);
        }
        if right.rank() == 1 {
            sizes.pop();
        }
        self.reshape_to(product, sizes)
    }
}
