//! Ops as a planner uses them: in place, and in work memory that was measured beforehand.

use rand::{RngExt, SeedableRng};
use tensor_core::ErrorKind::{self, InvalidArgument, OutOfBounds};
use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{InPlace, Op, RawCall, Results};
use tensor_core::{
    AnyTensor, AsView, Cpu, DType, Device, Element, Isa, Result, Scratch, Tensor, with_element,
};
use tensor_ops::__private::Reduced;
use tensor_ops::__private::attention::ScaledDotProduct;
use tensor_ops::__private::concat::Concat;
use tensor_ops::__private::gather::{Gather, Indexing};
use tensor_ops::__private::map::Map;
use tensor_ops::__private::norm::Norm;
use tensor_ops::__private::one_hot::OneHot;
use tensor_ops::__private::pad::Pad;
use tensor_ops::__private::reduce::Reduce;
use tensor_ops::__private::rotary::Rotary;
use tensor_ops::__private::scan::Scan;
use tensor_ops::__private::scatter::Scatter;
use tensor_ops::__private::softmax::Softmax;
use tensor_ops::__private::sort::Sort;
use tensor_ops::__private::statistics::{Measure, Statistic};
use tensor_ops::__private::triangle::Triangle;
use tensor_ops::Pairing::{Halves, Interleaved};
use tensor_ops::backend::{Formula, Pointwise, Reduction};
use tensor_ops::{Combine, Padding};
use tensor_testkit::{TestDevice, fails};

type Rng = rand::rngs::Xoshiro256PlusPlus;

