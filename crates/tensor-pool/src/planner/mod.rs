//! Ways of giving blocks their offsets.

mod greedy;
mod interface;
mod no_reuse;
mod search;

pub use greedy::Greedy;
pub use interface::Planner;
pub use no_reuse::NoReuse;
pub use search::Search;
