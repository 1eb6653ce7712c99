//! `tilegraph inspect`.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use ir::onnx::{Dim, LoadOptions, Port, Unsupported};
use ir::{Graph, Model, Session};
use serde_json::{Value, json};

use crate::flags::{BitsFlags, FusionFlag, JobFlags, ShapeFlags, ensure_usage, hiding};
use crate::job::Job;

#[derive(Debug, clap::Args)]
#[command(mut_args(hiding(&["threads", "compile_only", "allow_out_of_memory", "profile", "profile_dir"])))]
pub(crate) struct Inspect {
    /// The ONNX file
    model: PathBuf,
    #[command(flatten)]
    shapes: ShapeFlags,
    /// Print the graph as it is imported, and after each pass that changes it
    #[arg(long)]
    passes: bool,
    #[command(flatten)]
    pub(super) job: JobFlags,
    #[command(flatten)]
    fusion: FusionFlag,
    #[command(flatten)]
    bits: BitsFlags,
}

impl Inspect {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        ensure_usage!(
            !self.job.wants_profile(),
            "`inspect` compiles nothing; use `tilegraph profile`"
        );
        let options = self.bits.apply(self.job.session_options(self.job.target()?, &self.fusion));
        let model = Model::load_with(&self.model, &LoadOptions::new().allow_unsupported(true))?;
        let mut job = Job::untimed(&self.job, out);
        describe(&model, &mut job)?;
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
