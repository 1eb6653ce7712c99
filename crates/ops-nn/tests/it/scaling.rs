//! Plans for whole machines, which are built but not run.

use ops_nn::{self as nn, AttentionOptions, Reduction};
use tilegraph::{CompileOptions, DType, Graph, LinearOptions, Sequence, Target, Tensor};

use crate::case::Outcome;

#[test]
fn rows_stay_on_their_tiles_unless_that_is_uneven() -> Outcome {
    let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
    let graph = &mut *graph.on_tiles(100..164)?;
    let x = graph.add_variable(DType::F16, [128, 96], "x")?;
    let backwards = LinearOptions::new().grain(96).first_tile(63).descending(true);
    graph.set_tile_mapping(&x, &graph.linear_mapping(DType::F16, x.len(), &backwards)?)?;
    let y = nn::softmax(graph, &x, 1, &mut program, "y")?;
    let (of_x, of_y) = (graph.tile_mapping(&x)?, graph.tile_mapping(&y)?);
    assert!((0..64).all(|tile| of_x.intervals(tile) == of_y.intervals(tile)));

    // Every column starts on one tile.
    let y = nn::softmax(graph, &x, 0, &mut program, "y")?;
    assert!(graph.tile_mapping(&y)?.used_tiles().count() >= 48);
    Ok(())
}

#[test]
fn building_does_not_depend_on_the_number_of_elements() -> Outcome {
    for target in [Target::host(), Target::mk2().with_tiles_per_chip(96)?] {
        let (graph, program) = (&mut Graph::new(target), &mut Sequence::new());
        let x = graph.add_mapped_variable(DType::F16, [64, 3000, 1024], "x")?;
        let scale = graph.add_mapped_variable(DType::F32, [1024], "scale")?;
        let labels = graph.add_mapped_variable(DType::I32, [64, 3000], "labels")?;
        let y = nn::layer_norm(graph, &x, &scale, &scale, program, "norm")?;
        let y = nn::softmax(graph, &y, 2, program, "softmax")?;
        nn::cross_entropy_loss_grad(graph, &y, &labels, 1.0, Reduction::Mean, program, "grad")?;

        let qkv = graph.add_mapped_variable(DType::F16, [512, 3, 12, 32], "qkv")?.move_dim(1, 0)?;
        let (q, k, v) = (qkv.index(0, 0)?, qkv.index(0, 1)?, qkv.index(0, 2)?);
        let spans = graph.add_mapped_variable(DType::U32, [16], "spans")?;
        nn::attention_with(
            graph,
            &q,
            &k,
            &v,
            &spans,
            &spans,
            &AttentionOptions::new(),
            program,
            "attention",
        )?;
        graph.compile_with(program.clone(), &CompileOptions::new().allow_out_of_memory(true))?;
        assert_eq!(graph.enumerated_runs(), 0);
    }
    Ok(())
}

/// Compiling fails if any tile overflows.
#[test]
fn ordinary_attention_fits_the_tiles() -> Outcome {
    for (dtype, shape) in [(DType::F32, [128, 12, 32]), (DType::F16, [2048, 16, 64])] {
        let (graph, program) = (&mut Graph::new(Target::mk2()), &mut Sequence::new());
        let x = &graph.add_mapped_variable(dtype, shape, "x")?;
        let spans = &graph.add_mapped_variable(DType::U32, [16], "spans")?;
        let options = &AttentionOptions::new();
        nn::attention_with(graph, x, x, x, spans, spans, options, program, "y").map(drop)?;
        let executable = graph.compile(program.clone())?;
        assert!(executable.profile().max_tile_memory().total() < 400_000);
    }
    Ok(())
}

#[test]
fn a_window_and_few_queries_save_a_tile_machine_time() -> Outcome {
    let cycles = |queries: usize, options: fn(&Tensor) -> AttentionOptions| -> Outcome<u64> {
        let (graph, program) = (&mut Graph::new(Target::mk2()), &mut Sequence::new());
        let q = &graph.add_mapped_variable(DType::F16, [queries, 9, 64], "q")?;
        let kv = &graph.add_mapped_variable(DType::F16, [1024, 3, 64], "kv")?;
        let spans = &graph.add_mapped_variable(DType::U32, [1], "spans")?;
        nn::attention_with(graph, q, kv, kv, spans, spans, &options(spans), program, "y")
            .map(drop)?;
        Ok(graph.compile(program.clone())?.profile().cycles().total())
    };
    let whole = cycles(1024, |_| AttentionOptions::new().causal(true))?;
    let windowed = cycles(1024, |_| AttentionOptions::new().causal(true).window(64))?;
    assert!(4 * windowed < whole, "{windowed} against {whole}");

    let many = cycles(5, |spans| AttentionOptions::new().key_sequences(spans, spans))?;
    let few =
        cycles(5, |spans| AttentionOptions::new().key_sequences(spans, spans).max_queries(1))?;
    assert!(4 * few < many, "{few} against {many}");
    Ok(())
}
