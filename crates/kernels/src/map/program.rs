//! A finished expression: its steps in order, with a register for each value.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use super::builder::{Node, Opcode, Source};
use super::kernel::{Kernel, MAX_ARITY};
use super::{Scalar, run};
use crate::{DType, Error, Result};

/// The bytes that a block's registers aim to fit: half of the smallest L1 cache in use.
const REGISTER_BUDGET: usize = 16 << 10;
/// Below this many elements in a block, calling the kernels costs more than running them.
const MIN_BLOCK: usize = 128;
const MAX_BLOCK: usize = 512;
pub(super) const CACHE_LINE: usize = 64;

/// An element-wise expression that runs in one pass over memory.
///
/// An element's bits depend on its operands and the SIMD level, never on strides, alignment or
/// its neighbours, and they are those that the same ops would give one at a time. The one thing
/// left open is which NaN an op passes on when it is given several.
///
/// ```
/// use kernels::{BinaryOp, DType, MapBuilder, SimdLevel, UnaryOp, View, ViewMut};
///
/// // y = relu(y + bias)
/// let mut builder = MapBuilder::new();
/// let (y, bias) = (builder.old_output(DType::F32), builder.input(DType::F32));
/// let sum = builder.binary(BinaryOp::Add, y, bias)?;
/// let result = builder.unary(UnaryOp::Relu, sum)?;
/// let program = builder.finish(result)?;
///
/// let mut y = [1.0f32, 2.0, 3.0, 4.0];
/// let bias = View::new(&[-2.0f32, 10.0], &[2])?.broadcast_to(&[2, 2])?;
/// let mut scratch = vec![0; program.scratch_bytes()];
/// program.run(SimdLevel::detect(), &[bias], ViewMut::new(&mut y, &[2, 2])?, &mut scratch)?;
/// assert_eq!(y, [0.0, 12.0, 1.0, 14.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MapProgram {
    pub(super) inputs: Vec<DType>,
    pub(super) result: DType,
    pub(super) body: Body,
    /// The inputs that are read. Entry `i` has register `i + 1`, since the output has register 0.
    pub(super) loads: Vec<usize>,
    pub(super) reads_output: bool,
    /// The register of the positions, if they are read.
    pub(super) position: Option<usize>,
    pub(super) constants: Vec<Constant>,
    /// Where each register starts among the others, in bytes; then where the last one ends.
    pub(super) registers: Vec<usize>,
    /// The elements that a register holds.
    pub(super) block: usize,
    quarter_cycles: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Body {
    /// Only the last step writes the output's register.
    Steps(Vec<Step>),
    Fill([u8; 8]),
    Copy {
        input: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Constant {
    pub register: usize,
    pub bytes: [u8; 8],
    pub size: usize,
}

#[derive(Clone)]
pub(super) struct Step {
    opcode: Opcode,
    dtype: DType,
    /// Registers, of which those past the op's arity are not read.
    pub args: [usize; MAX_ARITY],
    pub out: usize,
    /// Follows from `opcode` and `dtype`, so it is no part of the step's identity.
    pub kernel: Kernel,
    /// The registers of the views that this step prefetches.
    pub streams: Range<usize>,
}

impl Step {
    fn identity(&self) -> (Opcode, DType, [usize; MAX_ARITY], usize) {
        (self.opcode, self.dtype, self.args, self.out)
    }
}

impl PartialEq for Step {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Step {}

impl Hash for Step {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {:?} of {} {:?}", self.out, self.opcode, self.dtype, self.args)
    }
}

impl MapProgram {
    /// The program that sets every element to `value`, cast to `dtype`. It needs no scratch.
    pub fn fill(dtype: DType, value: impl Into<Scalar>) -> Self {
        Self::moving(&[], dtype, Body::Fill(value.into().to_bytes(dtype)))
    }

    /// The type of each input.
    pub fn input_types(&self) -> &[DType] {
        &self.inputs
    }

    /// The type of the output.
    pub fn result_type(&self) -> DType {
        self.result
    }

    /// Whether the result depends on what the output held before.
    pub fn reads_output(&self) -> bool {
        self.reads_output
    }

    /// Whether the result depends on positions, as an iota or a random number does.
    pub fn reads_position(&self) -> bool {
        self.position.is_some()
    }

    /// The scratch that a run needs, at any alignment, for views of any size.
    #[inline]
    pub fn scratch_bytes(&self) -> usize {
        self.registers.last().map_or(0, |&end| CACHE_LINE + end + run::table_bytes(self))
    }

    /// The modelled cycles that one worker of a tile spends on an element.
    #[doc(hidden)] // A figure of the device model, for the operation libraries.
    pub fn cycles_per_element(&self) -> f64 {
        self.quarter_cycles as f64 / 4.0
    }

    /// A program without registers, which a tile runs at eight bytes a cycle.
    fn moving(inputs: &[DType], result: DType, body: Body) -> Self {
        Self {
            inputs: inputs.into(),
            result,
            body,
            loads: Vec::new(),
            reads_output: false,
            position: None,
            constants: Vec::new(),
            registers: Vec::new(),
            block: 0,
            quarter_cycles: result.size().div_ceil(2) as u64,
        }
    }

    /// The program whose result is the last of `nodes`.
    pub(super) fn compile(nodes: &[Node], inputs: &[DType]) -> Result<Self> {
        let root = nodes.len() - 1;
        let result = nodes[root].dtype;
        let moving = |body| Self::moving(inputs, result, body);
        match nodes[root].source {
            Source::Constant(value) => Ok(moving(Body::Fill(value.to_bytes(result)))),
            Source::Input(input) => Ok(moving(Body::Copy { input })),
            Source::Position => {
                // The output is written by a step, so add one that changes nothing.
                let source = Source::Step(Opcode::Cast(result), vec![root]);
                let copy = Node { source, dtype: result, quarter_cycles: 0 };
                Self::compile(&[nodes, &[copy]].concat(), inputs)
            }
            Source::OldOutput | Source::Step(..) => moving(Body::Steps(Vec::new())).schedule(nodes),
        }
    }

    /// Turns the nodes that the last one needs into steps. Leaves keep their registers, so that
    /// what does not change between blocks is loaded once; the steps' results take turns.
    fn schedule(mut self, nodes: &[Node]) -> Result<Self> {
        let last_use = last_uses(nodes);
        let live = || nodes.iter().enumerate().filter(|&(index, _)| last_use[index].is_some());
        let mut register_of = vec![0; nodes.len()];
        let mut sizes = vec![self.result.size()];
        let mut add_register = |dtype: DType| {
            sizes.push(dtype.size());
            sizes.len() - 1
        };
        for (index, node) in live() {
            if let Source::Input(input) = node.source {
                self.loads.push(input);
                register_of[index] = add_register(node.dtype);
            }
        }
        let mut steps = Vec::new();
        let mut free_by_size: [Vec<usize>; 9] = Default::default();
        for (index, &Node { ref source, dtype, .. }) in live() {
            match source {
                Source::Input(_) => {}
                Source::OldOutput if dtype == self.result => self.reads_output = true,
                Source::OldOutput => {
                    let (kernel, found) = ("the result of a map in place", self.result);
                    return Err(Error::TypeMismatch { kernel, expected: dtype, found });
                }
                Source::Position => {
                    register_of[index] = add_register(dtype);
                    self.position = Some(register_of[index]);
                }
                Source::Constant(value) => {
                    let (register, bytes) = (add_register(dtype), value.to_bytes(dtype));
                    register_of[index] = register;
                    self.constants.push(Constant { register, bytes, size: dtype.size() });
                }
                &Source::Step(opcode, ref args) => {
                    if index + 1 < nodes.len() {
                        let free = free_by_size[dtype.size()].pop();
                        register_of[index] = free.unwrap_or_else(|| add_register(dtype));
                    }
                    let dtype = nodes[args[0]].dtype;
                    let mut registers = [0; MAX_ARITY];
                    for (k, &arg) in args.iter().enumerate() {
                        registers[k] = register_of[arg];
                        let is_done = last_use[arg] == Some(index) && !args[..k].contains(&arg);
                        if is_done && matches!(nodes[arg].source, Source::Step(..)) {
                            free_by_size[nodes[arg].dtype.size()].push(register_of[arg]);
                        }
                    }
                    let (out, kernel) = (register_of[index], opcode.kernel(dtype)?);
                    steps.push(Step { opcode, dtype, args: registers, out, kernel, streams: 0..0 });
                }
            }
        }
        share_streams(&mut steps, 1 + self.loads.len());
        self.body = Body::Steps(steps);
        self.quarter_cycles = live().map(|(_, node)| node.quarter_cycles).sum();
        self.place_registers(&sizes);
        Ok(self)
    }

    fn place_registers(&mut self, element_sizes: &[usize]) {
        let fitting = REGISTER_BUDGET / element_sizes.iter().sum::<usize>();
        self.block = (fitting / MIN_BLOCK * MIN_BLOCK).clamp(MIN_BLOCK, MAX_BLOCK);
        let mut end = 0;
        self.registers = vec![0];
        for size in element_sizes {
            end += size * self.block;
            self.registers.push(end);
        }
    }
}

/// Deals the views among the steps that can prefetch, in proportion to their running time, so that
/// memory is asked for at an even rate. The output, which is needed last, goes to the last steps.
fn share_streams(steps: &mut [Step], views: usize) {
    let weight = |step: &Step| match step.opcode {
        _ if !step.kernel.prefetches => 0,
        // What is slow on a tile is slow here too.
        Opcode::Unary(op) if op.cycles_per_element(DType::F32) >= 3.0 => 8,
        _ => 1,
    };
    let total = steps.iter().map(weight).sum::<usize>().max(1);
    let (mut elapsed, mut dealt) = (0, 0);
    for step in steps.iter_mut().rev() {
        elapsed += weight(step);
        step.streams = dealt..(elapsed * views + total / 2) / total;
        dealt = step.streams.end;
    }
}

/// For each node that the last one needs, the last node that reads it.
fn last_uses(nodes: &[Node]) -> Vec<Option<usize>> {
    let mut last_use = vec![None; nodes.len()];
    last_use[nodes.len() - 1] = Some(nodes.len());
    for (index, node) in nodes.iter().enumerate().rev() {
        if let (Some(_), Source::Step(_, args)) = (last_use[index], &node.source) {
            for &arg in args {
                last_use[arg].get_or_insert(index);
            }
        }
    }
    last_use
}
