//! The kernels of the CPU device.
//!
//! Vector loops take packed elements. Each is chosen once per call, as a function pointer, by a
//! driver that knows strides and threads but no element type.

mod attention;
mod function;
mod gather;
mod line;
mod loops;
mod map;
mod norm;
mod reduce;
mod rows;
mod scatter;
mod softmax;
mod vectors;

use tensor_core::backend::{RawView, Work};
use tensor_core::{Cpu, Result};
use tensor_simd::{Lanes, Real};

use crate::args::Args;
use crate::backend::{Call, Fault, OpKernels};

/// The vector that `T` is computed in.
type Wide<T, S> = <<T as Lanes>::Real as Real>::Vector<S>;

/// While every view has fewer elements than this, only attention uses a second thread.
const SERIAL: usize = 1 << 13;

// SAFETY: each kernel walks the whole of its outputs, and fails only before it has written anything.
unsafe impl OpKernels for Cpu {
    fn work_bytes(&self, call: &Call<'_>) -> Result<usize> {
        if call.outputs[0].layout().is_empty() {
            return Ok(0);
        }
        if call.inputs.iter().chain(call.outputs).any(|view| view.layout().len() >= SERIAL) {
            self.start_threads();
        }
        Ok(match Args::of(call) {
            Args::Map(_) | Args::Gather(_) => 0,
            Args::ScatterAdd(args) => scatter::work_bytes(&args),
            Args::Reduce(args) => reduce::work_bytes(&args),
            Args::Softmax { args, .. } => rows::work_bytes(self, args.x, args.axis),
            Args::Norm(args) => norm::work_bytes(self, &args),
            Args::Attention(args) => attention::work_bytes(self, &args)?,
        })
    }

    unsafe fn run(&self, call: &Call<'_>, work: Work<'_>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe {
            match Args::of(call) {
                Args::Map(args) => map::map(self, &args),
                Args::Reduce(args) => reduce::reduce(self, &args, work)?,
                Args::Softmax { args, log } => softmax::softmax(self, &args, log, work)?,
                Args::Norm(args) => norm::norm(self, &args, work)?,
                Args::Gather(args) => gather::gather(self, &args),
                Args::ScatterAdd(args) => scatter::scatter_add(self, &args, work)?,
                Args::Attention(args) => attention::attention(self, &args, work)?,
            }
        }
        Ok(())
    }

    unsafe fn find(&self, x: RawView<'_>, fault: Fault, _: Work<'_>) -> Result<Option<i64>> {
        // SAFETY: the same contract.
        Ok(unsafe { gather::find(x, fault) })
    }
}
