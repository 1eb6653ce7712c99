//! Any strides give the bits of the contiguous run, and touch nothing else.

use kernels::{BinaryOp, DType, Element, Layout, MapProgram, Scalar, SimdLevel, UnaryOp};
use kernels::{View, ViewMut, f16};

use super::{Rng, build, run, with_scratch};

/// Strided elements among others.
struct Strided<T> {
    data: Vec<T>,
    offset: usize,
    layout: Layout,
}

impl<T: Element> Strided<T> {
    /// Sometimes transposed, padded, reversed and, unless it will be written, broadcast.
    fn random(rng: &mut Rng, shape: &[usize], is_written: bool) -> Self {
        let mut order: Vec<usize> = (0..shape.len()).rev().collect();
        if rng.below(4) == 0 {
            order.sort_by_cached_key(|_| rng.next());
        }
        let (mut strides, mut offset, mut span) = (vec![0; shape.len()], rng.below(5), 1);
        for dim in order {
            let len = shape[dim].max(1);
            match rng.below(12) {
                0 | 1 if !is_written => continue,
                2 | 3 => span += 1 + rng.below(2),
                _ => {}
            }
            strides[dim] = span as isize;
            if rng.below(10) == 0 {
                (strides[dim], offset) = (-strides[dim], offset + span * (len - 1));
            }
            span *= len;
        }
        let data = (0..span + 5).map(|_| Scalar::from(rng.between(-9.0, 9.0)).to_element());
        Self { data: data.collect(), offset, layout: Layout::new(shape, &strides).unwrap() }
    }

    fn view(&self) -> View<'_> {
        View::strided(&self.data, self.offset, self.layout).unwrap()
    }

    fn packed(&self) -> Vec<T> {
        self.view().iter().unwrap().collect()
    }

    /// Checks that `write` changes the view's elements to `expected`, and no others.
    fn check(mut self, expected: &[T], write: impl FnOnce(ViewMut)) {
        let mut whole = self.data.clone();
        for (offset, &value) in self.layout.offsets().zip(expected) {
            whole[self.offset.strict_add_signed(offset)] = value;
        }
        write(ViewMut::strided(&mut self.data, self.offset, self.layout).unwrap());
        let bytes = bytemuck::cast_slice::<T, u8>;
        assert!(bytes(&self.data) == bytes(&whole), "{} {:?}", T::DTYPE, self.layout);
    }
}

fn random_shape(rng: &mut Rng) -> Vec<usize> {
    loop {
        let lens = [0, 1, 1, 2, 2, 3, 3, 5, 8, 8, 17, 33, 64, 130, 600, 1100];
        let shape: Vec<usize> = (0..rng.below(5)).map(|_| rng.pick(&lens)).collect();
        if shape.iter().map(|&len| len.max(1)).product::<usize>() < 6000 {
            return shape;
        }
    }
}

fn for_each_case(cases: u64, mut check: impl FnMut(&mut Rng, &[usize], SimdLevel)) {
    let levels: Vec<_> = SimdLevel::available().collect();
    for mut rng in (0..cases).map(Rng) {
        let (shape, level) = (random_shape(&mut rng), rng.pick(&levels));
        check(&mut rng, &shape, level);
    }
}

/// `op(a) * b + c`, where `c` is the third input or the old output.
fn update(op: UnaryOp, dtype: DType, in_place: bool) -> MapProgram {
    let program = build(&[dtype; 3], |builder, v| {
        let a = builder.unary(op, v[0])?;
        let product = builder.binary(BinaryOp::Mul, a, v[1])?;
        let c = if in_place { builder.old_output(dtype) } else { v[2] };
        builder.binary(BinaryOp::Add, product, c)
    });
    program.unwrap()
}

