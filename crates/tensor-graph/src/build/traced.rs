//! A value together with its function, so that methods and operators can add nodes.

use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Not, RangeBounds, Sub};

use tensor_core::{Axis, AxisList, DType, NewShape, Result};
use tensor_ops::{Axes, Combine, Padding, Pairing};

use super::attention::Attention;
use super::elementwise::Operand;
use super::function::Function;
use crate::ir::{Dim, IntoShape, Value};

/// A [`Value`] that knows the [`Function`] it is used in, from [`Function::trace`]. Its methods and
/// operators add the nodes that the function's own methods add, and fail as those do, so an operator also
/// gives a `Result`.
///
/// ```
/// let mut module = tensor_graph::Module::new();
/// let f = module.function("layer")?;
/// let x = f.trace(f.placeholder::<f32>("x", [8, 2])?);
/// let (w, bias) = (f.placeholder::<f32>("w", [2, 3])?, f.placeholder::<f32>("bias", [3])?);
/// let y = (x.matmul(w)? + bias)?.relu()?;
/// f.output("y", y.softmax(-1)?)?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Traced<'f, 'm> {
    f: &'f Function<'m>,
    value: Value,
}

impl<'m> Function<'m> {
    /// `x` with methods and operators, which add their nodes to this function.
    pub fn trace(&self, x: Value) -> Traced<'_, 'm> {
        Traced { f: self, value: x }
    }
}

/// Methods that call the method of their name on the function. Each group has one list of arguments, and
/// an argument that is followed by `=> into` is converted on the way.
macro_rules! methods {
    ($($arguments:tt: $($op:ident)+;)+) => {
        $($(methods!(@one $op $arguments);)+)+
    };
    (@one $op:ident ($($argument:ident: $type:ty $(=> $convert:ident)?),*)) => {
        #[doc = concat!("Calls [`Function::", stringify!($op), "`] with this value as its first operand.")]
        ///
        /// # Errors
        /// Fails as that method does.
        pub fn $op(self, $($argument: $type),*) -> Result<Self> {
            Ok(self.f.trace(self.f.$op(self.value, $($argument$(.$convert())?),*)?))
        }
    };
}

#[allow(clippy::should_implement_trait, reason = "the operators are implemented too")]
impl Traced<'_, '_> {
    /// The plain handle, which borrows nothing. The function's methods, a context and a training take it.
    pub fn value(self) -> Value {
        self.value
    }

    /// The size of each axis.
    ///
    /// # Errors
    /// Fails if the value is from an unrelated module.
    pub fn shape(self) -> Result<Vec<Dim>> {
        self.f.shape(self.value)
    }

    /// The element type.
    ///
    /// # Errors
    /// Fails if the value is from an unrelated module.
    pub fn dtype(self) -> Result<DType> {
        self.f.dtype(self.value)
    }

    /// Calls [`Function::top_k`] on this value.
    ///
    /// # Errors
    /// Fails as that method does.
    pub fn top_k(self, axis: impl Axis, k: usize) -> Result<(Self, Self)> {
        let (values, indices) = self.f.top_k(self.value, axis, k)?;
        Ok((self.f.trace(values), self.f.trace(indices)))
    }

    /// Calls [`Function::split`] on this value.
    ///
    /// # Errors
    /// Fails as that method does.
    pub fn split(self, axis: impl Axis, sizes: &[impl Into<Dim> + Copy]) -> Result<Vec<Self>> {
        Ok(self
            .f
            .split(self.value, axis, sizes)?
            .into_iter()
            .map(|part| self.f.trace(part))
            .collect())
    }

