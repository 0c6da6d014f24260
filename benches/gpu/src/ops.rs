//! The table of ops: each as a user calls it, in Rust and in PyTorch. Both sides allocate their result.

use serde::Serialize;
use tensor_conv::{ConvOptions, Interpolation, Pooling, conv, conv_transpose, max_pool, resize};
use tensor_core::{Device, Element, Float, Operand, Result, Tensor, f16};
use tensor_ops::{
    Attention, Combine, Eval, Padding, Pairing, TensorOps, cast, concat, einsum, if_else, one_hot,
    rotary, stack, sum,
};
use tensor_rand::{Generator, Normal, UniformInt};

/// What both sides need to know of an op.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Description {
    pub name: String,
    /// The shapes of `a`, `b` and `c`, which hold normal numbers. Those left out have one element.
    pub shapes: Vec<Vec<usize>>,
    /// The length of `i`, which holds indices into the first axis of `a`.
    pub indices: usize,
    /// A Python expression in those operands and `m`, with `F` for `torch.nn.functional`.
    pub torch: &'static str,
}

/// The operands, which are the same on any device.
pub struct Operands<T: Float> {
    a: Tensor<T>,
    b: Tensor<T>,
    c: Tensor<T>,
    i: Tensor<i64>,
    /// Whether `a` is positive.
    m: Tensor<bool>,
}

impl<T: Float + Operand<T>> Operands<T> {
    pub fn new(device: &Device, op: &Description) -> Result<Self> {
        let mut generator = Generator::new(0);
        let mut draw = |n: usize| {
            let shape = op.shapes.get(n).map_or(&[1][..], Vec::as_slice);
            generator.tensor::<T>(device, shape, Normal::new(0.0, 1.0)?)
        };
        let (a, b, c) = (draw(0)?, draw(1)?, draw(2)?);
        let i = generator.tensor(device, [op.indices], UniformInt::new(0, a.shape()[0] as i64)?)?;
        Ok(Operands { m: a.gt(0.cast::<T>())?, a, b, c, i })
    }
}

/// A result of any element type.
pub trait Outcome {
    /// Some thousands of its elements, evenly spread from the last one back.
    fn sample(&self) -> Result<Vec<f64>>;
}

impl<T: Element> Outcome for Tensor<T> {
    fn sample(&self) -> Result<Vec<f64>> {
        let step = (self.len() / 4096) as isize | 1;
        self.reshape([self.len()])?.slice_step(0, .., -step)?.convert::<f64>()?.to_vec()
    }
}

pub type Run<T> = fn(&Operands<T>) -> Result<Box<dyn Outcome>>;

/// Each line is `name, shapes, [indices,] PyTorch's expression, ours;`.
macro_rules! table {
    ($a:ident $b:ident $c:ident $i:ident $m:ident; $(
        $name:literal, [$($shape:expr),+], $(indices $indices:literal,)? $torch:literal, $ours:expr;
    )+) => {
        /// Every op of the table. With `small`, no size is over 16.
        pub fn all<T: Float + Operand<T>>(small: bool) -> Vec<(Description, Run<T>)> {
            let size = |size: usize| if small { size.min(16) } else { size };
            let describe = |name, shapes: &[&[usize]], indices: &[usize], torch| {
                let shapes = Vec::from_iter(shapes.iter().map(|s| s.iter().copied().map(size).collect()));
                let indices = size(indices.first().copied().unwrap_or(1));
                Description { name: format!("{name} {:?}", shapes[0]), shapes, indices, torch }
            };
            vec![$((describe($name, &[$(&$shape),+], &[$($indices)?], $torch), |operands| {
                #[allow(unused_variables, reason = "no op uses all the operands")]
                let Operands { $a, $b, $c, $i, $m } = operands;
                Ok(Box::new($ours?))
            })),+]
        }
    };
}

/// Larger than any card's cache.
const LARGE: [usize; 2] = [8192, 4096];
const MEDIUM: [usize; 2] = [2048, 2048];
/// So small that the time is the cost of a call.
const TINY: [usize; 2] = [128, 384];
/// A batch in the middle of a ResNet.
const IMAGES: [usize; 4] = [32, 128, 28, 28];
/// The heads of a small encoder, and of a decoder's prompt.
const ENCODER: [usize; 4] = [32, 12, 128, 32];
const PREFILL: [usize; 4] = [1, 32, 2048, 128];

