//! Every kernel against plain loops, with this CPU's instructions and with the shapes of other CPUs'.

use half::bf16;

use super::dot::portable::Plain;
use super::dot::{Dot, Dots, with_dots};
use super::*;
use crate::testing::Choices;

/// A matrix, packed and as numbers.
struct Weights {
    format: PackedFormat,
    columns: usize,
    bytes: Vec<u8>,
    bias: Vec<f32>,
    /// By column and then by row: the value less its zero point, and its scale.
    elements: Vec<Vec<[f64; 2]>>,
}

impl Weights {
    /// The values are the extremes of their range, or small but for a few of those, or random.
    fn new(c: &mut Choices, format: PackedFormat, [low, high]: [i32; 2]) -> Self {
        let (columns, kind) = (1 + c.below(150) / (1 + c.below(4)), c.below(3));
        let mut bytes = vec![0; columns.div_ceil(PANEL_COLUMNS) * format.panel_bytes()];
        let mut elements = vec![Vec::new(); columns];
        for (column, elements) in elements.iter_mut().enumerate() {
            if format.elements == PackedElements::Bf16 {
                let values = c.numbers(&[format.inner]);
                format.write_bf16(&mut bytes, [0, column], &values);
                elements.extend(values.iter().map(|&it| [bf16::from_f32(it).to_f64(), 1.0]));
                continue;
            }
            let (span, extreme) = ((high - low) as usize + 1, [low, high][c.below(2)]);
            for block in 0..format.blocks() {
                let len = format.block_len().min(format.inner - elements.len());
                let values = Vec::from_iter((0..len).map(|at| match kind {
                    0 => extreme,
                    1 if at / 8 % 16 == 1 && column % 5 == 0 => extreme,
                    1 => (low + c.below(span) as i32) / 2,
                    _ => low + c.below(span) as i32,
                } as i8));
                let zero_point =
                    if format.has_zero_points { low + c.below(span) as i32 } else { 0 };
                let scale = c.numbers(&[1])[0];
                format.write_block(
                    &mut bytes,
                    [block, column],
                    &values,
                    [scale, zero_point as f32],
                );
                elements.extend(
                    values.iter().map(|&it| [f64::from(i32::from(it) - zero_point), scale.into()]),
                );
            }
        }
        let len = columns * c.below(2);
        Self { format, columns, bytes, bias: c.numbers(&[len]), elements }
    }

    /// # Safety
    /// The CPU must have `D`'s instructions.
    unsafe fn multiply<D: Dots, T: crate::Element>(
        &self,
        level: SimdLevel,
        lhs: PackedLhs<'_>,
        rows: usize,
    ) -> Vec<T> {
        let product = PackedProduct {
            level,
            format: self.format,
            bias: if T::DTYPE == DType::F32 { &self.bias } else { &[] },
        };
        let stay_floats = matches!(lhs, PackedLhs::Floats(_) | PackedLhs::Vector(_));
        let (mut y, mut scratch) = (
            vec![T::zeroed(); rows * self.columns],
            vec![0xff; product.scratch_bytes(rows, stay_floats)],
        );
        let output = ViewMut::new(&mut y, &[rows, self.columns]).unwrap();
        // SAFETY: the caller's promise is the same.
        unsafe { product.run_with::<D>(lhs, &self.bytes, output, &mut scratch).unwrap() };
        y
    }

    fn assert_columns(&self) {
        let mut values = vec![0.0; self.format.inner];
        for (column, elements) in self.elements.iter().enumerate() {
            let panel = &self.bytes[column / PANEL_COLUMNS * self.format.panel_bytes()..];
            self.format.read_column(panel, column % PANEL_COLUMNS, &mut values);
            assert!(values.iter().zip(elements).all(|(&got, it)| got == (it[0] * it[1]) as f32));
        }
    }

