//! The loops that apply one function to one block, and the macro that makes them from a formula.

use std::marker::PhantomData;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::program::CACHE_LINE;
use crate::math::Lanes;
use crate::{Bool, DType, Element, SimdLevel};

/// The most arguments that a step has.
pub(super) const MAX_ARITY: usize = 3;

/// How far ahead streams are fetched, in bytes: about one block.
const PREFETCH_DISTANCE: usize = 2048;

/// Where one step reads and writes. Each pointer starts a run of `len` elements.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub args: [*const u8; MAX_ARITY],
    pub out: *mut u8,
    pub len: usize,
    /// Runs of `f32` whose sequel a later block will need. A vector loop prefetches it as it goes,
    /// so that memory is busy while the step computes.
    pub streams: &'a [*mut u8],
}

/// A loop over a block.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    /// # Safety
    /// The runs must be valid and of the types that the kernel was chosen for. The output either
    /// is an argument's own run or overlaps none.
    pub run: unsafe fn(SimdLevel, &Block),
    pub result: DType,
    /// Whether it attends to [`Block::streams`].
    pub prefetches: bool,
}

/// A type that formulas compute in, and the element that stores it.
pub(super) trait Lane: Copy {
    type Stored: Element;
    fn load(stored: Self::Stored) -> Self;
    fn store(self) -> Self::Stored;
}

impl<T: Element> Lane for T {
    type Stored = T;
    #[inline(always)]
    fn load(stored: T) -> T {
        stored
    }
    #[inline(always)]
    fn store(self) -> T {
        self
    }
}

impl Lane for bool {
    type Stored = Bool;
    #[inline(always)]
    fn load(stored: Bool) -> bool {
        stored.get()
    }
    #[inline(always)]
    fn store(self) -> Bool {
        self.into()
    }
}

/// A function of `N` numbers of type `T`, whose loop the compiler vectorises where it can.
pub(super) trait Formula<T, const N: usize> {
    fn apply(args: [T; N]) -> impl Lane;
}

/// A function of `N` vectors of `f32`.
pub(super) trait VectorFormula<const N: usize> {
    fn apply<I: Isa>(args: [Lanes<I>; N]) -> Lanes<I>;
}

impl Kernel {
    /// A loop that does not prefetch.
    pub(super) fn new(run: unsafe fn(SimdLevel, &Block), result: DType) -> Self {
        Self { run, result, prefetches: false }
    }

    /// The loop of `F`, compiled once for every level.
    pub(super) fn plain<F: Formula<T, N>, T: Lane, const N: usize>() -> Self {
        // SAFETY: the contract of `Kernel::run` is that of `each`.
        let run = |_, block: &Block| unsafe { each(block, F::apply) };
        Self::new(run, result_of(F::apply))
    }

    /// The loop of `F`, compiled for each level.
    pub(super) fn levelled<F: Formula<T, N>, T: Lane, const N: usize>() -> Self {
        struct Loop<'a, F, T, const N: usize>(&'a Block<'a>, PhantomData<(F, T)>);
        impl<F: Formula<T, N>, T: Lane, const N: usize> SimdOp for Loop<'_, F, T, N> {
            type Output = ();
            #[inline(always)]
            fn eval<I: Isa>(self, _: I) {
                // SAFETY: only `Kernel::run` makes a `Loop`, and its contract is that of `each`.
                unsafe { each(self.0, F::apply) }
            }
        }
        let run = |level: SimdLevel, block: &Block| {
            level.dispatch(Loop::<F, T, N>(block, PhantomData));
        };
        Self::new(run, result_of(F::apply))
    }

    /// The loop of `F` over vector registers.
    pub(super) fn vector<F: VectorFormula<N>, const N: usize>() -> Self {
        let run = |level: SimdLevel, block: &Block| {
            level.dispatch(VectorLoop::<F, N>(block, PhantomData));
        };
        Self { run, result: DType::F32, prefetches: true }
    }
}

fn result_of<A, R: Lane>(_: impl Fn(A) -> R) -> DType {
    R::Stored::DTYPE
}

/// # Safety
/// As for [`Kernel::run`], with `N` arguments of type `T` and a result of type `R`.
#[inline(always)]
unsafe fn each<T: Lane, R: Lane, const N: usize>(block: &Block, f: impl Fn([T; N]) -> R) {
    let Block { args, out, len, .. } = *block;
    for i in 0..len {
        // SAFETY: `i` is inside each run, and no reference to any of them exists.
        unsafe {
            let values = std::array::from_fn(|k| T::load(*args[k].cast::<T::Stored>().add(i)));
            out.cast::<R::Stored>().add(i).write(f(values).store());
        }
    }
}

struct VectorLoop<'a, F, const N: usize>(&'a Block<'a>, PhantomData<F>);

impl<F: VectorFormula<N>, const N: usize> SimdOp for VectorLoop<'_, F, N> {
    type Output = ();

    /// The tail is one more turn of the same loop, so it gets the same bits.
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Block { args, out, len, streams } = *self.0;
        let mut at = 0;
        while at < len {
            for stream in streams {
                let ahead = stream.wrapping_add(at * size_of::<f32>() + PREFETCH_DISTANCE);
                for line in 0..Lanes::<I>::LEN * size_of::<f32>() / CACHE_LINE {
                    isa.f32().prefetch(ahead.wrapping_add(line * CACHE_LINE).cast());
                }
            }
            let mut values = [Lanes::splat(isa, 0.0); N];
            // SAFETY: only `Kernel::run` makes this loop, so each run has `len - at` more `f32`s.
            unsafe {
                for k in 0..N {
                    values[k] = Lanes::load(isa, args[k].cast::<f32>().add(at), len - at);
                }
                F::apply(values).store(out.cast::<f32>().add(at), len - at);
            }
            at += Lanes::<I>::LEN;
        }
    }
}

/// The kernel of a formula over arguments of one type, which the formula knows as `T`.
macro_rules! kernel {
    (vector, ($($arg:ident),*), $body:expr) => {{
        const N: usize = [$(stringify!($arg)),*].len();
        struct Op;
        impl $crate::map::kernel::VectorFormula<N> for Op {
            #[inline(always)]
            fn apply<I: rten_simd::Isa>(
                [$($arg),*]: [$crate::math::Lanes<I>; N],
            ) -> $crate::math::Lanes<I> {
                $body
            }
        }
        $crate::map::kernel::Kernel::vector::<Op, N>()
    }};
    ($make:ident $rust:ty, ($($arg:ident),*), $body:expr) => {{
        const N: usize = [$(stringify!($arg)),*].len();
        type T = $rust;
        struct Op;
        impl $crate::map::kernel::Formula<T, N> for Op {
            #[inline(always)]
            fn apply([$($arg),*]: [T; N]) -> impl $crate::map::kernel::Lane {
                $body
            }
        }
        $crate::map::kernel::Kernel::$make::<Op, T, N>()
    }};
}

pub(super) use kernel;
