//! The ops that only move elements: joining, padding, repeating and triangles.

use rand::RngExt;
use tensor_core::{Result, with_element};
use tensor_graph::{Function, Value};
use tensor_ops::{self as ops, Padding};

use super::indexing::edges;
use crate::compare::TYPES;
use crate::placed::{Placed, Placer, Rng, any_size, pick};
use crate::spec::{Entry, Example, Expected, Kernels, Spec, Want};

pub const ENTRIES: &[Entry] = &[
    Entry { name: "concat", types: &TYPES, least_rank: 1, example: Concat::example },
    Entry { name: "stack", types: &TYPES, least_rank: 0, example: stack },
    Entry { name: "pad", types: &TYPES, least_rank: 0, example: pad },
    Entry { name: "tile", types: &TYPES, least_rank: 0, example: tile },
    Entry { name: "repeat", types: &TYPES, least_rank: 1, example: repeat },
    Entry {
        name: "triu",
        types: &TYPES,
        least_rank: 2,
        example: |p, shape| triangle(Move::Triu, p, shape),
    },
    Entry {
        name: "tril",
        types: &TYPES,
        least_rank: 2,
        example: |p, shape| triangle(Move::Tril, p, shape),
    },
];

#[derive(Debug)]
enum Move {
    Stack { axis: usize },
    Pad { widths: Vec<[usize; 2]>, padding: Padding },
    Tile { counts: Vec<usize> },
    Repeat { axis: usize, count: usize },
    Triu(isize),
    Tril(isize),
}

fn stack(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
    let shape = &shape[..shape.len().min(7)];
    let (axis, count) = (placer.rng.random_range(0..=shape.len()), placer.rng.random_range(1..5));
    let parts = (0..count).map(|_| edges(placer, shape)).collect::<Result<Vec<_>>>()?;
    Ok(Example::new(Move::Stack { axis }, parts))
}

/// One of `choices` for about two of `rank` axes, so that the result stays small, and `usual` for the others.
fn sometimes(rng: &mut Rng, rank: usize, choices: &[usize], usual: usize) -> usize {
    if rng.random_range(0..rank) < 2 { pick(rng, choices) } else { usual }
}

fn pad(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
    let rng = &mut placer.rng;
    let paddings = [Padding::Constant(1.0), Padding::Edge, Padding::Reflect, Padding::Reflect];
    let padding = pick(rng, &paddings[..if shape.contains(&0) { 1 } else { 4 }]);
    let width = |_| [(); 2].map(|()| sometimes(rng, shape.len(), &[0, 1, 2, 9], 0));
    let widths = shape.iter().map(width).collect();
    Ok(Example::new(Move::Pad { widths, padding }, [edges(placer, shape)?]))
}

fn tile(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
    let rank = placer.rng.random_range(0..=8.min(shape.len() + 1));
    let counts =
        (0..rank).map(|_| sometimes(&mut placer.rng, rank, &[0, 1, 2, 2, 3, 3], 1)).collect();
    Ok(Example::new(Move::Tile { counts }, [edges(placer, shape)?]))
}

fn repeat(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
    let (axis, count) = (placer.rng.random_range(0..shape.len()), placer.rng.random_range(0..6));
    Ok(Example::new(Move::Repeat { axis, count }, [edges(placer, shape)?]))
}

fn triangle(op: fn(isize) -> Move, placer: &mut Placer, shape: &[usize]) -> Result<Example> {
    let diagonal = pick(&mut placer.rng, &[0, 0, 1, -1, 2, -3, 20, isize::MIN, isize::MAX]);
    Ok(Example::new(op(diagonal), [edges(placer, shape)?]))
}

/// The element of an axis of `size` that a padding puts `at` elements past its start.
fn padded(padding: Padding, size: usize, at: isize) -> Option<usize> {
    let last = size as isize - 1;
    match padding {
        _ if (0..=last).contains(&at) => Some(at as usize),
        Padding::Constant(_) => None,
        Padding::Reflect if last > 0 => {
            padded(padding, size, if at < 0 { -at } else { 2 * last - at })
        }
        _ => Some(at.clamp(0, last) as usize),
    }
}

