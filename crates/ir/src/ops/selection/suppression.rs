//! Non-maximum suppression: of the boxes that overlap, the one with the best score stays.

use std::sync::Arc;

use tilegraph::{Bool, Codelet, CodeletError, DType, Field, Vertex, VertexInfo};

use crate::error::require;
use crate::graph::op::exactly;
use crate::{Lowering, Op, Result, ValueInfo};

/// Takes boxes of `[images, boxes, 4]` and scores of `[images, classes, boxes]`.
///
/// For each image and class it lists the boxes that stay, the best first and then filler. Its second
/// output says which entries are no filler. Both have the shape of the scores.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Suppress {
    /// Whether a box is a centre and two sizes, or else two opposite corners.
    pub(crate) is_centred: bool,
    pub(crate) most_boxes: usize,
    /// A box goes if its intersection with a better one is more than this share of their union.
    pub(crate) most_overlap: f32,
    /// A box goes unless its score is greater.
    pub(crate) least_score: Option<f32>,
}

impl Op for Suppress {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [boxes, scores] = exactly(inputs)?;
        require!(
            matches!(*scores.shape(), [images, _, count] if boxes.shape() == [images, count, 4])
                && [boxes.dtype(), scores.dtype()] == [DType::F32; 2],
            "it takes f32[images, boxes, 4] and f32[images, classes, boxes], not {boxes} and {scores}"
        );
        Ok([DType::I64, DType::Bool].map(|dtype| ValueInfo::new(dtype, scores.shape())).into())
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (boxes, scores, shape) = (cx.input(0)?, cx.input(1)?, cx.input_info(1)?.shape());
        let chosen = cx.graph.add_mapped_variable(DType::I64, shape, cx.name)?;
        let stays = cx.graph.add_mapped_variable(DType::Bool, shape, cx.name)?;
        let (codelet, mut set) = (Arc::new(*self), cx.graph.compute_set(cx.name));
        for list in 0..if scores.is_empty() { 0 } else { shape[0] * shape[1] } {
            let (image, class) = (list / shape[1], list % shape[1]);
            let [scores, chosen, stays] =
                [&scores, &chosen, &stays].map(|it| it.index(0, image)?.index(0, class));
            let tile = list % cx.graph.tiles();
            set.add_vertex(
                tile,
                &codelet,
                &[&boxes.index(0, image)?, &scores?, &chosen?, &stays?],
            )?;
        }
        cx.program.add(set);
        cx.set_output(0, chosen)?;
        cx.set_output(1, stays)
    }
}

impl Codelet for Suppress {
    fn fields(&self) -> Vec<Field> {
        vec![
            Field::input("boxes", DType::F32),
            Field::input("scores", DType::F32),
            Field::output("chosen", DType::I64),
            Field::output("stays", DType::Bool),
        ]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (boxes, scores) = (vertex.read::<f32>(0)?.as_chunks().0, vertex.read::<f32>(1)?);
        let (chosen, mut count) = (vertex.write::<i64>(2)?, 0);
        // Adding zero makes the two zeros one score.
        let score = |number: i64| scores[number as usize] + 0.0;
        chosen.iter_mut().zip(0..).for_each(|(it, number)| *it = number);
        chosen.sort_unstable_by(|&a, &b| score(b).total_cmp(&score(a)).then(a.cmp(&b)));
        for place in 0..chosen.len() {
            let candidate = chosen[place];
            let hides =
                |&better: &i64| self.overlap(boxes[better as usize], boxes[candidate as usize]);
            if count < self.most_boxes
                && self.least_score.is_none_or(|least| score(candidate) > least)
                && !chosen[..count].iter().any(hides)
            {
                (chosen[count], count) = (candidate, count + 1);
            }
        }
        let stays = vertex.write::<Bool>(3)?.iter_mut().enumerate();
        stays.for_each(|(place, stays)| *stays = Bool::from(place < count));
        Ok(())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        const PER_PAIR: u64 = 20;
        let boxes = vertex.len(1);
        (boxes as u64 * PER_PAIR).saturating_mul(self.most_boxes.min(boxes) as u64)
    }
}

impl Suppress {
    /// Whether two boxes overlap too much. One without an area overlaps nothing.
    fn overlap(self, first: [f32; 4], second: [f32; 4]) -> bool {
        let span = |it: [f32; 4], axis: usize| match (it[axis], it[axis + 2]) {
            (centre, size) if self.is_centred => [centre - size / 2.0, centre + size / 2.0],
            (start, end) => [start.min(end), start.max(end)],
        };
        let (mut areas, mut common) = ([1.0; 2], 1.0);
        for axis in 0..2 {
            let [a, b] = [span(first, axis), span(second, axis)];
            areas = [areas[0] * (a[1] - a[0]), areas[1] * (b[1] - b[0])];
            common *= (a[1].min(b[1]) - a[0].max(b[0])).max(0.0);
        }
        common > 0.0 && common / (areas[0] + areas[1] - common) > self.most_overlap
    }
}
