//! Chat templates, with what transformers gives them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::SystemTime;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, ErrorKind, Value};

use crate::{Error, Result};

/// A unit is one step, or 64 bytes that are made or read. Each message adds to it.
const FUEL: u64 = 500_000;
const FUEL_FOR_A_MESSAGE: u64 = 5_000;
const MAX_TEMPLATE_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 100;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user` or `assistant`.
    pub role: String,
    /// What is said.
    pub content: String,
}

impl Message {
    /// A turn with any role that the template knows.
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }

    /// Instructions, which come first.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model has said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }
}

pub(super) fn render(
    template: &str,
    messages: &[Message],
    tokens: &BTreeMap<String, String>,
    opens_answer: bool,
) -> Result<String> {
    if template.len() > MAX_TEMPLATE_BYTES {
        return Err(Error::Template {
            problem: format!("it passes the limit of {MAX_TEMPLATE_BYTES} bytes"),
        });
    }
    let mut environment = Environment::new();
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_fuel(Some(
        FUEL + messages.iter().map(|it| FUEL_FOR_A_MESSAGE + it.content.len() as u64).sum::<u64>(),
    ));
    environment.set_recursion_limit(MAX_DEPTH);
    environment
        .add_function("raise_exception", |message: String| Err::<Value, _>(refusal(message)));
    environment.add_function("strftime_now", strftime_now);
    environment.add_filter("tojson", |value: Value, options: Kwargs| {
        let (mut text, indent) = (String::new(), options.get::<Option<u8>>("indent")?);
        to_json(&value, indent.map(usize::from), 0, &mut text).map(|()| text)
    });
    let messages = messages
        .iter()
        .map(|it| Value::from_pairs([("role", &*it.role), ("content", &*it.content)]));
    let own = [
        ("messages", Value::from_iter(messages)),
        ("add_generation_prompt", opens_answer.into()),
        ("tools", ().into()),
        ("documents", ().into()),
    ];
    let variables =
        Value::from_pairs(tokens.iter().map(|it| (&**it.0, Value::from(&**it.1))).chain(own));
    // These tags only mark the answers, for training.
    let template = ["{% ", "{%- "].iter().fold(template.to_owned(), |all, open| {
        all.replace(&format!("{open}generation "), &format!("{open}if true "))
            .replace(&format!("{open}endgeneration "), &format!("{open}endif "))
    });
    let rendered =
        SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().and_then(|syntax| {
            environment.set_syntax(syntax);
            environment.render_named_str("template", &template, variables)
        });
    rendered.map_err(|error| Error::Template {
        problem: match error.kind() {
            ErrorKind::OutOfFuel => {
                "it takes far more work than any conversation needs, and was stopped".into()
            }
            _ => error.to_string(),
        },
    })
}

fn refusal(message: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message.into())
}

/// JSON as Python writes it, with nothing escaped for HTML.
fn to_json(
    value: &Value,
    indent: Option<usize>,
    depth: usize,
    text: &mut String,
) -> Result<(), minijinja::Error> {
    if depth > MAX_DEPTH || text.len() > 16 * MAX_TEMPLATE_BYTES {
        return Err(refusal("the value is too large for `tojson`"));
    }
    let (open, close) = match value.kind() {
        ValueKind::Map => ('{', '}'),
        ValueKind::Seq | ValueKind::Iterable => ('[', ']'),
        kind => {
            text.push_str(&match kind {
                ValueKind::String => serde_json::Value::from(value.as_str()).to_string(),
                ValueKind::Bool => value.is_true().to_string(),
                ValueKind::Number => value.to_string(),
                _ => "null".into(),
            });
            return Ok(());
        }
    };
    let line = |depth: usize| indent.map(|width| format!("\n{}", " ".repeat(width * depth)));
    let mut is_first = true;
    text.push(open);
    for item in value.try_iter()? {
        let gap = if std::mem::take(&mut is_first) { ["", ""] } else { [",", " "] };
        text.extend([gap[0], line(depth + 1).as_deref().unwrap_or(gap[1])]);
        to_json(&item, indent, depth + 1, text)?;
        if open == '{' {
            text.push_str(": ");
            to_json(&value.get_item(&item)?, indent, depth + 1, text)?;
        }
    }
    text.extend(line(depth).filter(|_| !is_first));
    text.push(close);
    Ok(())
}

/// Today's date in UTC, in the formats that templates ask for.
fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    #[rustfmt::skip]
    const MONTHS: [&str; 12] = [
        "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November", "December",
    ];
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let (mut year, mut month, mut day) = (1970, 0, seconds / 86_400);
    loop {
        let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let days = [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
        let Some(later) = day.checked_sub(days) else { break };
        (year, month, day) = (year + month / 11, (month + 1) % 12, later);
    }
    let (mut text, mut characters) = (String::new(), format.chars());
    while let Some(character) = characters.next() {
        match (character == '%').then(|| characters.next()) {
            None => text.write_char(character),
            Some(Some('Y')) => write!(text, "{year}"),
            Some(Some('m')) => write!(text, "{:02}", month + 1),
            Some(Some('d')) => write!(text, "{:02}", day + 1),
            Some(Some('B')) => text.write_str(MONTHS[month]),
            Some(Some('b')) => text.write_str(&MONTHS[month][..3]),
            _ => {
                return Err(refusal(format!(
                    "`strftime_now` knows %Y, %m, %d, %B and %b, but is given {format:?}"
                )));
            }
        }
        .map_err(|_| refusal("cannot write the date"))?;
    }
    Ok(text)
}
