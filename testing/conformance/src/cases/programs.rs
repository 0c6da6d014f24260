//! Whole programs.

use tensor_blas::{Matmul, matmul, matmul_into};
use tensor_core::{DType, Result, Scratch, SharedTensor, Tensor, Uninit, with_float};
use tensor_fill::{fill, ones};
use tensor_rand::{Generator, Normal, Uniform};

use crate::compare::{FLOATS, Near, assert_near, doubles, epsilon, traffic};
use crate::target::{Target, host};
use crate::{Encoder, EncoderSizes, encoder};

cases! {
    Nothing => [
        the_calls_of_first_use_work_on_any_device,
        an_encoder_gives_the_cpus_result for FLOATS,
    ];
}

/// Makes each call that `tests/first_use.rs` makes on the CPU. It reads its device's counters, so no
/// other case allocates on the process-wide CUDA device.
fn the_calls_of_first_use_work_on_any_device(target: Target) -> Result<()> {
    let device = &target.ordinal().map_or_else(|| target.open(), tensor_cuda::device)?;
    let rows = Tensor::from_slice(device, [2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let square = matmul(&rows, rows.t())?;
    assert_eq!((square.shape(), square.to_vec()?), (&[2, 2][..], vec![14.0, 32.0, 32.0, 77.0]));
    let repeated = rows.view().slice(1, 0..1)?.permute([1, 0])?.broadcast_to([4, 1, 2])?;
    let batched = matmul(repeated, &square)?;
    assert_eq!((batched.shape(), batched.to_vec()?), (&[4, 1, 2][..], [142.0, 340.0].repeat(4)));

    let mut copy = rows.clone();
    fill(copy.view_mut().slice(0, 0..1)?, 0.0)?;
    assert_eq!((copy.to_vec()?, rows.get([0, 0])?), (vec![0.0, 0.0, 0.0, 4.0, 5.0, 6.0], 1.0));
    Generator::new(7).fill(&mut copy, Uniform::new(-1.0, 1.0)?)?;

    let draw = |on| Generator::new(42).tensor(on, [1536, 384], Normal::new(0.0, 0.02)?);
    let home = host();
    let (weights, on_host): (Tensor<f32>, Tensor<f32>) = (draw(device)?, draw(&home)?);
    assert_eq!(weights.to_vec()?, on_host.to_vec()?);

    let input = ones::<f32>(device, [128, 384])?;
    let mut output: Tensor<f32> =
        matmul_into(&input, weights.t(), Uninit::new(device, [128, 1536])?)?;
    let plan = Matmul::new(&input, weights.t()).plan()?;
    let mut scratch = Scratch::new(device, plan.scratch_bytes())?;
    let allocations = device.stats().allocations;
    plan.run(&input, weights.t(), &mut output, &mut scratch)?;
    assert_eq!(device.stats().allocations, allocations);

    let mut shared = SharedTensor::<f32>::new([2, 3])?;
    shared.read(device).expect_err("nothing has written it");
    fill(shared.write_only(device)?, 1.5)?;
    assert_eq!(shared.read(device)?.to_vec()?, vec![1.5; 6]);
    Ok(())
}

pub const SMALL_ENCODER: EncoderSizes = EncoderSizes {
    vocabulary: 100,
    layers: 2,
    hidden: 48,
    heads: 3,
    intermediate: 96,
    batch: 3,
    tokens: 19,
};

/// The CPU's result is in f64, so this is a check of the CPU's other types too.
pub fn an_encoder_gives_the_cpus_result(target: Target, dtype: DType) -> Result<()> {
    let (device, sizes) = (target.open()?, SMALL_ENCODER);
    let got = with_float!(dtype, T => {
        let model = encoder::<T>(&device, sizes)?;
        let before = traffic(&device);
        let pooled = model.run()?;
        assert_eq!((traffic(&device), pooled.shape()), (before, &[3, 48][..]));
        let (module, ids) = model.module()?;
        let mut context = module.into_program(&device)?.context()?;
        context.bind(ids, model.ids())?;
        let compiled = context.run(Encoder::<T>::FUNCTION)?.get::<T>(Encoder::<T>::OUTPUT)?;
        [doubles(pooled)?, doubles(compiled)?]
    });
    let want = encoder::<f64>(&host(), sizes)?.run()?.to_vec()?;
    assert!(want.iter().any(|x| x.abs() > 0.5), "the tolerance suits results of about 1");
    // A half type's error is that of storing each result, and the others' is that of their sums.
    let slack = epsilon(dtype) * if dtype.size() == 2 { 4.0 } else { 32.0 };
    let want = Vec::from_iter(want.into_iter().map(|value| Near { value, slack }));
    for (got, form) in got.iter().zip(["the eager ops' pooled states", "the program's"]) {
        assert_near(dtype, got, &want, form);
    }
    Ok(())
}
