//! Control programs: the order in which things happen.

use std::fmt;
use std::sync::Arc;

use crate::graph::StreamInfo;
use crate::profile::Label;
use crate::vertex::VertexSet;
use crate::{ComputeSet, DebugName, Error, InputStream, OutputStream, Result, Tensor};

/// Something for the whole machine to do. It is immutable, and cheap to clone.
///
/// A [`ComputeSet`] and a [`Sequence`] both convert into one. A predicate is a tensor of one
/// integer or bool, which is true unless it is zero.
///
/// ```
/// # use tilegraph::{DType, Engine, Graph, Program, Sequence, Target};
/// let mut graph = Graph::new(Target::mk1());
/// let ring = graph.add_mapped_variable(DType::I32, [3], "ring")?;
/// let spare = graph.clone_tensor(&ring, "spare")?;
/// graph.set_initial_value(&ring, &[1, 2, 3])?;
///
/// let mut rotate = Sequence::new();
/// rotate.add(Program::copy(&ring, &spare)?);
/// rotate.add(Program::copy(&spare.slice(0, 1..3)?.append(&spare.index(0, 0)?, 0)?, &ring)?);
///
/// let result = graph.host_read(&ring, "ring")?;
/// let mut engine = Engine::new(&graph.compile(Program::repeat(2, rotate))?)?;
/// engine.run()?;
/// assert_eq!(engine.read::<i32>(&result)?, [3, 1, 2]);
/// # Ok::<(), tilegraph::Error>(())
/// ```
#[derive(Clone)]
pub struct Program(pub(crate) Arc<Kind>);

pub(crate) enum Kind {
    Sequence(Vec<Program>),
    Parallel(Vec<Program>),
    /// Only the profile differs from the body's.
    Noted(Note, Program),
    Collective(Collective, Vec<Tensor>),
    Execute(Arc<VertexSet>),
    Copy {
        from: Tensor,
        to: Tensor,
    },
    Repeat {
        count: usize,
        body: Program,
    },
    /// Runs `condition`, and leaves the loop unless `predicate` equals `while_true`.
    While {
        condition: Program,
        predicate: Tensor,
        while_true: bool,
        body: Program,
    },
    /// With no default, a value that has no case is an error.
    Switch {
        selector: Tensor,
        cases: Vec<(i64, Program)>,
        default: Option<Program>,
    },
    Call(Function),
    FromStream {
        stream: StreamInfo,
        to: Tensor,
    },
    ToStream {
        from: Tensor,
        stream: StreamInfo,
    },
    Print {
        title: String,
        tensor: Tensor,
    },
    Discard(Tensor),
    Abort {
        predicate: Option<Tensor>,
        message: String,
    },
    Sync,
}

pub(crate) type Relabel = Arc<dyn Fn(&Label) -> Label + Send + Sync>;

pub(crate) enum Note {
    Label(Label),
    Relabel(Relabel),
    Sharded,
}

/// What [replicas](crate::Graph::set_replicas) do with their copies of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Collective {
    /// Each gets its share of the sum.
    ReduceScatter,
    /// Each gets the others' shares.
    AllGather,
    /// Each gets the whole sum: the other two in turn.
    AllReduce,
}

impl Program {
    fn new(kind: Kind) -> Self {
        Self(Arc::new(kind))
    }

    /// Copies each position of `from` to the same flat position of `to`, across any tiles and
    /// chips. They have the same type and length, and share no element unless they are the same
    /// view. Only positions that are live in both are copied.
    pub fn copy(from: &Tensor, to: &Tensor) -> Result<Self> {
        const OP: &str = "copy";
        to.graph().check_owns(from, OP)?;
        if from.dtype() != to.dtype() {
            let op = format!("copy to {to}");
            return Err(Error::TypeMismatch { op, tensor: from.info(), expected: to.dtype() });
        }
        if from.len() != to.len() {
            return Err(Error::LengthMismatch {
                op: OP.into(),
                left: from.info(),
                right: to.info(),
            });
        }
        to.check_writable(OP)?;
        if !from.intersects(to) {
            let from = from.reshape(to.shape())?;
            let (from, to) = (from.with_extents_of(to)?, to.with_extents_of(&from)?);
            Ok(Self::new(Kind::Copy { from, to }))
        } else if from.is_same_view(to) {
            Ok(Sequence::new().into())
        } else {
            Err(Error::OverlappingCopy { from: from.info(), to: to.info() })
        }
    }

