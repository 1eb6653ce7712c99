//! The attributes that convolutions and pools share.

use ops_conv::Window;

use crate::Result;
use crate::error::require;
use crate::onnx::Reader;

/// The most that an entry may be, so that no sum or product of a few overflows.
const MAX_ENTRY: usize = 1 << 28;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AutoPad {
    /// The attribute `pads` gives the padding.
    Off,
    Valid,
    /// Enough to keep the size, but for the stride. An odd position goes at the end if `is_upper`.
    Same {
        is_upper: bool,
    },
}

/// How a node's kernel slides.
pub(super) struct Sliding {
    pub(super) kernel: Vec<usize>,
    pub(super) strides: Vec<usize>,
    dilations: Vec<usize>,
    /// All that come before the input, and then all that come after it.
    pub(super) pads: Vec<usize>,
    pub(super) auto_pad: AutoPad,
}

/// An attribute of `len` numbers that are at least `least`.
pub(super) fn sizes(
    r: &Reader<'_>,
    name: &str,
    len: usize,
    least: usize,
) -> Result<Option<Vec<usize>>> {
    let Some(given) = r.optional_attribute::<&[i64]>(name)? else { return Ok(None) };
    let is_size = |&size: &i64| (least as i64..=MAX_ENTRY as i64).contains(&size);
    require!(
        given.len() == len && given.iter().all(is_size),
        "its attribute `{name}` is {given:?}, but must be {len} numbers from {least} to {MAX_ENTRY}"
    );
    Ok(Some(given.iter().map(|&size| size as usize).collect()))
}

/// The spatial dimensions of a node's first input.
pub(super) fn field_of(r: &Reader<'_>) -> Result<Vec<usize>> {
    let info = r.info(r.input(0)?)?;
    require!(
        (3..=5).contains(&info.rank()),
        "it takes a batch, channels, and one to three more dimensions, not {info}"
    );
    let field = &info.shape()[2..];
    require!(field.iter().all(|&size| size <= MAX_ENTRY), "the limit of a side is {MAX_ENTRY}");
    Ok(field.into())
}

impl Sliding {
    /// The kernel is that of the `weights`, if there are any.
    pub(super) fn read(
        r: &Reader<'_>,
        weights: Option<&[usize]>,
        has_dilations: bool,
    ) -> Result<Self> {
        let rank = field_of(r)?.len();
        let declared = sizes(r, "kernel_shape", rank, 1)?;
        let own = weights.map(|shape| shape.get(2..).unwrap_or_default());
        if let Some(own) = own {
            let fits = own.len() == rank && own.iter().all(|size| (1..=MAX_ENTRY).contains(size));
            require!(
                fits,
                "the weights need two dimensions of channels, and then a kernel of {rank}"
            );
            if let Some(declared) = &declared {
                require!(
                    declared == own,
                    "its attribute `kernel_shape` is {declared:?}, but the weights have {own:?}"
                );
            }
        }
        let kernel = declared.or(own.map(Vec::from));
        require!(kernel.is_some(), "it needs the attribute `kernel_shape`");
        let choices = [
            ("NOTSET", AutoPad::Off),
            ("VALID", AutoPad::Valid),
            ("SAME_UPPER", AutoPad::Same { is_upper: true }),
            ("SAME_LOWER", AutoPad::Same { is_upper: false }),
        ];
        let auto_pad = r.choice("auto_pad", &choices)?;
        let pads = sizes(r, "pads", 2 * rank, 0)?.unwrap_or(vec![0; 2 * rank]);
        let is_unpadded = pads.iter().all(|&pad| pad == 0);
        require!(
            auto_pad == AutoPad::Off || is_unpadded,
            "it has both `auto_pad` and `pads`; give one"
        );
        let dilations = if has_dilations { sizes(r, "dilations", rank, 1)? } else { None };
        Ok(Self {
            kernel: kernel.unwrap_or_default(),
            strides: sizes(r, "strides", rank, 1)?.unwrap_or(vec![1; rank]),
            dilations: dilations.unwrap_or(vec![1; rank]),
            pads,
            auto_pad,
        })
    }

    /// The positions from the first tap of the first of so many outputs to the last tap of the last.
    pub(super) fn span(&self, dim: usize, outputs: usize) -> i64 {
        (outputs as i64 - 1) * self.strides[dim] as i64
            + (self.kernel[dim] as i64 - 1) * self.dilations[dim] as i64
            + 1
    }

    /// The padding before and after the input, where the automatic kind would add `total`.
    pub(super) fn padding(&self, dim: usize, total: i64) -> [i64; 2] {
        match self.auto_pad {
            AutoPad::Same { is_upper } => share(total, is_upper),
            _ => [dim, self.kernel.len() + dim].map(|place| self.pads[place] as i64),
        }
    }

    pub(super) fn with_padding(&self, padding: impl IntoIterator<Item = [i64; 2]>) -> Window {
        let (before, after): (Vec<_>, Vec<_>) = padding.into_iter().map(<(i64, i64)>::from).unzip();
        Window::new(&self.kernel)
            .strides(&self.strides)
            .dilations(&self.dilations)
            .padding(before, after)
    }

    /// The padding of each dimension of an input with this field.
    pub(super) fn padding_of(&self, field: &[usize]) -> Vec<[i64; 2]> {
        let total =
            |dim: usize| self.span(dim, field[dim].div_ceil(self.strides[dim])) - field[dim] as i64;
        (0..field.len()).map(|dim| self.padding(dim, total(dim))).collect()
    }
}

/// Divides some padding between the two ends.
pub(super) fn share(total: i64, is_upper: bool) -> [i64; 2] {
    let (less, more) = (total.max(0) / 2, (total.max(0) + 1) / 2);
    if is_upper { [less, more] } else { [more, less] }
}
