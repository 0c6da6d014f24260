//! Discovery, the driver's memory, the plan cache and users' own kernels, on any CUDA device.

use tensor_blas::{Matmul, PlanCache, matmul};
use tensor_core::ErrorKind::{Backend, InvalidArgument, OutOfMemory, WrongDevice};
use tensor_core::{Device, Result, Scratch, Tensor, View};
use tensor_cuda::cudarc::driver::{LaunchConfig, PushKernelArg};
use tensor_cuda::{Cuda, device_count, properties};
use tensor_fill::{arange, fill, full, ones};
use tensor_rand::{Generator, Normal};
use tensor_testkit::fails;

use super::{ordinal, plain_product};
use crate::Target;
use crate::compare::fails_saying;

cases! {
    Nothing => [
        properties_describe_the_card,
        a_wrong_ordinal_is_an_error_with_the_count,
        asking_for_more_than_the_card_has_is_an_error_and_the_device_goes_on,
        freed_memory_is_kept_until_trim,
        a_repeated_product_finds_its_plan,
        a_users_kernel_runs_in_order_with_ours,
        a_compile_error_has_the_compilers_log,
    ];
    OwnProcess => [
        after_a_sticky_error_every_call_says_to_restart,
        a_forked_child_gets_errors_and_the_parent_goes_on,
    ];
}

fn properties_describe_the_card(target: Target) -> Result<()> {
    let (ordinal, device) = (ordinal(target), target.open()?);
    let (card, cuda) = (properties(ordinal)?, Cuda::of(&device)?);
    assert!(ordinal < device_count()?);
    assert_eq!(
        (card.ordinal, cuda.properties(), device.to_string()),
        (ordinal, &card, target.to_string())
    );
    assert!(!card.name.is_empty() && card.multiprocessors > 0, "{card:?}");
    assert!(card.compute_capability >= (7, 0) && card.driver_version >= (12, 0), "{card:?}");
    let memory = cuda.driver_memory()?;
    assert!(memory.free_bytes <= memory.total_bytes && memory.total_bytes <= card.memory_bytes);

    let process_wide = tensor_cuda::device(ordinal)?;
    assert!(
        process_wide == tensor_cuda::device(ordinal)? && !process_wide.shares_memory_with(&device)
    );
    fails(Cuda::of(&Device::cpu()), WrongDevice, "cpu is not a CUDA device");
    Ok(())
}

fn a_wrong_ordinal_is_an_error_with_the_count(_: Target) -> Result<()> {
    let count = device_count()?;
    for wrong in [count, 1 << 32, usize::MAX] {
        let message = format!("cuda:{wrong}: there is no such device: the driver sees {count}");
        fails(tensor_cuda::device(wrong), InvalidArgument, &message);
        fails(properties(wrong), InvalidArgument, &message);
    }
    Ok(())
}

fn asking_for_more_than_the_card_has_is_an_error_and_the_device_goes_on(
    target: Target,
) -> Result<()> {
    let device = target.open()?;
    let held = full(&device, [256], 7.0f32)?;
    for bytes in [2 * Cuda::of(&device)?.properties().memory_bytes, 1 << 60] {
        let start = format!("out of memory on {device}: asked for ");
        fails_saying(
            Scratch::new(&device, bytes),
            OutOfMemory,
            &[&start, "1.0 KiB in use", "free"],
        );
    }
    assert_eq!((device.stats().live_bytes, held.to_vec()?), (1024, vec![7.0; 256]));
    plain_product(&device, 1.0)
}

pub fn freed_memory_is_kept_until_trim(target: Target) -> Result<()> {
    const BYTES: usize = 48 << 20;
    let device = target.open()?;
    let cuda = Cuda::of(&device)?;
    let reserved = || device.synchronize().and(cuda.driver_memory()).map(|m| m.reserved_bytes);
    let block = Scratch::new(&device, BYTES)?;
    let taken = reserved()?;
    assert!(taken >= BYTES, "{taken} bytes are reserved");
    drop(block);
    let kept = if cuda.stream().context().has_async_alloc() { taken } else { 0 };
    assert_eq!((reserved()?, device.stats().live_bytes), (kept, 0));
    let block = Scratch::new(&device, BYTES)?;
    assert_eq!(reserved()?, taken, "what was freed is used again");
    drop(block);
    device.trim();
    assert_eq!(reserved()?, 0);
    Ok(())
}

fn a_repeated_product_finds_its_plan(target: Target) -> Result<()> {
    let device = target.open()?;
    let cache = PlanCache::of(&device);
    plain_product(&device, 1.0)?;
    let first = cache.stats();
    assert!(first.plans > 0 && first.misses > 0, "{first:?}");
    (2..7).try_for_each(|value| plain_product(&device, value as f32))?;
    let later = cache.stats();
    assert!(later.misses == first.misses && later.hits >= first.hits + 5, "{first:?}, {later:?}");

    let a = ones::<f32>(&device, [40, 40])?;
    Matmul::new(&a, &a).run()?;
    assert!(cache.stats().misses > later.misses);
    for capacity in [1, 0] {
        cache.set_capacity(capacity);
        plain_product(&device, 3.0)?;
        assert_eq!(cache.stats().plans, capacity);
    }
    Ok(())
}

