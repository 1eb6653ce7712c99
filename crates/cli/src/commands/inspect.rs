//! `tilegraph inspect`.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use ir::onnx::{Dim, LoadOptions, Port, Unsupported};
use ir::{Graph, Model, Session};
use serde_json::{Value, json};

use crate::flags::{
    AnyModel, BitsFlags, CompilerFlags, JobFlags, ShapeFlags, SourceFlags, ensure_usage, hiding,
};
use crate::job::Job;

#[derive(Debug, clap::Args)]
#[command(mut_args(hiding(&["threads", "compile_only", "allow_out_of_memory", "profile", "profile_dir"])))]
pub(crate) struct Inspect {
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    shapes: ShapeFlags,
    /// Print the graph as it is imported, and after each pass that changes it
    #[arg(long)]
    passes: bool,
    #[command(flatten)]
    pub(super) job: JobFlags,
    #[command(flatten)]
    compiler: CompilerFlags,
    #[command(flatten)]
    bits: BitsFlags,
}

impl Inspect {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        ensure_usage!(
            !self.job.wants_profile(),
            "`inspect` compiles nothing; use `tilegraph profile`"
        );
        let options = self.bits.apply(self.job.session_options(self.job.target()?, &self.compiler));
        let model = self.source.load_any(&LoadOptions::new().allow_unsupported(true), false)?;
        let mut job = Job::untimed(&self.job, out);
        match &model {
            AnyModel::Onnx(model) => describe(model, &mut job)?,
            AnyModel::Defined(model) => describe_defined(model, &mut job)?,
        }
        if self.passes || self.shapes.are_given() {
            let start = Instant::now();
            let graph = self.shapes.graph(&model)?;
            let time = start.elapsed();
            describe_shapes(&graph, &mut job)?;
            if self.passes {
                let mut stages = vec![Stage::new("import", &graph, time)];
                Session::show_passes(&graph, &options, |pass, graph, time| {
                    stages.push(Stage::new(pass, graph, time));
                })?;
                describe_passes(&stages, &mut job)?;
            }
        }
        job.finish()
    }
}

fn describe(model: &Model, job: &mut Job<'_>) -> Result<()> {
    let opsets = model.opsets().map(|(domain, version)| format!("{domain} {version}"));
    job.say(format_args!("opsets: {}", Vec::from_iter(opsets).join(", ")))?;
    job.record("opsets", Value::from_iter(model.opsets()));
    for (title, ports) in [("inputs", model.inputs()), ("outputs", model.outputs())] {
        job.say(format_args!("{title}:"))?;
        ports.iter().try_for_each(|port| job.say(format_args!("  {port}")))?;
        job.record(title, Value::from_iter(ports.iter().map(port_as_json)));
    }

    let weights = || model.weights().map(|(_, data)| data.info());
    let (count, elements) = (weights().count(), weights().map(|w| w.len()).sum::<usize>());
    let bytes = weights().map(|weight| weight.bytes()).sum::<usize>();
    job.say(format_args!("weights: {count}, of {elements} elements and {bytes} bytes in all"))?;
    job.record("weights", json!({"tensors": count, "elements": elements, "bytes": bytes}));

    let nodes = model.operators().map(|(_, count)| count).sum::<usize>();
    job.say(format_args!("operators, in {nodes} nodes:"))?;
    model.operators().try_for_each(|(name, count)| job.say(format_args!("{count:7} {name}")))?;
    job.record("operators", Value::from_iter(model.operators()));

    let unsupported = model.unsupported().iter();
    let as_json =
        |it: &Unsupported| json!({"operator": it.operator, "opset": it.opset, "nodes": it.nodes});
    job.record("unsupported", Value::from_iter(unsupported.map(as_json)));
    let refusals = Vec::from_iter(model.refusals().map(|refusal| refusal.to_string()));
    refusals.iter().try_for_each(|refusal| job.say(refusal))?;
    if refusals.is_empty() {
        job.say("every operator and type is supported")?;
    }
    job.record("refusals", refusals);
    Ok(())
}

