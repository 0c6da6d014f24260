//! Copies, conversions and gathers, which move or round elements and compute nothing.

use rand::RngExt;
use tensor_core::ErrorKind::OutOfBounds;
use tensor_core::{
    DType, Device, Element, IndexElement, Result, Tensor, Uninit, bf16, f16, with_element,
};
use tensor_ops::{cast_into, gather, gather_into};
use tensor_testkit::fails;

use crate::Target;
use crate::compare::{TYPES, assert_same, bits, from_bits, to_bits};
use crate::placed::{Placer, Values, any_shape, seeded};

cases! {
    EachIsa => [edge_values_convert_as_cast_does for TYPES];
    Nothing => [
        any_strides_are_followed for TYPES,
        big_transposes_keep_every_bit for [DType::I8, DType::U8, DType::F16, DType::F32, DType::F64],
        every_half_converts_as_cast_does,
        values_around_a_tie_round_once_to_a_half,
        a_bad_index_leaves_the_destination_alone,
        many_elements_are_converted_and_gathered,
    ];
}

/// Values that every type but bool holds, and that a bool turns into both of its own.
const SMALL: Values = |rng, _| rng.random_range(-30..100).max(0).into();

fn any_strides_are_followed(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let mut shapes = vec![vec![], vec![2, 3, 2, 1, 2, 3, 2, 2], vec![3, 40, 35]];
    shapes.extend((0..30).map(|_| any_shape(&mut placer.rng)));
    for shape in shapes {
        let (from, mut to) = (placer.any(&shape, SMALL)?, placer.any_destination(&shape)?);
        let case = &format!("{from:?} to {to:?}");
        with_element!(dtype, T => from.view::<T>().copy_into(to.view_mut()))?;
        assert_same(&to.result(case)?, &from.values, case);
    }
    Ok(())
}

fn big_transposes_keep_every_bit(target: Target, dtype: DType) -> Result<()> {
    with_element!(dtype, T => transposes::<T>(target))
}

fn transposes<T: Element>(target: Target) -> Result<()> {
    let (device, rng) = (target.open()?, &mut seeded(1));
    let many_tiles = [1, 33, 16 * target.many_blocks() + 5];
    for shape @ [batch, rows, columns] in [[1, 301, 259], [3, 64, 96], [5, 17, 40], many_tiles] {
        let elements: Vec<T> =
            (0..batch * rows * columns).map(|_| from_bits(rng.random())).collect();
        let from = Tensor::from_slice(&device, shape, &elements)?;
        let at = |i: usize| {
            let (item, column, row) = (i / (rows * columns), i / rows % columns, i % rows);
            to_bits(elements[(item * rows + row) * columns + column])
        };
        let turned = from.t().to_tensor()?;
        let want = Vec::from_iter((0..elements.len()).map(at));
        assert_same(&bits(&turned)?, &want, &format!("from {shape:?}"));
        let mut back = tensor_fill::zeros_like(&from)?;
        turned.copy_into(back.view_mut().t())?;
        assert_same(&bits(back)?, &bits(from)?, &format!("into {shape:?}"));
    }
    Ok(())
}

/// Converts to `B`, packed and backwards. A NaN may change its payload unless it keeps its type.
fn convert<A: Element, B: Element>(device: &Device, values: &[A]) -> Result<()> {
    let from = Tensor::from_slice(device, [values.len()], values)?;
    let packed = from.convert::<B>()?;
    let to = Uninit::<B>::new(device, [values.len()])?;
    let mut backwards = cast_into(from.flip(0)?, to)?.to_vec()?;
    backwards.reverse();
    for results in [packed.to_vec()?, backwards] {
        for (&value, got) in values.iter().zip(results) {
            let want = value.cast::<B>();
            let right = match A::DTYPE == B::DTYPE {
                true => to_bits(got) == to_bits(value),
                false if want.cast::<f64>().is_nan() => got.cast::<f64>().is_nan(),
                false => to_bits(got) == to_bits(want),
            };
            assert!(right, "{} {value:?} became {} {got:?}, not {want:?}", A::DTYPE, B::DTYPE);
        }
    }
    Ok(())
}

fn convert_to_all<A: Element>(device: &Device, values: &[A]) -> Result<()> {
    TYPES.into_iter().try_for_each(|to| with_element!(to, B => convert::<A, B>(device, values)))
}

