//! One training step of the models of PopART's `AliasZeroCopyTest`, against weights worked out in
//! `f64` and the bytes that calls may copy.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use formats::npy;
use serde_json::Value;

use super::Case;
use crate::process;

const WEIGHTS: [&str; 3] = ["A", "B", "C"];
const TOLERANCE: f64 = 1e-5;
const TRAINING: &str =
    "--loss l1:0.26 --lr 0.321 --steps 1 --outline-threshold -1 --no-copy-cost-pruning --json";

/// The case's data is one model's folder.
pub(super) fn check(case: &Case<'_>, calls: u64, max_bytes: u64) -> Result<String> {
    let read = |name: &str| npy::read(case.data.join(format!("expected-{name}.npy")));
    let output = read("output")?.to_f64();
    let loss = 0.26 * output.iter().map(|y| y.abs()).sum::<f64>() / output.len() as f64;
    let (mut worst, mut bytes) = (0f64, [0; 2]);
    for target in ["host", "mk2"] {
        let [on, off] = [train(case, target, "on")?, train(case, target, "off")?];
        let figure = |step: &Step, key: &str| {
            step.printed[key].as_u64().context(format!("no `{key}` is printed"))
        };
        let made = figure(&on, "calls")?;
        ensure!(made == calls, "there are {made} calls on {target}, not {calls}");
        bytes = [figure(&on, "call_copy_bytes")?, figure(&off, "call_copy_bytes")?];
        ensure!(
            bytes[0] <= max_bytes,
            "calls copy {} bytes on {target}; the limit is {max_bytes}",
            bytes[0]
        );
        let printed = on.printed["losses"][0].as_f64().context("no loss is printed")?;
        ensure!(
            (printed - loss).abs() <= TOLERANCE,
            "the loss is {printed} on {target}, not {loss}"
        );

        for (name, (on, off)) in WEIGHTS.into_iter().zip(on.weights.iter().zip(&off.weights)) {
            ensure!(on == off, "aliasing changes {name} on {target}");
            let expected = read(name)?.to_f64();
            ensure!(on.len() == expected.len(), "{name} has {} elements", on.len());
            for (&bits, expected) in on.iter().zip(expected) {
                let actual = f64::from(f32::from_bits(bits));
                let error = (actual - expected).abs();
                ensure!(error <= TOLERANCE, "{name} has {actual} for {expected} on {target}");
                worst = worst.max(error);
            }
        }
    }
    let [on, off] = bytes;
    Ok(format!(
        "{calls} calls copy {on} bytes, or {off} with no aliasing; weights within {worst:.1e}"
    ))
}

struct Step {
    printed: Value,
    /// The bits of each element.
    weights: Vec<Vec<u32>>,
}

fn train(case: &Case<'_>, target: &str, aliasing: &str) -> Result<Step> {
    let saved = case.scratch.join(format!("{target}-{aliasing}.onnx"));
    let mut command = Command::new(case.program);
    command.arg("train").arg(case.data.join("model.onnx")).args(TRAINING.split(' '));
    command.args(["--alias-zero-copy", aliasing, "--target", target, "--save"]).arg(&saved);
    let printed = serde_json::from_str(&process::stdout(&mut command)?)?;
    let model = std::fs::read(saved)?;
    let initialisers =
        fields(fields(&model, GRAPH)?.first().context("no graph is saved")?, INITIALISER)?;
    let weight = |name: &str| {
        let named = |tensor: &&&[u8]| fields(tensor, NAME).is_ok_and(|it| it == [name.as_bytes()]);
        let tensor =
            initialisers.iter().find(named).with_context(|| format!("{name} is not saved"))?;
        let bytes = [fields(tensor, RAW_DATA)?, fields(tensor, FLOAT_DATA)?].concat().concat();
        Ok(bytes.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect())
    };
    Ok(Step { printed, weights: WEIGHTS.into_iter().map(weight).collect::<Result<_>>()? })
}

// ONNX's numbers for the fields of a model, a graph and a tensor.
const GRAPH: u64 = 7;
const INITIALISER: u64 = 5;
const FLOAT_DATA: u64 = 4;
const NAME: u64 = 8;
const RAW_DATA: u64 = 9;

/// The bytes of each field of a protobuf message that has this number and a length. The saved model
/// is read so, and not by the reader under test.
fn fields(mut message: &[u8], number: u64) -> Result<Vec<&[u8]>> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let key = varint(&mut message)?;
        let len = match key & 7 {
            0 => varint(&mut message).map(|_| 0)?,
            1 => 8,
            2 => varint(&mut message)? as usize,
            _ => 4,
        };
        let bytes = message.split_off(..len).context("the saved model is cut short")?;
        found.extend((key == number << 3 | 2).then_some(bytes));
    }
    Ok(found)
}

fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let last = bytes.iter().position(|byte| byte & 0x80 == 0);
    let digits = last.and_then(|last| bytes.split_off(..=last)).context("a number is cut short")?;
    Ok(digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}
