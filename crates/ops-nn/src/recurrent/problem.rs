//! A recurrent layer's checked sizes, and where its tensors lie.

use std::ops::Range;
use std::sync::Arc;

use kernels::Gemm;
use ops_elementwise::{Expr, fill, map_into};
use ops_matmul::{MatMulOptions, MatMulPlan};
use tilegraph::{DType, Program, Tensor, TileMapping};

use super::codelet::CheckLengths;
use super::{Cell, Recurrent, RecurrentInputs};
use crate::call::{Call, computed_in};
use crate::{Error, Result};

/// The fewest elements of a state that are worth a vertex on the host. A tile takes one for each worker.
const LEAST_HOST_BLOCK: usize = 1024;
/// On the host, two directions share a loop if each one's recurrent weights are within this size,
/// which is a core's own cache. Larger ones take turns, so that the cores split one between them.
const MOST_SHARED_BYTES: usize = 512 << 10;

pub(super) struct Problem<'a> {
    pub(super) layer: &'a Recurrent,
    pub(super) inputs: &'a RecurrentInputs,
    pub(super) directions: usize,
    pub(super) steps: usize,
    pub(super) batch: usize,
    pub(super) hidden: usize,
    /// The type of the input, the outputs and the left operand of each product.
    pub(super) dtype: DType,
    /// The type of all else.
    pub(super) wide: DType,
    /// The checked lengths, if they were given.
    pub(super) lengths: Option<Tensor>,
    /// The cuts of the batch and of the hidden size. Each direction has a vertex for each block.
    pub(super) cuts: [Vec<usize>; 2],
    tiles: usize,
    is_host: bool,
}

impl<'a> Problem<'a> {
    /// Checks the layer and its operands, and adds the step that checks the lengths.
    pub(super) fn new(
        call: &mut Call,
        layer: &'a Recurrent,
        inputs: &'a RecurrentInputs,
    ) -> Result<Self> {
        check_options(call, layer, inputs)?;
        let [steps, batch, hidden] = check_operands(call, layer, inputs)?;
        let (directions, dtype) = (layer.direction.count(), inputs.x.dtype());
        let (tiles, is_host) = (call.graph.tiles(), call.graph.target().follows_cpu());

        let least = if is_host { LEAST_HOST_BLOCK } else { call.graph.target().workers() };
        let own_tiles = (tiles / directions).max(1);
        let height = batch.div_ceil(own_tiles).max(least / hidden.max(1)).max(1);
        let width = hidden.div_ceil((own_tiles / batch.max(1)).max(1)).max(least);
        let width = width.next_multiple_of(call.graph.target().vector_width(dtype));
        let cuts = [(batch, height), (hidden, width)]
            .map(|(size, step)| (0..size).step_by(step).chain([size]).collect());

        let lengths =
            inputs.lengths.as_ref().map(|it| check_lengths(call, it, steps)).transpose()?;
        let wide = computed_in(dtype);
        Ok(Self {
            layer,
            inputs,
            directions,
            steps,
            batch,
            hidden,
            dtype,
            wide,
            lengths,
            cuts,
            tiles,
            is_host,
        })
    }

    /// The directions that each loop over the steps takes at once. There is no loop without work.
    pub(super) fn loops(&self) -> Vec<Range<usize>> {
        let weights = &self.inputs.recurrent_weights;
        let bytes = weights.len() / self.directions * weights.dtype().size();
        let at_once = if self.is_host && bytes > MOST_SHARED_BYTES { 1 } else { self.directions };
        let has_work = ![self.steps, self.batch, self.hidden].contains(&0);
        let firsts = (0..self.directions).step_by(at_once).filter(|_| has_work);
        firsts.map(|first| first..first + at_once).collect()
    }

