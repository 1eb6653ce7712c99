//! Training PyTorch's exports gives PyTorch's own losses.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use formats::npy;

use super::onnx::subfolders;
use super::{Case, runs};
use crate::process;

const LOSS_ERROR: f64 = 1e-4;
const FLAGS: &str =
    "--input data.npz --labels data.npz --loss cross-entropy --lr 0.2 --steps 10 --no-save";

/// A TorchScript export that cannot tell some parameters from buffers, and so may be refused.
struct Unsettled {
    case: &'static str,
    /// The refusal must name these.
    tensors: &'static [&'static str],
    /// With these flags it must train.
    remedy: &'static str,
}

const UNSETTLED: &[Unsettled] = &[
    Unsettled {
        case: "buffers",
        tensors: &["mean", "deviation"],
        remedy: "--freeze mean --freeze deviation",
    },
    Unsettled { case: "scalar_parameter", tensors: &["temperature"], remedy: "--train-only *" },
];

/// The data has a folder for each module, with an export from each exporter.
pub(super) fn check(case: &Case<'_>) -> Result<String> {
    let (folders, mut worst, mut refused) = (subfolders(case.data)?, 0f64, 0);
    ensure!(!folders.is_empty(), "there is no case");
    for folder in &folders {
        for model in ["dynamo.onnx", "torchscript.onnx"] {
            let (error, was_refused) = train(case, folder, model)
                .with_context(|| folder.join(model).display().to_string())?;
            (worst, refused) = (worst.max(error), refused + usize::from(was_refused));
        }
    }
    let exports = 2 * folders.len();
    Ok(format!("losses within {worst:.1e} for {exports} exports, of which {refused} need a flag"))
}

/// The largest error of a loss, and whether a flag was needed.
fn train(case: &Case<'_>, folder: &Path, model: &str) -> Result<(f64, bool)> {
    let command = |remedy| runs::command(case, folder, &format!("train {model} {FLAGS} {remedy}"));
    let mut plain = command("")?;
    let output = process::output(plain.arg("--json"))?;
    let was_refused = !output.status.success();
    let losses = if was_refused {
        let is_this = |it: &&Unsettled| model == "torchscript.onnx" && folder.ends_with(it.case);
        let Some(Unsettled { tensors, remedy, .. }) = UNSETTLED.iter().find(is_this) else {
            bail!(process::failure(&plain, &output));
        };
        let complaint = String::from_utf8_lossy(&output.stderr);
        let names_all = tensors.iter().all(|name| complaint.contains(&format!("`{name}`")));
        ensure!(
            output.status.code() == Some(runs::REFUSED) && names_all,
            "it is no refusal that names {tensors:?}: {}",
            process::failure(&plain, &output)
        );
        runs::losses(&mut command(remedy)?)?
    } else {
        runs::parse_losses(&output.stdout)?
    };
    let expected = npy::read(folder.join("expected_losses.npy"))?.to_f64();
    Ok((runs::require_near("the losses", &losses, &expected, LOSS_ERROR)?, was_refused))
}
