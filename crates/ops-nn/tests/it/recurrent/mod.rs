mod reference;

use ops_nn::{
    self as nn, Cell, Direction, GateActivation, Recurrent, RecurrentGradOptions, RecurrentInputs,
};
use reference::{Operands, Reference};
use tilegraph::{DType, Graph, Sequence, Target, Tensor};

use crate::case::{Case, Outcome, for_cases};

const SMOOTH: [GateActivation; 7] = [
    GateActivation::Sigmoid,
    GateActivation::Tanh,
    GateActivation::Softplus,
    GateActivation::Softsign,
    GateActivation::Elu { alpha: 1.0 },
    GateActivation::Affine { alpha: 0.25, beta: 0.125 },
    GateActivation::ScaledTanh { alpha: 0.75, beta: 1.5 },
];

/// Rounding could take an argument across a corner, so these are tested in `f64`.
const CORNERED: [GateActivation; 5] = [
    GateActivation::Relu,
    GateActivation::LeakyRelu { alpha: 0.25 },
    GateActivation::ThresholdedRelu { alpha: 0.125 },
    GateActivation::Elu { alpha: 0.5 },
    GateActivation::HardSigmoid { alpha: 0.75, beta: 0.375 },
];

fn choose_layer(case: &mut Case) -> Recurrent {
    let mut layer = match case.below(5) {
        0 => Recurrent::rnn(),
        1 | 2 => Recurrent::gru().reset_after(case.flip()),
        _ => Recurrent::lstm().coupled_gates(case.below(3) == 0),
    };
    layer.direction = case.pick(&[Direction::Forward, Direction::Reverse, Direction::Both]);
    let is_exact = case.dtype == DType::F64;
    if case.flip() {
        let choices = [&SMOOTH[..], if is_exact { &CORNERED } else { &[] }].concat();
        let count = layer.activations.len() * case.pick(&[1, layer.direction.count()]);
        layer.activations = (0..count).map(|_| case.pick(&choices)).collect();
    }
    if is_exact && case.flip() { layer.clip(0.75) } else { layer }
}

