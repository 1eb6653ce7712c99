use ops_elementwise::{
    Distribution, Error, add_in_place, counted_loop, fill, iota, random, random_into,
};
use tilegraph::{DType, Graph, Sequence, Target, Tensor};

use crate::harness::{Case, assert_close, rounded};

#[test]
fn fill_and_iota_follow_the_positions_of_a_view() {
    for seed in 0..100 {
        let mut case = Case::new(seed);
        let (shape, dtype) =
            (case.rng.shape(3000), case.rng.pick(&[DType::U8, DType::I32, DType::F16, DType::F64]));
        let values = case.rng.values(dtype, &shape);
        let [a, b, c] = [(); 3].map(|()| case.tensor(dtype, &shape, &values));
        let start = case.tensor(DType::U32, &[1], &[9.0]);
        let Case { graph, program, .. } = &mut case;
        fill(graph, &a, 7, program, "a").unwrap();
        iota(graph, &b, 3, program, "b").unwrap();
        iota(graph, &c, &start, program, "c").unwrap();
        for (found, (first, step)) in case.run(&[&a, &b, &c]).iter().zip([(7, 0), (3, 1), (9, 1)]) {
            let expected = (0..values.len()).map(|i| rounded((first + step * i) as f64, dtype));
            assert_close(found, &Vec::from_iter(expected), 0.0, &format!("seed {seed}"));
        }
    }
}

#[test]
fn random_numbers_depend_on_the_seed_and_stream_alone() {
    let (shape, uniform) = ([7, 30, 11], Distribution::Uniform { low: 2.0, high: 4.0 });
    let mut case = Case::on(Target::host(), 0);
    let draws = [(5, 1), (5, 2), (6, 1)].map(|(seed, stream)| {
        random(&mut case.graph, uniform, DType::F32, shape, seed, stream, &mut case.program, "r")
            .unwrap()
    });
    let draws = case.run(&draws.each_ref());
    assert_close(&[draws[0].iter().sum::<f64>() / draws[0].len() as f64], &[3.0], 0.02, "the mean");
    for other in &draws[1..] {
        assert!(draws[0].iter().zip(other).filter(|(a, b)| a == b).count() < 3);
    }
    for seed in 0..30 {
        let mut case = Case::new(seed);
        let output = case.tensor(DType::F32, &shape, &draws[1]);
        let (seed, stream) =
            (case.tensor(DType::U64, &[1], &[5.0]), case.tensor(DType::I32, &[], &[1.0]));
        random_into(&mut case.graph, uniform, &seed, &stream, &output, &mut case.program, "r")
            .unwrap();
        assert_eq!(case.run(&[&output])[0], draws[0]);
    }
}

#[test]
fn nested_loops_see_their_counters() {
    for (range, step) in [(0..4, 1), (3..11, 4), (5..5, 1), (u32::MAX - 1..u32::MAX, 7)] {
        let mut case = Case::new(step.into());
        let sum = case.tensor(DType::U32, &[], &[0.0]);
        let add = |graph: &mut Graph, counter: &Tensor, body: &mut Sequence| {
            add_in_place(graph, &sum, counter, body, "add")
        };
        let inner = |graph: &mut Graph, _: &Tensor, body: &mut Sequence| -> Result<(), Error> {
            counted_loop(graph, range.clone(), step, add, body, "inner")
        };
        counted_loop(&mut case.graph, 0..3, 1, inner, &mut case.program, "outer").unwrap();
        let expected = range.step_by(step as usize).sum::<u32>().wrapping_mul(3);
        assert_eq!(case.run(&[&sum])[0], [f64::from(expected)]);
    }
}
