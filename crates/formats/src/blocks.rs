//! Rows of a matrix that is quantised in blocks.

use crate::f16;

/// How the rows of a matrix are quantised. Each run of elements is a *block*, with a scale of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockFormat {
    pub(crate) bits: usize,
    pub(crate) block: usize,
    pub(crate) has_offsets: bool,
}

impl BlockFormat {
    /// The bits of each level: 4, 6 or 8.
    pub fn bits(self) -> usize {
        self.bits
    }

    /// The elements in a block: 16 or 32.
    pub fn block(self) -> usize {
        self.block
    }

    /// Whether an element is `level × scale + offset`. If not, it is `(level - 2^(bits - 1)) × scale`.
    pub fn has_offsets(self) -> bool {
        self.has_offsets
    }
}

/// Some blocks of one [`BlockFormat`], with a byte for each level.
#[derive(Clone, Debug)]
pub struct Blocks {
    pub(crate) format: BlockFormat,
    pub(crate) levels: Vec<u8>,
    pub(crate) scales: Vec<f16>,
    pub(crate) offsets: Vec<f16>,
}

impl Blocks {
    /// One for each element.
    pub fn levels(&self) -> &[u8] {
        &self.levels
    }

    /// One for each block.
    pub fn scales(&self) -> &[f16] {
        &self.scales
    }

    /// One for each block, or none if the format has none.
    pub fn offsets(&self) -> &[f16] {
        &self.offsets
    }

    /// What the elements stand for.
    pub fn to_floats(&self) -> Vec<f32> {
        let (mut floats, middle) =
            (Vec::with_capacity(self.levels.len()), (1 << (self.format.bits - 1)) as f32);
        for (block, levels) in self.levels.chunks_exact(self.format.block).enumerate() {
            let scale = self.scales[block].to_f32();
            let offset = self.offsets.get(block).map_or(-middle * scale, |it| it.to_f32());
            floats.extend(levels.iter().map(|&level| f32::from(level) * scale + offset));
        }
        floats
    }
}
