//! Batch, group and instance norms, as formulas of the ops of `tensor-ops`.

use tensor_core::op::{Size, same_shape};
use tensor_core::{DType, Element, Float, Result, Tensor, View, bail};
use tensor_ops::{Eval, Keep, cast, mean, rsqrt, var};

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias`, with one of each for every channel of `x`, which is
/// `[batch, channels, ..]`. This is batch norm as a trained model applies it; a graph has the one that trains.
///
/// # Errors
/// Fails unless the four vectors are `[channels]`, and `epsilon` is finite and not negative.
pub fn batch_norm<'a, T: Float>(
    x: impl Into<View<'a, T>>,
    mean: impl Into<View<'a, T>>,
    variance: impl Into<View<'a, T>>,
    weight: impl Into<View<'a, T>>,
    bias: impl Into<View<'a, T>>,
    epsilon: f64,
) -> Result<Tensor<T>> {
    let vectors = [weight.into(), bias.into(), mean.into(), variance.into()];
    normalize(x.into(), None, &vectors, epsilon).map_err(|error| error.within("batch_norm"))
}

/// As [`batch_norm`], with the mean and the variance of each of `groups` runs of channels in each image.
///
/// # Errors
/// Fails as [`batch_norm`] does, or unless the channels divide into the groups.
pub fn group_norm<'a, T: Float>(
    x: impl Into<View<'a, T>>,
    groups: usize,
    weight: impl Into<View<'a, T>>,
    bias: impl Into<View<'a, T>>,
    epsilon: f64,
) -> Result<Tensor<T>> {
    normalize(x.into(), Some(groups), &[weight.into(), bias.into()], epsilon)
        .map_err(|error| error.within("group_norm"))
}

/// [`group_norm`] with a group for each channel.
///
/// # Errors
/// Fails as [`batch_norm`] does.
pub fn instance_norm<'a, T: Float>(
    x: impl Into<View<'a, T>>,
    weight: impl Into<View<'a, T>>,
    bias: impl Into<View<'a, T>>,
    epsilon: f64,
) -> Result<Tensor<T>> {
    let x = x.into();
    let groups = x.shape().get(1).map(|&channels| channels.max(1));
    normalize(x, groups, &[weight.into(), bias.into()], epsilon)
        .map_err(|error| error.within("instance_norm"))
}

/// The shapes that a norm works in.
#[derive(Debug)]
pub struct Grouping<S> {
    /// That of `x`, with the channels split into groups.
    pub x: Vec<S>,
    /// That in which a vector of the channels meets it.
    pub vector: Vec<S>,
}

impl<S: Size> Grouping<S> {
    /// The vectors are the weight and the bias, and then the mean and the variance if those are given. With no groups, the
    /// channels are not split.
    ///
    /// # Errors
    /// Makes all of a norm's checks but that of the types.
    pub fn new(
        x: &[S],
        groups: Option<usize>,
        vectors: &[&[S]],
        epsilon: f64,
    ) -> Result<Grouping<S>> {
        let &[batch, channels, ref rest @ ..] = x else {
            bail!(Shape, "x is {x:?}, and must have a batch and channels");
        };
        for (name, vector) in ["weight", "bias", "mean", "variance"].iter().zip(vectors) {
            if !same_shape(vector, &[channels]) {
                bail!(Shape, "the {name} is {vector:?}, and x {x:?} needs [{channels}]");
            }
        }
        if !(0.0..f64::INFINITY).contains(&epsilon) {
            bail!(InvalidArgument, "epsilon is {epsilon}, and must be finite and 0 or more");
        }
        let split = match (groups, channels.fixed()) {
            (None, _) => vec![channels],
            (Some(groups @ 1..), Some(all)) if all.is_multiple_of(groups) => {
                vec![groups.into(), (all / groups).into()]
            }
            (Some(groups), _) => bail!(
                Shape,
                "the {channels} channels of x {x:?} do not divide into {groups} groups"
            ),
        };
        Ok(Grouping {
            x: [&[batch], &split[..], rest].concat(),
            vector: [split, vec![1.into(); rest.len()]].concat(),
        })
    }
}

fn normalize<T: Float>(
    x: View<'_, T>,
    groups: Option<usize>,
    vectors: &[View<'_, T>],
    epsilon: f64,
) -> Result<Tensor<T>> {
    if matches!(T::DTYPE, DType::F16 | DType::Bf16) {
        let wide = vectors.iter().map(cast::<f32>).collect::<Result<Vec<_>>>()?;
        let views = Vec::from_iter(wide.iter().map(Tensor::view));
        let y = normalize_wide(cast::<f32>(&x)?.view(), groups, &views, epsilon)?;
        return cast(&y);
    }
    normalize_wide(x, groups, vectors, epsilon)
}

fn normalize_wide<T: Float>(
    x: View<'_, T>,
    groups: Option<usize>,
    vectors: &[View<'_, T>],
    epsilon: f64,
) -> Result<Tensor<T>> {
    let shapes = Grouping::new(
        x.shape(),
        groups,
        &Vec::from_iter(vectors.iter().map(View::shape)),
        epsilon,
    )?;
    let (split, vector) =
        (x.reshape(&shapes.x[..])?, |i: usize| vectors[i].reshape(&shapes.vector[..]));
    let within = Vec::from_iter(2..shapes.x.len());
    let (centre, variance) = match groups {
        Some(_) => (mean(split, Keep(&within))?, var(split, Keep(&within), 0)?),
        None => (vector(2)?.to_tensor()?, vector(3)?.to_tensor()?),
    };
    let epsilon = Tensor::from_slice(x.device(), [], &[epsilon.cast::<T>()])?;
    let scale = (vector(0)? * &rsqrt((&variance + &epsilon).eval()?)?).eval()?;
    let mut y = ((split - &centre) * &scale + vector(1)?).eval()?;
    y.set_shape(x.shape()).map(|()| y)
}
