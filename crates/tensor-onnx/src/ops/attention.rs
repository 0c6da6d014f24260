//! Attention and rotary embedding. Attention is written out, and the graph fuses it where only its result is needed.

use tensor_core::{DType, Result};
use tensor_graph::{Dim, Pairing, Value};

use super::products::matmul;
use super::slices::padded;
use super::table::{Operator, many, one};
use crate::node::{Kind, Node};
use crate::sizes::{ZERO, fixed};

pub(super) const ALL: &[Operator] = &[
    many("Attention", ATTENTION, attention),
    one("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", rotary),
];

const ATTENTION: &str = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode=0|1|2|3 scale softcap softmax_precision";

/// An input as `[batch, heads, length, width]`. If it has three axes, the attribute `heads` gives their number.
fn split_heads(n: &Node<'_, '_>, x: Value, heads: &str) -> Result<Value> {
    let [batch, length, all] = n.f.shape(x)?[..] else { return n.shape::<4>(x).map(|_| x) };
    let heads = n.count(heads)?;
    n.f.permute(n.f.reshape(x, (batch, length, heads, all / heads))?, [0, 2, 1, 3])
}

/// A result in the form of the first input.
fn merge_heads(n: &Node<'_, '_>, y: Value) -> Result<Value> {
    let [batch, heads, length, width] = n.shape(y)?;
    match n.rank(n.input(0)?)? {
        3 => n.f.reshape(n.f.permute(y, [0, 2, 1, 3])?, [batch, length, heads * width]),
        _ => Ok(y),
    }
}

fn attention(n: &Node<'_, '_>) -> Result<Vec<Value>> {
    let (f, q) = (n.f, split_heads(n, n.input(0)?, "q_num_heads")?);
    let with_past = |place: usize| {
        let new = split_heads(n, n.input(place)?, "kv_num_heads")?;
        n.optional(place + 3).map_or(Ok(new), |past| f.concat(&[past, new], 2))
    };
    let (keys, values, [_, heads, _, width]) = (with_past(1)?, with_past(2)?, n.shape(q)?);
    let for_each_head = |x: Value| match n.shape(x)? {
        [_, own, _, _] if own == heads => Ok(n.widened(x)?.value()),
        [_, own, _, _] => {
            f.repeat(n.widened(x)?.value(), 1, fixed(heads / own, "the heads in a group")?)
        }
    };
    let scale = match n.attribute("scale", Kind::Float)? {
        Some(given) => given.float.into(),
        None => 1.0 / (fixed(width, "the width of a head")? as f64).sqrt(),
    };
    let scaled = f.mul(matmul(n, n.widened(q)?.value(), f.t(for_each_head(keys)?)?)?, scale)?;
    let capped = match n.float("softcap", 0.0)? {
        cap if cap > 0.0 => f.mul(f.tanh(f.div(scaled, cap)?)?, cap)?,
        _ => scaled,
    };
    let masked = masked(n, capped)?;
    let weights = match n.dtype("softmax_precision")? {
        Some(DType::F64) => {
            f.cast(f.softmax(f.cast(masked, DType::F64)?, -1)?, f.dtype(masked)?)?
        }
        _ => f.softmax(masked, -1)?,
    };
    let y = merge_heads(n, n.narrowed(matmul(n, weights, for_each_head(values)?)?)?)?;
    let shown = [scaled, capped, masked, weights][n.int("qk_matmul_output_mode", 0)? as usize];
    Ok(vec![y, keys, values, n.narrowed(shown)?])
}

fn masked(n: &Node<'_, '_>, mut scores: Value) -> Result<Value> {
    let (f, [_, _, queries, keys], lowest) = (n.f, n.shape(scores)?, f64::NEG_INFINITY);
    if let Some(mask) = n.optional(3) {
        let (shape, dtype) = (n.shape_from(mask, 1)?, f.dtype(scores)?);
        let bias = match f.dtype(mask)? {
            DType::Bool => f.if_else(mask, f.full((), dtype, 0.0)?, lowest)?,
            _ => f.cast(mask, dtype)?,
        };
        // A mask that is too short hides the remaining keys.
        let mut widths = vec![[ZERO; 2]; shape.len()];
        widths[shape.len() - 1][1] = keys - shape[shape.len() - 1];
        let mut both = [scores, padded(n, bias, widths, "constant", f.full((), dtype, lowest)?)?];
        n.align(&mut both, 0)?;
        scores = f.add(both[0], both[1])?;
    }
    let places = f.positions(0, keys)?;
    if n.flag("is_causal", false)? {
        let past =
            n.optional(4).map_or(Ok(ZERO), |past| n.shape::<4>(past).map(|shape| shape[2]))?;
        scores =
            f.if_else(f.le(places, n.along(f.positions(past, queries)?, 0, 2)?)?, scores, lowest)?;
    }
    match n.optional(6) {
        Some(lengths) => f.if_else(f.lt(places, n.along(lengths, 0, 4)?)?, scores, lowest),
        None => Ok(scores),
    }
}

fn rotary(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x) = (n.f, split_heads(n, n.input(0)?, "num_heads")?);
    let turned = match n.int("rotary_embedding_dim", 0)? {
        0 => n.shape::<4>(x)?[3],
        given => Dim::of(given),
    };
    let table = |place| {
        let rows = n
            .optional(3)
            .map_or(n.input(place), |positions| f.gather(n.input(place)?, 0, positions))?;
        let mut both = [x, f.unsqueeze(f.slice(rows, -1, 0, turned / 2)?, 1)?];
        n.align(&mut both, 1).map(|()| both[1])
    };
    let pairing =
        if n.flag("interleaved", false)? { Pairing::Interleaved } else { Pairing::Halves };
    merge_heads(n, f.rotary(x, table(1)?, table(2)?, pairing)?)
}
