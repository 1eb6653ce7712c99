//! The files in `stored/` were written by a release, and every later one must open them whole.
//! Never change one. A new version of a format gets new files beside them.

use std::fs;
use std::path::{Path, PathBuf};

use ir::onnx::Shapes;
use ir::{Array, DataOrder, Loss, Model, Optimizer, SessionOptions, Trainer, Training};
use serde_json::{Value, json};
use tilegraph::profile::{BlockKind, StepKind};
use tilegraph::{DType, Engine, Function, Graph, Profile, Program, Sequence, Target};

use crate::wire::{FLOAT, Proto, graph, model, node, port};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The steps that the checkpoints had taken.
const STEPS: u64 = 4;

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("stored/v1").join(name)
}

/// Each checkpoint's file, optimiser and order of data. Together they have every kind of state.
fn runs() -> Result<[(&'static str, Optimizer, DataOrder); 2]> {
    let order = DataOrder::new(5, 2)?;
    Ok([
        ("adamw.safetensors", Optimizer::adamw(0.1), order.clone().shuffle(11)),
        ("momentum.safetensors", Optimizer::sgd(0.1).momentum(0.9), order),
    ])
}

fn trainer(optimizer: Optimizer, target: Target) -> Result<Trainer> {
    let nodes = ["p = MatMul(x, w)", "s = Add(p, bias)", "y = Mul(s, gain)"].map(node);
    let graph = graph(&[port("x", FLOAT, "batch 3")], &nodes, "y")
        .initialised("w", &Array::from_slice(&[3, 2], &[0.5f32, 0.0, -1.0, 0.25, 0.0, 2.0])?)
        .initialised("bias", &Array::from_slice(&[2], &[0.1f32, -0.2])?)
        .initialised("gain", &Array::from_slice(&[2], &[1.5f32, 0.5])?);
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("model.onnx"), model(17, graph))?;
    let graph =
        Model::load(folder.path().join("model.onnx"))?.graph(&Shapes::new().dim("batch", 2))?;
    let training = Training::new(Loss::squared_error(), optimizer);
    let training = training.freeze("gain").keep_pruned("w").loss_scale(8.0).seed(7);
    Ok(Trainer::new(&graph, &training, &SessionOptions::new().target(target))?)
}

fn train_until(trainer: &mut Trainer, order: &DataOrder, steps: u64) -> Result {
    let ramp = |width: u8| {
        let values = (0..5 * width).map(|at| f32::from(at * 7 % 11) / 8.0 - 0.5);
        Array::from_vec(&[5, width.into()], values.collect())
    };
    for step in trainer.progress().steps..steps {
        let (x, labels) = (order.batch(step, &ramp(3)?)?, order.batch(step, &ramp(2)?)?);
        trainer.step(&[("x", &x), ("labels", &labels)])?;
    }
    Ok(())
}