    /// The tile of a block, by its direction and its places among the [cuts](Self::cuts).
    pub(super) fn tile(&self, direction: usize, row: usize, column: usize) -> usize {
        let [rows, columns] = self.cuts.each_ref().map(|cuts| cuts.len() - 1);
        ((direction * rows + row) * columns + column) % self.tiles
    }

    /// A new `[directions, batch, vectors × hidden]`, with unspecified values.
    pub(super) fn state(
        &self,
        call: &mut Call,
        dtype: DType,
        vectors: usize,
        name: &str,
    ) -> Result<Tensor> {
        let shape = [self.directions, 1, self.batch, vectors * self.hidden];
        let state = call.variable(dtype, &shape, name)?;
        self.place(call, &state, &state, 0)?;
        Ok(state.squeeze([1])?)
    }

    /// A [state](Self::state) of one vector, which starts as `values` or else as zeros.
    pub(super) fn state_from(
        &self,
        call: &mut Call,
        dtype: DType,
        values: Option<&Tensor>,
        name: &str,
    ) -> Result<Tensor> {
        let state = self.state(call, dtype, 1, name)?;
        match values {
            Some(values) => assign(call, values, &state, name)?,
            None => fill(call.graph, &state, 0, &mut call.steps, name)?,
        }
        Ok(state)
    }

    /// A new `[directions, steps, batch, vectors × hidden]` for these directions, with unspecified
    /// values.
    pub(super) fn sequence(
        &self,
        call: &mut Call,
        dtype: DType,
        directions: Range<usize>,
        vectors: usize,
        name: &str,
    ) -> Result<Tensor> {
        let shape = [directions.len(), self.steps, self.batch, vectors * self.hidden];
        let sequence = call.variable(dtype, &shape, name)?;
        self.place(call, &sequence, &sequence, directions.start)?;
        Ok(sequence)
    }

    /// `given`, which is a sequence of every direction, or else a copy of it that each vertex can
    /// index in place. A vertex would otherwise fetch all its steps at each of them.
    pub(super) fn resident(&self, call: &mut Call, given: &Tensor, name: &str) -> Result<Tensor> {
        if given.is_empty() || given.strides().is_some() && self.is_placed(call, given)? {
            return Ok(given.clone());
        }
        let vectors = given.dim(3)? / self.hidden;
        let copy = self.sequence(call, given.dtype(), 0..self.directions, vectors, name)?;
        call.steps.add(Program::copy(given, &copy)?);
        Ok(copy)
    }

    fn is_placed(&self, call: &Call, sequence: &Tensor) -> Result<bool> {
        Ok(self.is_host
            || are_alike(&call.graph.tile_mapping(sequence)?, &self.mapping(sequence, 0)?))
    }

    /// Maps a new variable, of which `sequence` is a view, and lets it be a temporary although each
    /// step writes only a part.
    pub(super) fn place(
        &self,
        call: &mut Call,
        variable: &Tensor,
        sequence: &Tensor,
        first_direction: usize,
    ) -> Result<()> {
        if self.is_host || variable.is_empty() {
            call.graph.map_linearly(variable)?;
        } else {
            call.graph.set_tile_mapping(sequence, &self.mapping(sequence, first_direction)?)?;
        }
        call.steps.add(Program::discard(variable));
        Ok(())
    }

    /// Each block's steps and vectors lie on the tile of its vertex.
    fn mapping(&self, sequence: &Tensor, first_direction: usize) -> Result<TileMapping> {
        let (directions, steps) = (sequence.dim(0)?, sequence.dim(1)?);
        let (vectors, [rows, columns]) = (sequence.dim(3)? / self.hidden, self.cuts.clone());
        let cuts = [(0..=directions).collect(), vec![0, steps], rows, vec![0, vectors], columns];
        let shape = [directions, steps, self.batch, vectors, self.hidden];
        Ok(TileMapping::grid(shape, cuts, |at| self.tile(first_direction + at[0], at[2], at[4]))?)
    }

