//! Composing two strided functions without visiting their points.
//!
//! To apply a separated nest to a value, check that the value lies in its span, divide by the
//! outermost step to get that loop's index, and go on with the remainder. A join does the same to
//! a whole nest of values at once. Wherever the comparison or the division would not be affine
//! over the nest, it cuts one loop in two and carries on with each half.
//!
//! ```text
//!   a run over rows of 5        . . x x x   head
//!   is cut into three boxes     x x x x x   body, whatever its length
//!                               x x x x x
//!                               x x . . .   tail
//! ```

use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::{SmallVec, smallvec};

use super::{Axis, Map, Nest, Set};

/// Strides that divide each other give a few parts for each loop. A join with more parts than
/// this has met strides that do not, and is going through them run by run.
const SYMBOLIC_PARTS: u64 = 128;

/// Counts the runs that had to be enumerated because no symbolic form was found.
#[derive(Debug, Default)]
pub(crate) struct Meter(AtomicU64);

impl Meter {
    pub(crate) fn total(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Notes that one operation gave this many parts.
    pub(crate) fn record(&self, parts: u64) {
        if parts > SYMBOLIC_PARTS {
            self.0.fetch_add(parts, Ordering::Relaxed);
        }
    }
}

/// A part of the first function's domain.
#[derive(Debug)]
pub(crate) enum Part {
    /// The second function is defined here, and this is the composition, in no canonical form.
    Inside(Map),
    /// The second function is undefined here.
    Outside(Set),
}

/// Lanes of the work in hand: what is left of the intermediate value, the argument of the first
/// function, and as much of the second function's result as the divisions so far have given.
type Work = Nest<3>;
const REST: usize = 0;
const RESULT: usize = 2;

/// The parts of `second ∘ first`, which partition the domain of `first`.
pub(crate) struct Join<'a> {
    second: &'a Map,
    /// Each with the number of loops of `second` already divided out.
    pending: SmallVec<[(Work, usize); 3]>,
    parts: u64,
    meter: &'a Meter,
}

impl<'a> Join<'a> {
    /// `second` must be sorted and separated in lane 0.
    pub(crate) fn new(first: &Map, second: &'a Map, meter: &'a Meter) -> Self {
        debug_assert!(second.first_collision().is_none());
        let mut work = first.lanes(|[from, to]| [to, from, 0]).sorted_by(REST);
        work.base[REST] -= second.base[0];
        work.base[RESULT] = second.base[1];
        Self { second, pending: smallvec![(work, 0)], parts: 0, meter }
    }

    /// Only the parts on which the composition is defined.
    pub(crate) fn inside(self) -> impl Iterator<Item = Map> + 'a {
        self.filter_map(|part| match part {
            Part::Inside(map) => Some(map),
            Part::Outside(_) => None,
        })
    }

    /// Keeps the iterations of `axis` before `at`, and leaves the others for later.
    fn cut(&mut self, work: &mut Work, level: usize, axis: usize, at: i64) {
        let count = work.axes[axis].count;
        if at < count {
            self.pending.push((work.slice(axis, at, count), level));
            *work = work.slice(axis, 0, at);
        }
    }

    /// One cut towards work that lies wholly inside or wholly outside `0..=last`.
    fn cut_to_span(&mut self, work: &mut Work, level: usize, last: i64) {
        let (low, high) = work.bounds(REST);
        let (axis, step) = longest_step(work, |step| step);
        let first_end = high - (work.axes[axis].count - 1) * step;
        let boundary = if low < 0 { 0 } else { last + 1 };
        self.cut(work, level, axis, steps_below(boundary, first_end, step).max(1));
    }

    /// One cut towards work whose remainders by `radix`, which reach `high`, never carry.
    fn cut_at_carry(&mut self, work: &mut Work, level: usize, radix: i64, high: i64) {
        let (axis, step) = longest_step(work, |step| step % radix);
        let count = work.axes[axis].count;
        let clear = steps_below(radix, high - (count - 1) * step, step);
        let period = radix / gcd(step, radix);
        let unaligned_head = radix % step == 0 && 0 < clear && clear < period;
        if count <= period || unaligned_head {
            return self.cut(work, level, axis, clear.max(1));
        }
        // Whole periods add a multiple of the radix, so a loop over them leaves remainders alone.
        self.cut(work, level, axis, count - count % period);
        work.axes[axis].count = period;
        if count / period > 1 {
            let step = work.axes[axis].step.map(|step| step * period);
            work.axes.push(Axis { count: count / period, step });
        }
    }
}

