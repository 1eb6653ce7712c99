//! What each operation does to one dense row.

use bytemuck::Zeroable;

use super::RowFn;
use crate::nn::arithmetic::{Arithmetic, Real, for_vectors};

/// What sums up a row or a part of one:
///
/// | operation | sums |
/// |---|---|
/// | softmax, cross-entropy | the maximum, the sum of `exp(x - maximum)`, the class's element |
/// | norm | the length, the mean, the sum of squared deviations |
/// | the other gradients | the length, the sum of the gradient, its product with the row |
pub(super) type Sums = [f64; RowFn::SUMS];

pub(super) struct Row<'a, S> {
    /// All of one length, or empty where absent.
    pub(super) inputs: [&'a [S]; 3],
    pub(super) values: [f64; 2],
    pub(super) first_column: usize,
    /// The next row. Passes over this one are in cache, so they leave memory free to prefetch it.
    pub(super) next_inputs: [*const S; 2],
    pub(super) next_output: *const S,
    /// Whether the output may be written past the caches. Whoever sets this fences afterwards.
    pub(super) streams: bool,
}

impl<S> Row<'_, S> {
    /// Where the class lies in this part of the row.
    #[inline(always)]
    fn class(&self) -> Option<usize> {
        let class = usize::try_from(self.values[0] as i64).ok()?;
        class.checked_sub(self.first_column).filter(|&at| at < self.inputs[0].len())
    }
}

/// The sums of two parts together.
pub(super) fn merge(op: RowFn, left: Sums, right: Sums) -> Sums {
    match op {
        RowFn::Softmax | RowFn::LogSoftmax | RowFn::CrossEntropy | RowFn::CrossEntropyGrad => {
            let maximum = left[0].max(right[0]);
            let share = |part: Sums| part[1] * libm::exp(part[0] - shift_for(maximum));
            [maximum, share(left) + share(right), left[2] + right[2]]
        }
        RowFn::Norm { .. } => {
            let (len, gap) = (left[0] + right[0], right[1] - left[1]);
            let weight = right[0] / len.max(1.0);
            [len, left[1] + gap * weight, left[2] + right[2] + gap * gap * left[0] * weight]
        }
        _ => std::array::from_fn(|i| left[i] + right[i]),
    }
}

/// What to subtract before taking exponentials. A part that is all minus infinity must sum to 0.
#[inline(always)]
fn shift_for(maximum: f64) -> f64 {
    if maximum == f64::NEG_INFINITY { 0.0 } else { maximum }
}

/// Writes `output`, and returns the row's sums, which may be `known` already, and its results.
#[inline(always)]
pub(super) fn compute<A: Arithmetic>(
    a: A,
    op: RowFn,
    row: &Row<A::Scalar>,
    known: Option<Sums>,
    output: Option<&mut [A::Scalar]>,
) -> (Sums, [f64; 2]) {
    match op {
        RowFn::Softmax | RowFn::CrossEntropyGrad => {
            (softmax(a, op == RowFn::CrossEntropyGrad, row, known, output), [0.0; 2])
        }
        RowFn::LogSoftmax | RowFn::CrossEntropy => log_softmax(a, row, known, output),
        RowFn::SoftmaxGrad | RowFn::LogSoftmaxGrad => {
            (softmax_grad(a, op == RowFn::LogSoftmaxGrad, row, known, output), [0.0; 2])
        }
        RowFn::Norm { centred, unbiased, epsilon } => {
            let sums @ [len, mean, squares] = match known {
                Some(sums) => sums,
                None => moments(a, centred, row),
            };
            let inv_std_dev = (squares / (len - f64::from(unbiased)) + epsilon).sqrt().recip();
            if let Some(y) = output {
                normalise(a, row, mean, inv_std_dev, y);
            }
            (sums, [mean, inv_std_dev])
        }
        RowFn::NormGrad { centred, unbiased } => {
            (norm_grad(a, centred, unbiased, row, known, output), [0.0; 2])
        }
    }
}

