//! Dropout, whose mask is never stored.

use ops_elementwise::Expr;
use tilegraph::DType;

use crate::error::require;
use crate::graph::{Origin, SEED, Values};
use crate::random::mix_expr;
use crate::{Backward, Builder, Data, Graph, Op, Result, Value};

/// Takes the operand, the seed and the stream. The mask also depends on each element's position in
/// the output, so the formula must not be fused into one of another shape.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dropout {
    pub(crate) probability: f64,
    /// If not, it passes its operand on, until [`Graph::switch_dropout`] says otherwise.
    pub(crate) active: bool,
}

impl Op for Dropout {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        Some(match self.active {
            true => ops_nn::dropout_expr(&x[0], &x[1], &x[2], self.probability, types[0]),
            false => x[0].clone(),
        })
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        cx.set(0, b.apply_one(*self, &[cx.grad()?, cx.input(1)?, cx.input(2)?])?)
    }
}

/// Takes a stream and an integer, and gives another stream for each value of either.
#[derive(Debug)]
pub(crate) struct SplitStream;

impl Op for SplitStream {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let [stream, number] = x else { return None };
        Some(mix_expr(&(mix_expr(stream) + number.cast(DType::U64))))
    }
}

impl Graph {
    pub(crate) fn has_dropout(&self) -> bool {
        let mut nodes = self.bodies().into_iter().flat_map(|body| &self[body].nodes);
        nodes.any(|&node| self[node].op_as::<Dropout>().is_some())
    }

    /// Turns every dropout on or off, or with `None` leaves each as it was made. Those that are
    /// then off are removed.
    pub(crate) fn switch_dropout(&mut self, on: Option<bool>) -> Result<()> {
        self.rewrite(|b, id| {
            let Some(&op) = b.graph()[id].op_as::<Dropout>() else { return Ok(None) };
            let inputs = b.graph()[id].inputs.clone();
            let output = match (on.unwrap_or(op.active), op.active) {
                (true, true) => return Ok(None),
                (true, false) => b.apply_one(Dropout { active: true, ..op }, &inputs)?,
                (false, _) => inputs[0],
            };
            Ok(Some(Values::from_slice(&[output])))
        })
    }
}

impl Builder {
    /// Zeroes each element of `x` with this `probability`, and divides the rest by
    /// `1 - probability`.
    ///
    /// The mask follows from the `u64` [setting](Self::setting) `dropout_seed`, which training
    /// changes at each step, and which a session keeps until it is written. Each use of this
    /// method, each round of a loop around it and each call of a function has a mask of its own.
    pub fn dropout(&mut self, x: Value, probability: f64) -> Result<Value> {
        let randomness = self.randomness()?;
        self.dropout_with(Dropout { probability, active: true }, x, randomness)
    }

    pub(crate) fn dropout_with(
        &mut self,
        op: Dropout,
        x: Value,
        [seed, stream]: [Value; 2],
    ) -> Result<Value> {
        let (probability, info) = (op.probability, self.info(x)?);
        require!(info.dtype().is_float(), "dropout takes floats, not {info}");
        require!((0.0..=1.0).contains(&probability), "the probability {probability} is not 0 to 1");
        if probability == 0.0 { Ok(x) } else { self.apply_one(op, &[x, seed, stream]) }
    }

    /// The graph's seed, and a new stream.
    pub(crate) fn randomness(&mut self) -> Result<[Value; 2]> {
        let graph = self.graph();
        let seed = match graph.names.get(SEED) {
            Some(&seed) if matches!(graph[seed].origin, Origin::Setting(_)) => seed,
            _ => self.setting(SEED, Data::scalar(DType::U64, 0)?)?,
        };
        Ok([seed, self.new_stream()?])
    }

    /// A stream that nothing else has, nor any other run of the open body.
    pub(crate) fn new_stream(&mut self) -> Result<Value> {
        let own = self.scalar(DType::U64, self.graph().values().len() as u64)?;
        let mut numbers = self.run_numbers().into_iter();
        numbers.try_fold(own, |stream, number| self.apply_one(SplitStream, &[stream, number]))
    }
}