    #[track_caller]
    fn assert_product(&self, lhs: &[f64], got: &[f32]) {
        for (position, &got) in got.iter().enumerate() {
            let row = &lhs[position / self.columns * self.format.inner..];
            let terms = self.elements[position % self.columns]
                .iter()
                .zip(row)
                .map(|(w, x)| w[0] * w[1] * x);
            let (sum, size) = terms.fold(
                (self.bias.get(position % self.columns).map_or(0.0, |&it| it.into()), 1.0),
                |(sum, size), it| (sum + it, size + it.abs()),
            );
            let is_close =
                (f64::from(got) - sum).abs() <= 1e-5 * size || got.is_nan() && !sum.is_finite();
            assert!(is_close, "{:?} at {position}: {got}, not {sum}", self.format);
        }
    }
}

/// # Safety
/// The CPU must have `D`'s instructions.
unsafe fn check_integers<D: Dots>(level: SimdLevel, seed: u64) {
    let c = &mut Choices(seed);
    let ([kernel, strides, dilations], shape) = (
        [0; 3].map(|_| [1 + c.below(3), 1 + c.below(3)]),
        [1 + c.below(2), 1 + c.below(5), 1 + c.below(6), c.below(23)],
    );
    let field = [1 + c.below(3), 1 + c.below(5)];
    let patches =
        Patches { kernel, strides, dilations, origin: [0; 2].map(|_| -(c.below(3) as i64)), field };
    let (inner, first) = (kernel[0] * kernel[1] * shape[3], c.below(field[1]));
    let format = PackedFormat {
        elements: PackedElements::Int8,
        inner,
        block: None,
        has_zero_points: c.below(2) == 0,
        has_totals: false,
        is_compact: false,
    };
    let weights = Weights::new(
        c,
        format,
        [[-64, 64], [-65, 65], [-127, 127], [-128, 127]][seed as usize % 4],
    );
    let extreme = [None, None, Some(0), Some(127), Some(128), Some(255)][c.below(6)];
    let mut image = Vec::from_iter(
        (0..shape.iter().product()).map(|_: usize| extreme.unwrap_or(c.below(256) as u8)),
    );
    let (are_signed, zero_point, rows) =
        (c.below(2) == 0, c.below(256) as u8, shape[0] * field[0] * field[1] - first);

    // As in a real tensor, most may lie near the zero point.
    if seed % 8 < 5 {
        let sign = if are_signed { 0x80 } else { 0 };
        for byte in image.iter_mut() {
            let near = (zero_point ^ sign).saturating_add_signed(
                [-64, 63, c.below(128) as i8].map(|it| it.clamp(-64, 63))[c.below(3)],
            );
            *byte = if c.below(40) == 0 { *byte } else { near ^ sign };
        }
    }

    let mut matrix = Vec::new();
    for pixel in first..first + rows {
        for tap in 0..inner {
            let (place, taps) = (
                [pixel / field[1] % field[0], pixel % field[1]],
                [tap / shape[3] / kernel[1], tap / shape[3] % kernel[1]],
            );
            let [y, x] = [0, 1].map(|it| {
                (place[it] * strides[it] + taps[it] * dilations[it])
                    .wrapping_add_signed(patches.origin[it] as isize)
            });
            let at = || {
                ((pixel / field[1] / field[0] * shape[1] + y) * shape[2] + x) * shape[3]
                    + tap % shape[3]
            };
            matrix.push(if y < shape[1] && x < shape[2] { image[at()] } else { zero_point });
        }
    }
    let value = |byte: u8| if are_signed { f64::from(byte as i8) } else { f64::from(byte) };
    let centred = Vec::from_iter(matrix.iter().map(|&byte| value(byte) - value(zero_point)));
    for (bytes, patches) in [(&image, Some((patches, shape, first))), (&matrix, None)] {
        let lhs = PackedLhs::Integers(PackedBytes {
            bytes,
            are_signed,
            zero_point,
            scales: &[0.25],
            patches,
        });
        // SAFETY: the caller's promise is the same.
        let (sums, floats) = unsafe {
            (
                weights.multiply::<D, i32>(level, lhs, rows),
                weights.multiply::<D, f32>(level, lhs, rows),
            )
        };
        for (position, got) in sums.into_iter().enumerate() {
            let (row, column) =
                (&centred[position / weights.columns * inner..], position % weights.columns);
            let expected: f64 =
                weights.elements[column].iter().zip(row).map(|(w, x)| w[0] * x).sum();
            assert_eq!(f64::from(got), expected, "seed {seed}");
        }
        weights.assert_product(&Vec::from_iter(centred.iter().map(|x| x / 4.0)), &floats);
    }
}

