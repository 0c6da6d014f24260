//! What safe code cannot do.
//!
//! A program can fail to compile for any reason, so each case has two twins that must compile:
//! `wrong` alone, and `then` after `right`. That leaves only `then` after `wrong` to blame. A
//! nightly rustdoc checks the error code as well.

macro_rules! program {
    ($attributes:expr, $($line:expr),+) => {
        concat!(
            "```", $attributes, "\n",
            "#![allow(unused)]\n",
            "use tensor_core::*;\n",
            "use tensor_fill::{fill, zeros};\n",
            "let cpu = Device::cpu();\n",
            "let mut a = zeros::<f32>(&cpu, [2, 2])?;\n",
            "let mut b = a.clone();\n",
            "let mut scratch = Scratch::new(&cpu, 1024)?;\n",
            "let mut shared = SharedTensor::from(a.clone());\n",
            $($line, "\n",)+
            "Ok::<(), Error>(())\n",
            "```"
        )
    };
}

macro_rules! cases {
    ($($name:ident: $code:ident {
        wrong: $wrong:literal, right: $right:literal, then: $then:literal,
    })+) => {$(
        mod $name {
            #[doc = program!(concat!("compile_fail,", stringify!($code)), $wrong, $then)]
            mod is_refused {}
            #[doc = program!("", $wrong)]
            mod starts_well {}
            #[doc = program!("", $right, $then)]
            mod has_a_working_twin {}
        }
    )+};
}

