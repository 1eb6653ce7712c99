//! Convolution, its transpose, and the gradient of their weights.

use std::fmt;

use ops_conv::{ConvOptions, ConvPlan, Window};
use ops_elementwise::{BinaryOp, UnaryOp};
use ops_reduce::ReduceOp;
use tilegraph::{DType, Tensor};

use super::arithmetic::Clamp;
use super::elementwise::{Binary, Unary};
use super::fused::{Argument, Chain, ChainLink};
use crate::error::require;
use crate::graph::op::exactly;
use crate::{Backward, Builder, Lowering, Op, Result, Value, ValueInfo};

/// Takes an input, weights, and perhaps a bias.
#[derive(Clone, Debug)]
pub(crate) struct Conv {
    pub(crate) window: Window,
    pub(crate) groups: usize,
    /// If it is the transpose of a convolution, the field of that one's input.
    pub(crate) transposed: Option<Vec<usize>>,
}

pub(super) fn check_type(x: &ValueInfo) -> Result<()> {
    let is_known = matches!(x.dtype(), DType::F32 | DType::F16 | DType::BF16);
    require!(is_known, "it takes f32, f16 or bf16, not {}; cast the input", x.dtype());
    Ok(())
}

impl Conv {
    pub(super) fn output_shape(&self, x: &[usize], w: &[usize]) -> Result<Vec<usize>> {
        let Some(field) = &self.transposed else {
            return Ok(ops_conv::convolution_shape(x, w, &self.window, self.groups)?);
        };
        require!(x.len() > 2 && w.len() > 2, "the input and the weights need a field each");
        let shape = [&[x[0], w[1].saturating_mul(self.groups)], &field[..]].concat();
        let expected = ops_conv::convolution_shape(&shape, w, &self.window, self.groups)?;
        require!(expected == x, "for a result of {shape:?} the input must be {expected:?}");
        Ok(shape)
    }

    fn options(&self, cx: &Lowering<'_>) -> ConvOptions {
        let ((ir, node), options) =
            (cx.node(), ConvOptions::new().groups(self.groups).cache(cx.plans()));
        options
            .partials_type(cx.partials(ir[node.outputs[0]].info.dtype()))
            .memory_proportion(cx.memory_proportion())
    }

    /// Adds the work on the node's inputs from `first` on, and returns the result.
    fn emit(
        &self,
        cx: &mut Lowering<'_>,
        first: usize,
        mut options: ConvOptions,
    ) -> Result<Tensor> {
        let (x, w) = (cx.input_info(first)?, cx.input_info(first + 1)?);
        let plan = |graph: &tilegraph::Graph| {
            ConvPlan::new(graph, x.dtype(), x.shape(), w.shape(), &self.window, &options)
        };
        let (is_host, is_plain) = (cx.graph.target().follows_cpu(), self.transposed.is_none());
        let input = match is_plain && !is_host {
            true => {
                cx.input_with(first, |graph, name| Ok(plan(graph)?.create_input(graph, name)?))?
            }
            false => cx.input(first)?,
        };
        // Panels suit weights only while nothing transposes them.
        let weights = if is_plain && !(is_host && cx.is_training()) {
            cx.input_with(first + 1, |graph, name| Ok(plan(graph)?.create_weights(graph, name)?))?
        } else {
            cx.input_with(first + 1, |graph, name| {
                let (rows, columns, rank) = (w.dim(0)?, w.dim(1)?, w.rank());
                let (inner, order) = match is_plain {
                    true => ([columns, rows], [1, 0]),
                    false => ([rows, columns], [0, 1]),
                };
                let stored = graph.add_mapped_variable(
                    w.dtype(),
                    [&w.shape()[2..], &inner].concat(),
                    name,
                )?;
                Ok(stored.move_dims([rank - 2, rank - 1], order)?)
            })?
        };
        if cx.node().1.inputs.len() > first + 2 {
            options = options.bias(&cx.input(first + 2)?);
        }
        let (graph, program, name) = (&mut *cx.graph, &mut *cx.program, cx.name);
        if is_plain {
            return Ok(ops_conv::convolution(
                graph,
                &input,
                &weights,
                &self.window,
                &options,
                program,
                name,
            )?);
        }
        let shape = self.output_shape(x.shape(), w.shape())?;
        Ok(ops_conv::transposed_convolution(
            graph,
            &input,
            &weights,
            shape,
            &self.window,
            &options,
            program,
            name,
        )?)
    }
}

impl Op for Conv {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x, w] = exactly(&inputs[..inputs.len().min(2)])?;
        check_type(x)?;
        let is_alike = inputs.iter().all(|input| input.dtype() == x.dtype());
        require!(is_alike, "the operands have different types; cast them");
        let shape = self.output_shape(x.shape(), w.shape())?;
        let is_bias = |bias: &&ValueInfo| bias.shape() == &shape[1..2];
        require!(
            inputs[2..].iter().all(is_bias),
            "the bias must have the shape {:?}",
            &shape[1..2]
        );
        Ok(vec![x.with_shape(shape)])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let output = self.emit(cx, 0, self.options(cx))?;
        cx.set_output(0, output)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let ([x, w], grad) = ([cx.input(0)?, cx.input(1)?], cx.grad()?);
        let (shape, is_plain) = (b.shape(x)?, self.transposed.is_none());
        if cx.wants(0) {
            let reverse = Self { transposed: is_plain.then(|| shape[2..].into()), ..self.clone() };
            cx.set(0, b.apply_one(reverse, &[grad, w])?)?;
        }
        if cx.wants(1) {
            let op = ConvWeightGrad(Self { transposed: None, ..self.clone() });
            cx.set(1, b.apply_one(op, &if is_plain { [x, grad] } else { [grad, x] })?)?;
        }
        if cx.inputs().len() > 2 && cx.wants(2) {
            let dims = Vec::from_iter((0..shape.len()).filter(|&dim| dim != 1));
            cx.set(2, b.reduce(ReduceOp::Add, grad, dims)?)?;
        }
        Ok(())
    }
}

