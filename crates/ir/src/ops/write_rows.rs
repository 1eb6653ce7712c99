//! Writing listed rows of a state where it lies.

use std::sync::Arc;

use ops_slice::SliceOptions;
use tilegraph::{Codelet, CodeletError, DType, Field, Vertex, VertexInfo};

use crate::error::require;
use crate::graph::op::exactly;
use crate::graph::{BodyId, NodeId, Origin};
use crate::{Aliasing, Builder, Lowering, Op, Result, Value, ValueInfo};

/// Takes a state, how many of its rows are lent, positions, and a row for each. Gives the state.
#[derive(Debug)]
pub(crate) struct WriteRows;

impl Op for WriteRows {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [state, lent, positions, rows] = exactly(inputs)?;
        require!(
            lent.dtype().is_integer() && lent.len() == 1,
            "the count must be one integer, not {lent}"
        );
        require!(
            (positions.dtype(), positions.rank()) == (DType::I64, 1),
            "the positions must be a vector of i64, not {positions}"
        );
        state.size(0)?;
        let wanted = state.with_size(0, positions.size(0)?);
        require!(
            *rows == wanted && !state.is_empty(),
            "the rows must be {wanted} and not empty, but are {rows}"
        );
        Ok(vec![state.clone()])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(1)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (whole, lent, positions, rows) =
            (cx.input(0)?, cx.input(1)?, cx.input(2)?, cx.input(3)?);
        let state = whole.with_extent(0, &lent.reshape([1])?)?;
        if cx.graph.target().has_exchange() {
            let options = SliceOptions::new();
            ops_slice::multi_update_with(
                cx.graph, &whole, &rows, &positions, 0, &options, cx.program, cx.name,
            )?;
            return cx.set_output(0, state);
        }
        let rows = match rows.without_extents().strides() {
            Some(_) => rows,
            None => super::restride::contiguous(cx, &rows)?,
        };
        let mut set = cx.graph.compute_set(cx.name);
        set.add_vertex(0, &Arc::new(WriteListedRows(state.dtype())), &[&state, &positions, &rows])?;
        cx.program.add(set);
        cx.set_output(0, state)
    }
}

#[derive(Debug)]
struct WriteListedRows(DType);

impl Codelet for WriteListedRows {
    fn fields(&self) -> Vec<Field> {
        let (state, rows) = (Field::in_out("state", self.0), Field::input("rows", self.0));
        vec![state.strided(), Field::input("positions", DType::I64), rows.strided()]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (mut state, rows) = (vertex.view_mut(0)?, vertex.view(2)?);
        let lent = state.shape()[0];
        for (row, &position) in (0..rows.shape()[0]).zip(vertex.read::<i64>(1)?) {
            let place = usize::try_from(position).ok().filter(|&it| it < lent);
            let place = place.ok_or_else(|| {
                format!("the position {position} is outside the state's {lent} rows")
            })?;
            tilegraph::kernels::copy(
                vertex.simd(),
                rows.index(0, row)?,
                state.reborrow().index(0, place)?,
            )?;
        }
        Ok(())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let bytes = (vertex.len(2) * self.0.size()) as u64;
        vertex.target().copy_cycles(bytes, bytes)
    }
}

impl Builder {
    /// Writes `rows` at the `positions` of a [state](Self::state), and gives its [first](Self::first_rows)
    /// `lent` rows as they then are. On the host a run need lend no more of it than those. A state is
    /// written once in a graph, and a position outside it fails the run.
    ///
    /// ```
    /// # use ir::{Builder, DType, Session, SessionOptions};
    /// let mut b = Builder::new();
    /// let (log, lent) = (b.state("log", DType::F32, [1000])?, b.input("lent", DType::I64, [])?);
    /// let (at, entry) = (b.input("at", DType::I64, [1])?, b.input("entry", DType::F32, [1])?);
    /// b.write_rows(log, lent, at, entry)?;
    /// let mut session = Session::new(&b.finish()?, &SessionOptions::new())?;
    ///
    /// let mut log = [1.0f32, 2.0, 3.0];
    /// let mut run = session.bind();
    /// run.state("log", &mut log)?.input("lent", &[3i64])?;
    /// run.input("at", &[1i64])?.input("entry", &[7.0f32])?.run()?;
    /// drop(run);
    /// assert_eq!(log, [1.0, 7.0, 3.0]);
    /// # Ok::<(), ir::Error>(())
    /// ```
    pub fn write_rows(
        &mut self,
        state: Value,
        lent: Value,
        positions: Value,
        rows: Value,
    ) -> Result<Value> {
        let (graph, info) = (self.graph(), self.info(state)?);
        require!(
            matches!(graph[state].origin, Origin::State) && self.body() == BodyId::MAIN,
            "only a state can be written, outside any subgraph; make {info} with `Builder::state`"
        );
        let writes =
            |&id: &NodeId| graph[id].op_as::<WriteRows>().is_some() && graph[id].inputs[0] == state;
        require!(
            !graph.main().nodes.iter().any(writes),
            "{} is written twice; write all its rows at once",
            graph.describe_value(state)
        );
        self.apply_one(WriteRows, &[state, lent, positions, rows])
    }
}