    /// Runs `body` `count` times, which may be none.
    pub fn repeat(count: usize, body: impl Into<Program>) -> Self {
        Self::new(Kind::Repeat { count, body: body.into() })
    }

    /// Runs `condition`, and then, as long as `predicate` is true, `body` and `condition` again.
    pub fn repeat_while(
        condition: impl Into<Program>,
        predicate: &Tensor,
        body: impl Into<Program>,
    ) -> Result<Self> {
        let predicate = scalar("repeat_while", predicate)?;
        Ok(Self::new(Kind::While {
            condition: condition.into(),
            predicate,
            while_true: true,
            body: body.into(),
        }))
    }

    /// Runs `condition`, and then, as long as `predicate` is false, `body` and `condition` again.
    pub fn repeat_until(
        condition: impl Into<Program>,
        predicate: &Tensor,
        body: impl Into<Program>,
    ) -> Result<Self> {
        let predicate = scalar("repeat_until", predicate)?;
        Ok(Self::new(Kind::While {
            condition: condition.into(),
            predicate,
            while_true: false,
            body: body.into(),
        }))
    }

    /// Runs `then` if `predicate` is true, and `otherwise` if it is not.
    pub fn if_else(
        predicate: &Tensor,
        then: impl Into<Program>,
        otherwise: impl Into<Program>,
    ) -> Result<Self> {
        Self::branch(scalar("if_else", predicate)?, vec![(0, otherwise.into())], Some(then.into()))
    }

    /// Runs the one case whose value `selector` has, or else `default`, which may be an empty
    /// [`Sequence`].
    pub fn switch(
        selector: &Tensor,
        cases: impl IntoIterator<Item = (i64, Program)>,
        default: impl Into<Program>,
    ) -> Result<Self> {
        Self::branch(scalar("switch", selector)?, cases.into_iter().collect(), Some(default.into()))
    }

    /// Runs the one case whose value `selector` has, and fails the run if there is none.
    pub fn switch_exhaustive(
        selector: &Tensor,
        cases: impl IntoIterator<Item = (i64, Program)>,
    ) -> Result<Self> {
        Self::branch(scalar("switch", selector)?, cases.into_iter().collect(), None)
    }

