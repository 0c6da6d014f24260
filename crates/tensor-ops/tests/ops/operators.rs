//! Rust's operators and ranges as arguments: expressions, scalars and `..`.

use tensor_core::{Cpu, Device, Result, Tensor, View, f16};
use tensor_ops::*;
use tensor_testkit::{Call, TestDevice};

#[test]
fn a_scalar_goes_on_either_side_and_takes_the_tensors_type() -> Result<()> {
    let mut a = Tensor::from_slice(&Device::cpu(), [2], &[1.0f32, 4.0])?;
    assert_eq!((8.0 / &a - 1.0).eval()?.to_vec()?, [7.0, 1.0]);
    assert_eq!((1.0 - 2.0 * (1.0 + a.view())).eval()?.to_vec()?, [-3.0, -9.0]);
    assert_eq!((&a.view_mut() * 2.0).eval()?.to_vec()?, [2.0, 8.0]);
    let (halves, doubles, bytes) = (cast::<f16>(&a)?, cast::<f64>(&a)?, cast::<u8>(&a)?);
    assert_eq!((0.5 * &halves + f16::ONE).eval()?.to_vec()?, [1.5, 3.0].map(f16::from_f32));
    assert_eq!((0.1 * &doubles).eval()?.to_vec()?, [0.1, 0.4]);
    assert_eq!((-126 - &cast::<i8>(&a)?).eval()?.to_vec()?, [-127, 126]);
    assert_eq!((2 - &bytes).eval()?.to_vec()?, [1, 254]);
    assert_eq!((&cast::<i64>(&a)? + (i64::MAX - 4)).eval()?.to_vec()?, [i64::MAX - 3, i64::MAX]);
    Ok(())
}

#[test]
fn an_expression_is_one_kernel_however_often_it_names_a_tensor() -> Result<()> {
    let device = TestDevice::new();
    let a = &Tensor::from_slice(&device, [2], &[1.0f32, 2.0])?;
    let mut sum = a.try_clone()?;
    let four = a + a + a + a;
    let before = device.probe().calls(Call::Kernel);
    sub_assign(&mut sum, four * four + four * four)?;
    assert_eq!(device.probe().calls(Call::Kernel), before + 1);
    assert_eq!(sum.to_vec()?, [-31.0, -126.0]);
    Ok(())
}

#[test]
fn what_no_formula_holds_goes_through_temporaries_on_the_destinations_device() -> Result<()> {
    let values: Vec<i32> = (1..=32).collect();
    let table = View::from_slice([16, 2], &values)?;
    let row = |i| table.select(0, i).unwrap();
    let four = |i| row(i) + row(i + 1) + row(i + 2) + row(i + 3);
    let many_inputs = four(0) + four(4) + four(8) + four(12);
    assert_eq!(many_inputs.eval()?.to_vec()?, [256, 272]);

    let ten = (row(0) * 2 + 1) * 3 - 4 + 5;
    let many_terms = ten + ten + ten + ten + ten + ten;
    assert_eq!(many_terms.eval()?.to_vec()?, [60, 96]);
    assert_eq!(clamp(row(15), many_terms - 40, 600 / (row(0) * 10))?.to_vec()?, [31, 30]);

    let worker = Cpu::builder().threads(1).build()?;
    let mut out = Tensor::from_slice(&worker, [2], &[0, 0])?;
    (1 + 100 / (row(1) - row(0) * 5)).eval_into(&mut out)?;
    assert_eq!(out.to_vec()?, [-49, -15]);
    div_assign(&mut out, row(0) + 1)?;
    assert_eq!(out.to_vec()?, [-24, -5]);
    let stats = worker.stats();
    assert!(stats.allocations > 2 && stats.live_bytes - stats.kept_scratch_bytes == 8, "{stats:?}");
    Ok(())
}

#[test]
fn two_dots_mean_every_axis() {
    for rank in [0, 1, 8] {
        let x = View::from_slice([], &[1]).unwrap().broadcast_to(vec![2; rank]).unwrap();
        assert_eq!(sum(x, ..).unwrap().get([]).unwrap(), 1i64 << rank);
    }
}