#[test]
fn checkpoints_of_version_1_open_whole_and_resume() -> Result {
    for ((file, optimizer, order), tensors) in runs()?.into_iter().zip([7, 5]) {
        let bytes = fs::read(stored(file))?;
        let (length, rest) = bytes.split_first_chunk().ok_or("no header")?;
        let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
        let header: Value = serde_json::from_slice(header)?;
        assert_eq!(header["__metadata__"]["version"], "1");
        // Beside the state are the metadata and the checksum.
        assert_eq!(header.as_object().map(|header| header.len()), Some(tensors + 2));

        for target in [Target::host(), Target::mk2().with_tiles_per_chip(4)?] {
            let mut resumed = trainer(optimizer, target.clone())?;
            let mut progress = resumed.progress();
            (progress.seed, progress.loss_scale) = (0, 1.0);
            resumed.set_progress(progress)?;
            assert!(
                resumed.restore_checkpoint(stored(file), Some(&order.clone().shuffle(12))).is_err()
            );
            resumed.restore_checkpoint(stored(file), Some(&order))?;
            let it = resumed.progress();
            assert_eq!([it.steps, it.updates, it.steps_at_scale, it.seed], [4, 4, 4, 7]);
            assert_eq!(it.loss_scale, 8.0);
            let names = Vec::from_iter(resumed.state().map(|(name, _)| name.to_owned()));
            assert_eq!(names.len(), tensors);
            for name in &names {
                let (array, entry) = (resumed.read_weight(name)?, &header[name]);
                let [start, end] = serde_json::from_value(entry["data_offsets"].clone())?;
                assert_eq!(array.as_bytes(), &data[start..end], "{name}");
                assert_eq!(json!(array.shape()), entry["shape"], "{name}");
            }

            // This also holds the order of the samples, and what the optimiser's state means.
            let mut unbroken = trainer(optimizer, target)?;
            train_until(&mut resumed, &order, 2 * STEPS)?;
            train_until(&mut unbroken, &order, 2 * STEPS)?;
            for name in &names {
                let [got, expected] =
                    [resumed.read_weight(name)?.to_f64(), unbroken.read_weight(name)?.to_f64()];
                approx::assert_abs_diff_eq!(got[..], expected[..], epsilon = 1e-5);
            }
        }
    }
    Ok(())
}

/// The first release trained the buffer `mean` and not the scalar `heat`. It wrote this checkpoint
/// after three steps of `train --loss mse --optimizer adam --lr 0.1 --no-shuffle`.
#[test]
fn a_checkpoint_that_trained_a_buffer_resumes_with_the_same_loss() -> Result {
    const FOURTH_LOSS: f64 = 7.484134197235107;
    let note = |key: &str, value: &str| Proto::default().bytes(1, key).bytes(2, value);
    let call = |onnx: &str, name: &str, arguments: &str| {
        let target = format!("call_function[target=torch.ops.aten.{name}.default]");
        let fx = format!("%{name} : [num_users=1] = {target}(args = ({arguments}), kwargs = {{}})");
        node(onnx).bytes(9, note("pkg.torch.onnx.fx_node", &fx))
    };
    let nodes = [
        call("sub = Sub(x, mean)", "sub", "%x, %b_mean"),
        call("matmul = MatMul(sub, w)", "matmul", "%sub, %p_w"),
        call("y = Mul(matmul, heat)", "mul", "%matmul, %p_heat"),
    ];
    let signature = "# inputs\np_w: PARAMETER target='w'\np_heat: PARAMETER target='heat'\n\
                     b_mean: BUFFER target='mean'\nx: USER_INPUT\n";
    let square = |values: [f32; 4]| Array::from_slice(&[2, 2], &values);
    let main = graph(&[port("x", FLOAT, "2 2")], &nodes, "y")
        .initialised("mean", &Array::from_slice(&[2], &[0.5f32, -0.5])?)
        .initialised("w", &square([0.5, -1.0, 0.25, 2.0])?)
        .initialised("heat", &Array::from_slice(&[], &[2.0f32])?)
        .bytes(16, note("pkg.torch.export.ExportedProgram.graph_signature", signature));
    let graph = Model::from_bytes(model(20, main).bytes(2, "pytorch"))?.graph(&Shapes::new())?;
    let training = Training::new(Loss::squared_error(), Optimizer::adam(0.1));
    let (x, labels) = (square([1.0, 2.0, -0.5, 0.0])?, square([1.0, 0.0, -1.0, 2.0])?);
    let (folder, order) = (tempfile::tempdir()?, DataOrder::new(2, 2)?);

    let mut trainer = Trainer::new(&graph, &training, &SessionOptions::new())?;
    assert_eq!(Vec::from_iter(trainer.trained_names()), ["w", "heat"]);
    trainer.restore_checkpoint(stored("buffers.safetensors"), Some(&order))?;
    // The buffer's trained values must also outlive the next checkpoint.
    trainer.save_checkpoint(folder.path().join("next"), Some(&order))?;
    let mut next = Trainer::new(&graph, &training, &SessionOptions::new())?;
    next.restore_checkpoint(folder.path().join("next"), Some(&order))?;
    for mut trainer in [trainer, next] {
        let loss = trainer.step(&[("x", &x), ("labels", &labels)])?.loss();
        approx::assert_abs_diff_eq!(loss, FOURTH_LOSS, epsilon = 1e-5);
    }
    Ok(())
}

