//! Machines that lack something, and the calls that reach the driver. Only the simulator can play
//! the first or count the second.

use tensor_core::ErrorKind::{Backend, InvalidArgument, Unsupported};
use tensor_core::{DType, Device, Element, Float, Result, Tensor, bf16, f16};
use tensor_cuda::__private::{KEPT_KERNELS, Recipe, Source};
use tensor_cuda::{Cuda, device_count};
use tensor_fill::{fill, full, ones};
use tensor_fixtures::random_graph::Model;
use tensor_graph::{Attention, Dim, Module};
use tensor_ops::Eval;
use tensor_ops::backend::{Formula, Pointwise};

use super::{ordinal, plain_product};
use crate::Target;
use crate::cases::matmul::{Pair, batches, operands_of_every_form};
use crate::cases::programs::an_encoder_gives_the_cpus_result;
use crate::cases::training;
use crate::cases::transfers::two_devices_exchange_data;
use crate::child::Process;
use crate::compare::fails_saying;
use crate::target::host;

cases! {
    Simulator(Process::without("cuda")) => [no_driver_is_an_error];
    Simulator(Process::without("nvrtc")) => [no_nvrtc_is_an_error_of_the_op_that_needs_it];
    Simulator(Process::renaming("nvrtc", "nvrtc64_120_0")) => [nvrtc_12_is_found_by_its_windows_name];
    Simulator(Process::without("cublasLt")) => [no_cublaslt_is_an_error_of_the_product];
    Simulator(Process::with("CUDA_SIM_DRIVER_VERSION", "11040")) => [an_old_driver_is_an_error];
    Simulator(Process::with("CUDA_SIM_DEVICES", "0")) => [no_card_is_an_error];
    Simulator(Process::with("CUDA_SIM_POOLS", "0")) => [a_card_with_no_pools_works];
    Simulator(Process::with("CUDA_SIM_NO_ALGORITHM", "1")) => [a_product_that_cublaslt_refuses_runs];
    Simulator(Process::with("TENSOR_CUDA_INITCHECK", "1")) => [filling_for_initcheck_changes_no_result];
    Simulator(Process::with("CUDA_SIM_ARCH", "990")) => [a_card_newer_than_nvrtc_runs_ptx];
    Simulator(Process::with("CUDA_SIM_ARCH", "70")) => [a_card_older_than_nvrtc_is_an_error];
    Simulator(Process::with("CUDA_SIM_ARCH", "61")) => [a_card_that_is_too_old_is_refused_by_name];
    Simulator(Process::SAME) => [
        no_run_of_attention_compiles,
        a_packed_fill_is_one_memset,
        a_plain_product_asks_cublaslt_for_heuristics_once,
        only_wide_results_may_hold_partial_sums,
        a_source_is_compiled_once_for_two_devices,
        a_new_scalar_or_layout_compiles_nothing,
        no_run_compiles_though_the_cache_has_moved_on,
    ];
}

/// How often `work` calls each of these entry points.
pub(super) fn calls<const N: usize>(
    names: [&str; N],
    work: impl FnOnce() -> Result<()>,
) -> Result<[u64; N]> {
    type Count = unsafe extern "C" fn(*const std::ffi::c_char) -> u64;
    let count = |name: &str| {
        let name = std::ffi::CString::new(name).expect("it has no NUL");
        // SAFETY: the simulator is loaded already, and this is the signature of its counter.
        unsafe {
            let simulator = libloading::Library::new("libcuda.so").expect("it is the simulator");
            simulator.get::<Count>("cudaSimCalls").expect("it has the counter")(name.as_ptr())
        }
    };
    let before = names.map(count);
    work()?;
    Ok(std::array::from_fn(|i| count(names[i]) - before[i]))
}

/// A copy that takes a kernel.
fn transpose(device: &Device) -> Result<()> {
    let x = Tensor::from_slice(device, [2, 2], &[1, 2, 3, 4])?;
    assert_eq!(x.t().to_tensor()?.to_vec()?, [1, 3, 2, 4]);
    Ok(())
}

fn no_driver_is_an_error(target: Target) -> Result<()> {
    let parts = ["the CUDA driver was not found", "libcuda.so", "Install"];
    fails_saying(tensor_cuda::device(ordinal(target)), Backend, &parts);
    fails_saying(device_count(), Backend, &parts);
    plain_product(&Device::cpu(), 1.0)
}

fn no_nvrtc_is_an_error_of_the_op_that_needs_it(target: Target) -> Result<()> {
    let (device, parts) = (target.open()?, ["NVRTC was not found", "libnvrtc.so"]);
    fails_saying(transpose(&device), Backend, &parts);
    fails_saying(Cuda::of(&device)?.compile(""), Backend, &parts);
    let x = ones::<f32>(&device, [3])?;
    fails_saying(tensor_ops::gelu(&x), Backend, &parts);
    assert_eq!((x.to_vec()?, device.stats().live_bytes), (vec![1.0; 3], 12));
    Ok(())
}

