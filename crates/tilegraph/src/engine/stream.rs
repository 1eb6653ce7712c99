//! The host's end of a stream.

use std::panic::{AssertUnwindSafe, catch_unwind};

use kernels::Element;

use super::Engine;
use crate::arena::{Buffer, panic_message};
use crate::graph::StreamInfo;
use crate::{CodeletError, Error, InputStream, OutputStream, Result};

type Callback = Box<dyn FnMut(&mut [u8]) -> Result<(), CodeletError> + Send>;

/// A ring of batches. A callback has a ring of one, which it fills or empties each time.
pub(super) struct Channel {
    ring: Buffer,
    /// The byte at which the next batch starts.
    next: usize,
    callback: Option<Callback>,
}

impl Channel {
    pub(super) fn next_batch(&mut self, bytes: usize) -> &mut [u8] {
        let start = self.next;
        self.next = (start + bytes).checked_rem(self.ring.len()).unwrap_or(0);
        &mut self.ring.bytes_mut()[start..start + bytes]
    }

    pub(super) fn call_back(&mut self, stream: &StreamInfo) -> Result<()> {
        let Some(callback) = &mut self.callback else { return Ok(()) };
        catch_unwind(AssertUnwindSafe(|| callback(self.ring.bytes_mut())))
            .unwrap_or_else(|panic| Err(format!("it panicked: {}", panic_message(panic)).into()))
            .map_err(|cause| Error::StreamFailed { name: stream.batch.name().clone(), cause })
    }
}

impl Engine {
    /// Feeds `stream` from a copy of `batches`, which holds one or more whole batches. After the
    /// last it starts again at the first, and each run goes on where the one before stopped.
    pub fn connect_input<T: Element>(&mut self, stream: &InputStream, batches: &[T]) -> Result<()> {
        let batch = &stream.0.batch;
        let whole =
            batches.len().is_multiple_of(batch.shape()[0]) && batches.len() >= batch.shape()[0];
        if T::DTYPE != batch.dtype() || !whole {
            let needed =
                format!("whole batches of {} elements of type {}", batch.shape()[0], batch.dtype());
            return Err(Error::BadHostData {
                tensor: batch.clone(),
                needed,
                dtype: T::DTYPE,
                len: batches.len(),
            });
        }
        self.connect(&stream.0, Buffer::copy_of(batches, batch)?, None)
    }

    /// Feeds `stream` by having `fill` write each batch. An error or a panic in it fails the run.
    pub fn connect_input_with<T: Element>(
        &mut self,
        stream: &InputStream,
        mut fill: impl FnMut(&mut [T]) -> Result<(), CodeletError> + Send + 'static,
    ) -> Result<()> {
        let ring = batch_buffer::<T>(&stream.0)?;
        self.connect(
            &stream.0,
            ring,
            Some(Box::new(move |batch| fill(bytemuck::cast_slice_mut(batch)))),
        )
    }

    /// Collects `stream` in a ring of this many batches, at least one, which
    /// [`output_buffer`](Self::output_buffer) shows.
    pub fn connect_output(&mut self, stream: &OutputStream, batches: usize) -> Result<()> {
        let batch = &stream.0.batch;
        let bytes = (batch.shape()[0] * batch.dtype().size()).saturating_mul(batches.max(1));
        self.connect(&stream.0, Buffer::zeroed(bytes, batch)?, None)
    }

    /// Hands each batch of `stream` to `take`. An error or a panic in it fails the run.
    pub fn connect_output_with<T: Element>(
        &mut self,
        stream: &OutputStream,
        mut take: impl FnMut(&[T]) -> Result<(), CodeletError> + Send + 'static,
    ) -> Result<()> {
        let ring = batch_buffer::<T>(&stream.0)?;
        self.connect(
            &stream.0,
            ring,
            Some(Box::new(move |batch| take(bytemuck::cast_slice(batch)))),
        )
    }

    /// The ring that [`connect_output`](Self::connect_output) made for `stream`.
    pub fn output_buffer<T: Element>(&self, stream: &OutputStream) -> Result<&[T]> {
        let batch = &stream.0.batch;
        batch.check_data::<T>(batch.shape()[0])?;
        let channel = self.channels[self.stream_number(&stream.0)?].as_ref();
        let channel = channel.ok_or_else(|| Error::Unconnected { name: batch.name().clone() })?;
        Ok(bytemuck::cast_slice(channel.ring.bytes()))
    }

    fn connect(
        &mut self,
        stream: &StreamInfo,
        ring: Buffer,
        callback: Option<Callback>,
    ) -> Result<()> {
        let number = self.stream_number(stream)?;
        self.channels[number] = Some(Channel { ring, next: 0, callback });
        Ok(())
    }

    fn stream_number(&self, stream: &StreamInfo) -> Result<usize> {
        self.check_handle(&stream.graph, stream.number < self.channels.len(), stream.batch.name())?;
        Ok(stream.number)
    }
}

fn batch_buffer<T: Element>(stream: &StreamInfo) -> Result<Buffer> {
    let len = stream.batch.shape()[0];
    stream.batch.check_data::<T>(len)?;
    Buffer::zeroed(len * size_of::<T>(), &stream.batch)
}
