//! Gathering all that is wrong with a model into one error.

use std::collections::HashMap;
use std::fmt::Write;

use tensor_core::{Error, ErrorKind, Result};

/// Each different problem once, in the order that they were found.
#[derive(Default)]
pub(super) struct Problems {
    all: Vec<Problem>,
    places: HashMap<String, usize>,
}

struct Problem {
    /// It names the first thing that has the problem.
    error: Error,
    others: usize,
}

impl Problems {
    /// The value, or else notes the error for the thing of this kind and name.
    pub fn check<T>(&mut self, outcome: Result<T>, kind: &str, name: &str) -> Option<T> {
        outcome.map_err(|error| self.add(error, kind, name)).ok()
    }

    pub fn add(&mut self, error: Error, kind: &str, name: &str) {
        let place = *self.places.entry(format!("{kind} {error}")).or_insert(self.all.len());
        match self.all.get_mut(place) {
            Some(problem) => problem.others += 1,
            None => {
                let error = error.within(format_args!("{} {name:?}", kind.escape_debug()));
                self.all.push(Problem { error, others: 0 });
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        let unsupported =
            self.all.iter().find(|problem| problem.error.kind() == ErrorKind::Unsupported);
        let Some(chief) = unsupported.or(self.all.first()) else { return Ok(()) };
        let (mut message, mut bullet) = (String::new(), "");
        if self.all.len() > 1 {
            (message, bullet) =
                (format!("{} things stop it from being imported:", self.all.len()), "\n- ");
        }
        for Problem { error, others } in &self.all {
            _ = write!(message, "{bullet}{error}");
            message.extend((*others > 0).then(|| format!(" (and {others} more like it)")));
        }
        Err(chief.error.reworded(message))
    }
}
