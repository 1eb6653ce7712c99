//! The `--shape` and `--map` flags of `tilegraph unary`, one on each line, through to running.

#[path = "../../../crates/cli/src/commands/unary/placement.rs"]
mod placement;

use anyhow::Result;
use ops_elementwise::{Expr, UnaryOp};
use placement::{Placement, Shape};
use tilegraph::{DType, Engine, Graph, Sequence, Target};

use crate::{Input, Kind, mutate};

pub(crate) const FLAGS: Kind = Kind { name: "flags", seeds, mutate: mutate::text, consume };

fn seeds() -> Result<Vec<Vec<u8>>> {
    let lines = [
        "7",
        "{}\n0:{}",
        "{ 2, 0, 3 }",
        "{4,5}\n0:{}\n3:{1,2}\n1:{3}",
        "{2,3,4}\n0:{0}\n1:{1}\n2:{1,2}\n5:{0,1,3}",
        "{2,1,2,1,2,1,2,1,2,3}\n1:{}\n0:{1,0,1,0,1}",
    ];
    Ok(lines.map(Vec::from).into())
}

fn consume(input: &Input<'_>) -> Result<()> {
    let mut lines = str::from_utf8(input.bytes)?.lines();
    let Shape(shape) = lines.next().unwrap_or_default().parse()?;
    let map: Vec<Placement> = lines.map(str::parse).collect::<Result<_>>()?;
    let tiles = map.iter().map(|entry| entry.tile.saturating_add(1)).max();
    let target = Target::host();
    let tiles = tiles.unwrap_or(target.tiles());
    let (mut graph, mut program) =
        (Graph::new(target.with_tiles_per_chip(tiles)?), Sequence::new());
    let x = graph.add_variable(DType::F16, &shape, "x")?;
    if map.is_empty() {
        graph.map_linearly(&x)?;
    }
    placement::apply(&mut graph, &x, &map)?;
    let negated = Expr::input(0).unary(UnaryOp::Neg);
    let y = ops_elementwise::map(&mut graph, &negated, &[&x], &mut program, "y")?;
    graph.host_write(&x, "x")?;
    graph.host_read(&y, "y")?;
    Ok(Engine::with_threads(&graph.compile(program)?, 1)?.run()?)
}
