//! Vision and speech models at batch 1, from the folder of exports that `PERCEPTION_MODELS` names.

use std::path::Path;

use ir::{Array, Model, Runner};

use super::steps::{options, steps};
use crate::{Prepared, Result, data};

fn logits(
    name: &str,
    threads: usize,
    inputs: Vec<(&'static str, Array)>,
) -> Result<Box<dyn Prepared>> {
    let folder = std::env::var_os("PERCEPTION_MODELS");
    let folder =
        folder.ok_or("set PERCEPTION_MODELS to the folder that export_perception.py fills")?;
    let model = Model::load(Path::new(&folder).join(format!("{name}/model.onnx")))?;
    let runner = Runner::new(&model, &options(threads))?;
    steps(move |kept| {
        let outputs =
            runner.run(&Vec::from_iter(inputs.iter().map(|(name, array)| (*name, array))))?;
        kept.extend_from_slice(outputs["logits"].as_slice()?);
        Ok(())
    })
}

fn noise(shape: &[usize]) -> Result<Array> {
    Ok(Array::from_slice::<f32>(shape, &data::uniform(1, shape.iter().product()))?)
}

fn classify(name: &str, threads: usize) -> Result<Box<dyn Prepared>> {
    logits(name, threads, vec![("pixel_values", noise(&[1, 3, 224, 224])?)])
}

pub(super) fn resnet50(threads: usize) -> Result<Box<dyn Prepared>> {
    classify("resnet50-dynamo", threads)
}

pub(super) fn quantised_resnet50(threads: usize) -> Result<Box<dyn Prepared>> {
    classify("static-by-channel", threads)
}

pub(super) fn mobilenet(threads: usize) -> Result<Box<dyn Prepared>> {
    classify("mobilenet-dynamo", threads)
}

pub(super) fn vit(threads: usize) -> Result<Box<dyn Prepared>> {
    classify("vit-dynamo", threads)
}

pub(super) fn whisper(threads: usize) -> Result<Box<dyn Prepared>> {
    let ids = Vec::from_iter(data::integers(2, 5, 50_000).iter().map(|&id| i64::from(id)));
    let (features, ids) = (noise(&[1, 80, 3000])?, Array::from_slice(&[1, 5], &ids)?);
    logits(
        "whisper-dynamo",
        threads,
        vec![("input_features", features), ("decoder_input_ids", ids)],
    )
}
