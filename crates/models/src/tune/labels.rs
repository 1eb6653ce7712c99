//! From the labels in a file to classes.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Head, Model, Result};

/// The names in a cell, and whether it is a list. That is a JSON array, or any cell if there is a `separator`.
pub(super) fn split(cell: &str, separator: Option<&str>) -> Result<(Vec<String>, bool), String> {
    // pandas writes a list as Python does.
    let (cell, array) = (cell.trim(), |text: &str| serde_json::from_str::<Vec<Value>>(text));
    let (names, is_list) =
        match (array(cell).or_else(|_| array(&cell.replace('\'', "\""))), separator) {
            (Ok(all), _) => (
                all.iter()
                    .map(|it| it.as_str().map_or_else(|| it.to_string(), String::from))
                    .collect(),
                true,
            ),
            (_, Some(separator)) => (cell.split(separator).map(String::from).collect(), true),
            _ => (vec![cell.to_owned()], false),
        };
    let names = Vec::from_iter(names.iter().map(|it: &String| plain(it)));
    match names.iter().any(|it| it.is_empty() || it == "NaN") {
        true if is_list => {
            Err("a label is empty; fill it in, or write [] for a row that has none".into())
        }
        true => Err("the label is empty; fill it in, or remove the row".into()),
        false => Ok((names, is_list)),
    }
}

/// A table's column of whole numbers is often saved as `1.0`.
fn plain(name: &str) -> String {
    let name = name.trim();
    name.strip_suffix(".0").filter(|it| it.parse::<i64>().is_ok()).unwrap_or(name).into()
}

/// The classes of a task.
#[derive(Clone, Debug, Default)]
pub(super) struct Classes {
    pub(super) names: Vec<String>,
    /// The class of each label that training has.
    pub(super) places: BTreeMap<String, usize>,
    /// The rows of training that have each class.
    pub(super) counts: Vec<usize>,
    pub(super) are_several: bool,
    /// Whether the model has classes that mean something else.
    pub(super) replace_others: bool,
}

impl Classes {
    /// A model's own head is kept if the labels are its classes, by name or by number. Otherwise they are sorted.
    pub(super) fn new(
        model: &Model,
        seen: &BTreeMap<String, usize>,
        are_several: bool,
    ) -> Result<Self> {
        let own = if let Some(Head::Sequence(2..)) = model.head()? {
            model.labels()?
        } else {
            Vec::new()
        };
        let by_name = |label: &String| own.iter().position(|it| it == label);
        let by_number = |label: &String| {
            label.parse().ok().filter(|&it: &usize| it < own.len() && it.to_string() == *label)
        };
        let kept: Option<Vec<_>> = seen
            .keys()
            .map(by_name)
            .collect::<Option<_>>()
            .or_else(|| seen.keys().map(by_number).collect());
        let replace_others = kept.is_none() && own.iter().any(|it| !it.starts_with("LABEL_"));
        let (names, places) = match kept {
            Some(places) => (own.clone(), seen.keys().cloned().zip(places).collect()),
            None => {
                let mut names = Vec::from_iter(seen.keys().cloned());
                names.sort_by_key(|it| it.parse::<i64>().map_err(drop));
                (names.clone(), BTreeMap::from_iter(names.into_iter().zip(0..)))
            }
        };
        let mut counts = vec![0; names.len()];
        seen.iter().for_each(|(label, count)| counts[places[label]] = *count);
        Ok(Self { names, places, counts, are_several, replace_others })
    }

    /// The number of a row's class, or a 0 or a 1 for each class.
    pub(super) fn target(&self, labels: &[String]) -> Result<Vec<f32>, String> {
        let mut target = vec![0.0; if self.are_several { self.names.len() } else { 1 }];
        if !self.are_several && labels.len() != 1 {
            return Err(format!(
                "it has {} labels, but each row of training has one",
                labels.len()
            ));
        }
        for label in labels {
            let known = || {
                Vec::from_iter(self.places.keys().take(20).map(|it| format!("{it:?}"))).join(", ")
            };
            let unknown = || {
                format!(
                    "training never saw the label {label:?}, but {}; correct it, or remove the row",
                    known()
                )
            };
            let class = *self.places.get(label).ok_or_else(unknown)?;
            if self.are_several { target[class] = 1.0 } else { target[0] = class as f32 }
        }
        Ok(target)
    }
}