/// # Safety
/// The CPU must have `D`'s instructions.
unsafe fn check_floats<D: Dots>(level: SimdLevel, seed: u64) {
    let c = &mut Choices(seed);
    let (elements, range) = [
        (PackedElements::Int8, [-128, 127]),
        (PackedElements::Int4, [-8, 7]),
        (PackedElements::Bf16, [0; 2]),
    ][seed as usize % 3];
    let (is_scaled, rows) = (elements != PackedElements::Bf16, 1 + c.below(14));
    let (inner, block) = (c.below(if seed.is_multiple_of(8) { 900 } else { 100 }), 8 << c.below(5));
    let has_zero_points = is_scaled && c.below(2) == 0;
    let own_block = (is_scaled && c.below(3) > 0).then_some(block);
    let has_totals = own_block.is_some() && c.below(2) == 0;
    let format = PackedFormat {
        elements,
        inner,
        block: own_block,
        has_zero_points,
        has_totals,
        is_compact: false,
    };
    let weights = Weights::new(c, format, range);
    // Integers that span each block's range lose nothing, either to quantising or to `bf16`.
    let is_extreme = c.below(4) == 0;
    let mut x = Vec::from_iter((0..rows * inner).map(|at| match at % inner % block {
        1 if has_totals => 127.0,
 place if place == 0 || is_extreme => -127.0,
        _ => c.below(255) as f32 - 127.0,
    } / (1 << (at % inner / block % 3)) as f32));
    let wide = |x: &[f32]| Vec::from_iter(x.iter().map(|&it| f64::from(it)));
    // SAFETY: the caller's promise is the same.
    let multiply =
        |lhs: PackedLhs<'_>, rows| unsafe { weights.multiply::<D, f32>(level, lhs, rows) };
    weights.assert_product(&wide(&x), &multiply(PackedLhs::Floats(&x), rows));
    weights.assert_product(&wide(&x), &multiply(PackedLhs::Vector(&x[..inner]), 1));
    if is_scaled {
        weights.assert_columns();
        if rows > 2 && inner > 0 {
            x[..inner].fill(0.0);
            x[inner + c.below(inner)] = [f32::INFINITY, f32::NAN][c.below(2)];
        }
        weights.assert_product(&wide(&x), &multiply(PackedLhs::Rounded(&x, block), rows));
        return;
    }
    let (product, mut y) =
        (PackedProduct { level, format, bias: &weights.bias }, vec![0f32; rows * weights.columns]);
    let (mut scratch, mut output) = (
        vec![0xff; product.scratch_bytes(rows, true)],
        ViewMut::new(&mut y, &[rows, weights.columns]).unwrap(),
    );
    let (job, scratch) = product
        .check(&PackedLhs::Floats(&x), &weights.bytes, &mut output, &mut scratch)
        .unwrap()
        .unwrap();
    // SAFETY: the job was checked, and plain Rust needs no instructions.
    unsafe { job.narrowed::<PlainBf16>(level, &x, scratch) };
    weights.assert_product(&wide(&x), &y);
}

