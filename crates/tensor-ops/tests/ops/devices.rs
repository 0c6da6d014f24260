//! The ops on a second device, and the memory that they take on one.

use tensor_core::{Cpu, Device, ErrorKind, Result, Tensor, Uninit, View};
use tensor_ops::*;
use tensor_testkit::{Call, TestDevice, fails};

fn matrix(device: &Device) -> Tensor<f32> {
    Tensor::from_fn(device, [4, 6], |i| (i[0] * i[1]) as f32 / 5.0 - 1.0).unwrap()
}

fn every_family(table: &Tensor<f32>) -> Result<Tensor<f32>> {
    let (row, picks) = (table.select(0, 2)?, div(add(argmax(table, 1)?, 1)?, 2)?);
    let mut x = gather(table, 0, div(&picks, maximum(&picks, 1)?)?)?;
    scatter_add_assign(&mut x, 0, &picks, table)?;
    add_assign(&mut x, row * 0.5)?;
    let x = layer_norm(if_else(gt(&x, 0.0)?, gelu(&x)?, -1.0)?, row, table.select(0, 3)?, 1e-5)?;
    let x = rotary(&x, table.slice(1, ..2)?, table.slice(1, 4..)?, Pairing::Interleaved)?;
    let x = concat(&[Attention::new(&x, &x, &x).run()?, rms_norm(&x, row, 1e-5)?], 0)?;
    mean(softmax(clamp((1.0 - &x / 3.0).eval()?, 0.5, 2.0)?, 1)?, 0)
}

#[test]
fn another_backend_can_pass_every_op_to_the_cpu_and_no_scalar_is_transferred() {
    let device = TestDevice::new();
    let result = every_family(&matrix(&device)).unwrap();
    let crossings = [Call::Upload, Call::Download].map(|call| device.probe().calls(call));
    assert_eq!((result.device(), crossings), (&*device, [1, 0]));
    assert_eq!(result, every_family(&matrix(&Device::cpu())).unwrap());
}

#[test]
fn a_missing_kernel_names_the_op_and_the_device() {
    let error = gelu(matrix(&TestDevice::builder().without_kernels().build())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().starts_with("gelu: no kernel for test"), "{error}");
}

#[test]
fn an_operand_in_another_memory_space_is_refused() {
    let (there, here) = (&matrix(&TestDevice::new()), &matrix(&Device::cpu()));
    let (index, flag) =
        (View::from_slice([], &[0]).unwrap(), View::from_slice([], &[true]).unwrap());
    let rows = [there, here].map(|x| x.select(0, 0).unwrap());
    let tables = rows.map(|row| row.slice(0, ..3).unwrap());
    let new = || Uninit::new(there.device(), [4, 6]).unwrap();
    for (result, op, operand) in [
        (exp_into(here, new()), "exp", "x"),
        (cast_into(here, new()), "cast", "x"),
        (add(there, here), "add", "b"),
        ((there * 2.0 - here).eval(), "sub", "an operand"),
        (gather(there, 0, index), "gather", "the index tensor"),
        (layer_norm(there, rows[0], rows[1], 0.0), "layer_norm", "the bias"),
        (concat(&[there, here], 0), "concat", "an operand"),
        (rotary(there, tables[0], tables[1], Pairing::Halves), "rotary", "sin"),
        (Attention::new(there, there, here).run(), "attention", "v"),
        (Attention::new(there, there, there).mask(flag).run(), "attention", "the mask"),
    ] {
        let message = format!("{op}: runs on test, but {operand} is on another device, cpu");
        fails(result, ErrorKind::WrongDevice, &message);
    }
}

#[test]
fn attentions_work_memory_is_counted_reused_and_far_smaller_than_the_scores() {
    let device = Cpu::builder().threads(1).build().unwrap();
    let x = Tensor::from_fn(&device, [2000, 4], |i| (i[0] % 7) as f32 / 7.0).unwrap();
    let op = Attention::new(&x, &x, &x).causal();
    let mut out = op.run_into(Uninit::new(&device, [2000, 4]).unwrap()).unwrap();
    let stats = device.stats();
    assert!((1..2000 * 2000 * 4 / 16).contains(&stats.kept_scratch_bytes), "{stats:?}");
    op.run_into(&mut out).unwrap();
    assert_eq!(device.stats(), stats);
}
