//! The one codelet of this crate.

use kernels::{MAX_RANK, MapProgram};
use smallvec::{Array, SmallVec};
use tilegraph::{Codelet, CodeletError, Field, Target, Vertex, VertexInfo, View};

/// A codelet has at most 128 fields, and one is the output.
pub(crate) const MAX_INPUTS: usize = 127;
const FEW_INPUTS: usize = 6;

/// Runs a program over strided views of one shape: the output, then the inputs.
///
/// All have the same extents. If the program reads positions, the vertex's arguments are the
/// first position and then the stride in positions of each dimension.
#[derive(Debug)]
pub(crate) struct Map(pub(crate) MapProgram, pub(crate) TileRate);

/// What an element costs a tile's worker.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TileRate {
    /// The sum over the program's operations.
    OfProgram,
    /// A tile has one instruction for the whole program, which takes this many cycles.
    Fused(f64),
}

impl Codelet for Map {
    fn fields(&self) -> Vec<Field> {
        let output = if self.0.reads_output() { Field::in_out } else { Field::output };
        let inputs = self.0.input_types().iter().enumerate();
        let inputs = inputs.map(|(index, &dtype)| Field::input(format!("input {index}"), dtype));
        let output = output("output", self.0.result_type());
        std::iter::once(output).chain(inputs).map(Field::strided).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        if self.0.input_types().len() <= FEW_INPUTS {
            self.run_with::<[View<'_>; FEW_INPUTS]>(vertex)
        } else {
            self.run_with::<[View<'_>; MAX_INPUTS]>(vertex)
        }
    }

    fn scratch_bytes(&self, _: &VertexInfo<'_>) -> usize {
        self.0.scratch_bytes()
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        self.cycles_over(vertex.target(), vertex.shape(0))
    }
}

impl Map {
    pub(crate) fn cycles_over(&self, target: &Target, shape: &[usize]) -> u64 {
        let (program, len) = (&self.0, shape.iter().product::<usize>());
        let rows = len / shape.last().map_or(1, |&row| row.max(1));
        if target.follows_cpu() {
            // A core has wider vectors than a tile, and none of its very slow functions.
            let arithmetic = program.cycles_per_element().min(160.0) / 8.0;
            let types = program.input_types().iter().copied().chain([program.result_type()]);
            let memory = types.map(|dtype| dtype.size()).sum::<usize>() as f64 / 32.0;
            return (100.0 + 10.0 * rows as f64 + len as f64 * (arithmetic + memory)) as u64;
        }
        // Each worker takes a share, and sets up a pointer for each operand.
        let workers = target.workers();
        let setup = 5 + 12 * (program.input_types().len() + usize::from(program.reads_output()));
        let turns = 4 * (rows.saturating_sub(1) / workers);
        let each = match self.1 {
            TileRate::OfProgram => program.cycles_per_element(),
            TileRate::Fused(cycles) => cycles,
        };
        let work = target.vector_cycles(each * len.div_ceil(workers) as f64).ceil();
        (20.0 + workers as f64 * ((setup + turns) as f64 + work)) as u64
    }

    /// `Views` is room on the stack for every input.
    #[inline(never)]
    fn run_with<'a, Views: Array<Item = View<'a>>>(
        &self,
        vertex: &'a Vertex<'_>,
    ) -> Result<(), CodeletError> {
        let output = vertex.view_mut(0)?;
        let mut inputs = SmallVec::<Views>::new();
        for field in 1..=self.0.input_types().len() {
            inputs.push(vertex.view(field)?);
        }
        let (&first, steps) = vertex.args().split_first().unwrap_or((&0, &[]));
        let mut strides = [0; MAX_RANK];
        strides.iter_mut().zip(steps).for_each(|(stride, &step)| *stride = step as isize);
        let strides = &strides[..output.shape().len()];
        Ok(self.0.run_at(
            vertex.simd(),
            &inputs,
            output,
            first as u64,
            strides,
            vertex.scratch()?,
        )?)
    }
}
