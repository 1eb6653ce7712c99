//! The vertices of a recurrent layer, but for those of its products.

use kernels::MapProgram;
use smallvec::SmallVec;
use tilegraph::{Codelet, CodeletError, DType, Field, Vertex, VertexInfo, View, ViewMut};

use crate::Error;

/// Enough for the gradient of an LSTM with every option, so that a run allocates nothing.
const MAX_OPERANDS: usize = 32;
const MAX_INPUTS: usize = 16;

/// The element-wise work of one time step on a block of `[batch, hidden]`: several assignments, each
/// of which may read the results of those before it.
///
/// The fields are the operands, and then the number of the step. An operand of rank 3 is a whole
/// sequence, of which only that step is used, so that nothing is sliced out or copied back.
#[derive(Debug)]
pub(super) struct TimeStep {
    /// Each operand's type.
    types: Vec<DType>,
    assignments: Vec<Assignment>,
}

/// `operands[target] = program(operands[inputs])`. The program may also read its target.
#[derive(Debug)]
pub(super) struct Assignment {
    pub(super) target: usize,
    pub(super) inputs: Vec<usize>,
    pub(super) program: MapProgram,
}

enum Operand<'a> {
    Read(View<'a>),
    Written(ViewMut<'a>),
}

impl Operand<'_> {
    fn view(&self) -> View<'_> {
        match self {
            Self::Read(view) => *view,
            Self::Written(view) => view.as_view(),
        }
    }
}

impl TimeStep {
    pub(super) fn new(types: Vec<DType>, assignments: Vec<Assignment>) -> Self {
        debug_assert!(
            types.len() <= MAX_OPERANDS
                && assignments.iter().all(|it| it.inputs.len() <= MAX_INPUTS),
            "a run would allocate room for its views"
        );
        Self { types, assignments }
    }

    fn writes(&self, operand: usize) -> bool {
        self.assignments.iter().any(|assignment| assignment.target == operand)
    }
}

impl Codelet for TimeStep {
    fn fields(&self) -> Vec<Field> {
        let operands = self.types.iter().enumerate().map(|(index, &dtype)| {
            let field = if self.writes(index) { Field::in_out } else { Field::input };
            field(format!("operand {index}"), dtype)
        });
        operands.chain([Field::input("step", DType::U32)]).map(Field::strided).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let step = vertex.view(self.types.len())?.get::<u32>(&[])? as usize;
        let mut operands = SmallVec::<[Operand<'_>; MAX_OPERANDS]>::new();
        for field in 0..self.types.len() {
            operands.push(if self.writes(field) {
                let view = vertex.view_mut(field)?;
                Operand::Written(if view.shape().len() == 3 { view.index(0, step)? } else { view })
            } else {
                let view = vertex.view(field)?;
                Operand::Read(if view.shape().len() == 3 { view.index(0, step)? } else { view })
            });
        }
        let scratch = vertex.scratch::<u8>()?;
        for Assignment { target, inputs, program } in &self.assignments {
            let (before, [Operand::Written(output), after @ ..]) = operands.split_at_mut(*target)
            else {
                unreachable!("every target is a written field");
            };
            let mut views = SmallVec::<[View<'_>; MAX_INPUTS]>::new();
            for &input in inputs {
                views.push(before.get(input).unwrap_or_else(|| &after[input - target - 1]).view());
            }
            program.run(vertex.simd(), &views, output.reborrow(), scratch)?;
        }
        Ok(())
    }

    fn scratch_bytes(&self, _: &VertexInfo<'_>) -> usize {
        self.assignments.iter().map(|it| it.program.scratch_bytes()).max().unwrap_or(0)
    }

    /// That of a map for each assignment.
    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let (target, shape) = (vertex.target(), vertex.shape(0));
        let (len, workers) = (shape[shape.len() - 2] * shape[shape.len() - 1], target.workers());
        let each = self.assignments.iter().map(|Assignment { inputs, program, .. }| {
            if target.follows_cpu() {
                return 100.0 + len as f64 * (program.cycles_per_element().min(160.0) / 8.0 + 0.5);
            }
            let work = target
                .vector_cycles(program.cycles_per_element() * len.div_ceil(workers) as f64)
                .ceil();
            workers as f64 * ((5 + 12 * inputs.len()) as f64 + work)
        });
        20 + each.sum::<f64>() as u64
    }
}

/// Copies the lengths of sequences as `u32`s, and fails if one is not within the steps.
#[derive(Debug)]
pub(super) struct CheckLengths {
    pub(super) dtype: DType,
    pub(super) steps: usize,
}

impl Codelet for CheckLengths {
    fn fields(&self) -> Vec<Field> {
        vec![Field::input("lengths", self.dtype).strided(), Field::output("checked", DType::U32)]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (lengths, steps) = (vertex.view(0)?, self.steps);
        for (sequence, checked) in vertex.write::<u32>(1)?.iter_mut().enumerate() {
            let length = lengths.get_integer(&[sequence])?;
            if !(0..=steps as i128).contains(&length) {
                return Err(Error::LengthOutOfRange { sequence, length, steps }.into());
            }
            *checked = length as u32;
        }
        Ok(())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let workers = vertex.target().workers();
        (20 + workers * (17 + 10 * vertex.len(0).div_ceil(workers))) as u64
    }
}
