//! `Op` as a planner uses it: in place, and in work memory that was measured beforehand.

use rand::{RngExt, SeedableRng};
use tensor_core::ErrorKind::{self, InvalidArgument, OutOfBounds};
use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::{
    AnyTensor, AsView, Cpu, DType, Device, Element, Isa, Result, Scratch, Tensor, with_element,
};
use tensor_ops::__private::Op;
use tensor_ops::backend::{Formula, Pointwise, Reduction};
use tensor_testkit::{TestDevice, fails};

type Rng = rand::rngs::Xoshiro256PlusPlus;

/// An op, and the type and shape of each input.
type Case<'a> = (Op<'a>, Vec<(DType, Vec<usize>)>);

fn cases<'a>(float: DType, formulas: &'a [Formula; 2], [a, b, c]: [usize; 3]) -> Vec<Case<'a>> {
    let (x, indices) = (|shape: &[usize]| (float, shape.to_vec()), (DType::I32, vec![b]));
    let (cube, mask) = (|| x(&[a, b, c]), (DType::Bool, vec![b, c]));
    let qkv = vec![x(&[2 * a, b, 8]), x(&[a, c, 8]), x(&[a, c, 5])];
    let mut all = vec![
        (Op::Map(&formulas[0]), vec![cube(), x(&[b, 1])]),
        (Op::Map(&formulas[1]), vec![(DType::I32, vec![a, c, b]), indices.clone()]),
        (Op::Norm { epsilon: 1e-5 }, vec![cube(), x(&[c])]),
        (Op::Norm { epsilon: 1e-5 }, vec![cube(), x(&[c]), x(&[c])]),
        (Op::Gather { axis: 1, from_end: false }, vec![x(&[a, 4, c]), indices.clone()]),
        (Op::ScatterAdd { axis: 1 }, vec![x(&[a, 4, c]), indices, cube()]),
        (Op::Concat { axis: 1 }, vec![cube(), x(&[a, 2, c])]),
        (Op::Rotary { interleaved: true }, vec![cube(), x(&[b, c / 2]), x(&[b, c / 2])]),
        (Op::Rotary { interleaved: false }, vec![cube(), x(&[c / 3]), x(&[c / 3])]),
        (Op::Attention { causal: false, scale: None }, qkv.clone()),
        (Op::Attention { causal: true, scale: None }, [qkv, vec![mask]].concat()),
    ];
    for (axis, log) in [(0, true), (1, false), (2, false), (2, true)] {
        all.push((Op::Softmax { axis, log }, vec![cube()]));
    }
    for reduction in [Reduction::Mean, Reduction::Product, Reduction::Argmax] {
        all.extend([1, 2, 4, 5, 7].map(|axes| (Op::Reduce { reduction, axes }, vec![cube()])));
    }
    all
}

/// A tensor, seen with its axes turned round by a random count.
struct Turned(AnyTensor, Layout);

impl Turned {
    /// Floats near 1, and integers from 1 to 3.
    fn new(rng: &mut Rng, device: &Device, dtype: DType, shape: &[usize]) -> Result<Turned> {
        let (turns, mut stored) = (rng.random_range(0..shape.len().max(1)), shape.to_vec());
        let mut axes: Vec<_> = (0..shape.len()).collect();
        stored.rotate_left(turns);
        axes.rotate_right(turns);
        let range = if dtype.is_float() { 0.9..1.1 } else { 1.0..4.0f64 };
        with_element!(dtype, T => {
            let tensor = Tensor::<T>::from_fn(device, stored, |_| rng.random_range(range.clone()).cast())?;
            let layout = *tensor.permute(axes)?.as_raw().layout();
            Ok(Turned(tensor.into(), layout))
        })
    }

    fn raw(&self) -> RawView<'_> {
        self.0.as_raw().with_layout(&self.1)
    }

    fn twin(&self) -> Result<Turned> {
        Ok(Turned(self.0.try_clone()?, self.1))
    }

    fn values(&self) -> Result<Vec<f64>> {
        self.0.convert::<f64>()?.to_vec()
    }
}

/// Asks with no memory behind the views.
fn work_bytes((op, inputs): &Case<'_>, device: &Device) -> Result<usize> {
    let layouts: Vec<_> =
        inputs.iter().map(|(_, shape)| Layout::contiguous(shape)).collect::<Result<_>>()?;
    let nowhere = |dtype, layout| RawView::new(std::ptr::null_mut(), dtype, layout, device);
    let views: Vec<_> =
        inputs.iter().zip(&layouts).map(|(input, layout)| nowhere(input.0, layout)).collect();
    let (dtype, result) = op.result(&views)?;
    op.work_bytes(&views, &[RawView::new(std::ptr::null_mut(), dtype, &result, device)])
}

