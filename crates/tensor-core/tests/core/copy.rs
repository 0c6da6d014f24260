//! Copies between any two layouts, against a loop over the indices.

use rand::RngExt;
use rand::seq::SliceRandom;
use tensor_core::{Cpu, Device, Element, Isa, Result, Tensor, View, ViewMut, bf16, f16};

use crate::{Rng, cpu, seeded};

/// Where the elements of a shape lie in a buffer that has a margin at each end.
#[derive(Debug)]
struct Placement {
    origin: usize,
    strides: Vec<isize>,
    buffer_len: usize,
}

impl Placement {
    /// `axes` gives each axis with its step and its padding, the fastest first.
    fn new(shape: &[usize], margin: usize, axes: &[(usize, isize, usize)]) -> Placement {
        let (mut origin, mut strides, mut span) = (margin, vec![0; shape.len()], 1);
        for &(axis, step, padding) in axes {
            strides[axis] = step * span as isize;
            let reach = shape[axis].saturating_sub(1) * strides[axis].unsigned_abs();
            origin += if step < 0 { reach } else { 0 };
            span += reach + padding;
        }
        Placement { origin, strides, buffer_len: span + 2 * margin }
    }

    fn packed(shape: &[usize], fastest_first: &[usize]) -> Placement {
        Placement::new(shape, 17, &Vec::from_iter(fastest_first.iter().map(|&axis| (axis, 1, 0))))
    }

    fn random(rng: &mut Rng, shape: &[usize], may_repeat: bool) -> Placement {
        let steps: &[isize] = if may_repeat { &[-2, -1, 0, 2] } else { &[-2, -1, 2] };
        let mut axes = Vec::from_iter((0..shape.len()).rev().map(|axis| (axis, 1, 0)));
        if rng.random_ratio(3, 4) {
            axes.shuffle(rng);
        }
        for (_, step, padding) in &mut axes {
            if rng.random_ratio(1, 4) {
                *step = steps[rng.random_range(0..steps.len())];
            }
            *padding = usize::from(rng.random_ratio(1, 4));
        }
        Placement::new(shape, rng.random_range(16..32), &axes)
    }

    /// The position of each element, in row-major order.
    fn positions(&self, shape: &[usize]) -> Vec<usize> {
        shape.iter().zip(&self.strides).fold(vec![self.origin], |outer, (&size, &stride)| {
            let row =
                |at: usize| (0..size as isize).map(move |i| (at as isize + i * stride) as usize);
            outer.into_iter().flat_map(row).collect()
        })
    }
}

/// Each instruction set on one thread and on three.
fn devices() -> Vec<Device> {
    let build = |isa, threads| Cpu::builder().max_isa(isa).threads(threads).build().unwrap();
    Isa::available().flat_map(|isa| [build(isa, 1), build(isa, 3)]).collect()
}

struct Case<'a> {
    devices: &'a [Device],
    shape: &'a [usize],
    from: Placement,
    to: Placement,
}

