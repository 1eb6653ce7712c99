//! Odd and small products on one thread, against the `gemm` crate.
//!
//! `cargo bench -p tilegraph-kernels --bench sweep --features gemm-baseline` prints our speed as a
//! multiple of that crate's, for each family of shapes and each layout, and then the slowest cases.

use std::hint::black_box;
use std::time::Instant;

use kernels::{Gemm, Layout, Result, SimdLevel, View, ViewMut};

const SIZES: [usize; 10] = [1, 2, 3, 7, 16, 31, 97, 257, 1009, 4000];
/// Shapes with more multiplications are left to the other benchmarks.
const MOST_WORK: usize = 20_000_000;
const ROUNDS: usize = 5;
/// The least time of one round's calls.
const BATCH_SECONDS: f64 = 2e-5;

/// How each operand lies: by columns or not, and with how many unused elements after each line.
const LAYOUTS: [(&str, [bool; 2], usize); 5] = [
    ("a·b", [false, false], 0),
    ("a·bᵀ", [false, true], 0),
    ("aᵀ·b", [true, false], 0),
    ("aᵀ·bᵀ", [true, true], 0),
    ("sliced", [false, false], 5),
];

const FAMILIES: [&str; 6] =
    ["under 4096 terms", "one column", "one row", "at most 256 sums", "depth of 1 to 3", "others"];

fn family([m, k, n]: [usize; 3]) -> usize {
    let tests = [m * k * n < 4096, n == 1, m == 1, m * n <= 256, k <= 3];
    tests.iter().position(|&holds| holds).unwrap_or(tests.len())
}

fn layout(rows: usize, columns: usize, by_columns: bool, padding: usize) -> Result<Layout> {
    let strides = if by_columns { [1, rows + padding] } else { [columns + padding, 1] };
    Layout::new(&[rows, columns], &strides.map(|stride| stride as isize))
}

#[expect(unsafe_code, reason = "the baseline takes pointers")]
fn baseline(lhs: &View<'_>, rhs: &View<'_>, out: &mut ViewMut<'_>) {
    let (m, k, n) = (lhs.shape()[0], lhs.shape()[1], rhs.shape()[1]);
    let (left, right, to) = (lhs.strides(), rhs.strides(), out.as_mut_ptr().cast::<f32>());
    // SAFETY: the views are `f32` matrices with these shapes and strides, and `out` is row-major.
    #[rustfmt::skip]
    let () = unsafe {
        gemm::gemm(
            m, n, k,
            to, 1, n as isize, false,
            lhs.as_ptr().cast(), left[1], left[0],
            rhs.as_ptr().cast(), right[1], right[0],
            0.0, 1.0, false, false, false, gemm::Parallelism::None,
        )
    };
}

/// The median seconds of ours and of the baseline, which take turns and must agree.
fn time(lhs: View<'_>, rhs: View<'_>) -> Result<[f64; 2]> {
    let (m, k, n) = (lhs.shape()[0], lhs.shape()[1], rhs.shape()[1]);
    let dense = [lhs.strides()[1] == 1, rhs.strides()[0] == 1];
    let gemm = Gemm::new(SimdLevel::detect()).interleaved(Gemm::gains_by_interleaving(m, n, dense));
    let mut scratch = vec![0; gemm.scratch_bytes(m, k, n)];
    let (mut ours, mut theirs) = (vec![0f32; m * n], vec![0f32; m * n]);
    let mut outs = [ViewMut::new(&mut ours, &[m, n])?, ViewMut::new(&mut theirs, &[m, n])?];
    let mut batch = |side: usize, calls: usize| -> Result<f64> {
        let start = Instant::now();
        for _ in 0..calls {
            match black_box(side) {
                0 => gemm.run(lhs, rhs, outs[0].reborrow(), &mut scratch)?,
                _ => baseline(&lhs, &rhs, &mut outs[1]),
            }
        }
        Ok(start.elapsed().as_secs_f64() / calls as f64)
    };
    let (_, once) = (batch(0, 1)?, batch(1, 1)?.min(batch(0, 1)?));
    let calls = (BATCH_SECONDS / once.max(1e-8)).ceil() as usize;
    let mut times = [[0.0; ROUNDS]; 2];
    for turn in 0..2 * ROUNDS {
        times[turn % 2][turn / 2] = batch(turn % 2, calls)?;
    }
    let agree = ours.iter().zip(&theirs).all(|(x, y)| (x - y).abs() <= 1e-5 * k as f32);
    assert!(agree, "the products of {lhs:?} and {rhs:?} differ");
    Ok(times.map(|mut times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1))
}

fn main() -> Result<()> {
    let hash = |index: u32| index.wrapping_mul(0x9e37_79b9) as i32 as f32 / 2f32.powi(31);
    let values: Vec<f32> = (0..33_000_000).map(hash).collect();
    let (left, right) = values.split_at(values.len() / 2);
    let shapes = SIZES.into_iter().flat_map(|m| SIZES.map(|k| SIZES.map(|n| [m, k, n]))).flatten();
    let mut cases = Vec::new();
    for shape @ [m, k, n] in shapes.filter(|shape| shape.iter().product::<usize>() <= MOST_WORK) {
        for (name, by_columns, padding) in LAYOUTS {
            let lhs = View::strided(left, 0, layout(m, k, by_columns[0], padding)?)?;
            let rhs = View::strided(right, 0, layout(k, n, by_columns[1], padding)?)?;
            let [ours, theirs] = time(lhs, rhs)?;
            cases.push((theirs / ours, shape, name, ours));
        }
    }
    cases.sort_by(|a, b| a.0.total_cmp(&b.0));

    println!(
        "{:18}{:8}{:>7}{:>11}{:>8}{:>8}",
        "shapes", "layout", "cases", "under 0.8", "least", "median"
    );
    for (number, shapes) in FAMILIES.iter().enumerate() {
        for (name, ..) in LAYOUTS {
            let own = cases.iter().filter(|case| family(case.1) == number && case.2 == name);
            let speeds: Vec<f64> = own.map(|case| case.0).collect();
            let (count, slow) = (speeds.len(), speeds.partition_point(|&speed| speed < 0.8));
            let (least, median) = (speeds[0], speeds[count / 2]);
            println!("{shapes:18}{name:8}{count:7}{slow:11}{least:8.2}{median:8.2}");
        }
    }
    let slow = &cases[..cases.partition_point(|case| case.0 < 0.8)];
    println!(
        "\n{} of {} are under 0.8; the median is {:.2}",
        slow.len(),
        cases.len(),
        cases[cases.len() / 2].0
    );
    for (speed, shape, name, ours) in slow {
        println!(
            "{speed:.2} {shape:?} {name} in {:.0} ns ({})",
            ours * 1e9,
            FAMILIES[family(*shape)]
        );
    }
    Ok(())
}
