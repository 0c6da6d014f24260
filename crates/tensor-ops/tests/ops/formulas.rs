//! Random formulas in one pass and in place, against their functions one at a time.

use rand::RngExt;
use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::{
    AnyTensor, AsView, Cpu, DType, Device, Element, Isa, Result, Tensor, with_element,
};
use tensor_ops::__private::Op;
use tensor_ops::backend::Pointwise::{self, *};
use tensor_ops::backend::{Formula, Term};

use crate::harness::{Placed, Rng, any, assert_same, narrowed, seeded, shapes};

const TYPES: [DType; 9] = {
    use DType::*;
    [F32, F64, F16, Bf16, I32, I64, U8, U32, Bool]
};

const FUNCTIONS: [Pointwise; 36] = [
    Neg, Abs, Sign, Relu, Floor, Ceil, Round, Sqrt, Rsqrt, Exp, Log, Sin, Cos, Tanh, Erf, Sigmoid,
    Gelu, GeluTanh, Silu, Not, Add, Sub, Mul, Div, Pow, Minimum, Maximum, Eq, Ne, Lt, Le, Gt, Ge,
    And, Or, IfElse,
];

fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.random_range(0..from.len())]
}

/// Mostly of one type. It divides no integers, since the divisor might be zero.
fn random_formula(rng: &mut Rng) -> Result<Formula> {
    let (mut formula, usual) = (Formula::EMPTY, pick(rng, &TYPES));
    let dtype = |rng: &mut Rng| if rng.random_bool(0.8) { usual } else { pick(rng, &TYPES) };
    for _ in 0..rng.random_range(1..=Formula::MAX_INPUTS) {
        formula.input(dtype(rng))?;
    }
    let len = rng.random_range(formula.terms().len()..=Formula::MAX_TERMS);
    while formula.terms().len() < len {
        let count = formula.terms().len() as u8;
        let operands =
            [4, 48, 48].map(|reach| rng.random_range(count.saturating_sub(reach)..count));
        let function = match rng.random_range(0..12) {
            0 => {
                formula.constant(any::<f64>(rng), dtype(rng))?;
                continue;
            }
            1 => Cast(dtype(rng)),
            2..7 => pick(rng, &[Add, Sub, Mul, IfElse]),
            _ => pick(rng, &FUNCTIONS),
        };
        if function != Div || formula.dtype(operands[0]).is_float() {
            // One whose types do not fit is left out.
            _ = formula.apply(function, &operands[..function.arity()]);
        }
    }
    formula.output(len as u8 - 1)?;
    for _ in 0..rng.random_range(0..Formula::MAX_OUTPUTS) {
        formula.output(rng.random_range(0..len as u8))?;
    }
    Ok(formula)
}

/// # Safety
/// The inputs are written, and the outputs are exclusive but for inputs that are one of them.
unsafe fn run(formula: &Formula, inputs: &[RawView<'_>], outputs: &[RawView<'_>]) -> Result<()> {
    let (op, work) = (Op::Map(formula), Work::of(outputs[0].device()));
    // SAFETY: the caller's promise.
    unsafe { op.check(inputs, outputs, work).and_then(|()| op.run(inputs, outputs, work)) }
}

/// A [`Placed`] of any type.
trait Erased {
    fn place(&mut self, device: &Device) -> (*mut u8, Layout);
    fn packed(&self, shape: &[usize]) -> Result<AnyTensor>;
    fn assert_holds(&self, case: &str, expected: &AnyTensor) -> Result<()>;
}

impl<T: Element> Erased for Placed<T> {
    fn place(&mut self, device: &Device) -> (*mut u8, Layout) {
        let view = self.view_mut(device);
        (view.as_raw().ptr(), *view.as_raw().layout())
    }

    fn packed(&self, shape: &[usize]) -> Result<AnyTensor> {
        Ok(self.view().broadcast_to(shape)?.to_tensor()?.into())
    }

    fn assert_holds(&self, case: &str, expected: &AnyTensor) -> Result<()> {
        assert_same(case, &self.view().to_vec()?, &expected.view()?.to_vec()?);
        assert!(self.clone().surroundings_are_intact(), "{case}");
        Ok(())
    }
}

