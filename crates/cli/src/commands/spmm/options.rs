//! The values of flags.

use anyhow::{Context, Result, bail, ensure};
use ops_sparse::SparseOptions;
use serde_json::{Map, Value};
use tilegraph::DType;

/// Those of PopLibs' options that change a plan here.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MatMulOptions {
    memory: Option<f64>,
    oversize: Option<f64>,
}

impl From<MatMulOptions> for SparseOptions {
    fn from(given: MatMulOptions) -> Self {
        let options = given.memory.into_iter().fold(Self::new(), Self::memory_proportion);
        given.oversize.into_iter().fold(options, Self::oversize_proportion)
    }
}

/// Reads a JSON object whose values, as in PopLibs, may be strings.
pub(super) fn parse(json: &str) -> Result<MatMulOptions> {
    let mut options = MatMulOptions::default();
    for (key, value) in serde_json::from_str::<Map<String, Value>>(json)? {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let number =
            || text.parse().with_context(|| format!("{key} must be a number, not {value}"));
        match &*key {
            "availableMemoryProportion" => options.memory = Some(number()?),
            "metaInfoBucketOversizeProportion" => options.oversize = Some(number()?),
            "partialsType" => {
                ensure!(
                    text == "float",
                    "{key} is {value}, but a sparse product's partials are always float; leave it out"
                )
            }
            "sharedBuckets" => {
                ensure!(
                    text == "true",
                    "{key} is {value}, but a matrix and its transpose always share theirs; leave it out"
                )
            }
            _ => bail!(
                "unknown option {key}; the options are availableMemoryProportion, \
                 metaInfoBucketOversizeProportion, partialsType and sharedBuckets"
            ),
        }
    }
    Ok(options)
}

pub(super) fn data_type(name: &str) -> Result<DType> {
    let dtype: DType = name.parse()?;
    ensure!(matches!(dtype, DType::F16 | DType::BF16 | DType::F32), "choose half, bf16 or float");
    Ok(dtype)
}

pub(super) fn block_size(text: &str) -> Result<usize> {
    text.parse().ok().filter(|size| [1, 4, 8, 16].contains(size)).context("choose 1, 4, 8 or 16")
}

pub(super) fn proportion(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .context("give a number from 0 to 1")
}
