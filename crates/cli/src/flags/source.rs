//! The flags that say which model to use, and loading it.

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Result;
use clap::ValueHint;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ir::SessionOptions;
use ir::onnx::Port;
use models::LoadOptions;

use super::{BitsFlags, CompilerFlags, JobFlags, ensure_usage, hiding};

#[derive(Debug, clap::Args)]
pub(crate) struct SourceFlags {
    /// A Hugging Face folder, a GGUF or ONNX file, or OWNER/NAME[/FILE][@REVISION] on the hub
    #[arg(value_hint = ValueHint::AnyPath)]
    pub(crate) model: PathBuf,
    /// Apply a LoRA adapter in PEFT's format. One that names its model can be given as MODEL
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    adapter: Option<PathBuf>,
    /// Take a name on the hub from the cache alone, as HF_HUB_OFFLINE=1 does
    #[arg(long)]
    offline: bool,
}

/// A model as `run`, `inspect` and `profile` take it.
pub(crate) enum AnyModel {
    Onnx(ir::Model),
    Defined(models::Model),
}

impl SourceFlags {
    pub(crate) fn load(&self) -> Result<models::Model> {
        Ok(models::Model::load_with(&self.model, &self.options())?)
    }

    /// Unless it `needs_weights`, a folder's `config.json` is enough.
    pub(crate) fn load_any(
        &self,
        onnx: &ir::onnx::LoadOptions,
        needs_weights: bool,
    ) -> Result<AnyModel> {
        if self.adapter.is_none() && !models::Model::is_published_form(&self.model) {
            return Ok(AnyModel::Onnx(ir::Model::load_with(&self.model, onnx)?));
        }
        let model =
            models::Model::load_with(&self.model, &self.options().without_weights(!needs_weights))?;
        Ok(model.onnx().cloned().map_or(AnyModel::Defined(model), AnyModel::Onnx))
    }

    fn options(&self) -> LoadOptions {
        /// A smaller file comes before a bar could be read.
        const LEAST_BYTES: u64 = 1 << 20;
        let shown = Mutex::new(None::<ProgressBar>);
        self.adapter
            .iter()
            .fold(LoadOptions::new(), LoadOptions::adapter)
            .offline(self.offline)
            .progress(move |name, done, all| {
                let (Ok(mut shown), LEAST_BYTES..) = (shown.lock(), all) else { return };
                let bar = shown.get_or_insert_with(|| {
                    let style = ProgressStyle::with_template(
                        "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left",
                    );
                    let bar = ProgressBar::new(all)
                        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
                    if bar.is_hidden() {
                        crate::output::note(format_args!("downloading {name}, of {all} bytes"));
                    }
                    bar.with_message(name.to_owned()).with_finish(ProgressFinish::AndClear)
                });
                bar.set_position(done);
                shown.take_if(|_| done >= all);
            })
    }
}

impl AnyModel {
    /// The names of the inputs that it must be given, and of those that it may be.
    pub(crate) fn input_names(&self) -> [Vec<&str>; 2] {
        match self {
            Self::Onnx(model) => [model.inputs(), model.optional_inputs()]
                .map(|it| it.iter().map(Port::name).collect()),
            Self::Defined(model) => {
                let names = model.input_names();
                [names[..1].into(), names[1..].into()]
            }
        }
    }

    pub(crate) fn files(&self) -> Vec<PathBuf> {
        match self {
            Self::Onnx(model) => model.files().map(PathBuf::from).collect(),
            Self::Defined(model) => model.files(),
        }
    }
}

/// What the commands that take texts share.
#[derive(Debug, clap::Args)]
#[command(mut_args(hiding(&["compile_only", "profile", "profile_dir"])))]
pub(crate) struct TextModelFlags {
    #[command(flatten)]
    pub(crate) source: SourceFlags,
    #[command(flatten)]
    pub(crate) job: JobFlags,
    #[command(flatten)]
    compiler: CompilerFlags,
    #[command(flatten)]
    bits: BitsFlags,
}

impl TextModelFlags {
    pub(crate) fn session_options(&self) -> Result<SessionOptions> {
        let job = &self.job;
        ensure_usage!(
            job.runs() && !job.wants_profile(),
            "this command gives no profile; use `tilegraph profile`"
        );
        let options = job.session_options(job.target()?, &self.compiler);
        Ok(self.bits.apply(options.compile_options(job.strict_compile_options())))
    }
}
