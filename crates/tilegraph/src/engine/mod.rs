//! Running an executable on the CPU.

mod interpreter;
mod print;
mod runtime;
mod stream;
mod timing;

use std::fmt;
use std::io::Write;
use std::sync::Arc;

use kernels::Element;

use self::interpreter::Interpreter;
use self::runtime::Runtime;
pub(crate) use self::runtime::default_threads;
use self::stream::Channel;
use crate::arena::{Buffer, Memory, zeroed_vec};
use crate::graph::{Identity, Port};
use crate::profile::Measured;
use crate::{Binding, DebugName, Error, Executable, HostRead, HostWrite, Result};

/// One instance of an [`Executable`]: the values that it keeps between runs, and its streams.
///
/// A run allocates nothing and starts no thread. Engines with the same number of threads share one
/// pool, and one arena for each run in progress; only the first time that more runs overlap than
/// ever before is another arena made. Results have the same bits with any number of threads.
///
/// After a failed run the engine is ready for the next. Variables keep whatever the steps before
/// the failure, and some vertices of the failing step, wrote.
pub struct Engine {
    executable: Executable,
    runtime: Arc<Runtime>,
    memory: Memory,
    channels: Vec<Option<Channel>>,
    printer: Box<dyn Write + Send>,
    print_buffer: Buffer,
    is_cancelled: Box<dyn FnMut() -> bool + Send>,
    max_rounds: u64,
    /// With timing on, the measurement of each node, by the time of its own event.
    clocks: Vec<Measured>,
}

impl Engine {
    /// An engine with a thread for each core that this process may use.
    pub fn new(executable: &Executable) -> Result<Self> {
        Self::with_threads(executable, default_threads())
    }

    /// An engine with this many threads, the caller's included.
    pub fn with_threads(executable: &Executable, threads: usize) -> Result<Self> {
        let (compiled, runtime) = (&executable.0, Runtime::with_threads(threads)?);
        let mut memory = Memory::new(compiled)?;
        for (transfer, values) in &compiled.initial_values {
            memory.write(transfer, values.bytes())?;
        }
        runtime.with_arena(memory.arena_bytes(threads), |_| Ok(()))?;
        let print_bytes = compiled.entries.iter().map(|entry| entry.print_bytes).max().unwrap_or(0);
        Ok(Self {
            executable: executable.clone(),
            runtime,
            memory,
            channels: compiled.streams.iter().map(|_| None).collect(),
            printer: Box::new(std::io::LineWriter::new(std::io::stderr())),
            print_buffer: Buffer::zeroed(print_bytes, "a printed tensor")?,
            is_cancelled: Box::new(|| false),
            max_rounds: u64::MAX,
            clocks: Vec::new(),
        })
    }

    /// The number of threads, the caller's included.
    pub fn threads(&self) -> usize {
        self.runtime.pool.threads()
    }

    /// Call this in the child of a `fork`, which has none of the threads. Every engine then starts new ones
    /// when it next runs. No engine may have been in use at the moment of the fork.
    pub fn after_fork() {
        Runtime::after_fork();
    }

    /// Runs the first program.
    pub fn run(&mut self) -> Result<()> {
        self.run_program(0, &mut [])
    }