impl Iterator for Join<'_> {
    type Item = Part;

    fn next(&mut self) -> Option<Part> {
        let (mut work, mut level) = self.pending.pop()?;
        self.parts += 1;
        loop {
            let loops = &self.second.axes[level..];
            let last: i64 = loops.iter().map(|axis| (axis.count - 1) * axis.step[0]).sum();
            let (low, high) = work.bounds(REST);
            if high < 0 || low > last {
                return Some(Part::Outside(work.lanes(|[_, from, _]| [from])));
            }
            if low < 0 || high > last {
                self.cut_to_span(&mut work, level, last);
                continue;
            }
            let Some(&Axis { step: [radix, stride], .. }) = loops.first() else {
                return Some(Part::Inside(work.lanes(|[_, from, to]| [from, to])));
            };
            let carries = work.axes.iter().map(|axis| (axis.count - 1) * (axis.step[REST] % radix));
            let high = low % radix + carries.sum::<i64>();
            if high >= radix {
                self.cut_at_carry(&mut work, level, radix, high);
                continue;
            }
            for lanes in work.axes.iter_mut().map(|axis| &mut axis.step).chain([&mut work.base]) {
                lanes[RESULT] += lanes[REST] / radix * stride;
                lanes[REST] %= radix;
            }
            level += 1;
        }
    }
}

impl Drop for Join<'_> {
    fn drop(&mut self) {
        self.meter.record(self.parts);
    }
}

/// `second ∘ first`, if `first` ascends and the join needs no cut. Most views are such, and this
/// spares them a [`Join`]'s list of pending parts.
pub(crate) fn compose_uncut(first: &Map, second: &Map) -> Option<Map> {
    const LOOPS: usize = 6;
    if first.axes.len() > LOOPS || first.axes.iter().any(|axis| axis.step[1] < 0) {
        return None;
    }
    let (mut result, mut rests) = (first.clone(), [0; LOOPS]);
    let mut low = first.base[1] - second.base[0];
    for (axis, rest) in result.axes.iter_mut().zip(&mut rests) {
        *rest = std::mem::take(&mut axis.step[1]);
    }
    result.base[1] = second.base[1];
    for &Axis { count, step: [radix, stride] } in &second.axes {
        let (index, mut high) = (low.div_euclid(radix), 0);
        let mut last_index = index;
        (low, result.base[1]) = (low - index * radix, result.base[1] + index.checked_mul(stride)?);
        for (axis, rest) in result.axes.iter_mut().zip(&mut rests).filter(|it| *it.1 > 0) {
            let step = if radix == 1 { *rest } else { *rest / radix };
            (axis.step[1], *rest) =
                (axis.step[1] + step.checked_mul(stride)?, *rest - step * radix);
            (last_index, high) =
                (last_index + (axis.count - 1) * step, high + (axis.count - 1) * *rest);
        }
        if index < 0 || last_index >= count || low + high >= radix {
            return None;
        }
    }
    (low == 0 && rests == [0; LOOPS]).then_some(result)
}

/// Whether two canonical sets, the second of them separated, share a member.
pub(crate) fn intersects(a: &Set, b: &Set, meter: &Meter) -> bool {
    let ((a_low, a_high), (b_low, b_high)) = (a.bounds(0), b.bounds(0));
    a_low <= b_high
        && b_low <= a_high
        && Join::new(&a.identity(), &b.identity(), meter).inside().next().is_some()
}

fn longest_step(work: &Work, measure: impl Fn(i64) -> i64) -> (usize, i64) {
    let steps = work.axes.iter().map(|axis| measure(axis.step[REST])).enumerate();
    steps.max_by_key(|&(_, step)| step).expect("only work with a loop can need a cut")
}

/// How many of `start`, `start + step`, … are below `limit`.
fn steps_below(limit: i64, start: i64, step: i64) -> i64 {
    if start < limit { (limit - 1 - start) / step + 1 } else { 0 }
}

pub(crate) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