/// Only the prefix and the suffix of a library's name differ between the systems.
fn nvrtc_12_is_found_by_its_windows_name(target: Target) -> Result<()> {
    transpose(&target.open()?)
}

fn no_cublaslt_is_an_error_of_the_product(target: Target) -> Result<()> {
    let (device, parts) = (target.open()?, ["matmul: cuBLASLt was not found", "libcublasLt.so"]);
    fails_saying(plain_product(&device, 1.0), Backend, &parts);
    transpose(&device)
}

fn an_old_driver_is_an_error(target: Target) -> Result<()> {
    fails_saying(target.open(), Backend, &["driver is too old", "11.4", "12.0 is needed"]);
    Ok(())
}

fn no_card_is_an_error(target: Target) -> Result<()> {
    assert_eq!(device_count()?, 0);
    fails_saying(target.open(), InvalidArgument, &["no such device: the driver sees 0"]);
    Ok(())
}

fn a_card_with_no_pools_works(target: Target) -> Result<()> {
    let [pooled, plain] = calls(["cuMemAllocFromPoolAsync", "cuMemAlloc_v2"], || {
        an_encoder_gives_the_cpus_result(target, DType::F32)?;
        two_devices_exchange_data(target)?;
        super::device::freed_memory_is_kept_until_trim(target)
    })?;
    assert!(pooled == 0 && plain > 0, "{pooled} allocations from a pool, and {plain} plain ones");
    Ok(())
}

fn a_product_that_cublaslt_refuses_runs(target: Target) -> Result<()> {
    let [asked, run] = calls(["cublasLtMatmulAlgoGetHeuristic", "cublasLtMatmul"], || {
        operands_of_every_form(target, Pair(DType::F32, DType::F32))?;
        an_encoder_gives_the_cpus_result(target, DType::F16)
    })?;
    assert!(asked > 0 && run == 0, "cuBLASLt was asked {asked} times, and ran {run}");
    Ok(())
}

fn filling_for_initcheck_changes_no_result(target: Target) -> Result<()> {
    let x = ones::<f32>(&target.open()?, [8, 8])?;
    let product = || tensor_blas::matmul(&x, &x).map(drop);
    assert_eq!(calls(["cuMemsetD8Async", "cuLaunchKernel", "cublasLtMatmul"], product)?, [1; 3]);
    batches(target, Pair(DType::F32, DType::F32))?;
    batches(target, Pair(DType::F16, DType::F16))
}

fn a_card_newer_than_nvrtc_runs_ptx(target: Target) -> Result<()> {
    assert_eq!(calls(["nvrtcGetPTX", "nvrtcGetCUBIN"], || transpose(&target.open()?))?, [1, 0]);
    Ok(())
}

fn a_card_older_than_nvrtc_is_an_error(target: Target) -> Result<()> {
    let parts = ["the card is sm_70", "compiles only for"];
    fails_saying(transpose(&target.open()?), Unsupported, &parts);
    // A program's kernels are compiled on several threads.
    let model = Model::random(0, &host(), false)?;
    fails_saying(model.module.compile(&target.open()?).map(drop), Unsupported, &parts);
    Ok(())
}

fn a_card_that_is_too_old_is_refused_by_name(target: Target) -> Result<()> {
    let parts = ["simulator (not a GPU) is too old: it is sm_61, and sm_70 or later is needed"];
    fails_saying(target.open(), Unsupported, &parts);
    assert_eq!(tensor_cuda::properties(ordinal(target))?.compute_capability, (6, 1));
    Ok(())
}

fn a_packed_fill_is_one_memset(target: Target) -> Result<()> {
    const NAMES: [&str; 6] = [
        "cuMemsetD8Async",
        "cuMemsetD16Async",
        "cuMemsetD32Async",
        "cuLaunchKernel",
        "cuMemcpyHtoDAsync_v2",
        "cuMemcpyDtoDAsync_v2",
    ];
    /// The entry points that a fill of every `step`th element calls.
    fn used<T: Element>(device: &Device, value: T, step: isize) -> Result<Vec<&'static str>> {
        let mut x = full(device, [5, 7], value)?;
        let counts = calls(NAMES, || fill(x.view_mut().t().slice_step(0, .., step)?, value))?;
        Ok(NAMES.into_iter().zip(counts).flat_map(|(name, n)| vec![name; n as usize]).collect())
    }
    let (device, [d8, d16, d32, kernel, ..]) = (&target.open()?, NAMES);
    assert_eq!(used(device, -7i8, 1)?, [d8]);
    assert_eq!(used(device, 7u8, 1)?, [d8]);
    assert_eq!(used(device, true, 1)?, [d8]);
    assert_eq!(used(device, f16::ONE, 1)?, [d16]);
    assert_eq!(used(device, 1.5f32, 1)?, [d32]);
    assert_eq!(used(device, 0x1234_5678_1234_5678i64, 1)?, [d32]);
    assert_eq!(used(device, 1.5f64, 1)?, [kernel]);
    assert_eq!(used(device, 1.5f32, 2)?, [kernel]);
    // Any width suits a zero.
    let zero = used(device, 0.0f64, 1)?;
    assert!(zero == [d8] || zero == [d32], "{zero:?}");
    Ok(())
}

