//! Parameters with settings of their own.

use std::fmt;
use std::sync::Arc;

use tensor_core::{Result, bail};

use super::optimizer::{Optimizer, check_setting};

/// Some parameters, with their own learning rate or weight decay. Where groups overlap, the later one's settings count.
#[derive(Clone)]
#[must_use]
pub struct Group {
    has: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    rate: Option<f64>,
    weight_decay: Option<f64>,
}

impl Group {
    /// The parameters for whose name `has` is true.
    pub fn new(has: impl Fn(&str) -> bool + Send + Sync + 'static) -> Group {
        Group { has: Arc::new(has), rate: None, weight_decay: None }
    }

    /// Their learning rate. A schedule scales it, and [`set_learning_rate`](crate::Trainer::set_learning_rate) leaves it alone.
    pub fn learning_rate(self, rate: f64) -> Group {
        Group { rate: Some(rate), ..self }
    }

    /// Their weight decay.
    pub fn weight_decay(self, weight_decay: f64) -> Group {
        Group { weight_decay: Some(weight_decay), ..self }
    }

    /// Fails for a setting that is out of range, or if the group has none of these parameters.
    pub(super) fn check<'a>(
        &self,
        number: usize,
        mut names: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        if !names.any(&*self.has) {
            bail!(InvalidArgument, "training: group {number} has none of the store's parameters");
        }
        check_setting("group", "learning rate", self.rate.unwrap_or(0.0), f64::INFINITY)?;
        check_setting("group", "weight decay", self.weight_decay.unwrap_or(0.0), f64::INFINITY)
    }
}

/// The optimiser of one parameter, and any learning rate of its own.
pub(super) fn settings_of(
    name: &str,
    groups: &[Group],
    optimizer: Optimizer,
) -> (Optimizer, Option<f64>) {
    let own = || groups.iter().rev().filter(|group| (group.has)(name));
    let decay = own().find_map(|group| group.weight_decay);
    (
        decay.map_or(optimizer, |decay| optimizer.with_weight_decay(decay)),
        own().find_map(|group| group.rate),
    )
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("rate", &self.rate)
            .field("weight_decay", &self.weight_decay)
            .finish_non_exhaustive()
    }
}
