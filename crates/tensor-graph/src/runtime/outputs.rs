//! Reading the results of a run.

use std::fmt;

use tensor_core::{AnyTensor, Device, Element, Result, View, bail, with_element};

use super::context::Context;
use crate::compile::Place;
use crate::ir::{position, readable};

/// The results of a run. They lie in the context's arena until it is next used.
#[derive(Clone, Copy)]
pub struct Outputs<'a> {
    pub(crate) context: &'a Context,
    pub(crate) function: usize,
}

impl<'a> Outputs<'a> {
    /// The packed elements of an output, on the program's device.
    ///
    /// # Errors
    /// Fails if the function has no output of this name, or if its elements are not `T`.
    pub fn get<T: Element>(&self, name: &str) -> Result<View<'a, T>> {
        let (context, program) = (self.context, &*self.context.program.0);
        let place = self.place(name)?;
        if place.dtype != T::DTYPE {
            bail!(DType, "the output {name:?} holds {}, not {}", place.dtype, T::DTYPE);
        }
        // SAFETY: the run wrote it and ended by borrowing it, and the context is not used while this lives.
        unsafe { readable(context.frames[self.function].view(place, program, &context.addresses)) }
    }

    /// A copy on `device` of an output of any element type.
    ///
    /// # Errors
    /// Fails if the function has no output of this name, or if the device is out of memory.
    pub fn to_any(&self, name: &str, device: &Device) -> Result<AnyTensor> {
        with_element!(self.place(name)?.dtype, T => Ok(self.get::<T>(name)?.to_device(device)?.into()))
    }

    fn place(&self, name: &str) -> Result<Place> {
        let outputs = &self.context.program.0.code.functions[self.function].outputs;
        Ok(outputs[position(outputs.iter().map(|(name, _)| &**name), "output", name)?].1)
    }
}

impl fmt::Debug for Outputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outputs = &self.context.program.0.code.functions[self.function].outputs;
        f.debug_list().entries(outputs.iter().map(|(name, _)| name)).finish()
    }
}
