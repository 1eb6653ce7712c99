//! Pipelines, replicas, state off chip, half partials, and the search for settings that fit.

use ir::{
    Activation, Array, AttentionOptions, Builder, DType, Data, Fit, Graph, Loss, Optimizer,
    OptimizerState, Result, Session, SessionOptions, Target, Trainer, Training,
};
use tilegraph::profile::{Phase, StepKind};
use tilegraph::{CompileOptions, Profile};

use super::reference::{array, numbers};

/// The sequences of a micro-batch, and the tokens of each.
const BATCH: [usize; 2] = [2, 4];
const VOCABULARY: usize = 24;

/// Encoder layers between the two uses of a tied table. Every layer reads the mask, and the last the first's input.
fn encoder(layers: usize, width: usize, [batch, length]: [usize; 2]) -> Result<Graph> {
    let (mut b, mut seed) = (Builder::new(), 0);
    let mut weight = |b: &mut Builder, name: &str, shape: &[usize]| {
        seed += 1;
        let values =
            numbers(seed, shape.iter().product()).into_iter().map(|it| it / (width as f64).sqrt());
        b.weight(name, array(DType::F32, shape, &Vec::from_iter(values)))
    };
    let (ids, mask) = (
        b.input("ids", DType::I64, [batch, length])?,
        b.input("mask", DType::F32, [batch, 1, 1, length])?,
    );
    let table = weight(&mut b, "table", &[VOCABULARY, width])?;
    let first = b.scope("embeddings", |b| b.gather(table, ids, 0))?;
    let mut x = first;
    for layer in 0..layers {
        let name = |part| format!("layer.{layer}.{part}");
        let [scale, bias] = ["scale", "bias"].map(|part| weight(&mut b, &name(part), &[width]));
        let [key, down] = ["key", "down"].map(|part| weight(&mut b, &name(part), &[width, width]));
        x = b.scope(&format!("layer.{layer}"), |b| {
            let normal = b.layer_norm(x, scale?, bias?, 1e-5)?;
            let [q, k] = [normal, b.matmul(normal, key?)?]
                .map(|it| b.reshape(it, [batch, 1, length, width]));
            let (q, k) = (q?, k?);
            let attended = b.padded_attention([q, k, k], &AttentionOptions::new().mask(mask))?;
            let hidden = b
                .reshape(attended, [batch, length, width])
                .and_then(|it| b.activation(Activation::GeluErf, it))?;
            b.matmul(hidden, down?).and_then(|change| b.add(x, change))
        })?;
    }
    let logits = b.scope("head", |b| {
        let (x, table) = (b.add(x, first)?, b.transpose(table)?);
        b.matmul(x, table)
    })?;
    b.output("logits", logits)?;
    b.finish()
}

