//! A tensor's values as nested lists.

use std::io::{self, Write};

use kernels::with_element;

use crate::TensorInfo;

pub(super) fn print(
    out: &mut dyn Write,
    title: &str,
    info: &TensorInfo,
    dense: &[u8],
) -> io::Result<()> {
    write!(out, "{title}: ")?;
    if dense.is_empty() {
        return writeln!(out, "[]");
    }
    let shape = info.shape();
    // The lists that begin at a position are those that end just before it.
    let boundaries = |position: usize| {
        let inside = shape.iter().rev().scan(1, |inside, size| {
            *inside *= size;
            Some(*inside)
        });
        inside.take_while(|inside| position.is_multiple_of(*inside)).count()
    };
    for (position, bytes) in dense.chunks_exact(info.dtype().size()).enumerate() {
        write!(out, "{}{:[<2$}", if position == 0 { "" } else { ", " }, "", boundaries(position))?;
        with_element!(info.dtype(), T => write!(out, "{:?}", bytemuck::pod_read_unaligned::<T>(bytes)))?;
        write!(out, "{:]<1$}", "", boundaries(position + 1))?;
    }
    writeln!(out)?;
    out.flush()
}
