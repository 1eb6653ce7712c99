//! What an event does to each variable.

use std::fmt::Display;

use indexmap::IndexMap;

use crate::algebra::Set;
use crate::graph::{Storage, Transfer};
use crate::tensor::VariableId;
use crate::vertex::Access;
use crate::{Error, Graph, Result};

/// One use of some elements of a variable.
pub(super) struct Touch {
    pub(super) variable: VariableId,
    pub(super) elements: Set,
    pub(super) access: Access,
    /// Whether an extent may leave some of the elements alone.
    pub(super) limited: bool,
}

/// The elements that an event sets without regard to their old values.
#[derive(Debug)]
pub(super) enum Cover {
    Whole,
    Parts(Vec<Set>),
}

#[derive(Debug)]
pub(super) struct Effect {
    pub(super) variable: VariableId,
    /// Whether old values are read with no extent, and whether with one.
    pub(super) reads_all: bool,
    pub(super) reads_live: bool,
    pub(super) writes: bool,
    /// What is certainly set, and what is set if writes under extents count in full.
    pub(super) defines: Cover,
    pub(super) defines_live: Cover,
}

#[derive(Debug, Default)]
pub(crate) struct Effects(pub(super) Vec<Effect>);

impl Effects {
    /// Sums up uses whose writes are disjoint, and checks that each is allowed.
    pub(super) fn new<'a>(
        graph: &Graph,
        op: impl Display,
        touches: impl Iterator<Item = &'a Touch>,
    ) -> Result<Self> {
        let mut by_variable = IndexMap::<VariableId, Vec<&Touch>>::new();
        touches.for_each(|touch| by_variable.entry(touch.variable).or_default().push(touch));
        let mut effects = Vec::with_capacity(by_variable.len());
        for (id, touches) in by_variable {
            let variable = graph.variable(id);
            // Every pointer that the engine forms rests on this.
            let in_bounds = |(low, high): (i64, i64)| low >= 0 && high < variable.len() as i64;
            assert!(
                touches.iter().all(|touch| in_bounds(touch.elements.bounds(0))),
                "a view left {}",
                variable.info
            );

            if !touches
                .iter()
                .all(|touch| variable.is_mapped_over(&touch.elements, graph.identity().meter()))
            {
                return Err(Error::Unmapped { op: op.to_string(), tensor: variable.info.clone() });
            }
            let writes = touches.iter().any(|touch| touch.access != Access::In);
            if writes && matches!(variable.storage, Storage::Input) {
                return Err(Error::WritesInput {
                    op: op.to_string(),
                    variable: variable.info.clone(),
                });
            }
            let reads =
                |limited| touches.iter().any(|t| t.access != Access::Out && t.limited == limited);
            let cover = |with_limited: bool| {
                let set = touches
                    .iter()
                    .filter(|t| t.access == Access::Out && (with_limited || !t.limited));
                if set.clone().map(|touch| touch.elements.len()).sum::<i64>()
                    == variable.len() as i64
                {
                    Cover::Whole
                } else {
                    Cover::Parts(set.map(|touch| touch.elements.clone()).collect())
                }
            };
            effects.push(Effect {
                variable: id,
                reads_all: reads(false),
                reads_live: reads(true),
                writes,
                defines: cover(false),
                defines_live: cover(true),
            });
        }
        Ok(Self(effects))
    }

    pub(super) fn of_transfer(
        graph: &Graph,
        op: impl Display,
        transfer: &Transfer,
        access: Access,
    ) -> Result<Self> {
        let touches = transfer.places().map(|place| Touch {
            variable: place.variable,
            elements: place.elements(),
            access,
            limited: false,
        });
        Self::new(graph, op, touches.collect::<Vec<_>>().iter())
    }

    /// Each variable used, and whether it is written.
    pub(super) fn variables(&self) -> impl Iterator<Item = (VariableId, bool)> {
        self.0.iter().map(|effect| (effect.variable, effect.writes))
    }
}
