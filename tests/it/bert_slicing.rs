//! PopLibs' `BertSlicing` test as it stands: every sequence is padded to 512 rows with zeros.
//!
//! The inputs are drawn as upstream draws them, and the result is held to figures of the output
//! that Graphcore recorded. That recording was made from inputs truncated to half precision, with
//! intermediates in f32, and was itself truncated to half.

use approx::assert_relative_eq;
use ops_elementwise::{add_in_place, fill};
use ops_matmul::{create_lhs, create_rhs, matmul};
use ops_slice::{SliceOptions, dynamic_slice, sequence_slice, sequence_slice_with};
use tilegraph::{DType, Element, Engine, Graph, Program, Sequence, Target, Tensor, f16};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub(crate) const TOKENS: usize = 2048;
pub(crate) const FEATURES: usize = 64;
pub(crate) const OFFSETS: [u32; 8] = [0, 16, 48, 176, 432, 944, 1200, 1712];
pub(crate) const LENGTHS: [u32; 8] = [16, 32, 128, 256, 512, 256, 512, 32];

/// The nearest half that is no further from zero.
fn truncate(x: f32) -> f32 {
    let nearest = f16::from_f32(x);
    f16::from_bits(nearest.to_bits() - u16::from(nearest.to_f32().abs() > x.abs())).to_f32()
}

/// The two weights and then the tokens, from one Mersenne Twister.
pub(crate) fn inputs() -> [Vec<f32>; 3] {
    let mut twister = rand_mt::Mt::new(42);
    let ranges = [
        (FEATURES * 3072, -0.09, 0.1),
        (1024 * FEATURES, -0.09, 0.1),
        (TOKENS * FEATURES, -1.0, 1.0),
    ];
    ranges.map(|(len, low, high)| {
        let mut draw = || low + (high - low) * f64::from(twister.next_u32()) / 2f64.powi(32);
        (0..len).map(|_| truncate(draw() as f32)).collect()
    })
}

fn padded_attention<T: Element + Into<f32>>(
    target: Target,
    narrow: fn(f32) -> T,
) -> Result<Vec<f32>> {
    let (graph, mut program, dtype) = (&mut Graph::new(target), Sequence::new(), T::DTYPE);
    let tokens = create_lhs(graph, dtype, [TOKENS, FEATURES], [FEATURES, 3072], "tokens")?;
    let w = create_rhs(graph, dtype, [TOKENS, FEATURES], [FEATURES, 3072], "w")?;
    let mixed = create_lhs(graph, dtype, [TOKENS, 1024], [1024, FEATURES], "mixed")?;
    let p = create_rhs(graph, dtype, [TOKENS, 1024], [1024, FEATURES], "p")?;
    let offsets = graph.add_mapped_variable(DType::U32, [4, 2], "offsets")?;
    let lengths = graph.add_mapped_variable(DType::U32, [4, 2], "lengths")?;
    let counter = graph.add_mapped_variable(DType::U32, [1], "counter")?;
    let (one, slots) =
        (graph.add_constant([1], &[1u32], "one")?, graph.add_constant([2], &[0u32, 512], "slots")?);

    let qkv = matmul(graph, &tokens, &w, &mut program, "qkv")?.reshape([TOKENS, 16, 3, 64])?;
    fill(graph, &mixed, 0, &mut program, "zero")?;
    fill(graph, &counter, 0, &mut program, "start")?;

    let mut pass = Sequence::new();
    let at = dynamic_slice(graph, &offsets, &counter, [0], [1], &mut pass, "at")?.flatten();
    let rows = dynamic_slice(graph, &lengths, &counter, [0], [1], &mut pass, "rows")?.flatten();
    let q = create_lhs(graph, dtype, [32, 512, 64], [32, 64, 512], "q")?;
    let k = create_rhs(graph, dtype, [32, 512, 64], [32, 64, 512], "k")?;
    let v = create_lhs(graph, dtype, [32, 64, 512], [32, 512, 512], "v")?;
    let of_tall =
        |t: &Tensor| t.reshape([2, 16, 512, 64])?.permute([0, 2, 1, 3])?.flatten_dims(0..2);
    let of_wide =
        |t: &Tensor| t.reshape([2, 16, 64, 512])?.permute([0, 3, 1, 2])?.flatten_dims(0..2);
    let zeroing = SliceOptions::new().zero_unused(true);
    for (part, view) in [of_tall(&q)?, of_wide(&k)?, of_wide(&v)?].iter().enumerate() {
        let source = qkv.slice(2, part..part + 1)?;
        sequence_slice_with(graph, &source, view, &rows, &at, &slots, &zeroing, &mut pass, "pad")?;
    }
    let s = matmul(graph, &q, &k, &mut pass, "s")?;
    let z = matmul(graph, &v, &s, &mut pass, "z")?;
    sequence_slice(graph, &of_wide(&z)?, &mixed, &rows, &slots, &at, &mut pass, "pack")?;
    add_in_place(graph, &counter, &one, &mut pass, "count")?;
    program.add(Program::repeat(4, pass));
    let output = matmul(graph, &mixed, &p, &mut program, "output")?;

    let writes = [
        graph.host_write(&w, "w")?,
        graph.host_write(&p, "p")?,
        graph.host_write(&tokens, "tokens")?,
    ];
    let indices = [graph.host_write(&offsets, "offsets")?, graph.host_write(&lengths, "lengths")?];
    let read = graph.host_read(&output, "output")?;
    let mut engine = Engine::new(&graph.compile(program)?)?;
    assert_eq!(graph.enumerated_runs(), 0);
    for (write, values) in writes.iter().zip(inputs()) {
        engine.write(write, &values.into_iter().map(narrow).collect::<Vec<_>>())?;
    }
    engine.write(&indices[0], &OFFSETS)?;
    engine.write(&indices[1], &LENGTHS)?;
    engine.run()?;
    Ok(engine.read::<T>(&read)?.into_iter().map(Into::into).collect())
}