/// Compiles `source`, and queues its kernel `run(int *x, unsigned len)` on `x`.
fn launch(source: &str, x: &mut Tensor<i32>) -> Result<impl Sized + use<>> {
    let (address, len) = (x.as_mut_ptr() as u64, x.len() as u32);
    let cuda = Cuda::of(x.device())?;
    let module = cuda.compile(source)?;
    let function = cuda.call("run", || module.load_function("run"))?;
    let mut call = cuda.stream().launch_builder(&function);
    call.arg(&address).arg(&len);
    // SAFETY: each source here has these parameters, and keeps to the `len` elements.
    cuda.call("run", || unsafe { call.launch(LaunchConfig::for_num_elems(len)) })?;
    Ok(module)
}

fn a_users_kernel_runs_in_order_with_ours(target: Target) -> Result<()> {
    const SQUARE: &str = r#"extern "C" __global__ void run(int *x, unsigned len) {
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < len) x[i] *= x[i];
    }"#;
    let mut x = arange::<i32>(&target.open()?, 0, 3000, 1)?;
    let _module = launch(SQUARE, &mut x)?;
    let doubled = tensor_ops::add(&x, &x)?;
    drop(x);
    assert_eq!(doubled.to_vec()?, Vec::from_iter((0..3000).map(|i| 2 * i * i)));
    Ok(())
}

fn a_compile_error_has_the_compilers_log(target: Target) -> Result<()> {
    let device = target.open()?;
    let cuda = Cuda::of(&device)?;
    let outcome =
        cuda.compile(r#"extern "C" __global__ void run(int *x) { *x = never_declared; }"#);
    fails_saying(outcome, Backend, &["cannot compile kernel.cu", "never_declared"]);
    fails(cuda.compile("\0"), InvalidArgument, "compile: kernel.cu holds a NUL character");
    plain_product(&device, 1.0)
}

fn after_a_sticky_error_every_call_says_to_restart(target: Target) -> Result<()> {
    const TRAP: &str = r#"extern "C" __global__ void run(int *x, unsigned len) { __trap(); }"#;
    let (device, other) = (tensor_cuda::device(ordinal(target))?, target.open()?);
    let (mut x, mut to) = (ones::<f32>(&device, [32, 32])?, ones::<f32>(&device, [32, 32])?);
    // The plans, the idle scratch and the pinned buffers are all there to be dropped afterwards.
    let mut big = Tensor::from_slice(&device, [1 << 20], &vec![1u8; 1 << 20])?;
    matmul(&x, &x)?;
    let module = launch(TRAP, &mut ones(&device, [1])?)?;

    let restart = |outcome: Result<()>| fails_saying(outcome, Backend, &["process must restart"]);
    restart(device.synchronize());
    restart(Scratch::new(&device, 64).map(drop));
    restart(x.to_vec().map(drop));
    restart(x.set([0, 0], 2.0));
    restart(big.to_vec().map(drop));
    restart(View::from_slice([1 << 20], &vec![0; 1 << 20])?.transfer_into(&mut big));
    restart(x.t().copy_into(&mut to));
    restart(fill(&mut x, 0.0));
    restart(Generator::new(0).fill(&mut x, Normal::new(0.0, 1.0)?));
    restart(tensor_ops::gelu_into(&x, &mut to));
    restart(tensor_blas::matmul_into(&x, &x, &mut to));
    restart(ones::<f32>(&other, [1]).map(drop));
    restart(tensor_cuda::device(ordinal(target)).map(drop));
    restart(target.open().map(drop));
    device.trim();
    drop((module, x, to, big, other));
    assert_eq!(device.stats().live_bytes, 0);
    plain_product(&Device::cpu(), 1.0)
}

fn a_forked_child_gets_errors_and_the_parent_goes_on(target: Target) -> Result<()> {
    let device = target.open()?;
    let x = ones::<f32>(&device, [32, 32])?;
    let big = Tensor::from_slice(&device, [1 << 20], &vec![1u8; 1 << 20])?;
    matmul(&x, &x)?;
    #[allow(unused_mut, reason = "only Unix forks")]
    let mut inherited = Some((device, x, big));
    #[cfg(unix)]
    tensor_testkit::in_forked_child(|| {
        let (device, mut x, big) = inherited.take().unwrap();
        let refused = |outcome: Result<()>| {
            fails_saying(outcome, tensor_core::ErrorKind::Unsupported, &["forked"]);
        };
        refused(device.synchronize());
        refused(x.to_vec().map(drop));
        refused(big.to_vec().map(drop));
        refused(matmul(&x, &x).map(drop));
        refused(fill(&mut x, 0.0));
        refused(tensor_cuda::device(ordinal(target)).map(drop));
        refused(target.open().map(drop));
        device.trim();
        drop((device, x, big));
        plain_product(&tensor_core::Cpu::builder().threads(1).build()?, 1.0)
    });
    let (device, x, _) = inherited.unwrap();
    assert_eq!(x.to_vec()?, [1.0; 32 * 32]);
    plain_product(&device, 1.0)
}