/// The sums of a softmax. It leaves the exponentials in `output`.
#[inline(always)]
fn exponentiate<A: Arithmetic>(
    a: A,
    row: &Row<A::Scalar>,
    known: Option<Sums>,
    mut output: Option<&mut [A::Scalar]>,
) -> Sums {
    let x = row.inputs[0];
    let maximum = match known {
        Some(sums) if output.is_none() => return sums,
        Some(sums) => sums[0],
        None => {
            let mut maximum = a.splat(f64::NEG_INFINITY);
            for_vectors!(A, x.len(), |at| {
                maximum = a.raise(maximum, a.keep(a.load(&x[at.clone()]), at.len(), f64::NAN));
            });
            a.greatest(maximum)
        }
    };
    let (shift, mut sum) = (a.splat(shift_for(maximum)), a.splat(0.0));
    for_vectors!(A, x.len(), |at| {
        a.prefetch(row.next_inputs[0].wrapping_add(at.start));
        a.prefetch(row.next_output.wrapping_add(at.start));
        let power = a.exp_of_gap(a.load(&x[at.clone()]) - shift);
        sum = sum + a.keep(power, at.len(), 0.0);
        if let Some(y) = &mut output {
            a.store(power, &mut y[at]);
        }
    });
    known.unwrap_or([maximum, a.sum(sum), row.class().map_or(0.0, |at| x[at].into())])
}

/// The softmax, or for a loss its distance from the class, times the loss's gradient.
#[inline(always)]
fn softmax<A: Arithmetic>(
    a: A,
    for_loss: bool,
    row: &Row<A::Scalar>,
    known: Option<Sums>,
    mut output: Option<&mut [A::Scalar]>,
) -> Sums {
    let sums @ [_, sum, _] = exponentiate(a, row, known, output.as_deref_mut());
    let Some(y) = output else { return sums };
    let [class, weight] = if for_loss { row.values } else { [0.0, 1.0] };
    if class < 0.0 {
        y.fill(A::Scalar::zeroed());
        return sums;
    }
    let hit = row.class().filter(|_| for_loss).map(|at| (at, y[at].into()));
    let factor = a.splat(weight / sum);
    for_vectors!(A, y.len(), |at| {
        a.store(a.load(&y[at.clone()]) * factor, &mut y[at]);
    });
    if let Some((at, power)) = hit {
        y[at] = A::Scalar::from_f64(weight * (power / sum - 1.0));
    }
    sums
}

/// The log-softmax, and as the first result the loss.
#[inline(always)]
fn log_softmax<A: Arithmetic>(
    a: A,
    row: &Row<A::Scalar>,
    known: Option<Sums>,
    output: Option<&mut [A::Scalar]>,
) -> (Sums, [f64; 2]) {
    let sums @ [maximum, sum, picked] = exponentiate(a, row, known, None);
    let log_sum = libm::log(sum);
    if let Some(y) = output {
        // A large maximum would absorb the logarithm if the two were added first.
        let (x, maximum, log_sum) = (row.inputs[0], a.splat(maximum), a.splat(log_sum));
        for_vectors!(A, y.len(), |at| {
            a.store(a.load(&x[at.clone()]) - maximum - log_sum, &mut y[at]);
        });
    }
    (sums, [if row.values[0] < 0.0 { 0.0 } else { log_sum - (picked - maximum) }, 0.0])
}

#[inline(always)]
fn softmax_grad<A: Arithmetic>(
    a: A,
    of_log: bool,
    row: &Row<A::Scalar>,
    known: Option<Sums>,
    output: Option<&mut [A::Scalar]>,
) -> Sums {
    let [y, grad, _] = row.inputs;
    let mut sum = a.splat(0.0);
    if known.is_none() {
        for_vectors!(A, y.len(), |at| {
            let grad = a.load(&grad[at.clone()]);
            sum = if of_log { sum + grad } else { a.mul_add(grad, a.load(&y[at]), sum) };
        });
    }
    let sums = known.unwrap_or([y.len() as f64, a.sum(sum), 0.0]);
    if let Some(output) = output {
        let sum = a.splat(sums[1]);
        for_vectors!(A, output.len(), |at| {
            a.prefetch(row.next_inputs[0].wrapping_add(at.start));
            a.prefetch(row.next_inputs[1].wrapping_add(at.start));
            let (y, grad) = (a.load(&y[at.clone()]), a.load(&grad[at.clone()]));
            a.store(if of_log { grad - a.exp(y) * sum } else { y * (grad - sum) }, &mut output[at]);
        });
    }
    sums
}

