//! Whole programs.

use tensor_core::{DType, Result, with_float};

use crate::compare::{FLOATS, Near, assert_near, doubles, epsilon, traffic};
use crate::target::{Target, host};
use crate::{EncoderSizes, encoder};

cases! {
    Nothing => [
        first_use_runs_with_only_its_device_changed,
        an_encoder_gives_the_cpus_result for FLOATS,
    ];
}

mod first_use {
    include!(concat!(env!("OUT_DIR"), "/first_use.rs"));

    thread_local!(static DEVICE: std::cell::Cell<Option<Device>> = const { std::cell::Cell::new(None) });

    pub fn run_on(device: Device) -> Result<()> {
        DEVICE.set(Some(device));
        main()
    }
}

/// It reads its device's counters, so no other case allocates on the process-wide CUDA device.
fn first_use_runs_with_only_its_device_changed(target: Target) -> Result<()> {
    first_use::run_on(target.ordinal().map_or_else(|| target.open(), tensor_cuda::device)?)
}

/// The CPU's result is in f64, so this is a check of the CPU's other types too.
pub fn an_encoder_gives_the_cpus_result(target: Target, dtype: DType) -> Result<()> {
    let sizes = EncoderSizes {
        vocabulary: 100,
        layers: 2,
        hidden: 48,
        heads: 3,
        intermediate: 96,
        batch: 3,
        tokens: 19,
    };
    let device = target.open()?;
    let got = with_float!(dtype, T => {
        let model = encoder::<T>(&device, sizes)?;
        let before = traffic(&device);
        let pooled = model.run()?;
        assert_eq!((traffic(&device), pooled.shape()), (before, &[3, 48][..]));
        doubles(pooled)?
    });
    let want = encoder::<f64>(&host(), sizes)?.run()?.to_vec()?;
    assert!(want.iter().any(|x| x.abs() > 0.5), "the tolerance suits results of about 1");
    // A half type's error is that of storing each result, and the others' is that of their sums.
    let slack = epsilon(dtype) * if dtype.size() == 2 { 4.0 } else { 32.0 };
    let want = Vec::from_iter(want.into_iter().map(|value| Near { value, slack }));
    assert_near(dtype, &got, &want, "the pooled states");
    Ok(())
}
