//! A batch of images, as a kernel's parameter.

use tensor_cuda::__private::{Axes, Elements};

use crate::backend;

/// `images.cuh` mirrors it. The channels are the last axis.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Images {
    pub elements: Elements,
    pub size: [usize; 5],
    pub strides: [isize; 5],
}

impl Images {
    pub const NONE: Images = Images { elements: Elements::NONE, size: [0; 5], strides: [0; 5] };

    pub fn of(images: backend::Images) -> Images {
        let backend::Images {
            ptr,
            dtype,
            size: [n, d, h, w],
            strides: [sn, sd, sh, sw],
            channels,
            across,
        } = images;
        Images {
            elements: Elements::new(ptr, dtype),
            size: [n, d, h, w, channels],
            strides: [sn, sd, sh, sw, across],
        }
    }

    /// The index of each element, in about the order of their memory.
    pub fn places(&self) -> Axes<5> {
        indices(self.size, if self.strides[4] == 1 { [4, 3, 2, 1, 0] } else { [3, 2, 1, 4, 0] })
    }
}

/// Axes whose offsets are the indices themselves. `order` names some, the fastest first, and the others' are zero.
pub(super) fn indices<const N: usize>(
    size: [usize; N],
    order: impl IntoIterator<Item = usize>,
) -> Axes<N> {
    let axes = order.into_iter().filter(|&axis| size[axis] != 1);
    Axes::new(
        axes.map(|axis| (size[axis], std::array::from_fn(|other| isize::from(other == axis)))),
    )
}
