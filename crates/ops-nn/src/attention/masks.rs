//! The masks of attention: their checks, their fields, and finding a block of them in a run.

use std::ops::Range;

use kernels::Layout;
use tilegraph::{CodeletError, DType, Field, Tensor, Vertex, View, with_element};

use super::AttentionOptions;
use super::sequences::Span;
use crate::call::Call;
use crate::{Error, Result};

/// What is added to the scores, and which of them are erased first.
pub(super) struct Masks {
    masks: [Option<Mask>; 2],
    /// The position in the masks of each sequence's first query and first key.
    starts: Option<Tensor>,
}

struct Mask {
    /// A vector if there are strides, and otherwise of rank 4.
    values: Tensor,
    strides: Option<Tensor>,
}

impl Masks {
    /// Checks the masks among the options, whose float types have been checked already.
    pub(super) fn new(
        call: &Call,
        options: &AttentionOptions,
        sequences: usize,
        heads: usize,
    ) -> Result<Self> {
        let check = |values: &Option<Tensor>, strides: &Option<Tensor>| match (values, strides) {
            (None, None) => Ok(None),
            (None, Some(_)) => {
                let (option, needed) = ("mask_strides", "the mask that they belong to");
                Err(Error::MissingOption { name: call.name(), option, needed })
            }
            (Some(mask), None) => {
                let values = mask.unsqueeze(vec![0; 4usize.saturating_sub(mask.rank())])?;
                let shape = [sequences, heads, values.dim(2)?, values.dim(3)?];
                call.broadcast("the mask", mask, &shape)?;
                Ok(Some(Mask { values, strides: None }))
            }
            (Some(mask), Some(strides)) => {
                call.check_shape("a mask with strides", mask, &[mask.len()])?;
                check_positions(call, "the mask's strides", strides, 4)?;
                call.check_no_extents(strides, [0])?;
                Ok(Some(Mask { values: mask.clone(), strides: Some(strides.clone()) }))
            }
        };
        let [mask_strides, erased_strides] = &options.mask_strides;
        let masks = [check(&options.mask, mask_strides)?, check(&options.erased, erased_strides)?];
        if let Some(starts) = &options.mask_starts {
            check_positions(call, "the mask's starts", starts, sequences)?;
        }
        let starts = options.mask_starts.clone().filter(|_| masks.iter().any(Option::is_some));
        Ok(Self { masks, starts })
    }

    /// The most positions that the masks' shapes allow along `dim`, if they set a limit.
    pub(super) fn limit(&self, dim: usize) -> Option<usize> {
        let shaped = self.masks.iter().flatten().filter(|mask| mask.strides.is_none());
        shaped.map(|mask| mask.values.shape()[dim]).filter(|&size| size != 1).min()
    }

    pub(super) fn fields(&self) -> MaskFields {
        let describe = |mask: &Mask| (mask.values.dtype(), mask.strides.is_some());
        let masks = self.masks.each_ref().map(|mask| mask.as_ref().map(describe));
        MaskFields { masks, has_starts: self.starts.is_some() }
    }

    /// Appends the last fields, and perhaps a last argument, of a vertex that works on `heads`.
    pub(super) fn connect(
        &self,
        heads: Range<usize>,
        fields: &mut Vec<Tensor>,
        args: &mut Vec<i64>,
    ) -> Result<()> {
        for Mask { values, strides } in self.masks.iter().flatten() {
            match strides {
                Some(strides) => fields.extend([values.clone(), strides.clone()]),
                None if values.shape()[1] == 1 => fields.push(values.clone()),
                None => fields.push(values.slice(1, heads.clone())?),
            }
        }
        fields.extend(self.starts.clone());
        if self.masks.iter().flatten().any(|mask| mask.strides.is_some()) {
            args.push(heads.start as i64);
        }
        Ok(())
    }
}

fn check_positions(call: &Call, role: &'static str, tensor: &Tensor, len: usize) -> Result<()> {
    call.check_integers(tensor)?;
    if tensor.dtype() != DType::I64 {
        let (name, tensor) = (call.name(), tensor.info());
        return Err(Error::BadType { name, role, tensor, expected: DType::I64 });
    }
    call.check_shape(role, tensor, &[len])
}

/// What a codelet knows of the [`Masks`].
#[derive(Clone, Copy, Debug)]
pub(super) struct MaskFields {
    /// Each one's type, and whether it has run-time strides.
    masks: [Option<(DType, bool)>; 2],
    has_starts: bool,
}

/// The scores of one sequence that a vertex is to compute.
pub(super) struct ScoreBlock {
    sequence: usize,
    /// How many heads the vertex has.
    heads: usize,
    /// The places of the queries and of the keys in the sequence.
    places: [Range<usize>; 2],
}

impl MaskFields {
    /// How many masks there are.
    pub(super) fn count(&self) -> usize {
        self.masks.iter().flatten().count()
    }

