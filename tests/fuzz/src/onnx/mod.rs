//! ONNX models, through importing, compiling and running, and ONNX's files of one tensor.

#[allow(dead_code, reason = "the expected outputs are for the tests of `ir`")]
#[path = "../../../../crates/ir/tests/it/onnx/operators/case.rs"]
mod case;
mod seeds;
#[path = "../../../../crates/ir/tests/it/onnx/wire.rs"]
mod wire;

use anyhow::Result;
use ir::onnx::{Dim, Port, Shapes, read_tensor};
use ir::{
    Array, DType, Loss, Model, Optimizer, Runner, RunnerOptions, Session, SessionOptions, Trainer,
    Training,
};
use ops_elementwise::Scalar;
use tilegraph::{Target, with_element};

use crate::mutate::{self, protobuf};
use crate::{Input, Kind, Random, arrays};

/// A model whose inputs are larger is compiled and not run, as by `tilegraph profile`.
const MAX_INPUT_ELEMENTS: usize = 1 << 18;

pub(crate) const MODEL: Kind = Kind {
    name: "onnx",
    seeds: seeds::models,
    mutate: |bytes, donor, random| match random.below(8) {
        0 => chain(bytes, donor, random),
        _ => mutate_message(bytes, donor, random),
    },
    consume,
};

pub(crate) const TENSOR: Kind = Kind {
    name: "pb",
    seeds: seeds::tensors,
    mutate: mutate_message,
    consume: |input| arrays::look_at(&read_tensor(input.path)?),
};

fn mutate_message(bytes: &mut Vec<u8>, donor: &[u8], random: &mut Random) {
    let mutate = if random.below(4) == 0 { mutate::binary } else { protobuf::mutate };
    mutate(bytes, donor, random);
}

/// Feeds the output `y0` to the donor's node. Joining two messages merges their graphs, so it only
/// remains to give the donor's `x`s and `y`s other letters.
fn chain(bytes: &mut Vec<u8>, donor: &[u8], random: &mut Random) {
    let (mut donor, letter, mut is_first) =
        (donor.to_vec(), b'A' + 2 * random.below(13) as u8, true);
    for at in 0..donor.len() {
        if let [2, name @ (b'x' | b'y'), digit @ b'0'..=b'9', ..] = &mut donor[at..] {
            (*name, *digit) = if is_first { (b'y', b'0') } else { (letter + *name - b'x', *digit) };
            is_first = false;
        }
    }
    bytes.extend(donor);
}

fn consume(input: &Input<'_>) -> Result<()> {
    let model = Model::load(input.path)?;
    // The bytes choose among the ways to use a model.
    let choice = crc32fast::hash(input.bytes);
    let target = match choice % 3 {
        0 => Target::mk2().with_tiles_per_chip(4)?,
        _ => Target::host(),
    };
    let options = SessionOptions::new().threads(1).target(target);
    let shapes = Vec::from_iter(model.inputs().iter().map(shape));
    let ports = || model.inputs().iter().zip(&shapes);
    let len = |shape: &Vec<usize>| shape.iter().fold(1, |len, &size| size.saturating_mul(len));
    if shapes.iter().any(|shape| len(shape) > MAX_INPUT_ELEMENTS) {
        let shapes =
            ports().fold(Shapes::new(), |all, (port, shape)| all.shape(port.name(), shape));
        Session::new(&model.graph(&shapes)?, &options)?;
        return Ok(());
    }

    let arrays = ports().map(|(port, shape)| values(port, shape)).collect::<Result<Vec<_>>>()?;
    let inputs = Vec::from_iter(model.inputs().iter().map(Port::name).zip(&arrays));
    let options_of_runs = RunnerOptions::new().session_options(options.clone());
    Runner::new(&model, &options_of_runs.pack_sequences(choice & 8 == 0))?.run(&inputs)?;
    if choice & 48 == 0 && model.weights().next().is_some() {
        let shapes = inputs.iter().fold(Shapes::new(), |all, (name, array)| all.array(name, array));
        let training = Training::new(Loss::squared_error(), Optimizer::sgd(0.1));
        Trainer::new(&model.graph(&shapes)?, &training, &options)?;
    }
    Ok(())
}

fn shape(port: &Port) -> Vec<usize> {
    let size = |dim: &Dim| if let &Dim::Fixed(size) = dim { size } else { 3 };
    port.dims().unwrap_or_default().iter().map(size).collect()
}

/// Ones and zeros, which most indices and masks accept.
fn values(port: &Port, shape: &[usize]) -> Result<Array> {
    let mut array = Array::zeros(port.dtype().unwrap_or(DType::F32), shape)?;
    with_element!(array.dtype(), T => {
        for (at, element) in array.as_mut_slice::<T>()?.iter_mut().enumerate() {
            *element = Scalar::from(i64::from(at % 3 < 2)).to_element();
        }
    });
    Ok(array)
}
