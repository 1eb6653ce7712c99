//! Options that come from files.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap_lex::OsStrExt;

const FLAG: &str = "--options-file";
/// The shortest prefix of [`FLAG`] that no other flag has.
const SHORTEST: &str = "--opt";

/// The program's arguments. If the command is `unary`, the options in its files take the place of
/// their names, and come first so that the command line overrides them.
pub(crate) fn with_options_files(
    arguments: impl Iterator<Item = OsString>,
) -> Result<Vec<OsString>> {
    let mut arguments: Vec<OsString> = arguments.collect();
    if arguments.get(1).is_none_or(|command| command != "unary") {
        return Ok(arguments);
    }
    let (mut rest, mut own) = (arguments.split_off(2).into_iter(), Vec::new());
    while let Some(argument) = rest.next() {
        let path = match file_named_by(&argument) {
            Some(Some(path)) => Some(path.into()),
            Some(None) => rest.next(),
            None => None,
        };
        match path {
            Some(path) => arguments.extend(read(path.as_ref())?),
            None => own.push(argument),
        }
    }
    arguments.append(&mut own);
    Ok(arguments)
}

/// Whether the argument asks for an options file, and its path unless the next argument is that.
fn file_named_by(argument: &OsStr) -> Option<Option<&OsStr>> {
    if let Some(path) = argument.strip_prefix("@") {
        return Some(Some(path));
    }
    let (flag, path) = argument.split_once("=").map_or((argument, None), |(f, p)| (f, Some(p)));
    let flag = flag.to_str()?;
    (flag.starts_with(SHORTEST) && FLAG.starts_with(flag)).then_some(path)
}

fn read(path: &Path) -> Result<Vec<OsString>> {
    let bytes = std::fs::read(path)
        .with_context(|| format!("cannot read the options in {}", path.display()))?;
    // A byte-order mark overrides UTF-8.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut words = Vec::<String>::new();
    for word in text.split_whitespace() {
        ensure!(
            file_named_by(word.as_ref()).is_none(),
            "{} names another options file; name both on the command line",
            path.display()
        );
        // A list in braces stays one word.
        match words.last_mut().filter(|last| last.rfind('{') > last.rfind('}')) {
            Some(open) => open.extend([" ", word]),
            None => words.push(word.into()),
        }
    }
    Ok(words.into_iter().map(OsString::from).collect())
}
