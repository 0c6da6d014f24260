//! Tensors of more than 2^32 elements, which only a real card has the speed for.

use tensor_core::{Result, Tensor, f16};
use tensor_fill::{fill, full, zeros};
use tensor_rand::{Generator, UniformInt};

use crate::Target;
use crate::target::host;

cases! {
    LargeCard => [every_index_is_64_bits_wide];
}

fn every_index_is_64_bits_wide(target: Target) -> Result<()> {
    const ROWS: usize = (1 << 16) + 3;
    const COLUMNS: usize = 1 << 16;
    let (device, bytes) = (target.open()?, UniformInt::new(0, 100)?);
    let mut x: Tensor<u8> = Generator::new(1).tensor(&device, [ROWS, COLUMNS], bytes)?;
    // Each element takes two words, so the CPU can draw the last row by itself.
    let mut generator = Generator::new(1);
    generator.set_position(2 * ((ROWS - 1) * COLUMNS) as u64);
    let mut last = generator.tensor::<u8>(&host(), [COLUMNS], bytes)?.to_vec()?;
    assert_eq!(x.select(0, ROWS - 1)?.to_vec()?, last);

    fill(x.view_mut().slice_step(1, 1.., 2)?, 7)?;
    tensor_ops::add_assign(&mut x, full(&device, [], 1u8)?)?;
    last.iter_mut().enumerate().for_each(|(i, x)| *x = if i % 2 == 1 { 8 } else { *x + 1 });
    assert_eq!(x.flip(0)?.to_tensor()?.select(0, 0)?.to_vec()?, last);
    assert_eq!(x.t().to_tensor()?.select(1, ROWS - 1)?.to_vec()?, last);
    assert_eq!(tensor_ops::gather(&x, 0, full(&device, [], -1i64)?)?.to_vec()?, last);
    drop(x);

    let mut column = zeros::<f16>(&device, [ROWS, 8])?;
    fill(column.view_mut().select(0, ROWS - 1)?, f16::from_f32(0.25))?;
    let product = tensor_blas::matmul(&column, full(&device, [8, COLUMNS], f16::ONE)?)?;
    let means = tensor_ops::mean(&product, 1)?.slice(0, ROWS - 2..)?.to_vec()?;
    assert_eq!(means, [0.0, 2.0].map(f16::from_f32));
    Ok(())
}
