//! Where a value's elements lie in its memory, in terms of the symbols.

use tensor_blas::raw::Varying;
use tensor_core::backend::Layout;
use tensor_core::{MAX_RANK, Result, bail};

use super::dim::{Dim, Sizes};
use super::view::{Slice, View};

/// A geometry with the numbers of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Located {
    pub layout: Layout,
    /// The place of the first element in its memory, in elements.
    pub offset: isize,
}

/// A shape, strides and an offset, in elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Geometry {
    pub shape: Vec<Dim>,
    /// Zero for an axis whose size is the number 1, so that equal geometries compare equal.
    strides: Vec<Dim>,
    offset: Dim,
}

impl Geometry {
    fn new(shape: &[Dim], strides: impl IntoIterator<Item = Dim>, offset: Dim) -> Geometry {
        let stride = |(&size, stride)| if size == Dim::ONE { Dim::ZERO } else { stride };
        Geometry {
            shape: shape.into(),
            strides: shape.iter().zip(strides).map(stride).collect(),
            offset,
        }
    }

    /// Row-major, with no gaps whatever the symbols are.
    pub fn packed(shape: &[Dim]) -> Geometry {
        Geometry::new(shape, (1..=shape.len()).map(|next| Dim::product(&shape[next..])), Dim::ZERO)
    }

    /// With no gaps, and with the second of at least three axes as the fastest.
    #[cfg(feature = "conv")]
    pub fn channels_last(shape: &[Dim]) -> Geometry {
        let mut strides =
            Geometry::packed(&[&shape[..1], &shape[2..], &shape[1..2]].concat()).strides;
        strides[1..].rotate_right(1);
        Geometry::new(shape, strides, Dim::ZERO)
    }

    pub fn is_packed(&self) -> bool {
        self.strides == Geometry::packed(&self.shape).strides
    }

    /// The geometry of a view with this `shape`, or `None` for a reshape that needs a copy.
    pub fn view(&self, view: &View, shape: &[Dim]) -> Option<Geometry> {
        Some(match view {
            View::Same | View::Detached => self.clone(),
            View::Reshape => return self.reshape(shape),
            View::Broadcast => {
                let added = std::iter::repeat_n(Dim::ZERO, shape.len() - self.shape.len());
                Geometry::new(shape, added.chain(self.strides.iter().copied()), self.offset)
            }
            View::Permute(axes) => {
                Geometry::new(shape, axes.iter().map(|&axis| self.strides[axis]), self.offset)
            }
            View::Slice(slice) => self.slice(*slice, shape),
        })
    }

    pub fn slice(&self, Slice { axis, first, step }: Slice, shape: &[Dim]) -> Geometry {
        let mut strides = self.strides.clone();
        strides[axis] = strides[axis] * Dim::of(step);
        Geometry::new(shape, strides, self.offset + first * self.strides[axis])
    }

    /// Pairs off runs of old and new axes that have the same product. Each old run must be evenly spaced.
    fn reshape(&self, shape: &[Dim]) -> Option<Geometry> {
        if shape.contains(&Dim::ZERO) {
            return Some(Geometry::packed(shape));
        }
        let axes = self.shape.iter().copied().zip(self.strides.iter().copied());
        let (sizes, steps): (Vec<Dim>, Vec<Dim>) =
            axes.filter(|&(size, _)| size != Dim::ONE).unzip();
        let (mut old, mut strides) = (0, Vec::new());
        while old < sizes.len() {
            let new = strides.len();
            let mut ends =
                (old + 1..=sizes.len()).flat_map(|i| (new + 1..=shape.len()).map(move |j| (i, j)));
            let (i, j) =
                ends.find(|&(i, j)| Dim::product(&sizes[old..i]) == Dim::product(&shape[new..j]))?;
            (old + 1..i).all(|axis| steps[axis - 1] == steps[axis] * sizes[axis]).then_some(())?;
            strides.extend((new + 1..=j).map(|next| steps[i - 1] * Dim::product(&shape[next..j])));
            old = i;
        }
        strides.resize(shape.len(), Dim::ZERO);
        Some(Geometry::new(shape, strides, self.offset)).filter(Geometry::is_valid)
    }

