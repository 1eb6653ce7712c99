//! One compiled part of a training step.

use formats::Array;

use super::names;
use crate::{Result, Session, ValueInfo};

/// A session, and what its settings were last set to.
pub(super) struct Stage {
    pub(super) session: Session,
    settings: Vec<(&'static str, ValueInfo, Vec<f64>)>,
}

impl Stage {
    pub(super) fn new(session: Session) -> Self {
        use names::{COEFFICIENTS, KEPT, LOSS_SCALE, RATE, SAMPLE_WEIGHTS};
        let graph = session.graph();
        let setting = |name| Some((name, graph[*graph.names.get(name)?].info.clone(), Vec::new()));
        let all = [SAMPLE_WEIGHTS, LOSS_SCALE, RATE, KEPT, COEFFICIENTS];
        Self { settings: all.into_iter().filter_map(setting).collect(), session }
    }

    pub(super) fn holds(&self, name: &str) -> bool {
        self.session.graph().names.contains_key(name)
    }

    /// Sets a setting, if the graph has it and it would change.
    pub(super) fn set(&mut self, name: &str, values: &[f64]) -> Result<()> {
        if let Some((_, info, last)) =
            self.settings.iter_mut().find(|it| it.0 == name && it.2 != values)
        {
            let array = Array::from_vec(info.shape(), values.to_vec())?;
            self.session.write_setting(name, &array.convert(info.dtype())?)?;
            values.clone_into(last);
        }
        Ok(())
    }
}
