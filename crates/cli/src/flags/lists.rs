//! Flags that take several `NAME=VALUE` words.

use std::ffi::OsString;
use std::path::Path;

use clap_lex::OsStrExt;

const COMMANDS: [&str; 4] = ["run", "inspect", "profile", "train"];
const FLAGS: [&str; 3] = ["--input", "--dim", "--shape"];

/// Gives each word of such a list its own flag, so that `--dim a=1 b=2 m.onnx` becomes
/// `--dim a=1 --dim b=2 m.onnx`. The parser alone would take the model's path for one more value.
///
/// A list ends at a word that has no `=`, or that is itself a file.
pub(crate) fn spread_lists(arguments: Vec<OsString>) -> Vec<OsString> {
    if !arguments.get(1).is_some_and(|command| COMMANDS.iter().any(|it| command == it)) {
        return arguments;
    }
    let continues =
        |word: &OsString| word.contains("=") && !word.starts_with("-") && !Path::new(word).exists();
    let (mut words, mut spread) = (arguments.into_iter().peekable(), Vec::new());
    while let Some(word) = words.next() {
        let name = word.split_once("=").map_or(&*word, |(name, _)| name);
        let (list, has_value) = (FLAGS.into_iter().find(|flag| name == *flag), name != word);
        let ends_flags = word == "--";
        spread.push(word);
        if ends_flags {
            spread.extend(&mut words);
        } else if let Some(flag) = list {
            spread.extend(words.next_if(|first| !has_value && !first.starts_with("-")));
            while let Some(value) = words.next_if(continues) {
                spread.extend([flag.into(), value]);
            }
        }
    }
    spread
}
