//! Telling a user which input holds an index that is outside its table.

use formats::Array;
use tilegraph::{DType, DebugName};

use crate::graph::Origin;
use crate::ops::elementwise::Cast;
use crate::ops::lookup::Gather;
use crate::ops::view::{Permute, Reshape};
use crate::{Error, Graph, Result, Value};

/// The weights of a graph whose rows are looked up.
#[derive(Debug, Default)]
pub(crate) struct Lookups(Vec<Lookup>);

#[derive(Debug)]
struct Lookup {
    /// The input whose elements are the indices, if they are not computed.
    input: Option<String>,
    table: String,
    rows: usize,
}

impl Lookups {
    pub(crate) fn of(graph: &Graph) -> Self {
        let source = |mut value: Value| {
            while let Some(node) = graph.producer(value) {
                let is_same = node.op_as::<Reshape>().is_some()
                    || node.op_as::<Permute>().is_some()
                    || node.op_as::<Cast>().is_some()
                        && graph[node.inputs[0]].info.dtype().is_integer();
                value = is_same.then(|| node.inputs[0])?;
            }
            graph[value].name.as_deref().filter(|_| matches!(graph[value].origin, Origin::Input))
        };
        let lookups = graph.main().nodes.iter().map(|&node| &graph[node]).filter_map(|node| {
            let (dim, table) = (node.op_as::<Gather>()?.dim, &graph[node.inputs[0]]);
            let name =
                table.name.as_deref().filter(|_| matches!(table.origin, Origin::Weight(_)))?;
            let (input, rows) = (source(node.inputs[1]).map(Into::into), table.info.shape()[dim]);
            Some(Lookup { input, table: name.into(), rows })
        });
        Self(lookups.collect())
    }

    /// An error if the values of this input would fail a run.
    pub(crate) fn check(&self, input: &str, values: &Array) -> Result<()> {
        for lookup in self.0.iter().filter(|lookup| lookup.input.as_deref() == Some(input)) {
            let (values, rows) = (values.convert(DType::I64)?, lookup.rows as i64);
            if let Some(&index) =
                values.as_slice::<i64>()?.iter().find(|it| !(-rows..rows).contains(it))
            {
                let (table, input) = (lookup.table.clone(), Some(input.into()));
                return Err(Error::IndexOutOfRange {
                    index: index.into(),
                    table,
                    rows: lookup.rows,
                    input,
                });
            }
        }
        Ok(())
    }

    /// The failure of a run, in the model's terms if it is that of an index.
    pub(crate) fn explain(&self, error: Error) -> Error {
        if let Some((set, cause @ ops_slice::Error::IndexOutOfRange { index, tensor, dim, .. })) =
            failed_lookup(&error)
        {
            let (table, rows) = (tensor.name().to_string(), tensor.shape()[*dim]);
            let Some(lookup) = self.0.iter().find(|lookup| lookup.table == table) else {
                return Error::invalid(cause).in_node(format_args!("`{set}`"));
            };
            return Error::IndexOutOfRange {
                index: *index,
                table,
                rows,
                input: lookup.input.clone(),
            };
        }
        error
    }
}

/// Whether a run failed because an index is outside its table.
pub(crate) fn is_of_index(error: &Error) -> bool {
    matches!(failed_lookup(error), Some((_, ops_slice::Error::IndexOutOfRange { .. })))
}

fn failed_lookup(error: &Error) -> Option<(&DebugName, &ops_slice::Error)> {
    let Error::Graph(failure) = error else { return None };
    let tilegraph::Error::VertexFailed { set, cause, .. } = &**failure else { return None };
    Some((set, cause.downcast_ref()?))
}
