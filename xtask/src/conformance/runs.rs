//! Single commands whose right results are known, each after a kind of fault.

use std::path::{self, Path};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use formats::npy;
use formats::npz::Archive;
use serde::Deserialize;

use super::Case;
use crate::process;

/// The status with which the program refuses its input.
pub(super) const REFUSED: i32 = 1;

/// The program with these words, in a case's folder. It must be told to write elsewhere or nothing.
pub(super) fn command(case: &Case<'_>, folder: &Path, words: &str) -> Result<Command> {
    let mut command = Command::new(path::absolute(case.program)?);
    command.current_dir(folder).args(words.split_whitespace());
    Ok(command)
}

/// Runs a `train` command, and returns the loss of each step.
pub(super) fn losses(train: &mut Command) -> Result<Vec<f64>> {
    parse_losses(process::stdout(train.arg("--json"))?.as_bytes())
}

pub(super) fn parse_losses(json: &[u8]) -> Result<Vec<f64>> {
    #[derive(Deserialize)]
    struct Report {
        losses: Vec<f64>,
    }

    Ok(serde_json::from_slice::<Report>(json)?.losses)
}

/// The largest difference, unless one is over `limit` or NaN.
pub(super) fn require_near(what: &str, found: &[f64], wanted: &[f64], limit: f64) -> Result<f64> {
    let (len, wanted_len) = (found.len(), wanted.len());
    ensure!(len == wanted_len && len > 0, "{what}: {len} numbers, not {wanted_len}");
    found.iter().zip(wanted).enumerate().try_fold(0f64, |worst, (place, (found, wanted))| {
        let error = (found - wanted).abs();
        ensure!(error <= limit, "{what}: element {place} is {found}, not {wanted}");
        Ok(worst.max(error))
    })
}

/// Trains the case's model, and returns an archive of how far each weight fell.
fn falls(case: &Case<'_>, flags: &str) -> Result<Archive> {
    let [saved, falls] = ["out.onnx", "falls.npz"].map(|it| case.scratch.join(it));
    let mut train = command(case, case.data, &format!("train model.onnx {flags} --save"))?;
    process::stdout(train.arg(&saved))?;
    let mut script = case.python.script("weight_changes.py")?;
    process::stdout(script.arg(case.data.join("model.onnx")).arg(&saved).arg(&falls))?;
    Ok(Archive::open(falls)?)
}

/// Every key is hidden, so `c2` of the values moves, and `c0` and `c1` of queries and keys do not.
pub(super) fn where_mask_gradient(case: &Case<'_>) -> Result<String> {
    let falls = falls(case, "--input data.npz --loss output --lr 1 --steps 1")?;
    for (name, should_move) in [("c0", false), ("c1", false), ("c2", true)] {
        let has_moved = falls.read(name)?.to_f64().iter().any(|&fall| fall != 0.0);
        ensure!(has_moved == should_move, "whether `{name}` moved is {has_moved}");
    }
    Ok("the weights of queries and keys do not move".into())
}

/// Statistics that the graph computes pass their gradients on.
pub(super) fn layer_norm_as_batch_norm(case: &Case<'_>) -> Result<String> {
    let flags = "--input x.npy --labels labels.npy --loss cross-entropy --lr 1 --steps 1";
    let falls = falls(case, flags)?;
    let (gradients, mut worst) = (Archive::open(case.data.join("expected_gradients.npz"))?, 0f64);
    for name in gradients.names() {
        let (fall, gradient) = (falls.read(name)?.to_f64(), gradients.read(name)?.to_f64());
        worst = worst.max(require_near(&format!("the fall of `{name}`"), &fall, &gradient, 1e-5)?);
    }
    Ok(format!("gradients within {worst:.1e}"))
}

/// No padding enters the statistics of the short last batch.
///
/// The loss is that of PyTorch, NumPy and `onnx.reference`. onnxruntime 1.32 agrees only with its
/// optimisations off, and otherwise gives 2.8747.
pub(super) fn short_batch_batch_norm(case: &Case<'_>) -> Result<String> {
    let words = "train model.onnx --input x.npy --labels labels.npy --loss mse --lr 0 \
                 --no-shuffle --no-save";
    let losses = losses(&mut command(case, case.data, words)?)?;
    let second = *losses.get(1).context("it took no second step")?;
    require_near("the second loss", &[second], &[2.976192], 1e-5)?;
    Ok(format!("the second loss is {second:.4}"))
}

pub(super) fn half_weight_overflows(case: &Case<'_>) -> Result<String> {
    let words = "train model.onnx --input x.npy --loss output --lr 10000 --loss-scale 1 --save";
    let mut train = command(case, case.data, words)?;
    let output = process::output(train.arg(case.scratch.join("out.onnx")))?;
    let says_why = String::from_utf8_lossy(&output.stderr).contains("too large for its type");
    ensure!(
        output.status.code() == Some(REFUSED) && says_why,
        "it ended with {}, and no word of the overflow",
        output.status
    );
    ensure!(case.scratch.read_dir()?.next().is_none(), "it left a file");
    Ok("an error, and no file".into())
}

pub(super) fn input_with_default(case: &Case<'_>) -> Result<String> {
    let mut run = command(case, case.data, "run model.onnx --input inputs.npz --output-dir")?;
    process::stdout(run.arg(case.scratch))?;
    let first = *npy::read(case.scratch.join("y.npy"))?.to_f64().first().context("y is empty")?;
    require_near("y", &[first], &[0.025146], 1e-6)?;
    Ok(format!("y[0, 0] is {first:.6}"))
}
