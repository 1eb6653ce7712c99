//! What sentence-transformers does to a model's hidden states: pooling, dense layers and normalising.

use std::borrow::Cow;
use std::sync::Arc;

use ir::{Activation, BinaryOp, Builder, DType, ReduceOp, UnaryOp, Update, Value};

use super::Batch;
use crate::network::{Network, Shared};
use crate::source::{Folder, Weights};
use crate::{Config, Error, Model, Result, Tokenizer};

/// Each way to pool: its name, and the flag that older files have for it. That is the order of their results.
const POOLINGS: [(Pooling, &str, &str); 6] = [
    (Pooling::First, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::OverRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::ByPosition, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::Last, "lasttoken", "pooling_mode_lasttoken"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pooling {
    First,
    Max,
    Mean,
    OverRoot,
    ByPosition,
    Last,
}

#[derive(Clone, Debug)]
enum Stage {
    Dense {
        name: String,
        weights: Arc<Weights>,
        outputs: usize,
        has_bias: bool,
        activation: Option<Activation>,
    },
    Normalise,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Modules {
    /// None if the files say nothing.
    poolings: Vec<Pooling>,
    stages: Vec<Stage>,
    leaves_out_prompt: bool,
    /// `sentence_bert_config.json` and `config_sentence_transformers.json`.
    tokenising: Config,
    general: Config,
}

impl Modules {
    pub(crate) fn read(folder: &Folder) -> Result<Self> {
        // Other tools fill the cache without it, and the vectors would silently be others.
        folder.check_known("modules.json")?;
        let list = folder.config("modules.json")?;
        let Some(modules) = list.values().as_array() else { return Ok(Self::default()) };
        let (tokenising, general) = (
            folder.config("sentence_bert_config.json")?,
            folder.config("config_sentence_transformers.json")?,
        );
        let mut own = Self { tokenising, general, ..Self::default() };
        for (number, module) in modules.iter().enumerate() {
            let module = Config::new(list.path(), module.clone());
            let (kind, path) = (
                module.text("type")?.unwrap_or_default(),
                module.text("path")?.unwrap_or_default(),
            );
            let settings = || {
                Config::read(&folder.required(
                    &format!("{path}/config.json"),
                    "modules.json lists it, so copy it too",
                )?)
            };
            match (
                kind.strip_prefix("sentence_transformers.").and_then(|it| it.rsplit('.').next()),
                number,
            ) {
                (Some("Transformer"), 0) => module.only("path", r#""""#)?,
                (Some("Pooling"), 1) => own.read_pooling(&settings()?)?,
                (Some("Dense"), 2..) => own.stages.push(dense(folder, path, &settings()?)?),
                (Some("Normalize"), 2..) => own.stages.push(Stage::Normalise),
                _ => {
                    return Err(module.unimplemented(
                        "type",
                        "Transformer, Pooling, and then any of Dense and Normalize",
                    ));
                }
            }
        }
        Ok(own)
    }

    /// The file says how to pool, and llama.cpp then normalises.
    pub(crate) fn of_gguf(config: &Config) -> Result<Self> {
        let pooling = match config.index("pooling_type")? {
            None | Some(0) => return Ok(Self::default()),
            Some(1) => Pooling::Mean,
            Some(2) => Pooling::First,
            Some(3) => Pooling::Last,
            Some(_) => {
                return Err(config.unimplemented(
                    "pooling_type",
                    "1, 2 and 3: the mean, the first token and the last",
                ));
            }
        };
        Ok(Self { poolings: vec![pooling], stages: vec![Stage::Normalise], ..Self::default() })
    }

    pub(crate) fn is_stated(&self) -> bool {
        !self.poolings.is_empty()
    }

    /// Whether sentence-transformers would pool a model that has none of its files by the last token. It goes by
    /// the class, which a GGUF file does not name, and which for GPT-2 has another ending.
    pub(crate) fn takes_last(model: &Model) -> Result<bool> {
        let is_causal = model.outline().is_some_and(|it| it.is_decoder)
            && model.config().text("model_type")? != Some("gpt2");
        Ok(model
            .config()
            .texts("architectures")?
            .first()
            .map_or(is_causal, |it| it.ends_with("ForCausalLM")))
    }

    pub(crate) fn max_tokens(&self) -> Result<Option<usize>> {
        self.tokenising.index("max_seq_length")
    }

    /// The prompt with this name.
    pub(crate) fn prompt(&self, name: &str) -> Result<&str> {
        let prompts = &self.general.values()["prompts"];
        let missing = || {
            let own = if prompts.is_null() {
                "it has none".into()
            } else {
                format!("its prompts are {prompts}")
            };
            Error::invalid(format_args!("the model has no prompt `{name}`; {own}"))
        };
        prompts[name].as_str().ok_or_else(missing)
    }

    pub(crate) fn default_prompt(&self) -> Result<&str> {
        self.general.text("default_prompt_name")?.map_or(Ok(""), |name| self.prompt(name))
    }

    /// What the tokenizer is given for a text that follows `prompt`.
    pub(crate) fn prepare<'a>(&self, prompt: &str, text: &'a str) -> Cow<'a, str> {
        let text =
            if prompt.is_empty() { Cow::from(text) } else { format!("{prompt}{text}").into() };
        if self.tokenising.values()["do_lower_case"] == true {
            text.to_lowercase().into()
        } else {
            text
        }
    }

    /// How many tokens at the start of such a text are not pooled.
    pub(crate) fn unpooled(&self, tokenizer: &Tokenizer, prompt: &str) -> Result<usize> {
        let tokens = if self.leaves_out_prompt && !prompt.is_empty() {
            tokenizer.encode(prompt)?
        } else {
            Vec::new()
        };
        // The special token after a text is not the prompt's.
        Ok(tokens
            .split_last()
            .map_or(0, |(&last, rest)| rest.len() + usize::from(!tokenizer.is_special(last))))
    }

    /// The subfolder and the tensors of each dense layer.
    pub(crate) fn dense_layers(&self) -> impl Iterator<Item = (&str, &Weights)> {
        self.stages.iter().filter_map(|it| match it {
            Stage::Dense { name, weights, .. } => Some((&**name, &**weights)),
            Stage::Normalise => None,
        })
    }

    fn read_pooling(&mut self, settings: &Config) -> Result<()> {
        for name in settings.texts("pooling_mode")? {
            let known = POOLINGS.iter().find(|it| it.1 == name);
            self.poolings.push(
                known
                    .ok_or_else(|| {
                        settings.unimplemented("pooling_mode", &POOLINGS.map(|it| it.1).join(", "))
                    })?
                    .0,
            );
        }
        for (pooling, _, flag) in POOLINGS.into_iter().filter(|_| !settings.has("pooling_mode")) {
            self.poolings.extend(settings.flag_or(flag, false)?.then_some(pooling));
        }
        if self.poolings.is_empty() {
            self.poolings.push(Pooling::Mean);
        }
        self.leaves_out_prompt = !settings.flag_or("include_prompt", true)?;
        Ok(())
    }

    /// A row for each text. If the files say nothing, that is the mean of its `states`, or the last for a model
    /// that [takes that](Self::takes_last).
    pub(crate) fn apply(
        &self,
        b: &mut Builder,
        batch: &Batch,
        states: Value,
        model: &Model,
    ) -> Result<Value> {
        let default = [if Self::takes_last(model)? { Pooling::Last } else { Pooling::Mean }];
        let poolings = if self.is_stated() { &self.poolings[..] } else { &default };
        let mut x = b.scope("pooling", |b| {
            let parts = poolings
                .iter()
                .map(|&it| pool(b, batch, states, it))
                .collect::<ir::Result<Vec<_>>>()?;
            b.concat(&parts, 1)
        })?;
        for stage in &self.stages {
            x = match stage {
                Stage::Normalise => b.scope("normalise", |b| normalise(b, x))?,
                Stage::Dense { name, weights, outputs, has_bias, activation } => {
                    let mut shared = Shared { widens: true, ..Shared::new(weights.clone(), "") };
                    let y = Network::new(b, &mut shared).linear(
                        &format!("{name}.linear"),
                        x,
                        *outputs,
                        *has_bias,
                    )?;
                    activation.map_or(Ok(y), |it| b.activation(it, y))?
                }
            };
        }
        let kept = self
            .general
            .index("truncate_dim")?
            .filter(|&it| b.info(x).is_ok_and(|all| it < all.shape()[1]));
        Ok(kept.map_or(Ok(x), |it| b.slice(x, 1, 0..it))?)
    }
}

fn dense(folder: &Folder, path: &str, settings: &Config) -> Result<Stage> {
    settings.only("use_residual", "false")?;
    settings.only("module_input_name", r#""sentence_embedding""#)?;
    let activation =
        match settings.text("activation_function")?.and_then(|it| it.rsplit('.').next()) {
            Some("Identity") => None,
            None | Some("Tanh") => Some(Activation::Tanh),
            Some("ReLU") => Some(Activation::Relu),
            Some("GELU") => Some(Activation::GeluErf),
            Some(_) => {
                return Err(
                    settings.unimplemented("activation_function", "Identity, Tanh, ReLU and GELU")
                );
            }
        };
    let weights = Arc::new(Weights::in_folder(folder, &format!("{path}/"))?);
    Ok(Stage::Dense {
        name: path.into(),
        weights,
        outputs: settings.size("out_features")?,
        has_bias: settings.flag_or("bias", true)?,
        activation,
    })
}

fn pool(b: &mut Builder, batch: &Batch, states: Value, pooling: Pooling) -> ir::Result<Value> {
    let column = |b: &mut Builder, x: Value| {
        let rows = b.info(x)?.size(0)?;
        b.cast(x, DType::F32).and_then(|x| b.reshape_to(x, [rows, 1.into()]))
    };
    let combine = |b: &mut Builder, update: Update, start: f32, rows: Value| {
        let sizes = [batch.texts.clone(), b.info(rows)?.dim(1)?.into()];
        let start = b.scalar(DType::F32, start).and_then(|it| b.expand(it, sizes))?;
        b.scatter(update, start, batch.owners, rows, 0)
    };
    let mut weights = column(b, batch.pooled)?;
    match pooling {
        Pooling::First => return b.gather(states, batch.firsts, 0),
        Pooling::Last => return b.gather(states, batch.lasts, 0),
        Pooling::Max => {
            let lowered = b.unary(UnaryOp::Log, weights).and_then(|it| b.add(states, it))?;
            return combine(b, Update::Max, f32::NEG_INFINITY, lowered);
        }
        Pooling::ByPosition => {
            let further = column(b, batch.positions).and_then(|it| b.mul(it, weights))?;
            weights = b.add(weights, further)?;
        }
        Pooling::Mean | Pooling::OverRoot => {}
    }
    let sums = b.mul(states, weights).and_then(|it| combine(b, Update::Add, 0.0, it))?;
    let counts = combine(b, Update::Add, 0.0, weights)?;
    let divisors =
        if pooling == Pooling::OverRoot { b.unary(UnaryOp::Sqrt, counts)? } else { counts };
    b.div(sums, divisors)
}

pub(crate) fn normalise(b: &mut Builder, x: Value) -> ir::Result<Value> {
    let (rows, least) = (b.info(x)?.size(0)?, b.scalar(DType::F32, 1e-12)?);
    let squares = b.mul(x, x).and_then(|it| b.reduce(ReduceOp::Add, it, [1]))?;
    let lengths =
        b.unary(UnaryOp::Sqrt, squares).and_then(|it| b.binary(BinaryOp::Max, it, least))?;
    b.reshape_to(lengths, [rows, 1.into()]).and_then(|it| b.div(x, it))
}
