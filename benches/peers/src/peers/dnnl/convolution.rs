//! oneDNN's convolution primitive, with its operands reordered to the formats that it chooses.

use std::ffi::{c_char, c_int};
use std::ptr::null;

use anyhow::{Result, bail};
use tensor_conv::Activation;

use super::*;
use crate::conv::Operands;
use crate::conv::layers::Layer;
use crate::race::Contestant;

const F32: c_int = 3;
const BIAS: c_int = 41;
const QUERY_SOURCE: c_int = 129;
const QUERY_DESTINATION: c_int = 133;

fn dims(values: impl IntoIterator<Item = usize>) -> Dims {
    let mut all = [0; 12];
    all.iter_mut().zip(values).for_each(|(to, value)| *to = value as i64);
    all
}

impl Dnnl {
    /// The layer as a contestant, with its result channels-last, or `None` if oneDNN has only its reference code. It chooses
    /// the format of the filters, and that of the images too unless they are to be `channels_last`.
    pub fn convolution(
        &self,
        layer: &Layer,
        operands: &Operands,
        channels_last: bool,
    ) -> Result<Option<(Contestant<'_>, Vec<f32>)>> {
        let [x, mut filters, y] = layer.shapes();
        if layer.groups > 1 {
            filters.splice(..1, [layer.groups, filters[0] / layer.groups]);
        }
        let plain = [
            self.tensor(&x, Some(true))?,
            self.tensor(&filters, Some(false))?,
            self.tensor(&y[1..2], Some(false))?,
            self.tensor(&y, Some(true))?,
        ];
        let format = channels_last.then_some(true);
        let wanted = [
            &self.tensor(&x, format)?,
            &self.tensor(&filters, None)?,
            &plain[2],
            &self.tensor(&y, format)?,
        ];
        let Some(plan) = self.plan(layer, wanted)? else { return Ok(None) };
        let (stream, mut blocks, mut result) =
            (self.stream()?, Vec::new(), vec![0.0f32; y.iter().product()]);
        // SAFETY: these are the signatures, and each memory object has the bytes that its descriptor asks for. oneDNN only
        // reads the operands, and the contestant owns all that its primitive uses.
        unsafe {
            let query: unsafe extern "C" fn(Handle, c_int, c_int, *mut *const c_char) -> Status =
                self.library.function("dnnl_primitive_desc_query")?;
            let mut name = null();
            check("a query", query(plan.0, QUERY_IMPLEMENTATION, 0, &mut name))?;
            if string(name).starts_with("ref") {
                return Ok(None);
            }
            let mut own = |query, index| {
                let (descriptor, bytes) = self.part(&plan, query, index)?;
                anyhow::Ok((descriptor, self.memory(descriptor, allocate_in(&mut blocks, bytes)?)?))
            };
            let parts = [
                own(QUERY_SOURCE, 0)?,
                own(QUERY_WEIGHTS, 0)?,
                own(QUERY_WEIGHTS, 1)?,
                own(QUERY_DESTINATION, 0)?,
                own(QUERY_SCRATCHPAD, 0)?,
            ];
            for ((given, from), (descriptor, to)) in
                [&operands.x, &operands.filters, &operands.bias].iter().zip(&plain).zip(&parts)
            {
                self.reorder(
                    &stream,
                    (from.0, &self.memory(from.0, given.as_ptr().cast_mut().cast())?),
                    (*descriptor, to),
                )?;
            }
            let roles = [SOURCE, WEIGHTS, BIAS, DESTINATION, SCRATCHPAD];
            let arguments: [Argument; 5] =
                std::array::from_fn(|i| Argument(roles[i], parts[i].1.0));
            let primitive =
                create!(self.library, "primitive", "primitive_create", plan.0 => Handle);
            self.run(&primitive, &stream, &arguments)?;
            self.reorder(
                &stream,
                (parts[3].0, &parts[3].1),
                (plain[3].0, &self.memory(plain[3].0, result.as_mut_ptr().cast())?),
            )?;
            let name = format!(
                "oneDNN {}{}",
                string(name),
                if channels_last { ", channels-last" } else { "" }
            );
            let contestant = Contestant::new(&name, move |calls| {
                let _owned = (&parts, &blocks);
                (0..calls).try_for_each(|_| self.run(&primitive, &stream, &arguments))
            });
            Ok(Some((contestant, result)))
        }
    }

    /// Describes f32s that are channels-last or else row-major, or with `None` in any format.
    fn tensor(&self, shape: &[usize], channels_last: Option<bool>) -> Result<Object> {
        let stride = |axis: usize| match (axis, channels_last) {
            (1, Some(true)) => 1,
            (2.., Some(true)) => shape[axis + 1..].iter().product::<usize>() * shape[1],
            _ => shape[axis + 1..].iter().product(),
        };
        self.descriptor(
            F32,
            shape.len(),
            &dims(shape.iter().copied()),
            channels_last.map(|_| dims((0..shape.len()).map(stride))).as_ref(),
        )
    }

    /// The primitive's descriptor, for these of the input, the filters, the bias and the result.
    fn plan(&self, layer: &Layer, [x, filters, bias, y]: [&Object; 4]) -> Result<Option<Object>> {
        const INFERENCE: c_int = 96;
        const AUTOMATIC: c_int = 3;
        const DECONVOLUTION: c_int = 10;
        let (library, options) = (self.library, self.options()?);
        let (strides, gaps, padding) =
            (dims([layer.stride; 3]), dims([]), dims([layer.padding(); 3]));
        // SAFETY: these are the signatures, and oneDNN copies the descriptors that it keeps.
        unsafe {
            if let Some(activation) = layer.activation {
                let (algorithm, most) = match activation {
                    Activation::Relu => (0x20, 0.0),
                    Activation::Relu6 => (0x2e, 6.0),
                    Activation::Gelu => (0x31, 0.0),
                    other => bail!("oneDNN: {other:?} has no number here"),
                };
                let after = create!(library, "post_ops", "post_ops_create",);
                let append: unsafe extern "C" fn(Handle, c_int, f32, f32) -> Status =
                    library.function("dnnl_post_ops_append_eltwise")?;
                let set: unsafe extern "C" fn(Handle, Handle) -> Status =
                    library.function("dnnl_primitive_attr_set_post_ops")?;
                check("adding an activation", append(after.0, algorithm, 0.0, most))?;
                check("setting the activation", set(options.0, after.0))?;
            }
            macro_rules! plan {
                ($name:literal, $algorithm:ident) => {
                    try_create!(
                        library, "primitive_desc", $name, self.engine.0 => Handle, INFERENCE => c_int, $algorithm => c_int,
                        x.0 => Handle, filters.0 => Handle, bias.0 => Handle, y.0 => Handle, &strides => *const Dims,
                        &gaps => *const Dims, &padding => *const Dims, &padding => *const Dims, options.0 => Handle
                    )
                };
            }
            Ok(match layer.transposed {
                true => plan!("deconvolution_forward_primitive_desc_create", DECONVOLUTION),
                false => plan!("convolution_forward_primitive_desc_create", AUTOMATIC),
            })
        }
    }
}
