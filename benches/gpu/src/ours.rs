//! Our side of each case: a call whose result has been checked.

use anyhow::{Context, Result, ensure};
use tensor_blas::{Activation, Matmul};
use tensor_core::{Device, Element, Float, Operand, Tensor, bf16, f16};
use tensor_fill::{fill, full};
use tensor_rand::{Distribution, Generator, Normal, Uniform};

use crate::cases::{Case, Type, Work};
use crate::ops::{self, Description, Operands};

/// Writes its result to the tensor.
type Op<T> = Box<dyn FnMut(&mut Tensor<T>) -> tensor_core::Result<()>>;
/// Queues the work once more.
pub type Call = Box<dyn FnMut() -> tensor_core::Result<()>>;

/// Fails if the first call's result is wrong. `second` is another device on the same card.
pub fn prepare(case: &Case, device: &Device, second: &Device) -> Result<Call> {
    match case.dtype {
        Type::F32 | Type::Tf32 => prepare_as::<f32>(case, device, second),
        Type::F16 => prepare_as::<f16>(case, device, second),
        Type::Bf16 => prepare_as::<bf16>(case, device, second),
    }
}

fn prepare_as<T: Float + Operand<T>>(
    case: &Case,
    device: &Device,
    second: &Device,
) -> Result<Call> {
    let cpu = &Device::cpu();
    match case.work {
        Work::Fill { len, value } => {
            let value = value.cast::<T>();
            exact(device, &full(cpu, [len], value)?, Box::new(move |to| fill(to, value)))
        }
        Work::Uniform { len } => random::<T>(device, len, Uniform::new(0.0, 1.0)?),
        Work::Normal { len } => random::<T>(device, len, Normal::new(0.0, 1.0)?),
        Work::Up { len } => transfer::<T>(cpu, device, len),
        Work::Down { len } => transfer::<T>(device, cpu, len),
        Work::Copy { len } => transfer::<T>(device, device, len),
        Work::Across { len } => transfer::<T>(second, device, len),
        Work::Matmul { m, k, n, layer } => product::<T>(device, [m, k, n], layer, case.dtype),
        Work::Quantised { m, k, n } => quantised(device, [m, k, n]),
        Work::Table(ref op) => listed::<T>(device, op, case.dtype),
    }
}

/// An op of the table, checked against the CPU's result.
fn listed<T: Float + Operand<T>>(device: &Device, op: &Description, dtype: Type) -> Result<Call> {
    let mut table = [false, true].into_iter().flat_map(ops::all::<T>);
    let (_, run) = table.find(|(line, _)| line == op).context("the table has no such op")?;
    let want = run(&Operands::new(&Device::cpu(), op)?)?.sample()?;
    let operands = Operands::<T>::new(device, op)?;
    let got = run(&operands)?.sample()?;
    ensure!(got.len() == want.len(), "the result has another size than the CPU's");
    for (got, want) in got.into_iter().zip(want) {
        let close =
            (got - want).abs() <= dtype.tolerance() * want.abs().max(1.0) && want.is_finite();
        let same = got == want || got.is_nan() && want.is_nan();
        ensure!(close || same, "an element is {got}, and the CPU gives {want}");
    }
    Ok(Box::new(move || run(&operands).map(drop)))
}

fn random<T: Float>(
    device: &Device,
    len: usize,
    distribution: impl Distribution<T> + Copy + 'static,
) -> Result<Call> {
    let want = Generator::new(0).tensor(&Device::cpu(), [len], distribution)?;
    let mut generator = Generator::new(0);
    exact(device, &want, Box::new(move |to| generator.fill(to, distribution)))
}

fn transfer<T: Float>(from: &Device, to: &Device, len: usize) -> Result<Call> {
    let want = Generator::new(0).tensor::<T>(&Device::cpu(), [len], Uniform::new(0.0, 1.0)?)?;
    let source = want.to_device(from)?;
    exact(to, &want, Box::new(move |to| source.transfer_into(to)))
}

