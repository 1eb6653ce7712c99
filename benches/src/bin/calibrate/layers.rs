//! The programs of convolutions, pools and recurrent layers.

use anyhow::{Result, ensure};
use ops_conv::{
    ConvOptions, ConvPlan, Pooling, Window, convolution, convolution_shape,
    convolution_weight_grad, pool, pool_grad, pool_shape, transposed_convolution,
};
use ops_elementwise::scaled_add_in_place;
use ops_nn::{Cell, RecurrentGradOptions, RecurrentInputs, recurrent, recurrent_grad};
use serde::Deserialize;
use tilegraph::{DType, Graph, PlanCache, Sequence, Tensor};

use crate::problems::{LEARNING_RATE, Options, Pass, Type};

#[derive(Deserialize)]
struct Sliding {
    batch: usize,
    field: Vec<usize>,
    kernel: Vec<usize>,
    stride: Vec<usize>,
    padding_lower: Vec<i64>,
    padding_upper: Vec<i64>,
    kernel_dilation: Option<Vec<usize>>,
    data_type: Type,
}

impl Sliding {
    fn unstrided(&self) -> Window {
        let dilations = self.kernel_dilation.clone().unwrap_or(vec![1; self.kernel.len()]);
        Window::new(&self.kernel).dilations(dilations)
    }

    fn window(&self) -> Window {
        self.unstrided().strides(&self.stride).padding(&self.padding_lower, &self.padding_upper)
    }
}

#[derive(Deserialize)]
pub(crate) struct Convolution {
    #[serde(flatten)]
    sliding: Sliding,
    groups: usize,
    input_channels_per_group: usize,
    output_channels_per_group: usize,
    #[serde(default)]
    input_dilation: Vec<usize>,
    partials_type: Type,
    bias: bool,
    passes: Vec<Pass>,
    #[serde(default)]
    options: Options,
}

impl Convolution {
    pub(crate) fn build(&self, graph: &mut Graph, program: &mut Sequence) -> Result<()> {
        let (sliding, groups, dtype) = (&self.sliding, self.groups, self.sliding.data_type.0);
        ensure!(
            !self.bias
                && self.partials_type.0 == DType::F32
                && self.input_dilation.iter().all(|&it| it == 1),
            "a convolution with a bias, half partials or a dilated input is not supported"
        );
        let options = ConvOptions::new().groups(groups).cache(&PlanCache::new());
        let options = options.memory_proportion(self.options.available_memory_proportion);
        let (inputs, outputs) = (self.input_channels_per_group, self.output_channels_per_group);
        let weights_shape = |rows: usize, columns| {
            [&[rows.saturating_mul(groups), columns], &sliding.kernel[..]].concat()
        };
        let shape = [&[sliding.batch, inputs.saturating_mul(groups)], &sliding.field[..]].concat();
        let window = sliding.window();
        let forward =
            ConvPlan::new(graph, dtype, &shape, weights_shape(outputs, inputs), &window, &options)?;
        let (x, w) = (forward.create_input(graph, "X")?, forward.create_weights(graph, "W")?);

        // The gradient lies as the input of a convolution with the channels exchanged would.
        let result = convolution_shape(&shape, w.shape(), &window, groups)?;
        let full = Vec::from_iter(sliding.kernel.iter().map(|&size| size as i64 - 1));
        let reverse = Window::new(&sliding.kernel).padding(&full, vec![0; full.len()]);
        let backward = ConvPlan::new(
            graph,
            dtype,
            result,
            weights_shape(inputs, outputs),
            &reverse,
            &options,
        )?;
        let dy = backward.create_input(graph, "dY")?;
        for pass in &self.passes {
            match pass {
                Pass::Forward => drop(convolution(graph, &x, &w, &window, &options, program, "Y")?),
                Pass::Backward => {
                    transposed_convolution(
                        graph, &dy, &w, &shape, &window, &options, program, "dX",
                    )?;
                }
                Pass::WeightUpdate => {
                    let dw =
                        convolution_weight_grad(graph, &x, &dy, &window, &options, program, "dW")?;
                    scaled_add_in_place(graph, &w, &dw, LEARNING_RATE, program, "update")?;
                }
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
pub(crate) struct Pool {
    #[serde(flatten)]
    sliding: Sliding,
    channels: usize,
    operation: Operation,
    forward_channels_per_group: usize,
    backward_channels_per_group: usize,
    passes: Vec<Pass>,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Operation {
    Max,
    Avg,
    Sum,
}

impl Pool {
    pub(crate) fn build(&self, graph: &mut Graph, program: &mut Sequence) -> Result<()> {
        let pooling = match self.operation {
            Operation::Max => Pooling::Max,
            Operation::Avg => Pooling::Average,
            Operation::Sum => Pooling::Sum,
        };
        let shape = [&[self.sliding.batch, self.channels], &self.sliding.field[..]].concat();
        let (window, result) = (self.sliding.window(), pool_shape(&shape, &self.sliding.window())?);
        let x = self.grouped(graph, &shape, self.forward_channels_per_group, "X")?;
        let dy = self.grouped(graph, &result, self.backward_channels_per_group, "dY")?;
        for pass in &self.passes {
            match pass {
                Pass::Forward => pool(graph, pooling, &x, &window, program, "Y")?,
                _ => pool_grad(graph, pooling, &x, &dy, &window, program, "dX")?,
            };
        }
        Ok(())
    }

    /// A linearly mapped tensor that lies as `[channels / group, batch, field…, group]`.
    fn grouped(
        &self,
        graph: &mut Graph,
        shape: &[usize],
        group: usize,
        name: &str,
    ) -> Result<Tensor> {
        ensure!(
            group > 0 && shape[1].is_multiple_of(group),
            "groups of {group} do not divide the channels"
        );
        let stored = [&[shape[1] / group, shape[0]], &shape[2..], &[group]].concat();
        let stored = graph.add_mapped_variable(self.sliding.data_type.0, stored, name)?;
        Ok(stored.move_dims([0, shape.len()], [1, 2])?.reshape(shape)?)
    }
}

#[derive(Deserialize)]
pub(crate) struct Recurrent {
    batch: usize,
    time_steps: usize,
    input_size: usize,
    output_size: usize,
    data_type: Type,
    #[serde(default)]
    reset_after: bool,
    passes: Vec<Pass>,
}

impl Recurrent {
    pub(crate) fn build(
        &self,
        cell: Cell,
        graph: &mut Graph,
        program: &mut Sequence,
    ) -> Result<()> {
        let &Self {
            batch,
            time_steps,
            input_size,
            output_size: hidden,
            data_type: Type(dtype),
            ..
        } = self;
        let layer = ops_nn::Recurrent::new(cell)
            .reset_after(self.reset_after)
            .training(self.passes.len() > 1);
        let x = graph.add_mapped_variable(dtype, [time_steps, batch, input_size], "X")?;
        let w = layer.create_weights(graph, dtype, time_steps * batch, input_size, hidden, "W")?;
        let r = layer.create_weights(graph, dtype, batch, hidden, hidden, "R")?;
        let bias = graph.add_mapped_variable(dtype, [1, 2 * cell.gates() * hidden], "bias")?;
        let inputs = RecurrentInputs::new(x, w, r).bias(bias);
        let results = recurrent(graph, &inputs, &layer, program, "Y")?;
        if let Some(saved) = &results.saved {
            let dy = graph.add_mapped_variable(dtype, results.output.shape(), "dY")?;
            let options = RecurrentGradOptions::new().output_grad(dy);
            recurrent_grad(graph, &inputs, saved, &layer, &options, program, "gradients")?;
        }
        Ok(())
    }
}
