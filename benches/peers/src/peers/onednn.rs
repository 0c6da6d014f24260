//! oneDNN's matmul primitive, which is made before the clock starts.

use std::path::Path;

use anyhow::Result;

use super::dnnl::{Dnnl, Operand, allocate_in};
use super::{Kernel, Peer, Product};
use crate::cases::Form;

pub const NAME: &str = "oneDNN";

pub fn load(peers: &Path) -> Result<Box<dyn Peer>> {
    Ok(Box::new(Dnnl::load(peers)?))
}

impl Peer for Dnnl {
    fn name(&self) -> &'static str {
        NAME
    }

    fn details(&self) -> String {
        Dnnl::details(self).unwrap_or_else(|error| error.to_string())
    }

    unsafe fn matmul(&self, product: Product) -> Result<Option<Kernel<'_>>> {
        let Product { case, a, b, c } = product;
        let [m, k, n] = case.sizes;
        let operand = |dtype, [rows, columns]: [usize; 2], transposed, address| Operand {
            dtype,
            sizes: [case.batch, rows, columns],
            transposed,
            address,
        };
        let operands = [
            operand(case.activations, [m, k], false, a.cast_mut()),
            operand(case.weights, [k, n], case.form == Form::Transposed, b.cast_mut()),
            operand(case.activations, [m, n], false, c),
        ];
        let mut blocks = Vec::new();
        let mut allocate = |bytes| allocate_in(&mut blocks, bytes);
        let (stream, pack) = (self.stream()?, case.form == Form::Packed);
        // SAFETY: the caller's promise, and the kernel owns the blocks.
        let matmul = unsafe { Dnnl::matmul(self, &stream, operands, pack, &mut allocate) }?;
        // Its scalar reference code takes seconds for a call, and would displace the yardstick.
        let Some(mut matmul) = matmul.filter(|matmul| !matmul.implementation.starts_with("ref"))
        else {
            return Ok(None);
        };
        Ok(Some(Box::new(move || {
            let _owned = &blocks;
            // SAFETY: the operands outlive the kernel, and the kernel owns the primitive's other memory.
            unsafe { matmul.run(&stream) }.expect("oneDNN runs a primitive that it has made");
        })))
    }
}
