//! Bad arguments are errors that give the numbers.

use tensor_core::ErrorKind::{DType, InvalidArgument, OutOfBounds, Shape};
use tensor_core::op;
use tensor_core::{AnyTensor, Cpu, Result, Tensor, Uninit, View, ViewMut};

use crate::{cpu, fails};

fn matrix() -> Tensor<i32> {
    Tensor::from_iter(&cpu(1), [2, 3], 0..6).unwrap()
}

#[test]
fn a_missing_axis_is_named() {
    let a = matrix();
    let missing = |op| format!("{op}: shape [2, 3] has no axis 2");
    fails(a.slice(2, ..), OutOfBounds, &missing("slice"));
    fails(a.flip(2), OutOfBounds, &missing("flip"));
    fails(a.select(2, 0), OutOfBounds, &missing("select"));
    fails(a.squeeze(2), OutOfBounds, &missing("squeeze"));
    fails(a.split_at(2, 0), OutOfBounds, &missing("split_at"));
    fails(a.chunks(2, 1), OutOfBounds, &missing("chunks"));
    fails(a.unsqueeze(3), OutOfBounds, "unsqueeze: cannot put axis 3 into [2, 3]");
}

#[test]
fn an_index_or_range_out_of_bounds_is_named() {
    let mut a = matrix();
    for (start, end) in [(1, 4), (2, 1), (4, 4)] {
        let message = format!("slice: {start}..{end} is not a range in axis 1 of [2, 3]");
        fails(a.slice(1, start..end), OutOfBounds, &message);
    }
    let message = format!("slice: 0..{} is not a range in axis 1 of [2, 3]", 1u128 << usize::BITS);
    fails(a.slice(1, ..=usize::MAX), OutOfBounds, &message);
    fails(a.select(0, 2), OutOfBounds, "select: index 2 is not in axis 0 of [2, 3]");
    fails(a.split_at(1, 4), OutOfBounds, "split_at: 4 is past axis 1 of [2, 3]");
    fails(a.get([2, 0]), OutOfBounds, "get: index [2, 0] is not in shape [2, 3]");
    fails(a.get([1]), OutOfBounds, "get: index [1] is not in shape [2, 3]");
    fails(a.set([0, 0, 0], 1), OutOfBounds, "set: index [0, 0, 0] is not in shape [2, 3]");
}

#[test]
fn a_step_size_or_thread_count_of_zero_is_refused() {
    let a = matrix();
    fails(a.slice_step(1, .., 0), InvalidArgument, "slice_step: the step is 0 on axis 1 of [2, 3]");
    fails(a.chunks(1, 0), InvalidArgument, "chunks: the size is 0 on axis 1 of [2, 3]");
    for threads in [0, 4097] {
        let message = format!("cpu: {threads} threads: it takes from 1 to 4096");
        fails(Cpu::builder().threads(threads).build(), InvalidArgument, &message);
    }
}

#[test]
fn a_rearrangement_that_does_not_fit_gives_both_shapes() {
    let mut a = matrix();
    for axes in [&[0, 0][..], &[0, 2], &[0], &[0, 1, 2]] {
        let message = format!("permute: {axes:?} does not name each axis of [2, 3] once");
        fails(a.permute(axes), Shape, &message);
    }
    for shape in [&[3][..], &[2, 6], &[1, 3], &[0, 3]] {
        let message = format!("broadcast_to: cannot broadcast [2, 3] to {shape:?}");
        fails(a.broadcast_to(shape), Shape, &message);
    }
    fails(a.squeeze(1), Shape, "squeeze: axis 1 of [2, 3] does not have size 1");
    fails(a.reshape([7]), Shape, "reshape: [2, 3] has 6 elements and [7] has 7");
    let strided = "[3, 2] with strides [1, 3]";
    let message =
        format!("reshape: {strided} cannot become [6] without a copy, which `to_tensor` makes");
    fails(a.t().reshape([6]), Shape, &message);
    let unpacked = |op| format!("{op}: {strided} is not packed in row-major order");
    fails(a.t().as_slice(), Shape, &unpacked("as_slice"));
    fails(a.view_mut().t().as_mut_slice(), Shape, &unpacked("as_mut_slice"));
}

