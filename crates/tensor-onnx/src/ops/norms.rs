//! Normalisations. Their statistics are never less precise than `stash_type` asks.

use tensor_core::{DType, Result};
use tensor_graph::{Dim, Keep, Pooling, Value};

use super::table::{Operator, many, one};
use crate::node::Node;
use crate::sizes::{ONE, fixed};

pub(super) const ALL: &[Operator] = &[
    many("LayerNormalization", "axis epsilon stash_type=1", layer),
    one("RMSNormalization", "axis epsilon stash_type=1|10|16", rms),
    many("BatchNormalization", "epsilon momentum spatial=1 training_mode", batch),
    one("InstanceNormalization", "epsilon", instance),
    one("GroupNormalization", "epsilon num_groups stash_type=1|10|16", group),
    one("LpNormalization", "axis p=1|2", lp),
    one("MeanVarianceNormalization", "axes", mean_variance),
    one("LRN", "alpha beta bias size", local),
];

fn epsilon(n: &Node<'_, '_>) -> Result<f64> {
    n.float("epsilon", 1e-5)
}

/// A norm over the axes from `axis` on, whose `vectors` are its weight and any bias. `norm` takes rows and vectors.
fn over_last_axes(
    n: &Node<'_, '_>,
    vectors: &[Option<Value>],
    norm: impl Fn(Value, &[Value]) -> Result<Value>,
) -> Result<Value> {
    let (f, x) = (n.f, n.input(0)?);
    let (shape, axis, dtype) = (f.shape(x)?, n.axis(x, -1)?, f.dtype(n.input(1)?)?);
    let width = Dim::product(&shape[axis..]);
    let fits = |vector: &Value| {
        f.shape(*vector).is_ok_and(|own| own == [width]) && axis + 1 == shape.len()
    };
    let is_direct = vectors.iter().flatten().all(fits) && f.dtype(x)? == dtype;
    let own = vectors.iter().zip([1.0, 0.0]).map(|(&given, neutral)| match given {
        Some(given) if is_direct => Ok(given),
        _ => f.full([width], f.dtype(x)?, neutral),
    });
    let own = own.collect::<Result<Vec<_>>>()?;
    if is_direct {
        return norm(x, &own);
    }
    let rows = f.reshape(x, [&shape[..axis], &[width]].concat())?;
    let y = f.mul(f.cast(f.reshape(norm(rows, &own)?, shape)?, dtype)?, n.input(1)?)?;
    vectors[1..].iter().flatten().try_fold(y, |y, &bias| f.add(y, bias))
}

fn layer(n: &Node<'_, '_>) -> Result<Vec<Value>> {
    let (f, x, epsilon) = (n.f, n.input(0)?, epsilon(n)?);
    let y = over_last_axes(n, &[n.optional(1), n.optional(2)], |x, own| {
        f.layer_norm(x, own[0], own[1], epsilon)
    })?;
    if !n.wants(1) {
        return Ok(vec![y]);
    }
    let (axes, x) = (Vec::from_iter(n.axis(x, -1)?..n.rank(x)?), n.widened(x)?);
    let statistics = [x.mean(Keep(&axes))?, (x.var(Keep(&axes), 0)? + epsilon)?.rsqrt()?];
    [Ok(y)].into_iter().chain(statistics.map(|x| f.cast(x.value(), DType::F32))).collect()
}

fn rms(n: &Node<'_, '_>) -> Result<Value> {
    over_last_axes(n, &[n.optional(1)], |x, own| n.f.rms_norm(x, own[0], epsilon(n)?))
}

fn batch(n: &Node<'_, '_>) -> Result<Vec<Value>> {
    let (f, x) = (n.f, n.input(0)?);
    let is_alike =
        (1..5).all(|place| n.input(place).and_then(|own| f.dtype(own)).ok() == f.dtype(x).ok());
    let x = if is_alike { x } else { n.widened(x)?.value() };
    let vector = |place| f.cast(n.input(place)?, f.dtype(x)?);
    let norm = |mean, variance| {
        n.narrowed(f.batch_norm(x, mean, variance, vector(1)?, vector(2)?, epsilon(n)?)?)
    };
    if !n.flag("training_mode", false)? {
        return Ok(vec![norm(vector(3)?, vector(4)?)?]);
    }
    let (axes, kept) =
        (Vec::from_iter((0..n.rank(x)?).filter(|&axis| axis != 1)), n.float("momentum", 0.9)?);
    let (mean, variance) = (f.mean(x, &axes)?, f.var(x, &axes, 0)?);
    let moved = |place, own| {
        f.cast(
            f.add(f.mul(vector(place)?, kept)?, f.mul(own, 1.0 - kept)?)?,
            f.dtype(n.input(place)?)?,
        )
    };
    Ok(vec![norm(mean, variance)?, moved(3, mean)?, moved(4, variance)?])
}

fn instance(n: &Node<'_, '_>) -> Result<Value> {
    let (x, weight) = (n.input(0)?, n.input(1)?);
    n.shape_from(x, 2)?;
    n.f.instance_norm(n.equate(x, 1, n.shape::<1>(weight)?[0])?, weight, n.input(2)?, epsilon(n)?)
}

/// Before opset 21, the weight and the bias have a number for each group.
fn group(n: &Node<'_, '_>) -> Result<Value> {
    let (x, groups) = (n.input(0)?, n.count("num_groups")?);
    let each = fixed(n.shape_from(x, 2)?[1], "the number of channels")? / groups;
    let vector =
        |place| if n.opset < 21 { n.f.repeat(n.input(place)?, 0, each) } else { n.input(place) };
    n.f.group_norm(x, groups, vector(1)?, vector(2)?, epsilon(n)?)
}

fn lp(n: &Node<'_, '_>) -> Result<Value> {
    n.formula(|x| {
        let norm = x.norm(Keep(n.axis(x.value(), -1)?), n.int("p", 2)? as f64)?;
        norm.eq(0.0)?.if_else(0.0, (x / norm)?)
    })
}

fn mean_variance(n: &Node<'_, '_>) -> Result<Value> {
    let axes = Keep(n.ints("axes")?.unwrap_or(&[0, 2, 3]));
    n.formula(|x| (x - x.mean(axes)?)? / (x.std(axes, 0)? + 1e-9)?)
}

/// The mean of the squares of nearby channels is a pool along that axis.
fn local(n: &Node<'_, '_>) -> Result<Value> {
    let (size, shape) = (n.count("size")?, n.shape_from(n.input(0)?, 2)?);
    let pooling =
        Pooling::new([size, 1]).stride(1).uneven_padding([(size - 1) / 2, 0], [size / 2, 0]);
    n.formula(|x| {
        let squares = (x * x)?.reshape([shape[0], ONE, shape[1], Dim::product(&shape[2..])])?;
        let means = squares.avg_pool(pooling)?.reshape(&shape[..])?;
        x / ((means * n.float("alpha", 1e-4)?)? + n.float("bias", 1.0)?)?
            .pow(n.float("beta", 0.75)?)?
    })
}
