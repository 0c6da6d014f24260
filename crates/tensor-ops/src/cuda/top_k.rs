//! The greatest elements of each row.

use tensor_core::__private::Walk;
use tensor_core::backend::{RawView, Work};
use tensor_core::{MAX_RANK, Result};
use tensor_cuda::__private::{Axes, Elements, Param, Source};
use tensor_cuda::Cuda;

use super::rows::Rows;
use super::sources::headers;
use crate::backend::{CudaKernel, TopKArgs};

static SOURCE: Source = Source::with_headers("top_k.cu", include_str!("top_k.cu"), headers);

/// The name of the op and of its kernel.
const OP: &str = "top_k";

impl CudaKernel for TopKArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        vec![&SOURCE]
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        cuda.prepare(OP, &SOURCE, OP).map(|()| 0)
    }

    unsafe fn run(&self, cuda: &Cuda, _: Work<'_>) -> Result<()> {
        let TopKArgs { x, axis, values, indices } = *self;
        let (views, k) = ([x, values, indices], values.shape()[axis]);
        let shape: [usize; MAX_RANK] =
            std::array::from_fn(|i| x.shape().get(i).filter(|_| i != axis).map_or(1, |&size| size));
        let walk = Walk::unordered(&shape[..x.shape().len()], views.map(RawView::strides));
        let [step, value_step, index_step] = views.map(|view| view.strides()[axis]);
        let starts = walk.axes().iter().map(|&(size, [x, values, _])| (size, [x, values]));
        let rows = Rows::new(starts, x.shape()[axis], [step, value_step]);
        let index_starts =
            Axes::new(walk.axes().iter().map(|&(size, [.., indices])| (size, [indices])));
        let (x, values, indices) = (Elements::of(x), Elements::of(values), indices.ptr());
        let params: [&dyn Param; _] =
            [&values, &x, &rows, &indices, &index_starts, &index_step, &k];
        // SAFETY: these are the kernel's parameters, and the rows reach only the elements of the three views.
        unsafe { cuda.launch(OP, &SOURCE, OP, rows.groups(), params) }
    }
}
