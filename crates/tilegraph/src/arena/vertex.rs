//! What a codelet sees while it runs.

use std::cell::Cell;
use std::fmt;

use kernels::{Element, Layout, MAX_RANK, SimdLevel, View, ViewMut};

use super::Frame;
use crate::compile::Step;
use crate::vertex::{Access, Connection, MAX_FIELDS, Source, VertexRecord, VertexSet};
use crate::{CodeletError, Error, Field, Result};

/// A running vertex: its fields, by their place in [`Codelet::fields`](crate::Codelet::fields),
/// and its scratch.
///
/// A field holds only the live part of its tensor. If [extents](crate::Tensor::with_extent) leave
/// none, every dimension has size 0 (and a scalar has shape `[0]`). Inputs can be borrowed any
/// number of times, and each other field, and the scratch, once.
pub struct Vertex<'a> {
    frame: &'a Frame<'a>,
    set: &'a VertexSet,
    record: &'a VertexRecord,
    fields: &'a [Field],
    connections: &'a [Connection],
    scratch: *mut u8,
    lent_fields: Cell<u128>,
    lent_scratch: Cell<bool>,
}

const _: () = assert!(MAX_FIELDS <= u128::BITS as usize);

impl<'a> Vertex<'a> {
    /// # Safety
    /// `record` is of `step`, which the frame is running, and is not running anywhere else.
    /// `scratch` is an aligned part of the arena, as long as the executable's scratch, that
    /// nothing else uses while this value lives.
    pub(super) unsafe fn new(
        frame: &'a Frame<'a>,
        step: &'a Step,
        record: &'a VertexRecord,
        scratch: *mut u8,
    ) -> Self {
        Self {
            frame,
            set: step.set(),
            record,
            fields: step.set().fields(record),
            connections: step.set().connections(record),
            scratch,
            lent_fields: Cell::new(0),
            lent_scratch: Cell::new(false),
        }
    }

    /// Gathers the fields that need it, runs the codelet, and scatters what it wrote.
    #[inline]
    pub(super) fn run(&self) -> Result<(), CodeletError> {
        if self.record.is_plain {
            return self.set.codelet(self.record).run(self);
        }
        if self.has_nothing_to_write()? {
            return Ok(());
        }
        let base = |variable| self.frame.base(variable);
        for (field, connection) in self.connections() {
            // An output is gathered too if the scatter would otherwise spoil its dead rows.
            if let Source::Gathered { transfer, at } = &connection.source
                && (field.access != Access::Out || connection.limits.is_some())
            {
                // SAFETY: no other vertex writes these elements, and the connection has this
                // part of the scratch to itself.
                unsafe {
                    super::gather(self.simd(), transfer, base, self.scratch.wrapping_add(*at))?
                };
            }
        }
        self.set.codelet(self.record).run(self)?;
        for (_, connection) in self.connections().filter(|(field, _)| field.access != Access::In) {
            if let Source::Gathered { transfer, at } = &connection.source {
                // SAFETY: nothing else uses these elements, and the codelet's borrows have ended.
                unsafe {
                    super::scatter(self.simd(), transfer, base, self.scratch.wrapping_add(*at))?
                };
            }
        }
        Ok(())
    }