/// Each power of two where some type's range or precision ends, the ties of each float type above
/// it, and their neighbours.
fn edges() -> (Vec<f64>, Vec<i64>) {
    let mut floats = vec![0.0, 0.1, 0.75, 1.5, 2.5, 127.5, 255.5, 65504.0, 65519.9, 65520.0, 1e300];
    floats.extend([f64::NAN, f64::INFINITY, f64::MAX, f64::MIN_POSITIVE, 5e-324, f32::MAX.into()]);
    let small = [-150, -149, -134, -133, -127, -126, -25, -24, -15, -14, -1];
    let mut integers = vec![0, 255, 65504, 65519, 65520, i64::MAX];
    for power in small.into_iter().chain([0, 1, 7, 8, 11, 15, 16, 24, 31, 32, 53, 62, 63, 64, 127])
    {
        let base = 2f64.powi(power);
        let ties = [8, 11, 24].into_iter().flat_map(|digits| {
            [1.0, 3.0, -0.5].map(|halves| base + halves * 2f64.powi(power - digits))
        });
        for x in ties.chain([base, 1.5 * base]) {
            floats.extend([x, x.next_up(), x.next_down()]);
            floats.extend([(x as f32).next_up(), (x as f32).next_down()].map(f64::from));
            integers.extend([-1, 0, 1].map(|step| (x as i64).wrapping_add(step)));
        }
    }
    let floats = floats.into_iter().flat_map(|x| [x, -x]).collect();
    (floats, integers.into_iter().flat_map(|x| [x, x.wrapping_neg()]).collect())
}

fn edge_values_convert_as_cast_does(target: Target, dtype: DType) -> Result<()> {
    let (device, (floats, integers)) = (target.open()?, edges());
    with_element!(dtype, A => {
        let values = floats.iter().map(|x| x.cast()).chain(integers.iter().map(|x| x.cast()));
        convert_to_all::<A>(&device, &Vec::from_iter(values))
    })
}

fn every_half_converts_as_cast_does(target: Target) -> Result<()> {
    let device = target.open()?;
    convert_to_all(&device, &Vec::from_iter((0..=u16::MAX).map(f16::from_bits)))?;
    convert_to_all(&device, &Vec::from_iter((0..=u16::MAX).map(bf16::from_bits)))
}

fn values_around_a_tie_round_once_to_a_half(target: Target) -> Result<()> {
    let device = target.open()?;
    round_ties::<f16>(&device, f16::MAX.to_bits().into())?;
    round_ties::<bf16>(&device, bf16::MAX.to_bits().into())
}

/// The tie above each finite value goes to the even side, and its neighbours to their own.
fn round_ties<H: Element>(device: &Device, most: u64) -> Result<()> {
    let value = |bits| from_bits::<H>(bits).cast::<f64>();
    let ties = Vec::from_iter((0..most).map(|below| (value(below) + value(below + 1)) / 2.0));
    let want = Vec::from_iter((0..most).flat_map(|below| [below, below + below % 2, below + 1]));
    let doubles = ties.iter().flat_map(|&x| [x.next_down(), x, x.next_up()]);
    let singles = ties.iter().map(|&x| x as f32).flat_map(|x| [x.next_down(), x, x.next_up()]);
    let from_doubles = Tensor::from_iter(device, [want.len()], doubles)?.convert::<H>()?;
    assert_same(&bits(from_doubles)?, &want, &format!("f64 to {}", H::DTYPE));
    let from_singles = Tensor::from_iter(device, [want.len()], singles)?.convert::<H>()?;
    assert_same(&bits(from_singles)?, &want, &format!("f32 to {}", H::DTYPE));
    Ok(())
}

fn a_bad_index_leaves_the_destination_alone(target: Target) -> Result<()> {
    let device = target.open()?;
    refuse(&device, 1, 0, [5u32, 6])?;
    refuse(&device, 700, 300, [u32::MAX, 5])?;
    refuse(&device, 700, 33, [-6, i32::MIN])?;
    refuse(&device, 700, 0, [1i64 << 32, 9])?;
    refuse(&device, 700, 699, [i64::MIN, 0])?;
    let len = target.many_elements();
    refuse(&device, len, len - 2, [i64::MAX, -7])
}

/// Puts the first of `bad` at `place`, and the second, which is not the one to report, at the end.
fn refuse<I: IndexElement>(device: &Device, len: usize, place: usize, bad: [I; 2]) -> Result<()> {
    let mut indices = vec![4.cast::<I>(); len];
    (indices[len - 1], indices[place]) = (bad[1], bad[0]);
    let x = tensor_fill::ones::<u8>(device, [5])?;
    let mut to = tensor_fill::full(device, [len], 9)?;
    let outcome = gather_into(&x, 0, Tensor::from_vec(device, [len], indices)?, &mut to);
    fails(outcome, OutOfBounds, &format!("gather: index {} is not in axis 0 of [5]", bad[0]));
    assert_same(&to.to_vec()?, &vec![9; len], "the destination");
    assert_eq!(gather(&x, 0, tensor_fill::full(device, [1], 4.cast::<I>())?)?.to_vec()?, [1]);
    Ok(())
}

fn many_elements_are_converted_and_gathered(target: Target) -> Result<()> {
    let (device, len) = (target.open()?, target.many_elements() as u32);
    let counting = Tensor::from_iter(&device, [len as usize], 0..len)?;
    let backwards = counting.flip(0)?.convert::<i64>()?;
    assert_same(&backwards.to_vec()?, &Vec::from_iter((0..len.into()).rev()), "convert");
    let gathered = gather(&counting, 0, &backwards)?;
    assert_same(&gathered.to_vec()?, &Vec::from_iter((0..len).rev()), "gather");
    Ok(())
}
