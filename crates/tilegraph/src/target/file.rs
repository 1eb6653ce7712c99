//! A target as a TOML file, and inside other stored formats.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::{Spanned, Table, Value};

use super::figures::{Figures, KEYS};
use crate::{Error, Result, Target};

const VERSION: i64 = 1;
/// A target file is two kilobytes. This stops a wrong path from filling memory.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A line, counted from 1, and what is wrong there.
type Fault = (usize, String);

impl Target {
    /// The machine that a target file describes. [`to_toml`](Self::to_toml) writes one to start
    /// from. A file has every key, or else names a built-in `base` and has those that differ. An
    /// error names the key and its line.
    ///
    /// ```
    /// use tilegraph::Target;
    /// let target = Target::from_toml("version = 1\nbase = 'bow'\nworkers = 4")?;
    /// assert_eq!((target.workers(), target.clock_hz()), (4, Target::bow().clock_hz()));
    /// # Ok::<(), tilegraph::Error>(())
    /// ```
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::parse(text, "target file")
    }

    /// Reads a [target file](Self::from_toml), which is UTF-8 unless a byte-order mark says UTF-16.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .and_then(|len| match len as u64 {
                ..=MAX_FILE_BYTES => Ok(()),
                _ => Err(std::io::ErrorKind::FileTooLarge.into()),
            })
            .map_err(|cause| Error::UnreadableTarget { path: path.into(), cause })?;
        Self::parse(&encoding_rs::UTF_8.decode(&bytes).0, &path.display().to_string())
    }

    /// The target file of this machine, with a comment on each key.
    pub fn to_toml(&self) -> String {
        let figures = &self.figures;
        let mut text = format!(
            "# A tile machine for tilegraph. A key is required unless it says otherwise, or unless a line\n\
             # such as `base = \"mk2\"` names the built-in machine that gives the others.\n\
             version = {VERSION}\n\
             name = {}\n\n\
             # True only for a CPU: plans suit its caches, and `bytes_per_tile` is no limit.\n\
             shared_memory = {}\n",
            Value::from(&*figures.name),
            figures.shared_memory,
        );
        for key in KEYS {
            text += &format!("#{}\n{} = {}\n", key.meaning, key.name, (key.get)(figures));
        }
        text
    }

    fn parse(text: &str, file: &str) -> Result<Self> {
        let figures = read_figures(text.strip_prefix('\u{feff}').unwrap_or(text));
        let refuse = |(line, problem)| Error::BadTargetFile { file: file.into(), line, problem };
        figures.map(Self::new).map_err(refuse)
    }
}

fn read_figures(text: &str) -> Result<Figures, Fault> {
    let line_at = |byte| 1 + text.bytes().take(byte).filter(|&byte| byte == b'\n').count();
    let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let line = line_at(error.span().map_or(0, |span| span.start));
        let shown: String = text.lines().nth(line - 1).unwrap_or("").chars().take(60).collect();
        (line, format!("`{}` is not TOML: {}", shown.trim().escape_debug(), error.message()))
    })?;
    let mut entries: Vec<_> = entries.into_iter().collect();
    // Another version may have other keys, so the version is judged first.
    entries.sort_by_key(|(key, _)| (key.get_ref() != "version", key.span().start));
    let fault = |name: &str, problem: &str| {
        let key = entries.iter().find(|(key, _)| key.get_ref() == name);
        let byte = key.map_or(text.trim_end().len(), |(key, _)| key.span().start);
        (line_at(byte), format!("`{}` {problem}", name.escape_debug()))
    };

    let mut table = Table::new();
    for (key, value) in &entries {
        let name = key.get_ref();
        table.insert(name.clone(), checked(name, value).map_err(|problem| fault(name, &problem))?);
    }
    if let Some(Value::String(base)) = table.remove("base") {
        let base: Target =
            base.parse().map_err(|error| fault("base", &format!("is wrong: {error}")))?;
        let name = format!("{}, changed", base.name());
        let inherited = Table::try_from(Figures { name, ..(*base.figures).clone() });
        for (key, value) in inherited.expect("figures are numbers and text") {
            table.entry(key).or_insert(value);
        }
    }
    let is_optional = |name: &str| KEYS.iter().any(|key| key.name == name && key.is_optional());
    if let Some(name) = key_names().find(|name| !table.contains_key(*name) && !is_optional(name)) {
        let example = Target::mk2().to_toml();
        let example = example.lines().find(|line| line.starts_with(&format!("{name} =")));
        let example = example.unwrap_or(name);
        return Err(fault(name, &format!("is missing; add a line such as `{example}`")));
    }
    table.remove("version");
    let figures: Figures = table.try_into().map_err(|error| (1, error.message().to_owned()))?;
    figures.first_fault().map_or(Ok(figures), |(name, problem)| Err(fault(name, &problem)))
}

fn key_names() -> impl Iterator<Item = &'static str> {
    ["version", "name", "shared_memory"].into_iter().chain(KEYS.iter().map(|key| key.name))
}

/// The value in the form that its field has, or what is wrong with it.
fn checked(name: &str, value: &Value) -> Result<Value, String> {
    match (name, value) {
        ("version", Value::Integer(VERSION))
        | ("name" | "base", Value::String(_))
        | ("shared_memory", Value::Boolean(_)) => return Ok(value.clone()),
        ("version", &Value::Integer(version)) if version > VERSION => {
            let remedy = "upgrade tilegraph";
            return Err(format!("is {value}, but this release reads up to {VERSION}; {remedy}"));
        }
        ("version", _) => return Err(format!("is {value}, but must be {VERSION}")),
        ("name" | "base", _) => return Err(format!("is {value}, but must be text in quotes")),
        ("shared_memory", _) => return Err(format!("is {value}, but must be true or false")),
        _ => {}
    }
    let Some(key) = KEYS.iter().find(|key| key.name == name) else {
        let distance = |known: &&str| strsim::damerau_levenshtein(known, &name.to_lowercase());
        let nearest = key_names().chain(["base"]).min_by_key(distance).unwrap_or_default();
        return Err(format!("is not a key of a target; the nearest is `{nearest}`"));
    };
    let number = match *value {
        Value::Integer(number) => Some(number),
        // As in `clock_hz = 1.33e9`.
        Value::Float(number) if number.fract() == 0.0 => Some(number as i64),
        _ => None,
    };
    let in_range = |&number: &i64| u64::try_from(number).is_ok_and(|n| key.range.contains(&n));
    number.filter(in_range).map(Value::Integer).ok_or_else(|| key.refuse(value))
}

/// The keys of a target file, without its version.
impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.figures.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Target {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let figures = Figures::deserialize(deserializer)?;
        match figures.first_fault() {
            Some((key, problem)) => Err(serde::de::Error::custom(format!("`{key}` {problem}"))),
            None => Ok(Self::new(figures)),
        }
    }
}
