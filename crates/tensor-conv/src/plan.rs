//! A convolution that is checked once, and knows its scratch.

use tensor_core::backend::{Layout, RawView};
use tensor_core::op::Shape;
use tensor_core::{DType, Device, Result, bail};

use crate::checked::Checked;
use crate::ops::conv::{Epilogue, Layer};

/// A convolution for inputs of up to one size, with any strides. It never changes and holds no memory, so threads share
/// it, and each brings its own scratch. A run allocates nothing.
///
/// ```
/// use tensor_conv::{Conv, ConvOptions};
/// use tensor_core::{Device, Scratch, Tensor};
///
/// let cpu = Device::cpu();
/// let (largest, w) = (Tensor::from_slice(&cpu, [1, 1, 4], &[1.0f32; 4])?, Tensor::from_slice(&cpu, [1, 1, 2], &[1.0f32, 2.0])?);
/// let plan = Conv::new(&largest, &w, ConvOptions::new()).plan()?;
/// let mut scratch = Scratch::new(&cpu, plan.scratch_bytes())?;
/// let y = plan.bind(largest.view().slice(2, ..3)?, &w).scratch(&mut scratch).run()?;
/// assert_eq!(y.to_vec()?, [3.0, 3.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) layer: Layer,
    pub(crate) epilogue: Epilogue,
    dtype: DType,
    largest: Shape<usize>,
    result: Layout,
    device: Device,
    scratch_bytes: usize,
}

impl Plan {
    pub(crate) fn new(checked: &Checked<'_>, device: &Device) -> Result<Plan> {
        let (x, result) = (checked.call.inputs()[0], Layout::contiguous(&checked.result)?);
        let nowhere = RawView::new(std::ptr::null_mut(), x.dtype(), &result, device);
        Ok(Plan {
            layer: checked.layer,
            epilogue: checked.epilogue,
            dtype: x.dtype(),
            largest: Shape::join(&[x.shape()])?,
            result,
            device: device.clone(),
            scratch_bytes: checked.call.work_bytes(&[nowhere])?,
        })
    }

    /// The size of the [`Scratch`](tensor_core::Scratch) that any run needs, for all the device's threads together.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// The shape of the result for the largest input.
    pub fn shape(&self) -> &[usize] {
        self.result.shape()
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Fails unless the convolution is one that was planned.
    pub(crate) fn check(&self, checked: &Checked<'_>, device: &Device) -> Result<()> {
        let (name, x, Plan { dtype, largest, .. }) = (checked.name, checked.call.inputs()[0], self);
        if checked.layer != self.layer {
            let (planned, given) = (self.layer.filters(), checked.layer.filters());
            bail!(Shape, "{name}: the plan's filters are {planned:?}, and these are {given:?}");
        }
        if x.dtype() != *dtype {
            bail!(DType, "{name}: the plan is for {dtype}, and x holds {}", x.dtype());
        }
        if x.shape().iter().zip(largest.iter()).any(|(size, most)| size > most) {
            bail!(Shape, "{name}: the plan is for up to {largest:?}, and x is {:?}", x.shape());
        }
        if checked.epilogue != self.epilogue {
            let (planned, given) = (self.epilogue, checked.epilogue);
            bail!(
                InvalidArgument,
                "{name}: the plan has {planned:?}, and this call {given:?}: pass addends through `Plan::bind`"
            );
        }
        if device != &self.device {
            bail!(
                WrongDevice,
                "{name}: the plan is for {}, not for another device, {device}",
                self.device
            );
        }
        Ok(())
    }
}
