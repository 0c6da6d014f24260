//! Filling host memory from any of `rand`'s distributions.

use rand::distr::Distribution;
use tensor_core::__private::Walk;
use tensor_core::backend::RawView;
use tensor_core::{Destination, Device, Element, Result, Tensor, Uninit, bail};

use crate::Generator;

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 10;

impl Generator {
    /// Draws every element of `to` from a distribution of `rand` or `rand_distr`.
    ///
    /// Each element has a generator of its own, as if from one [`Generator::split`] each in row-major
    /// order, so strides and threads do not matter. How those words become a value is the
    /// distribution's business: the bits can change with its version and the platform's maths.
    ///
    /// # Errors
    /// Fails unless `to` is on a CPU device: fill a tensor there, and transfer it.
    pub fn fill_with<D: Destination>(
        &mut self,
        to: D,
        distribution: impl Distribution<D::Elem> + Sync,
    ) -> Result<D::Output> {
        let device = to.target().device();
        if device.as_cpu().is_none() {
            bail!(Unsupported, "fill_with: rand's distributions run on the host, not on {device}");
        }
        let write = |out: RawView<'_>| {
            let walk = Walk::new(out.shape(), [out.strides()]);
            let cpu = out.device().as_cpu().expect("the device was checked");
            cpu.parallel_ranges(walk.count(), GRAIN, &|range| {
                for run in walk.runs(range) {
                    for i in 0..run.len {
                        let value = distribution.sample(&mut self.child((run.index + i) as u64));
                        let at = run.offsets[0] + i as isize * walk.steps()[0];
                        // SAFETY: the element is in the destination, on the host, and this task's alone.
                        unsafe { out.ptr().cast::<D::Elem>().offset(at).write(value) };
                    }
                }
            });
            if walk.count() > 0 {
                self.skip_blocks(walk.count() as u64);
            }
            Ok(())
        };
        // SAFETY: `write` gives every element a value.
        unsafe { to.write_with(write) }
    }

    /// A new tensor on `device`, drawn as [`Generator::fill_with`] does.
    ///
    /// # Errors
    /// Fails as [`Generator::fill_with`] does, or if the tensor cannot be allocated.
    pub fn tensor_with<T: Element>(
        &mut self,
        device: &Device,
        shape: impl AsRef<[usize]>,
        distribution: impl Distribution<T> + Sync,
    ) -> Result<Tensor<T>> {
        self.fill_with(Uninit::new(device, shape)?, distribution)
    }
}