/// An op of one result, whatever its type.
trait Erased: std::fmt::Debug {
    fn result(&self, inputs: &[RawView<'_>]) -> Result<(DType, Layout)>;
    fn work_bytes(&self, inputs: &[RawView<'_>], out: RawView<'_>) -> Result<usize>;
    fn works_in_place(&self) -> bool;
    /// # Safety
    /// As for [`RawCall::check`] and [`RawCall::run`].
    unsafe fn run(
        &self,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()>;
}

impl<O: Op + std::fmt::Debug> Erased for O {
    fn result(&self, inputs: &[RawView<'_>]) -> Result<(DType, Layout)> {
        let mut results = Results::default();
        RawCall::new(self, inputs).results(&mut results)?;
        let (dtype, shape) = results.iter().next().expect("the op has a result");
        Ok((dtype, Layout::contiguous(shape)?))
    }

    fn work_bytes(&self, inputs: &[RawView<'_>], out: RawView<'_>) -> Result<usize> {
        RawCall::new(self, inputs).work_bytes(&[out])
    }

    fn works_in_place(&self) -> bool {
        self.in_place(0) != InPlace::Never
    }

    unsafe fn run(
        &self,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        let call = RawCall::new(self, inputs);
        // SAFETY: the inputs are written, and the run comes only after the check has passed.
        unsafe { call.check(outputs, work).and_then(|()| call.run(outputs, work)) }
    }
}

/// An op, and the type and shape of each input.
type Case = (Box<dyn Erased>, Vec<(DType, Vec<usize>)>);

fn reduce(reduction: Reduction, mask: u8, keep: bool) -> Reduce<'static> {
    Reduce { reduction, axes: Reduced { mask, keep }, formula: None }
}

fn cases(float: DType, [a, b, c]: [usize; 3]) -> Result<Vec<Case>> {
    let (x, indices) = (|shape: &[usize]| (float, shape.to_vec()), (DType::I32, vec![b]));
    let (cube, mask) = (|| x(&[a, b, c]), (DType::Bool, vec![b, c]));
    let qkv = vec![x(&[2 * a, b, 8]), x(&[a, c, 8]), x(&[a, c, 5])];
    let map = |function, dtype| Formula::of(function, &[dtype; 2]).map(Map).map(Box::new);
    let rotary = |pairing| Rotary::new(pairing, float, float).map(Box::new);
    let mut all: Vec<Case> = vec![
        (map(Pointwise::Pow, float)?, vec![cube(), x(&[b, 1])]),
        (map(Pointwise::Div, DType::I32)?, vec![(DType::I32, vec![a, c, b]), indices.clone()]),
        (Box::new(Norm { epsilon: 1e-5, centres: false }), vec![cube(), x(&[c])]),
        (Box::new(Norm { epsilon: 1e-5, centres: true }), vec![cube(), x(&[c]), x(&[c])]),
        (Box::new(Gather::along(1)), vec![x(&[a, 4, c]), indices.clone()]),
        (Box::new(OneHot { classes: 5, dtype: float }), vec![indices.clone()]),
        (Box::new(Scatter::adding(1)), vec![x(&[a, 4, c]), indices, cube()]),
        (
            Box::new(Scatter::elements(1, Combine::Add)),
            vec![x(&[a, 4, c]), (DType::I32, vec![a, b, c]), cube()],
        ),
        (Box::new(Pad::new(&[[0, 0], [1, 0], [2, 1]], Padding::Constant(1.0))?), vec![cube()]),
        (Box::new(Triangle { upper: true, diagonal: -1 }), vec![cube()]),
        (Box::new(Scan { axis: 1, multiplies: false }), vec![cube()]),
        (Box::new(Sort { axis: 1, gives_indices: true }), vec![cube()]),
        (Box::new(Sort { axis: 2, gives_indices: false }), vec![cube()]),
        (Box::new(Concat { axis: 1, stacks: false }), vec![cube(), x(&[a, 2, c])]),
        (rotary(Interleaved)?, vec![cube(), x(&[b, c / 2]), x(&[b, c / 2])]),
        (rotary(Halves)?, vec![cube(), x(&[c / 3]), x(&[c / 3])]),
        (Box::new(ScaledDotProduct::default()), qkv.clone()),
        (
            Box::new(ScaledDotProduct { causal: true, ..Default::default() }),
            [qkv, vec![mask]].concat(),
        ),
    ];
    for (axis, log) in [(0, true), (1, false), (2, false), (2, true)] {
        all.push((Box::new(Softmax { axis, log }), vec![cube()]));
    }
    for reduction in [Reduction::Mean, Reduction::Product, Reduction::Argmax] {
        for axes in [1, 2, 4, 5, 7] {
            for keep in [false, true] {
                all.push((Box::new(reduce(reduction, axes, keep)), vec![cube()]));
            }
        }
    }
    for (measure, mask) in
        [(Measure::Variance(0), 2), (Measure::LogSumExp, 4), (Measure::Norm(3.0), 5)]
    {
        all.push((
            Box::new(Statistic { measure, axes: Reduced { mask, keep: false } }),
            vec![cube()],
        ));
    }
    Ok(all)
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
fn work_bytes((op, inputs): &Case, device: &Device) -> Result<usize> {
    let layouts: Vec<_> =
        inputs.iter().map(|(_, shape)| Layout::contiguous(shape)).collect::<Result<_>>()?;
    let nowhere = |dtype, layout| RawView::new(std::ptr::null_mut(), dtype, layout, device);
    let views: Vec<_> =
        inputs.iter().zip(&layouts).map(|(input, layout)| nowhere(input.0, layout)).collect();
    let (dtype, result) = op.result(&views)?;
    op.work_bytes(&views, RawView::new(std::ptr::null_mut(), dtype, &result, device))
}

/// Runs it in `bytes` of lent memory, in place if it may be, and compares with the plain way.
fn check(rng: &mut Rng, (op, inputs): &Case, device: &Device, bytes: usize) -> Result<()> {
    let inputs = inputs.iter().map(|(dtype, shape)| Turned::new(rng, device, *dtype, shape));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let mut views: Vec<_> = inputs.iter().map(Turned::raw).collect();
    let (dtype, result) = op.result(&views)?;
    let in_place = op.works_in_place() && rng.random();
    let out =
        if in_place { inputs[0].twin()? } else { Turned::new(rng, device, dtype, result.shape())? };
    let plain = out.twin()?;
    // SAFETY: the inputs are tensors, and each output is another or, where the op allows, the first.
    let run =
        |views: &[RawView<'_>], out: &Turned, work| unsafe { op.run(views, &[out.raw()], work) };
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
        for bounds in [[2, 140, 130], [1, 2, 34_000], [1, 23_000, 3]] {
            let largest = cases(float, bounds)?;
            let bytes: Vec<_> =
                largest.iter().map(|case| work_bytes(case, device)).collect::<Result<_>>()?;
            let smaller = [(); 2].map(|()| {
                bounds.map(|most| [1, most, rng.random_range(1..=most)][rng.random_range(0..3)])
            });
            for sizes in smaller.into_iter().chain([bounds]) {
                for (case, &bytes) in cases(float, sizes)?.iter().zip(&bytes) {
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
    let add = Map(Formula::of(Pointwise::Add, &[DType::F32; 2])?);
    let (softmax, attention) = (Softmax { axis: 0, log: false }, ScaledDotProduct::default());
    let sum = reduce(Reduction::Sum, 5, false);
    let mean = reduce(Reduction::Mean, 1, false);
    let rotary = |dtype| Rotary::new(Halves, dtype, dtype);
    // SAFETY: the inputs are borrowed tensors, and each of these calls is refused before it writes.
    let check = |op: &dyn Erased, inputs: &[_], outputs: &[_]| unsafe {
        op.run(inputs, outputs, Work::of(&cpu))
    };
    fails(add.result(&[x]), InvalidArgument, "add: it takes 2 operands, not 1");
    fails(softmax.result(&[]), InvalidArgument, "softmax: it takes 1 operands, not 0");
    fails(attention.result(&[x; 5]), InvalidArgument, "attention: it takes 3 or 4 operands, not 5");
    fails(check(&Map(Formula::EMPTY), &[], &[]), InvalidArgument, "fused: it has no destination");
    fails(sum.result(&[x]), OutOfBounds, "sum: shape [1, 1] has no axis 2");
    fails(check(&add, &[x, x], &[]), InvalidArgument, "add: it has 1 results and 0 destinations");
    let (labels, message) =
        (Gather::by(Indexing::Labels), "gather: the label -1 is not one of the 1 classes");
    fails(check(&labels, &[x, n], &[x]), OutOfBounds, message);
    let mixed = "the operands are f32 and i32, and must have one type";
    for (result, message) in [
        (add.result(&[x, n]).map(drop), "add: operand 1 is i32, and must be f32"),
        (check(&softmax, &[x], &[n]), "softmax: the result is f32 and the destination i32"),
        (softmax.result(&[n]).map(drop), "softmax: the elements are i32, and must be floats"),
        (mean.result(&[n]).map(drop), "mean: the elements are i32, and must be floats"),
        (attention.result(&[x, x, x, n]).map(drop), "attention: the mask is i32, and must be bool"),
        (attention.result(&[x, x, n]).map(drop), &format!("attention: {mixed}")),
        (
            Norm { epsilon: 0.0, centres: false }.result(&[x, n]).map(drop),
            &format!("rms_norm: {mixed}"),
        ),
        (
            Concat { axis: 0, stacks: false }.result(&[x.with_layout(n.layout()), n]).map(drop),
            &format!("concat: {mixed}"),
        ),
        (Scatter::adding(0).result(&[x, n, n]).map(drop), &format!("scatter_add: {mixed}")),
        (rotary(DType::F32)?.result(&[x, x, n]).map(drop), &format!("rotary: {mixed}")),
        (
            rotary(DType::F64)?.result(&[x; 3]).map(drop),
            "rotary: the op was made for other types than f32 and f32",
        ),
    ] {
        fails(result, ErrorKind::DType, message);
    }
    Ok(())
}
