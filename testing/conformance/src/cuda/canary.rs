//! A deliberate fault, which proves that compute-sanitizer's initcheck reports.

use tensor_core::{Destination, Result, Tensor, Uninit, bf16};
use tensor_fill::ones;

use crate::Target;

/// Has a kernel read memory that nothing has written since it held a product.
pub fn read_unwritten(target: Target) -> Result<()> {
    let device = target.open()?;
    let x = ones::<bf16>(&device, [256, 256])?;
    drop(tensor_blas::matmul(&x, &x)?);
    // SAFETY: this breaks the rule that the kernel writes every element. Only the card reads them, and
    // any bits are a `bf16`.
    let unwritten: Tensor<bf16> =
        unsafe { Uninit::new(&device, x.shape())?.write_with(|_| Ok(())) }?;
    tensor_ops::add(&unwritten, &x)?;
    device.synchronize()
}
