//! Who reads each value.

use smallvec::SmallVec;

use super::{Graph, NodeId, Value};

/// The readers of every value, as they were when this was made.
pub(crate) struct Uses {
    readers: Vec<SmallVec<[NodeId; 2]>>,
    returned: Vec<bool>,
}

impl Graph {
    pub(crate) fn uses(&self) -> Uses {
        let count = self.values.len();
        let mut uses = Uses { readers: vec![SmallVec::new(); count], returned: vec![false; count] };
        for body in self.bodies() {
            for &node in &self[body].nodes {
                self[node].inputs.iter().for_each(|input| uses.readers[input.index()].push(node));
            }
            self[body].outputs.iter().for_each(|output| uses.returned[output.index()] = true);
        }
        uses
    }
}

impl Uses {
    /// In order of running, once for each input that it is.
    pub(crate) fn readers(&self, value: Value) -> &[NodeId] {
        self.readers.get(value.index()).map_or(&[], |readers| readers)
    }

    /// Whether it is an output of its body.
    pub(crate) fn is_returned(&self, value: Value) -> bool {
        self.returned.get(value.index()) == Some(&true)
    }
}