impl Case<'_> {
    /// Compares the whole of the destination's buffer, so a stray write shows too.
    fn check<A: Element, B: Element>(&self) {
        let Case { devices, shape, from, to } = self;
        // Whole numbers below 251 stay apart in every type but `bool`, and none becomes 255.
        let value =
            |at: usize| ((at as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 % 251;
        let source = Vec::from_iter((0..from.buffer_len).map(|at| value(at).cast::<A>()));
        let blank = vec![255u8.cast::<B>(); to.buffer_len];
        let mut want = blank.clone();
        for (to, from) in to.positions(shape).into_iter().zip(from.positions(shape)) {
            want[to] = source[from].cast();
        }
        for device in *devices {
            let mut got = blank.clone();
            // SAFETY: a placement stays inside its buffer, and `to` has no step of zero.
            unsafe {
                let (start, end) =
                    (source.as_ptr().add(from.origin), got.as_mut_ptr().add(to.origin));
                let source = View::from_raw_parts(device, start, shape, &from.strides).unwrap();
                let target = ViewMut::from_raw_parts(device, end, shape, &to.strides).unwrap();
                source.convert_into(target).unwrap();
            }
            let wrong = got.iter().zip(&want).position(|(got, want)| got != want);
            let (a, b, cpu) = (A::DTYPE, B::DTYPE, device.as_cpu());
            assert_eq!(wrong, None, "{shape:?} on {cpu:?}: {a} {from:?} to {b} {to:?}");
        }
    }

    fn check_every_size_and_some_conversions(&self) {
        self.check::<u8, u8>();
        self.check::<bf16, bf16>();
        self.check::<f32, f32>();
        self.check::<i64, i64>();
        self.check::<f32, f16>();
        self.check::<bf16, f32>();
        self.check::<i32, f32>();
        self.check::<i8, i32>();
        self.check::<u8, f64>();
    }
}

fn check_random_layouts(devices: &[Device], rng: &mut Rng, shape: &[usize]) {
    let (from, to) = (Placement::random(rng, shape, true), Placement::random(rng, shape, false));
    Case { devices, shape, from, to }.check_every_size_and_some_conversions();
}

#[test]
fn small_copies_of_any_rank_reach_each_element_and_nothing_else() {
    let (devices, rng) = (devices(), &mut seeded(1));
    for _ in 0..600 {
        let rank = rng.random_range(0..=8);
        let sizes = usize::from(rng.random_ratio(9, 10))..=[1, 100, 75, 20, 7, 4, 3, 2, 2][rank];
        let shape = Vec::from_iter((0..rank).map(|_| rng.random_range(sizes.clone())));
        check_random_layouts(&devices, rng, &shape);
    }
}

#[test]
fn transposes_are_right_around_the_edges_of_vectors_and_blocks() {
    const SIZES: [usize; 12] = [2, 3, 4, 7, 8, 15, 16, 17, 31, 32, 33, 81];
    let devices = &devices();
    for shape in SIZES.iter().flat_map(|&rows| SIZES.map(|columns| [2, rows, columns])) {
        let (from, to) =
            (Placement::packed(&shape, &[1, 2, 0]), Placement::packed(&shape, &[2, 1, 0]));
        Case { devices, shape: &shape, from, to }.check_every_size_and_some_conversions();
    }
}

#[test]
fn copies_that_are_split_between_threads_reach_each_element_and_nothing_else() {
    let (devices, rng) = (&devices(), &mut seeded(2));
    for shape in [&[200_003][..], &[517, 389], &[3, 70_001], &[5, 201, 199], &[9001, 5, 5]] {
        let row_major = Vec::from_iter((0..shape.len()).rev());
        for order in [row_major.clone(), Vec::from_iter(0..shape.len())] {
            let (from, to) =
                (Placement::packed(shape, &order), Placement::packed(shape, &row_major));
            Case { devices, shape, from, to }.check_every_size_and_some_conversions();
        }
        for _ in 0..2 {
            check_random_layouts(devices, rng, shape);
        }
    }
}

#[test]
fn a_transpose_keeps_the_bits_of_signalling_nans() -> Result<()> {
    let bits = |row: usize, column: usize| 0x7f80_0001 + (40 * row + column) as u32;
    for device in devices() {
        let nans = Tensor::from_fn(&device, [40, 40], |i| f32::from_bits(bits(i[0], i[1])))?;
        let got = Vec::from_iter(nans.t().to_vec()?.into_iter().map(f32::to_bits));
        assert_eq!(got, Vec::from_iter((0..1600).map(|i| bits(i % 40, i / 40))));
    }
    Ok(())
}

#[test]
fn a_copy_broadcasts_to_its_destination() -> Result<()> {
    let mut target = Tensor::from_slice(&cpu(1), [2, 3], &[0; 6])?;
    View::from_slice([3], &[1, 2, 3])?.copy_into(&mut target)?;
    assert_eq!(target.to_vec()?, [1, 2, 3, 1, 2, 3]);
    View::from_slice([2, 1], &[4, 5])?.copy_into(&mut target.view_mut())?;
    assert_eq!(target.to_vec()?, [4, 4, 4, 5, 5, 5]);
    View::from_slice([], &[6.9f32])?.convert_into(target.view_mut().slice(1, 1..)?)?;
    assert_eq!(target.to_vec()?, [4, 6, 6, 5, 6, 6]);
    Ok(())
}

#[test]
fn one_part_of_a_tensor_can_be_copied_to_a_part_that_it_interleaves_with() -> Result<()> {
    let mut tensor = Tensor::from_iter(&cpu(1), [2, 4], 0..8)?;
    let (left, right) = tensor.view_mut().split_at(1, 2)?;
    left.t().copy_into(right)?;
    assert_eq!(tensor.to_vec()?, [0, 1, 0, 4, 4, 5, 1, 5]);
    Ok(())
}
