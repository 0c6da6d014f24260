//! The ops as methods of tensors and views.

use tensor_blas::Weights;
use tensor_core::{
    AsView, Axis, Bitwise, Element, Float, IndexElement, Integer, Numeric, Operand, Result, Tensor,
};

use crate::axes::Axes;
use crate::backend::Combine;
use crate::ops::pad::Padding;
use crate::ops::{
    elementwise, gather, norm, pad, reduce, repeat, scan, scatter, select, softmax, sort,
    statistics, top_k, triangle,
};

/// Methods that call the function of their name in `$module`. Each group has one signature: the bound on
/// the elements `T`, the arguments after `self`, and the result.
macro_rules! methods {
    ($($module:ident for $bound:ident, $arguments:tt -> $result:ty: $($op:ident)+;)+) => {
        $($(methods!(@one $module $op $bound $arguments $result);)+)+
    };
    (@one $module:ident $op:ident $bound:ident ($($argument:ident: $type:ty),*) $result:ty) => {
        #[doc = concat!("Calls [`", stringify!($op), "`](", stringify!($module), "::", stringify!($op), "()) with `self` as its first operand.")]
        ///
        /// # Errors
        /// Fails as that function does.
        fn $op(&self, $($argument: $type),*) -> Result<$result>
        where
            T: $bound,
        {
            $module::$op(self, $($argument),*)
        }
    };
}

/// The ops as methods of a tensor or a view. Each method allocates its result, as the function of its name
/// does.
///
/// ```
/// use tensor_core::View;
/// use tensor_ops::{Keep, TensorOps};
///
/// let x = View::from_slice([2, 2], &[-1.0f32, 3.0, 2.0, 6.0])?;
/// assert_eq!(x.relu()?.sum(-1)?.as_slice()?, [3.0, 8.0]);
/// assert_eq!(x.sub(x.mean(Keep(-1))?)?.as_slice()?, [-2.0, 2.0, -2.0, 2.0]);
/// assert_eq!(x.gt(0.0)?.sum(..)?.get([])?, 3);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// [`eq`](elementwise::eq) and [`ne`](elementwise::ne) are only functions, since `a.eq(&b)` is the method of
/// `PartialEq` that compares whole tensors.
pub trait TensorOps<T: Element>: AsView<Elem = T> + Sized {
    methods! {
        elementwise for Numeric, () -> Tensor<T>: neg abs sign relu;
        elementwise for Float, () -> Tensor<T>:
            floor ceil round sqrt rsqrt exp log sin cos tanh erf sigmoid gelu gelu_tanh silu
            log1p expm1 tan softplus hard_sigmoid hard_swish;
        elementwise for Float, () -> Tensor<bool>: is_nan is_inf is_finite;
        elementwise for Bitwise, () -> Tensor<T>: bitwise_not;
        elementwise for Numeric, (b: impl Operand<T>) -> Tensor<T>: add sub mul div minimum maximum;
        elementwise for Float, (b: impl Operand<T>) -> Tensor<T>: pow atan2 leaky_relu elu;
        elementwise for Numeric, (b: impl Operand<T>) -> Tensor<T>: floor_div remainder;
        elementwise for Bitwise, (b: impl Operand<T>) -> Tensor<T>: bitwise_and bitwise_or bitwise_xor;
        elementwise for Integer, (b: impl Operand<T>) -> Tensor<T>: shift_left shift_right;
        elementwise for Element, (b: impl Operand<T>) -> Tensor<bool>: lt le gt ge;
        elementwise for Numeric, (low: impl Operand<T>, high: impl Operand<T>) -> Tensor<T>: clamp;

        reduce for Element, (axes: impl Axes) -> Tensor<T::Total>: sum product;
        reduce for Float, (axes: impl Axes) -> Tensor<T>: mean;
        reduce for Element, (axes: impl Axes) -> Tensor<T>: max min;
        reduce for Element, (axes: impl Axes) -> Tensor<i64>: argmax argmin;
        statistics for Float, (axes: impl Axes, correction: usize) -> Tensor<T>: var std;
        statistics for Float, (axes: impl Axes, order: f64) -> Tensor<T>: norm;
        statistics for Float, (axes: impl Axes) -> Tensor<T>: logsumexp;
        statistics for Element, (axes: impl Axes) -> Tensor<bool>: any all;

        pad for Element, (widths: &[[usize; 2]], padding: Padding) -> Tensor<T>: pad;
        repeat for Element, (counts: &[usize]) -> Tensor<T>: tile;
        repeat for Element, (axis: impl Axis, count: usize) -> Tensor<T>: repeat;
        triangle for Element, (diagonal: isize) -> Tensor<T>: triu tril;
        select for Element, () -> Tensor<i64>: nonzero;
        select for Element, (mask: impl AsView<Elem = bool>) -> Tensor<T>: masked_select;

        sort for Element, (axis: impl Axis) -> Tensor<T>: sort;
        sort for Element, (axis: impl Axis) -> Tensor<i64>: argsort;
        softmax for Float, (axis: impl Axis) -> Tensor<T>: softmax log_softmax;
        scan for Element, (axis: impl Axis) -> Tensor<T::Total>: cumsum cumprod;
        top_k for Element, (axis: impl Axis, k: usize) -> (Tensor<T>, Tensor<i64>): top_k;
        norm for Float, (weight: impl AsView<Elem = T>, epsilon: f64) -> Tensor<T>: rms_norm;
        norm for Float, (weight: impl AsView<Elem = T>, bias: impl AsView<Elem = T>, epsilon: f64)
            -> Tensor<T>: layer_norm;
        gather for Element, (axis: impl Axis, indices: impl AsView<Elem: IndexElement>)
            -> Tensor<T>: gather gather_elements;
        scatter for Element,
            (axis: impl Axis, indices: impl AsView<Elem: IndexElement>, updates: impl AsView<Elem = T>, combine: Combine)
            -> Tensor<T>: scatter;
        scatter for Numeric,
            (axis: impl Axis, indices: impl AsView<Elem: IndexElement>, updates: impl AsView<Elem = T>)
            -> Tensor<T>: scatter_add;
        tensor_blas for Float, (b: impl Weights) -> Tensor<T>: matmul;
    }

    /// Calls [`not`](elementwise::not) on `self`.
    ///
    /// # Errors
    /// Fails as that function does.
    fn not(&self) -> Result<Tensor<bool>>
    where
        for<'a> &'a Self: AsView<Elem = bool>,
    {
        elementwise::not(self)
    }

    /// Calls [`and`](elementwise::and) with `self` as its first operand.
    ///
    /// # Errors
    /// Fails as that function does.
    fn and(&self, b: impl Operand<bool>) -> Result<Tensor<bool>>
    where
        for<'a> &'a Self: AsView<Elem = bool>,
    {
        elementwise::and(self, b)
    }

    /// Calls [`or`](elementwise::or) with `self` as its first operand.
    ///
    /// # Errors
    /// Fails as that function does.
    fn or(&self, b: impl Operand<bool>) -> Result<Tensor<bool>>
    where
        for<'a> &'a Self: AsView<Elem = bool>,
    {
        elementwise::or(self, b)
    }
}

impl<A: AsView> TensorOps<A::Elem> for A {}