impl Spec for Move {
    fn eager(&self, parts: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_element!(parts[0].dtype(), T => {
            let (x, to) = (parts[0].view::<T>(), to[0].view_mut());
            match *self {
                Move::Stack { axis } => {
                    ops::stack_into(&Vec::from_iter(parts.iter().map(|x| x.view::<T>())), axis, to)
                }
                Move::Pad { ref widths, padding } => ops::pad_into(x, widths, padding, to),
                Move::Tile { ref counts } => ops::tile_into(x, counts, to),
                Move::Repeat { axis, count } => ops::repeat_into(x, axis, count, to),
                Move::Triu(diagonal) => ops::triu_into(x, diagonal, to),
                Move::Tril(diagonal) => ops::tril_into(x, diagonal, to),
            }
        })
    }

    fn reference(&self, parts: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let (x, mut shape) = (parts[0], parts[0].shape.clone());
        match *self {
            Move::Stack { axis } => shape.insert(axis, parts.len()),
            Move::Pad { ref widths, .. } => {
                shape.iter_mut().zip(widths).for_each(|(size, [a, b])| *size += a + b)
            }
            Move::Tile { ref counts } => {
                shape.splice(..0, vec![1; counts.len().saturating_sub(shape.len())]);
                shape
                    .iter_mut()
                    .rev()
                    .zip(counts.iter().rev())
                    .for_each(|(size, count)| *size *= count);
            }
            Move::Repeat { axis, count } => shape[axis] *= count,
            Move::Triu(_) | Move::Tril(_) => {}
        }
        let element = |index: &[usize]| {
            let mut index = index.to_vec();
            let diagonal_of =
                |index: &[usize]| index[index.len() - 1] as isize - index[index.len() - 2] as isize;
            match *self {
                Move::Stack { axis } => return parts[index.remove(axis)].at(&index),
                Move::Pad { ref widths, padding } => {
                    let source = |axis: usize| {
                        padded(
                            padding,
                            x.shape[axis],
                            index[axis] as isize - widths[axis][0] as isize,
                        )
                    };
                    return Option::<Vec<_>>::from_iter((0..index.len()).map(source))
                        .map_or(1.0, |index| x.at(&index));
                }
                Move::Tile { .. } => drop(index.drain(..index.len() - x.shape.len())),
                Move::Repeat { axis, count } => index[axis] /= count,
                Move::Triu(diagonal) if diagonal_of(&index) < diagonal => return 0.0,
                Move::Tril(diagonal) if diagonal_of(&index) > diagonal => return 0.0,
                Move::Triu(_) | Move::Tril(_) => {}
            }
            x.at(&index)
        };
        Ok(vec![Expected::from_fn(x.dtype(), &shape, element)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![match *self {
            Move::Stack { axis } => f.stack(x, axis),
            Move::Pad { ref widths, padding } => f.pad(x[0], widths, padding),
            Move::Tile { ref counts } => f.tile(x[0], counts),
            Move::Repeat { axis, count } => f.repeat(x[0], axis, count),
            Move::Triu(diagonal) => f.triu(x[0], diagonal),
            Move::Tril(diagonal) => f.tril(x[0], diagonal),
        }?])
    }
}

#[derive(Debug)]
struct Concat {
    axis: usize,
}

impl Concat {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let (axis, mut parts) =
            (placer.rng.random_range(0..shape.len()), vec![edges(placer, shape)?]);
        let mut shape = shape.to_vec();
        for _ in 0..pick(&mut placer.rng, &[0, 1, 1, 2, 3, 7, 8, 16, 22]) {
            shape[axis] = any_size(&mut placer.rng) % 8;
            parts.push(edges(placer, &shape)?);
        }
        Ok(Example::new(Concat { axis }, parts))
    }
}

impl Spec for Concat {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_element!(x[0].dtype(), T => {
            let parts = Vec::from_iter(x.iter().map(|x| x.view::<T>()));
            ops::concat_into(&parts, self.axis, to[0].view_mut())
        })
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let mut shape = x[0].shape.clone();
        shape[self.axis] = x.iter().map(|x| x.shape[self.axis]).sum();
        let outer: usize = shape[..self.axis].iter().product();
        let runs = (0..outer).flat_map(|i| {
            x.iter().flat_map(move |x| {
                &x.values[i * (x.values.len() / outer)..][..x.values.len() / outer]
            })
        });
        Ok(vec![Expected::new(x[0].dtype(), &shape, runs.copied().map(Want::Exact))])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.concat(x, self.axis)?])
    }
}
