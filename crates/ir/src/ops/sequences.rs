//! The offsets and lengths of a padded batch, as attention takes them.

use formats::Array;
use tilegraph::DType;

use crate::{Builder, Graph, Lowering, Op, Result, Size, Value, ValueInfo};

/// Takes nothing, and gives the offsets and lengths of sequences that follow each other. It holds
/// their number and their length, of which at least one varies.
#[derive(Debug)]
pub(crate) struct EqualSequences(pub(crate) [Size; 2]);

impl EqualSequences {
    fn pinned(&self) -> Result<[Array; 2]> {
        let [count, length] = self.0.each_ref().map(Size::pin);
        let table = |first: usize, step: usize| -> Result<Array> {
            let mut array = Array::zeros(DType::I64, &[count])?;
            for (sequence, slot) in array.as_mut_slice::<i64>()?.iter_mut().enumerate() {
                *slot = (first + sequence * step) as i64;
            }
            Ok(array)
        };
        Ok([table(0, length)?, table(length, 0)?])
    }
}

impl Op for EqualSequences {
    fn infer(&self, _: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![ValueInfo::sized(DType::I64, &self.0[..1]); 2])
    }

    fn sizes(&self) -> &[Size] {
        &self.0
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        for (output, table) in self.pinned()?.iter().enumerate() {
            let tensor = cx.graph.add_constant(table.shape(), table.as_slice::<i64>()?, cx.name)?;
            cx.set_output(output, tensor)?;
        }
        Ok(())
    }
}

impl Builder {
    /// The offsets and lengths of `count` sequences of this `length` that follow each other.
    pub(crate) fn equal_sequences(&mut self, count: &Size, length: &Size) -> Result<[Value; 2]> {
        let op = EqualSequences([count.clone(), length.clone()]);
        if count.varies() || length.varies() {
            return self.apply(op, &[]).map(|tables| [tables[0], tables[1]]);
        }
        let [offsets, lengths] = op.pinned()?;
        Ok([self.constant(offsets)?, self.constant(lengths)?])
    }
}

impl Graph {
    /// The number of sequences and their length, if they are equal, follow each other, and are all
    /// the rows of `tokens`.
    pub(crate) fn padded_batch(
        &self,
        tokens: Value,
        [offsets, lengths]: [Value; 2],
    ) -> Option<[Size; 2]> {
        let batch = match self.producer(offsets) {
            Some(node) => {
                let EqualSequences(batch) = node.op_as()?;
                (node.outputs[..] == [offsets, lengths]).then(|| batch.clone())?
            }
            None => {
                let table = |value: Value| Some(self.constant(value)?.load().ok()?.to_f64());
                let (offsets, lengths) = (table(offsets)?, table(lengths)?);
                let length = *lengths.first()?;
                let is_padded = lengths.iter().all(|&other| other == length)
                    && (0..).zip(&offsets).all(|(i, &offset)| offset == f64::from(i) * length);
                is_padded.then(|| [offsets.len(), length as usize].map(Size::from))?
            }
        };
        (Size::product(&batch) == self[tokens].info.size(0).ok()?).then_some(batch)
    }
}
