//! Reading a file: its messages, its element types and its weights.

pub(crate) mod decode;
pub(crate) mod proto;
pub(crate) mod types;
pub(crate) mod weights;
