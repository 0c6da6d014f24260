//! Counted memory, limits, and giving memory back.

use tensor_blas::{PackedWeights, matmul};
use tensor_core::ErrorKind::OutOfMemory;
use tensor_core::{Result, Scratch, SharedTensor, Tensor};
use tensor_fill::{fill, full, ones};
use tensor_testkit::fails;

use crate::Target;
use crate::catalogue::allocated;
use crate::compare::{bits, traffic};

cases! {
    Nothing => [
        every_byte_is_counted,
        past_the_limit_is_an_error_and_the_device_goes_on,
        any_limit_gives_the_result_or_an_error_that_leaks_nothing,
        trim_frees_idle_scratch_and_nothing_else,
        a_derived_clone_is_deep_and_stays_on_its_device,
    ];
}

fn every_byte_is_counted(target: Target) -> Result<()> {
    let device = target.open()?;
    let counts = || {
        let stats = device.stats();
        (stats.live_bytes, stats.peak_bytes, stats.allocations)
    };
    let held = (ones::<f64>(&device, [5, 3])?, Scratch::new(&device, 1000)?);
    let _empty = ones::<f32>(&device, [0, 9])?;
    assert_eq!(counts(), (1120, 1120, 2));
    drop(held);
    let _flag = ones::<bool>(&device, [])?;
    assert_eq!(counts(), (1, 1120, 3));
    Ok(())
}

fn past_the_limit_is_an_error_and_the_device_goes_on(target: Target) -> Result<()> {
    let device = target.open_limited(4096)?;
    let held = full(&device, [768], 2.0f32)?;
    let message =
        format!("out of memory on {device}: asked for 3.0 KiB, 3.0 KiB of 4.0 KiB in use");
    fails(held.try_clone(), OutOfMemory, &message);
    fails(tensor_ops::gelu(&held), OutOfMemory, &message);
    fails(Tensor::from_slice(&device, [3072], &[0u8; 3072]), OutOfMemory, &message);
    let last = tensor_ops::add(held.slice(0, ..256)?, held.slice(0, 512..)?)?;
    assert_eq!((last.to_vec()?, device.stats().live_bytes), (vec![4.0; 256], 4096));
    drop((held, last));
    assert_eq!(full(&device, [4096], 5u8)?.to_vec()?, [5; 4096]);
    Ok(())
}

fn any_limit_gives_the_result_or_an_error_that_leaks_nothing(target: Target) -> Result<()> {
    let read = |results: Vec<Tensor<f32>>| results.iter().map(bits).collect::<Result<Vec<_>>>();
    let (device, mut room, mut refusals) = (target.open()?, 1000, 0);
    let wanted = read(allocated(&device)?)?;
    device.trim();
    let peak = device.stats().peak_bytes;
    let device = target.open_limited(peak)?;
    loop {
        let ballast = Scratch::new(&device, peak.saturating_sub(room))?;
        let outcome = allocated(&device).and_then(read);
        drop(ballast);
        device.trim();
        assert_eq!(device.stats().live_bytes, 0, "with room for {room} bytes");
        match outcome {
            Err(error) if error.kind() == OutOfMemory && room < peak => refusals += 1,
            outcome => break assert!(outcome? == wanted && refusals > 3, "{refusals} refusals"),
        }
        room += room / 2;
    }
    Ok(())
}

fn trim_frees_idle_scratch_and_nothing_else(target: Target) -> Result<()> {
    let device = target.open()?;
    let a = full(&device, [100, 100], 0.5f32)?;
    for _ in 0..2 {
        let product = matmul(&a, a.t())?;
        let stats = device.stats();
        assert_eq!(stats.live_bytes, 80_000 + stats.kept_scratch_bytes);
        device.trim();
        assert_eq!((device.stats().live_bytes, device.stats().kept_scratch_bytes), (80_000, 0));
        assert_eq!(product.to_vec()?, [25.0; 10_000]);
    }
    Ok(())
}

fn a_derived_clone_is_deep_and_stays_on_its_device(target: Target) -> Result<()> {
    #[derive(Clone)]
    struct Layer {
        weight: Tensor<f32>,
        packed: PackedWeights,
        state: SharedTensor<f32>,
    }

    let device = target.open()?;
    let weight = full(&device, [2, 2], 3.0f32)?;
    let (packed, state) = (PackedWeights::new(&weight)?, weight.clone().into());
    let mut layer = Layer { weight, packed, state };
    let bytes = device.stats().live_bytes;
    let copy = layer.clone();
    assert_eq!((device.stats().live_bytes, traffic(&device)), (2 * bytes, [0; 4]));

    fill(&mut layer.weight, 0.0)?;
    fill(layer.state.read_write(&device)?, 0.0)?;
    drop(layer);
    assert_eq!(device.stats().live_bytes, bytes);
    assert_eq!(copy.state.read(&device)?.to_vec()?, [3.0; 4]);
    assert_eq!(matmul(&copy.weight, &copy.packed)?.to_vec()?, [18.0; 4]);
    Ok(())
}
