//! The copies that move a value from one layout of rows to another, or take a view of it.

use super::Pass;
use crate::compile::passes::rows::RowLayout;
use crate::compile::passes::strides::{Factor, by_dimension, by_stride};
use crate::graph::Node;
use crate::ops::restride::Restride;
use crate::ops::view::{Broadcast, Concat, Permute};
use crate::{Builder, Error, Result, Size, Value};

/// A value as elements of a kept tensor, with one stride for each dimension.
#[derive(Clone)]
pub(super) struct Strided {
    tensor: Value,
    first: Size,
    strides: Vec<Size>,
}

impl Strided {
    /// The same elements, broadcast from `own` sizes to this rank.
    fn broadcast(mut self, own: &[Size], rank: usize) -> Self {
        self.strides
            .iter_mut()
            .zip(own)
            .filter(|dim| *dim.1 == 1)
            .for_each(|dim| *dim.0 = 0.into());
        self.strides.splice(0..0, vec![0.into(); rank - own.len()]);
        self
    }
}

impl Pass<'_> {
    /// `value`, broadcast to `sizes`, as it is kept in `layout`.
    pub(super) fn arrange(
        &mut self,
        b: &mut Builder,
        value: Value,
        sizes: &[Size],
        layout: &RowLayout,
    ) -> Result<Value> {
        let (form, own) = (self.form(b, value), b.sizes(value)?);
        let is_whole = Size::product(&own) == Size::product(sizes);
        if is_whole && form.layout == *layout {
            return b.reshape(form.tensor, self.kept_shape(sizes, layout)?);
        }
        let key = (value, sizes.to_vec(), layout.clone());
        if let Some(&known) = self.arranged.get(&key) {
            return Ok(known);
        }
        let tensor = if is_whole && form.layout.element_walk() == layout.element_walk() {
            self.recount(b, form.tensor, sizes, layout)?
        } else if is_whole
            && *layout == RowLayout::in_order(sizes)
            && !self.views.contains_key(&value)
        {
            self.copy_in_order(b, value, sizes)?
        } else {
            let source = self.strided(b, value)?.broadcast(&own, sizes.len());
            self.copy(b, sizes, layout, None, &[(0.into(), source)])?
        };
        Ok(*self.arranged.entry(key).or_insert(tensor))
    }

    /// Adds the copy for a view that does not treat rows alone.
    pub(super) fn copy_view(&mut self, b: &mut Builder, node: &Node) -> Result<()> {
        let (input, output) = (node.inputs[0], node.outputs[0]);
        let (own, sizes) = (b.sizes(input)?, b.sizes(output)?);
        let mut layout = RowLayout::of_varying(&sizes);
        let tensor = if let Some(&Concat { dim }) = node.op_as() {
            let (mut parts, mut end) = (Vec::new(), Size::from(0));
            for &part in &node.inputs {
                end = end + b.info(part)?.size(dim)?;
                parts.push((end.clone(), self.strided(b, part)?));
            }
            self.copy(b, &sizes, &layout, Some(dim), &parts)?
        } else if let Some(view) = self.view_of(b, node)? {
            self.views.insert(output, view.clone());
            self.copy(b, &sizes, &layout, None, &[(0.into(), view)])?
        } else {
            layout = RowLayout::in_order(&sizes);
            match Size::product(&own) == Size::product(&sizes) {
                true => {
                    let in_order = self.arrange(b, input, &own, &RowLayout::in_order(&own))?;
                    self.recount(b, in_order, &sizes, &layout)?
                }
                false => self.copy_in_order(b, input, &sizes)?,
            }
        };
        self.set(output, tensor, layout);
        Ok(())
    }

    /// The strides of a slice, a broadcast or a permutation.
    fn view_of(&mut self, b: &mut Builder, node: &Node) -> Result<Option<Strided>> {
        let input = node.inputs[0];
        Ok(Some(if let Some((dim, step, [start, _])) = node.as_slice() {
            let mut view = self.strided(b, input)?;
            view.first = view.first + start * &view.strides[dim];
            view.strides[dim] = &view.strides[dim] * Size::signed(step as i64);
            view
        } else if let Some(Broadcast(sizes)) = node.op_as() {
            self.strided(b, input)?.broadcast(&b.sizes(input)?, sizes.len())
        } else if let Some(Permute(order)) = node.op_as() {
            let view = self.strided(b, input)?;
            Strided {
                strides: order.iter().map(|&dim| view.strides[dim].clone()).collect(),
                ..view
            }
        } else {
            return Ok(None);
        }))
    }

    fn strided(&mut self, b: &mut Builder, value: Value) -> Result<Strided> {
        if let Some(view) = self.views.get(&value) {
            return Ok(view.clone());
        }
        let (form, sizes) = (self.form(b, value), b.sizes(value)?);
        let dims = by_dimension(&form.layout.element_walk(), &sizes);
        let (tensor, strides) = match dims.filter(|dims| dims.iter().all(|dim| dim.len() <= 1)) {
            Some(dims) => (
                form.tensor,
                dims.iter()
                    .map(|dim| dim.first().map_or(0.into(), |it| it.stride.clone()))
                    .collect(),
            ),
            None => (
                self.copy_in_order(b, value, &sizes)?,
                (0..sizes.len()).map(|dim| Size::product(&sizes[dim + 1..])).collect(),
            ),
        };
        Ok(Strided { tensor, first: 0.into(), strides })
    }

    /// The same elements in the same order, as the rows of another layout.
    fn recount(
        &mut self,
        b: &mut Builder,
        tensor: Value,
        sizes: &[Size],
        layout: &RowLayout,
    ) -> Result<Value> {
        let tensor = b.reshape(tensor, self.kept_shape(sizes, layout)?)?;
        if sizes.iter().any(Size::varies) {
            self.live(b, tensor, &layout.rows())
        } else {
            Ok(tensor)
        }
    }

    /// The elements of `value` in row-major order, kept as a value of these `sizes`.
    fn copy_in_order(&mut self, b: &mut Builder, value: Value, sizes: &[Size]) -> Result<Value> {
        let form = self.form(b, value);
        let (counts, strides) =
            form.layout.element_walk().into_iter().map(|it| (it.count, it.stride)).unzip();
        let source = Strided { tensor: form.tensor, first: 0.into(), strides };
        self.restride(b, sizes, &RowLayout::in_order(sizes), counts, None, vec![(0.into(), source)])
    }

    /// A value of these `sizes` whose parts each end at some position along `dim`.
    fn copy(
        &mut self,
        b: &mut Builder,
        sizes: &[Size],
        layout: &RowLayout,
        dim: Option<usize>,
        parts: &[(Size, Strided)],
    ) -> Result<Value> {
        let unsuited = || Error::invalid(format_args!("{sizes:?} cannot be copied by loops"));
        // For each factor of the layout, its dimension and its stride in that.
        let (mut factors, mut places) = (Vec::<Factor>::new(), Vec::new());
        for (dim, own) in layout.dims(sizes).ok_or_else(unsuited)?.into_iter().enumerate() {
            let within = |index: usize| Size::product(own[index + 1..].iter().map(|it| &it.count));
            places.extend((0..own.len()).map(|index| (dim, within(index))));
            factors.extend(own);
        }
        let order = by_stride(&factors);
        let axis = dim
            .map(|dim| order.iter().position(|&it| places[it].0 == dim).ok_or_else(unsuited))
            .transpose()?;
        let by_loop = |(end, part): &(Size, Strided)| {
            let strides =
                order.iter().map(|&it| &part.strides[places[it].0] * &places[it].1).collect();
            (end.clone(), Strided { strides, ..part.clone() })
        };
        let counts = order.iter().map(|&it| factors[it].count.clone()).collect();
        self.restride(b, sizes, layout, counts, axis, parts.iter().map(by_loop).collect())
    }

    /// Copies `parts`, each with a stride for every loop and the index along `axis` at which it ends.
    /// Without an `axis` there is a single part, which fills the whole result.
    fn restride(
        &mut self,
        b: &mut Builder,
        sizes: &[Size],
        layout: &RowLayout,
        mut counts: Vec<Size>,
        axis: Option<usize>,
        mut parts: Vec<(Size, Strided)>,
    ) -> Result<Value> {
        if counts.is_empty() {
            counts.push(1.into());
            parts[0].1.strides.push(0.into());
        }
        if axis.is_none() {
            parts[0].0 = counts[0].clone();
        }
        let op = Restride {
            output: b.info(parts[0].1.tensor)?.with_shape(self.kept_shape(sizes, layout)?),
            has_rows: sizes.iter().any(Size::varies),
            loops: counts.len(),
            axis: axis.unwrap_or(0),
        };
        let (mut numbers, mut inputs) = ([vec![Size::product(sizes)], counts].concat(), Vec::new());
        for (end, Strided { tensor, first, strides }) in parts {
            numbers.extend([end, first].into_iter().chain(strides));
            inputs.push(tensor);
        }
        inputs.splice(0..0, [self.vector(b, &numbers)?, self.vector(b, &[layout.rows()])?]);
        b.apply_one(op, &inputs)
    }
}
