//! The sentence encoder all-MiniLM-L6-v2, from the ONNX file that `MINILM_ONNX` names, and BERT-base.

use ir::onnx::Shapes;
use ir::{Array, DType, Model, Runner, RunnerOptions, Session, SessionOptions, Target, WeightType};

use super::steps::{options, steps};
use crate::{Prepared, Result, data};

const WIDTH: usize = 384;
const RAGGED_LENGTHS: [usize; 32] = [
    8, 12, 256, 20, 33, 16, 64, 9, 48, 128, 24, 14, 96, 40, 10, 192, 18, 56, 28, 11, 80, 22, 160,
    36, 13, 72, 26, 224, 44, 15, 112, 30,
];

/// A padded batch.
struct Batch {
    ids: Array,
    mask: Array,
    types: Array,
}

impl Batch {
    fn padded(lengths: &[usize]) -> Result<Self> {
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let words = data::integers(1, lengths.len() * longest, 29_000);
        Self::new(lengths, longest, &words)
    }

    fn new(lengths: &[usize], longest: usize, words: &[u32]) -> Result<Self> {
        let shape = [lengths.len(), longest];
        let mask = lengths.iter().flat_map(|&len| (0..longest).map(move |i| i64::from(i < len)));
        let ids = mask.clone().zip(words).map(|(real, &word)| real * (1000 + i64::from(word)));
        Ok(Self {
            ids: Array::from_vec(&shape, ids.collect())?,
            mask: Array::from_vec(&shape, mask.collect())?,
            types: Array::zeros(DType::I64, &shape)?,
        })
    }

    fn inputs(&self) -> [(&str, &Array); 3] {
        [("input_ids", &self.ids), ("attention_mask", &self.mask), ("token_type_ids", &self.types)]
    }

    /// Runs it, and appends each sequence's first token's state.
    fn run(&self, runner: &Runner, states: &mut Vec<f32>) -> Result<()> {
        let outputs = runner.run(&self.inputs())?;
        let hidden = &outputs["last_hidden_state"];
        let (tokens, width) = (hidden.shape()[1], hidden.shape()[2]);
        let sequences = hidden.as_slice()?.chunks(tokens * width);
        sequences.for_each(|sequence| states.extend_from_slice(&sequence[..width]));
        Ok(())
    }
}

fn model() -> Result<Model> {
    let path = std::env::var_os("MINILM_ONNX");
    let path = path.ok_or("set MINILM_ONNX to onnx/model.onnx of Xenova/all-MiniLM-L6-v2")?;
    Ok(Model::load(path)?)
}

fn repeated(
    model: &Model,
    options: &RunnerOptions,
    lengths: &[usize],
) -> Result<Box<dyn Prepared>> {
    let (runner, batch) = (Runner::new(model, options)?, Batch::padded(lengths)?);
    let prepared = runner.prepare(&batch.inputs())?;
    if let Some(why) = prepared.why_padded() {
        return Err(format!("the batch would run padded: {why}").into());
    }
    if let runs @ 1.. = prepared.executable().enumerated_runs() {
        return Err(format!("compiling enumerated {runs} runs").into());
    }
    drop(prepared);
    steps(move |states| batch.run(&runner, states))
}

pub(super) fn single<const LEN: usize>(threads: usize) -> Result<Box<dyn Prepared>> {
    repeated(&model()?, &options(threads), &[LEN])
}

pub(super) fn bert_query(threads: usize) -> Result<Box<dyn Prepared>> {
    let path = std::env::var_os("BERT_ONNX");
    let path =
        path.ok_or("set BERT_ONNX to the file that xtask/python/export_encoder.py writes")?;
    repeated(&Model::load(path)?, &options(threads), &[16])
}

/// The file that onnxruntime's dynamic quantiser made.
pub(super) fn quantised<const BATCH: usize, const LEN: usize>(
    threads: usize,
) -> Result<Box<dyn Prepared>> {
    let path = std::env::var_os("MINILM_INT8_ONNX");
    let path =
        path.ok_or("set MINILM_INT8_ONNX to onnx/model_quantized.onnx of Xenova/all-MiniLM-L6-v2")?;
    repeated(&Model::load(path)?, &options(threads), &[LEN; BATCH])
}

pub(super) fn in_bf16(threads: usize) -> Result<Box<dyn Prepared>> {
    let session = SessionOptions::new().threads(threads).precision(DType::BF16);
    repeated(&model()?, &RunnerOptions::new().session_options(session), &[128])
}

