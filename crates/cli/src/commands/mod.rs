//! The commands. Each is a struct of flags with a `run` that prints its results to `out`.

mod attention;
mod check;
mod classify;
mod completions;
mod conv;
mod embed;
mod generate;
mod inspect;
mod matmul;
mod perplexity;
mod profile;
mod run;
mod spmm;
mod targets;
mod train;
mod unary;

use std::io::Write;

use anyhow::Result;
pub(crate) use unary::with_options_files;

use crate::flags::JobFlags;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Answer or continue prompts with a language model, or chat with it
    Generate(Box<generate::Generate>),
    /// Turn texts into vectors, or search them for a query
    Embed(embed::Embed),
    /// Label texts or pairs, or rank texts for a query
    Classify(classify::Classify),
    /// Measure how well a language model predicts a text
    Perplexity(perplexity::Perplexity),
    /// List the built-in targets, or print one as a file to start from
    Targets(targets::Targets),
    /// Run attention over packed sequences, check it and time it
    Attention(attention::Attention),
    /// Plan a matrix product, run it on random operands and check it
    Matmul(matmul::Matmul),
    /// Plan a convolution, run it on random operands and check it
    Conv(conv::Conv),
    /// Multiply a sparse matrix by a dense one, or a chain of them across chips, and check it
    Spmm(spmm::Spmm),
    /// Run one element-wise operation or cast on any shape and tile mapping, and check it
    Unary(unary::Unary),
    /// Run a model on arrays in files
    Run(run::Run),
    /// Describe a model, say what in it is not supported, and show the compiler's passes
    Inspect(inspect::Inspect),
    /// Say whether a model fits a target (by default mk2) and what it costs, without data
    Profile(Box<profile::Profile>),
    /// Set two stored profiles side by side
    Compare(profile::Compare),
    /// Run ONNX test cases, and compare their outputs with the expected ones
    Check(check::Check),
    /// Fine-tune a model on a file of texts, or train an ONNX model on arrays
    Train(Box<train::Train>),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Completions),
}

impl Command {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        if let Some(bytes) = self.job_flags().and_then(|flags| flags.host_memory) {
            formats::memory::set_limit(bytes);
        }
        match self {
            Self::Generate(command) => command.run(out),
            Self::Embed(command) => command.run(out),
            Self::Classify(command) => command.run(out),
            Self::Perplexity(command) => command.run(out),
            Self::Targets(command) => command.run(out),
            Self::Attention(command) => command.run(out),
            Self::Matmul(command) => command.run(out),
            Self::Conv(command) => command.run(out),
            Self::Spmm(command) => command.run(out),
            Self::Unary(command) => command.run(out),
            Self::Run(command) => command.run(out),
            Self::Inspect(command) => command.run(out),
            Self::Profile(command) => command.run(out),
            Self::Compare(command) => command.run(out),
            Self::Check(command) => command.run(out),
            Self::Train(command) => command.run(out),
            Self::Completions(command) => command.run(out),
        }
    }

    fn job_flags(&self) -> Option<&JobFlags> {
        Some(match self {
            Self::Targets(_) | Self::Compare(_) | Self::Completions(_) => return None,
            Self::Generate(command) => &command.model.job,
            Self::Embed(command) => &command.model.job,
            Self::Classify(command) => &command.model.job,
            Self::Perplexity(command) => &command.model.job,
            Self::Attention(command) => &command.job,
            Self::Matmul(command) => &command.job,
            Self::Conv(command) => &command.job,
            Self::Spmm(command) => &command.job,
            Self::Unary(command) => &command.job,
            Self::Run(command) => &command.job,
            Self::Inspect(command) => &command.job,
            Self::Profile(command) => &command.job,
            Self::Check(command) => &command.job,
            Self::Train(command) => &command.job,
        })
    }
}
