//! The operators: a table from each name to what builds it, in a file for each family.

mod activations;
mod attention;
mod constants;
mod conv;
mod elementwise;
mod floats;
mod indexing;
mod losses;
mod norms;
mod pools;
mod products;
mod quantised;
mod recurrent;
mod reductions;
mod resize;
mod shapes;
mod slices;
mod table;
mod window;

use tensor_core::{Result, bail};

pub(crate) use table::Build;
pub use table::Operator;

const FAMILIES: &[&[Operator]] = &[
    activations::ALL,
    attention::ALL,
    constants::ALL,
    conv::ALL,
    elementwise::ALL,
    indexing::ALL,
    losses::ALL,
    norms::ALL,
    pools::ALL,
    products::ALL,
    quantised::ALL,
    recurrent::ALL,
    reductions::ALL,
    resize::ALL,
    shapes::ALL,
    slices::ALL,
    &[table::IF],
];

/// Every operator that can be imported, in no particular order.
pub fn operators() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten()
}

/// The operator of this name, which is in ONNX's own domain if `is_standard`.
pub(crate) fn find(name: &str, is_standard: bool) -> Result<&'static Operator> {
    match (operators().find(|operator| operator.name() == name), name) {
        (Some(operator), _) if is_standard => Ok(operator),
        (_, "Loop" | "Scan" | "SequenceMap") => bail!(Unsupported, "loops are not supported"),
        (_, "Compress" | "NonMaxSuppression" | "NonZero" | "Unique") => {
            bail!(Unsupported, "shapes that depend on data are not supported")
        }
        _ => bail!(Unsupported, "the operator is not supported"),
    }
}
