//! Running one node, by the kernel of its eager op.

use tensor_blas::raw::{Product, Varying};
use tensor_core::__private::Scalar;
use tensor_core::backend::{RawView, Work};
use tensor_core::{DType, Device, Element, Result, UninitView, View, with_element};
use tensor_ops::__private::Op;
use tensor_ops::backend::Formula;

use crate::custom::Call;
use crate::dim::Sizes;
use crate::geometry::Located;
use crate::node::{Epilogue, Kind, Node, Slice};

#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    pub inputs: &'a [RawView<'a>],
    /// On the device that runs the node.
    pub outputs: &'a [RawView<'a>],
    /// The arrangement of the second input, if it is packed weights.
    pub packing: Option<usize>,
}

/// The elements at `place` in the memory that starts at `base`.
#[inline]
pub(crate) fn view<'a>(
    base: *mut u8,
    dtype: DType,
    place: &'a Located,
    device: &'a Device,
) -> RawView<'a> {
    RawView::new(base.wrapping_offset(place.1 * dtype.size() as isize), dtype, &place.0, device)
}

/// # Safety
/// The elements are written `T`s, which nothing changes for `'a`.
pub(crate) unsafe fn readable<'a, T: Element>(raw: RawView<'a>) -> Result<View<'a, T>> {
    // SAFETY: the caller's promise.
    unsafe { View::from_raw_parts(raw.device(), raw.ptr().cast(), raw.shape(), raw.strides()) }
}

/// # Safety
/// The elements are distinct `T`s, which nothing else uses for `'a`.
pub(crate) unsafe fn writable<'a, T: Element>(raw: RawView<'a>) -> UninitView<'a, T> {
    // SAFETY: the caller's promise.
    unsafe { UninitView::new(raw.ptr().cast(), *raw.layout(), raw.device()) }
}

fn product<'a>(epilogue: &Epilogue, operands: Operands<'a>) -> Product<'a> {
    let Operands { inputs, packing, .. } = operands;
    Product {
        packing,
        scale: epilogue.scale,
        bias: epilogue.bias.then(|| inputs[2]),
        activation: epilogue.activation,
        residual: epilogue.residual.then(|| inputs[inputs.len() - 1]),
        ..Product::new(inputs[0], inputs[1])
    }
}

/// Calls `then` with the node's op, if it is one of `tensor-ops`.
#[inline]
fn with_op<R>(
    node: &Node,
    inputs: &[RawView<'_>],
    then: impl FnOnce(Op<'_>) -> Result<R>,
) -> Option<Result<R>> {
    Some(match &node.kind {
        Kind::Op(op) => then(*op),
        Kind::Fused(formula) => then(Op::Map(formula)),
        Kind::Pointwise(function) => {
            let dtypes = [0, 1, 2].map(|i| inputs.get(i).map_or(DType::Bool, |x| x.dtype()));
            Formula::of(*function, &dtypes[..inputs.len()])
                .and_then(|formula| then(Op::Map(&formula)))
        }
        _ => return None,
    })
}

/// The work memory that is enough for these operands, which have their largest sizes, and for all
/// others that `varying` allows. That list has an entry for each input and then each output, or is
/// empty if nothing varies.
pub(crate) fn work_bytes(
    node: &Node,
    operands: Operands<'_>,
    varying: &[Varying],
) -> Result<usize> {
    let Operands { inputs, outputs, .. } = operands;
    with_op(node, inputs, |op| op.work_bytes(inputs, outputs)).unwrap_or_else(|| match &node.kind {
        Kind::Matmul(epilogue) => product(epilogue, operands).scratch_bound(outputs[0], varying),
        Kind::Custom(custom) => {
            let shapes = Vec::from_iter(inputs.iter().map(|input| input.shape()));
            Ok(custom.0.scratch_bytes(outputs[0].device(), &shapes))
        }
        _ => Ok(0),
    })
}

/// Writes every element of the outputs.
///
/// # Safety
/// The operands have the node's types, at these `sizes`, and every slice of it is in bounds. The
/// inputs are written. The outputs are exclusive, and apart from the inputs unless the pass that
/// works in place allows it.
pub(crate) unsafe fn run(
    node: &Node,
    operands: Operands<'_>,
    work: Work<'_>,
    sizes: &Sizes,
) -> Result<()> {
    let Operands { inputs, outputs, .. } = operands;
    let out = outputs[0];
    // SAFETY: the caller's promise.
    unsafe {
        let checked = |op: Op<'_>| {
            op.check(inputs, outputs, work).and_then(|()| op.run(inputs, outputs, work))
        };
        with_op(node, inputs, checked).unwrap_or_else(|| match &node.kind {
            Kind::Matmul(epilogue) => product(epilogue, operands).run(out, work),
            Kind::Copy => copy(inputs[0], out),
            Kind::WriteSlice(slice) => write_slice(*slice, inputs, out, sizes),
            Kind::Literal(value) => fill(out, *value),
            Kind::Size(size) => fill(out, Scalar::Int(sizes.of(size))),
            Kind::Positions(first) => {
                let first = sizes.of(first);
                let end = first.saturating_add(out.layout().len() as i64);
                tensor_fill::arange_into(first, end, 1, writable::<i64>(out)).map(drop)
            }
            Kind::Custom(custom) => Call::run(&*custom.0, inputs, out, work),
            other => unreachable!("{other:?} is not a step"),
        })
    }
}

/// # Safety
/// `out` is exclusive.
unsafe fn fill(out: RawView<'_>, value: Scalar) -> Result<()> {
    // SAFETY: the caller's promise, and `T` is the type of its elements.
    with_element!(out.dtype(), T => tensor_fill::fill(unsafe { writable(out) }, T::from_scalar(value)).map(drop))
}

/// # Safety
/// They have one type and shape. `from` is written, and `to` is exclusive and apart from it.
unsafe fn copy(from: RawView<'_>, to: RawView<'_>) -> Result<()> {
    // SAFETY: the caller's promise.
    with_element!(to.dtype(), T => unsafe { readable::<T>(from)?.copy_into(writable(to)).map(drop) })
}

/// # Safety
/// As for [`run`].
unsafe fn write_slice(
    slice: Slice,
    inputs: &[RawView<'_>],
    out: RawView<'_>,
    sizes: &Sizes,
) -> Result<()> {
    let (Slice { axis, first, step }, whole, part) = (slice, inputs[0], inputs[1]);
    let mut strides = [0; tensor_core::MAX_RANK];
    let strides = &mut strides[..out.shape().len()];
    strides.copy_from_slice(out.strides());
    strides[axis] *= step as isize;
    let offset = sizes.of(&first) as isize * out.strides()[axis];
    let place = (tensor_core::backend::Layout::strided(part.shape(), strides)?, offset);
    // SAFETY: the caller's promise. An input that starts where the output does is the output.
    unsafe {
        if whole.ptr() != out.ptr() {
            copy(whole, out)?;
        }
        copy(part, view(out.ptr(), out.dtype(), &place, out.device()))
    }
}
