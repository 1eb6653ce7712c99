//! Matrix Market files, against the checksums that SciPy gave them.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use formats::{Array, mtx, npy};

use super::Case;
use crate::process;

/// The checksums are stated to ten digits.
const CHECKSUM: f64 = 1e-9;
/// For the norm of a product in `f32`.
const PRODUCT: f64 = 1e-6;
const COLUMNS: usize = 19;
const PLANS: [&str; 5] = [
    "--target host",
    "--target host --pattern dynamic",
    "--target host --block-size 4",
    "--target mk2",
    "--target mk2 --tiles 64 --pattern dynamic",
];

/// The folder's README has a table, whose rows give each file's non-zeros and checksum.
pub(super) fn check(case: &Case<'_>) -> Result<String> {
    let readme = std::fs::read_to_string(case.data.join("README.md")).context("README.md")?;
    let (mut files, mut worst) = (0, 0f64);
    for entry in std::fs::read_dir(case.data)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".mtx") {
            worst = worst.max(check_file(case, &name, &readme).context(name)?);
            files += 1;
        }
    }
    ensure!(files > 0, "there is no .mtx file");
    Ok(format!("{files} checksums match; relative error {worst:.2e} in the worst product"))
}

fn check_file(case: &Case<'_>, name: &str, readme: &str) -> Result<f64> {
    let row = readme.lines().find(|line| line.starts_with(&format!("| `{name}`")));
    let cells = Vec::from_iter(row.context("the README lacks it")?.split('|').map(str::trim));
    let number = |at: usize| cells.get(at).and_then(|cell| cell.parse::<f64>().ok());
    let (non_zeros, checksum) = number(5).zip(number(6)).context("its row has no checksum")?;

    let (path, rhs, output) =
        (case.data.join(name), case.scratch.join("rhs.npy"), case.scratch.join("y.npy"));
    let matrix = mtx::read(&path)?;
    let entries = || matrix.entries().iter().map(|&(i, j, value)| (i as usize, j as usize, value));
    let found = entries().filter(|entry| entry.2 != 0.0).count();
    ensure!(found as f64 == non_zeros, "it has {found} non-zeros, not {non_zeros}");
    let sum: f64 = entries().map(|(i, j, value)| ((i + 1).pow(2) * (j + 1)) as f64 * value).sum();
    ensure!(
        (sum - checksum).abs() <= CHECKSUM * checksum.abs(),
        "its checksum is {sum:e}, not {checksum:e}"
    );

    let [m, k] = matrix.shape();
    let dense = Vec::from_iter((0..k * COLUMNS).map(|at| (at as f32).powf(1.5).sin()));
    let mut expected = vec![0.0; m * COLUMNS];
    for (i, j, value) in entries() {
        (0..COLUMNS)
            .for_each(|c| expected[i * COLUMNS + c] += value * f64::from(dense[j * COLUMNS + c]));
    }
    npy::write(&rhs, &Array::from_vec(&[k, COLUMNS], dense)?)?;
    PLANS.iter().try_fold(0f64, |worst, flags| {
        let mut command = Command::new(case.program);
        command
            .args(["spmm", "--lhs"])
            .arg(&path)
            .arg("--rhs")
            .arg(&rhs)
            .arg("--output")
            .arg(&output);
        process::stdout(command.args(flags.split(' ')))?;
        let actual = npy::read(&output)?;
        ensure!(actual.shape() == [m, COLUMNS], "with {flags}, the shape is {:?}", actual.shape());
        let error = super::attention::relative_error(&actual.to_f64(), &expected);
        ensure!(error <= PRODUCT, "with {flags}, the relative error is {error:.2e}");
        Ok(worst.max(error))
    })
}
