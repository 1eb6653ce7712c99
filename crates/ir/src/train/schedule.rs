//! Learning-rate schedules.

/// The factor on the learning rate at each step: a warm-up, and then a decay.
///
/// ```
/// let schedule = ir::Schedule::linear(6).warm_up(2);
/// let factors = [0, 1, 2, 3, 4, 5, 6].map(|step| schedule.factor(step));
/// assert_eq!(factors, [0.5, 1.0, 1.0, 0.75, 0.5, 0.25, 0.0]);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Schedule {
    warm_up: u64,
    decay: Decay,
    steps: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Decay {
    None,
    Linear,
    Cosine,
}

impl Schedule {
    /// No decay.
    pub fn constant() -> Self {
        Self { warm_up: 0, decay: Decay::None, steps: 0 }
    }

    /// A straight line that reaches zero once `steps` are done, the warm-up's included.
    pub fn linear(steps: u64) -> Self {
        Self { warm_up: 0, decay: Decay::Linear, steps }
    }

    /// Half a cosine wave that reaches zero once `steps` are done, the warm-up's included.
    pub fn cosine(steps: u64) -> Self {
        Self { warm_up: 0, decay: Decay::Cosine, steps }
    }

    /// Starts with `steps` that rise evenly, the last of them to the whole rate.
    pub fn warm_up(self, steps: u64) -> Self {
        Self { warm_up: steps, ..self }
    }

    /// The factor for a step, counting from 0.
    pub fn factor(&self, step: u64) -> f64 {
        let Some(since) = step.checked_sub(self.warm_up) else {
            return (step + 1) as f64 / self.warm_up as f64;
        };
        let done = (since as f64 / self.steps.saturating_sub(self.warm_up).max(1) as f64).min(1.0);
        match self.decay {
            Decay::None => 1.0,
            Decay::Linear => 1.0 - done,
            Decay::Cosine => 0.5 * (1.0 + (std::f64::consts::PI * done).cos()),
        }
    }
}
