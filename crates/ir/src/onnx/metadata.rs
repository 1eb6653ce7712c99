//! What a model says about itself.

use prost::Message;

use super::Model;
use super::file::proto::PropertyFields;

/// The texts in a [model](Model::metadata) that no computation reads. What is absent is empty, and
/// bytes that are not UTF-8 are replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The program that wrote it.
    pub producer: String,
    /// Its namespace, such as `org.example`.
    pub domain: String,
    /// Its `doc_string`.
    pub description: String,
    /// The name of its main graph.
    pub graph_name: String,
    /// That graph's `doc_string`.
    pub graph_description: String,
    /// Its own version, if it has one.
    pub version: Option<i64>,
    /// Its `metadata_props`, as keys and values.
    pub properties: Vec<(String, String)>,
}

impl Model {
    /// What it says about itself.
    pub fn metadata(&self) -> Metadata {
        let (model, text) =
            (&self.0.proto, |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        let [producer, domain, description] =
            [&model.producer_name, &model.domain, &model.doc_string]
                .map(|it| text(it.as_deref().unwrap_or_default()));
        let graph = model.graph.as_ref().map(|it| (it.name.clone(), text(&it.doc_string)));
        let (graph_name, graph_description) = graph.unwrap_or_default();
        let properties = model.metadata_props.iter().flat_map(|it| PropertyFields::decode(&it[..]));
        let properties = properties.map(|it| (text(&it.key), text(&it.value))).collect();
        Metadata {
            producer,
            domain,
            description,
            graph_name,
            graph_description,
            version: model.model_version,
            properties,
        }
    }
}
