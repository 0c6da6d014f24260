//! Every op on the test device: the CPU's bits, no transfer, and errors that touch nothing.

use tensor_blas::{Matmul, PackedWeights, matmul};
use tensor_core::ErrorKind::{Backend, OutOfBounds, Unsupported, WrongDevice};
use tensor_core::{Device, Element, Result, Scratch, SharedTensor, Tensor, ViewMut, bf16, f16};
use tensor_fill::{
    arange, eye, fill, full, full_like, linspace, ones, ones_like, zeros, zeros_like,
};
use tensor_ops::{Attention, add, gather, gather_into, gelu, layer_norm, mean, softmax};
use tensor_rand::{Generator, Normal};
use tensor_testkit::{Call, TestDevice};

use crate::catalogue::{COPY, Inputs, N, Op, for_every_type, for_f32, for_floats, for_integers};
use crate::{cpu, fails};

/// Room for a destination of any of the layouts, with no element zero or one.
fn canvas<T: Element>(device: &Device) -> Tensor<T> {
    Tensor::from_fn(device, [2 * N, N], |i| (2 + (i[0] + 3 * i[1]) as u32 % 50).cast()).unwrap()
}

/// `Debug` tells apart any two numbers, and the two zeros.
fn bits<T: Element>(tensor: &Tensor<T>) -> String {
    format!("{:?}", tensor.to_vec().unwrap())
}

fn window<T: Element>(canvas: &mut Tensor<T>, layout: usize) -> Result<ViewMut<'_, T>> {
    match layout {
        0 => canvas.view_mut().slice(0, N..),
        1 => Ok(canvas.view_mut().slice(0, ..N)?.t()),
        _ => canvas.view_mut().slice_step(0, .., -2)?.flip(1),
    }
}

fn transfers(device: &TestDevice) -> [u64; 4] {
    let (stats, probe) = (device.stats(), device.probe());
    [
        stats.transfers_in,
        probe.calls(Call::Upload),
        stats.transfers_out,
        probe.calls(Call::Download),
    ]
}

fn agree<T: Element>(ops: Vec<Op<T>>) -> Result<()> {
    let host = cpu();
    let untouched = bits(&canvas::<T>(&host));
    for (index, (name, op)) in ops.into_iter().enumerate() {
        for layout in 0..3 {
            let case = format!("{name} (op {index}) on {}, layout {layout}", T::DTYPE);
            let device = TestDevice::new();
            let (mut here, mut there) = (canvas(&host), canvas(&device));
            op(&Inputs::new(&host, None), window(&mut here, layout)?).expect(&case);
            let inputs = Inputs::new(&device, None);
            op(&inputs, window(&mut there, layout)?).expect(&case);
            let uploads = 1 + inputs.uploaded.get();
            assert_eq!(transfers(&device), [uploads, uploads, 0, 0], "{case}");
            let got = bits(&there);
            assert!(got == bits(&here), "{case}: the bits differ");
            assert!(got != untouched && !got.contains("NaN"), "{case}: unwritten");
            drop(there);
            device.trim();
            assert_eq!((device.stats().live_bytes, device.probe().held_bytes()), (0, 0), "{case}");
        }
    }
    Ok(())
}

#[test]
fn float_ops_give_the_cpus_bits_with_no_transfer() -> Result<()> {
    agree(for_f32())?;
    agree(for_floats::<f64>())?;
    agree(for_floats::<f16>())?;
    agree(for_floats::<bf16>())
}

#[test]
fn integer_and_bool_ops_give_the_cpus_bits_with_no_transfer() -> Result<()> {
    agree(for_integers::<i32>())?;
    agree(for_integers::<i64>())?;
    agree(for_integers::<u8>())?;
    agree(for_integers::<u32>())?;
    agree(for_every_type::<bool>())
}

