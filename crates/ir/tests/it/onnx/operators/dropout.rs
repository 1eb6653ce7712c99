//! Dropout's masks.

use ir::{Array, Builder, DType, Result, Session, Value};

use super::case::{Case, tensor};
use crate::support::{each_target, run_on_each_target};

#[test]
fn masks_differ_between_nodes_and_seeds_but_not_between_targets() -> Result<()> {
    let (mut b, ones) = (Builder::new(), tensor("f32[4000]1..1", 0));
    let x = b.input("x", DType::F32, ones.shape())?;
    for name in ["first", "second"] {
        let y = b.dropout(x, 0.75)?;
        b.output(name, y)?;
    }
    let graph = b.finish()?;
    let [host, tiles] = run_on_each_target(&graph, &[("x", &ones)]);
    assert_eq!(host["first"], tiles["first"]);
    assert_ne!(host["first"], host["second"]);
    let count = |value| host["first"].to_f64().into_iter().filter(|&x| x == value).count();
    assert_eq!(count(0.0) + count(4.0), 4000);
    // Five standard deviations.
    assert!(count(4.0).abs_diff(1000) < 137);

    let mut session = Session::new(&graph, &each_target()[0])?;
    session.write_setting("dropout_seed", &Array::from_vec(&[], vec![1u64])?)?;
    assert_ne!(session.run(&[("x", &ones)])?["first"], host["first"]);
    Ok(())
}

#[test]
fn the_mask_output_says_what_was_kept() -> Result<()> {
    let case = Case::parse("13 Dropout(f32[64]1..1, []{0.5}, bool[]{1}) -> 2");
    for outputs in run_on_each_target(&case.graph()?, &case.inputs()) {
        let mask = outputs["y1"].to_f64();
        assert!(mask.contains(&0.0) && mask.contains(&1.0));
        assert_eq!(outputs["y0"].to_f64(), Vec::from_iter(mask.iter().map(|kept| 2.0 * kept)));
    }
    Ok(())
}

/// `x` through two nested loops and two calls, whose twelve masks each have a bit of the result.
fn twelve_masks(b: &mut Builder, x: Value) -> Result<Value> {
    let info = b.info(x)?.clone();
    let (zero, go) = (b.full(info.dtype(), info.shape(), 0)?, b.input("go", DType::Bool, [])?);
    let inner = b.function("inner", &[info.clone(), info.clone()], |b, given| {
        // Outer values are captured both before and after the dropout.
        let shifted = b.add(given[0], given[0]).and_then(|sum| b.mul(sum, given[1]))?;
        let kept = b.if_else(go, |b| Ok(vec![b.dropout(x, 0.5)?]), |_| Ok(vec![zero]))?[0];
        let spare = b.scale(x, 0.0)?;
        let bit = b.scale(kept, 0.5).and_then(|bit| b.add(bit, spare))?;
        Ok(vec![b.add(shifted, bit)?])
    })?;
    let one = b.full(info.dtype(), info.shape(), 1)?;
    let outer = b.function("outer", &[info], |b, given| {
        b.repeat(2, given, |b, _, sum| b.repeat(3, sum, |b, _, sum| b.call(&inner, &[sum[0], one])))
    })?;
    b.call(&outer, &[zero]).and_then(|first| b.call(&outer, &first)).map(|second| second[0])
}

#[test]
fn each_round_and_call_has_its_own_mask_and_the_gradient_has_the_same() -> Result<()> {
    const LEN: usize = 2000;
    let (mut b, ones) = (Builder::new(), tensor("f32[2000]1..1", 0));
    let x = b.input("x", DType::F32, [LEN])?;
    let y = twelve_masks(&mut b, x)?;
    let gradient = b.gradients(y, &[x])?[0].unwrap();
    b.output("y", y)?;
    b.output("gradient", gradient)?;
    let go = tensor("bool[]{1}", 0);
    let [host, tiles] = run_on_each_target(&b.finish()?, &[("x", &ones), ("go", &go)]);
    assert_eq!(host, tiles);
    // The result is linear in `x`, which is 1.
    assert_eq!(host["gradient"], host["y"]);
    let words = Vec::from_iter(host["y"].to_f64().into_iter().map(|word| word as u32));
    for (first, second) in (0..12).flat_map(|first| (0..first).map(move |it| (first, it))) {
        let agree = words.iter().filter(|&word| (word >> first ^ word >> second) & 1 == 0).count();
        // Five standard deviations.
        assert!(agree.abs_diff(LEN / 2) < 112, "masks {first} and {second} agree at {agree}");
    }
    Ok(())
}