    fn branch(
        selector: Tensor,
        mut cases: Vec<(i64, Program)>,
        default: Option<Program>,
    ) -> Result<Self> {
        cases.sort_by_key(|case| case.0);
        if let Some(pair) = cases.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::DuplicateCase { tensor: selector.info(), value: pair[0].0 });
        }
        Ok(Self::new(Kind::Switch { selector, cases, default }))
    }

    /// Runs `branches` side by side, and so lasts as long as the slowest. No two may use the same
    /// tile, whether to compute or to hold an operand. This CPU runs them one after another.
    ///
    /// ```
    /// # use tilegraph::{DType, Graph, Program, Target};
    /// let mut graph = Graph::new(Target::mk2().with_chips(2)?);
    /// let mut turn = |chip| {
    ///     let mut graph = graph.on_chip(chip)?;
    ///     let x = graph.add_mapped_variable(DType::F32, [64, 64], "x")?;
    ///     Program::copy(&x.transpose()?, &graph.clone_tensor(&x, "y")?)
    /// };
    /// let (first, second) = (turn(0)?, turn(1)?);
    /// let both = graph.compile(Program::parallel([first.clone(), second]))?;
    /// assert_eq!(both.profile().cycles(), graph.compile(first)?.profile().cycles());
    /// # Ok::<(), tilegraph::Error>(())
    /// ```
    pub fn parallel(branches: impl IntoIterator<Item = Program>) -> Self {
        Self::new(Kind::Parallel(branches.into_iter().collect()))
    }

    /// One ring of transfers between the replicas, for all of `tensors`. Like an exchange, it is
    /// counted and not performed: this CPU's one copy of a tensor is already every replica's.
    pub fn collective(kind: Collective, tensors: &[Tensor]) -> Self {
        Self::new(Kind::Collective(kind, tensors.iter().map(Tensor::without_extents).collect()))
    }

    /// Shares out `body` among the replicas. This CPU runs all of it, and each replica counts an equal
    /// part of its steps and of their temporaries.
    pub fn sharded(body: impl Into<Program>) -> Self {
        Self::new(Kind::Noted(Note::Sharded, body.into()))
    }

    /// Puts the steps of `body` under `label` in the profile's [layers](crate::Profile::layers), but
    /// for those that have a label of their own.
    pub fn labelled(label: Label, body: impl Into<Program>) -> Self {
        Self::new(Kind::Noted(Note::Label(label), body.into()))
    }

    /// Changes the labels inside `body`, so that each call of a function counts for its own layer.
    pub fn relabelled(
        relabel: impl Fn(&Label) -> Label + Send + Sync + 'static,
        body: impl Into<Program>,
    ) -> Self {
        Self::new(Kind::Noted(Note::Relabel(Arc::new(relabel)), body.into()))
    }

    /// Runs a function's body.
    pub fn call(function: &Function) -> Self {
        Self::new(Kind::Call(function.clone()))
    }

    /// Takes the stream's next batch into `to`, which has the batch's type and length.
    pub fn copy_from_stream(stream: &InputStream, to: &Tensor) -> Result<Self> {
        check_batch(&stream.0, to)?;
        to.check_writable(format_args!("stream `{}`", stream.0.batch.name()))?;
        Ok(Self::new(Kind::FromStream { stream: stream.0.clone(), to: to.clone() }))
    }

    /// Sends `from`, which has a batch's type and length, as the stream's next batch.
    pub fn copy_to_stream(from: &Tensor, stream: &OutputStream) -> Result<Self> {
        check_batch(&stream.0, from)?;
        Ok(Self::new(Kind::ToStream { from: from.clone(), stream: stream.0.clone() }))
    }

    /// Prints the values that `tensor` has at this point, to standard error unless the engine is
    /// given [another writer](crate::Engine::print_to).
    pub fn print(title: &str, tensor: &Tensor) -> Self {
        Self::new(Kind::Print { title: title.into(), tensor: tensor.clone() })
    }

    /// Does nothing, but declares the values of `tensor` unspecified from here on. This is
    /// Poplar's `WriteUndef`: it lets a variable that is only ever partly written be a temporary.
    pub fn discard(tensor: &Tensor) -> Self {
        Self::new(Kind::Discard(tensor.without_extents()))
    }

    /// Fails the run with `message`.
    pub fn abort(message: &str) -> Self {
        Self::new(Kind::Abort { predicate: None, message: message.into() })
    }

    /// Fails the run with `message` if `predicate` is true.
    pub fn abort_if(predicate: &Tensor, message: &str) -> Result<Self> {
        let predicate = Some(scalar("abort_if", predicate)?);
        Ok(Self::new(Kind::Abort { predicate, message: message.into() }))
    }

    /// Waits for all the tiles. On the CPU every step already ends that way.
    pub fn sync() -> Self {
        Self::new(Kind::Sync)
    }
}

/// Only the outermost level, however deep the program. An [`Executable`](crate::Executable) lists
/// all of it.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Kind::Sequence(parts) => write!(f, "Sequence({} programs)", parts.len()),
            Kind::Parallel(branches) => write!(f, "Parallel({} branches)", branches.len()),
            Kind::Noted(..) => f.write_str("Noted"),
            Kind::Collective(kind, tensors) => write!(f, "{kind:?}({} tensors)", tensors.len()),
            Kind::Execute(set) => set.fmt(f),
            Kind::Copy { from, to } => write!(f, "Copy({from} to {to})"),
            Kind::Repeat { count, .. } => write!(f, "Repeat({count} times)"),
            Kind::While { predicate, .. } => write!(f, "While({predicate})"),
            Kind::Switch { selector, .. } => write!(f, "Switch({selector})"),
            Kind::Call(function) => write!(f, "Call(`{}`)", function.name),
            Kind::FromStream { stream, to } => write!(f, "Copy(stream {} to {to})", stream.batch),
            Kind::ToStream { from, stream } => write!(f, "Copy({from} to stream {})", stream.batch),
            Kind::Print { tensor, .. } => write!(f, "Print({tensor})"),
            Kind::Discard(tensor) => write!(f, "Discard({tensor})"),
            Kind::Abort { message, .. } => write!(f, "Abort({message:?})"),
            Kind::Sync => f.write_str("Sync"),
        }
    }
}