/// Every allocating form. Nothing comes from the host.
fn allocated(device: &Device) -> Result<Vec<Tensor<f32>>> {
    let x = Generator::new(1).tensor::<f32>(device, [20, 20], Normal::new(0.0, 1.0)?)?;
    let row = linspace(device, -1.0, 1.0, 20)?;
    Ok(vec![
        full(device, [3], 2.5)?,
        zeros(device, [3])?,
        ones(device, [])?,
        full_like(x.t(), 2.5)?,
        zeros_like(&x)?,
        ones_like(&x)?,
        arange(device, 0.0, 1.0, 0.1)?,
        eye(device, 3, 5)?,
        matmul(&x, x.t())?,
        Matmul::new(&x, &PackedWeights::new(&x)?).bias(&row).run()?,
        add(&x, &row)?,
        gelu(&x)?,
        gather(&x, 0, arange::<u32>(device, 0, 20, 3)?)?,
        layer_norm(&x, &row, &row, 1e-5)?,
        softmax(&x, 1)?,
        mean(&x, 0)?,
        Attention::new(&x, &x, &x).run()?,
        x.t().to_tensor()?,
        x.convert::<f16>()?.convert()?,
        x.try_clone()?,
        gelu(add(matmul(x.slice(0, ..0)?, &x)?, zeros::<f32>(device, [0, 20])?)?)?,
        row,
    ])
}

#[test]
fn allocating_forms_stay_on_the_device() -> Result<()> {
    let device = TestDevice::new();
    let results = allocated(&device)?;
    assert_eq!(transfers(&device), [0; 4]);
    for (index, (got, want)) in results.iter().zip(allocated(&cpu())?).enumerate() {
        assert_eq!((got.device(), got.shape()), (&*device, want.shape()), "result {index}");
        assert_eq!(bits(got), bits(&want), "result {index}");
    }
    Ok(())
}

#[test]
fn running_out_of_memory_at_any_point_is_an_error_that_leaks_nothing() -> Result<()> {
    let device = TestDevice::new();
    allocated(&device)?;
    for successes in 0..device.probe().calls(Call::Allocation) {
        let device = TestDevice::new();
        device.probe().fail_after(Call::Allocation, successes);
        match allocated(&device) {
            Err(error) => assert_eq!(error.to_string(), "test: injected failure: Allocation"),
            // The device gave up its idle scratch, and tried again.
            Ok(_) => assert!(device.probe().calls(Call::Allocation) > successes + 1),
        }
        device.trim();
        assert_eq!((device.stats().live_bytes, device.probe().held_bytes()), (0, 0));
    }
    Ok(())
}

