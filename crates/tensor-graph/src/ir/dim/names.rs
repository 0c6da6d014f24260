//! Telling apart, in a message, symbols that have one name and different bounds.
//!
//! Messages are formatted deep inside shape rules, which see sizes only through `Display`. So the thread
//! notes which symbols a message shows, and the message is made again if two of them share a name.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;

use super::polynomial::Symbol;

thread_local! {
    /// The symbols of the message that this thread is making, if it is making one.
    static SHOWN: RefCell<Option<BTreeSet<Symbol>>> = const { RefCell::new(None) };
}

/// Calls `describe`, which may format sizes into an error or any other text. Each symbol that shares its
/// name with another, in that text or in `context`, is shown with its bound, as in `len(<=8)`.
///
/// `describe` is called a second time if its first text showed two such symbols. This function
/// allocates, so a run calls it only once it has failed.
pub(crate) fn with_distinct_names<T>(
    context: impl IntoIterator<Item = Symbol>,
    mut describe: impl FnMut() -> T,
) -> T {
    /// Ends the message, even if `describe` panics.
    struct Message;
    impl Drop for Message {
        fn drop(&mut self) {
            SHOWN.set(None);
        }
    }
    // An inner call adds to the message of the outer one.
    let _message = SHOWN.with_borrow(Option::is_none).then(|| Message);
    SHOWN.with_borrow_mut(|shown| shown.get_or_insert_default().extend(context));
    let ambiguous = || {
        SHOWN.with_borrow(|shown| {
            shown.as_ref().map_or(0, |all| all.iter().filter(|x| has_namesake(x, all)).count())
        })
    };
    let (before, first) = (ambiguous(), describe());
    if ambiguous() == before { first } else { describe() }
}

fn has_namesake(symbol: &Symbol, all: &BTreeSet<Symbol>) -> bool {
    let namesakes = Symbol { bound: 0, ..*symbol }..=Symbol { bound: usize::MAX, ..*symbol };
    all.range(namesakes).any(|other| other != symbol)
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let note = |shown: &RefCell<Option<BTreeSet<Symbol>>>| {
            shown.borrow_mut().as_mut().is_some_and(|all| {
                all.insert(*self);
                has_namesake(self, all)
            })
        };
        // The table is gone if a thread prints a size from one of its last destructors.
        match SHOWN.try_with(note) {
            Ok(true) => write!(f, "{}(<={})", self.name, self.bound),
            _ => f.write_str(self.name),
        }
    }
}
