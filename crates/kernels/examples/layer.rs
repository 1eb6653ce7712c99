//! One dense layer with no graph: half-precision weights, a product, and a fused bias and GELU.

use kernels::{BinaryOp, DType, Gemm, MapBuilder, SimdLevel, UnaryOp, View, ViewMut, f16};

const BATCH: usize = 2;
const INPUTS: usize = 64;
const OUTPUTS: usize = 4;

fn main() -> kernels::Result<()> {
    let level = SimdLevel::detect();
    let x = Vec::from_iter((0..BATCH * INPUTS).map(|i| (i as f32).sin()));
    let weights = Vec::from_iter((0..OUTPUTS * INPUTS).map(|i| f16::from_f32((i as f32).cos())));
    let (bias, mut y) = ([0.5f32; OUTPUTS], [0.0f32; BATCH * OUTPUTS]);

    // `y = gelu(y + bias)`, in one pass over `y`.
    let mut builder = MapBuilder::new();
    let (product, addend) = (builder.old_output(DType::F32), builder.input(DType::F32));
    let sum = builder.binary(BinaryOp::Add, product, addend)?;
    let activated = builder.unary(UnaryOp::GeluErf, sum)?;
    let (gemm, finish) = (Gemm::new(level), builder.finish(activated)?);

    // Kernels never allocate, so the caller lends them scratch.
    let bytes = gemm.scratch_bytes(BATCH, INPUTS, OUTPUTS).max(finish.scratch_bytes());
    let mut scratch = vec![0; bytes];

    // Transposes and broadcasts are views.
    let x = View::new(&x, &[BATCH, INPUTS])?;
    let weights = View::new(&weights, &[OUTPUTS, INPUTS])?.swap_dims(0, 1)?;
    let bias = View::new(&bias, &[OUTPUTS])?.broadcast_to(&[BATCH, OUTPUTS])?;
    let mut output = ViewMut::new(&mut y, &[BATCH, OUTPUTS])?;
    gemm.run(x, weights, output.reborrow(), &mut scratch)?;
    finish.run(level, &[bias], output, &mut scratch)?;

    println!("with {level} instructions:");
    y.chunks(OUTPUTS).for_each(|row| println!("{row:.2?}"));
    Ok(())
}
