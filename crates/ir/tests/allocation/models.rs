//! ONNX models of any depth, and what they compute, by plain loops in `f64`.

use ir::Array;

use crate::wire::{FLOAT, INT64, Proto, graph, model, node, port};

pub(crate) const WIDTH: usize = 8;
pub(crate) const WORDS: usize = 13;
pub(crate) const POSITIONS: usize = 80;
const HEADS: usize = 2;
const SIZE: usize = WIDTH / HEADS;

pub(crate) type Row = [f64; WIDTH];

/// The rows of the weight with this name.
fn rows(name: &str, count: usize) -> Vec<Row> {
    let seed = name.bytes().fold(1.0, |seed, byte| seed * 1.01 + f32::from(byte));
    let value = |at: usize| f64::from((seed + (at * at % 97) as f32).sin() * 0.6);
    (0..count).map(|row| std::array::from_fn(|column| value(row * WIDTH + column))).collect()
}

fn with_weight(graph: Proto, name: &str, count: usize) -> Proto {
    let values = rows(name, count).concat().into_iter().map(|value| value as f32);
    graph.initialised(name, &Array::from_vec(&[count, WIDTH], values.collect()).unwrap())
}

fn project(x: &[Row], name: &str) -> Vec<Row> {
    let weight = rows(name, WIDTH);
    let dot = |row: &Row, column: usize| (0..WIDTH).map(|k| row[k] * weight[k][column]).sum();
    x.iter().map(|row| std::array::from_fn(|column| dot(row, column))).collect()
}

fn add(x: &[Row], y: &[Row]) -> Vec<Row> {
    x.iter().zip(y).map(|(x, y)| std::array::from_fn(|k| x[k] + y[k])).collect()
}

/// Takes `ids` and `mask` of `[batch, length]`, and gives `y`, a row for each token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Self-attention and norms, spelled out as exporters do. Its lengths become extents.
    Encoder,
    /// Running sums along the sequence. Its length goes through a float, which pins it.
    Mixer,
}

impl Kind {
    pub(crate) fn file(self, layers: usize) -> Proto {
        let mut nodes = Vec::from([
            node("looked = Gather(words, ids)"),
            node("length = Shape(ids)").with_int("start", 1),
            node("carried = Cast(length)")
                .with_int("to", if self == Self::Mixer { FLOAT } else { INT64 }),
            node("end = Cast(carried)").with_int("to", INT64),
            node("placed = Slice(positions, zero, end)"),
            node("x0 = Add(looked, placed)"),
            node("real = Cast(mask)").with_int("to", FLOAT),
            node("hidden = Sub(real, unit)"),
            node("lowered = Mul(hidden, far)"),
            node("bias = Unsqueeze(lowered, inner)"),
        ]);
        let mut weights = vec![("words".to_owned(), WORDS), ("positions".to_owned(), POSITIONS)];
        for layer in 0..layers {
            nodes.extend(self.layer(layer));
            weights.extend(self.weights().iter().map(|name| (format!("{name}{layer}"), WIDTH)));
        }
        nodes.push(node(&format!("y = Identity(x{layers})")));

        let inputs = ["ids", "mask"].map(|name| port(name, INT64, "batch length"));
        let mut main = graph(&inputs, &nodes, "y");
        main = weights.iter().fold(main, |main, (name, count)| with_weight(main, name, *count));
        let lists: [(_, &[i64]); 4] = [
            ("zero", &[0]),
            ("inner", &[1, 2]),
            ("apart", &[0, 0, HEADS as i64, SIZE as i64]),
            ("together", &[0, 0, WIDTH as i64]),
        ];
        for (name, list) in lists {
            main = main.initialised(name, &Array::from_vec(&[list.len()], list.into()).unwrap());
        }
        for (name, value) in [("unit", 1.0f32), ("far", 1e4), ("half", 0.5)] {
            main = main.initialised(name, &Array::from_vec(&[], vec![value]).unwrap());
        }
        main = main.initialised("axis", &Array::from_vec(&[], vec![1i64]).unwrap());
        model(
            17,
            main.initialised("ones", &Array::from_vec(&[WIDTH], vec![1.0f32; WIDTH]).unwrap()),
        )
    }

