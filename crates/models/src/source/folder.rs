//! A model's folder, on this machine or on the hub.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::HubName;
use crate::{Config, Error, LoadOptions, Result};

#[derive(Debug)]
pub(crate) struct Folder {
    name: String,
    place: Place,
    /// The files that have been asked for and found.
    used: Mutex<BTreeMap<String, PathBuf>>,
}

#[derive(Debug)]
enum Place {
    Local(PathBuf),
    #[cfg(feature = "hub")]
    Hub(Box<super::hub::Repository>),
}

impl Folder {
    pub(crate) fn local(path: &Path) -> Self {
        Self {
            name: path.display().to_string(),
            place: Place::Local(path.into()),
            used: Mutex::default(),
        }
    }

    #[cfg(feature = "hub")]
    pub(super) fn on_hub(name: &HubName<'_>, options: &LoadOptions) -> Result<Self> {
        let place = Place::Hub(Box::new(super::hub::Repository::new(name, options)?));
        Ok(Self { name: name.repository.into(), place, used: Mutex::default() })
    }

    #[cfg(not(feature = "hub"))]
    pub(super) fn on_hub(name: &HubName<'_>, _: &LoadOptions) -> Result<Self> {
        let problem = "there is no such folder, and this build lacks the feature `hub`".into();
        Err(Error::NotFound { name: name.repository.into(), problem })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn used(&self) -> BTreeMap<String, PathBuf> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The path of a file, if there is one. It is downloaded if need be.
    pub(crate) fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        // Some names come from the model's own files.
        if !Path::new(name).components().all(|it| matches!(it, Component::Normal(_))) {
            return Err(Error::bad_file(
                &self.name,
                format_args!("it names {name:?}, which is outside it"),
            ));
        }
        let path = match &self.place {
            Place::Local(folder) => {
                Some(folder.join(name)).filter(|it| it.symlink_metadata().is_ok())
            }
            #[cfg(feature = "hub")]
            Place::Hub(repository) => repository.file(name)?,
        };
        self.used
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(path.clone().map(|it| (name.into(), it)));
        Ok(path)
    }

    /// An error if a file may be on the hub although the cache, which is all that may be searched, lacks it.
    #[cfg_attr(not(feature = "hub"), expect(unused_variables))]
    pub(crate) fn check_known(&self, name: &str) -> Result<()> {
        match &self.place {
            #[cfg(feature = "hub")]
            Place::Hub(repository) if repository.is_unknown(name) => Err(self.missing(name, "")),
            _ => Ok(()),
        }
    }

    pub(crate) fn required(&self, name: &str, remedy: &str) -> Result<PathBuf> {
        self.file(name)?.ok_or_else(|| self.missing(name, remedy))
    }

    pub(crate) fn missing(&self, file: &str, remedy: &str) -> Error {
        let remedy = match &self.place {
            #[cfg(feature = "hub")]
            Place::Hub(repository) if repository.is_offline() => {
                "only the cache was searched, so go online once"
            }
            _ => remedy,
        };
        Error::MissingFile { model: self.name.clone(), file: file.into(), remedy: remedy.into() }
    }

    /// The settings in a file, of which there are none if it is absent.
    pub(crate) fn config(&self, name: &str) -> Result<Config> {
        self.file(name)?.map_or(Ok(Config::default()), |path| Config::read(&path))
    }
}
