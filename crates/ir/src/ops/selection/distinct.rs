//! The different rows of a matrix.

use std::cmp::Ordering;
use std::sync::Arc;

use tilegraph::{Codelet, CodeletError, DType, Element, Field, Vertex, VertexInfo};

use crate::error::require;
use crate::graph::op::exactly;
use crate::{Lowering, Op, Result, ValueInfo};

const OUTPUTS: [&str; 4] = ["firsts", "groups", "sizes", "count"];

/// Puts the equal rows of a matrix of `i64`, `u64` or `f64` in groups. NaNs are equal, and greatest.
///
/// It gives each group's first row, each row's group, each group's size, and the number of groups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DistinctRows {
    pub(crate) dtype: DType,
    /// Whether groups are numbered by their values, or else by their first rows.
    pub(crate) is_sorted: bool,
}

impl Op for DistinctRows {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [rows] = exactly(inputs)?;
        require!((rows.dtype(), rows.rank()) == (self.dtype, 2), "{rows} is not its matrix");
        let list = ValueInfo::new(DType::I64, &rows.shape()[..1]);
        Ok(vec![list.clone(), list.clone(), list.clone(), list.with_shape([])])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let mut fields = vec![cx.input(0)?];
        for output in 0..OUTPUTS.len() {
            let shape = cx.output_info(output)?.shape();
            fields.push(cx.graph.add_mapped_variable(DType::I64, shape, cx.name)?);
        }
        let mut set = cx.graph.compute_set(cx.name);
        set.add_vertex(0, &Arc::new(*self), &Vec::from_iter(&fields))?;
        cx.program.add(set);
        fields.into_iter().skip(1).zip(0..).try_for_each(|(it, output)| cx.set_output(output, it))
    }
}

impl Codelet for DistinctRows {
    fn fields(&self) -> Vec<Field> {
        let outputs = OUTPUTS.map(|name| Field::output(name, DType::I64));
        [Field::input("rows", self.dtype)].into_iter().chain(outputs).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        match self.dtype {
            DType::I64 => self.group::<i64>(vertex),
            DType::U64 => self.group::<u64>(vertex),
            _ => self.group::<f64>(vertex),
        }
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        (vertex.len(0) as u64).saturating_mul(vertex.len(1).max(2).ilog2().into())
    }
}

impl DistinctRows {
    fn group<T: Element + PartialOrd>(self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (values, firsts) = (vertex.read::<T>(0)?, vertex.write::<i64>(1)?);
        let (groups, sizes) = (vertex.write::<i64>(2)?, vertex.write::<i64>(3)?);
        let width = values.len() / firsts.len().max(1);
        let row = |number: i64| &values[number as usize * width..][..width];
        let is_nan = |x: &T| x.partial_cmp(x).is_none();
        let compare = |first: i64, second: i64| {
            let order = |(x, y): (&T, &T)| x.partial_cmp(y).unwrap_or(is_nan(x).cmp(&is_nan(y)));
            let mut orders = row(first).iter().zip(row(second)).map(order);
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        };

        // Until their turn, `firsts` holds the rows in order, and `sizes` each group's new number.
        firsts.iter_mut().zip(0..).for_each(|(it, number)| *it = number);
        firsts.sort_unstable_by(|&first, &second| compare(first, second));
        let mut count = 0;
        for equal in firsts.chunk_by(|&first, &second| compare(first, second).is_eq()) {
            equal.iter().for_each(|&row| groups[row as usize] = count);
            count += 1;
        }
        if !self.is_sorted {
            sizes.fill(-1);
            let mut met = 0;
            for group in groups.iter_mut() {
                let new = &mut sizes[*group as usize];
                if *new < 0 {
                    (*new, met) = (met, met + 1);
                }
                *group = *new;
            }
        }
        sizes.fill(0);
        for (row, &group) in groups.iter().enumerate().rev() {
            firsts[group as usize] = row as i64;
            sizes[group as usize] += 1;
        }
        vertex.write::<i64>(4)?[0] = count;
        Ok(())
    }
}
