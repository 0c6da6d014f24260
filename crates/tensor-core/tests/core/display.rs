//! Printing.

use tensor_core::{AnyTensor, Element, Result, Tensor, View, bf16, f16};

use crate::cpu;

fn row<T: Element>(elements: &[T]) -> String {
    View::from_slice([elements.len()], elements).unwrap().to_string()
}

#[test]
fn rows_nest_and_columns_line_up() -> Result<()> {
    let cube = Tensor::from_slice(&cpu(1), [2, 2, 2], &[1, 2, 3, -40, 5, 6, 7, 8])?;
    let want = "[[[  1,   2],\n  [  3, -40]],\n\n [[  5,   6],\n  [  7,   8]]]";
    assert_eq!(cube.to_string(), want);
    assert_eq!(cube.select(0, 1)?.t().to_string(), "[[5, 7],\n [6, 8]]");
    assert_eq!(cube.slice(1, ..0)?.to_string(), "[]");
    assert_eq!(View::from_slice([], &[7])?.to_string(), "7");
    assert_eq!(row(&[true, false]), "[ true, false]");
    Ok(())
}

#[test]
fn floats_show_the_fewest_decimals_that_lose_nothing() {
    assert_eq!(row(&[1.0f32, 2.0]), "[1.0, 2.0]");
    assert_eq!(row(&[0.1f32, -2.25]), "[ 0.10, -2.25]");
    assert_eq!(row(&[1.0f32 / 3.0]), "[0.333333]");
    assert_eq!(row(&[1.0f64 / 3.0]), "[0.33333333]");
    assert_eq!(row(&[f16::from_f32(0.1)]), "[0.1]");
    assert_eq!(row(&[bf16::from_f32(0.1)]), "[0.1]");
    assert_eq!(row(&[1.5e-7f64, 2.0]), "[1.5e-7,  2.0e0]");
    assert_eq!(row(&[f32::NAN, f32::NEG_INFINITY, 0.5]), "[ NaN, -inf,  0.5]");
}

#[test]
fn the_format_sets_decimals_and_width() -> Result<()> {
    let view = View::from_slice([2], &[1.0f32, 2.71])?;
    assert_eq!(format!("{view:.3} {view:6.1}"), "[1.000, 2.710] [   1.0,    2.7]");
    Ok(())
}

#[test]
fn long_rows_wrap_and_lose_no_element() {
    let text = row(&Vec::from_iter(0..1000));
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");
    let numbers =
        text.trim_matches(['[', ']']).split(',').map(|x| x.trim().parse::<i32>().unwrap());
    assert!(numbers.eq(0..1000));
}

#[test]
fn large_tensors_show_only_their_ends() -> Result<()> {
    assert_eq!(row(&Vec::from_iter(0..1001)), "[   0,    1,    2, ...,  998,  999, 1000]");
    let tall = View::from_slice([2], &[1, 2])?.broadcast_to([usize::MAX / 8, 2])?;
    let want = "[[1, 2],\n [1, 2],\n [1, 2],\n ...,\n [1, 2],\n [1, 2],\n [1, 2]]";
    assert_eq!(tall.to_string(), want);
    assert_eq!(tall.t().to_string(), "[[1, 1, 1, ..., 1, 1, 1],\n [2, 2, 2, ..., 2, 2, 2]]");
    Ok(())
}

#[test]
fn debug_adds_the_type_shape_and_device() -> Result<()> {
    let signed = Tensor::from_slice(&cpu(1), [2], &[-128i8, -100])?;
    assert_eq!(format!("{signed:?}"), "i8 [2] on cpu: [-128, -100]");
    let tensor = Tensor::from_slice(&cpu(1), [2, 1], &[1u8, 2])?;
    assert_eq!(format!("{tensor:?}"), "u8 [2, 1] on cpu:\n[[1],\n [2]]");
    assert_eq!(format!("{:?}", tensor.squeeze(1)?), "u8 [2] on cpu: [1, 2]");
    assert_eq!(format!("{:?}", AnyTensor::from(tensor)), "u8 [2, 1] on cpu");
    Ok(())
}

#[test]
fn small_floats_keep_their_digits_and_debug_keeps_them_all() {
    let view = |values| tensor_core::View::<f32>::from_slice([2], values).unwrap();
    assert_eq!(view(&[1.234e-4, 1.2341e-4]).to_string(), "[0.00012340, 0.00012341]");
    let near = [1.0, 1f32.next_up()];
    assert_eq!(format!("{:?}", view(&near)), "f32 [2] on cpu: [1.0000000, 1.0000001]");
}