    /// The vectors `range` of the last dimension of `tensor`.
    pub(super) fn vectors(&self, tensor: &Tensor, range: Range<usize>) -> Result<Tensor> {
        Ok(tensor.slice(tensor.rank() - 1, range.start * self.hidden..range.end * self.hidden)?)
    }

    /// The first `N` vectors of the last dimension of `tensor`, one by one.
    pub(super) fn split<const N: usize>(&self, tensor: &Tensor) -> Result<[Tensor; N]> {
        let mut parts = std::array::from_fn(|_| tensor.clone());
        for (index, part) in parts.iter_mut().enumerate() {
            *part = self.vectors(tensor, index..index + 1)?;
        }
        Ok(parts)
    }

    /// A parameter `[directions, size]`, with its values for each entry of the batch.
    pub(super) fn for_each_entry(&self, parameter: &Tensor) -> Result<Tensor> {
        Ok(parameter.unsqueeze([1])?.repeat(1, self.batch)?)
    }

    /// `weights`, or a copy in the layout for products of `rows` rows with the given result type.
    pub(super) fn arrange(
        &self,
        call: &mut Call,
        weights: &Tensor,
        rows: usize,
        name: &str,
    ) -> Result<Tensor> {
        let (lhs, options) =
            ([weights.dim(0)?, rows, weights.dim(1)?], MatMulOptions::new().output_type(self.wide));
        if weights.is_empty() || self.is_host && lies_in_panels(call, weights)? {
            return Ok(weights.clone());
        }
        let plan = MatMulPlan::new(call.graph, weights.dtype(), lhs, weights.shape(), &options)?;
        let arranged = plan.create_rhs(call.graph, name)?;
        let mapping = |tensor| call.graph.tile_mapping(tensor);
        if !self.is_host && are_alike(&mapping(weights)?, &mapping(&arranged)?) {
            return Ok(weights.clone());
        }
        call.steps.add(Program::copy(weights, &arranged)?);
        Ok(arranged)
    }
}

/// Copies `from` to `to`, which may have another type.
pub(super) fn assign(call: &mut Call, from: &Tensor, to: &Tensor, name: &str) -> Result<()> {
    Ok(map_into(call.graph, &Expr::input(0).cast(to.dtype()), &[from], to, &mut call.steps, name)?)
}

/// `tensor` if strides describe it, and otherwise a row-major copy, so that the many vertices of a
/// product need not each gather their part.
pub(super) fn strided(call: &mut Call, tensor: &Tensor, name: &str) -> Result<Tensor> {
    if tensor.is_empty() || tensor.strides().is_some() {
        return Ok(tensor.clone());
    }
    let copy = call.graph.add_mapped_variable(tensor.dtype(), tensor.shape(), name)?;
    call.steps.add(Program::copy(tensor, &copy)?);
    Ok(copy)
}

/// Whether the host's kernel can read `[groups, inner, columns]` without packing it.
fn lies_in_panels(call: &Call, weights: &Tensor) -> Result<bool> {
    let width = Gemm::new(call.graph.target().simd()).panel_width();
    let panels = weights.dim(2)? / width;
    if panels == 0 {
        return Ok(weights.strides().is_some());
    }
    let whole = weights.slice(2, 0..panels * width)?.reshape_partial(2..3, [panels, width])?;
    Ok(whole.strides().is_some_and(|strides| (strides[1], strides[3]) == (width as isize, 1)))
}

fn are_alike(first: &TileMapping, second: &TileMapping) -> bool {
    first.used_tiles().eq(second.used_tiles())
        && first.used_tiles().all(|tile| first.intervals(tile) == second.intervals(tile))
}

