//! Fine-tuning a small encoder, written as exporters write one, against a tape of `f64` numbers.

use std::collections::BTreeMap;

use ir::{
    Array, Builder, DType, Graph, Loss, Optimizer, Result, Trainer, Training, UnaryOp, Value,
};

use super::reference::{array, integers, numbers};
use crate::support::each_target;

const BATCH: usize = 3;
const LENGTH: usize = 4;
const HEADS: usize = 2;
const WIDTH: usize = 8;
const HEAD: usize = WIDTH / HEADS;
const WORDS: usize = 20;
const LAYERS: usize = 2;
const LENGTHS: [usize; BATCH] = [4, 1, 3];
const RATE: f64 = 0.01;

type Weights = BTreeMap<String, (Vec<usize>, Vec<f64>)>;

fn weights() -> Weights {
    let mut shapes =
        vec![("words".into(), vec![WORDS, WIDTH]), ("places".into(), vec![LENGTH, WIDTH])];
    let mut linear = |name: String, inputs, outputs| {
        shapes.push((format!("{name}.bias"), vec![outputs]));
        shapes.push((name, if inputs == 0 { vec![outputs] } else { vec![inputs, outputs] }));
    };
    for layer in 0..LAYERS {
        for name in ["q", "k", "v", "out", "up", "down"] {
            linear(format!("{layer}.{name}"), WIDTH, WIDTH);
        }
        (0..2).for_each(|norm| linear(format!("{layer}.norm{norm}"), 0, WIDTH));
    }
    linear("head".into(), WIDTH, 2);
    let fill = |(seed, (name, shape)): (usize, (String, Vec<usize>))| {
        let values = numbers(seed, shape.iter().product()).iter().map(|x| 0.6 * x).collect();
        (name, (shape, values))
    };
    shapes.into_iter().enumerate().map(fill).collect()
}

fn graph(weights: &Weights) -> Result<Graph> {
    let mut b = Builder::new();
    let ids = b.input("ids", DType::I64, [BATCH, LENGTH])?;
    let mask = b.input("mask", DType::Bool, [BATCH, LENGTH])?;
    let mut w = BTreeMap::new();
    for (name, (shape, values)) in weights {
        w.insert(name.clone(), b.weight(name, array(DType::F32, shape, values))?);
    }
    let pair = |name: &str| (w[name], w[&format!("{name}.bias")]);
    let linear = |b: &mut Builder, x: Value, name: &str| {
        let product = b.matmul(x, pair(name).0)?;
        b.add(product, pair(name).1)
    };
    let add_and_norm = |b: &mut Builder, x: Value, y: Value, name: &str| {
        let sum = b.add(x, y)?;
        b.layer_norm(sum, pair(name).0, pair(name).1, 1e-5)
    };
    let (zero, least) = (b.scalar(DType::F32, 0)?, b.scalar(DType::F32, f32::MIN)?);
    let mask = b.reshape(mask, [BATCH, 1, 1, LENGTH])?;
    let (mask, words) = (b.select(mask, zero, least)?, b.gather(w["words"], ids, 0)?);
    let mut x = b.add(words, w["places"])?;
    for layer in 0..LAYERS {
        let name = |part: &str| format!("{layer}.{part}");
        let mut heads = |part, order: [usize; 4]| {
            let projected = linear(&mut b, x, &name(part))?;
            let split = b.reshape(projected, [BATCH, LENGTH, HEADS, HEAD])?;
            b.permute(split, order)
        };
        let (q, k, v) =
            (heads("q", [0, 2, 1, 3])?, heads("k", [0, 2, 3, 1])?, heads("v", [0, 2, 1, 3])?);
        let scores = b.matmul(q, k)?;
        let scores = b.scale(scores, (HEAD as f64).sqrt().recip())?;
        let scores = b.add(scores, mask)?;
        let shares = b.softmax(scores, 3)?;
        let mixed = b.matmul(shares, v)?;
        let mixed = b.permute(mixed, [0, 2, 1, 3])?;
        let mixed = b.reshape(mixed, [BATCH, LENGTH, WIDTH])?;
        let attended = linear(&mut b, mixed, &name("out"))?;
        x = add_and_norm(&mut b, x, attended, &name("norm0"))?;
        let up = linear(&mut b, x, &name("up"))?;
        let up = b.unary(UnaryOp::GeluTanh, up)?;
        let down = linear(&mut b, up, &name("down"))?;
        x = add_and_norm(&mut b, x, down, &name("norm1"))?;
    }
    let first = b.slice(x, 1, 0..1)?;
    let first = b.reshape(first, [BATCH, WIDTH])?;
    let logits = linear(&mut b, first, "head")?;
    b.output("logits", logits)?;
    b.finish()
}

