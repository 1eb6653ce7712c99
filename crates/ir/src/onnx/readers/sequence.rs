//! The one use of ONNX's sequences that exporters make: splitting a tensor, and taking parts of it.

use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::{Error, Lowering, Op, Result, Value, ValueInfo};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("SequenceAt", 11, sequence_at).note("Only of what `SplitToSequence` gives."),
    Operator::new("SplitToSequence", 11, split).note("Only `SequenceAt` may read the result."),
];

/// Stands for the parts of its operand until each is taken as a slice. It never runs.
#[derive(Clone, Debug)]
struct SplitToSequence {
    dim: usize,
    /// Where each part ends.
    ends: Vec<usize>,
    keeps_dim: bool,
}

impl Op for SplitToSequence {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, _: &mut Lowering<'_>) -> Result<()> {
        Err(Error::invalid("its sequence is read by something other than `SequenceAt`"))
    }
}

fn split(r: &mut Reader<'_>) -> Result<Value> {
    let (x, keeps_dim) = (r.input(0)?, r.flag("keepdims", 11, true)?);
    let (dim, given) = (r.axis(x, 0)?, r.optional_ints(1)?);
    let (size, is_list) =
        (r.info(x)?.dim(dim)?, r.optional_input(1).is_some_and(|it| r.graph()[it].info.rank() > 0));
    let sizes = given.clone().unwrap_or(vec![1]).into_iter().map(usize::try_from);
    let ends = match sizes.collect::<Result<Vec<_>, _>>().map_err(Error::invalid)?[..] {
        [part @ (1..)] if !is_list && size / part <= crate::limits::MAX_LIST => {
            Vec::from_iter((1..=size.div_ceil(part)).map(|count| size.min(count * part)))
        }
        ref sizes => Vec::from_iter(sizes.iter().scan(0usize, |end, &len| {
            *end = end.saturating_add(len);
            Some(*end)
        })),
    };
    let shares_all = ends.last().copied().unwrap_or(0) == size;
    require!(shares_all, "the split {:?} must share {size} positions", given.unwrap_or_default());
    r.apply_one(SplitToSequence { dim, ends, keeps_dim: keeps_dim || given.is_some() }, &[x])
}

fn sequence_at(r: &mut Reader<'_>) -> Result<Value> {
    let (sequence, position) = (r.input(0)?, r.int(1)?);
    let split =
        r.graph().producer(sequence).and_then(|it| Some((it.op_as().cloned()?, it.inputs[0])));
    let Some((SplitToSequence { dim, ends, keeps_dim }, x)) = split else {
        return Err(Error::invalid("only a sequence from `SplitToSequence` is supported"));
    };
    let count = ends.len() as i64;
    require!(
        (-count..count).contains(&position),
        "a sequence of {count} has no position {position}"
    );
    let index = position.rem_euclid(count) as usize;
    let part =
        r.slice(x, dim, index.checked_sub(1).map_or(0, |before| ends[before])..ends[index])?;
    if keeps_dim { Ok(part) } else { r.reshape_dims(part, dim..dim + 1, &[]) }
}