#[test]
fn a_target_file_of_version_1_opens_whole() -> Result {
    let target = Target::from_file(stored("target.toml"))?;
    assert_eq!((target.name(), target.is_host()), ("kept", false));
    assert_eq!((target.chips(), target.tiles_per_chip(), target.workers()), (2, 3, 5));
    assert_eq!((target.bytes_per_tile(), target.clock_hz()), (Some(65_536), 900_000_000));
    let (text, again) = (fs::read_to_string(stored("target.toml"))?, target.to_toml());
    let keys =
        Vec::from_iter(text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')));
    assert_eq!((keys[0], keys.len()), ("version = 1", 29));
    for key in &keys[1..] {
        assert!(again.lines().any(|line| line == *key), "{key} was lost");
    }
    Ok(())
}

#[test]
fn a_profile_of_version_1_opens_whole() -> Result {
    let text = fs::read_to_string(stored("profile.json"))?;
    let (profile, mut old) = (Profile::from_json(&text)?, serde_json::from_str::<Value>(&text)?);
    assert_eq!(old.as_object_mut().and_then(|old| old.remove("version")), Some(json!(1)));
    assert!(is_within(&old, &serde_json::from_str(&profile.to_json())?));

    assert_eq!(profile.target(), &Target::from_file(stored("target.toml"))?);
    let (cycles, memory) = (profile.cycles().total(), profile.total_memory().total());
    let bytes = [profile.exchange_bytes(), profile.link_bytes()];
    assert_eq!((cycles, memory, bytes), (12_784, 25_404, [3784, 2312]));
    use {BlockKind as B, StepKind as S};
    for kind in [S::Compute, S::Copy, S::Predicate, S::Host, S::Sync] {
        assert!(profile.steps().iter().any(|step| step.kind == kind), "{kind:?}");
    }
    for kind in [B::Program, B::Repeat(3), B::While, B::Case, B::Call] {
        assert!(profile.blocks().iter().any(|block| block.kind == kind), "{kind:?}");
    }
    assert!(profile.steps().iter().any(|step| step.measured.is_some_and(|it| it.executions == 3)));
    assert!(profile.variables().iter().any(|it| it.name == "x" && it.shape == [24, 16]));
    assert!(!profile.findings().is_empty() && profile.to_string().contains("kept"));
    Ok(())
}

/// A later release may add keys.
fn is_within(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), _) => old.iter().all(|(key, old)| is_within(old, &new[key])),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(a, b)| is_within(a, b))
        }
        _ => old == new,
    }
}

/// A pipeline of two replicas, whose optimiser's state is off chip.
fn deployed_profile() -> Result<Profile> {
    let mut b = ir::Builder::new();
    let mut x = b.input("x", DType::F32, [2, 2])?;
    for name in ["first", "second"] {
        let weight = b.weight(name, Array::zeros(DType::F32, &[2, 2])?)?;
        x = b.scope(name, |b| b.matmul(x, weight))?;
    }
    b.output("y", x)?;
    let training = Training::new(Loss::l1_norm(), Optimizer::sgd(0.1).momentum(0.9));
    let training = training.micro_batches(3).optimizer_state(ir::OptimizerState::OffChip);
    let options =
        SessionOptions::new().target(Target::mk2().with_tiles_per_chip(1)?.with_chips(2)?);
    let options = options.pipeline(true).replicas(2).place("first", 0).place("second", 1);
    Ok(Trainer::new(&b.finish()?, &training, &options)?.profile())
}

