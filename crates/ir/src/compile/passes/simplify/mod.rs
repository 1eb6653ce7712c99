//! Rewrites of single nodes that change no result, and leave fewer forms to recognise.

mod identities;
mod padding;
mod views;

use super::pattern::Trained;
use crate::graph::Values;
use crate::ops::shape::Detach;
use crate::{Graph, Result, SessionOptions};

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    let mut trained = Trained::new(graph, options.is_training);
    graph.rewrite(|b, id| {
        let &[value] = &b.graph()[id].outputs[..] else { return Ok(None) };
        if b.graph()[value].info.is_empty() {
            return Ok(None);
        }
        if !options.is_training && b.graph()[id].op_as::<Detach>().is_some() {
            return Ok(Some(b.graph()[id].inputs.clone()));
        }
        let mut simpler = views::shorten(b, value)?;
        if simpler.is_none() {
            simpler = views::absorb_into_product(b, value)?;
        }
        if simpler.is_none() {
            simpler = identities::remove(b, value)?;
        }
        if simpler.is_none() {
            simpler = identities::decide_sign_of_positions(b, value)?;
        }
        if simpler.is_none() {
            simpler = identities::hoist_above_broadcasts(b, value, &mut trained)?;
        }
        if simpler.is_none() {
            simpler = padding::absorb(b, id)?;
        }
        Ok(simpler.map(|value| Values::from_slice(&[value])))
    })
}
