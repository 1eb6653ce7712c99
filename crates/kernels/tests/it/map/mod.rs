//! Element-wise programs, against plain references at every SIMD level.

mod accuracy;
mod casts;
mod ops;
mod programs;
mod random;
mod reference;
mod views;

use kernels::{DType, Element, MapBuilder, MapProgram, MapValue, Result, Scalar, SimdLevel};
use kernels::{View, ViewMut, with_element};

/// A seeded generator (SplitMix64).
struct Rng(u64);

impl Rng {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    fn below(&mut self, limit: usize) -> usize {
        (self.next() % limit as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.next() as f64 / u64::MAX as f64)
    }
}

fn build(
    inputs: &[DType],
    expression: impl FnOnce(&mut MapBuilder, &[MapValue]) -> Result<MapValue>,
) -> Result<MapProgram> {
    let mut builder = MapBuilder::new();
    let inputs: Vec<_> = inputs.iter().map(|&dtype| builder.input(dtype)).collect();
    let result = expression(&mut builder, &inputs)?;
    builder.finish(result)
}

/// Scratch that is misaligned, dirty and exactly large enough.
fn with_scratch<R>(program: &MapProgram, run: impl FnOnce(&mut [u8]) -> R) -> R {
    run(&mut vec![0xa5; program.scratch_bytes() + 3][3..])
}

fn run<R: Element>(program: &MapProgram, level: SimdLevel, inputs: &[View], len: usize) -> Vec<R> {
    let mut results = vec![R::zeroed(); len];
    let output = ViewMut::new(&mut results, &[len]).unwrap();
    with_scratch(program, |scratch| program.run(level, inputs, output, scratch)).unwrap();
    results
}

/// Runs a program of any types on columns of values, each cast to its input's type.
fn evaluate(
    program: &MapProgram,
    level: SimdLevel,
    columns: &[&[Scalar]],
    len: usize,
) -> Vec<Scalar> {
    let mut storage = vec![vec![0u64; len]; columns.len()];
    let mut views = Vec::new();
    for ((words, column), &dtype) in storage.iter_mut().zip(columns).zip(program.input_types()) {
        views.push(with_element!(dtype, T => {
            let elements: &mut [T] = bytemuck::cast_slice_mut(words);
            elements.iter_mut().zip(*column).for_each(|(to, from)| *to = from.to_element());
            View::new(elements, &[len]).unwrap()
        }));
    }
    with_element!(program.result_type(), T => {
        run::<T>(program, level, &views, len).into_iter().map(Scalar::from).collect()
    })
}

/// Equal bits, or both NaN.
fn same(a: Scalar, b: Scalar) -> bool {
    a == b || (a.to_f64().is_nan() && b.to_f64().is_nan())
}

/// Values of a type that tend to break arithmetic, and some that are random.
fn samples(dtype: DType) -> Vec<Scalar> {
    let mut rng = Rng(dtype as u64);
    let mut values: Vec<Scalar> =
        [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, -1, -2, -7].map(Scalar::from).into();
    let floats = [-0.0, 0.5, -2.5, 1e-7, 1e-40, 6e4, 3e38, f64::INFINITY, -f64::INFINITY, f64::NAN];
    values.extend(floats.map(Scalar::from));
    values.extend((0..12).map(|_| match dtype.is_float() {
        true => Scalar::from(rng.between(-20.0, 20.0)),
        false => Scalar::from(rng.next() >> rng.below(40)),
    }));
    values.into_iter().map(|value| value.cast(dtype)).collect()
}
