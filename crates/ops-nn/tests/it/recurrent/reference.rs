//! Recurrent layers as plain loops over `f64`.

use ops_nn::{Cell, Direction, GateActivation, Recurrent};

/// `x`, the input and recurrent weights, the bias, the two initial states and the peepholes. One that
/// the layer lacks is zeros.
pub(super) type Operands = [Vec<f64>; 7];

pub(super) struct Reference {
    pub(super) layer: Recurrent,
    pub(super) steps: usize,
    pub(super) width: usize,
    pub(super) hidden: usize,
    pub(super) lengths: Vec<usize>,
}

impl Reference {
    pub(super) fn shapes(&self) -> [Vec<usize>; 7] {
        let (directions, rows) =
            (self.layer.direction.count(), self.layer.cell.gates() * self.hidden);
        let state = vec![directions, self.lengths.len(), self.hidden];
        [
            vec![self.steps, self.lengths.len(), self.width],
            vec![directions, rows, self.width],
            vec![directions, rows, self.hidden],
            vec![directions, 2 * rows],
            state.clone(),
            state,
            vec![directions, 3 * self.hidden],
        ]
    }

    /// The output, and the last hidden and cell states.
    pub(super) fn compute(&self, operands: &Operands) -> [Vec<f64>; 3] {
        let (batch, size, directions) =
            (self.lengths.len(), self.hidden, self.layer.direction.count());
        let mut output = vec![0.0; self.steps * batch * directions * size];
        let (mut hidden, mut cell) = (operands[4].clone(), operands[5].clone());
        for direction in 0..directions {
            let is_reverse = direction == 1 || self.layer.direction == Direction::Reverse;
            for (entry, &length) in self.lengths.iter().enumerate() {
                let at = (direction * batch + entry) * size;
                let (h, c) = (&mut hidden[at..][..size], &mut cell[at..][..size]);
                for step in (0..length).map(|n| if is_reverse { length - 1 - n } else { n }) {
                    let x = &operands[0][(step * batch + entry) * self.width..][..self.width];
                    self.step(operands, direction, x, h, c);
                    let at = ((step * batch + entry) * directions + direction) * size;
                    output[at..][..size].copy_from_slice(h);
                }
            }
        }
        [output, hidden, cell]
    }

    fn step(&self, operands: &Operands, direction: usize, x: &[f64], h: &mut [f64], c: &mut [f64]) {
        let (layer, size, rows) = (&self.layer, self.hidden, self.layer.cell.gates() * self.hidden);
        let count = layer.cell.default_activations().len();
        let function =
            |index| layer.activations[(direction * count + index) % layer.activations.len()];
        let bound = layer.clip.unwrap_or(f64::INFINITY);
        let gate = |index, sum: f64| apply(function(index), sum.clamp(-bound, bound));
        // Side 0 is the input's product and side 1 the recurrent one.
        let product = |side: usize, row: usize, vector: &[f64]| {
            let weights = &operands[1 + side][(direction * rows + row) * vector.len()..];
            let bias = operands[3][(2 * direction + side) * rows + row];
            bias + weights.iter().zip(vector).map(|(w, v)| w * v).sum::<f64>()
        };
        let old = h.to_vec();
        let sum =
            |gate: usize, j| product(0, gate * size + j, x) + product(1, gate * size + j, &old);
        match layer.cell {
            Cell::Lstm => {
                for j in 0..size {
                    let peephole = |gate: usize| operands[6][(3 * direction + gate) * size + j];
                    let input = gate(0, sum(0, j) + peephole(0) * c[j]);
                    let forget = gate(0, sum(2, j) + peephole(2) * c[j]);
                    let forget = if layer.coupled_gates { 1.0 - input } else { forget };
                    c[j] = forget * c[j] + input * gate(1, sum(3, j));
                    h[j] = gate(0, sum(1, j) + peephole(1) * c[j]) * apply(function(2), c[j]);
                }
            }
            Cell::Gru => {
                let reset = Vec::from_iter((0..size).map(|j| gate(0, sum(1, j))));
                let reset_old = Vec::from_iter(reset.iter().zip(&old).map(|(r, h)| r * h));
                for j in 0..size {
                    let recurrent = match layer.reset_after {
                        true => reset[j] * product(1, 2 * size + j, &old),
                        false => product(1, 2 * size + j, &reset_old),
                    };
                    let candidate = gate(1, product(0, 2 * size + j, x) + recurrent);
                    h[j] = candidate + gate(0, sum(0, j)) * (old[j] - candidate);
                }
            }
            _ => (0..size).for_each(|j| h[j] = gate(0, sum(0, j))),
        }
    }
}

fn apply(function: GateActivation, x: f64) -> f64 {
    let above = |edge: f64, otherwise: f64| if x > edge { x } else { otherwise };
    match function {
        GateActivation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        GateActivation::Tanh => x.tanh(),
        GateActivation::Relu => above(0.0, 0.0),
        GateActivation::Softplus => x.exp().ln_1p(),
        GateActivation::Softsign => x / (1.0 + x.abs()),
        GateActivation::LeakyRelu { alpha } => above(0.0, alpha * x),
        GateActivation::ThresholdedRelu { alpha } => above(alpha, 0.0),
        GateActivation::Elu { alpha } => above(0.0, alpha * x.exp_m1()),
        GateActivation::Affine { alpha, beta } => alpha * x + beta,
        GateActivation::ScaledTanh { alpha, beta } => alpha * (beta * x).tanh(),
        GateActivation::HardSigmoid { alpha, beta } => (alpha * x + beta).clamp(0.0, 1.0),
        other => unreachable!("{other:?} has no reference"),
    }
}