    pub fn dims(&self) -> impl Iterator<Item = &Dim> {
        self.shape.iter().chain(&self.strides).chain([&self.offset])
    }

    /// Whether no stride or offset overflows or is too long.
    pub fn is_valid(&self) -> bool {
        self.dims().all(Dim::is_valid)
    }

    /// Fails unless it is valid.
    pub fn check(&self) -> Result<()> {
        let shape = &self.shape;
        self.dims().try_for_each(|dim| dim.check(format_args!("a stride or offset in {shape:?}")))
    }

    /// The layout with each size at its bound. A stride that has a symbol is given as the row-major one.
    pub fn largest(&self) -> Result<Layout> {
        let packed =
            Layout::contiguous(&Vec::from_iter(self.shape.iter().map(|size| size.bound())))?;
        let strides = self.strides.iter().zip(packed.strides());
        let strides =
            strides.map(|(stride, &packed)| stride.signed().map_or(packed, |x| x as isize));
        Layout::strided(packed.shape(), &Vec::from_iter(strides))
    }

    /// How a run's layout may differ from the [largest](Geometry::largest).
    pub fn varying(&self) -> Varying {
        let symbolic = |dims: &[Dim]| dims.iter().map(|dim| dim.signed().is_none()).collect();
        Varying {
            sizes: symbolic(&self.shape),
            strides: symbolic(&self.strides),
            contiguous: self.is_packed(),
        }
    }

    /// The numbers for one run. Fails unless every element is among the first `room` of the memory.
    pub fn locate(&self, sizes: &Sizes, room: usize) -> Result<Located> {
        let (mut shape, mut strides, offset) =
            ([0; MAX_RANK], [0; MAX_RANK], sizes.of(&self.offset));
        let (mut lowest, mut highest) = (offset, offset);
        for (axis, (size, stride)) in self.shape.iter().zip(&self.strides).enumerate() {
            let (number, stride) = (sizes.of(size), sizes.of(stride));
            if number < 0 {
                bail!(Shape, "the size {size} is {number}, with {sizes}");
            }
            (shape[axis], strides[axis]) = (number as usize, stride as isize);
            let end = if stride < 0 { &mut lowest } else { &mut highest };
            *end = end.saturating_add((number - 1).saturating_mul(stride));
        }
        let layout = Layout::strided(&shape[..self.shape.len()], &strides[..self.shape.len()])?;
        if layout.is_empty() {
            return Ok(Located { layout, offset: 0 });
        }
        if lowest < 0 || highest >= room as i64 {
            bail!(
                OutOfBounds,
                "{layout:?} from {offset} is not within {room} elements, with {sizes}"
            );
        }
        Ok(Located { layout, offset: offset as isize })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::dim::Sealed;

    #[test]
    fn a_reshape_is_a_view_unless_it_merges_axes_that_are_apart() -> Result<()> {
        let len = Dim::symbol("len", 9)?;
        let rows = Geometry::packed(&(len, 2, 6).into_shape());
        let swapped = rows.view(&View::Permute(vec![1, 0, 2]), &(2, len, 6).into_shape()).unwrap();
        assert_eq!(
            rows.reshape(&(1, len * 4, 3).into_shape()),
            Some(Geometry::packed(&(1, len * 4, 3).into_shape()))
        );
        assert_eq!(
            swapped.reshape(&(2, len, 3, 1, 2).into_shape()).unwrap().strides,
            [6, 12, 2, 0, 1].into_shape()
        );
        assert_eq!(swapped.reshape(&(2, len * 6).into_shape()), None);
        Ok(())
    }
}
