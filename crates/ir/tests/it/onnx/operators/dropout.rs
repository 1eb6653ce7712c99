//! Dropout's masks.

use ir::{Array, Builder, DType, Result, Session};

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
