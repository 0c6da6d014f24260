//! Scratch stays bounded, however large the images and however many their sizes.

use std::sync::Barrier;

use tensor_conv::{Conv, ConvOptions, PackedFilters};
use tensor_core::{Cpu, Float, Isa, Result, Tensor, View};

const THREADS: usize = 32;

#[test]
fn threads_that_each_meet_a_thousand_sizes_stay_within_their_scratch() -> Result<()> {
    let (cpu, options) = (Cpu::builder().threads(1).build()?, ConvOptions::new().padding(1));
    let filters = PackedFilters::new(&Tensor::from_fn(&cpu, [16, 16, 3, 3], |_| 1.0f32)?)?;
    // The images are the callers' own memory, so the device counts nothing but scratch.
    let (ones, before, start) =
        (vec![1.0f32; 16 * 25 * 40], cpu.stats().live_bytes, Barrier::new(THREADS));
    let image = |[height, width]: [usize; 2]| {
        View::from_slice([1, height, width, 16], &ones[..16 * height * width])?
            .permute([0, 3, 1, 2])
    };
    let largest =
        Conv::new(image([25, 40])?, &filters, options).device(&cpu).plan()?.scratch_bytes();
    cpu.trim();
    cpu.reset_peak();
    let convolve = |thread: usize| {
        let mut y = ones.clone();
        start.wait();
        for size in (0..tensor_testkit::cases(1000))
            .map(|i| (i + 31 * thread) % 1000)
            .map(|i| [1 + i / 40, 1 + i % 40])
        {
            let to = tensor_core::ViewMut::from_slice(
                [1, size[0], size[1], 16],
                &mut y[..16 * size[0] * size[1]],
            )?;
            Conv::new(image(size)?, &filters, options)
                .device(&cpu)
                .run_into(to.permute([0, 3, 1, 2])?)?;
            assert!(
                (y[0] - (16 * size[0].min(2) * size[1].min(2)) as f32).abs() < 1e-3,
                "{size:?}: {}",
                y[0]
            );
        }
        Result::<_>::Ok(())
    };
    std::thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..THREADS).map(|thread| scope.spawn(move || convolve(thread))));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    let peak = cpu.stats().peak_bytes - before;
    assert!(
        peak > 0 && peak <= THREADS * largest,
        "{peak} bytes, and the largest scratch is {largest}"
    );
    cpu.trim();
    assert_eq!((cpu.stats().live_bytes, cpu.stats().kept_scratch_bytes), (before, 0));
    Ok(())
}

fn check_bound<T: Float>(isa: Isa) -> Result<()> {
    let (cpu, one) = (Cpu::builder().threads(1).max_isa(isa).build()?, [T::default()]);
    let repeated = |shape: [usize; 4]| View::from_slice([], &one)?.broadcast_to(shape);
    for channels in [3, 64, 160, 512, 1024, 8192] {
        for (taps, groups) in [(1, 1), (3, 1), (3, channels), (31, channels), (7, 1)] {
            let (x, filters) = (
                repeated([64, channels, 20_000, 20_000])?,
                repeated([channels, channels / groups, taps, taps])?,
            );
            let bytes = Conv::new(x, filters, ConvOptions::new().groups(groups))
                .device(&cpu)
                .plan()?
                .scratch_bytes();
            assert!(
                bytes <= 4 << 20,
                "{bytes} bytes for {:?} of {} with {isa}",
                filters.shape(),
                T::DTYPE
            );
        }
    }
    Ok(())
}

#[test]
fn a_thread_needs_at_most_4_mib() -> Result<()> {
    Isa::available().try_for_each(|isa| check_bound::<f32>(isa).and(check_bound::<f64>(isa)))
}