fn check_options(call: &Call, layer: &Recurrent, inputs: &RecurrentInputs) -> Result<()> {
    let name = call.name();
    if let Some(value) = layer.clip.filter(|&bound| bound.is_nan() || bound <= 0.0) {
        return Err(Error::BadParameter { name, parameter: "clip", value, rule: "above zero" });
    }
    let (given, each) = (layer.activations.len(), layer.cell.default_activations().len());
    if given != each && given != each * layer.direction.count() {
        return Err(Error::BadActivations { name, given, each });
    }
    let own_options = [
        ("reset_after", layer.reset_after, Cell::Gru),
        ("coupled_gates", layer.coupled_gates, Cell::Lstm),
        ("initial_cell", inputs.initial_cell.is_some(), Cell::Lstm),
        ("peepholes", inputs.peepholes.is_some(), Cell::Lstm),
    ];
    match own_options.into_iter().find(|&(_, is_set, cell)| is_set && cell != layer.cell) {
        Some((option, _, cell)) => {
            let needed = if cell == Cell::Gru { "a GRU" } else { "an LSTM" };
            Err(Error::MissingOption { name, option, needed })
        }
        None => Ok(()),
    }
}

/// Gives the number of steps, the batch and the hidden size.
fn check_operands(call: &Call, layer: &Recurrent, inputs: &RecurrentInputs) -> Result<[usize; 3]> {
    let (x, weights) = (&inputs.x, &inputs.recurrent_weights);
    let sizes = |role, tensor: &Tensor, dims| {
        let refuse = |_| Error::BadRank { name: call.name(), role, tensor: tensor.info(), dims };
        <[usize; 3]>::try_from(tensor.shape()).map_err(refuse)
    };
    let [steps, batch, width] = sizes("the input", x, "[steps, batch, inputs]")?;
    let [.., hidden] = sizes("the recurrent weights", weights, "[directions, rows, hidden]")?;
    let (directions, rows) = (layer.direction.count(), hidden.saturating_mul(layer.cell.gates()));
    let state = [directions, batch, hidden];
    let floats: [(_, _, &[usize]); 7] = [
        ("the input", Some(x), x.shape()),
        ("the recurrent weights", Some(weights), &[directions, rows, hidden]),
        ("the input weights", Some(&inputs.input_weights), &[directions, rows, width]),
        ("the bias", inputs.bias.as_ref(), &[directions, rows.saturating_mul(2)]),
        ("the initial hidden state", inputs.initial_hidden.as_ref(), &state),
        ("the initial cell state", inputs.initial_cell.as_ref(), &state),
        ("the peepholes", inputs.peepholes.as_ref(), &[directions, hidden.saturating_mul(3)]),
    ];
    for (role, tensor, shape) in floats {
        tensor.map_or(Ok(()), |tensor| check_operand(call, role, tensor, x, shape))?;
    }
    if let Some(lengths) = &inputs.lengths {
        call.check_integers(lengths)?;
        call.check_shape("the lengths", lengths, &[batch])?;
        call.check_no_extents(lengths, [0])?;
    }
    let limit = u32::MAX as usize;
    if steps > limit {
        return Err(Error::TooLong { name: call.name(), tensor: x.info(), dim: 0, limit });
    }
    Ok([steps, batch, hidden])
}

/// Checks that `tensor` holds floats that go with `x`, in this shape and with no extents.
pub(super) fn check_operand(
    call: &Call,
    role: &'static str,
    tensor: &Tensor,
    x: &Tensor,
    shape: &[usize],
) -> Result<()> {
    call.check_floats([x, tensor])?;
    call.check_shape(role, tensor, shape)?;
    call.check_no_extents(tensor, 0..tensor.rank())
}

fn check_lengths(call: &mut Call, lengths: &Tensor, steps: usize) -> Result<Tensor> {
    let checked = call.variable(DType::U32, lengths.shape(), "lengths")?;
    call.graph.map_to_tile(&checked, 0)?;
    let mut set = call.graph.compute_set("lengths");
    let codelet = Arc::new(CheckLengths { dtype: lengths.dtype(), steps });
    set.add_vertex(0, &codelet, &[lengths, &checked])?;
    call.steps.add(set);
    Ok(checked)
}