/// Numbers, each with the earlier ones that it comes from and its slope along each.
#[derive(Default)]
struct Tape(Vec<(f64, Vec<(usize, f64)>)>);

type Row = Vec<usize>;

impl Tape {
    fn push(&mut self, value: f64, slopes: Vec<(usize, f64)>) -> usize {
        self.0.push((value, slopes));
        self.0.len() - 1
    }

    /// `f` gives the value and the slope.
    fn map(&mut self, x: usize, f: impl Fn(f64) -> (f64, f64)) -> usize {
        let (value, slope) = f(self.0[x].0);
        self.push(value, vec![(x, slope)])
    }

    fn sum(&mut self, terms: &[usize], factor: f64) -> usize {
        let sum = terms.iter().map(|&x| self.0[x].0).sum::<f64>();
        self.push(factor * sum, terms.iter().map(|&x| (x, factor)).collect())
    }

    fn dot(&mut self, pairs: impl IntoIterator<Item = (usize, usize)>) -> usize {
        let (mut sum, mut slopes) = (0.0, Vec::new());
        for (x, y) in pairs {
            sum += self.0[x].0 * self.0[y].0;
            slopes.extend([(x, self.0[y].0), (y, self.0[x].0)]);
        }
        self.push(sum, slopes)
    }

    fn add(&mut self, x: &[usize], y: &[usize]) -> Row {
        x.iter().zip(y).map(|(&x, &y)| self.sum(&[x, y], 1.0)).collect()
    }

    fn linear(&mut self, x: &[usize], (matrix, bias): (&Row, &Row)) -> Row {
        let column = |j| x.iter().copied().zip(matrix[j..].iter().copied().step_by(bias.len()));
        let product = Vec::from_iter((0..bias.len()).map(|j| self.dot(column(j))));
        self.add(&product, bias)
    }

    fn softmax(&mut self, x: &[usize]) -> Row {
        let powers = Vec::from_iter(x.iter().map(|&x| self.map(x, |x| (x.exp(), x.exp()))));
        let sum = self.sum(&powers, 1.0);
        let inverse = self.map(sum, |x| (x.recip(), -x.powi(-2)));
        powers.iter().map(|&power| self.dot([(power, inverse)])).collect()
    }

    fn add_and_norm(&mut self, x: &[usize], y: &[usize], (scale, bias): (&Row, &Row)) -> Row {
        let (x, n) = (self.add(x, y), WIDTH as f64);
        let minus_mean = self.sum(&x, -1.0 / n);
        let centred = self.add(&x, &[minus_mean; WIDTH]);
        let squares = self.dot(centred.iter().map(|&x| (x, x)));
        let inverse = self
            .map(squares, |x| ((x / n + 1e-5).powf(-0.5), -0.5 / n * (x / n + 1e-5).powf(-1.5)));
        let scaled = Vec::from_iter(centred.iter().zip(scale).map(|(&x, &scale)| {
            let unit = self.dot([(x, inverse)]);
            self.dot([(unit, scale)])
        }));
        self.add(&scaled, bias)
    }

    /// Padding is simply left out.
    fn loss(&mut self, w: &BTreeMap<&str, Row>, ids: &[i64], label: i64) -> usize {
        let row = |table: &str, at: usize| &w[table][at * WIDTH..][..WIDTH];
        let embed =
            |(place, &id): (usize, &i64)| self.add(row("words", id as usize), row("places", place));
        let mut tokens = Vec::from_iter(ids.iter().enumerate().map(embed));
        for layer in 0..LAYERS {
            let pair =
                |part| (&w[&*format!("{layer}.{part}")], &w[&*format!("{layer}.{part}.bias")]);
            let [q, k, v] = ["q", "k", "v"]
                .map(|part| Vec::from_iter(tokens.iter().map(|x| self.linear(x, pair(part)))));
            for (x, q) in tokens.iter_mut().zip(q) {
                let mut mixed = Vec::new();
                for head in (0..WIDTH).step_by(HEAD).map(|start| start..start + HEAD) {
                    let scores = Vec::from_iter(k.iter().map(|k| {
                        let score = self.dot(head.clone().map(|i| (q[i], k[i])));
                        self.sum(&[score], (HEAD as f64).sqrt().recip())
                    }));
                    let shares = self.softmax(&scores);
                    mixed.extend(
                        head.map(|i| self.dot(shares.iter().zip(&v).map(|(&p, v)| (p, v[i])))),
                    );
                }
                let attended = self.linear(&mixed, pair("out"));
                *x = self.add_and_norm(x, &attended, pair("norm0"));
                let up = self.linear(x, pair("up"));
                let up = Vec::from_iter(up.into_iter().map(|x| self.map(x, gelu)));
                let down = self.linear(&up, pair("down"));
                *x = self.add_and_norm(x, &down, pair("norm1"));
            }
        }
        let logits = self.linear(&tokens[0], (&w["head"], &w["head.bias"]));
        let share = self.softmax(&logits)[label as usize];
        self.map(share, |x| (-x.ln(), -x.recip()))
    }