table! {
    a b c i m;
    "add", [LARGE, LARGE], "a + b", a.add(b);
    "add", [TINY, TINY], "a + b", a.add(b);
    "add, odd sizes", [[8191, 4095], [8191, 4095]], "a + b", a.add(b);
    "add a row", [LARGE, [4096]], "a + b", a.add(b);
    "add a column", [LARGE, [8192, 1]], "a + b", a.add(b);
    "add a transpose", [LARGE, [4096, 8192]], "a + b.t()", a.add(b.t());
    "expression", [LARGE, LARGE, LARGE], "a * b + c", (a * b + c).eval();
    "mul by a scalar", [LARGE], "a * 0.3", a.mul(0.3.cast::<T>());
    "sub", [LARGE, LARGE], "a - b", a.sub(b);
    "div", [LARGE, LARGE], "a / b", a.div(b);
    "floor_div", [LARGE, LARGE], "a // b", a.floor_div(b);
    "remainder", [LARGE, LARGE], "a % b", a.remainder(b);
    "maximum", [LARGE, LARGE], "torch.maximum(a, b)", a.maximum(b);
    "clamp", [LARGE], "a.clamp(0, 1)", a.clamp(0.cast::<T>(), 1.cast::<T>());
    "neg", [LARGE], "-a", a.neg();
    "abs", [LARGE], "a.abs()", a.abs();
    "sign", [LARGE], "a.sign()", a.sign();
    "round", [LARGE], "a.round()", a.round();
    "sqrt", [LARGE], "a.sqrt()", a.sqrt();
    "rsqrt", [LARGE], "a.rsqrt()", a.rsqrt();
    "exp", [LARGE], "a.exp()", a.exp();
    "expm1", [LARGE], "a.expm1()", a.expm1();
    "log", [LARGE], "a.log()", a.log();
    "log1p", [LARGE], "a.log1p()", a.log1p();
    "pow", [LARGE, LARGE], "a ** b", a.pow(b);
    "square", [LARGE], "a ** 2", a.pow(2.0.cast::<T>());
    "sin", [LARGE], "a.sin()", a.sin();
    "cos", [LARGE], "a.cos()", a.cos();
    "tan", [LARGE], "a.tan()", a.tan();
    "atan2", [LARGE, LARGE], "a.atan2(b)", a.atan2(b);
    "tanh", [LARGE], "a.tanh()", a.tanh();
    "erf", [LARGE], "a.erf()", a.erf();
    "relu", [LARGE], "a.relu()", a.relu();
    "sigmoid", [LARGE], "a.sigmoid()", a.sigmoid();
    "silu", [LARGE], "F.silu(a)", a.silu();
    "gelu", [LARGE], "F.gelu(a)", a.gelu();
    "gelu_tanh", [LARGE], "F.gelu(a, approximate='tanh')", a.gelu_tanh();
    "softplus", [LARGE], "F.softplus(a)", a.softplus();
    "elu", [LARGE], "F.elu(a)", a.elu(1.cast::<T>());
    "leaky_relu", [LARGE], "F.leaky_relu(a, 0.125)", a.leaky_relu(0.125.cast::<T>());
    "hard_swish", [LARGE], "F.hardswish(a)", a.hard_swish();
    "is_nan", [LARGE], "a.isnan()", a.is_nan();
    "lt", [LARGE, LARGE], "a < b", a.lt(b);
    "not", [LARGE], "~m", m.not();
    "if_else", [LARGE, LARGE], "torch.where(m, a, b)", if_else(m, a, b);
    "bitwise_xor", [[1 << 20]], indices 16777216, "i ^ 5", i.bitwise_xor(5);
    "shift_right", [[1 << 20]], indices 16777216, "i >> 3", i.shift_right(3);
    "floor_div of integers", [[1 << 20]], indices 16777216, "i // 7", i.floor_div(7);
    "permutation", [[1 << 22]], "torch.randperm(len(a), device=a.device)", Generator::new(0).permutation(a.device(), a.len());
    "categorical", [[64, 32000]], "torch.multinomial(a.abs(), 1, True)", Generator::new(0).categorical(a.abs()?, 1);
    "cast to i32", [LARGE], "a.int()", cast::<i32>(a);
    "convert to f16", [LARGE], "a.to(torch.float16, copy=True)", a.convert::<f16>();
    "convert to f32", [LARGE], "a.to(torch.float32, copy=True)", a.convert::<f32>();
    "rotary", [[8, 32, 1024, 128], [1024, 64], [1024, 64]],
        "torch.cat([a[..., :64] * b - a[..., 64:] * c, a[..., :64] * c + a[..., 64:] * b], -1)",
        rotary(a, b.slice(1, ..a.shape()[3] / 2)?, c.slice(1, ..a.shape()[3] / 2)?, Pairing::Halves);

    "copy a transpose", [LARGE], "a.t().contiguous()", a.t().to_tensor();
    "copy heads", [[64, 512, 16, 64]], "a.permute(0, 2, 1, 3).contiguous()",
        a.permute([0, 2, 1, 3])?.to_tensor();
    "copy every other", [LARGE], "a[:, ::2].contiguous()", a.slice_step(1, .., 2)?.to_tensor();
    "concat", [LARGE, LARGE], "torch.cat([a, b], 1)", concat(&[a, b], 1);
    "stack", [LARGE, LARGE], "torch.stack([a, b], 1)", stack(&[a, b], 1);
    "pad", [LARGE], "F.pad(a, (2, 2, 2, 2))", a.pad(&[[2, 2]; 2], Padding::Constant(0.0));
    "tile", [LARGE], "a.tile(1, 2)", a.tile(&[1, 2]);
    "repeat", [LARGE], "a.repeat_interleave(2, 1)", a.repeat(1, 2);
    "tril", [LARGE], "a.tril()", a.tril(0);
    "one_hot", [[1000]], indices 32768, "F.one_hot(i, len(a))", one_hot::<i64>(i, a.len());
    "nonzero", [MEDIUM], "m.nonzero()", m.nonzero();
    "masked_select", [MEDIUM], "a[m]", a.masked_select(m);
    "gather_elements", [[32000, 1024]], indices 8192, "a.gather(0, i[:, None].expand(-1, a.shape[1]))",
        a.gather_elements(0, i.unsqueeze(1)?);
    "scatter", [[1 << 20], [1 << 20]], indices 1048576, "a.scatter_reduce(0, i, b, 'amax')",
        a.scatter(0, i, b, Combine::Max);
    "gather", [[32000, 4096]], indices 8192, "F.embedding(i, a)", a.gather(0, i);
    "gather", [[30522, 384]], indices 128, "F.embedding(i, a)", a.gather(0, i);
    "gather", [[1 << 24]], indices 4194304, "a[i]", a.gather(0, i);
    "scatter_add", [[32000, 1024], [8192, 1024]], indices 8192, "a.index_add(0, i, b)",
        a.scatter_add(0, i, b);

    "conv 3x3", [IMAGES, [128, 128, 3, 3]], "F.conv2d(a, b / 32, padding=1)",
        conv(a, b.div(32.cast::<T>())?, ConvOptions::new().padding(1));
    "conv 1x1", [IMAGES, [512, 128, 1, 1]], "F.conv2d(a, b)", conv(a, b, ConvOptions::new());
    "conv, depthwise", [IMAGES, [128, 1, 3, 3]], "F.conv2d(a, b, padding=1, groups=len(b))",
        conv(a, b, ConvOptions::new().padding(1).groups(b.shape()[0]));
    "conv_transpose", [IMAGES, [128, 64, 2, 2]], "F.conv_transpose2d(a, b, stride=2)",
        conv_transpose(a, b, ConvOptions::new().stride(2));
    "max_pool", [IMAGES], "F.max_pool2d(a, 3, 2, 1)", max_pool(a, Pooling::new(3).stride(2).padding(1));
    "resize", [IMAGES], "F.interpolate(a, scale_factor=2, mode='bilinear')",
        resize(a, [2 * a.shape()[2]; 2], Interpolation::Linear);

    "softmax", [LARGE], "a.softmax(-1)", a.softmax(-1);
    "softmax", [TINY], "a.softmax(-1)", a.softmax(-1);
    "softmax", [[262144, 128]], "a.softmax(-1)", a.softmax(-1);
    "softmax", [[1 << 22, 8]], "a.softmax(-1)", a.softmax(-1);
    "softmax", [[131072, 197]], "a.softmax(-1)", a.softmax(-1);
    "softmax", [[256, 131072]], "a.softmax(-1)", a.softmax(-1);
    "softmax", [[1, 50257]], "a.softmax(-1)", a.softmax(-1);
    "softmax along the first axis", [LARGE], "a.softmax(0)", a.softmax(0);
    "log_softmax", [[1024, 32000]], "a.log_softmax(-1)", a.log_softmax(-1);
    "layer_norm", [LARGE, [4096], [4096]], "F.layer_norm(a, b.shape, b, c)", a.layer_norm(b, c, 1e-5);
    "layer_norm", [TINY, [384], [384]], "F.layer_norm(a, b.shape, b, c)", a.layer_norm(b, c, 1e-5);
    "layer_norm", [[32768, 768], [768], [768]], "F.layer_norm(a, b.shape, b, c)", a.layer_norm(b, c, 1e-5);
    "rms_norm", [LARGE, [4096]], "F.rms_norm(a, b.shape, b, 1e-5)", a.rms_norm(b, 1e-5);
    "sum of all", [LARGE], "a.sum()", a.sum(..);
    "sum of rows", [LARGE], "a.sum(-1)", a.sum(-1);
    "sum of columns", [LARGE], "a.sum(0)", a.sum(0);
    "mean of channels", [[64, 128, 64, 64]], "a.mean((0, 2, 3))", a.mean([0, 2, 3]);
    "mean of rows", [TINY], "a.mean(-1)", a.mean(-1);
    "product of rows", [[1 << 22, 8]], "a.prod(-1)", a.product(-1);
    "max of rows", [LARGE], "a.amax(-1)", a.max(-1);
    "argmax of rows", [LARGE], "a.argmax(-1)", a.argmax(-1);
    "argmax of rows", [[1, 50257]], "a.argmax(-1)", a.argmax(-1);
    "min of all", [LARGE], "a.amin()", a.min(..);
    "argmin of columns", [LARGE], "a.argmin(0)", a.argmin(0);
    "cumsum", [LARGE], "a.cumsum(-1)", a.cumsum(-1);
    "cumprod", [[1 << 22, 8]], "a.cumprod(-1)", a.cumprod(-1);
    "sum of an expression", [LARGE, LARGE], "(a * b).sum(-1)", sum(a * b, -1);
    "var of rows", [LARGE], "a.var(-1)", a.var(-1, 1);
    "norm of rows", [LARGE], "a.norm(dim=-1)", a.norm(-1, 2.0);
    "logsumexp of rows", [LARGE], "a.logsumexp(-1)", a.logsumexp(-1);
    "any of rows", [LARGE], "m.any(-1)", m.any(-1);
    "einsum", [MEDIUM, MEDIUM], "torch.einsum('ij,kj', a, b)", einsum("ij,kj", &[a, b]);
    "sort", [MEDIUM], "a.sort(stable=True)", a.sort(-1);
    "argsort", [[1, 50257]], "a.argsort(stable=True)", a.argsort(-1);
    "top_k", [[1, 50257]], "a.topk(50)", a.top_k(-1, 50).map(|(values, _)| values);
    "top_k", [[64, 32000]], "a.topk(50)", a.top_k(-1, 50).map(|(values, _)| values);

    "attention", [ENCODER, ENCODER, ENCODER],
        "F.scaled_dot_product_attention(a, b, c)", Attention::new(a, b, c).run();
    "attention", [[1, 12, 128, 32], [1, 12, 128, 32], [1, 12, 128, 32]],
        "F.scaled_dot_product_attention(a, b, c)", Attention::new(a, b, c).run();
    "attention", [[16, 16, 512, 64], [16, 16, 512, 64], [16, 16, 512, 64]],
        "F.scaled_dot_product_attention(a, b, c)", Attention::new(a, b, c).run();
    "attention with a bias", [[16, 16, 512, 64], [16, 16, 512, 64], [1, 16, 512, 512]],
        "F.scaled_dot_product_attention(a, b, b, c)", Attention::new(a, b, b).bias(c).run();
    "attention, causal", [PREFILL, PREFILL, PREFILL],
        "F.scaled_dot_product_attention(a, b, c, is_causal=True)", Attention::new(a, b, c).causal().run();
    "attention, decoding", [[8, 32, 1, 128], [8, 32, 4096, 128], [8, 32, 4096, 128]],
        "F.scaled_dot_product_attention(a, b, c)", Attention::new(a, b, c).run();
    "attention, decoding in groups", [[1, 32, 1, 128], [1, 8, 8192, 128], [1, 8, 8192, 128]],
        "F.scaled_dot_product_attention(a, b, c, enable_gqa=True)", Attention::new(a, b, c).run();
}
