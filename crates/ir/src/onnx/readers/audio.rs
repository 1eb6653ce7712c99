//! The constant tables of a spectrogram: windows and mel filters.

use std::f64::consts::TAU;

use super::axes::sizes_of;
use super::tables::{check_table, table};
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::{DType, Result, Value, ValueInfo};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("BlackmanWindow", 17, |r| window(r, [0.42, 0.5, 0.08])).without_gradient(),
    Operator::new("HammingWindow", 17, hamming).without_gradient(),
    Operator::new("HannWindow", 17, |r| window(r, [0.5, 0.5, 0.0])).without_gradient(),
    Operator::new("MelWeightMatrix", 17, mel_weights).without_gradient(),
];

fn hamming(r: &mut Reader<'_>) -> Result<Value> {
    let [alpha, beta] = match r.opset() {
        ..29 => [25.0 / 46.0, 21.0 / 46.0],
        _ => [r.number("alpha", 0.54)?, r.number("beta", 0.46)?],
    };
    window(r, [alpha, beta, 0.0])
}

/// `a - b cos(x) + c cos(2x)` over one turn. A symmetric window of one sample is 1, as in NumPy.
fn window(r: &mut Reader<'_>, [a, b, c]: [f64; 3]) -> Result<Value> {
    let len = sizes_of("the size", &[r.int(0)?])?[0];
    let period = if r.flag("periodic", 17, true)? { len } else { len.saturating_sub(1) };
    let info = ValueInfo::new(r.attribute_or("output_datatype", DType::F32)?, [len]);
    table(r, "the window", &info, |sample| {
        let x = TAU * sample as f64 / period as f64;
        if period == 0 { 1.0 } else { a - b * x.cos() + c * (2.0 * x).cos() }
    })
}

/// A column for each band: a triangle that rises from the peak of the band before, and falls to
/// the peak of the next.
fn mel_weights(r: &mut Reader<'_>) -> Result<Value> {
    let numbers = [r.int(0)?, r.int(1)?, r.int(2)?];
    let sizes = sizes_of("the bands, the length and the sample rate", &numbers)?;
    let (bands, len, rate, bins) = (sizes[0], sizes[1], sizes[2], sizes[1] / 2 + 1);
    let (low, high) = (r.float(3)?, r.float(4)?);
    let bin_of = |hertz: f64| ((len + 1) as f64 * hertz / rate as f64).floor();
    require!(
        0.0 <= low && low <= high && bin_of(high) < bins as f64,
        "its edges are {low} and {high} Hz, but must rise from 0 to half the sample rate of {rate}"
    );
    check_table("mel weights", &[bins, bands])?;
    // The mel scale is a multiple of this, and the factor cancels.
    let [low, high] = [low, high].map(|hertz| (hertz / 700.0).ln_1p());
    let step = (high - low) / (bands + 2) as f64;
    let peak = |number: usize| bin_of(700.0 * (low + number as f64 * step).exp_m1());
    let peaks = Vec::from_iter((0..bands + 2).map(peak));
    let info = ValueInfo::new(r.attribute_or("output_datatype", DType::F32)?, [bins, bands]);
    table(r, "mel weights", &info, |at| {
        let (bin, band) = ((at / bands) as f64, at % bands);
        let (peak, foot) =
            (peaks[band + 1], peaks[if bin < peaks[band + 1] { band } else { band + 2 }]);
        if bin == peak { 1.0 } else { (1.0 - ((bin - peak) / (foot - peak)).abs()).max(0.0) }
    })
}
