//! Narrowing and rearranging a tensor or view, which gives another view of the same elements.

use std::ops::RangeBounds;

use crate::{Axis, AxisList, Element, NewShape, Result, Tensor, View, ViewMut};

macro_rules! windows {
    ($life:lifetime) => {
        /// The elements whose index along `axis` is in `range`.
        ///
        /// # Errors
        /// Fails if an argument is out of bounds.
        pub fn slice(
            &self,
            axis: impl Axis,
            range: impl RangeBounds<usize>,
        ) -> Result<View<$life, T>> {
            self.slice_step(axis, range, 1)
        }

        /// As [`slice`](Self::slice), keeping every `step`th. A negative step starts at the last
        /// element of the range and walks backwards.
        ///
        /// # Errors
        /// Fails if the step is zero.
        pub fn slice_step(
            &self,
            axis: impl Axis,
            range: impl RangeBounds<usize>,
            step: isize,
        ) -> Result<View<$life, T>> {
            let view = self.view();
            let axis = view.layout.axis("slice", axis.number())?;
            Ok(view.moved(view.layout.slice(axis, range, step)?))
        }

        /// Reverses `axis`.
        ///
        /// # Errors
        /// Fails if there is no such axis.
        pub fn flip(&self, axis: impl Axis) -> Result<View<$life, T>> {
            let view = self.view();
            let axis = view.layout.axis("flip", axis.number())?;
            Ok(view.moved(view.layout.flip(axis)?))
        }

        /// The elements at `index` along `axis`, without that axis.
        ///
        /// # Errors
        /// Fails if an argument is out of bounds.
        pub fn select(&self, axis: impl Axis, index: usize) -> Result<View<$life, T>> {
            let view = self.view();
            let axis = view.layout.axis("select", axis.number())?;
            Ok(view.moved(view.layout.select(axis, index)?))
        }

        /// Reorders the axes: axis `i` of the result is `axes[i]`.
        ///
        /// # Errors
        /// Fails unless each axis is named once.
        pub fn permute(&self, axes: impl AxisList) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.with(view.layout.permute_as_written(&axes.numbers())?))
        }

        /// Swaps the last two axes. With fewer than two, it changes nothing.
        #[inline]
        pub fn t(&self) -> View<$life, T> {
            let view = self.view();
            view.with(view.layout.transposed())
        }

        /// Repeats the elements to fill `shape`, by NumPy's rules.
        ///
        /// # Errors
        /// Fails where NumPy's rules do not allow the shape.
        pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.with(view.layout.broadcast_to("broadcast_to", shape.as_ref())?))
        }

        /// The same elements in row-major order, with another shape, in which one size may be -1
        /// to have it inferred.
        ///
        /// # Errors
        /// Fails if the number of elements differs, or if it would take a copy, which
        /// [`to_tensor`](Self::to_tensor) makes.
        pub fn reshape(&self, shape: impl NewShape) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.with(view.layout.reshape_as_written(&shape.entries())?))
        }

        /// Removes `axis`.
        ///
        /// # Errors
        /// Fails unless its size is 1.
        pub fn squeeze(&self, axis: impl Axis) -> Result<View<$life, T>> {
            let view = self.view();
            let axis = view.layout.axis("squeeze", axis.number())?;
            Ok(view.with(view.layout.squeeze(axis)?))
        }

        /// Inserts an axis of size 1, which is `axis` of the result. So -1 puts it last.
        ///
        /// # Errors
        /// Fails if the result would have no such axis, or the rank is 8.
        pub fn unsqueeze(&self, axis: impl Axis) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.with(view.layout.unsqueeze(axis.number())?))
        }

        /// The parts before `index` along `axis`, and from it on.
        ///
        /// # Errors
        /// Fails if an argument is out of bounds.
        pub fn split_at(
            &self,
            axis: impl Axis,
            index: usize,
        ) -> Result<(View<$life, T>, View<$life, T>)> {
            let view = self.view();
            let axis = view.layout.axis("split_at", axis.number())?;
            Ok(view.layout.split_at(axis, index)?.map(|part| view.moved(part)).into())
        }

        /// Consecutive parts along `axis`, which have these `sizes`.
        ///
        /// # Errors
        /// Fails if there is no such axis, or unless the sizes add up to its size.
        pub fn split(&self, axis: impl Axis, sizes: &[usize]) -> Result<Vec<View<$life, T>>> {
            let view = self.view();
            let axis = view.layout.axis("split", axis.number())?;
            Ok(view.layout.split(axis, sizes)?.map(|part| view.moved(part)).collect())
        }

        /// Consecutive parts of `size` along `axis`; the last may be shorter.
        ///
        /// # Errors
        /// Fails if there is no such axis or `size` is zero.
        pub fn chunks<A: Axis>(
            &self,
            axis: A,
            size: usize,
        ) -> Result<impl ExactSizeIterator<Item = View<$life, T>> + use<$life, T, A>> {
            let view = self.view();
            let axis = view.layout.axis("chunks", axis.number())?;
            Ok(view.layout.chunks(axis, size)?.map(move |part| view.moved(part)))
        }
    };
}

