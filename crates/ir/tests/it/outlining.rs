//! Scheduling and outlining, from the outside.

use ir::{
    Aliasing, Array, Builder, DType, Expr, Graph, Op, ReduceOp, Result, Session, SessionOptions,
    UnaryOp, Value,
};

use crate::support::{each_target, floats};

#[derive(Debug)]
struct Descend;

impl Op for Descend {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(&x[0] - &x[1] * 0.125)
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(1)
    }
}

fn values(shape: &[usize], seed: usize) -> Array {
    let value = |i: usize| ((i * 37 + seed * 101) % 23) as f32 / 23.0 - 0.45;
    floats(shape, &Vec::from_iter((0..shape.iter().product()).map(value)))
}

fn weight(b: &mut Builder, shape: &[usize]) -> Result<Value> {
    let number = b.graph().weights().count();
    b.weight(&format!("w{number}"), values(shape, number))
}

/// Adds a step of descent on the sum of `y`, with the updates last.
fn train(mut b: Builder, y: Value, weights: &[Value]) -> Result<Graph> {
    let y = b.unary(UnaryOp::Tanh, y)?;
    for (&weight, gradient) in weights.iter().zip(b.gradients(y, weights)?) {
        if let Some(gradient) = gradient {
            b.apply_one(Descend, &[weight, gradient])?;
        }
    }
    b.finish()
}

/// The outputs and weights after two runs.
fn results(graph: &Graph, options: &SessionOptions) -> Result<Vec<Vec<u8>>> {
    let inputs = Vec::from_iter(graph.inputs().map(|(name, it)| (name, values(it.shape(), 99))));
    let inputs = Vec::from_iter(inputs.iter().map(|(name, array)| (*name, array)));
    let mut session = Session::new(graph, options)?;
    session.run(&inputs)?;
    let outputs = session.run(&inputs)?;
    let mut results = Vec::from_iter(outputs.iter().map(|(_, array)| array.as_bytes().to_vec()));
    for (name, _) in graph.weights() {
        results.push(session.read_weight(name)?.as_bytes().to_vec());
    }
    Ok(results)
}

/// Checks that outlining changes no bit, and returns the listing at this threshold.
fn outlined(graph: &Graph, threshold: f64) -> Result<String> {
    let mut listing = String::new();
    for options in each_target() {
        let plain = results(graph, &options.clone().outline_threshold(f64::INFINITY))?;
        for pruning in [true, false] {
            let options = options.clone().outline_threshold(threshold).copy_cost_pruning(pruning);
            listing = Session::new(graph, &options)?.graph().to_string();
            assert_eq!(results(graph, &options)?, plain, "{listing}");
        }
    }
    Ok(listing)
}

/// The names of the bodies that the main one calls, in order.
fn main_calls(listing: &str) -> Vec<&str> {
    let main = listing.rsplit_once("main(").unwrap().1;
    let numbers = main.split("= Call ").skip(1).map(|call| call.split_once(' ').unwrap().0);
    let name = |number| {
        let mut headings = listing.lines().filter_map(|line| line.split_once(' '));
        headings.find(|heading| heading.0 == number).unwrap().1.split_once('(').unwrap().0
    };
    numbers.map(name).collect()
}

#[test]
fn two_products_share_their_forward_and_backward_code() -> Result<()> {
    let mut listings = Vec::new();
    for (add, share, calls) in [(false, false, 4), (true, false, 6), (false, true, 6)] {
        let mut b = Builder::new();
        let w =
            [weight(&mut b, &[1, 1, 8])?, weight(&mut b, &[1, 8, 8])?, weight(&mut b, &[1, 8, 8])?];
        let first = b.matmul(w[0], w[1])?;
        let second = b.matmul(first, if share { w[1] } else { w[2] })?;
        let y = if add { b.add(first, second)? } else { second };
        let listing = outlined(&train(b, y, &w)?, -1.0)?;
        assert_eq!(main_calls(&listing).len(), calls, "{listing}");
        listings.push(listing);
    }
    insta::assert_snapshot!(listings.join("\n"));
    Ok(())
}

#[test]
fn every_layer_of_a_perceptron_is_one_call_each_way() -> Result<()> {
    let mut b = Builder::new();
    let (mut x, mut weights) = (weight(&mut b, &[4, 8])?, Vec::new());
    weights.push(x);
    for _ in 0..7 {
        let (matrix, bias) = (weight(&mut b, &[8, 8])?, weight(&mut b, &[8])?);
        weights.extend([matrix, bias]);
        let product = b.matmul(x, matrix)?;
        let sum = b.add(product, bias)?;
        x = b.relu(sum)?;
    }
    let graph = train(b, x, &weights)?;
    let listing = outlined(&graph, 1.0)?;
    assert_eq!(main_calls(&listing).len(), 14, "{listing}");
    insta::assert_snapshot!(listing);
    outlined(&graph, -1.0)?;
    let on_the_host = Session::new(&graph, &SessionOptions::new())?;
    assert!(main_calls(&on_the_host.graph().to_string()).is_empty());
    Ok(())
}

