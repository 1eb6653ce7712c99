//! The same job with run-time extents in place of padding, as `tilegraph attention` runs it.

#[path = "../../crates/cli/src/packed_attention.rs"]
mod program;

use approx::assert_abs_diff_eq;
use program::{PackedAttention, Sizes};
use tilegraph::{
    CompileOptions, DType, Element, Engine, Executable, Graph, SimdLevel, Target, f16,
};

use crate::bert_slicing::{self, FEATURES, LENGTHS, OFFSETS, TOKENS};

const UPSTREAM: Sizes =
    Sizes { tokens: TOKENS, features: FEATURES, sequences: 8, heads: 16, max_length: 512 };

struct Job<T> {
    attention: PackedAttention,
    executable: Executable,
    /// The two weights and the tokens.
    inputs: [Vec<T>; 3],
}

impl<T: Element + Into<f32>> Job<T> {
    fn new(target: Target, sizes: Sizes, inputs: [Vec<T>; 3]) -> Self {
        let mut graph = Graph::new(target);
        let attention = PackedAttention::build(&mut graph, T::DTYPE, &sizes).unwrap();
        let options = CompileOptions::new().poison(true);
        let executable = graph.compile_with(attention.program.clone(), &options).unwrap();
        assert_eq!(graph.enumerated_runs(), 0);
        Self { attention, executable, inputs }
    }

    fn engine(&self, threads: usize) -> Engine {
        let mut engine = Engine::with_threads(&self.executable, threads).unwrap();
        engine.write(&self.attention.qkv_weights, &self.inputs[0]).unwrap();
        engine.write(&self.attention.out_weights, &self.inputs[1]).unwrap();
        engine
    }

    fn run(
        &self,
        engine: &mut Engine,
        offsets: &[u32],
        lengths: &[u32],
    ) -> tilegraph::Result<Vec<f32>> {
        let (attention, tokens) = (&self.attention, &self.inputs[2]);
        let mut output = tokens.clone();
        engine.write(&attention.offsets, offsets)?;
        engine.write(&attention.lengths, lengths)?;
        engine
            .run_with(&mut [attention.tokens.bind(tokens)?, attention.output.bind(&mut output)?])?;
        Ok(output.into_iter().map(Into::into).collect())
    }
}

fn upstream_job<T: Element + Into<f32>>(target: Target, narrow: fn(f32) -> T) -> Job<T> {
    let inputs = bert_slicing::inputs().map(|values| values.into_iter().map(narrow).collect());
    let job = Job::new(target, UPSTREAM, inputs);
    assert!(!job.executable.to_string().contains("gathered"), "{}", job.executable);
    job
}

#[test]
fn it_gives_the_recording_in_the_same_bits_on_any_number_of_threads() {
    for target in [Target::host(), Target::mk2()] {
        let (float, half) =
            (upstream_job(target.clone(), |x| x), upstream_job(target, f16::from_f32));
        let [float_1, float_2, float_8] =
            [1, 2, 8].map(|n| float.run(&mut float.engine(n), &OFFSETS, &LENGTHS).unwrap());
        let [half_1, half_2, half_8] =
            [1, 2, 8].map(|n| half.run(&mut half.engine(n), &OFFSETS, &LENGTHS).unwrap());
        bert_slicing::assert_matches_recording(&float_1);
        bert_slicing::assert_near_recording(&half_1);
        for (one, other) in
            [(&float_1, float_2), (&float_1, float_8), (&half_1, half_2), (&half_1, half_8)]
        {
            assert!(one.iter().zip(other).all(|(one, other)| one.to_bits() == other.to_bits()));
        }
    }
}

/// The definition, one value at a time.
fn reference(
    [w, p, x]: &[Vec<f32>; 3],
    features: usize,
    offsets: &[u32],
    lengths: &[u32],
) -> Vec<f64> {
    let (columns, mut output) = (w.len() / features, vec![0.0; x.len()]);
    let project = |i: usize| {
        (0..features)
            .map(|f| {
                f64::from(x[i / columns * features + f]) * f64::from(w[f * columns + i % columns])
            })
            .sum()
    };
    let qkv: Vec<f64> = (0..x.len() / features * columns).map(project).collect();
    let part = |token: usize, head: usize, part: usize| {
        &qkv[token * columns + (3 * head + part) * 64..][..64]
    };
    for (&offset, &length) in offsets.iter().zip(lengths) {
        let span = offset as usize..(offset + length) as usize;
        for (t, head) in span.clone().flat_map(|t| (0..columns / 192).map(move |head| (t, head))) {
            let mut z = [0.0; 64];
            for s in span.clone() {
                let score: f64 =
                    part(s, head, 0).iter().zip(part(t, head, 1)).map(|(q, k)| q * k).sum();
                z.iter_mut().zip(part(s, head, 2)).for_each(|(z, v)| *z += score * v);
            }
            for (d, f) in (0..64).flat_map(|d| (0..features).map(move |f| (d, f))) {
                output[t * features + f] += z[d] * f64::from(p[(head * 64 + d) * features + f]);
            }
        }
    }
    output
}

#[test]
fn one_executable_takes_any_sequences_and_survives_bad_ones() {
    let (tokens, features, heads) = (101, 7, 2);
    let [w, p, x] = bert_slicing::inputs();
    let inputs = [
        w[..features * heads * 192].to_vec(),
        p[..heads * 64 * features].to_vec(),
        x[..tokens * features].to_vec(),
    ];
    let batches: [([u32; 3], [u32; 3]); 5] = [
        ([0, 37, 74], [37, 37, 27]),
        ([90, 2, 50], [3, 17, 1]),
        ([0, 0, 0], [0, 0, 0]),
        ([500, 64, 0], [0, 37, 33]),
        ([1, 2, 3], [1, 1, 1]),
    ];
    let many_tiles = Target::mk2().with_tiles_per_chip(97).unwrap();
    let hosts = SimdLevel::available().map(|level| Target::host().with_simd(level));
    for target in hosts.chain([many_tiles]) {
        let job = Job::new(
            target,
            Sizes { tokens, features, sequences: 3, heads, max_length: 37 },
            inputs.clone(),
        );
        let mut engine = job.engine(2);
        for (offsets, lengths) in batches {
            for (bad_offsets, bad_lengths) in [([0, 90, 0], [1, 12, 0]), ([0, 40, 0], [1, 38, 0])] {
                let error =
                    job.run(&mut engine, &bad_offsets, &bad_lengths).unwrap_err().to_string();
                assert!(error.contains("sequence 1 is out of range"), "{error}");
            }
            let output: Vec<f64> = job
                .run(&mut engine, &offsets, &lengths)
                .unwrap()
                .into_iter()
                .map(f64::from)
                .collect();
            assert_abs_diff_eq!(
                &output[..],
                &reference(&inputs, features, &offsets, &lengths)[..],
                epsilon = 1e-6
            );
        }
    }
}

#[test]
fn the_large_size_needs_no_enumeration_on_mk2() {
    let mut graph = Graph::new(Target::mk2());
    let attention =
        PackedAttention::build(&mut graph, DType::F16, &Sizes { features: 1024, ..UPSTREAM })
            .unwrap();
    graph.compile(attention.program).unwrap();
    assert_eq!(graph.enumerated_runs(), 0);
}