/// The value of every term, each from a call of its own.
fn one_by_one(formula: &Formula, inputs: &[AnyTensor], device: &Device) -> Result<Vec<AnyTensor>> {
    let mut values: Vec<AnyTensor> = Vec::new();
    for &(term, dtype) in formula.terms() {
        let filled = |bytes: [u8; 8]| {
            with_element!(dtype, T => {
                // SAFETY: the bytes are a constant's or zeros, and so start with a valid `T`.
                let value = unsafe { bytes.as_ptr().cast::<T>().read_unaligned() };
                Tensor::from_fn(device, inputs[0].shape(), |_| value).map(AnyTensor::from)
            })
        };
        values.push(match term {
            Term::Input(index) => inputs[usize::from(index)].try_clone()?,
            Term::Constant(bytes) => filled(bytes)?,
            Term::Apply(Cast(_), [x, ..]) => {
                with_element!(dtype, T => values[usize::from(x)].convert::<T>()?.into())
            }
            Term::Apply(function, places) => {
                let operands =
                    places[..function.arity()].iter().map(|&at| values[usize::from(at)].as_raw());
                let (types, operands): (Vec<_>, Vec<_>) = operands.map(|x| (x.dtype(), x)).unzip();
                let out = filled([0; 8])?;
                // SAFETY: the operands are tensors, and `out` is another.
                unsafe { run(&Formula::of(function, &types)?, &operands, &[out.as_raw()]) }?;
                out
            }
            _ => unreachable!("there are three kinds of term"),
        });
    }
    Ok(values)
}

fn check(rng: &mut Rng, shape: &[usize], device: &Device) -> Result<()> {
    let formula = random_formula(rng)?;
    let (mut operands, mut free) = (Vec::<(DType, Box<dyn Erased>)>::new(), Vec::new());
    for (index, &dtype) in formula.inputs().iter().enumerate() {
        let own = if index == 0 || rng.random() { shape.into() } else { narrowed(rng, shape) };
        free.extend((own == shape).then_some(index));
        with_element!(dtype, T => operands.push((dtype, Box::new(Placed::from_fn(rng, &own, any::<T>)))));
    }
    let packed: Result<Vec<_>> = operands.iter().map(|(_, x)| x.packed(shape)).collect();
    let expected = one_by_one(&formula, &packed?, device)?;

    let mut homes = Vec::new();
    for dtype in formula.outputs().iter().map(|&place| formula.dtype(place)) {
        match free.iter().position(|&index| operands[index].0 == dtype) {
            Some(at) if rng.random_bool(0.7) => homes.push(free.remove(at)),
            _ => {
                homes.push(operands.len());
                with_element!(dtype, T => operands.push((dtype, Box::new(Placed::<T>::blank(rng, shape)))));
            }
        }
    }
    let raw: Vec<_> = operands.iter_mut().map(|(dtype, x)| (*dtype, x.place(device))).collect();
    let view = |index: usize| {
        let (dtype, (ptr, layout)) = &raw[index];
        RawView::new(*ptr, *dtype, layout, device)
    };
    let inputs: Vec<_> = (0..formula.inputs().len()).map(view).collect();
    let outputs: Vec<_> = homes.iter().copied().map(view).collect();
    // SAFETY: each output is a buffer of its own, or is one input.
    unsafe { run(&formula, &inputs, &outputs) }?;
    let case = format!("{shape:?}, {:?} to {:?}", formula.terms(), formula.outputs());
    let mut results = homes.iter().zip(formula.outputs());
    results.try_for_each(|(&home, &place)| {
        operands[home].1.assert_holds(&case, &expected[usize::from(place)])
    })
}

#[test]
fn a_formula_gives_what_its_functions_give_one_by_one() -> Result<()> {
    let rng = &mut seeded(27);
    for isa in Isa::available() {
        for threads in [1, 3] {
            let device = Cpu::builder().max_isa(isa).threads(threads).build()?;
            shapes(rng, 150).iter().try_for_each(|shape| check(rng, shape, &device))?;
        }
    }
    Ok(())
}