impl<T: Element> Tensor<T> {
    windows!('_);
}

impl<'a, T: Element> View<'a, T> {
    windows!('a);
}

// Each method consumes the view, and its results reach no element twice, so they stay exclusive.
impl<T: Element> ViewMut<'_, T> {
    /// As [`View::slice`].
    ///
    /// # Errors
    /// Fails as [`View::slice`] does.
    pub fn slice(self, axis: impl Axis, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(axis, range).map(ViewMut)
    }

    /// As [`View::slice_step`].
    ///
    /// # Errors
    /// Fails as [`View::slice_step`] does.
    pub fn slice_step(
        self,
        axis: impl Axis,
        range: impl RangeBounds<usize>,
        step: isize,
    ) -> Result<Self> {
        self.0.slice_step(axis, range, step).map(ViewMut)
    }

    /// As [`View::flip`].
    ///
    /// # Errors
    /// Fails as [`View::flip`] does.
    pub fn flip(self, axis: impl Axis) -> Result<Self> {
        self.0.flip(axis).map(ViewMut)
    }

    /// As [`View::select`].
    ///
    /// # Errors
    /// Fails as [`View::select`] does.
    pub fn select(self, axis: impl Axis, index: usize) -> Result<Self> {
        self.0.select(axis, index).map(ViewMut)
    }

    /// As [`View::permute`].
    ///
    /// # Errors
    /// Fails as [`View::permute`] does.
    pub fn permute(self, axes: impl AxisList) -> Result<Self> {
        self.0.permute(axes).map(ViewMut)
    }

    /// As [`View::t`].
    #[inline]
    pub fn t(self) -> Self {
        ViewMut(self.0.t())
    }

    /// As [`View::reshape`].
    ///
    /// # Errors
    /// Fails as [`View::reshape`] does.
    pub fn reshape(self, shape: impl NewShape) -> Result<Self> {
        self.0.reshape(shape).map(ViewMut)
    }

    /// As [`View::squeeze`].
    ///
    /// # Errors
    /// Fails as [`View::squeeze`] does.
    pub fn squeeze(self, axis: impl Axis) -> Result<Self> {
        self.0.squeeze(axis).map(ViewMut)
    }

    /// As [`View::unsqueeze`].
    ///
    /// # Errors
    /// Fails as [`View::unsqueeze`] does.
    pub fn unsqueeze(self, axis: impl Axis) -> Result<Self> {
        self.0.unsqueeze(axis).map(ViewMut)
    }

    /// As [`View::split_at`]. The parts are disjoint, so two threads can write them.
    ///
    /// # Errors
    /// Fails as [`View::split_at`] does.
    pub fn split_at(self, axis: impl Axis, index: usize) -> Result<(Self, Self)> {
        self.0.split_at(axis, index).map(|(front, back)| (ViewMut(front), ViewMut(back)))
    }

    /// As [`View::split`]. The parts are disjoint, so each can go to a thread of its own.
    ///
    /// # Errors
    /// Fails as [`View::split`] does.
    pub fn split(self, axis: impl Axis, sizes: &[usize]) -> Result<Vec<Self>> {
        Ok(self.0.split(axis, sizes)?.into_iter().map(ViewMut).collect())
    }

    /// As [`View::chunks`]. The parts are disjoint, so each can go to a thread of its own.
    ///
    /// # Errors
    /// Fails as [`View::chunks`] does.
    pub fn chunks(
        self,
        axis: impl Axis,
        size: usize,
    ) -> Result<impl ExactSizeIterator<Item = Self>> {
        Ok(self.0.chunks(axis, size)?.map(ViewMut))
    }
}
