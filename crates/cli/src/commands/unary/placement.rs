//! Shapes and tile mappings as the command line spells them.

use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, ensure};
use tilegraph::{Graph, Tensor};

/// `{2, 3}`, `{}` or one bare number.
#[derive(Clone, Debug)]
pub(super) struct Shape(pub Vec<usize>);

/// `TILE:{INDEX}`.
#[derive(Clone, Debug)]
pub(super) struct Placement {
    pub tile: usize,
    index: Shape,
}

fn number(text: &str) -> Result<usize> {
    text.trim().parse().map_err(|_| anyhow!("`{}` is not a whole number from 0", text.trim()))
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let sizes = match text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(list) if list.trim().is_empty() => Ok(vec![]),
            Some(list) => list.split(',').map(number).collect(),
            None => number(text).map(|size| vec![size]),
        };
        sizes.map(Self).map_err(|error| anyhow!("{error}; write a list as '{{2,3}}'"))
    }
}

impl FromStr for Placement {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (tile, index) =
            text.split_once(':').context("write a tile and an index, as '3:{1,2}'")?;
        Ok(Self { tile: number(tile)?, index: index.parse()? })
    }
}

/// Maps the parts of `x` in order, which must leave none of it without a tile.
pub(super) fn apply(graph: &mut Graph, x: &Tensor, entries: &[Placement]) -> Result<()> {
    for Placement { tile, index: Shape(index) } in entries {
        let mapped = x.at(index).and_then(|part| graph.map_to_tile(&part, *tile));
        mapped.with_context(|| format!("cannot map index {index:?} to tile {tile}"))?;
    }
    ensure!(
        graph.is_mapped(x),
        "--map leaves part of {x} on no tile; start it with '0:{{}}', or give --tiles"
    );
    Ok(())
}
