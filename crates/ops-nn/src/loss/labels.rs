//! Checking labels at run time.

use std::sync::Arc;

use tilegraph::{Codelet, CodeletError, DType, Field, MAX_RANK, Tensor, Vertex, VertexInfo};

use crate::call::Call;
use crate::{Error, Result};

/// Adds a step that fails unless each live label is a class or is ignored, and returns the labels
/// as `i32`s, with -1 for the ignored ones.
pub(super) fn check(
    call: &mut Call,
    labels: &Tensor,
    classes: usize,
    ignored: Option<i64>,
) -> Result<Tensor> {
    let checked = call.graph.add_mapped_variable(DType::I32, labels.shape(), "classes")?;
    let checked = checked.with_extents_of(labels)?;
    let codelet = Arc::new(CheckLabels { dtype: labels.dtype(), classes, ignored });
    let mut set = call.graph.compute_set("labels");
    for (tile, region) in call.graph.tile_mapping(&checked)?.iter() {
        for part in region.split_strided(&[&checked, labels])? {
            let rows =
                Vec::from_iter([part.start()].into_iter().chain(part.strides()).map(|n| n as i64));
            let fields = [&labels.select(&part)?, &checked.select(&part)?];
            set.add_vertex_with(tile, &codelet, &fields, &rows)?;
        }
    }
    call.steps.add(set);
    Ok(checked)
}

/// Its arguments are the number of its first row, and the step in rows along each dimension.
#[derive(Debug)]
struct CheckLabels {
    dtype: DType,
    classes: usize,
    ignored: Option<i64>,
}

impl Codelet for CheckLabels {
    fn fields(&self) -> Vec<Field> {
        vec![
            Field::input("labels", self.dtype).strided(),
            Field::output("classes", DType::I32).strided(),
        ]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (labels, mut classes) = (vertex.view(0)?, vertex.view_mut(1)?);
        let index = &mut [0; MAX_RANK][..labels.shape().len()];
        for class in classes.iter_mut::<i32>()? {
            let label = labels.get_integer(index)?;
            *class = if self.ignored.map(i128::from) == Some(label) {
                -1
            } else if (0..self.classes as i128).contains(&label) {
                label as i32
            } else {
                let steps = index.iter().zip(&vertex.args()[1..]);
                let row = steps.fold(vertex.args()[0], |row, (&i, step)| row + i as i64 * step);
                let (row, classes) = (row as usize, self.classes);
                return Err(Error::LabelOutOfRange { row, label, classes }.into());
            };
            for (i, &size) in index.iter_mut().zip(labels.shape()).rev() {
                *i = (*i + 1) % size;
                if *i > 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let workers = vertex.target().workers();
        (20 + workers * (17 + 14 * vertex.len(0).div_ceil(workers))) as u64
    }
}
