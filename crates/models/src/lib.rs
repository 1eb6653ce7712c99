//! Hugging Face and GGUF models as graphs of [`ir`]: generating, embedding, classifying and fine-tuning.
//!
//! | to | start from | example |
//! |---|---|---|
//! | continue a text, or several at once | [`Generator`] | below |
//! | hold a conversation | [`Chat`] | `chat` |
//! | search and rerank | [`Embedder`], [`Classifier`] | `search` |
//! | fine-tune on a file of texts | [`FineTuner`] | `fine_tune` |
//! | run a model on tokens, or profile it for a tile machine | [`Model::runner`], [`Model::graph`] | there |
//! | add an architecture | [`Architecture`], [`Network`] | `own_architecture` |
//!
//! ```no_run
//! use models::{Generator, GeneratorOptions, Message, Model};
//!
//! let model = Model::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let prompt = model.tokenizer()?.encode_chat(&[Message::user("Why is the sky blue?")])?;
//! let mut generator = Generator::new(&model, &GeneratorOptions::new())?;
//! generator.generate(&prompt, &model.sampling()?.max_tokens(64), |text| print!("{text}"))?;
//! # Ok::<(), models::Error>(())
//! ```
//!
//! The feature `hub`, which is on by default, downloads models by name. Without it no C is compiled.

#![forbid(unsafe_code)]

mod architectures;
mod config;
mod encode;
mod error;
mod generate;
mod graphs;
mod model;
mod network;
mod source;
mod tokenizer;
mod tune;

pub use architectures::{Architecture, Head, Outline};
pub use config::Config;
pub use encode::{Classified, Classifier, Embedder, EncoderOptions, Nearest};
pub use error::{Error, Result};
pub use generate::{
    Chat, Completion, Finish, Generator, GeneratorOptions, Sampling, SequenceId, Update,
};
pub use model::{LoadOptions, Model};
pub use network::{Network, Rotary, Rotation};
pub use tokenizer::{Message, Tokenizer};
pub use tune::{
    ExampleOptions, Examples, FineTuner, Lora, Recipe, SaveOptions, Task, TuningOptions,
};
pub use {formats, ir};
