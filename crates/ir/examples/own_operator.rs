//! Two operators of one's own: an element-wise one, which is only a formula, and one that calls the
//! operation libraries. Both have gradients, and run on the host and on a tile machine.
//!
//! `cargo run -p ir --example own_operator`

use ir::{
    Array, Backward, Builder, DType, Error, Expr, Lowering, Op, ReduceOp, Result, Session,
    SessionOptions, Target, ValueInfo, ops_reduce,
};

/// `x³`. A formula is typed, broadcast, fused with its neighbours and run in place for you.
#[derive(Debug)]
struct Cube;

impl Op for Cube {
    fn formula(&self, inputs: &[Expr], _: &[DType]) -> Option<Expr> {
        let [x] = inputs else { return None };
        Some(x.square() * x)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let square = b.mul(cx.input(0)?, cx.input(0)?)?;
        let slope = b.scale(square, 3.0)?;
        cx.set(0, b.mul(slope, cx.grad()?)?)
    }
}

/// The sum of the squares of each row of a matrix.
#[derive(Debug)]
struct RowEnergy;

impl Op for RowEnergy {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        match inputs {
            [x] if x.rank() == 2 => Ok(vec![ValueInfo::new(x.dtype(), [x.dim(0)?])]),
            _ => Err(Error::invalid("it takes one matrix")),
        }
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let x = cx.input(0)?;
        let sums = ops_reduce::reduce(cx.graph, ReduceOp::SquareAdd, &x, [1], cx.program, cx.name)?;
        cx.set_output(0, sums)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let rows = b.info(cx.grad()?)?.len();
        let column = b.reshape(cx.grad()?, [rows, 1])?;
        let slope = b.scale(cx.input(0)?, 2.0)?;
        cx.set(0, b.mul(slope, column)?)
    }
}

fn main() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2, 2])?;
    let cubes = b.apply_one(Cube, &[x])?;
    let energy = b.apply_one(RowEnergy, &[cubes])?;
    b.output("energy", energy)?;
    let gradient = b.gradients(energy, &[x])?[0].expect("the energy depends on x");
    b.output("gradient", gradient)?;
    let graph = b.finish()?;
    println!("{graph}");

    let x = Array::from_vec(&[2, 2], vec![1.0f32, 2.0, -1.0, 0.0])?;
    for target in [Target::host(), Target::mk2()] {
        let mut session = Session::new(&graph, &SessionOptions::new().target(target.clone()))?;
        let outputs = session.run(&[("x", &x)])?;
        // Each row's sum of x⁶, and 6x⁵.
        assert_eq!(outputs["energy"].as_slice::<f32>()?, [65.0, 1.0]);
        assert_eq!(outputs["gradient"].as_slice::<f32>()?, [6.0, 192.0, -6.0, 0.0]);
        println!("on {target}, the energies are {:?}", outputs["energy"].as_slice::<f32>()?);
    }
    Ok(())
}
