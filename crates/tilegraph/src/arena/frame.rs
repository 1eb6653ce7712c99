//! The memory of one engine, and of one run.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use kernels::{DType, Layout, View};

use super::{ALIGNMENT, Binding, Buffer, SharedBuffer, Vertex};
use crate::compile::{Compiled, Home, Probe, Step, Use};
use crate::graph::{Storage, Transfer};
use crate::pool::Pool;
use crate::tensor::VariableId;
use crate::vertex::VertexRecord;
use crate::{CodeletError, Error, Result};

const STATE: &str = "the variables kept between runs";

/// What an engine keeps between runs.
pub(crate) struct Memory {
    compiled: Arc<Compiled>,
    /// It is reached through `starts`.
    state: Buffer,
    /// The first byte of each variable. A bound one is null between runs.
    starts: Vec<Pointer>,
    /// For each bound variable, how many of its elements the run has been lent.
    lent: Vec<usize>,
    /// The serial of the arena that the temporaries' starts are in.
    arena: Option<u64>,
    /// The shared buffers that the frame has locked, and whether for writing.
    locked: Vec<(Arc<SharedBuffer>, bool)>,
}

#[derive(Clone, Copy)]
struct Pointer(*mut u8);

// SAFETY: the module's rules, not the thread, decide who may use one.
unsafe impl Send for Pointer {}
// SAFETY: as above.
unsafe impl Sync for Pointer {}

impl Memory {
    pub(crate) fn new(compiled: &Arc<Compiled>) -> Result<Self> {
        let state = Buffer::untouched(compiled.memory.state_bytes, STATE)?;
        let variables = compiled.variables.iter().zip(&compiled.memory.addresses);
        let starts = variables.map(|(variable, address)| match (address.home, &variable.storage) {
            (Home::State, _) => Pointer(state.start().wrapping_add(address.offset)),
            (_, Storage::Constant(buffer)) => Pointer(buffer.start()),
            (_, Storage::Shared(buffer)) => Pointer(buffer.start()),
            _ => Pointer(std::ptr::null_mut()),
        });
        Ok(Self {
            compiled: compiled.clone(),
            starts: starts.collect(),
            lent: vec![usize::MAX; compiled.variables.len()],
            state,
            arena: None,
            locked: Vec::with_capacity(
                compiled.entries.iter().map(|e| e.uses.len()).max().unwrap_or(0),
            ),
        })
    }

    /// The size of an arena that holds the temporaries and then each thread's scratch.
    pub(crate) fn arena_bytes(&self, threads: usize) -> usize {
        self.scratch_stride()
            .saturating_mul(threads)
            .saturating_add(self.compiled.memory.arena_bytes)
    }

    fn scratch_stride(&self) -> usize {
        self.compiled.scratch_bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
    }

