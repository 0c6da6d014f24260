//! Our side: plain `matmul_into`, with every thread on one device.

use anyhow::{Result, bail, ensure};
use tensor_blas::matmul_into;
use tensor_core::DType::{Bf16, F16, F32, F64};
use tensor_core::{Cpu, Device, Element, Float, Isa, View, ViewMut, bf16, f16};

use super::shapes::{OPERAND, RESULT, Shape};
use super::watch::watch;
use super::{Counts, Run};

/// Ones of each type. No device counts them, so all that it does count is scratch.
struct Buffers(Vec<f32>, Vec<f64>, Vec<f16>, Vec<bf16>);

impl Buffers {
    fn new(len: usize) -> Buffers {
        Buffers(vec![1.0; len], vec![1.0; len], vec![f16::ONE; len], vec![bf16::ONE; len])
    }
}

pub fn run(shapes: &[Shape], isa: Isa) -> Result<Run> {
    let (device, operands) = (&Cpu::builder().max_isa(isa).build()?, &Buffers::new(OPERAND));
    let run = watch("ours", shapes, None, &|| {
        let mut results = Buffers::new(RESULT);
        Ok(Box::new(move |shape| multiply(shape, operands, &mut results, device)))
    })?;
    let peak = device.stats().peak_bytes;
    device.trim();
    let left_after_trim = device.stats().live_bytes;

    // Afterwards, each shape by itself on the empty device, whose peak is then that shape's scratch.
    let (mut results, mut largest_scratch, mut shapes_with_scratch) = (Buffers::new(RESULT), 0, 0);
    for shape in shapes {
        device.trim();
        device.reset_peak();
        let before = device.stats().live_bytes;
        multiply(shape, operands, &mut results, device)?;
        let scratch = device.stats().peak_bytes - before;
        largest_scratch = largest_scratch.max(scratch);
        shapes_with_scratch += usize::from(scratch > 0);
    }
    let device_threads = device.as_cpu().map_or(1, Cpu::threads);
    let counts =
        Counts { device_threads, peak, largest_scratch, shapes_with_scratch, left_after_trim };
    Ok(Run { counts: Some(counts), ..run })
}

fn multiply(shape: &Shape, from: &Buffers, to: &mut Buffers, device: &Device) -> Result<()> {
    match shape.dtypes {
        [F32, F32] => multiply_as(shape, &from.0, &from.0, &mut to.0, device),
        [F64, F64] => multiply_as(shape, &from.1, &from.1, &mut to.1, device),
        [F16, F16] => multiply_as(shape, &from.2, &from.2, &mut to.2, device),
        [Bf16, Bf16] => multiply_as(shape, &from.3, &from.3, &mut to.3, device),
        [F32, F16] => multiply_as(shape, &from.0, &from.2, &mut to.0, device),
        [a, b] => bail!("there is no product of {a} and {b}"),
    }
}

fn multiply_as<A: Float, B: Float>(
    shape: &Shape,
    a: &[A],
    b: &[B],
    c: &mut [A],
    device: &Device,
) -> Result<()> {
    let [m, k, n] = shape.sizes;
    let a = matrix(a, [m, k], shape.transposed[0])?.on(device)?;
    let b = matrix(b, [k, n], shape.transposed[1])?.on(device)?;
    c[m * n - 1] = A::default();
    matmul_into(a, b, ViewMut::from_slice([m, n], &mut c[..m * n])?.on(device)?)?;
    let (got, want) = (c[m * n - 1], (k as f64).cast::<A>());
    ensure!(got == want, "the last element of the product is {got}, not {want}");
    Ok(())
}

fn matrix<T: Float>(
    buffer: &[T],
    [rows, columns]: [usize; 2],
    transposed: bool,
) -> Result<View<'_, T>> {
    let elements = &buffer[..rows * columns];
    Ok(if transposed {
        View::from_slice([columns, rows], elements)?.t()
    } else {
        View::from_slice([rows, columns], elements)?
    })
}
