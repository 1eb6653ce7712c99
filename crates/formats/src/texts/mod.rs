//! Files of texts: `.txt` with one on each line, and `.jsonl`, `.csv` or `.tsv` with named fields.
//!
//! They are UTF-8, or UTF-16 with a byte-order mark. Lines may end in any of the three ways, and blank
//! ones are no rows. Names are matched in any case. A `.csv` file may be separated by commas, semicolons or tabs.
//!
//! ```
//! use formats::texts::{Fields, Texts};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("reviews.csv");
//! std::fs::write(&path, "Label;Text\r\ngood;\"Quiet; and\r\nclean\"\r\n")?;
//! let row = Texts::open(&path, &Fields::new())?.next().unwrap()?;
//! assert_eq!((&*row.text, row.label.as_deref()), ("Quiet; and\nclean", Some("good")));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod lines;
mod table;

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use lines::Lines;
use serde_json::Value;
use table::Table;

use crate::Result;
use crate::error::{Failure, list};

/// The names of the fields to read.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fields([Field; 3], bool);

#[derive(Clone, Debug)]
struct Field {
    name: String,
    is_required: bool,
}

impl Fields {
    /// `text`, and `text_pair` and `label` if the file has them.
    pub fn new() -> Self {
        Self(
            ["text", "text_pair", "label"]
                .map(|it| Field { name: it.into(), is_required: it == "text" }),
            false,
        )
    }

    /// Takes each text from this field.
    pub fn text(self, name: &str) -> Self {
        self.require(0, name)
    }

    /// Takes the second text of each pair from this field, which must be there.
    pub fn pair(self, name: &str) -> Self {
        self.require(1, name)
    }

    /// Takes each label from this field, which must be there.
    pub fn label(self, name: &str) -> Self {
        self.require(2, name)
    }

    /// Lets a line of a `.jsonl` file be a chat instead: `messages`, each with a `role` and a `content`.
    pub fn or_chats(self) -> Self {
        Self(self.0, true)
    }

    /// Makes the second text of each pair necessary, whatever its field is.
    pub fn needing_pairs(mut self) -> Self {
        self.0[1].is_required = true;
        self
    }

    /// Makes the label necessary, whatever its field is.
    pub fn needing_labels(mut self) -> Self {
        self.0[2].is_required = true;
        self
    }

    fn require(mut self, place: usize, name: &str) -> Self {
        self.0[place] = Field { name: name.into(), is_required: true };
        self
    }

    /// The place of each field among `names`. An exact match comes before one in another case.
    fn places(&self, names: &[String]) -> Result<[Option<usize>; 3], Failure> {
        let mut places = [None; 3];
        for (Field { name, is_required }, place) in self.0.iter().zip(&mut places) {
            let plain = |name: &str| name.trim().to_lowercase().replace([' ', '-'], "_");
            let mut matches =
                Vec::from_iter((0..names.len()).filter(|&it| plain(&names[it]) == plain(name)));
            if matches.iter().any(|&it| names[it] == *name) {
                matches.retain(|&it| names[it] == *name);
            }
            *place = match matches[..] {
                [only] => Some(only),
                [] if !is_required => None,
                [] => {
                    return Err(Failure::defect(format_args!(
                        "there is no field `{name}`, but {}; name the one to use, or rename it in the file",
                        list(names)
                    )));
                }
                _ => {
                    return Err(Failure::defect(format_args!(
                        "two fields are named `{name}`; rename one"
                    )));
                }
            };
        }
        Ok(places)
    }
}

impl Default for Fields {
    fn default() -> Self {
        Self::new()
    }
}

/// One row of a file of texts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The line on which it starts, counting from 1.
    pub line: u64,
    /// Its text, in which every line ends with `\n`.
    pub text: String,
    /// Its second text.
    pub pair: Option<String>,
    /// Its label. One that is not a string in a `.jsonl` file is given as JSON.
    pub label: Option<String>,
    /// The role and the content of each message, if it is a [chat](Fields::or_chats). It then has no text.
    pub messages: Vec<[String; 2]>,
}

/// The rows of a file, which is read as they are taken. A row may have 16 MiB.
pub struct Texts {
    path: PathBuf,
    lines: Lines,
    /// Nothing after an error.
    format: Option<Format>,
}

enum Format {
    Plain,
    Json(Fields),
    Table(Table),
}