#[test]
fn views_are_rebuilt_inside_and_fetched_values_are_returned() -> Result<()> {
    let mut b = Builder::new();
    let steps = b.input("steps", DType::F32, [3, 4])?;
    let (matrix, bias) = (weight(&mut b, &[4, 4])?, weight(&mut b, &[1, 4])?);
    let (transposed, mut state) = (b.transpose(matrix)?, weight(&mut b, &[4, 4])?);
    let spread = b.broadcast_to(bias, [4, 4])?;
    for step in 0..3 {
        let (product, x) = (b.matmul(state, transposed)?, b.slice(steps, 0, step..step + 1)?);
        let halves = [b.slice(product, 0, 2..4)?, b.slice(product, 0, 0..2)?];
        let swapped = b.concat(&halves, 0)?;
        let (sum, own) = (b.add(swapped, x)?, b.constant(values(&[4], step))?);
        let scaled = b.mul(sum, own)?;
        state = b.add(scaled, spread)?;
        if step == 1 {
            b.output("swapped", swapped)?;
        }
    }
    let listing = outlined(&train(b, state, &[matrix, bias])?, -1.0)?;
    insta::assert_snapshot!(listing);
    Ok(())
}

#[test]
fn different_wiring_or_numbers_keep_runs_apart() -> Result<()> {
    let calls = |second_factor: f64, second_is_square: bool| -> Result<usize> {
        let mut b = Builder::new();
        let (mut x, y) = (b.input("x", DType::F32, [4])?, b.input("y", DType::F32, [4])?);
        for (factor, is_square) in [(2.0, false), (second_factor, second_is_square)] {
            let product = b.mul(x, if is_square { x } else { y })?;
            x = b.scale(product, factor)?;
        }
        b.output("z", x)?;
        Ok(main_calls(&outlined(&b.finish()?, 0.15)?).len())
    };
    assert_eq!([calls(2.0, false)?, calls(3.0, false)?, calls(2.0, true)?], [2, 0, 0]);
    Ok(())
}

#[test]
fn loops_and_branches_share_code_with_the_main_graph() -> Result<()> {
    let mut b = Builder::new();
    let (x, matrix) = (b.input("x", DType::F32, [2, 4])?, weight(&mut b, &[4, 4])?);
    let layer = |b: &mut Builder, x| {
        let product = b.matmul(x, matrix)?;
        Ok(vec![b.unary(UnaryOp::Tanh, product)?])
    };
    let first = layer(&mut b, x)?;
    let looped = b.repeat(3, &first, |b, _, carried| layer(b, carried[0]))?[0];
    let total = b.reduce(ReduceOp::Add, x, [0, 1])?;
    let condition = b.cast(total, DType::Bool)?;
    let y = b.if_else(condition, |b| layer(b, looped), |_| Ok(vec![x]))?;
    b.output("y", y[0])?;
    let listing = outlined(&b.finish()?, 1.0)?;
    assert_eq!((listing.matches("= MatMul").count(), listing.matches("= Call").count()), (1, 3));
    Ok(())
}

#[test]
fn a_weight_under_a_wide_view_is_updated_outside_calls() -> Result<()> {
    let mut b = Builder::new();
    let weights = [weight(&mut b, &[1])?, weight(&mut b, &[1])?];
    for weight in weights {
        let wide = b.concat(&[weight; 200], 0)?;
        let total = b.reduce(ReduceOp::Add, wide, [0])?;
        b.apply_one(Descend, &[weight, total])?;
    }
    let listing = outlined(&b.finish()?, -1.0)?;
    assert_eq!(listing.rsplit_once("main(").unwrap().1.matches("= Descend").count(), 2);
    Ok(())
}

#[test]
fn an_update_waits_for_the_readers_of_its_views() -> Result<()> {
    let mut b = Builder::new();
    let (w, x) = (b.weight("w", floats(&[1, 2], &[1.0, 2.0]))?, b.input("x", DType::F32, [1, 2])?);
    let column = b.transpose(w)?;
    let y = b.matmul(x, column)?;
    b.output("y", y)?;
    b.apply_one(Descend, &[w, x])?;
    let mut session = Session::new(&b.finish()?, &SessionOptions::new())?;
    assert_eq!(
        session.run(&[("x", &floats(&[1, 2], &[8.0, 8.0]))])?["y"],
        floats(&[1, 1], &[24.0])
    );
    assert_eq!(session.read_weight("w")?, floats(&[1, 2], &[0.0, 1.0]));
    Ok(())
}

#[test]
fn the_weights_of_products_with_one_row_do_not_pile_up_on_few_tiles() -> Result<()> {
    let mut b = Builder::new();
    let mut x = b.input("x", DType::F32, [1, 512])?;
    for layer in 0..12 {
        let w = b.weight(
            &format!("w{layer}"),
            ir::Data::uniform(DType::F32, [512, 512], -1.0..1.0, layer)?,
        )?;
        x = b.matmul(x, w)?;
    }
    b.output("y", x)?;
    let session = Session::new(&b.finish()?, &SessionOptions::new().target(ir::Target::mk2()))?;
    let (fullest, even) = (session.profile().max_tile_memory().total(), 12 * 512 * 512 * 4 / 1472);
    assert!(fullest < 4 * even, "{fullest} bytes");
    Ok(())
}