/// # Safety
/// The CPU must have `D`'s instructions.
unsafe fn check_compact<D: Dots>(level: SimdLevel, seed: u64) {
    let c = &mut Choices(seed);
    let elements = [PackedElements::Int8, PackedElements::Int6, PackedElements::Int4][c.below(3)];
    let (block, blocks, rows, columns) =
        (16 << c.below(2), 1 + c.below(5), 1 + c.below(14), 1 + c.below(90));
    let format = PackedFormat {
        elements,
        inner: block * blocks,
        block: Some(block),
        has_zero_points: c.below(2) == 0,
        has_totals: false,
        is_compact: true,
    };
    let (span, extreme) = (1 << elements.bits(), c.below(4));
    let mut bytes = vec![0; columns.div_ceil(PANEL_COLUMNS) * format.panel_bytes()];
    let elements = Vec::from_iter((0..columns).map(|column| {
        let levels = (0..format.inner).map(|_| [0, span - 1, c.below(span)][extreme.min(2)] as u8);
        let levels = Vec::from_iter(levels);
        let [scales, offsets] = [0; 2].map(|_| {
            Vec::from_iter(
                (0..blocks).map(|_| half::f16::from_f32(c.below(65) as f32 / 32.0 - 1.0)),
            )
        });
        let panel = &mut bytes[column / PANEL_COLUMNS * format.panel_bytes()..];
        format.write_compact(panel, [0, column % PANEL_COLUMNS], &levels, [&scales, &offsets]);
        Vec::from_iter(levels.iter().enumerate().map(|(at, &level)| {
            let (level, scale) = (f64::from(level), scales[at / block].to_f64());
            match format.has_zero_points {
                true => [level * scale + offsets[at / block].to_f64(), 1.0],
                false => [level - (span / 2) as f64, scale],
            }
        }))
    }));
    let len = columns * c.below(2);
    let weights = Weights { format, columns, bytes, bias: c.numbers(&[len]), elements };
    weights.assert_columns();
    let extreme = [Some(127.0), Some(-127.0), None, None][c.below(4)];
    let x = Vec::from_iter((0..rows * format.inner).map(|at| {
        let value = if at % block == 0 { 127.0 } else { c.below(255) as f32 - 127.0 };
        extreme.unwrap_or(value) / (1 << (at / block % 3)) as f32
    }));
    // SAFETY: the caller's promise is the same.
    let multiply = |x: &[f32], rows| unsafe {
        weights.multiply::<D, f32>(level, PackedLhs::Rounded(x, block), rows)
    };
    let all = multiply(&x, rows);
    weights.assert_product(&Vec::from_iter(x.iter().map(|&it| f64::from(it))), &all);
    assert_eq!(multiply(&x[..format.inner], 1), all[..columns], "a row depends on the others");
}

/// AVX-512's instruction for `bf16`, in plain Rust.
struct PlainBf16;
type Wide = Plain<16, 6, 4>;

impl Dot for PlainBf16 {
    type Isa = Wide;

    unsafe fn add(sums: Wide, inputs: *const u8, [weights, _]: [Wide; 2]) -> Wide {
        // SAFETY: the caller vouches for a step of inputs.
        let inputs = unsafe { inputs.cast::<i32>().read_unaligned() };
        let float = |bits: i32| f32::from_bits(bits as u32);
        Plain(std::array::from_fn(|lane| {
            let product =
                |shift: i32| float(inputs >> shift << 16) * float(weights.0[lane] >> shift << 16);
            (float(sums.0[lane]) + product(16) + product(0)).to_bits() as i32
        }))
    }
}

macro_rules! check_everywhere {
    ($check:ident) => {
        for seed in 0..300 {
            // SAFETY: the macro detects the instructions, and plain Rust needs none.
            unsafe {
                SimdLevel::available().for_each(|level| with_dots!(level, D => $check::<D>(level, seed)));
                $check::<Wide>(SimdLevel::PORTABLE, seed);
                $check::<Plain<8, 6, 2>>(SimdLevel::PORTABLE, seed);
                #[cfg(target_arch = "x86_64")]
                if let Ok(level) = "avx2".parse() {
                    $check::<dot::x86::Avx2Dots>(level, seed);
                }
            }
        }
    };
}

#[test]
fn sums_of_bytes_equal_plain_loops() {
    check_everywhere!(check_integers);
}

#[test]
fn products_with_floats_agree_with_plain_loops() {
    check_everywhere!(check_floats);
}

#[test]
fn compact_blocks_agree_with_plain_loops() {
    check_everywhere!(check_compact);
}