/// Holds a layer's outputs to the loops, with and without saving, and its gradients to their
/// differences. The input is NaN past each length.
fn check(case: &mut Case, layer: Recurrent, [steps, batch, width, hidden]: [usize; 4]) -> Outcome {
    let (has_lengths, is_lstm) = (case.flip(), layer.cell == Cell::Lstm);
    let lengths = (0..batch).map(|_| if has_lengths { case.below(steps + 1) } else { steps });
    let reference = Reference { lengths: lengths.collect(), layer, steps, width, hidden };
    let (layer, shapes) = (&reference.layer, reference.shapes());
    let given = [
        true,
        true,
        true,
        case.flip(),
        case.flip(),
        is_lstm && case.flip(),
        is_lstm && case.flip(),
    ];
    let ranges = [1.0, (width.max(1) as f64).powf(-0.5), (hidden.max(1) as f64).powf(-0.5)];
    let mut values: Operands = std::array::from_fn(|i| {
        let range = if given[i] { *ranges.get(i).unwrap_or(&0.5) } else { 0.0 };
        case.values(shapes[i].iter().product(), range)
    });
    for (at, x) in values[0].iter_mut().enumerate() {
        if at / width / batch >= reference.lengths[at / width % batch] {
            *x = f64::NAN;
        }
    }

    let mut tensors: [Option<Tensor>; 7] =
        std::array::from_fn(|i| given[i].then(|| case.tensor(case.dtype, &shapes[i], &values[i])));
    if case.flip() {
        for (i, rows) in [(1, steps * batch), (2, batch)] {
            let (graph, width) = (&mut case.graph, shapes[i][2]);
            let created =
                layer.create_weights(graph, case.dtype, rows, width, hidden, "weights")?;
            let values = tensors[i].replace(created.clone()).unwrap();
            case.program.add(tilegraph::Program::copy(&values, &created)?);
        }
    }
    let lengths = Vec::from_iter(reference.lengths.iter().map(|&length| length as i64));
    let [x, w, r, bias, initial_hidden, initial_cell, peepholes] = tensors;
    let inputs = RecurrentInputs::new(x.unwrap(), w.unwrap(), r.unwrap())
        .bias(bias)
        .lengths(has_lengths.then(|| case.integers(&[batch], &lengths)))
        .initial_hidden(initial_hidden)
        .initial_cell(initial_cell)
        .peepholes(peepholes);
    let (graph, program) = (&mut case.graph, &mut case.program);
    let plain = nn::recurrent(graph, &inputs, layer, program, "plain")?;
    let saving = nn::recurrent(graph, &inputs, &layer.clone().training(true), program, "saving")?;

    let mut upstream = |shape: &[usize], exists: bool| {
        let ((tensor, values), is_given) = (case.random(shape, 1.0), exists && case.below(4) > 0);
        (is_given.then_some(tensor), if is_given { values } else { vec![0.0; values.len()] })
    };
    let (output_grad, hidden_grad, cell_grad) = (
        upstream(plain.output.shape(), true),
        upstream(&shapes[4], true),
        upstream(&shapes[4], is_lstm),
    );
    let options = RecurrentGradOptions::new()
        .output_grad(output_grad.0)
        .hidden_grad(hidden_grad.0)
        .cell_grad(cell_grad.0);
    let (graph, program, saved) = (&mut case.graph, &mut case.program, &saving.saved.unwrap());
    let g = nn::recurrent_grad(graph, &inputs, saved, layer, &options, program, "grad")?;
    let grads = [
        g.x,
        g.input_weights,
        g.recurrent_weights,
        g.bias,
        g.initial_hidden,
        g.initial_cell,
        g.peepholes,
    ];
    assert_eq!(grads.each_ref().map(Option::is_some), given, "{case}");

    let outputs = [Some(plain.output), Some(plain.hidden), plain.cell];
    let all =
        [&outputs[..], &[Some(saving.output), Some(saving.hidden), saving.cell], &grads].concat();
    let nothing = case.graph.add_mapped_variable(case.dtype, [0], "nothing")?;
    let found = case.run::<13>(std::array::from_fn(|i| all[i].as_ref().unwrap_or(&nothing)))?;

    let (expected, what) = (reference.compute(&values), format!("{layer:?} of {:?}", shapes[0]));
    for i in (0..3).filter(|&i| outputs[i].is_some()) {
        // The hidden state is rounded at each step.
        let tolerance = case.precision() * steps.max(1) as f64;
        case.assert_within(
            &format!("output {i} of {what}"),
            &found[i],
            &expected[i],
            tolerance,
            1.0,
        );
        assert_eq!(found[i], found[3 + i], "{case}: saving changes output {i} of {what}");
    }
    let weights = [output_grad.1, hidden_grad.1, cell_grad.1].concat();
    for i in (0..7).filter(|&i| given[i]) {
        let largest = found[6 + i].iter().fold(1.0, |most: f64, grad| most.max(grad.abs()));
        assert!(found[6 + i].iter().all(|grad| grad.is_finite()), "{case}: gradient {i} of {what}");
        let what = format!("gradient {i} of {what}");
        case.assert_gradient(&what, (&found[6 + i], largest), (&values[i], &weights), |moved| {
            let mut operands = values.clone();
            operands[i] = moved.into();
            reference.compute(&operands).concat()
        });
    }
    Ok(())
}

#[test]
fn random_layers_and_their_gradients() {
    for_cases(120, |case| {
        let (layer, hidden) = (choose_layer(case), case.pick(&[1, 3, 8, 17]));
        let sizes = [1 + case.below(5), case.pick(&[1, 2, 5]), case.pick(&[1, 4, 7]), hidden];
        check(case, layer, sizes)
    });
}

#[test]
fn any_size_may_be_zero() {
    for_cases(48, |case| {
        let (layer, mut sizes) = (choose_layer(case), [3, 2, 4, 5]);
        sizes[case.below(4)] = 0;
        check(case, layer, sizes)
    });
}

/// The first three have a loop for each direction, and the fourth has several blocks.
#[test]
fn wide_layers_on_the_host_and_on_a_whole_chip() -> Outcome {
    let problems = [
        (Target::host(), Recurrent::lstm(), [2, 1, 3, 130]),
        (Target::host(), Recurrent::gru(), [2, 1, 3, 150]),
        (Target::host(), Recurrent::gru().reset_after(true), [2, 1, 3, 150]),
        (Target::host(), Recurrent::gru(), [2, 110, 2, 10]),
        (Target::mk2(), Recurrent::lstm(), [3, 4, 5, 20]),
    ];
    problems.into_iter().enumerate().try_for_each(|(seed, (target, layer, sizes))| {
        check(&mut Case::new(target, DType::F64, seed), layer.direction(Direction::Both), sizes)
    })
}

