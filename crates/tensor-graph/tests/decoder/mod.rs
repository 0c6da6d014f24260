//! A small decoder with a key-value cache, and the same model by eager ops with none. The conformance
//! suite uses this file too.

use std::collections::HashMap;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use tensor_blas::matmul;
use tensor_core::{Device, Result, Tensor, View};
use tensor_graph::{Attention, Context, Dim, Module, Program, Value};
use tensor_ops as ops;

pub const LONGEST: usize = 256;
const MOST_NEW: usize = 6;
const LAYERS: usize = 2;
const VOCABULARY: usize = 29;
const HEADS: usize = 4;
const GROUPS: usize = 2;
const HEAD: usize = 8;
const WIDTH: usize = HEADS * HEAD;
const EPSILON: f64 = 1e-5;

pub struct Decoder {
    weights: HashMap<String, Tensor<f32>>,
    pub tokens: Value,
    past: Dim,
    /// Each is `[GROUPS, LONGEST, HEAD]`.
    pub caches: Vec<Value>,
}

fn weights(host: &Device) -> Result<HashMap<String, Tensor<f32>>> {
    let (cos, sin) = ops::rotary_tables(host, 0..LONGEST, HEAD / 2, 100.0)?;
    let mut all = HashMap::from([("cos".into(), cos), ("sin".into(), sin)]);
    let mut rng = Rng::seed_from_u64(1);
    let mut add = |name: String, shape: &[usize]| {
        let range = if shape.len() == 1 { 0.5..1.5 } else { -0.3..0.3 };
        all.insert(name, Tensor::from_fn(host, shape, |_| rng.random_range(range.clone()))?);
        Ok(())
    };
    add("table".into(), &[VOCABULARY, WIDTH])?;
    for layer in 0..LAYERS {
        let shapes: [(&str, &[usize]); 9] = [
            ("norm1", &[WIDTH]),
            ("q", &[WIDTH, WIDTH]),
            ("k", &[GROUPS * HEAD, WIDTH]),
            ("v", &[GROUPS * HEAD, WIDTH]),
            ("o", &[WIDTH, WIDTH]),
            ("norm2", &[WIDTH]),
            ("gate", &[48, WIDTH]),
            ("up", &[48, WIDTH]),
            ("down", &[WIDTH, 48]),
        ];
        shapes.into_iter().try_for_each(|(name, shape)| -> Result<()> {
            add(format!("{name} {layer}"), shape)
        })?;
    }
    Ok(all)
}

impl Decoder {
    /// The module's function `step` gives the `logits` of some new tokens. Its weights are on `host`.
    pub fn new(host: &Device) -> Result<(Decoder, Module)> {
        let (weights, mut module, mut caches) = (weights(host)?, Module::new(), Vec::new());
        let (past, new) = (Dim::symbol("past", LONGEST - 1)?, Dim::symbol("new", MOST_NEW)?);
        let f = module.function("step")?;
        let constant = |name: &str| f.constant(name, weights[name].try_clone()?);
        let (tokens, table) = (f.placeholder::<u32>("tokens", [new])?, constant("table")?);
        let cos = f.slice(constant("cos")?, 0, past, past + new)?;
        let sin = f.gather(constant("sin")?, 0, f.positions(past, new)?)?;
        let mut x = f.gather(table, 0, tokens)?;
        for layer in 0..LAYERS {
            let weight = |name: &str| constant(&format!("{name} {layer}"));
            let linear = |x, name: &str| f.linear(x, weight(name)?, None);
            let normed = f.rms_norm(x, weight("norm1")?, EPSILON)?;
            let heads = |name, count: usize| {
                f.permute(f.reshape(linear(normed, name)?, (new, count, HEAD))?, [1, 0, 2])
            };
            let mut remember = |name: &str, part| {
                let cache = f.state::<f32>(&format!("{name} {layer}"), [GROUPS, LONGEST, HEAD])?;
                let longer = f.write_slice(cache, 1, past, part)?;
                caches.push(cache);
                f.assign(cache, longer)?;
                f.slice(longer, 1, 0, past + new)
            };
            let q = f.rotary(heads("q", HEADS)?, cos, sin, ops::Pairing::Halves)?;
            let k =
                remember("keys", f.rotary(heads("k", GROUPS)?, cos, sin, ops::Pairing::Halves)?)?;
            let v = remember("values", heads("v", GROUPS)?)?;
            let mixed = f.permute(f.attention(q, k, v, Attention::new().causal())?, [1, 0, 2])?;
            x = f.add(x, linear(f.reshape(mixed, (new, WIDTH))?, "o")?)?;
            let normed = f.rms_norm(x, weight("norm2")?, EPSILON)?;
            let gated = f.mul(f.silu(linear(normed, "gate")?)?, linear(normed, "up")?)?;
            x = f.add(x, linear(gated, "down")?)?;
        }
        f.output("logits", f.linear(x, table, None)?)?;
        Ok((Decoder { weights, tokens, past, caches }, module))
    }