#[test]
fn any_input_in_another_memory_space_is_refused_before_the_destination_is_touched() -> Result<()> {
    let (host, first) = (cpu(), TestDevice::builder().name("first").build());
    let second = TestDevice::builder().name("second").build();
    let untouched = bits(&canvas::<f32>(&host));
    for (name, op) in for_f32() {
        let counting = Inputs::new(&host, None);
        op(&counting, window(&mut canvas(&host), 0)?)?;
        for stray in 0..counting.made.get() {
            for (home, away) in [(&*first, &host), (&host, &*first), (&*first, &*second)] {
                let case = format!("{name} on {home}, with input {stray} on {away}");
                let mut to = canvas(home);
                let inputs = Inputs::new(home, Some((stray, away)));
                let error = op(&inputs, window(&mut to, 0)?).expect_err(&case);
                assert_eq!(error.kind(), WrongDevice, "{case}: {error}");
                let names = |device: &Device| error.to_string().contains(&device.to_string());
                assert!(names(home) && names(away), "{case}: {error}");
                assert!(bits(&to) == untouched, "{case}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_plan_refuses_a_destination_in_another_memory_space() -> Result<()> {
    let (host, device) = (cpu(), TestDevice::new());
    let (a, mut to) = (ones::<f32>(&device, [2, 2])?, zeros(&host, [2, 2])?);
    let plan = Matmul::new(&a, &a).plan()?;
    let mut scratch = Scratch::new(&device, plan.scratch_bytes())?;
    let message = "matmul: runs on test, but the destination is on another device, cpu";
    fails(plan.run(&a, &a, &mut to, &mut scratch), WrongDevice, message);
    assert_eq!(to.as_slice()?, [0.0; 4]);
    Ok(())
}

#[test]
fn a_missing_kernel_is_an_error_that_names_the_op_and_the_device() -> Result<()> {
    let device = TestDevice::builder().name("bare").without_kernels().build();
    let untouched = bits(&canvas::<f32>(&device));
    for (name, op) in for_f32() {
        let mut to = canvas(&device);
        let outcome = op(&Inputs::new(&device, None), window(&mut to, 0)?);
        if name == COPY {
            outcome?;
            continue;
        }
        let error = outcome.expect_err(name);
        assert_eq!(error.kind(), Unsupported);
        assert!(error.to_string().starts_with(&format!("{name}: no kernel for bare: ")), "{error}");
        assert!(bits(&to) == untouched, "{name}");
    }
    Ok(())
}

#[test]
fn a_refused_op_leaves_a_shared_tensor_its_only_copy() -> Result<()> {
    let (bare, full) = (TestDevice::builder().without_kernels().build(), TestDevice::new());
    let (x, normal) = (Tensor::from_slice(&bare, [1, 1], &[4.0f32])?, Normal::new(0.0, 1.0)?);
    let mut shared = SharedTensor::from(x.clone());
    let missing = [
        fill(shared.write_only(&bare)?, 0.0),
        tensor_fill::eye_into(shared.write_only(&bare)?),
        Generator::new(0).fill(shared.write_only(&bare)?, normal),
        tensor_blas::matmul_into(&x, &x, shared.write_only(&bare)?),
        tensor_ops::gelu_into(&x, shared.write_only(&bare)?),
    ];
    assert_eq!(missing.map(|outcome| outcome.unwrap_err().kind()), [Unsupported; 5]);
    assert_eq!(shared.read(&bare)?.to_vec()?, [4.0]);

    let x = shared.read_write(&full)?.to_tensor()?;
    let outcome = gather_into(&x, 0, ones::<i32>(&full, [1])?, shared.write_only(&full)?);
    fails(outcome, OutOfBounds, "gather: index 1 is not in axis 0 of [1, 1]");
    let from_rand = rand::distr::StandardUniform;
    let outcome = Generator::new(0).fill_with(shared.write_only(&full)?, from_rand);
    fails(outcome, Unsupported, "fill_with: rand's distributions run on the host, not on test");
    assert_eq!(shared.read(&full)?.to_vec()?, [4.0]);
    Ok(())
}

#[test]
fn every_kernels_failure_reaches_the_caller() -> Result<()> {
    for (name, op) in for_f32() {
        let device = TestDevice::new();
        let mut to = canvas(&device);
        op(&Inputs::new(&device, None), window(&mut to, 0)?)?;
        let kernels = device.probe().calls(Call::Kernel);
        assert!(kernels > 0, "{name}");
        for successes in 0..kernels {
            device.probe().fail_after(Call::Kernel, successes);
            let outcome = op(&Inputs::new(&device, None), window(&mut to, 0)?);
            fails(outcome, Backend, "test: injected failure: Kernel");
        }
    }
    Ok(())
}

#[test]
fn a_derived_clone_is_deep_and_stays_on_its_device() -> Result<()> {
    #[derive(Clone)]
    struct Layer {
        weight: Tensor<f32>,
        packed: PackedWeights,
        state: SharedTensor<f32>,
    }

    let device = TestDevice::new();
    let weight = full(&device, [2, 2], 3.0f32)?;
    let (packed, state) = (PackedWeights::new(&weight)?, weight.clone().into());
    let mut layer = Layer { weight, packed, state };
    let bytes = device.stats().live_bytes;
    let copy = layer.clone();
    assert_eq!((device.stats().live_bytes, transfers(&device)), (2 * bytes, [0; 4]));

    fill(&mut layer.weight, 0.0)?;
    fill(layer.state.read_write(&device)?, 0.0)?;
    drop(layer);
    assert_eq!(device.stats().live_bytes, bytes);
    assert_eq!(copy.state.read(&device)?.to_vec()?, [3.0; 4]);
    assert_eq!(matmul(&copy.weight, &copy.packed)?.to_vec()?, [18.0; 4]);
    Ok(())
}
