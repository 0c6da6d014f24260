//! Matrix products.

use tensor_core::Result;
use tensor_graph::Value;

use super::table::{Operator, one};
use crate::node::Node;

pub(super) const ALL: &[Operator] = &[
    one("MatMul", "", |n| matmul(n, n.input(0)?, n.input(1)?)),
    one("Gemm", "alpha beta transA transB", gemm),
    one("Einsum", "equation", |n| n.f.einsum(&n.text("equation", "")?, &n.all()?)),
];

pub(super) fn matmul(n: &Node<'_, '_>, a: Value, b: Value) -> Result<Value> {
    let (f, mut both) = (n.f, [a, b]);
    n.align(&mut both, 2)?;
    let ([a, b], of_b) = (both, n.shape_from(b, 1)?);
    let (rank, inner) = (n.shape_from(a, 1)?.len(), of_b.len().saturating_sub(2));
    let a = n.equate(a, rank - 1, of_b[inner])?;
    if f.dtype(a)?.is_float() {
        return f.matmul(a, b);
    }
    // Integers have no kernel, so each product is held before it is summed.
    let terms = match (rank, of_b.len()) {
        (_, 1) => return n.narrowed(f.sum(f.mul(a, b)?, -1)?),
        (1, _) => f.mul(f.unsqueeze(a, -1)?, b)?,
        _ => f.mul(f.unsqueeze(a, -1)?, f.unsqueeze(b, -3)?)?,
    };
    n.narrowed(f.sum(terms, -2)?)
}

fn gemm(n: &Node<'_, '_>) -> Result<Value> {
    let f = n.f;
    let matrix = |place, name| {
        let x = n.input(place)?;
        n.shape::<2>(x).and(if n.flag(name, false)? { f.t(x) } else { Ok(x) })
    };
    let scaled = |x: Value, factor: f64| if factor == 1.0 { Ok(x) } else { f.mul(x, factor) };
    let y = scaled(matmul(n, matrix(0, "transA")?, matrix(1, "transB")?)?, n.float("alpha", 1.0)?)?;
    match (n.optional(2), n.float("beta", 1.0)?) {
        (None, _) | (_, 0.0) => Ok(y),
        (Some(c), beta) => {
            let mut both = [y, scaled(c, beta)?];
            n.align(&mut both, 0).and_then(|()| f.add(both[0], both[1]))
        }
    }
}
