//! The cases that are about CUDA alone.

pub mod canary;
mod context;
mod device;
mod huge;
mod offload;
mod runs;
mod simulator;

use tensor_core::{Device, Result};
use tensor_fill::full;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    [
        context::cases(),
        device::cases(),
        huge::cases(),
        offload::cases(),
        runs::cases(),
        simulator::cases(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Checks a product that suits cuBLASLt as it is.
fn plain_product(device: &Device, value: f32) -> Result<()> {
    let (a, b) = (full(device, [64, 48], value)?, full(device, [48, 32], 0.5f32)?);
    assert_eq!(tensor_blas::matmul(a, b)?.to_vec()?, [24.0 * value; 64 * 32]);
    Ok(())
}

fn ordinal(target: crate::Target) -> usize {
    target.ordinal().expect("these cases are for CUDA")
}