#[test]
fn a_profile_of_version_2_opens_whole() -> Result {
    let text = fs::read_to_string(stored("../v2/profile.json"))?;
    let (profile, mut old) = (Profile::from_json(&text)?, serde_json::from_str::<Value>(&text)?);
    assert_eq!(old.as_object_mut().and_then(|old| old.remove("version")), Some(json!(2)));
    assert!(is_within(&old, &serde_json::from_str(&profile.to_json())?));
    assert_eq!((profile.replicas(), profile.off_chip_bytes()), (2, 16));
    for kind in [StepKind::OffChip, StepKind::Collective] {
        assert!(profile.steps().iter().any(|step| step.kind == kind), "{kind:?}");
    }
    assert!(profile.blocks().iter().any(|block| block.kind == BlockKind::Parallel));
    assert!(profile.layers().parts.iter().any(|it| it.name == "second" && it.operations > 0));
    Ok(())
}

/// Every number differs from the others of its kind, so that no two keys can be confused.
fn odd_target() -> Result<Target> {
    let chosen = "name='kept' chips=2 tiles_per_chip=3 workers=5 bytes_per_tile=65536 \
                  clock_hz=900000000 vector_bytes=16";
    let mut text = Vec::from_iter(Target::mk2().to_toml().lines().map(String::from));
    for (at, line) in text.iter_mut().enumerate() {
        let Some((key, value)) = line.split_once(" = ").filter(|it| it.0 != "version") else {
            continue;
        };
        let chosen = chosen.split(' ').find(|it| it.starts_with(&format!("{key}=")));
        let changed = value.parse().map(|number: usize| format!("{key}={}", number + at));
        *line = chosen.map(String::from).or(changed.ok()).unwrap_or(line.clone());
    }
    Ok(Target::from_toml(&text.join("\n"))?)
}

/// Every kind of step and of block, with measured times.
fn timed_profile(target: Target) -> Result<Profile> {
    let (mut graph, mut layer, mut all) = (Graph::new(target), Sequence::new(), Sequence::new());
    let x = graph.add_mapped_variable(DType::F32, [24, 16], "x")?;
    let turned = graph.add_mapped_variable(DType::F32, [16, 24], "turned")?;
    let flag = graph.add_constant([], &[0i32], "flag")?;
    let stream = graph.add_input_stream(DType::F32, x.len(), "batch")?;
    layer.add(Program::copy(&x.transpose()?, &turned)?);
    ops_elementwise::cast(&mut graph, &turned, DType::F16, &mut layer, "narrow")?;
    all.add(Program::copy_from_stream(&stream, &x)?);
    all.add(Program::repeat(3, Program::call(&Function::new("layer", layer))));
    all.add(Program::if_else(&flag, Program::sync(), Sequence::new())?);
    all.add(Program::repeat_while(Sequence::new(), &flag, Program::sync())?);
    let mut engine = Engine::new(&graph.compile(all)?)?;
    engine.connect_input(&stream, &[1.0f32; 24 * 16])?;
    engine.set_timing(true);
    engine.run()?;
    Ok(engine.profile())
}

/// How the files were made. For a new version of a format, give `stored` a new folder and run it.
#[test]
#[ignore = "it writes to the source tree"]
fn write_the_files_that_are_missing() -> Result {
    let missing = |name| Some(stored(name)).filter(|path| !path.exists());
    if let Some(path) = missing("target.toml") {
        fs::write(path, odd_target()?.to_toml())?;
    }
    if let Some(path) = missing("profile.json") {
        fs::write(path, timed_profile(odd_target()?)?.to_json())?;
    }
    if let Some(path) = missing("../v2/profile.json") {
        fs::write(path, deployed_profile()?.to_json())?;
    }
    for (file, optimizer, order) in runs()? {
        if let Some(path) = missing(file) {
            let mut trainer = trainer(optimizer, Target::host())?;
            train_until(&mut trainer, &order, STEPS)?;
            trainer.save_checkpoint(path, Some(&order))?;
        }
    }
    Ok(())
}
