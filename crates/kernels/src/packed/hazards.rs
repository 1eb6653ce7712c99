//! Where a panel of bytes would overflow the 16 bits in which AVX2 adds its products.

use super::format::STEP;

/// The most turns that a panel lists.
const LISTED: usize = STEP / 2 - 1;

/// One cache line of a panel. It starts as zeros. A *turn* is two steps.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Hazards {
    /// Whether two neighbours could overflow with activations of 8 bits.
    has_large_pairs: u8,
    /// More than `LISTED` if some turn is missing.
    count: u8,
    /// The turns in which two pairs could overflow together with activations of 7 bits.
    turns: [[u8; 2]; LISTED],
}

impl Hazards {
    #[inline(always)]
    pub(super) fn of(panel: &[u8]) -> &Self {
        bytemuck::from_bytes(&panel[STEP..2 * STEP])
    }

    pub(super) fn has_large_pairs(&self) -> bool {
        self.has_large_pairs != 0
    }

    /// The turns with large quads, unless they are too many to list.
    #[inline(always)]
    pub(super) fn large_quads(&self) -> Option<impl ExactSizeIterator<Item = usize>> {
        Some(self.turns.get(..self.count.into())?.iter().map(|&it| u16::from_ne_bytes(it).into()))
    }

    pub(super) fn add_column(&mut self, column: &[i8]) {
        let overflows = |input: i32, terms: &[i32]| {
            let (rise, fall) =
                terms.iter().fold((0, 0), |(up, down), &it| (up + it.max(0), down - it.min(0)));
            input * rise.max(fall) > i16::MAX.into()
        };
        for (turn, steps) in column.chunks(8).enumerate() {
            let [a, b, c, d, e, f, g, h] =
                std::array::from_fn(|at| steps.get(at).map_or(0, |&it| i32::from(it)));
            let pairs = [[a, b], [c, d], [e, f], [g, h]];
            self.has_large_pairs |=
                pairs.iter().fold(0, |any, it| any | u8::from(overflows(255, it)));
            let is_large = overflows(127, &[a, b, e, f]) || overflows(127, &[c, d, g, h]);
            if !is_large || self.large_quads().is_none_or(|mut all| all.any(|it| it == turn)) {
                continue;
            }
            match (self.turns.get_mut(usize::from(self.count)), u16::try_from(turn)) {
                (Some(free), Ok(turn)) => {
                    (*free, self.count) = (turn.to_ne_bytes(), self.count + 1)
                }
                _ => self.count = u8::MAX,
            }
        }
    }
}