    /// The logits of the whole sequence.
    fn recompute(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        let (table, len) = (&self.weights["table"], tokens.len());
        let (cos, sin) =
            (self.weights["cos"].slice(0, ..len)?, self.weights["sin"].slice(0, ..len)?);
        let mut x = ops::gather(table, 0, View::from_slice([len], tokens)?)?;
        for layer in 0..LAYERS {
            let weight = |name: &str| &self.weights[&format!("{name} {layer}")];
            let linear = |x: &Tensor<f32>, name: &str| matmul(x, weight(name).t());
            let normed = ops::rms_norm(&x, weight("norm1"), EPSILON)?;
            let heads = |name, count| {
                linear(&normed, name)?.reshape([len, count, HEAD])?.permute([1, 0, 2])?.to_tensor()
            };
            let turn = |x| ops::rotary(x, cos, sin, ops::Pairing::Halves);
            let (q, k, v) =
                (turn(heads("q", HEADS)?)?, turn(heads("k", GROUPS)?)?, heads("v", GROUPS)?);
            let mut mixed =
                ops::Attention::new(&q, &k, &v).causal().run()?.permute([1, 0, 2])?.to_tensor()?;
            mixed.set_shape([len, WIDTH])?;
            x = ops::add(&x, linear(&mixed, "o")?)?;
            let normed = ops::rms_norm(&x, weight("norm2"), EPSILON)?;
            let gated = ops::mul(ops::silu(linear(&normed, "gate")?)?, linear(&normed, "up")?)?;
            x = ops::add(&x, linear(&gated, "down")?)?;
        }
        matmul(&x, table.t())?.to_vec()
    }

    /// The logits of `tokens`, which follow `past` others.
    pub fn step<'a>(
        &self,
        context: &'a mut Context,
        past: usize,
        tokens: &[u32],
    ) -> Result<View<'a, f32>> {
        context.set_size(self.past, past)?;
        context.bind(self.tokens, View::from_slice([tokens.len()], tokens)?)?;
        context.run("step")?.get("logits")
    }

    /// Prefills and then steps, and panics unless each result is that of recomputing the sequence.
    pub fn check(&self, program: &Program) -> Result<()> {
        let (mut context, mut tokens) = (program.context()?, Vec::new());
        for &cache in &self.caches {
            tensor_fill::fill(context.state_mut(cache)?, f32::NAN)?;
        }
        for new in [MOST_NEW, 4, 1, 1, 0, 2, 1] {
            let past = tokens.len();
            tokens.extend((past..past + new).map(|i| ((i * i + 7 * i) % VOCABULARY) as u32));
            let got = self.step(&mut context, past, &tokens[past..])?.to_vec()?;
            let want = &self.recompute(&tokens)?[past * VOCABULARY..];
            assert!(got.len() == want.len() && (new == 0 || want.iter().any(|x| x.abs() > 0.5)));
            let near = got.iter().zip(want).all(|(got, want)| (got - want).abs() < 5e-5);
            assert!(near, "{new} tokens after {past}: {got:?}, not {want:?}");
            for &cache in &self.caches {
                let elements = context.state::<f32>(cache)?.to_vec()?;
                let is_new = |i: usize| i / HEAD % LONGEST >= tokens.len();
                assert!(elements.iter().enumerate().all(|(i, x)| x.is_nan() == is_new(i)));
            }
        }
        Ok(())
    }
}