/// Takes the program apart with a list, where recursion could overflow the stack.
impl Drop for Program {
    fn drop(&mut self) {
        let mut pending = Vec::new();
        self.give_up_parts(&mut pending);
        while let Some(mut part) = pending.pop() {
            part.give_up_parts(&mut pending);
        }
    }
}

impl Program {
    /// Moves out the programs inside this one, if nothing else holds it.
    fn give_up_parts(&mut self, parts: &mut Vec<Program>) {
        let Some(kind) = Arc::get_mut(&mut self.0) else { return };
        match std::mem::replace(kind, Kind::Sync) {
            Kind::Sequence(inner) | Kind::Parallel(inner) => parts.extend(inner),
            Kind::Noted(_, body) => parts.push(body),
            Kind::Repeat { body, .. } | Kind::Call(Function { body, .. }) => parts.push(body),
            Kind::While { condition, body, .. } => parts.extend([condition, body]),
            Kind::Switch { cases, default, .. } => {
                parts.extend(cases.into_iter().map(|case| case.1).chain(default));
            }
            _ => {}
        }
    }
}

fn scalar(op: &'static str, tensor: &Tensor) -> Result<Tensor> {
    if tensor.len() != 1 || tensor.dtype().is_float() {
        return Err(Error::BadPredicate { op, tensor: tensor.info() });
    }
    Ok(tensor.clone())
}

fn check_batch(stream: &StreamInfo, tensor: &Tensor) -> Result<()> {
    let (batch, op) = (&stream.batch, format_args!("stream `{}`", stream.batch.name()));
    stream.graph.check_owns(tensor, op)?;
    if tensor.dtype() != batch.dtype() {
        return Err(Error::TypeMismatch {
            op: op.to_string(),
            tensor: tensor.info(),
            expected: batch.dtype(),
        });
    }
    if [tensor.len()] != batch.shape() {
        return Err(Error::LengthMismatch {
            op: op.to_string(),
            left: batch.clone(),
            right: tensor.info(),
        });
    }
    Ok(())
}

/// Programs that run in order. Operations append to one.
#[derive(Clone, Debug, Default)]
pub struct Sequence(Vec<Program>);

impl Sequence {
    /// A sequence that does nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a program, a compute set or another sequence, as it is now.
    pub fn add(&mut self, program: impl Into<Program>) {
        let program = program.into();
        match &*program.0 {
            // Splicing short sequences keeps a chain of them from nesting.
            Kind::Sequence(parts) if parts.len() <= 16 => self.0.extend_from_slice(parts),
            _ => self.0.push(program),
        }
    }

    /// Whether nothing has been added.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<P: Into<Program>> FromIterator<P> for Sequence {
    fn from_iter<I: IntoIterator<Item = P>>(programs: I) -> Self {
        let mut sequence = Self::new();
        programs.into_iter().for_each(|program| sequence.add(program));
        sequence
    }
}

impl From<Sequence> for Program {
    fn from(sequence: Sequence) -> Self {
        Self::new(Kind::Sequence(sequence.0))
    }
}

impl From<ComputeSet> for Program {
    fn from(set: ComputeSet) -> Self {
        if set.is_empty() {
            Sequence::new().into()
        } else {
            Self::new(Kind::Execute(Arc::new(set.set)))
        }
    }
}

/// A body whose code exists once, however many programs [call](Program::call) it.
///
/// It has no arguments: it works on fixed tensors, which its callers copy to and from.
#[derive(Clone, Debug)]
pub struct Function {
    pub(crate) name: DebugName,
    pub(crate) body: Program,
}

impl Function {
    /// A function with this body.
    pub fn new(name: &str, body: impl Into<Program>) -> Self {
        Self { name: name.into(), body: body.into() }
    }
}
