//! The kernels' forms that this processor may lack, in plain Rust: AVX-512's tiles, and NEON's signed weights.

use std::cell::RefCell;

use tensor_blas::backend::{PackedGather, Problem};
use tensor_blas::raw::PackedFormat;
use tensor_blas::{PackedWeights, matmul};
use tensor_core::backend::RawView;
use tensor_core::{Cpu, Result, Tensor, View};
use tensor_simd::{ByteDot, PlainDot, Portable, Portable512, Simd, VectorU32};
use tensor_testkit::blocks;

use super::product::{Kernels, multiply};
use crate::panels::Panels;
use crate::{Format, from_blocks};

type Words = <Portable as Simd>::U32;

/// Signed weights, as a difference of unsigned ones.
struct Signed;

impl ByteDot for Signed {
    type Simd = Portable;
    const SIGNED: bool = true;

    fn add_products(sums: Words, weights: Words, values: Words) -> Words {
        let (add, signs) = (PlainDot::<Portable>::add_products, Words::splat(0x8080_8080));
        add(sums, weights ^ signs, values) - add(Words::splat(0), signs, values)
    }

    fn scaled(sums: Words, factors: Words) -> Words {
        PlainDot::<Portable>::scaled(sums, factors)
    }
}

thread_local! {
    static CHOSEN: RefCell<Option<(Kernels, Panels)>> = const { RefCell::new(None) };
}

/// The format whose products run on the chosen kernels.
struct Chosen;

// SAFETY: the product is the CPU's own, and nothing else writes.
unsafe impl PackedFormat for Chosen {
    fn name(&self) -> &'static str {
        "chosen"
    }

    fn scratch_bytes(&self, problem: &Problem<'_>) -> Result<usize> {
        let (kernels, panels) = CHOSEN.with_borrow(|chosen| chosen.unwrap());
        Ok(kernels.scratch_bytes(panels, problem))
    }

    unsafe fn matmul(&self, problem: &Problem<'_>, scratch: *mut u8) -> Result<()> {
        let (kernels, panels) = CHOSEN.with_borrow(|chosen| chosen.unwrap());
        // SAFETY: the test chooses kernels for the weights' own format.
        unsafe { multiply(problem.device.as_cpu().unwrap(), kernels, panels, problem, scratch) };
        Ok(())
    }

    fn prepare(&self, _: &Problem<'_>) -> Result<()> {
        unreachable!()
    }

    fn prepare_gather(&self, _: &PackedGather<'_>) -> Result<()> {
        unreachable!()
    }

    unsafe fn gather(&self, _: &PackedGather<'_>) -> Result<()> {
        unreachable!()
    }

    unsafe fn unpack(&self, _: *const u8, _: RawView<'_>) -> Result<()> {
        unreachable!()
    }
}

#[test]
fn wide_tiles_and_signed_weights_give_the_bits_of_the_plain_kernels() -> Result<()> {
    let (cpu, [k, n]) =
        (Cpu::builder().threads(1).max_isa(tensor_core::Isa::Portable).build()?, [512, 21]);
    for &format in Format::ALL {
        let weights =
            from_blocks(&cpu, format, [k, n], &blocks::random(format.name(), k * n, 0.1, None, 1))?;
        // SAFETY: the bytes are those of the weights, and `Chosen` reads them in the weights' format.
        let twin = unsafe {
            let bytes =
                View::from_raw_parts(&cpu, weights.as_raw().0.ptr(), &[weights.bytes()], &[1])?;
            PackedWeights::in_format(&Chosen, [k, n], bytes.to_tensor()?)?
        };
        for rows in [1, 3, 8, 15] {
            let x = Tensor::from_fn(&cpu, [rows, k], |at| ((at[0] * k + at[1]) as f32).sin())?;
            for kernels in
                [Kernels::of::<PlainDot<Portable512>>(format), Kernels::of::<Signed>(format)]
            {
                CHOSEN.set(Some((kernels, Panels::new(format, [k, n])?)));
                assert_eq!(matmul(&x, &twin)?, matmul(&x, &weights)?, "{format}, {rows} rows");
            }
        }
    }
    Ok(())
}
