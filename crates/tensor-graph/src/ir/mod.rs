//! What a graph is made of: sizes, types, ops, nodes and modules.

mod constant;
mod dim;
mod edge;
mod geometry;
mod graph;
mod launch;
mod listing;
mod module;
mod node;
mod operation;
mod ops;
mod store;
mod ty;
mod view;

pub use constant::ConstantData;
pub(crate) use constant::{Constant, scalars};
#[cfg(feature = "train")]
pub(crate) use constant::{Data, read_rows};
pub use dim::{Dim, IntoShape};
pub(crate) use dim::{Sizes, Symbol, with_distinct_names};
pub use edge::Value;
pub(crate) use edge::{Edge, PerEdge};
pub(crate) use geometry::{Geometry, Located};
pub(crate) use graph::{Graph, reachable};
pub use launch::{Launch, Operands};
pub(crate) use launch::{Stream, raw_view, readable, writable};
pub(crate) use listing::{Line, Listing};
pub use module::Module;
pub(crate) use module::{Definition, position};
pub(crate) use node::{Kind, MAX_INPUTS, Node, without_name};
pub(crate) use operation::AnyOp;
pub use operation::{Failure, Operation};
pub(crate) use ops::*;
pub(crate) use store::Store;
pub use ty::Type;
pub(crate) use ty::is_half;
pub(crate) use view::{Slice, View, inverse};
