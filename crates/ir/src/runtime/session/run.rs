//! One run, on memory that the caller lends.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use smallvec::SmallVec;
use tilegraph::{DType, Element};

use super::Session;
use crate::compile::lower::INLINE_PORTS;
use crate::error::require;
use crate::{Error, Result, ValueInfo};

/// The slices for one run of a [`Session`]. Each holds a tensor in row-major order.
///
/// The program reads and writes them where they lie. With up to 256 of them, nothing is allocated.
///
/// ```
/// # use ir::{Builder, DType, Session, SessionOptions};
/// let mut b = Builder::new();
/// let x = b.input("x", DType::F32, [3])?;
/// let y = b.relu(x)?;
/// b.output("y", y)?;
/// let mut session = Session::new(&b.finish()?, &SessionOptions::new())?;
///
/// let mut y = [0.0f32; 3];
/// session.bind().input("x", &[1.0f32, -2.0, 3.0])?.output("y", &mut y)?.run()?;
/// assert_eq!(y, [1.0, 0.0, 3.0]);
/// # Ok::<(), ir::Error>(())
/// ```
#[must_use = "nothing happens until `run` is called"]
pub struct BoundRun<'a> {
    session: &'a mut Session,
    inputs: SmallVec<[Option<&'a [u8]>; INLINE_PORTS]>,
    outputs: SmallVec<[Option<&'a mut [u8]>; INLINE_PORTS]>,
    states: SmallVec<[Option<&'a mut [u8]>; INLINE_PORTS]>,
}

impl<'a> BoundRun<'a> {
    pub(super) fn new(session: &'a mut Session) -> Self {
        let inputs = session.inputs.iter().map(|_| None).collect();
        let outputs = session.outputs.iter().map(|_| None).collect();
        let states = session.states.iter().map(|_| None).collect();
        Self { session, inputs, outputs, states }
    }

    /// Lends the values of an [input](Session::inputs).
    pub fn input<T: Element>(&mut self, name: &str, values: &'a [T]) -> Result<&mut Self> {
        let (index, info) = find("input", name, &self.session.inputs)?;
        check("input", name, info, T::DTYPE, values.len())?;
        self.set_input(index, bytemuck::cast_slice(values))?;
        Ok(self)
    }

    /// Lends the memory for an [output](Session::outputs).
    pub fn output<T: Element>(&mut self, name: &str, values: &'a mut [T]) -> Result<&mut Self> {
        let (index, collector) = find("output", name, &self.session.outputs)?;
        check("output", name, &collector.info, T::DTYPE, values.len())?;
        require!(self.outputs[index].is_none(), "the output `{name}` is given twice");
        self.set_output(index, bytemuck::cast_slice_mut(values));
        Ok(self)
    }

    /// Lends a [state](crate::Builder::state), which the run changes: all of it, or on the host as many of
    /// its first rows as the run is told of.
    pub fn state<T: Element>(&mut self, name: &str, values: &'a mut [T]) -> Result<&mut Self> {
        let (index, info) = find("state", name, &self.session.states)?;
        let may_be_short = self.session.executable().target().bytes_per_tile().is_none();
        check(
            "state",
            name,
            info,
            T::DTYPE,
            values.len().max(if may_be_short { info.len() } else { 0 }),
        )?;
        let earlier = self.states[index].replace(bytemuck::cast_slice_mut(values));
        require!(earlier.is_none(), "the state `{name}` is given twice");
        Ok(self)
    }

    /// Runs every batch. Each input, output and state must have its slice.
    pub fn run(&mut self) -> Result<()> {
        let Session {
            compiled,
            engine,
            weights,
            inputs,
            outputs,
            states,
            batches,
            lookups,
            seed,
            ..
        } = &mut *self.session;
        for ((name, info), given) in inputs.iter().zip(&self.inputs) {
            require!(given.is_some(), "the input `{name}` {info} is missing");
        }
        for ((name, collector), given) in outputs.iter().zip(&self.outputs) {
            require!(given.is_some(), "the output `{name}` {} needs a slice", collector.info);
        }
        for ((name, info), given) in states.iter().zip(&self.states) {
            require!(
                given.is_some(),
                "the state `{name}` {info} is missing; lend it with `BoundRun::state`"
            );
        }
        super::lock(weights).load(engine.threads())?;
        if compiled.ports.streams.is_some() {
            let given = Vec::from_iter(self.inputs.iter().flatten().copied());
            return self
                .session
                .run_streamed(&given, self.outputs.iter_mut().flatten().map(|it| &mut **it));
        }
        for batch in 0..*batches {
            let read = self.inputs.iter().flatten().map(|all| {
                let len = all.len() / *batches;
                &all[batch * len..][..len]
            });
            let written = outputs.values().zip(self.outputs.iter_mut().flatten());
            let written = written.map(|(collector, all)| collector.place(all, batch));
            let written = written.chain(self.states.iter_mut().flatten().map(|it| &mut **it));
            if let Some(seed) = seed {
                compiled.ports.seed(engine, std::mem::replace(seed, seed.wrapping_add(1)))?;
            }
            compiled.ports.run_on(engine, read, written).map_err(|error| lookups.explain(error))?;
            for (collector, all) in outputs.values_mut().zip(self.outputs.iter_mut().flatten()) {
                collector.collect(all, batch);
            }
        }
        Ok(())
    }

    pub(super) fn set_input(&mut self, index: usize, bytes: &'a [u8]) -> Result<()> {
        let name = &self.session.inputs.keys()[index];
        require!(self.inputs[index].replace(bytes).is_none(), "the input `{name}` is given twice");
        Ok(())
    }

    pub(super) fn set_output(&mut self, index: usize, bytes: &'a mut [u8]) {
        self.outputs[index] = Some(bytes);
    }
}

pub(super) fn find<'a, T>(
    kind: &'static str,
    name: &str,
    known: &'a IndexMap<Arc<str>, T>,
) -> Result<(usize, &'a T)> {
    let unknown = || Error::unknown_name(kind, name, known.keys().map(|name| &**name));
    known.get_full(name).map(|(index, _, found)| (index, found)).ok_or_else(unknown)
}

fn check(kind: &str, name: &str, info: &ValueInfo, dtype: DType, len: usize) -> Result<()> {
    require!(
        (dtype, len) == (info.dtype(), info.len()),
        "the {kind} `{name}` {info} needs a slice of {} {}, not of {len} {dtype}",
        info.len(),
        info.dtype()
    );
    Ok(())
}

impl fmt::Debug for BoundRun<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BoundRun({:?})", self.session)
    }
}
