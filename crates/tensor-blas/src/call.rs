//! One product with its types erased, and its checks, which are the same on every device.

use tensor_core::backend::{Layout, RawView};
use tensor_core::op::{Shape, Size, Typed};
use tensor_core::{DType, Device, Result, bail};

use crate::Activation;
use crate::backend::{BATCH_RANK, Operand, Problem};
use crate::format::Packing;

/// Every raw view here is of written elements that stay unchanged for `'a`.
pub(crate) struct Call<'a> {
    pub a: RawView<'a>,
    pub b: RawView<'a>,
    pub packing: Option<Packing>,
    pub options: &'a Options<'a>,
}

#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    pub scale: f64,
    pub bias: Option<RawView<'a>>,
    pub activation: Option<Activation>,
    pub residual: Option<RawView<'a>>,
    /// Set only for a destination that is written.
    pub accumulate: bool,
    pub tf32: bool,
    pub device: Option<&'a Device>,
}

impl Options<'_> {
    pub const NONE: Options<'static> = Options {
        scale: 1.0,
        bias: None,
        activation: None,
        residual: None,
        accumulate: false,
        tf32: false,
        device: None,
    };
}

/// The sizes of a product under NumPy's rules.
pub(crate) struct Shapes<S = usize> {
    sizes: [S; 3],
    batch: [S; BATCH_RANK],
    /// Whether the result has an axis for m and one for n: a 1-D operand gives it none.
    has: [bool; 2],
    pub result: Shape<S>,
}

impl<S: Size> Shapes<S> {
    /// The shape rule of a product, for eager calls and for graphs.
    #[inline]
    pub fn of<T: Typed<Size = S>>(a: T, b: T) -> Result<Shapes<S>> {
        let (left, right, a, b) = (a.dtype(), b.dtype(), a.shape(), b.shape());
        let widens = left == DType::F32 && matches!(right, DType::F16 | DType::Bf16);
        if !(left.is_float() && left == right || widens) {
            bail!(
                DType,
                "matmul: cannot multiply {left} {a:?} by {right} {b:?}: it takes one float type, \
                 or f32 by f16 or bf16"
            );
        }
        if a.is_empty() || b.is_empty() {
            bail!(Shape, "matmul: an operand has no axes: {a:?} x {b:?}");
        }
        let has = [a.len() > 1, b.len() > 1];
        let (mut batch, [m, k]) = split(a, [has[0], true], S::from(1));
        let (other, [inner, n]) = split(b, [true, has[1]], S::from(1));
        if k != inner {
            bail!(Shape, "matmul: inner sizes differ: {a:?} x {b:?}");
        }
        for (size, other) in batch.iter_mut().zip(other) {
            if size.is(1) {
                *size = other;
            } else if !other.is(1) && other != *size {
                bail!(Shape, "matmul: batch sizes do not broadcast: {a:?} x {b:?}");
            }
        }
        let batch_axes = &batch[BATCH_RANK - a.len().max(b.len()).saturating_sub(2)..];
        let (rows, columns) = (has[0].then_some(m), has[1].then_some(n));
        let result = Shape::join(&[batch_axes, rows.as_slice(), columns.as_slice()])?;
        Ok(Shapes { sizes: [m, k, n], batch, has, result })
    }
}

impl Shapes {
    pub fn result(&self) -> &[usize] {
        &self.result
    }
}

/// Splits `axes` into batch axes, with leading `absent`s, and the matrix axes that it `has`.
#[inline]
pub(crate) fn split<T: Copy>(
    mut axes: &[T],
    has: [bool; 2],
    absent: T,
) -> ([T; BATCH_RANK], [T; 2]) {
    let mut matrix = [absent; 2];
    for i in [1, 0] {
        if let (true, [rest @ .., last]) = (has[i], axes) {
            (axes, matrix[i]) = (rest, *last);
        }
    }
    let skipped = BATCH_RANK - axes.len();
    (std::array::from_fn(|i| i.checked_sub(skipped).map_or(absent, |i| axes[i])), matrix)
}

#[inline]
fn operand(view: RawView<'_>, has: [bool; 2]) -> Operand {
    let (sizes, _) = split(view.shape(), has, 1);
    let (strides, matrix) = split(view.strides(), has, 0);
    let batch_strides = std::array::from_fn(|i| if sizes[i] == 1 { 0 } else { strides[i] });
    Operand { ptr: view.ptr(), dtype: view.dtype(), strides: matrix, batch_strides }
}

impl<'a> Call<'a> {
    /// The device that a plan or an allocated result gets.
    pub fn device(&self) -> &'a Device {
        self.options.device.unwrap_or(self.a.device())
    }

    pub fn shapes(&self) -> Result<Shapes> {
        Shapes::of(self.a, self.b)
    }

    /// Checks everything against the destination `c` and the device that will run the product.
    pub fn problem<'d>(
        &self,
        shapes: &Shapes,
        c: RawView<'_>,
        device: &'d Device,
    ) -> Result<Option<Problem<'d>>> {
        let (options, result) = (self.options, shapes.result());
        if !c.shape().iter().eq(result) {
            let (a, b, c) = (self.a.shape(), self.b.shape(), c.shape());
            bail!(Shape, "matmul: {a:?} x {b:?} gives {result:?}, but the destination is {c:?}");
        }
        device.check_operand("matmul", "the left operand", self.a.device())?;
        device.check_operand("matmul", "the right operand", self.b.device())?;

        let addend = |view: Option<RawView<'_>>, what: &str, op: &str| {
            let Some(view) = view else { return Ok(None) };
            device.check_operand("matmul", what, view.device())?;
            let wide: Layout = view.layout().broadcast_to(op, result)?;
            Result::<_>::Ok(Some(operand(view.with_layout(&wide), shapes.has)))
        };
        let problem = Problem {
            device,
            sizes: shapes.sizes,
            batch: shapes.batch,
            a: operand(self.a, [shapes.has[0], true]),
            b: operand(self.b, [true, shapes.has[1]]),
            packing: Packing::number(self.packing),
            c: operand(c, shapes.has),
            scale: options.scale,
            bias: addend(options.bias, "the bias", "matmul's bias")?,
            activation: options.activation,
            residual: addend(options.residual, "the residual", "matmul's residual")?,
            accumulate: options.accumulate,
            tf32: options.tf32,
        };
        Ok((!result.contains(&0)).then_some(problem))
    }
}