    /// An input field, with its shape and strides.
    #[inline(always)]
    pub fn view(&self, field: usize) -> Result<View<'_>> {
        let (spec, connection) = self.field(field)?;
        if spec.access != Access::In {
            return Err(self.misuse(field, "it is written, so use `write` or `view_mut`"));
        }
        let layout = self.live_layout(connection)?;
        // SAFETY: the elements are in bounds, and no field of the step writes them.
        Ok(unsafe { View::from_raw(self.start(spec, connection), spec.dtype, layout) })
    }

    /// An output or in-out field, with its shape and strides.
    #[inline(always)]
    pub fn view_mut(&self, field: usize) -> Result<ViewMut<'_>> {
        let (spec, connection) = self.field(field)?;
        if spec.access == Access::In {
            return Err(self.misuse(field, "it is an input, so use `read` or `view`"));
        }
        if self.lent_fields.replace(self.lent_fields.get() | 1 << field) & 1 << field != 0 {
            return Err(self.misuse(field, "it already has it"));
        }
        let layout = self.live_layout(connection)?;
        // SAFETY: the elements are in bounds and distinct, no other field of the step uses them,
        // and this is the only time that they are lent.
        Ok(unsafe { ViewMut::from_raw(self.start(spec, connection), spec.dtype, layout) })
    }

    /// A contiguous input field, in row-major order.
    pub fn read<T: Element>(&self, field: usize) -> Result<&[T]> {
        Ok(self.view(field)?.as_slice()?)
    }

    /// A contiguous output or in-out field, in row-major order.
    #[allow(clippy::mut_from_ref, reason = "each field is lent once")]
    pub fn write<T: Element>(&self, field: usize) -> Result<&mut [T]> {
        Ok(self.view_mut(field)?.into_slice()?)
    }

    /// The [bytes that the codelet asked for](crate::Codelet::scratch_bytes), as whole elements of
    /// any type. They start on a cache line, and hold unspecified values.
    #[allow(clippy::mut_from_ref, reason = "the scratch is lent once")]
    pub fn scratch<T: Element>(&self) -> Result<&mut [T]> {
        if self.lent_scratch.replace(true) {
            let codelet = self.set.codelet(self.record).name().into();
            return Err(Error::FieldMisuse {
                codelet,
                request: "its scratch".into(),
                problem: "it already has it",
            });
        }
        let bytes = &self.record.scratch;
        let start = self.scratch.wrapping_add(bytes.start).cast();
        // SAFETY: these bytes are aligned, initialised, apart from the gathered fields, and lent once.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, bytes.len() / size_of::<T>()) })
    }

    /// The integers given to [`ComputeSet::add_vertex_with`](crate::ComputeSet::add_vertex_with).
    #[inline]
    pub fn args(&self) -> &[i64] {
        self.set.args(self.record)
    }

    /// The instructions that kernels should use.
    #[inline]
    pub fn simd(&self) -> SimdLevel {
        self.frame.compiled().target.simd()
    }

    fn connections(&self) -> impl Iterator<Item = (&'a Field, &'a Connection)> + use<'a> {
        self.fields.iter().zip(self.connections)
    }

    #[inline(always)]
    fn field(&self, field: usize) -> Result<(&'a Field, &'a Connection)> {
        let found = self.fields.get(field).zip(self.connections.get(field));
        found.ok_or_else(|| self.misuse(field, "it declares no such field"))
    }

    #[inline(always)]
    fn start(&self, field: &Field, connection: &Connection) -> *mut u8 {
        match connection.source {
            Source::Empty => self.scratch,
            Source::Direct { variable, offset } => {
                self.frame.base(variable).wrapping_add(offset * field.dtype.size())
            }
            Source::Gathered { at, .. } => self.scratch.wrapping_add(at),
        }
    }

    /// Whether the vertex writes fields, and extents have emptied them all.
    fn has_nothing_to_write(&self) -> Result<bool> {
        let mut emptied = false;
        for (_, connection) in self.connections().filter(|(field, _)| field.access != Access::In) {
            if connection.limits.is_none() || !self.live_layout(connection)?.is_empty() {
                return Ok(false);
            }
            emptied = true;
        }
        Ok(emptied)
    }

    #[inline(always)]
    fn live_layout(&self, connection: &Connection) -> Result<Layout> {
        let (mut layout, shortened);
        layout = self.set.layout(connection);
        if connection.limits.is_some() {
            shortened = self.shorten(*layout, connection)?;
            layout = &shortened;
        }
        Ok(*layout)
    }

    /// The part of `layout` that the connection's extents leave.
    fn shorten(&self, mut layout: Layout, connection: &Connection) -> Result<Layout> {
        let mut dead = false;
        for limit in connection.limits() {
            // SAFETY: the race proof counted this read.
            let count =
                unsafe { self.frame.integer(limit.variable, limit.offset, limit.count_type)? };
            let valid = usize::try_from(count).ok().filter(|&count| count <= limit.capacity);
            let refuse = || Error::ExtentOutOfRange {
                name: limit.name.clone(),
                count,
                capacity: limit.capacity,
            };
            let rows = valid.ok_or_else(refuse)?.saturating_sub(limit.first_row);
            dead |= rows == 0;
            if let Some((dim, step, run)) = limit.along {
                layout.truncate(dim, rows.div_ceil(step).saturating_mul(run));
            }
        }
        if dead {
            return Ok(Layout::row_major(&[0; MAX_RANK][..layout.shape().len().max(1)])?);
        }
        // This is the only way to a variable of which the caller may have lent just a prefix.
        if let Source::Direct { variable, offset } = connection.source {
            self.frame.check_lent(variable, offset, &layout)?;
        }
        Ok(layout)
    }

    #[cold]
    fn misuse(&self, field: usize, problem: &'static str) -> Error {
        let codelet = self.set.codelet(self.record).name().into();
        Error::FieldMisuse { codelet, request: format!("field {field}"), problem }
    }
}

impl fmt::Debug for Vertex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Vertex({:?} on tile {})", self.set.codelet(self.record), self.record.tile)
    }
}
