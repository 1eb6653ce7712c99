//! Feeding, fetching, weights and settings.

use ir::{Array, Builder, DType, Fetch, Graph, Result, Session, SessionOptions};

use crate::support::{each_target, floats};

/// `y = (x * w) * gain`, with a weight and a setting that nothing reads, and an empty weight.
fn scaled() -> Result<Graph> {
    let mut b = Builder::new();
    let (x, w) = (b.input("x", DType::F32, [2])?, b.weight("w", floats(&[2], &[1.0, 10.0]))?);
    b.weight("unused", floats(&[1], &[7.0]))?;
    b.setting("idle", floats(&[], &[0.0]))?;
    let (empty, gain) =
        (b.weight("empty", floats(&[0], &[]))?, b.setting("gain", floats(&[], &[2.0]))?);
    let (product, whole) = (b.mul(x, w)?, b.cast(x, DType::I8)?);
    b.name("product", product)?;
    b.name("whole", whole)?;
    let joined = b.concat(&[product, empty], 0)?;
    let y = b.mul(joined, gain)?;
    b.output("y", y)?;
    b.finish()
}

#[test]
fn batches_are_fetched_as_asked() -> Result<()> {
    let x = floats(&[4, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 120.0]);
    let cases = [
        (Fetch::All, floats(&[4, 2], &[1.0, 20.0, 3.0, 40.0, 5.0, 60.0, 7.0, 1200.0])),
        (Fetch::Final, floats(&[2], &[7.0, 1200.0])),
        (Fetch::Every(2), floats(&[2, 2], &[3.0, 40.0, 7.0, 1200.0])),
        (Fetch::Sum, floats(&[2], &[16.0, 1320.0])),
    ];
    for options in each_target() {
        let options =
            options.batches_per_run(4).fetch("whole", Fetch::Sum).fetch("y", Fetch::Final);
        for (fetch, product) in &cases {
            let mut session = Session::new(&scaled()?, &options.clone().fetch("product", *fetch))?;
            for _ in 0..2 {
                let outputs = session.run(&[("x", &x)])?;
                assert_eq!(&outputs["product"], product, "{fetch:?}");
                assert_eq!(outputs["whole"].as_slice::<i8>()?, [16, -124]);
                assert_eq!(outputs["y"], floats(&[2], &[14.0, 2400.0]));
            }
        }
    }
    Ok(())
}

#[test]
fn weights_and_settings_change_between_runs() -> Result<()> {
    for options in each_target() {
        let (mut session, mut y) = (Session::new(&scaled()?, &options)?, [0.0f32; 2]);
        assert_eq!(session.read_weight("unused")?, floats(&[1], &[7.0]));
        let new = [("w", floats(&[2], &[3.0, 4.0])), ("unused", floats(&[1], &[8.0]))];
        for (name, values) in new.iter().chain([&("empty", floats(&[0], &[]))]) {
            session.write_weight(name, values)?;
            assert_eq!(&session.read_weight(name)?, values);
        }
        session.write_setting("gain", &floats(&[], &[-1.0]))?;
        session.write_setting("idle", &floats(&[], &[5.0]))?;
        session.set_timing(true);
        session.bind().output("y", &mut y)?.input("x", &[1.0f32, 2.0])?.run()?;
        assert_eq!(y, [-3.0, -8.0]);
        let mut second = session.beside(&scaled()?, &options)?;
        second.bind().output("y", &mut y)?.input("x", &[1.0f32, 2.0])?.run()?;
        assert_eq!(y, [6.0, 16.0]);
        assert!(session.timed_profile().steps().iter().any(|step| step.measured.is_some()));
    }
    Ok(())
}

#[test]
fn mistakes_are_told_against_what_the_graph_wants() -> Result<()> {
    let (graph, options) = (scaled()?, SessionOptions::new());
    let (mut session, x) = (Session::new(&graph, &options)?, floats(&[2], &[1.0, 2.0]));
    let compile = |options| Session::new(&graph, &options).map(drop);
    let wrong_type = session.bind().input("x", &[1.0f64; 2]).map(drop);
    let mut three = [1.0f32; 3];
    let wrong_length = session.bind().output("y", &mut three).map(drop);
    let no_output = session.bind().input("x", &[1.0f32; 2])?.run();
    let errors = [
        session.run(&[]).map(drop),
        session.run(&[("X", &x)]).map(drop),
        session.run(&[("x", &x), ("x", &x)]).map(drop),
        session.run(&[("x", &floats(&[1, 2], &[1.0, 2.0]))]).map(drop),
        session.run(&[("x", &Array::zeros(DType::I32, &[2])?)]).map(drop),
        wrong_type,
        wrong_length,
        no_output,
        session.write_weight("unused", &x),
        session.read_weight("x").map(drop),
        session.write_setting("gain", &x),
        session.write_setting("w", &x),
        compile(options.clone().batches_per_run(0)),
        compile(options.clone().batches_per_run(4).fetch("y", Fetch::Every(3))),
        compile(options.clone().fetch("y", Fetch::Every(0))),
        compile(options.clone().fetch("w", Fetch::All)),
        compile(options.clone().fetch("produce", Fetch::All)),
    ];
    insta::assert_snapshot!(errors.map(|error| error.unwrap_err().to_string()).join("\n"));
    Ok(())
}

#[test]
fn each_pass_can_be_shown() -> Result<()> {
    let (graph, options, mut shown) = (scaled()?, SessionOptions::new(), Vec::new());
    Session::show_passes(&graph, &options, |_, graph, _| shown.push(graph.to_string()))?;
    assert!(shown[0].contains("%whole") && !shown[1].contains("%whole"), "pruning removes it");
    assert_eq!(shown.last(), Some(&Session::new(&graph, &options)?.graph().to_string()));
    Ok(())
}
