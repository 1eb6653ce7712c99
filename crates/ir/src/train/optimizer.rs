//! Optimisers and their hyper-parameters.

use crate::Result;
use crate::error::require;

/// The rule that turns gradients into changes of weights. Formulas and defaults are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Optimizer {
    family: Family,
    pub(super) rate: f64,
    decay: f64,
    momentum: f64,
    nesterov: bool,
    betas: [f64; 2],
    epsilon: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Sgd,
    Adam,
    AdamW,
    Lamb,
}

/// The part of an optimiser that is compiled in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    Sgd,
    Momentum,
    Nesterov,
    Adam,
    AdamW,
    Lamb,
}

/// Positions in the vector of [`Optimizer::coefficients`].
pub(super) mod coefficient {
    pub(crate) const RATE: usize = 0;
    pub(crate) const DECAY: usize = 1;
    /// The share of a weight that decay leaves.
    pub(crate) const KEPT: usize = 2;
    pub(crate) const EPSILON: usize = 3;
    /// For each moment: the share of the old one, the share of the new, and the bias correction.
    pub(crate) const FIRST: usize = 4;
    pub(crate) const SECOND: usize = 7;
    pub(crate) const COUNT: usize = 10;
}

impl Optimizer {
    /// Stochastic gradient descent, with no momentum and no weight decay.
    pub fn sgd(learning_rate: f64) -> Self {
        Self {
            family: Family::Sgd,
            rate: learning_rate,
            decay: 0.0,
            momentum: 0.0,
            nesterov: false,
            betas: [0.9, 0.999],
            epsilon: 1e-8,
        }
    }

    /// Adam, with no weight decay. Any that is given is added to the gradient.
    pub fn adam(learning_rate: f64) -> Self {
        Self { family: Family::Adam, ..Self::sgd(learning_rate) }
    }

    /// Adam with a weight decay of 0.01 that bypasses the moments.
    pub fn adamw(learning_rate: f64) -> Self {
        Self { family: Family::AdamW, decay: 0.01, ..Self::sgd(learning_rate) }
    }

    /// LAMB: AdamW's direction, scaled for each weight to have that weight's norm. The weight
    /// decay is 0.01 and epsilon is 1e-6.
    pub fn lamb(learning_rate: f64) -> Self {
        Self { family: Family::Lamb, epsilon: 1e-6, ..Self::adamw(learning_rate) }
    }

    /// Another learning rate.
    pub fn learning_rate(self, rate: f64) -> Self {
        Self { rate, ..self }
    }

    /// The weight decay.
    pub fn weight_decay(self, decay: f64) -> Self {
        Self { decay, ..self }
    }

    /// For SGD, the share of the last step's velocity that is kept.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// For SGD with momentum, whether to look ahead as Nesterov does.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    /// For all but SGD, the share of each moment that a step keeps, in place of 0.9 and 0.999.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// For all but SGD, what is added to the divisor, in place of 1e-8.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    pub(super) fn rule(&self) -> Rule {
        match self.family {
            Family::Sgd if self.nesterov => Rule::Nesterov,
            Family::Sgd if self.momentum != 0.0 => Rule::Momentum,
            Family::Sgd => Rule::Sgd,
            Family::Adam => Rule::Adam,
            Family::AdamW => Rule::AdamW,
            Family::Lamb => Rule::Lamb,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { family, rate, decay, momentum, nesterov, betas, epsilon } = *self;
        for (what, value) in
            [("learning rate", rate), ("weight decay", decay), ("momentum", momentum)]
        {
            let sound = value >= 0.0 && value.is_finite();
            require!(sound, "the {what} is {value}, but must be finite and not negative");
        }
        require!(
            betas.iter().all(|beta| (0.0..1.0).contains(beta)),
            "the betas are {betas:?}, but must be at least 0 and under 1"
        );
        require!(
            epsilon > 0.0 && epsilon.is_finite(),
            "epsilon is {epsilon}, but must be positive"
        );
        require!(
            family == Family::Sgd || momentum == 0.0 && !nesterov,
            "only SGD has momentum; give {family:?} betas instead"
        );
        require!(!nesterov || momentum > 0.0, "Nesterov's method needs a momentum above 0");
        Ok(())
    }

    /// What the update with this number, counting from 1, multiplies by.
    pub(super) fn coefficients(&self, rate: f64, update: u64) -> [f64; coefficient::COUNT] {
        let mut all = [0.0; coefficient::COUNT];
        all[..4].copy_from_slice(&[rate, self.decay, 1.0 - rate * self.decay, self.epsilon]);
        if self.family == Family::Sgd {
            all[coefficient::FIRST] = self.momentum;
            return all;
        }
        for (beta, at) in self.betas.into_iter().zip([coefficient::FIRST, coefficient::SECOND]) {
            let correction = (1.0 - beta.powf(update as f64)).recip();
            all[at..at + 3].copy_from_slice(&[beta, 1.0 - beta, correction]);
        }
        all
    }
}
