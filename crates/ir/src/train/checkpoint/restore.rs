//! Taking up a checkpoint, once it is known to be whole and for this model.
//!
//! Release 0.1.0 trained every initialiser of a PyTorch export as it stood. So its checkpoints may
//! hold buffers, and one tensor for several parameters that were merged. Each weight takes its
//! values from the tensor that it then was. A buffer keeps what it had become, and is *inherited*:
//! later checkpoints and the saved model have it, but it is trained no further.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::file::Checkpoint;
use super::{BEST, BEST_VALIDATION, FIRST_WEIGHTS, INHERITED, VALIDATIONS, widened};
use crate::error::require;
use crate::graph::provenance::InFile;
use crate::train::validation::Validations;
use crate::{DataOrder, Error, Progress, Result, Trainer, ValueInfo};

const OTHER_TRAINING: &str = "it is for another model, optimiser or set of frozen weights";
const STATE_SUFFIXES: [&str; 4] = [".velocity", ".first_moment", ".second_moment", ".mask"];

/// A tensor of the trainer, and the tensor of the file that it takes its values from.
struct Transfer {
    name: Arc<str>,
    source: String,
    info: ValueInfo,
}

impl Trainer {
    /// Takes up the state that [`save_checkpoint`](Self::save_checkpoint) wrote, so that training
    /// goes on with the same bits. If `order` is given, it must be the one that was saved.
    ///
    /// A file that is cut short, damaged, too new or for another model changes nothing.
    pub fn restore_checkpoint(
        &mut self,
        path: impl AsRef<Path>,
        order: Option<&DataOrder>,
    ) -> Result<()> {
        let path = path.as_ref();
        Checkpoint::open(path)
            .and_then(|file| self.restore(&file, order))
            .map_err(|cause| Error::BadCheckpoint { path: path.into(), problem: cause.to_string() })
    }

    fn restore(&mut self, file: &Checkpoint, order: Option<&DataOrder>) -> Result<()> {
        file.verify()?;
        let (notes, transfers) = (&file.notes, self.transfers(file)?);
        self.check_model(file, &transfers)?;
        let (saved, own) = (notes.get::<String>("optimizer")?, self.optimizer_name());
        require!(saved == own, "it is for the optimiser {saved}, not {own}");
        if let Some((saved, given)) = notes.data_order()?.zip(order) {
            let [then, now] = [&saved, given].map(DataOrder::describe);
            require!(&saved == given, "its data came as {then}, but now as {now}; use the same");
        }
        let validations = self.validations_in(file)?;
        // A scale means something only to training that scales its loss, both then and now.
        let scales = self.plan.loss_scale.is_some() && notes.0.contains_key("loss_scale");
        self.set_progress(Progress {
            steps: notes.get("steps")?,
            updates: notes.get("updates")?,
            loss_scale: if scales { notes.get("loss_scale")? } else { self.progress.loss_scale },
            steps_at_scale: notes.get("steps_at_scale")?,
            seed: notes.get("seed")?,
        })?;
        self.validations = validations;
        for Transfer { name, source, info } in transfers {
            let mut values = file.read(&source, &info)?;
            if let Some(first) =
                self.first_weights.data(&name).filter(|_| !self.state.contains_key(&name))
            {
                values = values.convert(first.info().dtype())?;
                self.inherited.insert(name.clone(), values.dtype());
            }
            self.write_weight(&name, &values)?;
        }
        Ok(())
    }

    fn validations_in(&self, file: &Checkpoint) -> Result<Validations> {
        let Some(text) = file.notes.0.get(VALIDATIONS) else { return Ok(Validations::default()) };
        let mut all = Validations::from_text(text, file.notes.get(BEST_VALIDATION)?)?;
        for name in self.plan.changed_weights().map(|it| &it.name) {
            let stored = format!("{name}{BEST}");
            if file.has(&stored) {
                all.weights.insert(name.clone(), file.read(&stored, &self.state[name])?);
            }
        }
        Ok(all)
    }