/// Two passes, of which the second also corrects the rounding of the first.
#[inline(always)]
fn moments<A: Arithmetic>(a: A, centred: bool, row: &Row<A::Scalar>) -> Sums {
    let (x, len) = (row.inputs[0], row.inputs[0].len() as f64);
    let mut sum = a.splat(0.0);
    if centred {
        for_vectors!(A, x.len(), |at| {
            sum = sum + a.load(&x[at]);
        });
    }
    let guess: f64 = A::Scalar::from_f64(a.sum(sum) / len.max(1.0)).into();
    let (centre, mut sum, mut squares) = (a.splat(guess), a.splat(0.0), a.splat(0.0));
    for_vectors!(A, x.len(), |at| {
        a.prefetch(row.next_inputs[0].wrapping_add(at.start));
        let deviation = a.keep(a.load(&x[at.clone()]) - centre, at.len(), 0.0);
        sum = sum + deviation;
        squares = a.mul_add(deviation, deviation, squares);
    });
    let error = if centred { a.sum(sum) / len.max(1.0) } else { 0.0 };
    [len, guess + error, (a.sum(squares) - error * error * len).abs()]
}

#[inline(always)]
fn normalise<A: Arithmetic>(
    a: A,
    row: &Row<A::Scalar>,
    mean: f64,
    inv_std_dev: f64,
    y: &mut [A::Scalar],
) {
    let ([x, scale, bias], mean, inv_std_dev) = (row.inputs, a.splat(mean), a.splat(inv_std_dev));
    for_vectors!(A, y.len(), |at| {
        let whitened = (a.load(&x[at.clone()]) - mean) * inv_std_dev;
        let scale = load_or(a, scale.get(at.clone()), 1.0);
        let result = a.mul_add(whitened, scale, load_or(a, bias.get(at.clone()), -0.0));
        if row.streams {
            // SAFETY: this is the last use of these elements before the fence.
            unsafe { a.stream(result, &mut y[at]) };
        } else {
            a.prefetch(row.next_output.wrapping_add(at.start));
            a.store(result, &mut y[at]);
        }
    });
}

#[inline(always)]
fn norm_grad<A: Arithmetic>(
    a: A,
    centred: bool,
    unbiased: bool,
    row: &Row<A::Scalar>,
    known: Option<Sums>,
    output: Option<&mut [A::Scalar]>,
) -> Sums {
    let [x, grad, scale] = row.inputs;
    let (mean, inv_std_dev) = (a.splat(row.values[0]), a.splat(row.values[1]));
    let (mut sum, mut product) = (a.splat(0.0), a.splat(0.0));
    if known.is_none() {
        for_vectors!(A, x.len(), |at| {
            a.prefetch(row.next_output.wrapping_add(at.start));
            let whitened = a.keep((a.load(&x[at.clone()]) - mean) * inv_std_dev, at.len(), 0.0);
            let grad = a.load(&grad[at.clone()]) * load_or(a, scale.get(at), 1.0);
            sum = sum + grad;
            product = a.mul_add(grad, whitened, product);
        });
    }
    let sums @ [len, sum, product] = known.unwrap_or([x.len() as f64, a.sum(sum), a.sum(product)]);
    if let Some(output) = output {
        let level = a.splat(if centred { sum / len } else { 0.0 });
        let slope = a.splat(-product / (len - f64::from(unbiased)));
        for_vectors!(A, output.len(), |at| {
            a.prefetch(row.next_inputs[0].wrapping_add(at.start));
            a.prefetch(row.next_inputs[1].wrapping_add(at.start));
            let whitened = (a.load(&x[at.clone()]) - mean) * inv_std_dev;
            let grad = a.load(&grad[at.clone()]) * load_or(a, scale.get(at.clone()), 1.0);
            a.store(a.mul_add(whitened, slope, grad - level) * inv_std_dev, &mut output[at]);
        });
    }
    sums
}

#[inline(always)]
fn load_or<A: Arithmetic>(a: A, values: Option<&[A::Scalar]>, absent: f64) -> A::Vector {
    match values {
        Some(values) => a.load(values),
        None => a.splat(absent),
    }
}