    pub(super) fn declare(&self) -> Vec<Field> {
        let mut fields = Vec::new();
        let names = [["mask", "mask_strides"], ["erased", "erased_strides"]];
        for (mask, [name, strides]) in self.masks.into_iter().zip(names) {
            match mask {
                Some((dtype, true)) => {
                    fields.extend([Field::input(name, dtype), Field::input(strides, DType::I64)]);
                }
                Some((dtype, false)) => fields.push(Field::input(name, dtype).strided()),
                None => {}
            }
        }
        fields.extend(self.has_starts.then(|| Field::input("mask_starts", DType::I64)));
        fields
    }

    /// What is added to `block` and what is erased in it, each as `[heads, queries, keys]`. The
    /// masks' fields begin at `field`.
    pub(super) fn views<'v>(
        &self,
        vertex: &'v Vertex,
        mut field: usize,
        block: &ScoreBlock,
    ) -> Result<[Option<View<'v>>; 2], CodeletError> {
        let mut views = [None; 2];
        if block.places.iter().any(Range::is_empty) {
            return Ok(views);
        }
        let start = self.start(vertex, field, block.sequence)?;
        for (view, mask) in views.iter_mut().zip(self.masks) {
            let Some((_, has_strides)) = mask else { continue };
            let values = vertex.view(field)?;
            *view = Some(if has_strides {
                let first_head = vertex.args().last().map_or(0, |&head| head as usize);
                let strides = vertex.read::<i64>(field + 1)?.try_into()?;
                block.in_vector(values, strides, first_head, start)?
            } else {
                block.in_array(values, start)?
            });
            field += 1 + usize::from(has_strides);
        }
        Ok(views)
    }

    fn start(&self, vertex: &Vertex, field: usize, sequence: usize) -> Result<usize, CodeletError> {
        if !self.has_starts {
            return Ok(0);
        }
        let before: usize = self.masks.iter().flatten().map(|mask| 1 + usize::from(mask.1)).sum();
        let starts = vertex.read::<i64>(field + before)?;
        let live = starts.len();
        let &start = starts.get(sequence).ok_or(Error::NoMaskStart { sequence, live })?;
        Ok(usize::try_from(start).map_err(|_| Error::BadMaskStart { sequence, start })?)
    }
}

impl ScoreBlock {
    pub(super) fn new(sequence: usize, heads: usize, spans: [&Span; 2]) -> Self {
        Self { sequence, heads, places: spans.map(|span| span.in_sequence.clone()) }
    }

    fn shape(&self) -> [usize; 3] {
        [self.heads, self.places[0].len(), self.places[1].len()]
    }

    /// The positions of the queries and of the keys in a mask where the sequence begins at `start`.
    fn positions(&self, start: usize) -> [Range<usize>; 2] {
        self.places.clone().map(|it| start.saturating_add(it.start)..start.saturating_add(it.end))
    }

    /// This block of a mask of rank 4 that holds only the vertex's heads.
    fn in_array<'v>(&self, whole: View<'v>, start: usize) -> Result<View<'v>, CodeletError> {
        let (sequence, [queries, keys], mut mask) = (self.sequence, self.positions(start), whole);
        for (dim, range) in [(0, sequence..sequence + 1), (2, queries), (3, keys)] {
            if mask.shape()[dim] != 1 {
                mask = mask.slice(dim, range).map_err(|_| {
                    let [queries, keys] = self.positions(start);
                    Error::MaskTooSmall { sequence, queries, keys, shape: whole.shape().into() }
                })?;
            }
        }
        Ok(mask.index(0, 0)?.broadcast_to(&self.shape())?)
    }

    /// This block of a mask that lies in a vector with `strides`.
    fn in_vector<'v>(
        &self,
        vector: View<'v>,
        strides: [i64; 4],
        first_head: usize,
        start: usize,
    ) -> Result<View<'v>, CodeletError> {
        let (sequence, [queries, keys]) = (self.sequence, self.positions(start));
        let find = || {
            let mut terms =
                [sequence, first_head, queries.start, keys.start].into_iter().zip(strides);
            let offset = terms.try_fold(0i128, |sum, (position, stride)| {
                sum.checked_add(position as i128 * i128::from(stride))
            });
            let offset = usize::try_from(offset?).ok()?;
            let [_, head, query, key] = strides.map(|stride| isize::try_from(stride).ok());
            let layout = Layout::new(&self.shape(), &[head?, query?, key?]).ok()?;
            with_element!(vector.dtype(), T => {
                View::strided(vector.as_slice::<T>().ok()?, offset, layout).ok()
            })
        };
        let (view, len) = (find(), vector.len());
        Ok(view.ok_or(Error::MaskOutOfRange { sequence, queries, keys, strides, len })?)
    }
}
