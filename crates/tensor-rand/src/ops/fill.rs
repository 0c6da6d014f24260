//! Filling a destination on any device from a built-in distribution.

use tensor_core::backend::{Layout, RawView};
use tensor_core::{Destination, Device, Element, Result, Tensor, Uninit};

use crate::backend::{RandomArgs, Recipe, kernels};
use crate::{Distribution, Generator};

impl Generator {
    /// Draws every element of `to`, on its device, and moves past the words that they used.
    ///
    /// # Errors
    /// Fails if the distribution does not suit the type or shape, or the device has no kernel. A
    /// refused call changes neither `to` nor the generator.
    pub fn fill<D: Destination>(
        &mut self,
        to: D,
        distribution: impl Distribution<D::Elem>,
    ) -> Result<D::Output> {
        let target = to.target();
        let recipe = distribution.recipe(target.dtype(), target.shape())?;
        kernels(target.device())?;
        // SAFETY: a destination is exclusive, the recipe is for its type, and the kernel writes all of it.
        unsafe { to.write_with(|out| self.draw(recipe, out)) }
    }

    /// A new tensor on `device`, drawn as [`Generator::fill`] does.
    ///
    /// # Errors
    /// Fails as [`Generator::fill`] does, or if the tensor cannot be allocated.
    pub fn tensor<T: Element>(
        &mut self,
        device: &Device,
        shape: impl AsRef<[usize]>,
        distribution: impl Distribution<T>,
    ) -> Result<Tensor<T>> {
        // Wrong parameters are reported before memory is asked for.
        distribution.recipe(T::DTYPE, Layout::contiguous(shape.as_ref())?.shape())?;
        self.fill(Uninit::new(device, shape)?, distribution)
    }

    /// # Safety
    /// `out` is a destination's, and the recipe is for its type.
    unsafe fn draw(&mut self, recipe: Recipe, out: RawView<'_>) -> Result<()> {
        let words = out.layout().len() as u64 * recipe.words(out.dtype()) as u64;
        if words > 0 {
            let (seed, stream, block) = (self.seed(), self.stream(), self.next_block());
            // SAFETY: `out` is exclusive and not empty, the recipe is for its type, and these are the kernels of
            // its own device.
            unsafe {
                kernels(out.device())?.random(&RandomArgs { seed, stream, block, recipe, out })
            }?;
            self.skip_blocks(words.div_ceil(4));
        }
        Ok(())
    }
}