impl Texts {
    /// Opens a file, whose extension says what it is. One with no extension, such as a pipe, is plain text
    /// unless its first line is a JSON object, or a header with the wanted fields.
    pub fn open(path: impl AsRef<Path>, fields: &Fields) -> Result<Self> {
        let path = path.as_ref();
        let lines = File::open(path).map_err(Failure::Io).and_then(Lines::new);
        let mut lines = lines.map_err(|it| it.in_file(path, None))?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let first = lines.peek_row().map(|it| it.unwrap_or_default().to_owned());
        let first = first.map_err(|it| it.in_file(path, lines.row_start()))?;
        let extension = match &*extension {
            "" if first.starts_with("{\"") => "jsonl",
            "" if Table::is_header(&first, fields) || fields.0[0].name != "text" => "csv",
            extension => extension,
        };
        let format = match extension {
            "jsonl" | "ndjson" => Ok(Format::Json(fields.clone())),
            "csv" => Table::new(&mut lines, b",;\t", fields).map(Format::Table),
            "tsv" => Table::new(&mut lines, b"\t", fields).map(Format::Table),
            "txt" | "text" | "" => match fields.0[1..].iter().find(|it| it.is_required) {
                Some(field) => Err(Failure::defect(format_args!(
                    "plain text has no field `{}`; use a .csv, .tsv or .jsonl file",
                    field.name
                ))),
                None => Ok(Format::Plain),
            },
            _ => Err(Failure::defect("a file of texts must end in .txt, .jsonl, .csv or .tsv")),
        };
        let format = format.map_err(|it| it.in_file(path, lines.row_start()))?;
        Ok(Self { path: path.into(), lines, format: Some(format) })
    }

    /// How many blank lines have been passed over that had a row after them.
    pub fn blank_lines(&self) -> u64 {
        self.lines.skipped()
    }

    fn read(&mut self) -> Result<Option<Row>, Failure> {
        let mut messages = Vec::new();
        let fields = match &mut self.format {
            None => None,
            Some(Format::Plain) => self.lines.next_row()?.map(|text| [Some(text), None, None]),
            Some(Format::Json(fields)) => {
                self.lines.next_row()?.map(|it| json(&it, fields, &mut messages)).transpose()?
            }
            Some(Format::Table(table)) => table.next(&mut self.lines)?,
        };
        let line = self.lines.row_start().unwrap_or(0);
        Ok(fields.map(|[text, pair, label]| Row {
            line,
            text: text.unwrap_or_default(),
            pair,
            label,
            messages,
        }))
    }
}

impl Iterator for Texts {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        let row = self.read().map_err(|it| it.in_file(&self.path, self.lines.row_start()));
        row.inspect_err(|_| self.format = None).transpose()
    }
}

impl fmt::Debug for Texts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Texts({})", self.path.display())
    }
}

/// A whole file of up to 256 MiB as one text, with its blank lines. Every line ends with `\n`, however it was saved.
pub fn read_whole(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let read = || Lines::new(File::open(path)?)?.rest();
    read().map_err(|failure: Failure| failure.in_file(path, None))
}

fn json(
    line: &str,
    fields: &Fields,
    messages: &mut Vec<[String; 2]>,
) -> Result<[Option<String>; 3], Failure> {
    let object = match serde_json::from_str(line) {
        Ok(Value::Object(object)) => object,
        Ok(_) => {
            return Err(Failure::defect("each line must be an object, such as {\"text\": \"…\"}"));
        }
        Err(error) => {
            return Err(Failure::defect(format_args!(
                "the JSON is wrong at column {}; each line must be one whole object",
                error.column()
            )));
        }
    };
    if let Some(chat) = object.get("messages").filter(|_| fields.1) {
        let message =
            |it: &Value| Some([it["role"].as_str()?.into(), it["content"].as_str()?.into()]);
        let all = chat
            .as_array()
            .filter(|it| !it.is_empty())
            .and_then(|it| it.iter().map(message).collect());
        *messages = all.ok_or_else(|| {
            Failure::defect("`messages` must list objects with the strings `role` and `content`")
        })?;
        return Ok([None, None, None]);
    }
    let (names, mut values): (Vec<_>, Vec<_>) = object.into_iter().unzip();
    let mut found = [None, None, None];
    for (number, place) in fields.places(&names)?.into_iter().enumerate() {
        let Some(place) = place else { continue };
        found[number] = match std::mem::take(&mut values[place]) {
            Value::Null if !fields.0[number].is_required => None,
            Value::String(text) => Some(text),
            other if other.is_number() || number == 2 && !other.is_null() => {
                Some(other.to_string())
            }
            _ => {
                return Err(Failure::defect(format_args!(
                    "the field `{}` must be a string",
                    names[place]
                )));
            }
        };
    }
    Ok(found)
}