    /// Takes hold of everything that a program uses, which `uses` lists.
    pub(crate) fn open<'a>(
        &'a mut self,
        uses: &'a [Use],
        arena: &'a mut Buffer,
        bindings: &'a mut [Binding<'_>],
    ) -> Result<Frame<'a>> {
        // An arena at the same address may still be another allocation, so its serial is compared.
        if self.arena.replace(arena.serial()) != Some(arena.serial()) {
            for (start, address) in self.starts.iter_mut().zip(&self.compiled.memory.addresses) {
                if address.home == Home::Arena {
                    *start = Pointer(arena.start().wrapping_add(address.offset));
                }
            }
        }
        self.hold(uses, arena, bindings)
    }

    /// Like [`Self::open`], for a frame that reaches no temporary unless that has placed them.
    fn hold<'a>(
        &'a mut self,
        uses: &'a [Use],
        arena: &'a mut Buffer,
        bindings: &'a mut [Binding<'_>],
    ) -> Result<Frame<'a>> {
        self.state.count(STATE)?;
        arena.count("temporaries")?;
        for variable in uses.iter().map(|used| &self.compiled.variables[used.variable]) {
            if let Storage::Shared(buffer) = &variable.storage {
                buffer.count(&variable.info)?;
            }
        }
        let frame = Frame { memory: self, uses, arena };
        let Memory { compiled, starts, lent, locked, .. } = &mut *frame.memory;
        for Binding { slot, start, len, writable, .. } in &*bindings {
            let storage =
                slot.variable.and_then(|id| compiled.variables.get(id.index())).map(|v| &v.storage);
            let known = matches!(
                (storage, writable),
                (Some(Storage::Input), false) | (Some(Storage::Output), true)
            );
            if slot.graph != compiled.graph || (slot.variable.is_some() && !known) {
                return Err(Error::UnknownHandle { name: slot.info.name().clone() });
            }
            // Only what the frame will clear again is set.
            if let Some(id) = slot
                .variable
                .filter(|id| uses.binary_search_by_key(&id.index(), |u| u.variable).is_ok())
            {
                if *len < compiled.variables[id.index()].len() && !compiled.takes_prefix(id) {
                    let needed = "lent whole, since the program uses more than its live part";
                    return Err(Error::BadStorage { op: "run", tensor: slot.info.clone(), needed });
                }
                (starts[id.index()], lent[id.index()]) = (Pointer(*start), *len);
            }
        }
        if let Some(unbound) = uses.iter().find(|used| starts[used.variable].0.is_null()) {
            return Err(Error::Unbound {
                variable: compiled.variables[unbound.variable].info.clone(),
            });
        }
        for used in uses {
            if let Storage::Shared(buffer) = &compiled.variables[used.variable].storage {
                locked.push((buffer.clone(), used.writes));
            }
        }
        locked.sort_unstable_by_key(|(buffer, _)| Arc::as_ptr(buffer));
        locked.iter().for_each(|(buffer, writes)| buffer.lock(*writes));
        Ok(frame)
    }

    /// Reads a tensor that the host was given before compiling.
    pub(crate) fn read(&mut self, transfer: &Transfer, dense: &mut [u8]) -> Result<()> {
        self.between_runs(transfer, false, |frame| frame.gather(transfer, dense))
    }

    /// Writes a writable tensor that the host was given before compiling.
    pub(crate) fn write(&mut self, transfer: &Transfer, dense: &[u8]) -> Result<()> {
        self.between_runs(transfer, true, |frame| frame.scatter(transfer, dense))
    }

    fn between_runs(
        &mut self,
        transfer: &Transfer,
        writes: bool,
        access: impl FnOnce(&mut Frame<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut uses = smallvec::SmallVec::<[Use; 4]>::new();
        for variable in transfer.variables().map(VariableId::index) {
            match self.compiled.memory.addresses[variable].home {
                Home::Own => uses.push(Use { variable, writes }),
                home => assert_eq!(home, Home::State, "the host reached a temporary"),
            }
        }
        uses.sort_unstable_by_key(|used| used.variable);
        uses.dedup_by_key(|used| used.variable);
        access(&mut self.hold(&uses, &mut Buffer::zeroed(0, "nothing")?, &mut [])?)
    }
}

/// Exclusive use of the memory of one run. It is given only transfers and steps of the program
/// that it was opened for.
pub(crate) struct Frame<'a> {
    memory: &'a mut Memory,
    uses: &'a [Use],
    arena: &'a mut Buffer,
}

