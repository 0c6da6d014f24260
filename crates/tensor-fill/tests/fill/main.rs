//! Fills against a model, on every instruction set and on several thread counts.

mod ranges;

use std::ptr::NonNull;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tensor_core::backend::{Backend, Kernels, RawView};
use tensor_core::{Cpu, Device, Element, ErrorKind, Isa, Result, Scratch, ViewMut, bf16, f16};
use tensor_fill::backend::{ArangeArgs, FillArgs, FillKernels, LinspaceArgs};
use tensor_fill::{
    arange, eye, eye_into, fill, full, full_like, linspace, ones, ones_like, zeros, zeros_like,
};

fn devices() -> impl Iterator<Item = Device> {
    let build = |isa, threads| Cpu::builder().max_isa(isa).threads(threads).build().unwrap();
    Isa::available().flat_map(move |isa| [1, 3].map(|threads| build(isa, threads)))
}

/// A window of `view` that the seed picks.
fn window<T: Element>(mut view: ViewMut<'_, T>, seed: u64) -> Result<ViewMut<'_, T>> {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut axes: Vec<_> = (0..view.rank()).collect();
    for &axis in &axes {
        let size = view.shape()[axis];
        let range = if rng.random() { 0..size } else { rng.random_range(0..size)..size - 1 };
        view = view.slice_step(axis, range, [1, 1, 1, -1, 2, -3][rng.random_range(0..6)])?;
    }
    axes.shuffle(rng);
    view.permute(axes)
}

fn check_windows<T: Element>(old: T, new: T) -> Result<()> {
    for device in devices() {
        for seed in 0..40 {
            let shape = [&[][..], &[301], &[7, 90], &[3, 5, 67]][seed as usize % 4];
            let mut got = vec![old; shape.iter().product()];
            let mut want = got.clone();
            fill(window(ViewMut::from_slice(shape, &mut got)?.on(&device)?, seed)?, new)?;
            window(ViewMut::from_slice(shape, &mut want)?, seed)?
                .iter_mut()?
                .for_each(|x| *x = new);
            assert!(got == want, "{} on {:?}, seed {seed}", T::DTYPE, device.as_cpu());
        }
    }
    Ok(())
}

#[test]
fn fill_writes_its_window_and_nothing_else_for_every_type() -> Result<()> {
    check_windows(9.0f32, 1.1)?;
    check_windows(9.0f32, 0.0)?;
    check_windows(9.0f64, -0.3)?;
    check_windows(f16::ONE, f16::PI)?;
    check_windows(bf16::ONE, bf16::E)?;
    check_windows(9i8, -100)?;
    check_windows(9i32, -1)?;
    check_windows(9i64, 0x0102_0304_0506_0708)?;
    check_windows(9u32, 0x0101_0100)?;
    check_windows(9u8, 200)?;
    check_windows(false, true)
}

#[test]
fn a_fill_larger_than_the_caches_keeps_to_its_unaligned_rows() -> Result<()> {
    fn check<T: Element>(old: T, new: T, rows: usize) -> Result<()> {
        let columns = (17 << 20) / size_of::<T>() / rows + 1;
        let (mut got, mut row) = (vec![old; rows * columns], vec![old; columns]);
        row[3..columns - 2].fill(new);
        for device in devices() {
            got.fill(old);
            let all = ViewMut::from_slice([rows, columns], &mut got)?.on(&device)?;
            fill(all.slice(1, 3..columns - 2)?.flip(1)?, new)?;
            assert!(got.chunks(columns).all(|got| got == row), "{:?}", device.as_cpu());
        }
        Ok(())
    }
    check(9u8, 1, 1)?;
    check(f16::ONE, f16::PI, 1)?;
    check(9u32, 0x0102_0304, 999)?;
    check(9i64, 0x0102_0304_0506_0708, 1)
}

#[test]
fn negative_zero_and_nan_keep_their_bits() -> Result<()> {
    for bits in [0x8000_0000, 0x7fc0_1234] {
        let filled = full(&Device::cpu(), [100], f32::from_bits(bits))?;
        assert!(filled.iter()?.all(|x| x.to_bits() == bits));
    }
    Ok(())
}

#[test]
fn new_tensors_and_unwritten_windows_of_any_size_are_filled() -> Result<()> {
    let cpu = Device::cpu();
    assert_eq!(ones::<f16>(&cpu, [2, 2])?.as_slice()?, [f16::ONE; 4]);
    assert_eq!(zeros::<bool>(&cpu, [])?.as_slice()?, [false]);
    assert_eq!(ones::<f64>(&cpu, [3, 0])?.shape(), [3, 0]);
    let mut scratch = Scratch::new(&cpu, 64)?;
    assert_eq!(fill(scratch.windows().take([3])?, 5i32)?.as_slice()?, [5; 3]);
    Ok(())
}

#[test]
fn a_like_has_the_shape_and_device_of_any_view_and_is_packed() -> Result<()> {
    let cpu = Cpu::builder().threads(1).build()?;
    let row = full(&cpu, [3], 9i32)?;
    let like = row.broadcast_to([2, 3])?.t();
    let made = [full_like(like, -4)?, zeros_like(like)?, ones_like(like)?];
    for (made, value) in made.iter().zip([-4, 0, 1]) {
        assert_eq!((made.shape(), made.as_slice()?), (&[3, 2][..], &[value; 6][..]));
    }
    assert_eq!(cpu.stats().live_bytes, 12 + 3 * 24);
    Ok(())
}

#[test]
fn eye_writes_any_rectangular_window_and_nothing_else() -> Result<()> {
    for device in devices() {
        for seed in 0..80 {
            let shape = [[1, 1], [9, 9], [4, 70], [70, 4]][seed as usize % 4];
            let mut got = vec![f16::PI; shape.iter().product()];
            let mut want = got.clone();
            eye_into(window(ViewMut::from_slice(shape, &mut got)?.on(&device)?, seed)?)?;
            let mut model = window(ViewMut::from_slice(shape, &mut want)?, seed)?;
            let columns = model.shape()[1];
            for (i, x) in model.iter_mut()?.enumerate() {
                *x = (i / columns == i % columns).cast();
            }
            assert_eq!(got, want, "seed {seed}");
        }
    }
    Ok(())
}

#[test]
fn eye_may_be_empty_and_must_be_a_matrix() -> Result<()> {
    let cpu = Device::cpu();
    assert_eq!(eye::<bool>(&cpu, 1, 2)?.as_slice()?, [true, false]);
    assert_eq!(eye::<f32>(&cpu, 0, 3)?.shape(), [0, 3]);
    let mut line = full(&cpu, [3], 9u8)?;
    let message = "eye: the destination is [3], and must have two axes";
    assert_eq!(eye_into(&mut line).unwrap_err().to_string(), message);
    assert_eq!(line.as_slice()?, [9; 3]);
    Ok(())
}

#[test]
fn a_size_that_overflows_or_passes_the_limit_is_an_error() -> Result<()> {
    let cpu = Cpu::builder().memory_limit(1 << 20).build()?;
    assert_eq!(zeros::<f32>(&cpu, [usize::MAX, 2]).unwrap_err().kind(), ErrorKind::Overflow);
    let message = "out of memory on cpu: asked for 4.0 MiB, 0 B of 1.0 MiB in use";
    assert_eq!(ones::<f32>(&cpu, [1 << 20]).unwrap_err().to_string(), message);
    Ok(())
}

/// A backend from outside the crate, whose memory is the host's.
#[derive(Clone)]
struct Relay {
    host: Device,
    has_kernels: bool,
}

macro_rules! relay {
    ($($method:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        unsafe fn $method(&self, $($argument: $type),*) -> $result {
            // SAFETY: the relay's memory came from this CPU, so the CPU can reach every argument.
            unsafe { self.host.as_cpu().unwrap().$method($($argument),*) }
        }
    )+};
}

// SAFETY: the CPU does everything.
unsafe impl Backend for Relay {
    fn name(&self) -> String {
        "relay".into()
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.host.as_cpu().unwrap().allocate(bytes)
    }

    fn synchronize(&self) -> Result<()> {
        self.host.synchronize()
    }

    fn kernels(&self, kernels: &mut Kernels) {
        if self.has_kernels {
            kernels.insert::<dyn FillKernels>(Box::new(self.clone()));
        }
    }

    relay! {
        free(memory: NonNull<u8>, bytes: usize) -> ();
        copy(from: RawView<'_>, to: RawView<'_>) -> Result<()>;
        upload(from: *const u8, to: *mut u8, bytes: usize) -> Result<()>;
        download(from: *const u8, to: *mut u8, bytes: usize) -> Result<()>;
    }
}

// SAFETY: the CPU does everything.
unsafe impl FillKernels for Relay {
    relay! {
        fill(args: &FillArgs<'_>) -> Result<()>;
        arange(args: &ArangeArgs<'_>) -> Result<()>;
        linspace(args: &LinspaceArgs<'_>) -> Result<()>;
    }
}

#[test]
fn another_backend_fills_with_its_own_kernel_or_fails() -> Result<()> {
    let device =
        |has_kernels| Device::from_backend(Relay { host: Device::cpu(), has_kernels }, None);
    let (with, without) = (device(true), device(false));
    let make = |device| {
        [
            ("fill", full(device, [3], 2.5f32), [2.5; 3]),
            ("arange", arange(device, 1.0, 4.0, 1.0), [1.0, 2.0, 3.0]),
            ("linspace", linspace(device, 0.0, 1.0, 3), [0.0, 0.5, 1.0]),
            ("eye", eye(device, 3, 1), [1.0, 0.0, 0.0]),
        ]
    };
    for (op, made, want) in make(&with) {
        assert_eq!(made?.to_vec()?, want, "{op}");
    }
    for (op, made, _) in make(&without) {
        let error = made.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().starts_with(&format!("{op}: no kernel for relay")), "{error}");
    }
    Ok(())
}