fn describe_defined(model: &models::Model, job: &mut Job<'_>) -> Result<()> {
    let (graph, Some(outline)) = (model.graph(1, 1)?, model.outline()) else { return Ok(()) };
    let models::Outline { width, vocabulary, context, is_decoder, .. } = outline;
    let (name, kind) = (
        model.config().text("model_type")?.unwrap_or_default(),
        if is_decoder { "a decoder" } else { "an encoder" },
    );
    job.say(format_args!("architecture: {name}, {kind} of width {width}, with {vocabulary} tokens and a context of {context}"))?;
    for (key, value) in [("architecture", json!(name)), ("decoder", json!(is_decoder))] {
        job.record(key, value);
    }
    for (key, size) in [("width", width), ("vocabulary", vocabulary), ("context", context)] {
        job.record(key, size);
    }
    for (title, ports) in
        [("inputs", Vec::from_iter(graph.inputs())), ("outputs", graph.outputs().collect())]
    {
        job.say(format_args!("{title}:"))?;
        let mut records = Vec::new();
        for (name, info) in ports {
            let free = if title == "inputs" { 2 } else { info.rank() - 1 };
            let sizes = info.shape()[free..].iter().map(|it| json!(it));
            let shape = Value::from_iter(
                ["batch", "sequence"][..free].iter().map(|it| json!(it)).chain(sizes),
            );
            job.say(format_args!(
                "  {name}: {} {}",
                info.dtype(),
                shape.to_string().replace('"', "").replace(',', ", ")
            ))?;
            records.push(json!({"name": name, "type": info.dtype().name(), "shape": shape}));
        }
        job.record(title, records);
    }
    if let Some(models::Head::Sequence(_) | models::Head::Token(_)) = model.head()? {
        job.say(format_args!("labels: {}", model.labels()?.join(", ")))?;
        job.record("labels", model.labels()?);
    }

    let (mut types, mut elements) = (BTreeMap::<_, u64>::new(), 0);
    for (name, data) in graph.weights() {
        let (stored, info) = (model.tensors().find(|it| it.name() == name), data.info());
        *types.entry(stored.map_or(info.dtype().name(), |it| it.type_name())).or_default() +=
            stored.map_or(info.bytes() as u64, |it| it.bytes());
        elements += info.len();
    }
    let (count, bytes) = (graph.weights().count(), types.values().sum::<u64>());
    job.say(format_args!("weights: {count}, of {elements} elements and {bytes} bytes in all"))?;
    types
        .iter()
        .try_for_each(|(name, bytes)| job.say(format_args!("{bytes:14} bytes of {name}")))?;
    job.record(
        "weights",
        json!({"tensors": count, "elements": elements, "bytes": bytes, "types": types}),
    );
    Ok(())
}

fn port_as_json(port: &Port) -> Value {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(size) => json!(size),
        Dim::Named(name) => json!(name),
        _ => Value::Null,
    };
    let shape = port.dims().map(|dims| Value::from_iter(dims.iter().map(dim)));
    json!({"name": port.name(), "type": port.dtype().map(|dtype| dtype.name()), "shape": shape})
}

fn describe_shapes(graph: &Graph, job: &mut Job<'_>) -> Result<()> {
    job.say("outputs for the given shapes:")?;
    for (name, info) in graph.outputs() {
        job.say(format_args!("  {name}: {} {:?}", info.dtype(), info.shape()))?;
    }
    job.record("output_shapes", Value::from_iter(graph.outputs().map(|(n, y)| (n, y.shape()))));
    Ok(())
}

/// What a pass left.
struct Stage {
    pass: String,
    nodes: usize,
    listing: String,
    time: Duration,
}

impl Stage {
    fn new(pass: &str, graph: &Graph, time: Duration) -> Self {
        Self { pass: pass.into(), nodes: graph.node_count(), listing: graph.to_string(), time }
    }
}

fn describe_passes(stages: &[Stage], job: &mut Job<'_>) -> Result<()> {
    let (mut previous, mut records) = ("", Vec::new());
    for Stage { pass, nodes, listing, time } in stages {
        let changed = (std::mem::replace(&mut previous, listing) != listing).then_some(listing);
        job.say(format_args!("\nafter {pass}: {nodes} nodes, in {time:.1?}"))?;
        job.say(changed.map_or("no change", |listing| listing.trim_end()))?;
        let seconds = time.as_secs_f64();
        records.push(json!({"pass": pass, "nodes": nodes, "seconds": seconds, "graph": changed}));
    }
    job.record("passes", records);
    Ok(())
}
