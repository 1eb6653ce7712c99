//! Operators pass run-time extents on.

use ir::{Aliasing, Array, Builder, DType, Op, ReduceOp, Result, Value, ValueInfo};
use tilegraph::{Graph, Tensor};

use crate::support::{floats, run_on_each_target};

/// Its first input, with as many live rows as its second says.
#[derive(Debug)]
struct LiveRows;

impl Op for LiveRows {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::View
    }

    fn view(&self, _: &mut Graph, x: &[Tensor]) -> Result<Tensor> {
        Ok(x[0].with_extent(0, &x[1])?)
    }
}

/// Checks the sum of all that `build` makes of `[[1, 3], [4, 2], [9, 9]]`. It gets that with two
/// live rows, and then whole.
#[track_caller]
fn check(sum: f32, build: impl FnOnce(&mut Builder, Value, Value) -> Result<Value>) -> Result<()> {
    let mut b = Builder::new();
    let (x, rows) = (b.input("x", DType::F32, [3, 2])?, b.input("rows", DType::U32, [])?);
    let live = b.apply_one(LiveRows, &[x, rows])?;
    let y = build(&mut b, live, x).and_then(|y| b.cast(y, DType::F32))?;
    let total = b.reduce(ReduceOp::Add, y, Vec::from_iter(0..b.info(y)?.rank()))?;
    b.output("sum", total)?;
    let (x, rows) = (floats(&[3, 2], &[1., 3., 4., 2., 9., 9.]), Array::from_vec(&[], vec![2u32])?);
    for outputs in run_on_each_target(&b.finish()?, &[("x", &x), ("rows", &rows)]) {
        assert_eq!(outputs["sum"], floats(&[], &[sum]));
    }
    Ok(())
}

#[test]
fn dead_rows_stay_dead() -> Result<()> {
    check(5.0, |b, live, _| b.mean(live, [1]))?;
    check(15.0, |b, live, _| b.cumsum(live, 1))?;
    check(1.0, |b, live, _| b.argmax(live, 1))?;
    check(7.0, |b, live, _| Ok(b.top_k(live, 1, 1)?.0))?;
    check(10.0, |b, live, _| {
        let (table, indices) = (b.iota(DType::F32, [5])?, b.cast(live, DType::I64)?);
        b.gather(table, indices, 0)
    })
}

#[test]
fn a_concatenation_is_live_where_all_its_parts_are() -> Result<()> {
    check(20.0, |b, live, whole| b.concat(&[whole, live], 1))
}
