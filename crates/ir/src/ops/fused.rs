//! Element-wise operators run as one, alone or on each block of a product.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexSet;
use ops_elementwise::{Expr, Scalar};
use ops_matmul::Epilogue;
use smallvec::SmallVec;
use tilegraph::{DType, Tensor};

use super::matmul::MatMul;
use super::view::Concat;
use crate::graph::info::Shape;
use crate::{Aliasing, Lowering, Op, Result, ValueInfo};

/// What a step of a chain reads.
#[derive(Clone, Copy)]
pub(crate) enum Argument {
    Input(usize),
    Constant(DType, Scalar),
    /// The result of an earlier step.
    ChainLink(usize),
    /// The product or convolution that the chain is the epilogue of.
    Product,
}

/// One operator with a formula, as it was applied.
#[derive(Clone)]
pub(crate) struct ChainLink {
    pub(crate) op: Arc<dyn Op>,
    pub(crate) text: Arc<str>,
    pub(crate) arguments: SmallVec<[Argument; 3]>,
    pub(crate) argument_types: SmallVec<[DType; 3]>,
    pub(crate) dtype: DType,
}

impl ChainLink {
    pub(super) fn op_as<T: Op>(&self) -> Option<&T> {
        (&*self.op as &dyn Any).downcast_ref()
    }
}

/// The composition of its steps' formulas. Each result is rounded as it would be if stored.
#[derive(Clone)]
pub(crate) struct Chain {
    pub(crate) steps: Vec<ChainLink>,
    /// Whether the last step updates the weight that is input 0.
    pub(crate) updates: bool,
}

impl Chain {
    /// The names of its operators, for a profile. Casts count only if it has nothing else.
    pub(crate) fn operators(&self) -> String {
        let mut names = IndexSet::<&str>::from_iter(self.steps.iter().map(|step| step.op.name()));
        names.retain(|name| !matches!(*name, "Cast" | "Narrow"));
        if names.is_empty() { "Cast".into() } else { Vec::from_iter(names).join("+") }
    }

    /// The steps that follow the first `taken`, of whose results they must read only the last. That
    /// takes the product's place.
    pub(super) fn after(&self, taken: usize) -> Self {
        let mut steps = self.steps[taken..].to_vec();
        for argument in steps.iter_mut().flat_map(|step| &mut step.arguments) {
            if let Argument::ChainLink(link) = *argument {
                *argument = link.checked_sub(taken).map_or(Argument::Product, Argument::ChainLink);
            }
        }
        Self { steps, ..*self }
    }

    /// The steps as the epilogue of a product, with these tensors for their inputs.
    pub(super) fn as_epilogue(&self, operands: &[Tensor]) -> Epilogue {
        let (mut epilogue, mut inputs) = (Epilogue::new(), Vec::new());
        if self.steps.is_empty() {
            return epilogue;
        }
        for operand in operands {
            epilogue = epilogue.map([operand], |so_far, [input]| {
                inputs.push(input);
                so_far
            });
        }
        epilogue.map([], |product, []| {
            self.compose(&inputs, Some(&product)).expect("each step had a formula as a node")
        })
    }

    /// If the step after the first `taken` is the only reader of the value so far, that step, the place of
    /// that value among its arguments, and the others. A kernel can then do it in registers.
    pub(super) fn next_alone(&self, taken: usize) -> Option<(&ChainLink, usize, Vec<Argument>)> {
        let is_latest = |argument: &Argument| match *argument {
            Argument::Product => taken == 0,
            Argument::ChainLink(link) => link + 1 == taken,
            _ => false,
        };
        let (step, later) = self.steps.get(taken..)?.split_first()?;
        let is_last_reader = !later.iter().any(|step| step.arguments.iter().any(is_latest));
        let place = step.arguments.iter().position(is_latest).filter(|_| is_last_reader)?;
        let others = [&step.arguments[..place], &step.arguments[place + 1..]].concat();
        (step.dtype == DType::F32).then_some((step, place, others))
    }