/// The ids, the mask and the labels of so many sequences.
fn data(step: usize, sequences: usize) -> [(&'static str, Array); 3] {
    let (length, count) = (BATCH[1], sequences * BATCH[1]);
    let tokens = |factor: usize| {
        let tokens = (0..count).map(|at| ((at * at * factor + at + step) % VOCABULARY) as i64);
        Array::from_vec(&[sequences, length], tokens.collect()).unwrap()
    };
    let mask = array(DType::F32, &[sequences, 1, 1, length], &numbers(step, count));
    [("ids", tokens(5)), ("mask", mask), ("labels", tokens(7))]
}

fn on_chips(chips: usize) -> Result<SessionOptions> {
    let target = Target::mk2().with_tiles_per_chip(4)?.with_chips(chips)?;
    Ok(SessionOptions::new().target(target).compile_options(CompileOptions::new().poison(true)))
}

/// The losses and then the weights after three steps. The last leaves samples over for any number of micro-batches.
fn trained(graph: &Graph, training: &Training, options: &SessionOptions) -> Result<Vec<f64>> {
    let (mut trainer, mut all) = (Trainer::new(graph, training, options)?, Vec::new());
    for (step, sequences) in [36, 36, 41].into_iter().enumerate() {
        let batch = data(step, sequences);
        all.push(trainer.step(&batch.each_ref().map(|it| (it.0, &it.1)))?.loss());
    }
    all.extend(trainer.trained_weights()?.iter().flat_map(|it| it.1.to_f64()));
    Ok(all)
}

fn distance(found: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    found.iter().zip(expected).map(|(x, y)| (x - y).abs()).max_by(f64::total_cmp).unwrap()
}

fn training(optimizer: Optimizer) -> Training {
    Training::new(Loss::cross_entropy(), optimizer).accumulate(true)
}

#[test]
fn a_deployed_model_ends_with_the_weights_of_the_plain_one() -> Result<()> {
    let graph = encoder(3, 8, BATCH)?;
    // Adam would magnify the rounding of a gradient that is all but zero.
    let optimizers = [
        Optimizer::sgd(0.1).momentum(0.9),
        Optimizer::adamw(0.01).epsilon(1e-3),
        Optimizer::lamb(0.01).epsilon(1e-3),
    ];
    let deployments = [
        on_chips(3)?.pipeline(true).replicas(2).recompute(true),
        // The tied table is read on two chips.
        on_chips(3)?.pipeline(true).place("embeddings", 0).place("layer.1", 1).place("head", 2),
        on_chips(2)?
            .pipeline(true)
            .place("embeddings", 1)
            .place("layer.0", 0)
            .place("layer.2", 1)
            .replicas(2),
        on_chips(1)?.replicas(4),
    ];
    for (number, optimizer) in optimizers.into_iter().enumerate() {
        let plain = training(optimizer).clip_norm(0.5);
        let expected = trained(&graph, &plain, &SessionOptions::new())?;
        let deployed = plain.micro_batches(9).optimizer_state(OptimizerState::OffChip);
        for options in [&deployments[0], &deployments[number + 1]] {
            let error = distance(&trained(&graph, &deployed, options)?, &expected);
            assert!(error < 1e-5, "optimiser {number} is off by {error}");
        }
    }
    Ok(())
}

#[test]
fn half_partials_and_sums_follow_f32_and_take_less_room() -> Result<()> {
    let (graph, plain) = (encoder(2, 16, BATCH)?, training(Optimizer::sgd(1.0)));
    let expected = trained(&graph, &plain, &SessionOptions::new())?;
    assert!(
        distance(
            &trained(&graph, &training(Optimizer::sgd(0.0)), &SessionOptions::new())?,
            &expected
        ) > 0.02
    );
    let half = plain.precision(DType::F16).loss_scale(64.0).micro_batches(6);
    let [wide, narrow] = [DType::F32, DType::F16].map(|partials| {
        let options = on_chips(2).unwrap().pipeline(true).partials(partials);
        let error = distance(&trained(&graph, &half, &options).unwrap(), &expected);
        assert!(error < 3e-3, "with {partials} partials it is off by {error}");
        Trainer::new(&graph, &half, &options).unwrap().profile().total_memory().always_live
    });
    assert!(narrow < wide);
    Ok(())
}

#[test]
fn a_pipeline_infers_the_same_in_fewer_cycles() -> Result<()> {
    let (graph, [ids, mask, _]) = (encoder(6, 8, BATCH)?, data(0, 24));
    let (ids, mask) = (ids.1.reshape(&[12, 2, 4])?, mask.1.reshape(&[12, 2, 1, 1, 4])?);
    let run = |options: SessionOptions| -> Result<_> {
        let mut session = Session::new(&graph, &options.batches_per_run(12))?;
        let logits = session.run(&[("ids", &ids), ("mask", &mask)])?["logits"].to_f64();
        Ok((logits, session.profile().cycles().total()))
    };
    let (plain, pipelined) = (run(SessionOptions::new())?, run(on_chips(3)?.pipeline(true))?);
    assert!(distance(&pipelined.0, &plain.0) < 1e-5);
    let one_batch = Session::new(&graph, &on_chips(3)?)?.profile().cycles().total();
    assert!(pipelined.1 < 12 * one_batch * 2 / 3, "{} against 12 x {one_batch}", pipelined.1);
    Ok(())
}

fn profile(graph: &Graph, training: &Training, options: &SessionOptions) -> Result<Profile> {
    let options = options.clone().compile_options(CompileOptions::new().allow_out_of_memory(true));
    Ok(Trainer::new(graph, training, &options)?.profile())
}

#[test]
fn replicas_share_the_state_and_dram_takes_it_off_the_tiles() -> Result<()> {
    let (graph, adam) = (encoder(2, 16, BATCH)?, training(Optimizer::adam(0.01)).micro_batches(2));
    let state = 2 * graph.weights().map(|it| it.1.info().bytes() as u64).sum::<u64>();
    let alone = profile(&graph, &adam, &on_chips(1)?)?;
    let shared = profile(&graph, &adam, &on_chips(1)?.replicas(4))?;
    let off_chip = profile(&graph, &adam.optimizer_state(OptimizerState::OffChip), &on_chips(1)?)?;
    let saved = |it: &Profile| alone.total_memory().always_live - it.total_memory().always_live;
    assert_eq!(
        (saved(&shared), saved(&off_chip), off_chip.off_chip_bytes()),
        (state * 3 / 4, state, state)
    );

    let has = |it: &Profile, kind| it.steps().iter().any(|step| step.kind == kind);
    assert!(has(&shared, StepKind::Collective) && !has(&alone, StepKind::Collective));
    // Three quarters of each gradient go round, and then of each weight.
    assert_eq!(shared.link_bytes(), state * 3 / 4);
    assert!(off_chip.cycles().dram > 0 && alone.cycles().dram == 0);
    Ok(())
}

#[test]
fn outlined_layers_keep_their_names_and_their_phases() -> Result<()> {
    let (graph, lamb) = (encoder(4, 8, BATCH)?, training(Optimizer::lamb(0.01)).micro_batches(5));
    let profile = profile(&graph, &lamb, &on_chips(2)?.pipeline(true).recompute(true))?;
    let all = profile.layers();
    let layers = Vec::from_iter(all.parts.iter().filter(|it| it.name.starts_with("layer.")));
    assert!(layers.iter().map(|it| &it.name).eq(["layer.0", "layer.1", "layer.2", "layer.3"]));
    for layer in &layers {
        assert!(
            [Phase::Forward, Phase::Backward, Phase::Update]
                .iter()
                .all(|&it| layer.phases[it as usize] > 0)
        );
        // Five micro-batches of two products, each with its two gradients.
        assert!(layer.operations >= 5 * 2 * 3 * (2 * 8 * 8 * 8), "{layer:?}");
    }
    assert!(profile.operators().iter().any(|it| it.name == "LambUpdate"));
    assert_eq!(all.parts.iter().map(|it| it.cycles()).sum::<u64>(), all.cycles());
    Ok(())
}

#[test]
fn the_search_finds_settings_that_fit() -> Result<()> {
    let target = Target::from_toml(
        "version = 1\nbase = 'mk2'\ntiles_per_chip = 4\nbytes_per_tile = 100000",
    )?;
    let compile = |fit: &Fit| {
        let options = SessionOptions::new().target(target.clone().with_chips(fit.chips)?);
        let options = options
            .recompute(fit.recompute == Some(true))
            .memory_proportion([fit.memory_proportion.unwrap_or(0.6)]);
        let training =
            training(Optimizer::adam(0.01)).optimizer_state(fit.optimizer_state.unwrap());
        profile(&encoder(4, 32, [fit.micro_batch.unwrap(), 32])?, &training, &options)
    };
    let mut start = Fit::new(1);
    (start.micro_batch, start.recompute, start.optimizer_state) =
        (Some(32), Some(false), Some(OptimizerState::OnChip));
    let overflowing = compile(&start)?;
    assert!(!overflowing.fits());
    let (found, _) = start.search(&overflowing, compile)?.unwrap();
    assert!(compile(&found)?.fits(), "{found:?}");
    // No change is needless.
    let mut undone = [found; 4];
    undone[0].micro_batch = start.micro_batch;
    undone[1].recompute = start.recompute;
    undone[2].memory_proportion = start.memory_proportion;
    undone[3].optimizer_state = start.optimizer_state;
    for fit in undone.iter().filter(|&&fit| fit != found) {
        assert!(!compile(fit)?.fits(), "{fit:?} is plainer than {found:?}");
    }
    Ok(())
}

#[test]
fn every_figure_of_a_target_acts() -> Result<()> {
    let (graph, mk2) =
        (encoder(2, 64, [2, 64])?, Target::mk2().with_tiles_per_chip(4)?.with_chips(2)?);
    let figures = |target: Target| -> Result<_> {
        let adam = training(Optimizer::adam(0.01))
            .micro_batches(5)
            .optimizer_state(OptimizerState::OffChip);
        let options = SessionOptions::new().target(target).replicas(2);
        let half = adam.precision(DType::F16);
        let profiles = [
            profile(&graph, &half, &options.clone().partials(DType::F16))?,
            Session::new(&graph, &options.clone().precision(DType::F16))?.profile().clone(),
            Session::new(&graph, &options)?.profile().clone(),
        ];
        Ok(profiles.map(|it| (it.seconds(), it.cycles(), it.total_memory())))
    };
    let (text, usual) = (mk2.to_toml(), figures(mk2)?);
    let mut tried = 0;
    for line in text.lines() {
        // The rates for bytes are zero here, and the tests of quantised products try them.
        let Some((key, Ok(number @ 2..))) =
            line.split_once(" = ").map(|it| (it.0, it.1.parse::<u64>()))
        else {
            continue;
        };
        if key != "bytes_per_tile" {
            let changed = if key.ends_with("per_second") { number / 64 } else { number * 2 };
            let target = Target::from_toml(
                &text.replace(&format!("\n{line}"), &format!("\n{key} = {changed}")),
            )?;
            assert_ne!(figures(target)?, usual, "`{key}` changes nothing");
            tried += 1;
        }
    }
    assert_eq!(tried, 26);
    Ok(())
}

#[test]
fn a_prefix_places_whole_numbers_and_leaves_the_start_on_the_first_chip() -> Result<()> {
    let options = on_chips(3)?.place("/layer/1", 1).place("layer.2", 2);
    let layers = Session::new(&encoder(11, 8, BATCH)?, &options)?.profile().layers();
    let chip = |name: &str| {
        let chips = &layers.parts.iter().find(|it| it.name.split('/').next() == Some(name))?.chips;
        chips.iter().max_by_key(|it| it.1).map(|it| *it.0)
    };
    assert_eq!(["layer.0", "layer.1", "layer.10"].map(chip), [0, 1, 2].map(Some));
    Ok(())
}

#[test]
fn a_table_is_updated_where_it_lies() -> Result<()> {
    let mut b = Builder::new();
    let (ids, table) = (
        b.input("ids", DType::I64, [16])?,
        b.weight("table", Data::zeros(DType::F32, [4000, 64]))?,
    );
    b.gather(table, ids, 0).and_then(|rows| b.output("rows", rows))?;
    let adam = Training::new(Loss::l1_norm(), Optimizer::adamw(0.01));
    let target = Target::mk2().with_tiles_per_chip(16)?;
    let profile = profile(&b.finish()?, &adam, &SessionOptions::new().target(target))?;
    let most = profile.steps().iter().map(|step| step.buffers.max()).max().unwrap();
    assert!(most < 4000 * 64 * 4 / 16 / 4, "{most}");
    Ok(())
}

#[test]
fn settings_that_cannot_work_are_refused_with_their_numbers() -> Result<()> {
    let (graph, sgd) = (encoder(3, 8, BATCH)?, training(Optimizer::sgd(0.1)));
    let placed = on_chips(3)?.place("embeddings", 0).place("layer.1", 1).place("layer.2", 2);
    let no_dram = Target::from_toml(
        "version = 1\nbase = 'mk2'\ntiles_per_chip = 4\ndram_bytes_per_second = 0",
    )?;
    let off_chip = training(Optimizer::adam(0.1)).optimizer_state(OptimizerState::OffChip);
    let errors = [
        (sgd.clone().micro_batches(4), placed.pipeline(true)),
        (sgd.clone().micro_batches(0), on_chips(1)?),
        (sgd.clone(), on_chips(2)?.memory_proportion([0.1, 0.2, 0.3])),
        (sgd.clone(), on_chips(2)?.memory_proportion([f64::NAN])),
        (sgd.clone(), on_chips(1)?.partials(DType::I32)),
        (sgd, on_chips(1)?.replicas(0)),
        (off_chip, SessionOptions::new().target(no_dram)),
    ];
    let errors = errors.map(|(training, options)| {
        Trainer::new(&graph, &training, &options).unwrap_err().to_string()
    });
    insta::assert_snapshot!(errors.join("\n"));
    Ok(())
}