    /// Of the last number, with respect to all.
    fn gradients(&self) -> Vec<f64> {
        let mut gradients = vec![0.0; self.0.len()];
        gradients[self.0.len() - 1] = 1.0;
        for (at, (_, slopes)) in self.0.iter().enumerate().rev() {
            slopes.iter().for_each(|&(x, slope)| gradients[x] += slope * gradients[at]);
        }
        gradients
    }
}

fn gelu(x: f64) -> (f64, f64) {
    let (c, a) = ((2.0 / std::f64::consts::PI).sqrt(), 0.044715);
    let t = (c * (x + a * x.powi(3))).tanh();
    (0.5 * x * (1.0 + t), 0.5 * (1.0 + t) + 0.5 * x * (1.0 - t * t) * c * (1.0 + 3.0 * a * x * x))
}

/// The label says whether the first word is odd.
fn batch(step: usize) -> (Vec<i64>, Vec<i64>) {
    let word = |x: f64| (x.abs() * 1e4) as i64 % WORDS as i64;
    let ids = Vec::from_iter(numbers(100 + step % 4, BATCH * LENGTH).into_iter().map(word));
    (ids.clone(), ids.iter().step_by(LENGTH).map(|id| id % 2).collect())
}

fn reference_losses(mut weights: Weights, steps: usize) -> Vec<f64> {
    let (mut moments, mut losses) = (BTreeMap::<usize, (f64, f64)>::new(), Vec::new());
    for step in 0..steps {
        let (mut tape, (ids, labels)) = (Tape::default(), batch(step));
        let mut leaves =
            |values: &[f64]| values.iter().map(|&x| tape.push(x, Vec::new())).collect();
        let w = weights.iter().map(|(name, weight)| (&**name, leaves(&weight.1))).collect();
        let term = |row: usize| tape.loss(&w, &ids[row * LENGTH..][..LENGTHS[row]], labels[row]);
        let terms = Vec::from_iter((0..BATCH).map(term));
        let mean = tape.sum(&terms, 1.0 / BATCH as f64);
        losses.push(tape.0[mean].0);
        let [first, second] = [0.9f64, 0.999].map(|beta| 1.0 - beta.powi(step as i32 + 1));
        let elements = weights.values_mut().flat_map(|weight| &mut weight.1);
        for (at, (w, g)) in elements.zip(tape.gradients()).enumerate() {
            let (m, v) = moments.entry(at).or_default();
            (*m, *v) = (0.9 * *m + 0.1 * g, 0.999 * *v + 0.001 * g * g);
            *w -= RATE * (*m / first / ((*v / second).sqrt() + 1e-8) + 0.01 * *w);
        }
    }
    losses
}

#[test]
fn twenty_steps_of_adamw_follow_the_reference() -> Result<()> {
    let (graph, expected) = (graph(&weights())?, reference_losses(weights(), 20));
    assert!(expected[16] < 0.8 * expected[0], "{expected:?}");
    let mask =
        LENGTHS.iter().flat_map(|&length| (0..LENGTH).map(move |place| u8::from(place < length)));
    let mut live = Array::zeros(DType::Bool, &[BATCH, LENGTH])?;
    live.as_mut_bytes().copy_from_slice(&Vec::from_iter(mask));
    let [host, tiles] = each_target();
    for (options, precision, tolerance) in
        [(&host, DType::F32, 1e-4), (&tiles, DType::F32, 1e-4), (&host, DType::F16, 1e-2)]
    {
        let training = Training::new(Loss::cross_entropy(), Optimizer::adamw(RATE));
        let training = match precision {
            DType::F16 => training.precision(precision).loss_scale(1024.0),
            _ => training,
        };
        let mut trainer = Trainer::new(&graph, &training, options)?;
        let listing = trainer.session().graph().to_string();
        assert!(listing.contains("AttentionGrad"), "{listing}");
        for (step, expected) in expected.iter().enumerate() {
            let (ids, labels) = batch(step);
            let ids = Array::from_vec(&[BATCH, LENGTH], ids)?;
            let batch = [("ids", &ids), ("mask", &live), ("labels", &integers(&labels))];
            let loss = trainer.step(&batch)?.loss();
            assert!(
                (loss - expected).abs() < tolerance,
                "{precision}, step {step}: {loss}, not {expected}"
            );
        }
    }
    Ok(())
}