fn a_plain_product_asks_cublaslt_for_heuristics_once(target: Target) -> Result<()> {
    let device = target.open()?;
    let names = ["cublasLtMatmulAlgoGetHeuristic", "cublasLtMatmul", "cuLaunchKernel"];
    let thrice = || (1..=3).try_for_each(|value| plain_product(&device, value as f32));
    assert_eq!(calls(names, thrice)?, [1, 3, 0]);
    Ok(())
}

fn only_wide_results_may_hold_partial_sums(target: Target) -> Result<()> {
    fn splits<T: Float>(device: &Device) -> Result<[u64; 1]> {
        let (a, b) = (ones::<T>(device, [4, 64])?, ones::<T>(device, [64, 8])?);
        calls(["split-K in the output type"], || tensor_blas::matmul(a, b).map(drop))
    }
    let device = &target.open()?;
    assert_eq!([splits::<f32>(device)?, splits::<f64>(device)?], [[1]; 2]);
    assert_eq!([splits::<f16>(device)?, splits::<bf16>(device)?], [[0]; 2]);
    Ok(())
}

fn a_source_is_compiled_once_for_two_devices(target: Target) -> Result<()> {
    let devices = [target.open()?, target.neighbour().unwrap_or(target).open()?];
    let twice_on_each = || devices.iter().chain(&devices).try_for_each(transpose);
    assert_eq!(calls(["nvrtcCompileProgram", "cuModuleLoadData"], twice_on_each)?, [1, 2]);
    Ok(())
}

const COMPILING: [&str; 2] = ["nvrtcCompileProgram", "cuModuleLoadData"];

fn a_new_scalar_or_layout_compiles_nothing(target: Target) -> Result<()> {
    let x = ones::<f32>(&target.open()?, [8, 8])?;
    let each = |by: usize| {
        let sum = (x.slice(1, by..)?.t() * by as f32 + 0.5).eval()?;
        assert_eq!(sum.to_vec()?, vec![by as f32 + 0.5; 8 * (8 - by)]);
        Ok(())
    };
    assert_eq!(calls(COMPILING, || (0..8).try_for_each(each))?, [1, 1]);
    Ok(())
}

/// A recipe that differs from every other, and is quick to compile.
#[derive(Clone, PartialEq, Eq)]
struct Numbered(usize);

impl Recipe for Numbered {
    const KERNELS: &'static [&'static str] = Formula::KERNELS;

    fn source(&self) -> Source {
        Formula::of(Pointwise::Not, &[DType::Bool]).expect("it is well typed").source()
    }
}

fn no_run_compiles_though_the_cache_has_moved_on(target: Target) -> Result<()> {
    let device = target.open()?;
    let (block, mut trainer) = training::start(&device, DType::F32)?;
    let mut runs = Vec::new();
    for seed in 0..12 {
        let model = Model::random(seed, &host(), false)?;
        runs.push((model.module.compile(&device)?.context()?, model.requests(&device, 3)?));
    }
    let crowd = |n| Cuda::of(&device)?.prepare_generated("crowd", &Numbered(n));
    let [unloaded] = calls(["cuModuleUnload"], || (0..KEPT_KERNELS + 10).try_for_each(crowd))?;
    assert!(unloaded >= 10, "only {unloaded} modules were unloaded");
    let run_all = || {
        for (context, requests) in &mut runs {
            // Some requests are refused on purpose.
            requests.iter().for_each(|request| drop(request.run(context)));
        }
        block.train(&mut trainer, 2).map(drop)
    };
    assert_eq!(calls(COMPILING, run_all)?, [0, 0]);
    Ok(())
}

/// The first run multiplies in cuBLASLt, and the second splits its keys.
fn no_run_of_attention_compiles(target: Target) -> Result<()> {
    let (device, mut module) = (target.open()?, Module::new());
    let f = module.function("f")?;
    let [heads, queries, keys, d] = [("heads", 70), ("queries", 70), ("keys", 600), ("d", 40)]
        .map(|(name, most)| Dim::symbol(name, most).expect("the name is valid"));
    let q = f.placeholder::<f16>("q", [heads, queries, d])?;
    let k = f.placeholder::<f16>("k", [heads, keys, d])?;
    f.output("y", f.attention(q, k, k, Attention::new())?)?;
    let mut context = module.compile(&device)?.context()?;
    for ([heads, queries, keys, d], want) in
        [([70, 70, 3, 40], [0, 0, 2, 0, 0]), ([2, 1, 600, 8], [0, 0, 0, 1, 1])]
    {
        context.bind(q, &ones::<f16>(&device, [heads, queries, d])?)?;
        context.bind(k, &ones::<f16>(&device, [heads, keys, d])?)?;
        let run = || context.run("f").map(drop);
        let counts = calls(
            [
                "cuModuleLoadData",
                "cublasLtCreate",
                "cublasLtMatmul",
                "attend_online",
                "merge_splits",
            ],
            run,
        )?;
        assert_eq!(counts, want);
    }
    Ok(())
}