    fn weights(self) -> &'static [&'static str] {
        if self == Self::Encoder { &["wq", "wk", "wv", "wo"] } else { &["wo"] }
    }

    /// In each node's text, `#` stands for the layer's number and `+` for the next.
    fn layer(self, layer: usize) -> Vec<Proto> {
        let (this, next) = (layer.to_string(), (layer + 1).to_string());
        let node = |text: &str| node(&text.replace('#', &this).replace('+', &next));
        let mut nodes = Vec::new();
        if self == Self::Mixer {
            nodes.extend(["sums# = CumSum(x#, axis)", "mixed# = Tanh(sums#)"].map(node));
        } else {
            for (it, order) in [("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])] {
                nodes.extend([
                    node(&format!("{it}a# = MatMul(x#, w{it}#)")),
                    node(&format!("{it}b# = Reshape({it}a#, apart)")),
                    node(&format!("{it}# = Transpose({it}b#)")).with_ints("perm", &order),
                ]);
            }
            nodes.extend([
                node("raw# = MatMul(q#, k#)"),
                node("scaled# = Mul(raw#, half)"),
                node("scores# = Add(scaled#, bias)"),
                node("shares# = Softmax(scores#)"),
                node("heads# = MatMul(shares#, v#)"),
                node("tokens# = Transpose(heads#)").with_ints("perm", &[0, 2, 1, 3]),
                node("mixed# = Reshape(tokens#, together)"),
            ]);
        }
        let rest = [
            "out# = MatMul(mixed#, wo#)",
            "sum# = Add(x#, out#)",
            "x+ = LayerNormalization(sum#, ones)",
        ];
        nodes.extend(rest.map(node));
        nodes
    }

    /// The rows of `y` for one sequence. Padding after it changes none of them.
    pub(crate) fn reference(self, layers: usize, ids: &[i64]) -> Vec<Row> {
        let words = rows("words", WORDS);
        let looked = Vec::from_iter(ids.iter().map(|&id| words[id as usize]));
        (0..layers).fold(add(&looked, &rows("positions", POSITIONS)), |x, layer| {
            let through = |x: &[Row], name| project(x, &format!("{name}{layer}"));
            let mixed = match self {
                Self::Encoder => attend(["wq", "wk", "wv"].map(|name| through(&x, name))),
                Self::Mixer => {
                    let sum = |last, k: usize| x[..=last].iter().map(|row| row[k]).sum::<f64>();
                    (0..x.len()).map(|last| std::array::from_fn(|k| sum(last, k).tanh())).collect()
                }
            };
            add(&x, &through(&mixed, "wo")).into_iter().map(normalise).collect()
        })
    }
}

fn attend([q, k, v]: [Vec<Row>; 3]) -> Vec<Row> {
    let mut result = vec![[0.0; WIDTH]; q.len()];
    for (query, sums) in q.iter().zip(&mut result) {
        for head in (0..HEADS).map(|head| head * SIZE..(head + 1) * SIZE) {
            let score = |key: &Row| head.clone().map(|i| query[i] * key[i]).sum::<f64>() * 0.5;
            let weights = Vec::from_iter(k.iter().map(|key| score(key).exp()));
            let total = weights.iter().sum::<f64>();
            for i in head {
                sums[i] = weights.iter().zip(&v).map(|(weight, v)| weight / total * v[i]).sum();
            }
        }
    }
    result
}

fn normalise(row: Row) -> Row {
    let mean = row.iter().sum::<f64>() / WIDTH as f64;
    let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / WIDTH as f64;
    row.map(|x| (x - mean) / (variance + 1e-5).sqrt())
}
