//! Files beside a model that hold its tensors.

use std::collections::HashMap;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::FileReader;
use crate::onnx::OnnxError;

/// Some exporters write a file for each tensor, and a process has few descriptors.
const FILES_KEPT_OPEN: usize = 16;

/// The external files that one model has named so far.
#[derive(Clone, Debug)]
pub(crate) struct ExternalFiles {
    /// A model that was given as bytes has no folder.
    model: Option<PathBuf>,
    files: HashMap<String, Arc<FileReader>>,
    checksums: HashMap<String, String>,
}

impl ExternalFiles {
    pub(crate) fn beside(model: Option<&Path>) -> Self {
        Self { model: model.map(Path::to_owned), files: HashMap::new(), checksums: HashMap::new() }
    }

    pub(crate) fn model(&self) -> Option<&Path> {
        self.model.as_deref()
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.values().map(|source| source.path())
    }

    /// The SHA-1 digest of the whole file at `location`, in hexadecimal.
    pub(super) fn checksum(
        &mut self,
        location: &str,
        source: &FileReader,
    ) -> Result<String, OnnxError> {
        if !self.checksums.contains_key(location) {
            let (mut digest, mut buffer) = (sha1_smol::Sha1::new(), vec![0; 1 << 18]);
            for start in (0..source.len()).step_by(buffer.len()) {
                let len = buffer.len().min(source.len() - start);
                source.read(start, &mut buffer[..len])?;
                digest.update(&buffer[..len]);
            }
            self.checksums.insert(location.into(), digest.digest().to_string());
        }
        Ok(self.checksums[location].clone())
    }

    pub(super) fn open(
        &mut self,
        tensor: &str,
        location: &str,
    ) -> Result<Arc<FileReader>, OnnxError> {
        if let Some(source) = self.files.get(location) {
            return Ok(source.clone());
        }
        let path = self.resolve(location).map_err(|reason| OnnxError::ExternalData {
            tensor: tensor.into(),
            location: location.into(),
            reason,
        })?;
        let source = FileReader::open(&path)?;
        let source =
            Arc::new(if self.files.len() < FILES_KEPT_OPEN { source } else { source.closed() });
        self.files.insert(location.into(), source.clone());
        Ok(source)
    }

    fn resolve(&self, location: &str) -> Result<PathBuf, String> {
        const OUTSIDE: &str = "is outside the model's folder; copy the file into the folder";
        let model = self.model.as_deref().ok_or("has no folder; load the model from its file")?;
        let inward = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(inward) {
            return Err(OUTSIDE.into());
        }
        let real = |path: &Path| {
            path.canonicalize().map_err(|cause| match cause.kind() {
                io::ErrorKind::NotFound => "does not exist; put it beside the model".to_owned(),
                _ => format!("cannot be read: {cause}"),
            })
        };
        // In a Hugging Face cache the model and its data are both links into one folder of blobs.
        let real_model = real(model)?;
        let folders = [real(folder_of(model))?, folder_of(&real_model).to_owned()];
        let path = real(&folders[0].join(location))
            .or_else(|reason| real(&folders[1].join(location)).map_err(|_| reason))?;
        if !folders.iter().any(|folder| path.starts_with(folder)) {
            return Err(OUTSIDE.into());
        }
        if path.is_file() { Ok(path) } else { Err("is not a regular file".into()) }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