pub(super) fn with_int8_weights(threads: usize) -> Result<Box<dyn Prepared>> {
    repeated(&model()?, &int8_weights(threads), &[128])
}

fn int8_weights(threads: usize) -> RunnerOptions {
    let session = SessionOptions::new().threads(threads).weights(WeightType::Int8);
    RunnerOptions::new().session_options(session)
}

pub(super) fn ragged(threads: usize) -> Result<Box<dyn Prepared>> {
    repeated(&model()?, &options(threads).pack_sequences(true), &RAGGED_LENGTHS)
}

/// Each step starts with nothing compiled.
pub(super) fn varied(threads: usize) -> Result<Box<dyn Prepared>> {
    let runner = Runner::new(&model()?, &options(threads))?;
    let lengths = Vec::from_iter(data::integers(2, 200, 249).iter().map(|&n| 8 + n as usize));
    let longest = lengths.iter().copied().max().unwrap_or(0);
    let words = data::integers(1, lengths.len() * longest, 29_000);
    let batches = lengths.iter().zip(words.chunks(longest));
    let batches =
        batches.map(|(&len, words)| Batch::new(&[len], len, words)).collect::<Result<Vec<_>>>()?;
    steps(move |states| {
        runner.clear();
        batches.iter().try_for_each(|batch| batch.run(&runner, states))
    })
}

pub(super) fn pruned(threads: usize) -> Result<Box<dyn Prepared>> {
    repeated_pruned(&options(threads))
}

pub(super) fn pruned_with_int8_weights(threads: usize) -> Result<Box<dyn Prepared>> {
    repeated_pruned(&int8_weights(threads))
}

fn repeated_pruned(options: &RunnerOptions) -> Result<Box<dyn Prepared>> {
    let (dense, mut matrices) = (model()?, Vec::new());
    for (name, data) in dense.weights() {
        if matches!(data.info().shape(), [rows, columns] if rows % WIDTH == 0 && columns % WIDTH == 0)
        {
            let mut matrix = data.load()?.into_owned();
            let values = matrix.as_mut_slice::<f32>()?;
            let mut sizes = Vec::from_iter(values.iter().map(|x| x.abs()));
            let limit = *sizes.select_nth_unstable_by(values.len() * 9 / 10 - 1, f32::total_cmp).1;
            values.iter_mut().filter(|x| x.abs() <= limit).for_each(|x| *x = 0.0);
            matrices.push((name, matrix));
        }
    }
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("pruned.onnx");
    dense.save(&path, &Vec::from_iter(matrices.iter().map(|(name, matrix)| (*name, matrix))))?;
    repeated(&Model::load(path)?, options, &[128])
}

/// Loads the file, compiles, and runs once.
pub(super) fn startup(threads: usize) -> Result<Box<dyn Prepared>> {
    let batch = Batch::padded(&[128])?;
    steps(move |states| batch.run(&Runner::new(&model()?, &options(threads))?, states))
}

/// Reads the graph and compiles it, with no program to share.
pub(super) fn compiling(threads: usize) -> Result<Box<dyn Prepared>> {
    let (runner, batch) = (Runner::new(&model()?, &options(threads))?, Batch::padded(&[128])?);
    steps(move |vertices| {
        runner.clear();
        vertices.push(runner.prepare(&batch.inputs())?.executable().vertices() as f32);
        Ok(())
    })
}

/// Does all that a run does before it computes, for another length in each step.
pub(super) fn changing_length(threads: usize) -> Result<Box<dyn Prepared>> {
    let runner = Runner::new(&model()?, &options(threads))?;
    let batches = (65..=128).map(|len| Batch::padded(&[len])).collect::<Result<Vec<_>>>()?;
    let mut turns = (0..batches.len()).cycle();
    steps(move |compilations| {
        runner.prepare(&batches[turns.next().unwrap_or(0)].inputs())?;
        compilations.push(runner.compilations() as f32);
        Ok(())
    })
}

/// Loads the file, and answers what it would cost on a Mk2.
pub(super) fn profiling_for_mk2(threads: usize) -> Result<Box<dyn Prepared>> {
    let options = SessionOptions::new().threads(threads).target(Target::mk2());
    steps(move |vertices| {
        let graph =
            model()?.graph(&Shapes::new().dim("batch_size", 1).dim("sequence_length", 128))?;
        vertices.push(Session::new(&graph, &options)?.executable().vertices() as f32);
        Ok(())
    })
}