fn exact<T: Float>(device: &Device, want: &Tensor<T>, op: Op<T>) -> Result<Call> {
    checked(device, want.shape(), op, |got| {
        ensure!(got.to_vec()? == want.as_slice()?, "the result differs from the CPU's");
        Ok(())
    })
}

fn product<T: Float>(
    device: &Device,
    [m, k, n]: [usize; 3],
    layer: bool,
    dtype: Type,
) -> Result<Call> {
    let (cpu, mut generator) = (Device::cpu(), Generator::new(0));
    let mut draw = |shape: &[usize], deviation| {
        generator.tensor::<T>(&cpu, shape, Normal::new(0.0, deviation)?)
    };
    // The product's elements then have a deviation of 1, which makes the tolerances simple.
    let (a, b, bias) =
        (draw(&[m, k], 1.0)?, draw(&[k, n], (k as f64).powf(-0.5))?, draw(&[n], 1.0)?);
    let there = [a.to_device(device)?, b.to_device(device)?, bias.to_device(device)?];
    let op: Op<T> = Box::new(move |to| {
        let plain = Matmul::new(&there[0], &there[1]).tf32(dtype == Type::Tf32);
        if layer { plain.bias(&there[2]).activation(Activation::Gelu) } else { plain }.run_into(to)
    });
    let tolerance = dtype.tolerance();
    checked(device, &[m, n], op, |got| {
        let (got, a, b, bias) = (got.to_vec()?, a.as_slice()?, b.as_slice()?, bias.as_slice()?);
        let wide = |x: T| x.cast::<f64>();
        // A sample that is spread over the rows and columns, from the last element backwards.
        for index in (0..256).map(|step| m * n - 1 - step * 1_000_003 % (m * n)) {
            let (i, j) = (index / n, index % n);
            let mut want: f64 = (0..k).map(|p| wide(a[i * k + p]) * wide(b[p * n + j])).sum();
            if layer {
                want += wide(bias[j]);
                want *= 0.5 * libm::erfc(-want / 2f64.sqrt());
            }
            let close = (wide(got[index]) - want).abs() <= tolerance * want.abs().max(1.0);
            ensure!(close, "element [{i}, {j}] is {}, and f64 gives {want}", got[index]);
        }
        Ok(())
    })
}

/// Checked against the CPU's product with the dequantised weights.
fn quantised(device: &Device, [m, k, n]: [usize; 3]) -> Result<Call> {
    let cpu = Device::cpu();
    // Signs are the same when a CPU rounds them.
    let rows = Tensor::from_fn(&cpu, [m, k], |at| ((at[0] * k + at[1]) as f32).sin().signum())?;
    let floats =
        Generator::new(0).tensor::<f32>(&cpu, [k, n], Normal::new(0.0, (k as f64).powf(-0.5))?)?;
    let weights = tensor_quant::quantize(&floats, tensor_quant::Format::Q4_0)?;
    let want = Matmul::new(&rows, &tensor_quant::dequantize(&weights)?).run()?.to_vec()?;
    let (rows, weights) = (rows.to_device(device)?, weights.to_device(device)?);
    checked(device, &[m, n], Box::new(move |to| Matmul::new(&rows, &weights).run_into(to)), |got| {
        for (got, want) in got.to_vec()?.into_iter().zip(want) {
            ensure!((got - want).abs() <= 1e-4, "an element is {got}, and the CPU gives {want}");
        }
        Ok(())
    })
}

/// Runs `op` once into a tensor of NaN, for `check`.
fn checked<T: Float>(
    device: &Device,
    shape: &[usize],
    mut op: Op<T>,
    check: impl FnOnce(&Tensor<T>) -> Result<()>,
) -> Result<Call> {
    let mut result = full(device, shape, f64::NAN.cast::<T>())?;
    op(&mut result)?;
    check(&result)?;
    Ok(Box::new(move || op(&mut result)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_op_that_writes_nothing_is_not_timed() {
        let want = full(&Device::cpu(), [4], 0.0f32).unwrap();
        let error = exact(&Device::cpu(), &want, Box::new(|_| Ok(()))).err().unwrap();
        assert_eq!(error.to_string(), "the result differs from the CPU's");
    }
}
