//! The type of an op's result, from the eager op's own check.
//!
//! Those checks compare sizes, so each symbolic size stands in as a number that no other size of the
//! operands has. Every run makes the same checks again with the real sizes.

use tensor_blas::raw::Product;
use tensor_core::backend::{Layout, RawView};
use tensor_core::{DType, Device, Result};
use tensor_ops::__private::Op;
use tensor_ops::backend::Formula;

use crate::node::Kind;
use crate::{Dim, Type};

/// For a pointwise function, an op or a product.
pub(crate) fn result(kind: &Kind, inputs: &[&Type]) -> Result<Type> {
    let sizes = || inputs.iter().flat_map(|ty| ty.shape.iter().copied());
    let mut stand_ins: Vec<(Dim, usize)> = Vec::new();
    for size in sizes().filter(|size| size.fixed().is_none()) {
        if !stand_ins.iter().any(|&(known, _)| known == size) {
            let taken = |n: &usize| {
                stand_ins.iter().any(|x| x.1 == *n) || sizes().any(|x| x.fixed() == Some(*n))
            };
            let number = (size.bound().max(2)..).find(|n| !taken(n)).unwrap_or(usize::MAX);
            stand_ins.push((size, number));
        }
    }
    let number = |size: &Dim| stand_ins.iter().find(|x| x.0 == *size).map_or(size.bound(), |x| x.1);
    let layout = |ty: &&Type| Layout::contiguous(&Vec::from_iter(ty.shape.iter().map(number)));
    let (layouts, host) = (inputs.iter().map(layout).collect::<Result<Vec<_>>>()?, Device::cpu());
    let view =
        |(ty, layout): (&&Type, _)| RawView::new(std::ptr::null_mut(), ty.dtype, layout, &host);
    let (dtype, layout) = check(kind, &Vec::from_iter(inputs.iter().zip(&layouts).map(view)))
        .map_err(|error| {
            let notes = Vec::from_iter(
                stand_ins.iter().map(|(size, number)| format!("{number} stands for {size}")),
            );
            if notes.is_empty() {
                error
            } else {
                error.reworded(format!("{error}, where {}", notes.join(" and ")))
            }
        })?;
    let size = |&n: &usize| stand_ins.iter().find(|x| x.1 == n).map_or(Dim::from(n), |x| x.0);
    let mut shape = Vec::from_iter(layout.shape().iter().map(size));
    if let Kind::Op(Op::Concat { axis }) = *kind {
        shape[axis] = inputs.iter().fold(Dim::ZERO, |total, ty| total + ty.shape[axis]);
    }
    Ok(Type { dtype, shape })
}

fn check(kind: &Kind, inputs: &[RawView<'_>]) -> Result<(DType, Layout)> {
    match kind {
        Kind::Pointwise(function) => {
            let dtypes = Vec::from_iter(inputs.iter().map(|x| x.dtype()));
            Op::Map(&Formula::of(*function, &dtypes)?).result(inputs)
        }
        Kind::Op(op) => op.result(inputs),
        _ => Ok((inputs[0].dtype(), Product::new(inputs[0], inputs[1]).result()?)),
    }
}
