//! Convolution, pooling and resizing.

use tensor_conv::__private::conv::Layer;
use tensor_conv::__private::filter_gradient::FilterGradient;
use tensor_conv::__private::pool::{Pool, Sampling};
use tensor_conv::backend::Combination::{self, Argmax, Max, Sum};
use tensor_conv::{ConvOptions, Interpolation, Pooling};
use tensor_core::{Result, bail};

use super::backprop::Backprop;
use super::function::Function;
use super::gradient::{Gradient, each};
use crate::ir::{Conv, Dim, IntoShape, Resample, Value};

/// Methods that add a pool: each one's arguments, its sampling, its combination, and the spatial size that it is given.
macro_rules! pools {
    ($($name:ident($($argument:ident: $type:ty),+): $sampling:expr, $combination:ident, $size:expr;)+) => {$(
        #[doc = concat!("Adds [`tensor_conv::", stringify!($name), "`].")]
        ///
        /// # Errors
        /// Fails as that does.
        pub fn $name(&self, x: Value, $($argument: $type),+) -> Result<Value> {
            self.resample($sampling, $combination, x, $size)
        }
    )+};
}

impl Function<'_> {
    /// [`tensor_conv::conv`], plus a `bias` of `[outputs]`. The batch and the spatial sizes may be symbolic. A program
    /// packs constant filters, folds a following batch norm into them, and does a following residual and activation in the
    /// same pass.
    ///
    /// # Errors
    /// Fails as that function does, or if the bias has another shape.
    pub fn conv(
        &self,
        x: Value,
        filters: Value,
        bias: impl Into<Option<Value>>,
        options: ConvOptions,
    ) -> Result<Value> {
        self.convolve(false, [x, filters], bias.into(), options)
    }

    /// As [`Function::conv`], for [`tensor_conv::conv_transpose`].
    ///
    /// # Errors
    /// Fails as that function does, or if the bias has another shape.
    pub fn conv_transpose(
        &self,
        x: Value,
        filters: Value,
        bias: impl Into<Option<Value>>,
        options: ConvOptions,
    ) -> Result<Value> {
        self.convolve(true, [x, filters], bias.into(), options)
    }

    fn convolve(
        &self,
        transposed: bool,
        operands: [Value; 2],
        bias: Option<Value>,
        options: ConvOptions,
    ) -> Result<Value> {
        self.composite(
            Layer::name(transposed),
            &Vec::from_iter(operands.into_iter().chain(bias)),
            &|| {
                let layer = Layer::new(options, transposed, &self.shape(operands[1])?)?;
                let y = self.apply_one(Conv::new(layer, None), &operands)?;
                let (Some(bias), shape) = (bias, self.shape(y)?) else { return Ok(y) };
                if let given = self.shape(bias)?
                    && given != shape[1..2]
                {
                    bail!(
                        Shape,
                        "the bias is {given:?}, and the result {shape:?} needs [{}]",
                        shape[1]
                    );
                }
                self.add(y, self.along_channels(bias, shape.len())?)
            },
        )
    }

    /// A vector, in the shape in which it broadcasts along the channels of images of this rank.
    pub(super) fn along_channels(&self, vector: Value, rank: usize) -> Result<Value> {
        self.reshape(vector, [self.shape(vector)?, vec![Dim::ONE; rank - 2]].concat())
    }

    pools! {
        max_pool(pooling: Pooling): Sampling::Window(pooling), Max, Vec::new();
        max_pool_indices(pooling: Pooling): Sampling::Window(pooling), Argmax, Vec::new();
        avg_pool(pooling: Pooling): Sampling::Window(pooling), Sum, Vec::new();
        adaptive_avg_pool(size: impl IntoShape): Sampling::Adaptive, Sum, size.into_shape();
        adaptive_max_pool(size: impl IntoShape): Sampling::Adaptive, Max, size.into_shape();
        resize(size: impl IntoShape, interpolation: Interpolation): Sampling::Resize(interpolation), Sum, size.into_shape();
    }

    fn resample(
        &self,
        sampling: Sampling,
        combination: Combination,
        x: Value,
        size: Vec<Dim>,
    ) -> Result<Value> {
        self.apply_one(Resample { pool: Pool::new(sampling, combination), size }, &[x])
    }

    fn spatial_size(&self, x: Value) -> Result<Vec<Dim>> {
        Ok(self.shape(x)?.split_off(2))
    }

    /// The layer's result for `x`, at the spatial size of `like`.
    fn convolve_like(&self, layer: Layer, operands: [Value; 2], like: Value) -> Result<Value> {
        self.apply_one(Conv::new(layer, Some(self.spatial_size(like)?)), &operands)
    }
}

impl Gradient for Conv {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, x, filters, g) = (node.f, node.inputs[0], node.inputs[1], node.gradient());
        Ok(each([
            f.convolve_like(self.layer.reversed(), [g, filters], x)?,
            f.apply_one(FilterGradient(self.layer), &[x, g])?,
        ]))
    }
}

impl Gradient for FilterGradient {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, x, y, g) = (node.f, node.inputs[0], node.inputs[1], node.gradient());
        Ok(each([
            f.convolve_like(self.0.reversed(), [y, g], x)?,
            f.convolve_like(self.0, [x, g], y)?,
        ]))
    }
}

/// The gradient of a maximum goes to the first of equal elements, as in PyTorch.
impl Gradient for Resample {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, x, g, mut pool) = (node.f, node.inputs[0], node.gradient(), self.pool);
        let operands = match (pool.combination, pool.backward) {
            (Sum, _) => vec![g],
            (Argmax, _) => return Ok(Vec::new()),
            (Max, false) => {
                let mut indices = self.clone();
                indices.pool.combination = Argmax;
                vec![g, f.apply_one(indices, &[x])?]
            }
            (Max, true) => {
                let flat = |x: Value| {
                    let shape = f.shape(x)?;
                    f.reshape(x, [shape[0], shape[1], Dim::product(&shape[2..])])
                };
                let taken =
                    f.reshape(f.gather_elements(flat(g)?, 2, flat(node.inputs[1])?)?, f.shape(x)?)?;
                return Ok(each([f.if_else(f.lt(node.inputs[1], 0)?, 0.0, taken)?]));
            }
        };
        pool.backward = !pool.backward;
        Ok(each([f.apply_one(Resample { pool, size: f.spatial_size(x)? }, &operands)?]))
    }
}
