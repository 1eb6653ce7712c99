//! The same job in f64, by plain loops.

use super::inputs::Inputs;
use crate::data::multiply;
use crate::packed_attention::HEAD_SIZE;

/// The lengths of the vectors that [`attention`] holds at once.
pub(super) fn lengths(inputs: &Inputs) -> [usize; 4] {
    let longest = inputs.longest().min(inputs.tokens.shape()[0]);
    let one_sequence = longest * (4 * inputs.heads() * HEAD_SIZE + inputs.features());
    [3 * inputs.tokens.len(), inputs.qkv_weights.len(), inputs.out_weights.len(), one_sequence]
}

/// The sequences must be in range. Where two overlap, the later wins.
pub(super) fn attention(inputs: &Inputs) -> Vec<f64> {
    let (features, hidden) = (inputs.features(), inputs.heads() * HEAD_SIZE);
    let (tokens, qkv_weights, out_weights) =
        (inputs.tokens.to_f64(), inputs.qkv_weights.to_f64(), inputs.out_weights.to_f64());
    let mut output = vec![0.0; tokens.len()];
    for (&offset, &length) in
        inputs.offsets.iter().zip(&inputs.lengths).filter(|(_, length)| **length > 0)
    {
        let span = offset as usize * features..(offset as usize + length as usize) * features;
        let qkv = multiply(&tokens[span.clone()], &qkv_weights, features, 3 * hidden);
        let mut z = vec![0.0; length as usize * hidden];
        for head in 0..inputs.heads() {
            let part = |part: usize| {
                qkv.chunks(3 * hidden)
                    .map(move |row| &row[(3 * head + part) * HEAD_SIZE..][..HEAD_SIZE])
            };
            // (Q·Kᵀ)ᵀ·V is K·(Qᵀ·V), which is cheaper, and shares no step with the program.
            let q_t: Vec<f64> = (0..HEAD_SIZE).flat_map(|i| part(0).map(move |q| q[i])).collect();
            let mixed =
                multiply(&q_t, &part(2).collect::<Vec<_>>().concat(), length as usize, HEAD_SIZE);
            for (k, z) in part(1).zip(z.chunks_mut(hidden)) {
                z[head * HEAD_SIZE..][..HEAD_SIZE]
                    .copy_from_slice(&multiply(k, &mixed, HEAD_SIZE, HEAD_SIZE));
            }
        }
        output[span].copy_from_slice(&multiply(&z, &out_weights, hidden, features));
    }
    output
}
