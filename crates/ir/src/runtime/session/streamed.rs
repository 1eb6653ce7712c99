//! A run of a program that takes its batches from streams, as a pipeline does.

use bytemuck::cast_slice;
use tilegraph::with_element;

use super::{Compiled, Session};
use crate::Result;
use crate::graph::{Origin, SEED};

impl Session {
    /// `given` has all the batches of each input, and `results` the room for each output.
    pub(super) fn run_streamed<'a>(
        &mut self,
        given: &[&[u8]],
        results: impl Iterator<Item = &'a mut [u8]>,
    ) -> Result<()> {
        let Self { compiled: Compiled { graph, ports, .. }, engine, batches, .. } = self;
        let streams = ports.streams.as_ref().expect("the caller has seen them");
        if let Some(seed) = &mut self.seed {
            self.seeds = (0..*batches as u64).map(|batch| seed.wrapping_add(batch)).collect();
            *seed = seed.wrapping_add(*batches as u64);
        }
        // Connecting anew starts each stream at its first batch, even after a run that failed.
        for (value, stream) in &streams.feeds {
            let (record, input) =
                (&graph[*value], graph.main().inputs.iter().position(|it| it == value));
            let setting =
                if let Origin::Setting(data) = &record.origin { Some(data.load()?) } else { None };
            let bytes = match (input, &setting) {
                (Some(input), _) => given[input],
                _ if record.name.as_deref() == Some(SEED) && !self.seeds.is_empty() => {
                    cast_slice(&self.seeds)
                }
                (_, setting) => setting.as_ref().map_or(&[][..], |it| it.as_bytes()),
            };
            with_element!(record.info.dtype(), T => engine.connect_input::<T>(stream, cast_slice(bytes)))?;
        }
        streams
            .outputs
            .iter()
            .flatten()
            .try_for_each(|stream| engine.connect_output(stream, *batches))?;
        ports
            .run_on(engine, [].into_iter(), [].into_iter())
            .map_err(|error| self.lookups.explain(error))?;
        for ((stream, collector), result) in
            streams.outputs.iter().zip(self.outputs.values_mut()).zip(results)
        {
            let Some(stream) = stream else { continue };
            let all: &[u8] = with_element!(collector.info.dtype(), T => cast_slice(engine.output_buffer::<T>(stream)?));
            for (batch, bytes) in all.chunks_exact(all.len() / *batches).enumerate() {
                collector.place(result, batch).copy_from_slice(bytes);
                collector.collect(result, batch);
            }
        }
        Ok(())
    }
}
