//! `rten-peer MODEL`: reads one sequence's token ids from each line of input, runs the model on
//! them, and writes the first token's state as little-endian `f32`. `RTEN_NUM_THREADS` sets the threads.

use std::error::Error;
use std::io::{Write, stdin, stdout};

use rten::{Model, Value};

fn main() -> Result<(), Box<dyn Error>> {
    let model = Model::load_file(std::env::args().nth(1).ok_or("usage: rten-peer MODEL")?)?;
    let output = model.node_id("last_hidden_state")?;
    for line in stdin().lines() {
        let ids = line?.split(' ').map(str::parse).collect::<Result<Vec<i32>, _>>()?;
        let len = ids.len();
        let mut inputs = Vec::new();
        for (name, values) in
            [("input_ids", ids), ("attention_mask", vec![1; len]), ("token_type_ids", vec![0; len])]
        {
            inputs.push((model.node_id(name)?, Value::from_shape([1, len], values)?.into()));
        }
        let [states] = model.run_n(inputs, [output], None)?;
        let ([_, _, width], states) = states.into_shape_vec::<f32, 3>()?;
        stdout()
            .write_all(&Vec::from_iter(states[..width].iter().flat_map(|x| x.to_le_bytes())))?;
        stdout().flush()?;
    }
    Ok(())
}