/// The first values of rows 0, 48 and 1743 of the recording.
const RECORDED: [(usize, [f32; 3]); 3] = [
    (0, [2.37695, -0.957031, -0.463867]),
    (48, [6.12109, -6.3125, 2.35352]),
    (1743, [-0.490479, -0.743652, 1.39551]),
];

/// The count of non-zeros, the root mean square, the sum, and the sum of magnitudes.
fn figures(output: &[f32]) -> (usize, f64, f64, f64) {
    let total = |f: fn(f64) -> f64| output.iter().map(|&x| f(x.into())).sum::<f64>();
    let rms = (total(|x| x * x) / output.len() as f64).sqrt();
    (output.iter().filter(|&&x| x != 0.0).count(), rms, total(|x| x), total(f64::abs))
}

/// Holds a result in f32 to the recording: once truncated, it must give the same digits.
pub(crate) fn assert_matches_recording(output: &[f32]) {
    let output: Vec<f32> = output.iter().copied().map(truncate).collect();
    let (non_zeros, rms, sum, magnitudes) = figures(&output);
    assert_eq!(non_zeros, 111_616);
    assert!(output[1744 * FEATURES..].iter().all(|&x| x == 0.0));
    assert_relative_eq!(rms, 12.08, epsilon = 0.005);
    // About 300 values lie so near a half that the order of summing decides their last bit.
    assert_relative_eq!(sum, 6806.4, epsilon = 0.5);
    assert_relative_eq!(magnitudes, 1_088_038.0, epsilon = 1.0);
    for (row, recorded) in RECORDED {
        assert_relative_eq!(&output[row * FEATURES..][..3], &recorded[..], max_relative = 1e-5);
    }
}

/// Holds a result in half, which rounds after every product, to the recording.
pub(crate) fn assert_near_recording(output: &[f32]) {
    let (non_zeros, rms, sum, magnitudes) = figures(output);
    assert_eq!(non_zeros, 111_616);
    assert_relative_eq!(rms, 12.08, max_relative = 1e-3);
    assert_relative_eq!(magnitudes, 1_088_038.0, max_relative = 1e-3);
    // Errors of 1e-3 in each of the values would give the sum a standard deviation of about 4.
    assert_relative_eq!(sum, 6806.4, epsilon = 12.0);
    for (row, recorded) in RECORDED {
        for (actual, recorded) in output[row * FEATURES..].iter().zip(recorded) {
            assert!(
                (actual - recorded).abs() <= 0.01 * recorded.abs(),
                "row {row}: {actual}, not {recorded}"
            );
        }
    }
}

#[test]
fn in_f32_it_reproduces_the_recording() {
    for target in [Target::host(), Target::mk2()] {
        assert_matches_recording(&padded_attention(target, |x| x).unwrap());
    }
}

#[test]
fn in_half_it_stays_near_the_recording() {
    for target in [Target::host(), Target::mk2()] {
        assert_near_recording(&padded_attention(target, f16::from_f32).unwrap());
    }
}
