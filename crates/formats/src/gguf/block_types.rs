//! GGUF's quantised types, each as a decoder into one of the few [`BlockFormat`]s.

use std::array::from_fn;

use crate::stored::FileType;
use crate::{BlockFormat, Blocks, DType, f16};

/// One of the file's quantised types.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockType {
    pub(crate) name: &'static str,
    /// In one of the file's blocks.
    pub(crate) elements: usize,
    pub(crate) bytes: usize,
    format: BlockFormat,
    append: fn(&[u8], &mut Blocks),
}

impl BlockType {
    pub(crate) fn format(self) -> BlockFormat {
        self.format
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> Blocks {
        let (format, len) = (self.format, bytes.len() / self.bytes * self.elements);
        let (levels, scales) = (Vec::with_capacity(len), Vec::with_capacity(len / format.block));
        let mut blocks = Blocks { format, levels, scales, offsets: Vec::new() };
        bytes.chunks_exact(self.bytes).for_each(|block| (self.append)(block, &mut blocks));
        blocks
    }
}

/// The type that has this number in a file.
pub(super) fn file_type(number: u32) -> FileType {
    let blocks = |name, [elements, bytes]: [usize; 2], (bits, block, has_offsets), append| {
        let format = BlockFormat { bits, block, has_offsets };
        FileType::Blocks(BlockType { name, elements, bytes, format, append })
    };
    match number {
        0 => FileType::Plain(DType::F32),
        1 => FileType::Plain(DType::F16),
        30 => FileType::Plain(DType::BF16),
        2 => blocks("Q4_0", [32, 18], (4, 32, false), q4_0 as fn(&[u8], &mut Blocks)),
        3 => blocks("Q4_1", [32, 20], (4, 32, true), q4_1),
        6 => blocks("Q5_0", [32, 22], (6, 32, false), q5_0),
        7 => blocks("Q5_1", [32, 24], (6, 32, true), q5_1),
        8 => blocks("Q8_0", [32, 34], (8, 32, false), q8_0),
        12 => blocks("Q4_K", [256, 144], (4, 32, true), |from, to| with_minima(from, None, to)),
        13 => blocks("Q5_K", [256, 176], (6, 32, true), |from, to| with_minima(from, Some(16), to)),
        14 => blocks("Q6_K", [256, 210], (6, 16, false), q6_k),
        20 => blocks("IQ4_NL", [32, 18], (8, 32, false), iq4_nl),
        _ => {
            let name = OTHERS.iter().find(|it| it.0 == number).map(|it| it.1.into());
            FileType::Unsupported(name.unwrap_or_else(|| format!("number {number}")))
        }
    }
}

#[rustfmt::skip]
const OTHERS: [(u32, &str); 20] = [
    (9, "Q8_1"), (10, "Q2_K"), (11, "Q3_K"), (15, "Q8_K"), (16, "IQ2_XXS"), (17, "IQ2_XS"), (18, "IQ3_XXS"),
    (19, "IQ1_S"), (21, "IQ3_S"), (22, "IQ2_S"), (23, "IQ4_XS"), (24, "I8"), (25, "I16"), (26, "I32"),
    (27, "I64"), (28, "F64"), (29, "IQ1_M"), (34, "TQ1_0"), (35, "TQ2_0"), (39, "MXFP4"),
];

fn half(bytes: &[u8]) -> f16 {
    f16::from_le_bytes([bytes[0], bytes[1]])
}

/// Sixteen low nibbles, and then the high ones.
fn nibbles(bytes: &[u8]) -> [u8; 32] {
    let bytes: [u8; 16] = bytes[..16].try_into().expect("the slice has that length");
    bytemuck::cast([bytes.map(|byte| byte & 15), bytes.map(|byte| byte >> 4)])
}

/// A word of fifth bits, and then the nibbles.
fn five_bits(bytes: &[u8]) -> [u8; 32] {
    let spread = |byte: u8| {
        let lone_bits = (u64::from(byte) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
        (((lone_bits + 0x7f7f_7f7f_7f7f_7f7f) & 0x8080_8080_8080_8080) >> 3).to_le_bytes()
    };
    let (high, low): ([u8; 32], _) =
        (bytemuck::cast(from_fn::<_, 4, _>(|at| spread(bytes[at]))), nibbles(&bytes[4..]));
    from_fn(|at| high[at] | low[at])
}

fn q8_0(from: &[u8], to: &mut Blocks) {
    to.scales.push(half(from));
    to.levels.extend(from[2..34].iter().map(|byte| byte ^ 0x80));
}

fn q4_0(from: &[u8], to: &mut Blocks) {
    to.scales.push(half(from));
    to.levels.extend(nibbles(&from[2..]));
}

fn q4_1(from: &[u8], to: &mut Blocks) {
    to.scales.push(half(from));
    to.offsets.push(half(&from[2..]));
    to.levels.extend(nibbles(&from[4..]));
}

fn q5_0(from: &[u8], to: &mut Blocks) {
    to.scales.push(half(from));
    to.levels.extend(five_bits(&from[2..]).map(|level| level + 16));
}

fn q5_1(from: &[u8], to: &mut Blocks) {
    to.scales.push(half(from));
    to.offsets.push(half(&from[2..]));
    to.levels.extend(five_bits(&from[4..]));
}

fn iq4_nl(from: &[u8], to: &mut Blocks) {
    const VALUES: [i8; 16] =
        [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    to.scales.push(half(from));
    to.levels.extend(nibbles(&from[2..]).map(|it| VALUES[usize::from(it & 15)] as u8 ^ 0x80));
}

/// Q4_K, or Q5_K with the place of its fifth bits. Eight blocks have six bits each for a scale and a minimum.
fn with_minima(from: &[u8], fifth_bits: Option<usize>, to: &mut Blocks) {
    let ([scale, minimum], packed) = ([0, 2].map(|at| half(&from[at..]).to_f32()), &from[4..16]);
    for block in 0..8 {
        let [own_scale, own_minimum] = match block {
            ..4 => [packed[block] & 63, packed[block + 4] & 63],
            _ => [
                packed[block + 4] & 15 | packed[block - 4] >> 6 << 4,
                packed[block + 4] >> 4 | packed[block] >> 6 << 4,
            ],
        };
        to.scales.push(f16::from_f32(scale * f32::from(own_scale)));
        to.offsets.push(f16::from_f32(-minimum * f32::from(own_minimum)));
        let low = from[from.len() - 128 + block / 2 * 32..][..32].iter();
        let low = low.map(|byte| byte >> (block % 2 * 4) & 15);
        match fifth_bits {
            Some(at) => {
                to.levels.extend(low.zip(&from[at..]).map(|it| it.0 | (it.1 >> block & 1) << 4))
            }
            None => to.levels.extend(low),
        }
    }
}

fn q6_k(from: &[u8], to: &mut Blocks) {
    let scale = half(&from[208..]).to_f32();
    to.scales.extend(from[192..208].iter().map(|&own| f16::from_f32(scale * f32::from(own as i8))));
    for (side, run) in (0..8).map(|it| (it / 4, it % 4)) {
        let (low, high) =
            (&from[64 * side + 32 * (run % 2)..][..32], &from[128 + 32 * side..][..32]);
        let level =
            |(low, high): (&u8, &u8)| low >> (run / 2 * 4) & 15 | (high >> (2 * run) & 3) << 4;
        to.levels.extend(low.iter().zip(high).map(level));
    }
}
