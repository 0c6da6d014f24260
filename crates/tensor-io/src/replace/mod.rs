//! Writes a file so that a failure or a kill leaves the old one as it was.

mod draft;
mod lock;
mod nameless;
mod paths;
mod rights;
mod save_id;
mod stream;
mod sync;

pub use draft::save_bytes;
pub(crate) use draft::{Contents, Draft, create, replace};
pub(crate) use lock::Lock;
pub(crate) use paths::{folder_of, is_taken};
pub(crate) use rights::Rights;
pub(crate) use save_id::SaveId;
pub(crate) use stream::is_stream;
pub(crate) use sync::sync_folder;
