//! A codelet of your own, in a loop that a stream feeds: a running mean for each of many sensors.
//!
//! Run it with `cargo run -p tilegraph --example running_mean`.

use std::sync::Arc;

use tilegraph::{
    Codelet, CodeletError, DType, Engine, Field, Graph, Program, Sequence, Target, Vertex,
};

const SENSORS: usize = 4096;
const BATCHES: usize = 50;

/// Moves each mean part of the way towards its latest reading.
#[derive(Debug)]
struct Blend {
    rate: f32,
}

impl Codelet for Blend {
    fn fields(&self) -> Vec<Field> {
        vec![Field::input("readings", DType::F32), Field::in_out("means", DType::F32)]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (readings, means) = (vertex.read::<f32>(0)?, vertex.write::<f32>(1)?);
        for (mean, reading) in means.iter_mut().zip(readings) {
            *mean += self.rate * (reading - *mean);
        }
        Ok(())
    }
}

fn main() -> tilegraph::Result<()> {
    let mut graph = Graph::new(Target::mk2());
    let means = graph.add_mapped_variable(DType::F32, [SENSORS], "means")?;
    // A clone lies on the same tiles, so the vertices below exchange nothing.
    let readings = graph.clone_tensor(&means, "readings")?;
    let sensors = graph.add_input_stream(DType::F32, SENSORS, "sensors")?;
    let result = graph.host_read(&means, "means")?;

    // One vertex for each region of the means, on the tile that holds it.
    let (mut blend, codelet) = (graph.compute_set("blend"), Arc::new(Blend { rate: 0.1 }));
    for (tile, region) in graph.tile_mapping(&means)?.iter() {
        blend.add_vertex(tile, &codelet, &[&readings.select(region)?, &means.select(region)?])?;
    }
    let mut body = Sequence::new();
    body.add(Program::copy_from_stream(&sensors, &readings)?);
    body.add(blend);
    let executable = graph.compile(Program::repeat(BATCHES, body))?;
    println!("{executable}");

    // Sensor `i` reads `i`, one too high and one too low by turns.
    let (mut engine, mut error) = (Engine::new(&executable)?, 1.0);
    engine.connect_input_with(&sensors, move |batch: &mut [f32]| {
        error = -error;
        batch.iter_mut().enumerate().for_each(|(sensor, reading)| *reading = sensor as f32 + error);
        Ok(())
    })?;
    // The means keep their values from one run to the next.
    for run in 1..=3 {
        engine.run()?;
        let mean = engine.read::<f32>(&result)?[1000];
        println!("after {} batches, the mean of sensor 1000 is {mean:.2}", run * BATCHES);
    }
    Ok(())
}
