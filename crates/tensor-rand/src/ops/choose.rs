//! Random indices: permutations, and draws by weight.

use tensor_core::backend::{RawView, Work};
use tensor_core::{AsView, Destination, Device, Float, Result, Tensor, Uninit, bail};

use crate::Generator;
use crate::backend::{CategoricalArgs, PermutationArgs, kernels};
use crate::philox::block;

impl Generator {
    /// The numbers below `len` in a random order, on `device`. To shuffle a tensor, gather by them.
    ///
    /// ```
    /// let mut order = tensor_rand::Generator::new(7).permutation(&tensor_core::Device::cpu(), 4)?.to_vec()?;
    /// order.sort();
    /// assert_eq!(order, [0, 1, 2, 3]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// Fails if the tensor cannot be allocated, or the device has no kernel. The generator then stays as it was.
    pub fn permutation(&mut self, device: &Device, len: usize) -> Result<Tensor<i64>> {
        let kernels = kernels(device)?;
        let draw = |out: RawView<'_>| {
            if len > 0 {
                let words =
                    |i: usize| block(self.seed(), self.stream(), self.next_block() + i as u64 / 4);
                let keys = std::array::from_fn(|i| words(i)[i % 4]);
                // SAFETY: `out` is a new tensor of i64s on the kernels' device, and is not empty.
                unsafe { kernels.permutation(&PermutationArgs { keys, out }) }?;
                self.skip_blocks(PermutationArgs::ROUNDS as u64 / 4);
            }
            Ok(())
        };
        // SAFETY: the kernel writes every element.
        unsafe { Uninit::new(device, [len])?.write_with(draw) }
    }

    /// `count` independent draws of a class for each row of `weights`, which is `[.., classes]`. The result is
    /// `[.., count]`, on the same device. A class is drawn in proportion to its weight, so a row need not add up to
    /// one. On a GPU the call waits to learn that the weights are valid.
    ///
    /// ```
    /// let weights = tensor_core::View::from_slice([2, 3], &[0.0f32, 5.0, 0.0, 0.0, 0.0, 0.1])?;
    /// let classes = tensor_rand::Generator::new(7).categorical(weights, 2)?;
    /// assert_eq!(classes.as_slice()?, [1, 1, 2, 2]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// Fails if a row has a weight that is negative or not finite, or has none above zero. It also fails if the
    /// device has no kernel or is out of memory. The generator then stays as it was.
    pub fn categorical(
        &mut self,
        weights: impl AsView<Elem: Float>,
        count: usize,
    ) -> Result<Tensor<i64>> {
        let (weights, shape) = (weights.as_raw(), weights.as_raw().shape());
        let Some((&classes, rows)) = shape.split_last() else {
            bail!(Shape, "categorical: the weights have no axis of classes");
        };
        let (device, kernels) = (weights.device(), kernels(weights.device())?);
        let draw = |out: RawView<'_>| {
            if out.layout().is_empty() {
                return Ok(());
            } else if classes == 0 {
                bail!(Shape, "categorical: the weights {shape:?} have no class to draw");
            }
            let (seed, stream, block) = (self.seed(), self.stream(), self.next_block());
            let args = CategoricalArgs { seed, stream, block, weights, out };
            // SAFETY: the weights are borrowed floats on the kernels' device, and `out` is a new tensor there with a
            // row for each of theirs. Neither is empty.
            if let Some(row) = unsafe { kernels.categorical(&args, Work::of(device)) }? {
                bail!(
                    InvalidArgument,
                    "categorical: row {row} of the weights {shape:?} has one that is negative or not finite, or none above zero"
                );
            }
            self.skip_blocks(out.layout().len().div_ceil(2) as u64);
            Ok(())
        };
        // SAFETY: the kernel writes every element, unless it finds a bad row, and then the tensor is dropped.
        unsafe { Uninit::new(device, [rows, &[count]].concat())?.write_with(draw) }
    }
}