    methods! {
        (): neg abs sign relu floor ceil round sqrt rsqrt exp log sin cos tanh erf sigmoid gelu gelu_tanh
            silu not log1p expm1 tan softplus hard_sigmoid hard_swish is_nan is_inf is_finite bitwise_not;
        (b: impl Into<Operand>): add sub mul div pow minimum maximum eq ne lt le gt ge and or
            floor_div remainder atan2 leaky_relu elu bitwise_and bitwise_or bitwise_xor shift_left shift_right;
        (low: impl Into<Operand>, high: impl Into<Operand>): clamp;
        (a: impl Into<Operand>, b: impl Into<Operand>): if_else;
        (dtype: DType): cast;

        (axes: impl Axes): sum product mean max min argmax argmin logsumexp any all;
        (axes: impl Axes, correction: usize): var std;
        (axes: impl Axes, order: f64): norm;
        (axis: impl Axis): softmax log_softmax cumsum cumprod sort argsort;
        (widths: &[[usize; 2]], padding: Padding): pad;
        (counts: &[usize]): tile;
        (axis: impl Axis, count: usize): repeat;
        (diagonal: isize): triu tril;
        (classes: usize, dtype: DType): one_hot;
        (weight: impl Into<Value> => into, epsilon: f64): rms_norm;
        (weight: impl Into<Value> => into, bias: impl Into<Value> => into, epsilon: f64): layer_norm;
        (axis: impl Axis, indices: impl Into<Value> => into): gather gather_elements;
        (axis: impl Axis, indices: impl Into<Value> => into, updates: impl Into<Value> => into, combine: Combine): scatter;
        (axis: impl Axis, indices: impl Into<Value> => into, updates: impl Into<Value> => into): scatter_add;
        (cos: impl Into<Value> => into, sin: impl Into<Value> => into, pairing: Pairing): rotary;
        (k: impl Into<Value> => into, v: impl Into<Value> => into, options: Attention): attention;
        (b: impl Into<Value> => into): matmul;
        (weight: impl Into<Value> => into, bias: impl Into<Option<Value>>): linear;

        (): t copy detach;
        (name: &str): name;
        (axis: impl Axis): flip squeeze unsqueeze;
        (axes: impl AxisList): permute;
        (shape: impl NewShape<Dim>): reshape;
        (shape: impl IntoShape): broadcast_to;
        (axis: impl Axis, index: impl Into<Dim>): select;
        (axis: impl Axis, start: impl Into<Dim>, end: impl Into<Dim>): slice;
        (axis: impl Axis, range: impl RangeBounds<usize>, step: isize): slice_step;
        (axis: impl Axis, start: impl Into<Dim>, part: impl Into<Value> => into): write_slice;
    }

    #[cfg(feature = "conv")]
    methods! {
        (filters: impl Into<Value> => into, bias: impl Into<Option<Value>>, options: tensor_conv::ConvOptions): conv conv_transpose;
        (pooling: tensor_conv::Pooling): max_pool max_pool_indices avg_pool;
        (size: impl IntoShape): adaptive_avg_pool adaptive_max_pool;
        (size: impl IntoShape, interpolation: tensor_conv::Interpolation): resize;
        (mean: Value, variance: Value, weight: Value, bias: Value, epsilon: f64): batch_norm;
        (running: [Value; 2], weight: Value, bias: Value, epsilon: f64, momentum: f64): batch_norm_training;
        (groups: usize, weight: Value, bias: Value, epsilon: f64): group_norm;
        (weight: Value, bias: Value, epsilon: f64): instance_norm;
    }

    #[cfg(feature = "train")]
    methods! {
        (probability: f64): dropout;
        (labels: impl Into<Value> => into): cross_entropy;
        (b: impl Into<Value> => into): mean_squared_error;
    }
}

/// Each operator with a traced value on its left, and with one on the right of a plain value or a number.
/// There is one float type and one integer type on the left, so that a literal there needs no suffix.
macro_rules! operators {
    ($($operator:ident $op:ident),+) => {$(
        impl<B: Into<Operand>> $operator<B> for Traced<'_, '_> {
            type Output = Result<Self>;

            fn $op(self, b: B) -> Result<Self> {
                Traced::$op(self, b)
            }
        }

        operators!($operator $op: Value, f64, i64);
    )+};
    ($operator:ident $op:ident: $($left:ty),+) => {$(
        impl<'f, 'm> $operator<Traced<'f, 'm>> for $left {
            type Output = Result<Traced<'f, 'm>>;

            fn $op(self, b: Traced<'f, 'm>) -> Self::Output {
                Ok(b.f.trace(b.f.$op(self, b)?))
            }
        }
    )+};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Traced<'_, '_> {
    type Output = Result<Self>;

    fn neg(self) -> Result<Self> {
        Traced::neg(self)
    }
}

impl Not for Traced<'_, '_> {
    type Output = Result<Self>;

    fn not(self) -> Result<Self> {
        Traced::not(self)
    }
}

impl From<Traced<'_, '_>> for Value {
    fn from(x: Traced<'_, '_>) -> Value {
        x.value
    }
}

/// A traced value can be the optional bias of [`Function::linear`].
impl From<Traced<'_, '_>> for Option<Value> {
    fn from(x: Traced<'_, '_>) -> Option<Value> {
        Some(x.value)
    }
}

impl From<Traced<'_, '_>> for Operand {
    fn from(x: Traced<'_, '_>) -> Operand {
        x.value.into()
    }
}

impl fmt::Debug for Traced<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
