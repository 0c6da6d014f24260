//! Building a function. Each family of ops has a file, with the methods that add them and their gradients.

mod arrange;
mod attention;
mod backprop;
mod cache;
mod call;
#[cfg(feature = "conv")]
mod channel_norms;
#[cfg(feature = "conv")]
mod conv;
mod custom;
mod derivatives;
mod elementwise;
mod function;
mod gradient;
mod indexing;
mod matmul;
mod normalize;
mod reduce;
mod replace;
mod rotary;
mod slices;
mod statistics;
mod traced;
mod views;

pub use attention::Attention;
pub use backprop::Backprop;
pub use call::Call;
#[cfg(feature = "train")]
pub(crate) use custom::Custom;
pub use custom::CustomOp;
pub use elementwise::Operand;
pub use function::Function;
pub use gradient::Gradient;
#[cfg(feature = "train")]
pub(crate) use gradient::rule_of;
pub use traced::Traced;
