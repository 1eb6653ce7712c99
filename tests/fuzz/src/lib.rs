//! Each kind of input that tilegraph reads: sound examples of it, ways to damage them, and all
//! that a program would go on to do with one.
//!
//! The `corrupt` program tries a fixed list of damaged inputs, and `guided` lets libFuzzer search.

mod arrays;
mod flags;
mod matrix;
mod model_folders;
mod mutate;
mod onnx;
#[path = "../../../crates/models/tests/it/seeded.rs"]
mod seeded;
mod stored;
mod text_models;
pub mod watchdog;

use std::cell::RefCell;
use std::io::{Seek, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use anyhow::{Context, Result};
pub use mutate::Random;
use tempfile::NamedTempFile;

/// A kind of input.
#[derive(Debug)]
pub struct Kind {
    /// Its name on the command line.
    pub name: &'static str,
    seeds: fn() -> Result<Vec<Vec<u8>>>,
    /// Makes one change, which may take a part of another seed.
    mutate: fn(&mut Vec<u8>, &[u8], &mut Random),
    consume: fn(&Input<'_>) -> Result<()>,
}

/// Every kind.
pub const KINDS: &[Kind] = &[
    onnx::MODEL,
    onnx::TENSOR,
    arrays::NPY,
    arrays::NPZ,
    matrix::MATRIX_MARKET,
    stored::CHECKPOINT,
    stored::TARGET,
    stored::PROFILE,
    flags::FLAGS,
    text_models::GGUF,
    text_models::SAFETENSORS,
    text_models::TEXTS,
    model_folders::CONFIG,
    model_folders::TOKENIZER,
    model_folders::TEMPLATE,
];

struct Input<'a> {
    bytes: &'a [u8],
    /// A file that holds them.
    path: &'a Path,
}

/// What became of an input.
#[derive(Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Outcome {
    Accepted,
    Refused(String),
    /// It met a bug. Inputs that meet the same one have the same `place`.
    Failed {
        place: String,
        message: String,
    },
}

thread_local! {
    static FILE: RefCell<NamedTempFile> = NamedTempFile::new().expect("a temporary file").into();
    static PANIC: RefCell<Option<Outcome>> = const { RefCell::new(None) };
}

impl Kind {
    /// The kind of this name.
    pub fn named(name: &str) -> Result<&'static Self> {
        let names = || Vec::from_iter(KINDS.iter().map(|kind| kind.name)).join(", ");
        let kind = KINDS.iter().find(|kind| kind.name == name);
        kind.with_context(|| format!("there is no target `{name}`; choose from {}", names()))
    }

    /// The undamaged examples, which are the same every time.
    pub fn seeds(&self) -> Result<Vec<Vec<u8>>> {
        (self.seeds)()
    }

    /// Damages `bytes` in one to four places.
    pub fn mutate(&self, bytes: &mut Vec<u8>, seeds: &[Vec<u8>], random: &mut Random) {
        for _ in 0..*random.pick(&[1, 1, 1, 1, 2, 2, 3, 4]) {
            let donor = random.pick(seeds);
            (self.mutate)(bytes, donor, random);
        }
    }

    /// The corruption of this number.
    pub fn corruption(&self, seeds: &[Vec<u8>], number: usize) -> Vec<u8> {
        let (mut bytes, mut random) = (seeds[number % seeds.len()].clone(), Random(number as u64));
        self.mutate(&mut bytes, seeds, &mut random);
        bytes
    }

    /// Reads `bytes` and uses the result, all on this thread.
    pub fn try_input(&self, bytes: &[u8]) -> Outcome {
        let result = FILE.with_borrow_mut(|file| {
            file.rewind().and_then(|()| file.write_all(bytes)).expect("a writable file");
            file.as_file().set_len(bytes.len() as u64).expect("a writable file");
            let input = Input { bytes, path: file.path() };
            let consume = || (self.consume)(&input).map_err(|error| format!("{error:#}"));
            panic::catch_unwind(AssertUnwindSafe(consume))
        });
        // The engine turns a codelet's panic into an error, so the hook is asked first.
        PANIC.take().unwrap_or_else(|| match result {
            Ok(Ok(())) => Outcome::Accepted,
            Ok(Err(message)) if !is_internal(&message, bytes) => Outcome::Refused(message),
            Ok(Err(message)) => Outcome::Failed { place: "an internal error".into(), message },
            Err(_) => Outcome::Failed { place: "a panic".into(), message: String::new() },
        })
    }
}

/// Whether an error blames tilegraph's own code, and not the input.
fn is_internal(message: &str, input: &[u8]) -> bool {
    // libFuzzer learns these words, and errors quote their input.
    let is_quoted = |words: &str| input.windows(words.len()).any(|it| it == words.as_bytes());
    ["which is a bug", "` panicked in ", "also uses; give them"]
        .into_iter()
        .any(|words| message.contains(words) && !is_quoted(words))
}

/// Has [`Kind::try_input`] report where each panic was, in place of printing it.
pub fn record_panics() {
    panic::set_hook(Box::new(|info| {
        let place = info.location().map(ToString::to_string).unwrap_or_default();
        let message = info.payload_as_str().unwrap_or_default().into();
        PANIC.set(Some(Outcome::Failed { place, message }));
    }));
}

/// What `write` leaves in a file.
fn written<E>(write: impl FnOnce(&Path) -> Result<(), E>) -> Result<Vec<u8>>
where
    anyhow::Error: From<E>,
{
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("seed");
    write(&path)?;
    std::fs::read(&path).context("nothing was written")
}
