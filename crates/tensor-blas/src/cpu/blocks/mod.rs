//! The loops around the kernels, on one thread.
//!
//! [`multiply`] cuts a part of a product into blocks, and hands each to the file of its
//! [path](Path). `block` holds what all paths share, and `sweep` what the paths for few rows do.

mod block;
mod dots;
mod few_rows;
mod pairs;
mod panels;
mod streams;
mod sweep;

use std::mem::MaybeUninit;

use super::path::Path;
use super::product::{Part, Product, pieces};
use super::strategy::{STACK_BYTES, Strategy};
use block::Block;

/// Computes `part` of the product. Its first column is a multiple of a panel's width.
///
/// # Safety
/// `strategy` was made for a product that differs from this one in addresses alone. The operands are
/// written. That part of `c` is exclusive, and so is `scratch`, which is aligned to 64 and has the
/// strategy's `lent_bytes`.
pub(super) unsafe fn multiply(
    strategy: &Strategy,
    product: &Product,
    part: Part,
    scratch: *mut u8,
) {
    #[repr(align(64))]
    struct Stack(MaybeUninit<[u8; STACK_BYTES]>);
    let mut stack = Stack(MaybeUninit::uninit());
    let scratch = if strategy.lent_bytes() == 0 { stack.0.as_mut_ptr().cast() } else { scratch };
    let k = product.sizes[1];
    for rows in pieces(part.rows, strategy.block.rows) {
        for columns in pieces(part.columns.clone(), strategy.block.columns) {
            // With `k` zero there is still one block, which writes the zeros.
            for inner in pieces(0..k.max(1), strategy.block.depth) {
                let part = Part { rows: rows.clone(), columns: columns.clone() };
                // SAFETY: `pieces` keeps the block inside the exclusive part and within the strategy's
                // sizes, and goes through `k` in order. The scratch is the lent one, or the stack
                // where the strategy says that `STACK_BYTES` are enough.
                let block = unsafe {
                    Block::new(strategy, product, part, inner.start..inner.end.min(k), scratch)
                };
                match strategy.path {
                    Path::Panels => panels::multiply(&block),
                    Path::Pairs => pairs::multiply(&block),
                    Path::FewRows => few_rows::multiply(&block),
                    Path::Streams => streams::multiply(&block),
                    Path::Dots => dots::multiply(&block),
                }
            }
        }
    }
}