/// Runs it in `bytes` of lent memory, in place if it may be, and compares with the plain way.
fn check(rng: &mut Rng, (op, inputs): &Case<'_>, device: &Device, bytes: usize) -> Result<()> {
    let inputs = inputs.iter().map(|(dtype, shape)| Turned::new(rng, device, *dtype, shape));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let mut views: Vec<_> = inputs.iter().map(Turned::raw).collect();
    let (dtype, result) = op.result(&views)?;
    let may_alias = !matches!(
        op,
        Op::Reduce { .. } | Op::Gather { .. } | Op::Concat { .. } | Op::Attention { .. }
    );
    let in_place = may_alias && rng.random();
    let out =
        if in_place { inputs[0].twin()? } else { Turned::new(rng, device, dtype, result.shape())? };
    let plain = out.twin()?;
    // SAFETY: the inputs are tensors, and each output is another or, where the op allows, the first.
    let run = |views: &[RawView<'_>], out: &Turned, work| unsafe {
        op.check(views, &[out.raw()], work).and_then(|()| op.run(views, &[out.raw()], work))
    };
    run(&views, &plain, Work::of(device))?;
    if in_place {
        views[0] = out.raw();
    }
    device.trim();
    let mut scratch = Scratch::new(device, bytes)?;
    // SAFETY: the scratch is aligned, and is used for nothing else.
    let work = unsafe { Work::lent(device, scratch.as_mut_ptr(), bytes) };
    let (case, before) = (format!("{op:?} of {:?}", views[0].layout()), device.stats().allocations);
    run(&views, &out, work).map_err(|error| error.within(&case))?;
    assert_eq!(device.stats().allocations, before, "{case}");
    assert!(out.values()? == plain.values()?, "{case}");
    Ok(())
}

#[test]
fn the_work_memory_of_the_largest_sizes_serves_smaller_ones_other_strides_and_in_place()
-> Result<()> {
    let rng = &mut Rng::seed_from_u64(28);
    let mut devices = vec![(*TestDevice::new()).clone()];
    for (isa, threads) in Isa::available().zip([3, 1, 3, 1]) {
        devices.push(Cpu::builder().max_isa(isa).threads(threads).build()?);
    }
    for (device, float) in
        devices.iter().flat_map(|device| [(device, DType::F32), (device, DType::F16)])
    {
        let formulas = [
            Formula::of(Pointwise::Pow, &[float; 2])?,
            Formula::of(Pointwise::Div, &[DType::I32; 2])?,
        ];
        for bounds in [[2, 140, 130], [1, 2, 34_000], [1, 23_000, 3]] {
            let largest = cases(float, &formulas, bounds);
            let bytes: Vec<_> =
                largest.iter().map(|case| work_bytes(case, device)).collect::<Result<_>>()?;
            let smaller = [(); 2].map(|()| {
                bounds.map(|most| [1, most, rng.random_range(1..=most)][rng.random_range(0..3)])
            });
            for sizes in smaller.into_iter().chain([bounds]) {
                for (case, &bytes) in cases(float, &formulas, sizes).iter().zip(&bytes) {
                    check(rng, case, device, bytes)?;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn what_the_eager_signatures_rule_out_is_an_error() -> Result<()> {
    let cpu = Device::cpu();
    let (x, n) =
        (Tensor::from_slice(&cpu, [1, 1], &[1.0f32])?, Tensor::from_slice(&cpu, [1], &[-1])?);
    let (x, n) = (x.as_raw(), n.as_raw());
    let add = Formula::of(Pointwise::Add, &[DType::F32; 2])?;
    let (add, softmax) = (Op::Map(&add), Op::Softmax { axis: 0, log: false });
    let (sum, mean) = (
        Op::Reduce { reduction: Reduction::Sum, axes: 5 },
        Op::Reduce { reduction: Reduction::Mean, axes: 1 },
    );
    let (attention, gather) =
        (Op::Attention { causal: false, scale: None }, Op::Gather { axis: 0, from_end: false });
    // SAFETY: the inputs are borrowed tensors.
    let check = |op: Op<'_>, inputs: &[_], outputs: &[_]| unsafe {
        op.check(inputs, outputs, Work::of(&cpu))
    };
    fails(add.result(&[x]), InvalidArgument, "add: it takes 2 operands, not 1");
    fails(softmax.result(&[]), InvalidArgument, "softmax: it does not take 0 operands");
    fails(Op::Map(&Formula::EMPTY).result(&[]), InvalidArgument, "copy: the formula has no output");
    fails(sum.result(&[x]), OutOfBounds, "sum: shape [1, 1] has no axis 2");
    fails(check(add, &[x, x], &[]), InvalidArgument, "add: it has 1 results and 0 destinations");
    fails(check(gather, &[x, n], &[x]), OutOfBounds, "gather: index -1 is not in axis 0 of [1, 1]");
    let mixed = "the operands are f32 and i32, and must have one type";
    for (result, message) in [
        (add.result(&[x, n]).map(drop), "add: operand 1 is i32, and must be f32"),
        (check(softmax, &[x], &[n]), "softmax: the result is f32 and the destination i32"),
        (softmax.result(&[n]).map(drop), "softmax: the elements are i32, and must be floats"),
        (mean.result(&[n]).map(drop), "mean: the elements are i32, and must be floats"),
        (attention.result(&[x, x, x, n]).map(drop), "attention: the mask is i32, and must be bool"),
        (attention.result(&[x, x, n]).map(drop), &format!("attention: {mixed}")),
        (Op::Norm { epsilon: 0.0 }.result(&[x, n]).map(drop), &format!("rms_norm: {mixed}")),
        (
            Op::Concat { axis: 0 }.result(&[x.with_layout(n.layout()), n]).map(drop),
            &format!("concat: {mixed}"),
        ),
        (Op::ScatterAdd { axis: 0 }.result(&[x, n, n]).map(drop), &format!("scatter_add: {mixed}")),
        (
            Op::Rotary { interleaved: true }.result(&[x, x, n]).map(drop),
            &format!("rotary: {mixed}"),
        ),
    ] {
        fails(result, ErrorKind::DType, message);
    }
    Ok(())
}
