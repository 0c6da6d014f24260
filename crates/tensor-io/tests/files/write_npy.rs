//! What `npyz` reads from our `.npy` files.

use npyz::{Deserialize, NpyFile, Order};
use tensor_core::{Element, ErrorKind, Tensor, View, bf16, f16};
use tensor_io::write_npy;
use tensor_testkit::TestDevice;

use crate::{assert_fails, cpu};

#[track_caller]
fn check<T: Element + Deserialize>(view: View<'_, T>) {
    let mut bytes = Vec::new();
    write_npy(&mut bytes, view).unwrap();
    assert_eq!((bytes.len() - view.len() * size_of::<T>()) % 64, 0);
    let file = NpyFile::new(&bytes[..]).unwrap();
    assert!(file.shape().iter().map(|&size| size as usize).eq(view.shape().iter().copied()));
    assert_eq!(file.order(), Order::C);
    assert!(file.into_vec::<T>().unwrap() == view.to_vec().unwrap());
}

fn check_type<T: Element + Deserialize>() {
    let values = [0.0, 1.0, -2.5, 100.0, 0.375, 7.0].map(f64::cast::<T>);
    let matrix = View::from_slice([2, 3], &values).unwrap();
    check(matrix);
    check(matrix.t());
}

#[test]
fn every_numpy_type_reads_back() {
    check_type::<f16>();
    check_type::<f32>();
    check_type::<f64>();
    check_type::<i8>();
    check_type::<i32>();
    check_type::<i64>();
    check_type::<u8>();
    check_type::<u32>();
    check_type::<bool>();
}

#[test]
fn every_rank_and_empty_shapes_read_back() {
    for rank in 0..=8 {
        check(Tensor::from_iter(&cpu(), vec![2; rank], 0..1 << rank).unwrap().view());
    }
    check(View::<f32>::from_slice([0, 384], &[]).unwrap());
}

#[test]
fn large_strided_views_pass_through_one_small_buffer() {
    let device = cpu();
    let tensor = Tensor::from_iter(&device, [2, 3, 70_001], 0..420_006).unwrap();
    check(tensor.view());
    check(tensor.flip(2).unwrap());
    check(tensor.permute([2, 0, 1]).unwrap());
    check(tensor.slice_step(1, .., -2).unwrap().unsqueeze(0).unwrap());
    check(tensor.select(2, 5).unwrap().broadcast_to([20_000, 2, 3]).unwrap());
    assert_eq!(device.stats().peak_bytes, 4 * tensor.len() + (256 << 10));
}

#[test]
fn another_memory_space_is_read_by_counted_transfers() {
    let device = TestDevice::new();
    let tensor = Tensor::from_iter(&device, [300, 401], 0..120_300).unwrap();
    write_npy(std::io::sink(), &tensor).unwrap();
    assert_eq!(device.stats().bytes_out, 4 * 120_300);
    check(tensor.view());
    check(tensor.t());
}

#[test]
fn what_the_format_cannot_hold_is_refused_before_anything_is_written() {
    let mut bytes = Vec::new();
    let half = View::from_slice([1], &[bf16::ONE]).unwrap();
    assert_fails(write_npy(&mut bytes, half), ErrorKind::DType, &["bf16", "convert"]);
    let huge = View::from_slice([1], &[0.0]).unwrap().broadcast_to([usize::MAX / 4]).unwrap();
    assert_fails(write_npy(&mut bytes, huge), ErrorKind::Overflow, &["write_npy"]);
    assert!(bytes.is_empty());
}

#[test]
fn a_full_writer_is_an_error() {
    let view = View::from_slice([100], &[0u8; 100]).unwrap();
    assert_fails(write_npy(&mut [0; 150][..], view), ErrorKind::Io, &["write_npy"]);
}
