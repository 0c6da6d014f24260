//! Every op crate's kernels: check and translate each address, then call the CPU's.

mod conv;

use tensor_blas::PlanCache;
use tensor_blas::backend::{BlasKernels, Operand, PackedGather, Problem, Variation};
use tensor_conv::backend::ConvKernels;
use tensor_core::backend::{Kernels, Layout, Lease, RawView, Work};
use tensor_core::{Cpu, DType, Device, Result};
use tensor_fill::backend::{ArangeArgs, FillArgs, FillKernels, LinspaceArgs};
use tensor_ops::backend::{FIND_BYTES, Fault, Kernel, OpKernels};
use tensor_rand::backend::{CategoricalArgs, PermutationArgs, RandKernels, RandomArgs};

use crate::memory::Memory;

#[derive(Clone)]
pub(crate) struct Relay {
    memory: Memory,
    /// Labels the translated views. Its addresses are the host's, so a CPU kernel can follow any that
    /// it gets from the device of `out`, and they are poisoned and guarded like the rest.
    work: Device,
}

impl Relay {
    pub(crate) fn new(memory: Memory) -> Relay {
        Relay { work: memory.unshifted(), memory }
    }

    pub(crate) fn register(self, kernels: &mut Kernels) {
        kernels.insert::<dyn FillKernels>(Box::new(self.clone()));
        kernels.insert::<dyn RandKernels>(Box::new(self.clone()));
        kernels.insert::<dyn BlasKernels>(Box::new(self.clone()));
        kernels.insert::<dyn ConvKernels>(Box::new(self.clone()));
        kernels.insert::<dyn OpKernels>(Box::new(self));
    }

    fn local<'a>(&'a self, view: RawView<'a>) -> RawView<'a> {
        self.memory.local(view, &self.work)
    }

    /// # Safety
    /// `out` is writable on the host, and nothing else uses it.
    unsafe fn launch<R>(
        &self,
        out: RawView<'_>,
        kernel: impl FnOnce(&Cpu) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: starting a kernel may overwrite `out`, which is writable and exclusive.
        unsafe { self.memory.start_kernel(Some(out)) }?;
        let result = kernel(self.memory.cpu());
        self.work.trim();
        result
    }
}

/// Kernels whose arguments are `out` and plain values.
macro_rules! relay {
    ($($method:ident($args:ident);)+) => {$(
        unsafe fn $method(&self, args: &$args<'_>) -> Result<()> {
            assert!(!args.out.layout().is_empty(), "{}: `out` is empty", stringify!($method));
            let mut args = *args;
            args.out = self.local(args.out);
            // SAFETY: the same contract, at the host's addresses.
            unsafe { self.launch(args.out, |cpu| cpu.$method(&args)) }
        }
    )+};
}

// SAFETY: each kernel is the CPU's, and one that is made to fail leaves valid values in `out`.
unsafe impl FillKernels for Relay {
    relay! {
        fill(FillArgs);
        arange(ArangeArgs);
        linspace(LinspaceArgs);
    }
}

// SAFETY: as for `FillKernels`.
unsafe impl RandKernels for Relay {
    relay! {
        random(RandomArgs);
        permutation(PermutationArgs);
    }

    unsafe fn categorical(&self, args: &CategoricalArgs<'_>, _: Work<'_>) -> Result<Option<usize>> {
        let mut args = *args;
        (args.weights, args.out) = (self.local(args.weights), self.local(args.out));
        // SAFETY: the same contract, at the host's addresses.
        unsafe { self.launch(args.out, |cpu| cpu.categorical(&args, Work::of(&self.work))) }
    }
}

impl Relay {
    /// Exactly `bytes` of the caller's work memory, poisoned, at the host's addresses. So a kernel fails
    /// if it takes more than it said, and so does a caller that lends less.
    fn local_work(&self, mut work: Work<'_>, bytes: usize) -> Result<(Lease, Work<'_>)> {
        let lease = work.take(bytes)?;
        let ptr = if bytes == 0 { lease.ptr() } else { self.block(lease.ptr(), bytes) };
        // SAFETY: the bytes are in the heap and aligned, and the caller holds the lease while in use.
        unsafe {
            ptr.write_bytes(0xff, bytes);
            Ok((lease, Work::lent(&self.work, ptr, bytes)))
        }
    }
}

// SAFETY: as for `FillKernels`.
unsafe impl OpKernels for Relay {
    fn work_bytes(&self, kernel: &Kernel<'_>) -> Result<usize> {
        OpKernels::work_bytes(self.memory.cpu(), kernel)
    }

    unsafe fn run(&self, kernel: &Kernel<'_>, work: Work<'_>) -> Result<()> {
        assert!(!kernel.output().layout().is_empty(), "empty: {kernel:?}");
        self.memory.probe().record(kernel);
        let (_lease, work) = self.local_work(work, self.work_bytes(kernel)?)?;
        kernel.with_views(
            |view| self.local(view),
            // SAFETY: these are the same elements, at the host's addresses.
            |local| unsafe { self.launch(local.output(), |cpu| OpKernels::run(cpu, local, work)) },
        )
    }

