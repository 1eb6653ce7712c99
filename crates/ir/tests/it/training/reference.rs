//! A classifier of one token, both as a graph and as plain arithmetic.

use ir::{Array, Builder, DType, Graph, Result, Trainer, UnaryOp};

pub(super) const TOKENS: usize = 7;
const WIDTH: usize = 3;
pub(super) const NAMES: [&str; 3] = ["table", "matrix", "bias"];

/// Seeded numbers from -1 to 1.
pub(super) fn numbers(seed: usize, count: usize) -> Vec<f64> {
    (0..count).map(|i| ((i * i + 3 * i + 17 * seed + 1) as f64 * 0.73).sin()).collect()
}

pub(super) fn array(dtype: DType, shape: &[usize], values: &[f64]) -> Array {
    Array::from_vec(shape, values.to_vec()).unwrap().convert(dtype).unwrap()
}

pub(super) fn integers(values: &[i64]) -> Array {
    Array::from_vec(&[values.len()], values.to_vec()).unwrap()
}

/// `tanh(table[token]) @ matrix^T + bias`. If it is tied, the table serves as the matrix too.
#[derive(Clone)]
pub(super) struct Model {
    pub(super) tied: bool,
    pub(super) weights: [Vec<f64>; 3],
}

impl Model {
    pub(super) fn new(tied: bool) -> Self {
        let weights = [numbers(1, TOKENS * WIDTH), numbers(2, TOKENS * WIDTH), numbers(3, TOKENS)];
        Self { tied, weights }
    }

    pub(super) fn graph(&self, dtype: DType, rows: usize) -> Result<Graph> {
        let mut b = Builder::new();
        let tokens = b.input("tokens", DType::I64, [rows])?;
        let table = b.weight("table", array(dtype, &[TOKENS, WIDTH], &self.weights[0]))?;
        let matrix = b.weight("matrix", array(dtype, &[TOKENS, WIDTH], &self.weights[1]))?;
        let bias = b.weight("bias", array(dtype, &[TOKENS], &self.weights[2]))?;
        let looked_up = b.gather(table, tokens, 0)?;
        let hidden = b.unary(UnaryOp::Tanh, looked_up)?;
        let transposed = b.transpose(if self.tied { table } else { matrix })?;
        let product = b.matmul(hidden, transposed)?;
        let logits = b.add(product, bias)?;
        b.output("logits", logits)?;
        b.finish()
    }

    pub(super) fn logits(&self, token: i64) -> Vec<f64> {
        let row = &self.weights[0][token.rem_euclid(TOKENS as i64) as usize * WIDTH..][..WIDTH];
        let columns = self.weights[usize::from(!self.tied)].chunks(WIDTH);
        let dot = |column: &[f64]| row.iter().zip(column).map(|(x, w)| x.tanh() * w).sum::<f64>();
        columns.zip(&self.weights[2]).map(|(column, bias)| dot(column) + bias).collect()
    }

    pub(super) fn cross_entropy(&self, (tokens, labels): Samples<'_>) -> f64 {
        let term = |(&token, &label): (&i64, &i64)| {
            let logits = self.logits(token);
            logits.iter().map(|x| x.exp()).sum::<f64>().ln() - logits[label as usize]
        };
        let terms = Vec::from_iter(tokens.iter().zip(labels).filter(|it| *it.1 != -100).map(term));
        terms.iter().sum::<f64>() / terms.len() as f64
    }

    /// By central differences.
    pub(super) fn gradients(&self, loss: impl Fn(&Self) -> f64) -> [Vec<f64>; 3] {
        const STEP: f64 = 1e-5;
        let moved = |weight: usize, at: usize, by: f64| {
            let mut model = self.clone();
            model.weights[weight][at] += by;
            loss(&model)
        };
        let slope =
            |weight, at| (moved(weight, at, STEP) - moved(weight, at, -STEP)) / (2.0 * STEP);
        [0, 1, 2]
            .map(|weight| (0..self.weights[weight].len()).map(|at| slope(weight, at)).collect())
    }

    #[track_caller]
    pub(super) fn assert_matches(&self, trainer: &mut Trainer, tolerance: f64, case: &str) {
        for (name, expected) in NAMES.into_iter().zip(&self.weights) {
            let got = trainer.read_weight(name).unwrap().to_f64();
            let close = got.iter().zip(expected).all(|(x, y)| (x - y).abs() <= tolerance);
            assert!(close, "{case}: `{name}` is {got:?}, not {expected:?}");
        }
    }
}

/// Tokens and their labels.
pub(super) type Samples<'a> = (&'a [i64], &'a [i64]);

/// With repeats, a token from the end, rows that go unused, an ignored label and a short batch.
pub(super) const BATCHES: [Samples<'static>; 4] = [
    (&[1, 4, 1, 2], &[0, 6, 3, 3]),
    (&[6, 0, -1, 0], &[2, -100, 5, 1]),
    (&[2, 2, 2], &[4, 4, 0]),
    (&[5, 1, 0, 4], &[6, 1, 2, 0]),
];

pub(super) fn step(trainer: &mut Trainer, (tokens, labels): Samples<'_>) -> Result<ir::Step> {
    trainer.step(&[("tokens", &integers(tokens)), ("labels", &integers(labels))])
}

/// The optimisers, written from their papers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
    Sgd { momentum: f64, nesterov: bool },
    Adam,
    AdamW,
    Lamb,
}

pub(super) const PLAIN: Rule = Rule::Sgd { momentum: 0.0, nesterov: false };

pub(super) struct Reference {
    pub(super) model: Model,
    rule: Rule,
    moments: [[Vec<f64>; 2]; 3],
    updates: i32,
}

impl Reference {
    pub(super) fn new(model: &Model, rule: Rule) -> Self {
        let moments = model.weights.each_ref().map(|w| [vec![0.0; w.len()], vec![0.0; w.len()]]);
        Self { model: model.clone(), rule, moments, updates: 0 }
    }

    pub(super) fn update(&mut self, gradients: &[Vec<f64>; 3], rate: f64, decay: f64) {
        self.updates += 1;
        for weight in (0..3).filter(|&weight| weight != 1 || !self.model.tied) {
            let (w, [m, v]) = (&mut self.model.weights[weight], &mut self.moments[weight]);
            let mut direction = Vec::new();
            for (i, &g) in gradients[weight].iter().enumerate() {
                let decoupled = matches!(self.rule, Rule::AdamW | Rule::Lamb);
                let g = if decoupled { g } else { g + decay * w[i] };
                if let Rule::Sgd { momentum, nesterov } = self.rule {
                    m[i] = momentum * m[i] + g;
                    direction.push(if nesterov { g + momentum * m[i] } else { m[i] });
                    continue;
                }
                (m[i], v[i]) = (0.9 * m[i] + 0.1 * g, 0.999 * v[i] + 0.001 * g * g);
                let mean = m[i] / (1.0 - 0.9f64.powi(self.updates));
                let square = v[i] / (1.0 - 0.999f64.powi(self.updates));
                let epsilon = if matches!(self.rule, Rule::Lamb) { 1e-6 } else { 1e-8 };
                let shrink = if decoupled { decay * w[i] } else { 0.0 };
                direction.push(mean / (square.sqrt() + epsilon) + shrink);
            }
            let trust =
                if matches!(self.rule, Rule::Lamb) { norm(w) / norm(&direction) } else { 1.0 };
            w.iter_mut().zip(direction).for_each(|(w, direction)| *w -= rate * trust * direction);
        }
    }
}

pub(super) fn norm(values: &[f64]) -> f64 {
    values.iter().map(|x| x * x).sum::<f64>().sqrt()
}