impl Frame<'_> {
    #[inline]
    pub(super) fn compiled(&self) -> &Compiled {
        &self.memory.compiled
    }

    /// The first byte of a variable.
    #[inline]
    pub(super) fn base(&self, variable: VariableId) -> *mut u8 {
        self.memory.starts[variable.index()].0
    }

    /// An error unless the elements of `layout`, from `offset` on, are in memory that the run has.
    #[inline]
    pub(super) fn check_lent(
        &self,
        variable: VariableId,
        offset: usize,
        layout: &Layout,
    ) -> Result<()> {
        let lent = self.memory.lent[variable.index()];
        let loops = layout.shape().iter().zip(layout.strides());
        let reach = loops.map(|(&size, &stride)| size.saturating_sub(1) * stride.max(0) as usize);
        if lent == usize::MAX || layout.is_empty() || offset + reach.sum::<usize>() < lent {
            return Ok(());
        }
        let tensor = self.compiled().variables[variable.index()].info.clone();
        Err(Error::BadStorage { op: "run", tensor, needed: "lent as far as its extents reach" })
    }

    /// One integer or bool of a variable.
    ///
    /// # Safety
    /// The program reads this element here, so it is in bounds and nothing is writing it.
    pub(super) unsafe fn integer(
        &self,
        variable: VariableId,
        offset: usize,
        dtype: DType,
    ) -> Result<i128> {
        let element = self.base(variable).wrapping_add(offset * dtype.size());
        if dtype == DType::U32 {
            // SAFETY: the caller vouches for the element. Extents mostly have this type or the next.
            return Ok(unsafe { element.cast::<u32>().read() }.into());
        }
        if dtype == DType::I64 {
            // SAFETY: as above.
            return Ok(unsafe { element.cast::<i64>().read() }.into());
        }
        // SAFETY: the caller vouches for the element.
        Ok(unsafe { View::from_raw(element, dtype, Layout::row_major(&[])?) }.get_integer(&[])?)
    }

    /// The value of a predicate or selector.
    pub(crate) fn scalar(&mut self, probe: &Probe) -> Result<i128> {
        let place = &probe.transfer.moves[0].place;
        // SAFETY: the probe is the program's own read, and no step is running.
        unsafe { self.integer(place.variable, place.offset, probe.transfer.info.dtype()) }
    }

    pub(crate) fn gather(&mut self, transfer: &Transfer, dense: &mut [u8]) -> Result<()> {
        super::assert_holds(dense, transfer);
        // SAFETY: no step is running, the frame holds the variables, and `dense` was checked.
        unsafe {
            super::gather(
                self.compiled().target.simd(),
                transfer,
                |v| self.base(v),
                dense.as_mut_ptr(),
            )
        }
    }

    pub(crate) fn scatter(&mut self, transfer: &Transfer, dense: &[u8]) -> Result<()> {
        super::assert_holds(dense, transfer);
        // SAFETY: as in `gather`; every transfer that is written was checked to be writable.
        unsafe {
            super::scatter(
                self.compiled().target.simd(),
                transfer,
                |v| self.base(v),
                dense.as_ptr(),
            )
        }
    }

    /// Fills part of the arena with ones.
    pub(crate) fn poison(&mut self, bytes: Range<usize>) {
        self.arena.bytes_mut()[bytes].fill(u8::MAX);
    }

    /// Runs a step's vertices. If several fail, the error is that of the lowest tile, whatever the
    /// number of threads.
    pub(crate) fn execute(&mut self, step: &Step, pool: &Pool) -> Result<()> {
        assert!(
            self.arena.len() >= self.memory.arena_bytes(pool.threads()),
            "the arena is too small"
        );
        if step.tasks() == 1 {
            // SAFETY: no other task is running.
            return unsafe { self.run_task(step, 0, 0) };
        }
        let (frame, first_failed, failure) =
            (&*self, AtomicUsize::new(usize::MAX), Mutex::new(None));
        pool.run(step.tasks(), &|task, thread| {
            if task > first_failed.load(Ordering::Relaxed) {
                return;
            }
            // SAFETY: the pool gives each task to one thread, and a thread's number to one task at
            // a time.
            let Err(error) = (unsafe { frame.run_task(step, task, thread) }) else { return };
            let mut failure = failure.lock().unwrap_or_else(PoisonError::into_inner);
            if task < first_failed.fetch_min(task, Ordering::Relaxed) {
                *failure = Some(error);
            }
        });
        failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }

    /// # Safety
    /// The frame is running `step`. Nothing else runs this task, or has this thread's number, for
    /// which the arena has scratch.
    #[inline]
    unsafe fn run_task(&self, step: &Step, task: usize, thread: usize) -> Result<()> {
        let scratch = self.compiled().memory.arena_bytes + thread * self.memory.scratch_stride();
        let scratch = self.arena.start().wrapping_add(scratch);
        for record in step.task(task) {
            // SAFETY: the vertex is in this task alone, which has the scratch to itself.
            let vertex = unsafe { Vertex::new(self, step, record, scratch) };
            match catch_unwind(AssertUnwindSafe(|| vertex.run())) {
                Ok(Ok(())) => {}
                Ok(Err(cause)) => return Err(vertex_error(step, record, Ok(cause))),
                Err(payload) => return Err(vertex_error(step, record, Err(payload))),
            }
        }
        Ok(())
    }
}

/// The error for a vertex that failed or panicked.
#[cold]
fn vertex_error(
    step: &Step,
    record: &VertexRecord,
    cause: std::thread::Result<CodeletError>,
) -> Error {
    let (set, tile) = (step.set().name.clone(), record.tile as usize);
    // Even naming a failed codelet runs its code, which may panic in turn.
    let described = catch_unwind(AssertUnwindSafe(|| {
        let codelet = step.set().codelet(record).name().to_owned();
        match cause {
            Ok(cause) => Error::VertexFailed { set, codelet, tile, cause },
            Err(payload) => {
                Error::VertexPanicked { set, codelet, tile, message: panic_message(payload) }
            }
        }
    }));
    described.unwrap_or_else(|payload| Error::Aborted { message: panic_message(payload) })
}

impl Drop for Frame<'_> {
    fn drop(&mut self) {
        let Memory { compiled, starts, locked, .. } = &mut *self.memory;
        locked.drain(..).for_each(|(buffer, writes)| buffer.unlock(writes));
        for used in self.uses {
            if let Storage::Input | Storage::Output = compiled.variables[used.variable].storage {
                starts[used.variable] = Pointer(std::ptr::null_mut());
            }
        }
    }
}

pub(crate) fn panic_message(payload: Box<dyn Any + Send>) -> String {
    match payload.downcast::<String>().map_err(|payload| payload.downcast::<&str>()) {
        Ok(message) => *message,
        Err(Ok(message)) => (*message).to_owned(),
        Err(Err(payload)) => {
            // Dropping a value of unknown type could panic again.
            std::mem::forget(payload);
            "a panic with no message".to_owned()
        }
    }
}