/// Takes a convolution's input, and the gradient of its result.
#[derive(Debug)]
pub(crate) struct ConvWeightGrad(Conv);

impl Op for ConvWeightGrad {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x, grad] = exactly(inputs)?;
        let channels = [grad.dim(1)?, x.dim(1)? / self.0.groups];
        Ok(vec![x.with_shape([&channels, self.0.window.kernel()].concat())])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (x, grad, options) = (cx.input(0)?, cx.input(1)?, self.0.options(cx));
        let grad = ops_conv::convolution_weight_grad(
            cx.graph,
            &x,
            &grad,
            &self.0.window,
            &options,
            cx.program,
            cx.name,
        )?;
        cx.set_output(0, grad)
    }
}

/// Takes the epilogue's inputs, and then the convolution's. The epilogue keeps the result's shape.
pub(crate) struct FusedConv {
    pub(crate) conv: Conv,
    pub(crate) epilogue: Chain,
    /// How many inputs the epilogue has.
    pub(crate) operands: usize,
}

impl FusedConv {
    /// Gives the kernel those first steps that it can do in registers, and says how many they are.
    fn in_registers(
        &self,
        operands: &[Tensor],
        shape: &[usize],
        mut options: ConvOptions,
    ) -> (usize, ConvOptions) {
        let mut taken = 0;
        if let Some((step, _, others)) = self.epilogue.next_alone(taken)
            && let (Some(Binary(BinaryOp::Add)), &[Argument::Input(index)]) =
                (step.op_as(), &others[..])
            && operands[index].shape() == shape
        {
            (options, taken) = (options.residual(&operands[index]), taken + 1);
        }
        match self
            .epilogue
            .next_alone(taken)
            .and_then(|(step, place, others)| bounds_of(step, place, &others))
        {
            Some([low, high]) => (taken + 1, options.clamp(low, high)),
            None => (taken, options),
        }
    }
}

/// The bounds that a step brings its argument at `place` within, if that is all it does.
fn bounds_of(step: &ChainLink, place: usize, others: &[Argument]) -> Option<[f32; 2]> {
    match (place, others) {
        (0, []) => (step.op_as::<Unary>()?.0 == UnaryOp::Relu).then_some([0.0, f32::INFINITY]),
        (0, &[Argument::Constant(_, low), Argument::Constant(_, high)]) => {
            let bounds = [low, high].map(|bound| bound.to_f64() as f32);
            step.op_as::<Clamp>().filter(|_| bounds[0] <= bounds[1]).map(|_| bounds)
        }
        _ => None,
    }
}

impl Op for FusedConv {
    fn name(&self) -> &str {
        "Conv"
    }

    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        self.conv.infer(&inputs[self.operands..])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let operands =
            (0..self.operands).map(|index| cx.input(index)).collect::<Result<Vec<_>>>()?;
        let (info, mut options, mut taken) = (cx.output_info(0)?, self.conv.options(cx), 0);
        // In a 16-bit type each step rounds, and the kernel would round only once.
        if info.dtype() == DType::F32 {
            (taken, options) = self.in_registers(&operands, info.shape(), options);
        }
        let epilogue = self.epilogue.after(taken).as_epilogue(&operands);
        let output = self.conv.emit(cx, self.operands, options.epilogue(epilogue))?;
        cx.set_output(0, output)
    }
}

impl fmt::Debug for FusedConv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} then {:?}", self.conv, self.epilogue)
    }
}

impl Builder {
    /// Slides `weights` of `[outputs, inputs / groups, kernel…]` over `x` of `[batch, inputs, field…]`,
    /// and adds any `bias` of `[outputs]`. The field has one to three dimensions.
    pub fn convolution(
        &mut self,
        x: Value,
        weights: Value,
        bias: Option<Value>,
        window: &Window,
        groups: usize,
    ) -> Result<Value> {
        let op = Conv { window: window.clone(), groups, transposed: None };
        self.apply_one(op, &Vec::from_iter([x, weights].into_iter().chain(bias)))
    }

    /// The transpose of the [`convolution`](Self::convolution) whose input has this `field`. So the
    /// weights are `[inputs, outputs / groups, kernel…]`.
    pub fn transposed_convolution(
        &mut self,
        x: Value,
        weights: Value,
        bias: Option<Value>,
        window: &Window,
        groups: usize,
        field: impl AsRef<[usize]>,
    ) -> Result<Value> {
        let op = Conv { window: window.clone(), groups, transposed: Some(field.as_ref().into()) };
        self.apply_one(op, &Vec::from_iter([x, weights].into_iter().chain(bias)))
    }
}
