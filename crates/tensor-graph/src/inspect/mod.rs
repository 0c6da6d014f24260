//! Looking at a module or a program: listings, pictures and profiles.

mod dot;
mod listing;
mod profile;

pub use profile::Profile;
#[cfg(feature = "train")]
pub(crate) use profile::Timer;