/// An LSTM whose weights are in their own layout.
fn lstm_program(target: Target, steps: usize) -> Outcome<tilegraph::Executable> {
    let (mut graph, mut program, layer) = (Graph::new(target), Sequence::new(), Recurrent::lstm());
    let x = graph.add_mapped_variable(DType::F32, [steps, 4, 16], "x")?;
    let w = layer.create_weights(&mut graph, DType::F32, steps * 4, 16, 64, "w")?;
    let r = layer.create_weights(&mut graph, DType::F32, 4, 64, 64, "r")?;
    let results =
        nn::recurrent(&mut graph, &RecurrentInputs::new(x, w, r), &layer, &mut program, "lstm")?;
    graph.host_read(&results.hidden, "last")?;
    Ok(graph.compile(program)?)
}

#[test]
fn each_step_costs_the_same_and_created_weights_stay_in_place() -> Outcome {
    let cycles = |steps| Ok(lstm_program(Target::mk2(), steps)?.profile().cycles().total());
    let [short, long]: [Outcome<u64>; 2] = [50, 400].map(cycles);
    let (short, long) = (short?, long?);
    assert!((6 * short..=8 * short).contains(&long), "{short} cycles, and then {long}");
    for target in [Target::host(), Target::mk2()] {
        let listing = lstm_program(target, 50)?.to_string();
        assert!(listing.contains("TimeStep") && !listing.contains("weights"), "{listing}");
    }
    Ok(())
}

#[test]
fn refusals_name_the_operands_and_add_nothing() -> Outcome {
    let (g, p) = (&mut Graph::new(Target::mk2()), &mut Sequence::new());
    let mut new = |dtype, shape: &[usize], name| g.add_mapped_variable(dtype, shape, name);
    let (x, w) = (new(DType::F32, &[5, 2, 3], "x")?, new(DType::F32, &[1, 12, 3], "w")?);
    let (r, state) = (new(DType::F32, &[1, 12, 4], "r")?, new(DType::F32, &[1, 2, 4], "state")?);
    let (wide, n) = (new(DType::F64, &[1, 24], "wide")?, new(DType::I32, &[3], "n")?);
    let with_x = |x: Tensor| RecurrentInputs::new(x, w.clone(), r.clone());
    let (good, gru) = (|| with_x(x.clone()), Recurrent::gru);
    let problems = [
        (with_x(x.index(0, 0)?), gru()),
        (with_x(x.slice(2, 0..2)?), gru()),
        (with_x(x.with_extent(0, &n.index(0, 0)?)?), gru()),
        (good(), Recurrent::lstm()),
        (good(), gru().direction(Direction::Both)),
        (good(), gru().clip(-1.0)),
        (good(), gru().coupled_gates(true)),
        (good(), gru().activations([])),
        (good().bias(wide), gru()),
        (good().lengths(n), gru()),
        (good().lengths(state.clone()), gru()),
        (good().initial_cell(state.clone()), gru()),
    ];
    let mut errors = Vec::from_iter(
        problems.map(|(inputs, layer)| nn::recurrent(g, &inputs, &layer, p, "op").err()),
    );
    for options in [RecurrentGradOptions::new(), RecurrentGradOptions::new().cell_grad(state)] {
        errors.push(nn::recurrent_grad(g, &good(), &x, &gru(), &options, p, "op").err());
    }
    assert!(p.is_empty());
    let mut messages =
        Vec::from_iter(errors.into_iter().map(|it| it.expect("a refusal").to_string()));

    for length in [6, -1] {
        let mut case = Case::new(Target::host(), DType::F32, 0);
        let [x, w, r] = [[5, 2, 3], [1, 4, 3], [1, 4, 4]].map(|shape| case.random(&shape, 1.0).0);
        let inputs = RecurrentInputs::new(x, w, r).lengths(case.integers(&[2], &[5, length]));
        let y =
            nn::recurrent(&mut case.graph, &inputs, &Recurrent::rnn(), &mut case.program, "op")?;
        messages.push(case.run([&y.output]).unwrap_err().to_string());
    }
    insta::assert_snapshot!(messages.join("\n"));
    Ok(())
}
