//! What an event does to each variable.

use std::fmt::Display;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

use crate::algebra::Set;
use crate::graph::{Storage, Transfer};
use crate::tensor::VariableId;
use crate::vertex::Access;
use crate::{Error, Graph, Result};

/// The variables that hold the counts of some extents.
pub(super) type Counts = SmallVec<[VariableId; 2]>;

/// One use of some elements of a variable.
pub(super) struct Touch {
    pub(super) variable: VariableId,
    pub(super) elements: Set,
    pub(super) access: Access,
    /// Any extents that may leave some of the elements alone.
    pub(super) counts: Counts,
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
    /// If old values are read, the extents that every such read is under.
    pub(super) read_under: Option<Counts>,
    /// The extents that any write of an out field is under.
    pub(super) written_under: Counts,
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
        let mut by_variable = IndexMap::<VariableId, Vec<&Touch>, RandomState>::default();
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
            let (mut read_under, mut written_under) = (None::<Counts>, Counts::new());
            for Touch { access, counts, .. } in &touches {
                match access {
                    Access::Out => add_counts(&mut written_under, counts),
                    _ => read_under
                        .get_or_insert_with(|| counts.clone())
                        .retain(|c| counts.contains(c)),
                }
            }
            let cover = |with_limited: bool| {
                let set = touches
                    .iter()
                    .filter(|t| t.access == Access::Out && (with_limited || t.counts.is_empty()));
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
                read_under,
                written_under,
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
            counts: Counts::new(),
        });
        Self::new(graph, op, touches.collect::<Vec<_>>().iter())
    }

    /// Each variable used, and whether it is written.
    pub(super) fn variables(&self) -> impl Iterator<Item = (VariableId, bool)> {
        self.0.iter().map(|effect| (effect.variable, effect.writes))
    }
}

pub(super) fn add_counts(all: &mut Counts, new: &Counts) {
    for count in new {
        if !all.contains(count) {
            all.push(*count);
        }
    }
}
