//! The tiny model in the CUDA simulator, which counts the calls to its driver.

use std::ffi::{CStr, c_char};

use anyhow::Result;
use embed::{Config, Model};
use tensor_cuda::cudarc::driver::sys::culib;

use crate::tiny;

/// The number of calls so far to all of these entry points.
fn calls(names: &[&CStr]) -> u64 {
    type Count = unsafe extern "C" fn(*const c_char) -> u64;
    // SAFETY: a device is open, so the driver is loaded, and this is the signature of its counter.
    unsafe {
        let count = culib().get::<Count>(b"cudaSimCalls").expect("the driver is the simulator");
        names.iter().map(|name| count(name.as_ptr())).sum()
    }
}

#[test]
#[ignore = "needs the CUDA simulator; `cargo xtask test --cuda-sim` runs it"]
fn a_run_waits_once_between_its_two_transfers() -> Result<()> {
    let (device, folder) = (tensor_cuda::device(0)?, tiny::Model::new().save());
    let config = Config::read(&folder.path().join("config.json"))?;
    let model = Model::read(&folder.path().join("model.safetensors"), config, &device)?;
    let (mut encoder, mut embedding) = (model.encoder(&device)?, vec![0.0; model.width()]);
    let count = || {
        let stats = device.stats();
        let waits = calls(&[c"cuStreamSynchronize", c"cuEventSynchronize", c"cuCtxSynchronize"]);
        [waits, stats.transfers_in, stats.transfers_out]
    };
    for tokens in [2, 30, 9] {
        let before = count();
        encoder.embed(&[5; 30][..tokens], &mut embedding)?;
        // The upload of the tokens and the download of the embedding each wait once too.
        let after = count();
        assert_eq!([0, 1, 2].map(|i| after[i] - before[i]), [3, 1, 1]);
    }
    let error = encoder.embed(&[5, 5, 5, 5, 1 << 30, 5, 5, 5, 5], &mut embedding).unwrap_err();
    assert!(error.to_string().contains("index 1073741824 is not in axis 0"), "{error}");
    Ok(())
}
