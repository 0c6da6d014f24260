//! oneDNN behind a per-thread cache, as frameworks use it.
//!
//! Each thread keeps, for every shape that it has run, the primitive, its memory objects and a
//! scratchpad of the size that the primitive asks for. Nothing but oneDNN touches a scratchpad.
//! Every shape runs in f32, the one type that oneDNN has on all processors.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tensor_core::DType;

use super::Run;
use super::shapes::{OPERAND, RESULT, Shape};
use super::watch::watch;
use crate::peers::dnnl::{ALLOCATE, Dnnl, Operand};

const TIME_LIMIT: Duration = Duration::from_secs(15);

pub fn run(shapes: &[Shape], dnnl: &Dnnl) -> Result<Run> {
    let ones = &vec![1.0f32; OPERAND];
    watch("oneDNN", shapes, Some(TIME_LIMIT), &|| {
        let (stream, mut cache, mut result) =
            (dnnl.stream()?, HashMap::new(), vec![1.0f32; RESULT]);
        Ok(Box::new(move |shape| {
            let [m, k, n] = shape.sizes;
            let (c, ones) = (result.as_mut_ptr(), ones.as_ptr().cast_mut());
            let operand = |rows, columns, transposed, address: *mut f32| Operand {
                dtype: DType::F32,
                sizes: [1, rows, columns],
                transposed,
                address: address.cast(),
            };
            let operands = [
                operand(m, k, shape.transposed[0], ones),
                operand(k, n, shape.transposed[1], ones),
                operand(m, n, false, c),
            ];
            // SAFETY: every shape fits in the buffers, which stay in place while the cache is used.
            // A and B are only read, and C is this thread's own.
            let got = unsafe {
                let matmul = match cache.entry(*shape) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => entry.insert(
                        dnnl.matmul(&stream, operands, false, &mut |_| Ok(ALLOCATE))?
                            .context("it has no such product")?,
                    ),
                };
                c.add(m * n - 1).write(0.0);
                matmul.run(&stream)?;
                c.add(m * n - 1).read()
            };
            ensure!(got == k as f32, "the last element of the product is {got}, not {k}");
            Ok(())
        }))
    })
}
