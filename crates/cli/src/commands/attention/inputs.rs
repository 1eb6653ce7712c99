//! The five arrays that attention takes.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use formats::npz::Archive;
use formats::{Array, npy};
use tilegraph::DType;

use crate::arrays::ArrayFile;
use crate::data::Random;
use crate::packed_attention::{HEAD_SIZE, Sizes};

/// Arrays whose shapes agree. The sequences are checked by the program itself.
pub(super) struct Inputs {
    pub(super) tokens: Array,
    pub(super) qkv_weights: Array,
    pub(super) out_weights: Array,
    pub(super) offsets: Vec<u32>,
    pub(super) lengths: Vec<u32>,
}

impl Inputs {
    /// The files that [`read`](Self::read) may read.
    pub(super) fn paths(folder: &Path) -> Vec<PathBuf> {
        let names = ["tokens", "offsets", "lengths", "qkv_weights", "out_weights"];
        names
            .map(|name| folder.join(format!("{name}.npy")))
            .into_iter()
            .chain([folder.into()])
            .collect()
    }

    /// The sizes and value ranges of Graphcore's test.
    pub(super) fn random(features: usize, dtype: DType) -> Result<Self> {
        let mut random = Random::new(42);
        Ok(Self {
            qkv_weights: random.array(dtype, &[features, 3072], -0.09, 0.1)?,
            out_weights: random.array(dtype, &[1024, features], -0.09, 0.1)?,
            tokens: random.array(dtype, &[2048, features], -1.0, 1.0)?,
            offsets: vec![0, 16, 48, 176, 432, 944, 1200, 1712],
            lengths: vec![16, 32, 128, 256, 512, 256, 512, 32],
        })
    }

    pub(super) fn read(
        folder: &Path,
        wanted_features: Option<usize>,
        dtype: DType,
    ) -> Result<Self> {
        let is_archive = ArrayFile::new(folder).is_whole_archive() && !folder.is_dir();
        let archive = is_archive.then(|| Archive::open(folder)).transpose()?;
        let read = |name: &str, dtype: DType, rank: usize| {
            let path = folder.join(format!("{name}.npy"));
            let array = archive.as_ref().map_or_else(|| npy::read(&path), |it| it.read(name))?;
            let (name, shape) = (path.display(), array.shape());
            ensure!(shape.len() == rank, "{name} has shape {shape:?}, but must have rank {rank}");
            array.convert(dtype).with_context(|| name.to_string())
        };
        let inputs = Self {
            tokens: read("tokens", dtype, 2)?,
            offsets: read("offsets", DType::U32, 1)?.as_slice()?.to_vec(),
            lengths: read("lengths", DType::U32, 1)?.as_slice()?.to_vec(),
            qkv_weights: read("qkv_weights", dtype, 2)?,
            out_weights: read("out_weights", dtype, 2)?,
        };
        let (features, heads) = (inputs.features(), inputs.heads());
        let (tokens, qkv, out) =
            (inputs.tokens.shape(), inputs.qkv_weights.shape(), inputs.out_weights.shape());
        if let Some(wanted) = wanted_features.filter(|&wanted| wanted != features) {
            bail!(
                "--features is {wanted}, but tokens.npy has shape {tokens:?}; leave the flag out"
            );
        }
        ensure!(features > 0, "tokens.npy has shape {tokens:?}, but needs at least one feature");
        ensure!(
            heads > 0 && qkv == [features, heads * 3 * HEAD_SIZE],
            "qkv_weights.npy has shape {qkv:?}, but tokens.npy has shape {tokens:?}: it needs {features} rows, \
             and {} columns for each head",
            3 * HEAD_SIZE
        );
        let needed = [heads * HEAD_SIZE, features];
        ensure!(
            out == needed,
            "out_weights.npy has shape {out:?}, but must have {needed:?} to suit qkv_weights.npy, which has {qkv:?}"
        );
        let (offsets, lengths) = (inputs.offsets.len(), inputs.lengths.len());
        ensure!(
            offsets == lengths,
            "offsets.npy has shape [{offsets}] but lengths.npy has [{lengths}]; each sequence needs one of each"
        );
        Ok(inputs)
    }

    pub(super) fn features(&self) -> usize {
        self.tokens.shape()[1]
    }

    pub(super) fn heads(&self) -> usize {
        self.qkv_weights.shape()[1] / (3 * HEAD_SIZE)
    }

    pub(super) fn sizes(&self) -> Sizes {
        let tokens = self.tokens.shape()[0];
        // A multiple of any kernel's panel keeps the keys in one strided piece.
        let max_length = self.longest().max(512).min(tokens.max(1)).next_multiple_of(64);
        let (features, heads) = (self.features(), self.heads());
        Sizes { tokens, features, sequences: self.lengths.len(), heads, max_length }
    }

    /// The terms of the four sums that a value goes through.
    pub(super) fn terms(&self) -> usize {
        self.features() + HEAD_SIZE + self.longest() + self.heads() * HEAD_SIZE
    }

    /// The arithmetic that the sequences' own tokens need.
    pub(super) fn flops(&self) -> f64 {
        let (features, hidden) = (self.features() as f64, (self.heads() * HEAD_SIZE) as f64);
        self.lengths
            .iter()
            .map(|&n| f64::from(n))
            .map(|n| hidden * n * (8.0 * features + 4.0 * n))
            .sum()
    }

    pub(super) fn longest(&self) -> usize {
        self.lengths.iter().max().map_or(0, |&length| length as usize)
    }
}

impl fmt::Display for Inputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (dtype, shape, sequences) =
            (self.tokens.dtype(), self.tokens.shape(), self.lengths.len());
        write!(
            f,
            "packed attention: {sequences} sequences in {dtype}{shape:?}, {} heads of {HEAD_SIZE}",
            self.heads()
        )
    }
}