cases! {
    reading_an_uninit: E0599 {
        wrong: "let x = Uninit::<f32>::new(&cpu, [2])?;",
        right: "let x = fill(Uninit::<f32>::new(&cpu, [2])?, 1.0)?;",
        then: "x.to_vec()?;",
    }
    logic_on_numbers: E0271 {
        wrong: "let x = a;",
        right: "let x = tensor_ops::gt(&a, 0.0)?;",
        then: "tensor_ops::not(&x)?;",
    }
    adding_bools: E0277 {
        wrong: "let mut x = zeros::<bool>(&cpu, [2])?;",
        right: "let mut x = zeros::<u8>(&cpu, [2])?;",
        then: "tensor_ops::add(&x, &x)?;",
    }
    negating_bools: E0277 {
        wrong: "let mut x = zeros::<bool>(&cpu, [2])?;",
        right: "let mut x = zeros::<u8>(&cpu, [2])?;",
        then: "tensor_ops::neg(&x)?;",
    }
    clamping_bools: E0277 {
        wrong: "let mut x = zeros::<bool>(&cpu, [2])?;",
        right: "let mut x = zeros::<u8>(&cpu, [2])?;",
        then: "tensor_ops::clamp(&x, &x, &x)?;",
    }
    multiplying_bools_in_place: E0277 {
        wrong: "let mut x = zeros::<bool>(&cpu, [2])?;",
        right: "let mut x = zeros::<u8>(&cpu, [2])?;",
        then: "tensor_ops::mul_assign(&mut x.clone(), &x)?;",
    }
    a_bitwise_op_on_floats: E0277 {
        wrong: "let mut x = zeros::<f32>(&cpu, [2])?;",
        right: "let mut x = zeros::<bool>(&cpu, [2])?;",
        then: "tensor_ops::bitwise_xor(&x, &x)?;",
    }
    shifting_bools: E0277 {
        wrong: "let mut x = zeros::<bool>(&cpu, [2])?;",
        right: "let mut x = zeros::<u8>(&cpu, [2])?;",
        then: "tensor_ops::shift_left(&x, &x)?;",
    }
    an_operator_on_bools: E0369 {
        wrong: "let mut x = zeros::<bool>(&cpu, [2])?;",
        right: "let mut x = zeros::<u8>(&cpu, [2])?;",
        then: "let y = &x * &x;",
    }
    a_mean_of_integers: E0277 {
        wrong: "let mut x = zeros::<i32>(&cpu, [2])?;",
        right: "let mut x = zeros::<f32>(&cpu, [2])?;",
        then: "tensor_ops::TensorOps::mean(&x, 0)?;",
    }
    a_product_of_integer_matrices: E0277 {
        wrong: "let mut x = zeros::<i32>(&cpu, [2])?;",
        right: "let mut x = zeros::<f32>(&cpu, [2])?;",
        then: "tensor_blas::matmul(&x, &x)?;",
    }
    a_dot_product_of_integers: E0277 {
        wrong: "let mut x = zeros::<i32>(&cpu, [2])?;",
        right: "let mut x = zeros::<f32>(&cpu, [2])?;",
        then: "tensor_blas::dot(&x, &x)?;",
    }
    an_axpy_of_integers: E0277 {
        wrong: "let mut x = zeros::<i32>(&cpu, [2])?;",
        right: "let mut x = zeros::<f32>(&cpu, [2])?;",
        then: "tensor_blas::axpy(2.0, x.clone(), &mut x)?;",
    }
    floats_as_indices: E0277 {
        wrong: "let mut x = zeros::<f32>(&cpu, [2])?;",
        right: "let mut x = zeros::<u32>(&cpu, [2])?;",
        then: "tensor_ops::gather(&a, 0, &x)?;",
    }
    a_scatter_add_of_bools: E0277 {
        wrong: "let mut x = zeros::<bool>(&cpu, [2])?;",
        right: "let mut x = zeros::<u8>(&cpu, [2])?;",
        then: "tensor_ops::scatter_add(&x, 0, zeros::<u32>(&cpu, [2])?, &x)?;",
    }
    an_uninit_as_an_operand: E0277 {
        wrong: "let x = Uninit::<f32>::new(&cpu, [2])?;",
        right: "let x = fill(Uninit::<f32>::new(&cpu, [2])?, 1.0)?;",
        then: "tensor_ops::gelu(&x)?;",
    }
    accumulating_into_an_uninit: E0277 {
        wrong: "let mut x = Uninit::<f32>::new(&cpu, [2, 2])?;",
        right: "let mut x = fill(Uninit::<f32>::new(&cpu, [2, 2])?, 1.0)?;",
        then: "tensor_blas::Matmul::new(&a, &b).accumulate_into(&mut x)?;",
    }
    reading_an_uninit_view: E0599 {
        wrong: "let x = scratch.windows().take::<f32>([2])?;",
        right: "let x = fill(scratch.windows().take::<f32>([2])?, 1.0)?;",
        then: "x.to_vec()?;",
    }
    an_uninit_view_as_an_operand: E0277 {
        wrong: "let x = scratch.windows().take::<f32>([2])?;",
        right: "let x = fill(scratch.windows().take::<f32>([2])?, 1.0)?;",
        then: "tensor_ops::gelu(&x)?;",
    }
    reading_a_write_only: E0599 {
        wrong: "let x = shared.write_only(&cpu)?;",
        right: "let x = shared.read_write(&cpu)?;",
        then: "x.to_vec()?;",
    }
    a_write_only_as_an_operand: E0277 {
        wrong: "let x = shared.write_only(&cpu)?;",
        right: "let x = shared.read_write(&cpu)?;",
        then: "tensor_ops::gelu(&x)?;",
    }
    accumulating_into_a_write_only: E0277 {
        wrong: "let x = shared.write_only(&cpu)?;",
        right: "let x = shared.read_write(&cpu)?;",
        then: "tensor_ops::add_assign(x, &a)?;",
    }
    setting_through_a_view: E0599 {
        wrong: "let mut x = a.view();",
        right: "let mut x = a.view_mut();",
        then: "x.set([0, 0], 1.0)?;",
    }
    assigning_through_a_view: E0594 {
        wrong: "let mut x = a.view();",
        right: "let mut x = a.view_mut();",
        then: "x[[0, 0]] = 1.0;",
    }
    a_view_as_a_destination: E0277 {
        wrong: "let x = a.view();",
        right: "let x = a.view_mut();",
        then: "fill(x, 1.0)?;",
    }
    a_borrowed_view_as_a_destination: E0277 {
        wrong: "let mut x = a.view();",
        right: "let mut x = a.view_mut();",
        then: "fill(&mut x, 1.0)?;",
    }
    two_view_muts_of_one_tensor: E0499 {
        wrong: "let x = a.view_mut().slice(0, ..1)?; let y = a.view_mut();",
        right: "let (x, y) = a.view_mut().split_at(0, 1)?;",
        then: "fill(x, 1.0)?; fill(y, 2.0)?;",
    }
    a_view_mut_beside_its_part: E0382 {
        wrong: "let x = a.view_mut(); let y = x.slice(0, ..1)?;",
        right: "let x = a.view_mut(); let y = b.view_mut().slice(0, ..1)?;",
        then: "fill(x, 1.0)?; fill(y, 2.0)?;",
    }
    cloning_a_view_mut: E0277 {
        wrong: "let x = a.view_mut();",
        right: "let x = a.view();",
        then: "Clone::clone(&x);",
    }
    broadcasting_a_view_mut: E0599 {
        wrong: "let x = a.view_mut();",
        right: "let x = a.view();",
        then: "x.broadcast_to([3, 2, 2])?;",
    }
    a_view_that_outlasts_a_borrow_of_its_view_mut: E0505 {
        wrong: "let x = a.view_mut(); let y = x.view();",
        right: "let x = a.view_mut(); let y = b.view();",
        then: "fill(x, 1.0)?; y.to_vec()?;",
    }
    two_lenders_of_one_scratch: E0499 {
        wrong: "let x = scratch.windows().take::<f32>([2])?; let mut rest = scratch.windows();",
        right: "let mut rest = scratch.windows(); let x = rest.take::<f32>([2])?;",
        then: "fill(rest.take([2])?, 2.0f32)?; fill(x, 1.0)?;",
    }
    one_tensor_as_operand_and_destination: E0502 {
        wrong: "let x = a.t();",
        right: "let x = b.t();",
        then: "tensor_blas::matmul_into(x, &b, &mut a)?;",
    }
    a_view_past_its_tensor: E0505 {
        wrong: "let x = a.t();",
        right: "let x = b.t();",
        then: "drop(a); x.to_vec()?;",
    }
    a_slice_past_its_tensor: E0505 {
        wrong: "let x = a.view().as_slice()?;",
        right: "let x = b.view().as_slice()?;",
        then: "drop(a); x.to_vec();",
    }
    a_view_past_the_callers_elements: E0505 {
        wrong: "let data = vec![1.0f32]; let x = View::from_slice([1], &data)?;",
        right: "let data = vec![1.0f32]; let x = View::from_slice([1], &[1.0f32])?;",
        then: "drop(data); x.to_vec()?;",
    }
    a_shared_view_across_write_only: E0502 {
        wrong: "let x = shared.read(&cpu)?;",
        right: "let x = shared.read(&cpu)?.to_tensor()?;",
        then: "fill(shared.write_only(&cpu)?, 1.0)?; x.to_vec()?;",
    }
    a_shared_view_across_read_write: E0502 {
        wrong: "let x = shared.read(&cpu)?;",
        right: "let x = shared.read(&cpu)?.to_tensor()?;",
        then: "shared.read_write(&cpu)?; x.to_vec()?;",
    }
    a_shared_view_past_its_copy: E0502 {
        wrong: "let x = shared.read(&cpu)?;",
        right: "let x = shared.read(&cpu)?.to_tensor()?;",
        then: "let _ = shared.drop_copy(&cpu); x.to_vec()?;",
    }
    a_shared_view_mut_across_a_read: E0502 {
        wrong: "let x = shared.read_write(&cpu)?;",
        right: "let x = a.view_mut();",
        then: "shared.read(&cpu)?; fill(x, 1.0)?;",
    }
    write_with_without_unsafe: E0133 {
        wrong: "macro_rules! block { ($call:expr) => { $call } }",
        right: "macro_rules! block { ($call:expr) => { unsafe { $call } } }",
        then: "block!((&mut a).write_with(|_| Ok(())))?;",
    }
}
