//! A formula as the steps of the kernels' interpreter, which keeps its values in numbered slots.

use tensor_core::DType;

use crate::backend::Pointwise::{self, *};
use crate::backend::{Formula, Term};

const MAX_TERMS: usize = Formula::MAX_TERMS;

/// Mirrors `Function` in `pointwise.cuh`, but for the cast that ends it.
const FUNCTIONS: [Pointwise; 56] = [
    Neg,
    Abs,
    Sign,
    Relu,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Rsqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Erf,
    Sigmoid,
    Gelu,
    GeluTanh,
    Silu,
    Not,
    Log1p,
    Expm1,
    Tan,
    Softplus,
    HardSigmoid,
    HardSwish,
    IsNan,
    IsInf,
    IsFinite,
    BitwiseNot,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Minimum,
    Maximum,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
    FloorDiv,
    Remainder,
    Atan2,
    LeakyRelu,
    Elu,
    BitwiseAnd,
    BitwiseOr,
    BitwiseXor,
    ShiftLeft,
    ShiftRight,
    IfElse,
];

// These two mirror the structs of their names in `map.cuh`.

#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
struct Step {
    function: u8,
    /// The types of the first operand and of the result.
    from: u8,
    to: u8,
    result: u8,
    /// Those past the function's arity repeat the last.
    operands: [u8; 3],
}

#[repr(C)]
pub(super) struct Steps {
    /// By the place of their term. The slot of each is `MAX_TERMS` more than that.
    constants: [u64; MAX_TERMS],
    steps: [Step; MAX_TERMS],
    count: u32,
}

/// The steps, and the slot of each term. Input `i` starts in slot `i`, and a slot is used again
/// once its value is dead, because the low ones are the quick ones.
pub(super) fn steps(formula: &Formula) -> (Steps, [u8; MAX_TERMS]) {
    let terms = formula.terms().iter().enumerate();
    let mut last_use: [usize; MAX_TERMS] = std::array::from_fn(|place| place);
    for (place, (term, _)) in terms.clone() {
        if let Term::Apply(function, operands) = term {
            operands[..function.arity()].iter().for_each(|&x| last_use[usize::from(x)] = place);
        }
    }
    formula.outputs().iter().for_each(|&x| last_use[usize::from(x)] = usize::MAX);

    let mut all = Steps { constants: [0; _], steps: [Step::default(); _], count: 0 };
    let (mut slots, mut taken) = ([0; MAX_TERMS], (1u128 << formula.inputs().len()) - 1);
    for (place, &(term, dtype)) in terms {
        slots[place] = match term {
            Term::Input(index) => index,
            Term::Constant(bytes) => {
                all.constants[place] = u64::from_le_bytes(bytes);
                (MAX_TERMS + place) as u8
            }
            Term::Apply(function, places) => {
                let places = [0, 1, 2].map(|i| places[i.min(function.arity() - 1)]);
                let operands = places.map(|x| slots[usize::from(x)]);
                for (x, slot) in places.into_iter().zip(operands) {
                    taken &= !(u128::from(last_use[usize::from(x)] == place) << slot);
                }
                let result = taken.trailing_ones() as u8;
                taken |= u128::from(last_use[place] > place) << result;
                let (from, to) = (formula.dtype(places[0]) as u8, dtype as u8);
                // The kernel computes a bool as an integer, of which only the lowest bit may flip.
                let function =
                    if (function, dtype) == (BitwiseNot, DType::Bool) { Not } else { function };
                all.steps[all.count as usize] =
                    Step { function: code(function), from, to, result, operands };
                all.count += 1;
                result
            }
        };
    }
    (all, slots)
}

fn code(function: Pointwise) -> u8 {
    let listed = FUNCTIONS.iter().position(|&listed| listed == function);
    assert!(listed.is_some() || matches!(function, Cast(_)), "{function:?} has no code");
    listed.unwrap_or(FUNCTIONS.len()) as u8
}

/// The bytes of a lane that holds any of the formula's values.
pub(super) fn word(formula: &Formula) -> usize {
    formula.terms().iter().map(|&(_, dtype)| dtype).map(DType::size).fold(2, usize::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_numbers_the_functions_alike() {
        let source = include_str!("pointwise.cuh").split(['{', '}']).nth(1).unwrap();
        let names = Vec::from_iter(source.split(',').map(|name| name.trim().to_lowercase()));
        for function in FUNCTIONS.into_iter().chain([Cast(DType::U8)]) {
            assert_eq!(names[usize::from(code(function))], function.name());
        }
    }

    #[test]
    fn a_chain_takes_no_more_slots_than_it_has_live_values() {
        let mut formula = Formula::EMPTY;
        let (x, half) = (formula.input(DType::F32).unwrap(), formula.constant(0.5, DType::F32));
        let mut last = half.unwrap();
        for _ in 0..20 {
            last = formula.apply(Mul, &[last, x]).unwrap();
        }
        formula.output(last).unwrap();
        let expected = [&[0, MAX_TERMS as u8 + 1][..], &[1; 19], &[0]].concat();
        assert_eq!(steps(&formula).1[..22], expected);
    }
}
