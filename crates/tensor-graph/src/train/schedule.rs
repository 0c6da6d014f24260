//! How the learning rates change from step to step.

use std::f64::consts::PI;
use std::fmt;

/// What every learning rate is multiplied by in each step. It rises in a straight line during any warm-up, and then stays at 1
/// or falls to 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Schedule {
    warm_up: u64,
    decay: Decay,
    end: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Decay {
    #[default]
    Constant,
    Linear,
    Cosine,
}

impl Schedule {
    /// The rates stay as they are.
    pub fn constant() -> Schedule {
        Schedule::default()
    }

    /// The rates fall in a straight line, and are 0 once this many steps have been taken.
    pub fn linear(steps: u64) -> Schedule {
        Schedule { decay: Decay::Linear, end: steps, warm_up: 0 }
    }

    /// As [`Schedule::linear`], along half a turn of a cosine.
    pub fn cosine(steps: u64) -> Schedule {
        Schedule { decay: Decay::Cosine, ..Schedule::linear(steps) }
    }

    /// The rates first rise for this many steps, from `1 / steps` of their value to all of it. The fall starts after those.
    pub fn warm_up(self, steps: u64) -> Schedule {
        Schedule { warm_up: steps, ..self }
    }

    /// The factor of the step that follows `taken` others.
    pub fn factor(&self, taken: u64) -> f64 {
        let Some(since) = taken.checked_sub(self.warm_up) else {
            return (taken + 1) as f64 / self.warm_up as f64;
        };
        let progress = || since as f64 / (self.end - self.warm_up) as f64;
        match self.decay {
            Decay::Constant => 1.0,
            _ if taken >= self.end => 0.0,
            Decay::Linear => 1.0 - progress(),
            // This cosine has the same bits on every platform.
            Decay::Cosine => 0.5 + 0.5 * libm::cos(PI * progress()),
        }
    }

    /// Undoes `Display`.
    pub(super) fn parse(text: &str) -> Option<Schedule> {
        let [name, warm_up, end] = Vec::from_iter(text.split(' '))[..] else { return None };
        let decay = [Decay::Constant, Decay::Linear, Decay::Cosine]
            .into_iter()
            .find(|x| format!("{x:?}").to_lowercase() == name)?;
        Some(Schedule { decay, warm_up: warm_up.parse().ok()?, end: end.parse().ok()? })
    }
}

/// The kind, the steps of the warm-up and the end, as in `cosine 100 2000`. It is part of a checkpoint's format.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", format!("{:?}", self.decay).to_lowercase(), self.warm_up, self.end)
    }
}
