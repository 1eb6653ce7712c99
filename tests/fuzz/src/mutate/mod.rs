//! Ways to damage a file.

pub(crate) mod protobuf;

/// Sizes and counts at which code tends to go wrong.
#[rustfmt::skip]
const NUMBERS: &[i64] = &[
    0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 65, 127, 256, 1000, 65_536, 1_000_003,
    -1, -1, -2, -3, -4, -1000, (1 << 31) - 1, 1 << 31, -(1 << 31), (1 << 32) - 1, 1 << 32, 1 << 40,
    -(1 << 40), 1 << 47, 1 << 62, i64::MAX - 1, i64::MAX, i64::MIN + 1, i64::MIN,
];

/// The SplitMix64 generator, from its seed.
#[derive(Debug)]
pub struct Random(pub u64);

impl Random {
    /// A number below `bound`, or 0 if there is none.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((z ^ z >> 31) % bound.max(1) as u64) as usize
    }

    pub(crate) fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }

    fn span(&mut self, len: usize) -> std::ops::Range<usize> {
        let (start, longest) = (self.below(len + 1), *self.pick(&[1, 4, 16, 128]));
        start..len.min(start + 1 + self.below(longest))
    }
}

/// Changes, drops, repeats or replaces some bytes, knowing nothing of the format.
pub(crate) fn binary(bytes: &mut Vec<u8>, donor: &[u8], random: &mut Random) {
    let span = random.span(bytes.len());
    let at = span.start;
    match random.below(8) {
        0 | 1 if at < bytes.len() => bytes[at] ^= 1 << random.below(8),
        2 if at < bytes.len() => bytes[at] = random.below(256) as u8,
        3 => drop(bytes.drain(span)),
        4 => drop(bytes.splice(at..at, bytes[span].to_vec())),
        5 => drop(bytes.splice(span, donor[random.span(donor.len())].to_vec())),
        _ => {
            let number = random.pick(NUMBERS).to_le_bytes();
            let number = &number[..*random.pick(&[1, 2, 4, 8])];
            bytes[at..].iter_mut().zip(number).for_each(|(old, new)| *old = *new);
        }
    }
}

/// Mostly replaces one number in a text, which leaves its syntax whole.
pub(crate) fn text(bytes: &mut Vec<u8>, donor: &[u8], random: &mut Random) {
    const ODD: &[&str] = &["1e308", "1e400", "nan", "-inf", "0.5", "18446744073709551615", "", "é"];
    let is_digit = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_digit);
    let starts = (0..bytes.len()).filter(|&at| is_digit(at) && !is_digit(at.wrapping_sub(1)));
    let starts = Vec::from_iter(starts);
    if starts.is_empty() || random.below(5) < 2 {
        return binary(bytes, donor, random);
    }
    let start = *random.pick(&starts);
    let end = (start..).find(|&at| !is_digit(at)).unwrap_or(start);
    let number = match random.below(8) {
        0 => random.pick(ODD).to_string(),
        _ => random.pick(NUMBERS).to_string(),
    };
    bytes.splice(start..end, number.into_bytes());
}