    pub(crate) fn compose(&self, inputs: &[Expr], product: Option<&Expr>) -> Option<Expr> {
        let mut results = Vec::<Expr>::new();
        for step in &self.steps {
            let arguments = step.arguments.iter().map(|&argument| match argument {
                Argument::Input(index) => inputs.get(index).cloned(),
                Argument::Constant(dtype, number) => Some(Expr::constant(dtype, number)),
                Argument::ChainLink(index) => results.get(index).cloned(),
                Argument::Product => product.cloned(),
            });
            let arguments = arguments.collect::<Option<Vec<_>>>()?;
            // The cast keeps a formula of plain numbers from taking its type from its reader.
            results.push(step.op.formula(&arguments, &step.argument_types)?.cast(step.dtype));
        }
        results.pop()
    }
}

impl Op for Chain {
    fn formula(&self, inputs: &[Expr], _: &[DType]) -> Option<Expr> {
        self.compose(inputs, None)
    }

    fn aliasing(&self) -> Aliasing {
        if self.updates { Aliasing::Updates(1) } else { Aliasing::None }
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.steps.iter().enumerate() {
            let arguments = step.arguments.iter().map(|argument| match argument {
                Argument::Input(index) => format!("x{index}"),
                Argument::Constant(_, number) => number.to_string(),
                Argument::ChainLink(index) => format!("t{index}"),
                Argument::Product => "product".into(),
            });
            let (open, arguments) =
                (if index == 0 { "{" } else { "; " }, Vec::from_iter(arguments));
            write!(f, "{open}t{index} = {} {}", step.text, arguments.join(", "))?;
        }
        f.write_str("}")
    }
}

/// Takes the epilogue's inputs, and then the two operands of the product.
pub(crate) struct FusedMatMul {
    pub(crate) product: MatMul,
    pub(crate) epilogue: Chain,
    /// The product is seen in this shape, to which the epilogue's inputs broadcast.
    pub(crate) shape: Shape,
}

impl FusedMatMul {
    /// An input of the epilogue. Joined biases are laid out as one.
    fn operand(cx: &mut Lowering<'_>, index: usize) -> Result<Tensor> {
        let ((ir, node), info) = (cx.node(), cx.input_info(index)?);
        if ir.producer(node.inputs[index]).is_none_or(|view| view.op_as::<Concat>().is_none()) {
            return cx.input(index);
        }
        cx.input_with(index, |graph, name| {
            Ok(graph.add_mapped_variable(info.dtype(), info.shape(), name)?)
        })
    }

    fn formula_over(&self, operands: &[Expr], product: &Expr) -> Expr {
        self.epilogue.compose(operands, Some(product)).expect("each step had a formula as a node")
    }
}

impl Op for FusedMatMul {
    fn takes_stored_types(&self) -> bool {
        self.product.is_mixed
    }

    fn name(&self) -> &str {
        "MatMul"
    }

    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let product = self.product.infer(&inputs[inputs.len().saturating_sub(2)..])?;
        Ok(vec![product[0].with_shape(&self.shape)])
    }

    fn aliasing(&self) -> Aliasing {
        self.epilogue.aliasing()
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let count = cx.node().1.inputs.len() - 2;
        let product = self.product.prepare(cx, count)?;
        let operands = (0..count).map(|index| Self::operand(cx, index));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let spread = operands.iter().map(|x| x.broadcast_to(&self.shape)?.reshape(product.shape()));
        let spread = spread.collect::<Result<Vec<_>, _>>()?;

        // Each vertex would gather an operand that has no strides as a matrix. A map need not.
        let strided = |x: &Tensor| x.without_extents().strides().is_some();
        if cx.graph.target().follows_cpu() && !spread.iter().all(strided) {
            let plain = product.emit(cx, None, Epilogue::new())?.reshape(&self.shape)?;
            let inputs = Vec::from_iter((0..count).map(Expr::input));
            let formula = self.formula_over(&inputs, &Expr::input(count));
            let inputs = Vec::from_iter(operands.iter().chain([&plain]));
            let output = cx.destination(0).unwrap_or_else(|| plain.clone());
            ops_elementwise::map_into(cx.graph, &formula, &inputs, &output, cx.program, cx.name)?;
            let live = inputs.iter().try_fold(output, |live, x| live.with_extents_of(x))?;
            return cx.set_output(0, live);
        }

        let output = product.emit(cx, cx.destination(0), self.epilogue.as_epilogue(&spread))?;
        cx.set_output(0, output.reshape(&self.shape)?)
    }
}

impl fmt::Debug for FusedMatMul {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} then {:?}", self.product, self.epilogue)
    }
}