fn check_updates<T: Element>(op: UnaryOp, cases: u64) {
    for_each_case(cases, |rng, shape, level| {
        let [a, b, c] = [(); 3].map(|()| Strided::<T>::random(rng, shape, false));
        let (output, in_place) = (Strided::<T>::random(rng, shape, true), rng.below(2) == 0);
        let packed = [&a, &b, if in_place { &output } else { &c }].map(Strided::packed);
        let views = packed.each_ref().map(|data| View::new(data, &[data.len()]).unwrap());
        let expected = run(&update(op, T::DTYPE, false), level, &views, packed[0].len());
        let (program, inputs) = (update(op, T::DTYPE, in_place), [a.view(), b.view(), c.view()]);
        output.check(&expected, |output| {
            with_scratch(&program, |scratch| program.run(level, &inputs, output, scratch)).unwrap();
        });
    });
}

#[test]
fn chains_on_any_strides() {
    check_updates::<f32>(UnaryOp::GeluErf, 400);
    check_updates::<f16>(UnaryOp::Tanh, 150);
    check_updates::<i8>(UnaryOp::Abs, 150);
    check_updates::<f64>(UnaryOp::Neg, 150);
}

#[test]
fn lone_steps_and_leaves_on_any_strides() {
    for_each_case(400, |rng, shape, level| {
        let (input, output) =
            (Strided::random(rng, shape, false), Strided::random(rng, shape, true));
        let (in_place, negates) = (rng.below(2) == 0, rng.below(4) > 0);
        let program = build(&[DType::F32], |builder, v| {
            let x = if in_place { builder.old_output(DType::F32) } else { v[0] };
            if negates { builder.unary(UnaryOp::Neg, x) } else { Ok(x) }
        });
        let (program, source) = (program.unwrap(), if in_place { &output } else { &input });
        let expected =
            Vec::from_iter(source.packed().iter().map(|&x: &f32| if negates { -x } else { x }));
        output.check(&expected, |output| {
            with_scratch(&program, |s| program.run(level, &[input.view()], output, s)).unwrap();
        });
    });
}

fn check_fills<T: Element>() {
    for_each_case(100, |rng, shape, level| {
        let value = Scalar::from(rng.pick(&[0, -1, 77]));
        let (output, program) =
            (Strided::<T>::random(rng, shape, true), MapProgram::fill(T::DTYPE, value));
        let expected = vec![value.to_element(); output.layout.len()];
        output.check(&expected, |output| program.run(level, &[], output, &mut []).unwrap());
    });
}

#[test]
fn fills_on_any_strides() {
    check_fills::<u8>();
    check_fills::<f16>();
    check_fills::<f32>();
    check_fills::<i64>();
}

#[test]
fn positions_and_random_numbers_follow_the_given_strides() {
    let iota = build(&[], |builder, _| Ok(builder.position())).unwrap();
    let uniform = super::random::program(
        kernels::Distribution::Uniform { low: 0.0, high: 1.0 },
        DType::F32,
        5,
        6,
    );
    for_each_case(200, |rng, shape, level| {
        let Strided::<u8> { data, offset, layout } = Strided::random(rng, shape, false);
        let positions = Vec::from_iter(layout.offsets().map(|by| (offset as isize + by) as u64));
        let run_at = |program: &MapProgram, output: ViewMut| {
            let (first, strides) = (offset as u64, layout.strides());
            with_scratch(program, |s| program.run_at(level, &[], output, first, strides, s))
                .unwrap();
        };
        Strided::random(rng, shape, true).check(&positions, |output| run_at(&iota, output));
        let all = run::<f32>(&uniform, SimdLevel::PORTABLE, &[], data.len());
        let expected = Vec::from_iter(positions.iter().map(|&position| all[position as usize]));
        Strided::random(rng, shape, true).check(&expected, |output| run_at(&uniform, output));

        let row_major = Vec::from_iter(0..layout.len() as u64);
        Strided::random(rng, shape, true).check(&row_major, |output| {
            with_scratch(&iota, |scratch| iota.run(level, &[], output, scratch)).unwrap();
        });
    });
}