    /// What the file gives to each tensor. An error unless it has all that it should, and no more.
    fn transfers(&self, file: &Checkpoint) -> Result<Vec<Transfer>> {
        let graph = self.session().graph();
        let is_old = !file.notes.0.contains_key(FIRST_WEIGHTS);
        let merged_into = |weight: &str| match &graph.facts(weight).filter(|_| is_old)?.in_file {
            InFile::MergedInto(other) => Some(other.to_string()),
            _ => None,
        };
        let mut transfers = Vec::new();
        for (name, info) in &self.state {
            let (weight, suffix) = self.weight_and_suffix(name);
            let source = merged_into(weight).unwrap_or(weight.into()) + suffix;
            let is_statistic = self.plan.observations.iter().any(|it| *it.weight.name == *weight);
            if file.has(&source) {
                transfers.push(Transfer { name: name.clone(), source, info: info.clone() });
            } else {
                require!(
                    is_old && (is_statistic || !self.was_weight(weight)),
                    "{OTHER_TRAINING}: it has no `{name}`"
                );
            }
        }

        let listed =
            file.notes.0.get(INHERITED).map(|names| serde_json::from_str::<HashSet<String>>(names));
        let listed = listed.transpose().map_err(Error::invalid)?.unwrap_or_default();
        let is_from_pytorch = graph.provenance.as_ref().is_some_and(|it| it.is_from_pytorch);
        for name in self.first_weights.names().filter(|name| !self.state.contains_key(*name)) {
            let source = merged_into(name).unwrap_or(name.into());
            if let Some(first) = self.first_weights.data(name).map(|data| data.info())
                && (is_old && is_from_pytorch || listed.contains(name))
                && file.has(&source)
            {
                let info = ValueInfo::new(widened(first.dtype()), first.shape());
                transfers.push(Transfer { name: name.into(), source, info });
            }
        }

        transfers.iter().try_for_each(|it| file.locate(&it.source, &it.info).map(drop))?;
        let used: HashSet<&str> = transfers.iter().map(|it| &*it.source).collect();
        let is_extra = |name: &&str| {
            let weight = self.weight_and_suffix(name).0;
            let is_best = name.strip_suffix(BEST).is_some_and(|it| self.state.contains_key(it));
            !is_best
                && !used.contains(name)
                && (self.state.contains_key(weight) || !used.contains(weight))
        };
        match file.names().find(is_extra) {
            Some(name) => {
                Err(Error::invalid(format_args!("{OTHER_TRAINING}: it also has `{name}`")))
            }
            None => Ok(transfers),
        }
    }

    /// An error unless the checkpoint comes from this model's operators and first weights.
    fn check_model(&mut self, file: &Checkpoint, transfers: &[Transfer]) -> Result<()> {
        let notes = &file.notes;
        if let Some((saved, own)) = notes.0.get("operators").zip(self.census()) {
            // Saving a model puts a weight of its own in the place of an `Identity` of another.
            let counts = |it: &&str| !it.ends_with(" Identity");
            require!(
                saved.split(", ").filter(counts).eq(own.split(", ").filter(counts)),
                "it is for another model, of {saved}; this one has {own}"
            );
        }
        let first = notes.optional::<u32>(FIRST_WEIGHTS)?;
        let counted =
            self.first_weights.names().filter(|it| first.is_some() || self.was_weight(it));
        let untrained: HashSet<String> =
            counted.filter(|name| !file.has(name)).map(Into::into).collect();
        require!(
            notes.get::<u32>("untrained_weights")?
                == self.first_weights.checksum(|it| untrained.contains(it))?,
            "it is for another model: the weights that are not trained differ"
        );
        if first.is_none() || first == Some(self.first_weights.checksum(|_| true)?) {
            return Ok(());
        }
        // The model may be the one that was saved together with the checkpoint.
        for Transfer { name, source, info } in transfers {
            if let Some(data) = self.first_weights.data(name) {
                let stored = file.read(source, info)?.convert(data.info().dtype())?;
                require!(
                    stored.as_bytes() == data.load()?.as_bytes(),
                    "it is for another model: its training began from other weights; resume with the model that it began with"
                );
            }
        }
        Ok(())
    }

    /// Whether release 0.1.0 took this for a weight: any tensor of a file's own but a scalar.
    fn was_weight(&self, name: &str) -> bool {
        let is_scalar = self.first_weights.data(name).is_some_and(|data| data.info().rank() == 0);
        self.session().graph().facts(name).is_none_or(|it| it.in_file == InFile::Own && !is_scalar)
    }

    /// The weight of the model that a tensor belongs to, and the rest of the tensor's name.
    fn weight_and_suffix<'a>(&self, name: &'a str) -> (&'a str, &'a str) {
        let weight = STATE_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix));
        name.split_at(
            weight.filter(|_| self.first_weights.data(name).is_none()).unwrap_or(name).len(),
        )
    }
}