    /// Runs the first program on the caller's slices, one for each bound tensor that it uses.
    ///
    /// ```
    /// # use tilegraph::{DType, Engine, Graph, Program, Target};
    /// let mut graph = Graph::new(Target::host());
    /// let x = graph.add_mapped_variable(DType::U8, [3], "x")?;
    /// let y = graph.clone_tensor(&x, "y")?;
    /// let (input, output) = (graph.bind_input(&x)?, graph.bind_output(&y)?);
    /// let mut engine = Engine::new(&graph.compile(Program::copy(&x.reverse(0)?, &y)?)?)?;
    ///
    /// let mut reversed = [0u8; 3];
    /// engine.run_with(&mut [input.bind(b"ipu")?, output.bind(&mut reversed)?])?;
    /// assert_eq!(&reversed, b"upi");
    /// # Ok::<(), tilegraph::Error>(())
    /// ```
    pub fn run_with(&mut self, bindings: &mut [Binding<'_>]) -> Result<()> {
        self.run_program(0, bindings)
    }

    /// Runs one of the programs given to [`Graph::compile_many`](crate::Graph::compile_many).
    pub fn run_program(&mut self, number: usize, bindings: &mut [Binding<'_>]) -> Result<()> {
        if self.runtime.is_inherited() {
            self.runtime = Runtime::with_threads(self.threads())?;
        }
        let (compiled, pool) = (&*self.executable.0, &self.runtime.pool);
        let entries = compiled.entries.len();
        let entry = compiled
            .entries
            .get(number)
            .ok_or_else(|| Error::NoSuchProgram { program: number, programs: entries })?;
        if let Some(&stream) = entry.streams.iter().find(|&&stream| self.channels[stream].is_none())
        {
            return Err(Error::Unconnected { name: compiled.streams[stream].batch.name().clone() });
        }
        self.runtime.with_arena(self.memory.arena_bytes(pool.threads()), |arena| {
            let interpreter = Interpreter {
                compiled,
                frame: self.memory.open(&entry.uses, arena, bindings)?,
                pool,
                channels: &mut self.channels,
                printer: &mut self.printer,
                print_buffer: &mut self.print_buffer,
                is_cancelled: &mut self.is_cancelled,
                rounds_left: self.max_rounds,
                clocks: &mut self.clocks,
            };
            interpreter.run(&entry.root)
        })
    }

    /// Sets a tensor to `values`, which have its type and length and are in row-major order.
    pub fn write<T: Element>(&mut self, handle: &HostWrite, values: &[T]) -> Result<()> {
        self.check_port::<T>(&handle.0, values.len())?;
        self.memory.write(&handle.0.transfer, bytemuck::cast_slice(values))
    }

    /// A tensor's values in row-major order.
    pub fn read<T: Element>(&mut self, handle: &HostRead) -> Result<Vec<T>> {
        let info = &handle.0.transfer.info;
        let mut values = zeroed_vec(info.shape().iter().product(), info)?;
        self.read_into(handle, &mut values)?;
        Ok(values)
    }

    /// Like [`read`](Self::read), into a slice of the tensor's length.
    pub fn read_into<T: Element>(&mut self, handle: &HostRead, values: &mut [T]) -> Result<()> {
        self.check_port::<T>(&handle.0, values.len())?;
        self.memory.read(&handle.0.transfer, bytemuck::cast_slice_mut(values))
    }

    /// Sends what [`Program::print`](crate::Program::print) prints to `writer`.
    pub fn print_to(&mut self, writer: impl Write + Send + 'static) {
        self.printer = Box::new(writer);
    }

    /// Has runs ask `is_cancelled` before each step and each round of a loop, and fail with
    /// [`Error::Cancelled`] if it says so. It may read a flag that another thread sets, or a clock.
    pub fn cancel_when(&mut self, is_cancelled: impl FnMut() -> bool + Send + 'static) {
        self.is_cancelled = Box::new(is_cancelled);
    }

    /// Has a run be cancelled after this many rounds of all its loops.
    #[doc(hidden)]
    pub fn limit_rounds(&mut self, rounds: u64) {
        self.max_rounds = rounds;
    }

    fn check_port<T: Element>(&self, port: &Port, len: usize) -> Result<()> {
        self.check_handle(&port.graph, port.serial < self.executable.0.ports, &port.name)?;
        port.transfer.info.check_data::<T>(len)
    }

    fn check_handle(&self, graph: &Identity, compiled: bool, name: &DebugName) -> Result<()> {
        if *graph == self.executable.0.graph && compiled {
            return Ok(());
        }
        Err(Error::UnknownHandle { name: name.clone() })
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({:?}, {} threads)", self.executable, self.threads())
    }
}