    unsafe fn find(&self, x: RawView<'_>, fault: Fault, work: Work<'_>) -> Result<Option<i64>> {
        assert!(!x.layout().is_empty(), "find: `x` is empty");
        let (_lease, work) = self.local_work(work, FIND_BYTES)?;
        // SAFETY: the same contract, at the host's addresses. Nothing is written.
        unsafe {
            self.memory.start_kernel(None)?;
            self.memory.cpu().find(self.local(x), fault, work)
        }
    }
}

/// All the matrices of one operand, each of `shape`.
fn layout(problem: &Problem<'_>, operand: &Operand, shape: [usize; 2]) -> Result<Layout> {
    let strides = [&operand.batch_strides[..], &operand.strides].concat();
    Layout::strided(&[&problem.batch[..], &shape].concat(), &strides)
}

impl Relay {
    /// As [`Memory::reach`], for scratch and packed weights.
    fn block(&self, ptr: *mut u8, bytes: usize) -> *mut u8 {
        assert!(ptr.addr().is_multiple_of(64), "{ptr:p} is not aligned to 64");
        self.memory.reach(ptr, bytes)
    }

    fn packed_size(&self, dtype: DType, shape: [usize; 2]) -> usize {
        self.packed_bytes(dtype, shape).expect("the packed weights exist, so their size fits")
    }
}

// SAFETY: as for `FillKernels`.
unsafe impl BlasKernels for Relay {
    fn scratch_bytes(&self, problem: &Problem<'_>) -> Result<usize> {
        // Cheap here, but it shows where a backend keeps a plan that is not.
        let make = || self.memory.cpu().scratch_bytes(problem);
        Ok(*PlanCache::of(problem.device).get_or_make(problem, 0, make)?)
    }

    fn scratch_bound(&self, largest: &Problem<'_>, variation: &Variation) -> Result<usize> {
        self.memory.cpu().scratch_bound(largest, variation)
    }

    unsafe fn matmul(&self, problem: &Problem<'_>, scratch: *mut u8) -> Result<()> {
        let [m, k, n] = problem.sizes;
        let mut local = *problem;
        let translate = |operand: &mut Operand, shape| {
            let layout = layout(problem, operand, shape)?;
            operand.ptr = self.memory.reach_all(operand.ptr, operand.dtype, &layout);
            Result::<_>::Ok(layout)
        };
        translate(&mut local.a, [m, k])?;
        if problem.packing.is_some() {
            local.b.ptr = self.block(local.b.ptr, self.packed_size(local.b.dtype, [k, n]));
        } else {
            translate(&mut local.b, [k, n])?;
        }
        for addend in local.bias.iter_mut().chain(&mut local.residual) {
            translate(addend, [m, n])?;
        }
        let result = translate(&mut local.c, [m, n])?;
        let out = RawView::new(local.c.ptr, local.c.dtype, &result, &self.work);
        let scratch = self.block(scratch, self.memory.cpu().scratch_bytes(problem)?);
        // SAFETY: the same contract, at the host's addresses.
        unsafe { self.launch(out, |cpu| cpu.matmul(&local, scratch)) }
    }

    fn packed_bytes(&self, dtype: DType, shape: [usize; 2]) -> Option<usize> {
        self.memory.cpu().packed_bytes(dtype, shape)
    }

    unsafe fn pack(&self, from: RawView<'_>, to: *mut u8) -> Result<usize> {
        let bytes = self.packed_size(from.dtype(), [from.shape()[0], from.shape()[1]]);
        let (from, to) = (self.local(from), self.block(to, bytes));
        let packed = Layout::contiguous(&[bytes])?;
        // SAFETY: the same contract, at the host's addresses.
        unsafe {
            self.launch(RawView::new(to, DType::U8, &packed, &self.work), |cpu| cpu.pack(from, to))
        }
    }

    unsafe fn unpack(&self, from: *const u8, packing: usize, to: RawView<'_>) -> Result<()> {
        let bytes = self.packed_size(to.dtype(), [to.shape()[0], to.shape()[1]]);
        let (from, to) = (self.block(from.cast_mut(), bytes), self.local(to));
        // SAFETY: the same contract, at the host's addresses.
        unsafe { self.launch(to, |cpu| cpu.unpack(from, packing, to)) }
    }

    unsafe fn gather(&self, args: &PackedGather<'_>, packing: usize) -> Result<()> {
        let (mut local, bytes) = (*args, self.packed_size(args.out.dtype(), args.shape));
        local.weights = self.block(args.weights.cast_mut(), bytes);
        (local.indices, local.out) = (self.local(args.indices), self.local(args.out));
        // SAFETY: the same contract, at the host's addresses.
        unsafe { self.launch(local.out, |cpu| cpu.gather(&local, packing)) }
    }

    unsafe fn dot(&self, a: RawView<'_>, b: RawView<'_>, out: RawView<'_>) -> Result<()> {
        let (a, b, out) = (self.local(a), self.local(b), self.local(out));
        // SAFETY: the same contract, at the host's addresses.
        unsafe { self.launch(out, |cpu| cpu.dot(a, b, out)) }
    }

    unsafe fn axpy(&self, scale: f64, x: RawView<'_>, y: RawView<'_>) -> Result<()> {
        let (x, y) = (self.local(x), self.local(y));
        // SAFETY: the same contract, at the host's addresses.
        unsafe { self.launch(y, |cpu| cpu.axpy(scale, x, y)) }
    }
}
