//! The recordings that a context keeps of one function, and the choice of which sizes get them.
//!
//! Recording takes as long as several runs. So only sizes that repeat are recorded, and a recording
//! stays until it has long been idle, which bounds the share of the time that recording can take.

use tensor_core::__private::Recording;

use crate::ir::Sizes;

/// The number of sets of sizes that are remembered.
const CAPACITY: usize = 16;
/// The run of the same sizes after which they are recorded. It is a power of two.
const REPEATS: u64 = 4;
/// The runs of other sizes after which a recording may make way.
const IDLE: u64 = 4096;

/// The sizes that a function has lately run with.
pub(super) struct Recordings {
    entries: Vec<Entry>,
    /// The number of runs so far.
    clock: u64,
}

/// One set of sizes.
pub(super) struct Entry {
    sizes: Sizes,
    runs: u64,
    last_run: u64,
    /// A place for each of the function's stretches.
    pub stretches: Vec<Option<Box<dyn Recording>>>,
}

impl Recordings {
    /// Room for a function with this many symbols and stretches, so that a run needs none.
    pub fn new(symbols: usize, stretches: usize) -> Recordings {
        let entry = |_| Entry {
            sizes: Sizes(Vec::with_capacity(symbols)),
            runs: 0,
            last_run: 0,
            stretches: (0..stretches).map(|_| None).collect(),
        };
        let capacity = match (stretches, symbols) {
            (0, _) => 0,
            (_, 0) => 1,
            _ => CAPACITY,
        };
        Recordings { entries: (0..capacity).map(entry).collect(), clock: 0 }
    }

    /// Counts a run. New sizes take the place of the least recently used that can make way, and get no
    /// entry if none can.
    pub fn visit(&mut self, sizes: &Sizes) -> Option<&mut Entry> {
        self.clock += 1;
        let entry = match self.entries.iter().position(|entry| entry.sizes == *sizes) {
            Some(found) => &mut self.entries[found],
            None => {
                let spare = self
                    .entries
                    .iter_mut()
                    .filter(|entry| self.clock - entry.last_run > IDLE || entry.runs < REPEATS);
                let entry = spare.min_by_key(|entry| entry.last_run)?;
                entry.sizes.0.clone_from(&sizes.0);
                entry.stretches.fill_with(|| None);
                entry.runs = 0;
                entry
            }
        };
        (entry.runs, entry.last_run) = (entry.runs + 1, self.clock);
        Some(entry)
    }
}

impl Entry {
    /// Whether this run should record what is missing. A recording that fails is tried ever more rarely.
    pub fn is_due(&self) -> bool {
        self.runs >= REPEATS && self.runs.is_power_of_two()
    }
}
