//! Random numbers that depend only on a seed and a position.

/// SplitMix64's step: a one-to-one scramble of the bits.
pub(crate) fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let x = (x ^ x >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let x = (x ^ x >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ x >> 31
}

/// A number from 0 up to 1.
pub(crate) fn unit(seed: u64, position: u64) -> f64 {
    (mix(mix(seed) ^ position) >> 11) as f64 / (1u64 << 53) as f64
}