#[test]
fn two_shapes_broadcast_as_in_numpy_or_are_both_named() -> Result<()> {
    assert_eq!(*op::Shape::<usize>::broadcast(&[4, 1], &[2, 1, 3])?, [2, 4, 3]);
    assert_eq!(*op::Shape::<usize>::broadcast(&[1, 0], &[0, 1])?, [0, 0]);
    let message = "[2, 3] and [2] do not broadcast together";
    fails(op::Shape::<usize>::broadcast(&[2, 3], &[2]), Shape, message);
    Ok(())
}

#[test]
fn the_wrong_number_of_elements_is_refused_and_nothing_stays_allocated() {
    let device = cpu(1);
    let needs = |op, found| format!("{op}: [2, 3] needs 6 elements, and there are {found}");
    fails(Tensor::from_slice(&device, [2, 3], &[0; 5]), Shape, &needs("from_slice", "5"));
    fails(ViewMut::from_slice([2, 3], &mut [0; 7]), Shape, &needs("from_slice", "7"));
    fails(Tensor::from_vec(&device, [2, 3], vec![0; 7]), Shape, &needs("from_vec", "7"));
    fails(Tensor::from_iter(&device, [2, 3], 0..4), Shape, &needs("from_iter", "4"));
    fails(Tensor::from_iter(&device, [2, 3], 0..), Shape, &needs("from_iter", "more"));
    assert_eq!(device.stats().live_bytes, 0);
}

#[test]
fn a_rank_that_does_not_fit_is_refused() -> Result<()> {
    let device = cpu(1);
    let message = "shape [1, 1, 1, 1, 1, 1, 1, 1, 1] has 9 axes, and the most is 8";
    fails(Uninit::<u8>::new(&device, [1; 9]), Shape, message);
    let message = "unsqueeze: [1, 1, 1, 1, 1, 1, 1, 1] has 8 axes, which is the most";
    fails(View::from_slice([1; 8], &[0])?.unsqueeze(0), Shape, message);
    // SAFETY: the shape has no elements.
    let view = unsafe { View::<u8>::from_raw_parts(&device, std::ptr::dangling(), &[0, 2], &[1]) };
    fails(view, Shape, "shape [0, 2] and strides [1] differ in rank");
    Ok(())
}

#[test]
fn a_copy_that_does_not_fit_leaves_its_destination_alone() -> Result<()> {
    let (mut a, pair) = (matrix(), View::from_slice([2], &[8, 9])?);
    fails(pair.copy_into(&mut a), Shape, "copy: cannot broadcast [2] to [2, 3]");
    fails(pair.convert_into(&mut a), Shape, "convert: cannot broadcast [2] to [2, 3]");
    let message = "transfer: the source is [2] and the destination [2, 3]";
    fails(pair.transfer_into(&mut a), Shape, message);
    assert_eq!(a, matrix());
    Ok(())
}

#[test]
fn the_wrong_element_type_gives_both_types() {
    fails(AnyTensor::from(matrix()).view::<f32>(), DType, "view: the tensor holds i32, not f32");
}

#[test]
fn debug_reads_like_display() {
    assert_eq!(format!("{:?}", matrix().flip(9).unwrap_err()), "flip: shape [2, 3] has no axis 9");
}

#[cfg(target_pointer_width = "64")]
#[test]
fn sizes_past_the_address_space_are_errors() -> Result<()> {
    use tensor_core::ErrorKind::{OutOfMemory, Overflow};
    let (device, one) = (cpu(1), View::from_slice([], &[1.0f64])?);
    for shape in [&[1 << 32, 1 << 32][..], &[usize::MAX], &[1 << 63], &[0, 1 << 62, 2]] {
        let message = format!("shape {shape:?} has more elements than can be addressed");
        fails(Uninit::<u8>::new(&device, shape), Overflow, &message);
        fails(View::<u8>::from_slice(shape, &[]), Overflow, &message);
        fails(one.broadcast_to(shape), Overflow, &message);
        fails(one.reshape(shape), Overflow, &message);
    }
    for len in [1usize << 60, 1 << 61] {
        let message = format!("f64 [{len}] has more bytes than can be addressed");
        fails(Uninit::<f64>::new(&device, [len]), Overflow, &message);
        fails(one.broadcast_to([len])?.to_vec(), Overflow, &message);
    }

    let huge = one.on(&device)?.broadcast_to([1 << 59])?;
    fails(huge.to_tensor(), OutOfMemory, "out of memory on cpu: the system refused 4.0 EiB");
    fails(huge.to_vec(), OutOfMemory, "to_vec: out of memory on the host: asked for 4.0 EiB");
    assert_eq!(device.stats(), Default::default());
    Ok(())
}
