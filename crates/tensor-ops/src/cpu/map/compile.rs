//! Turning a formula into a program: choosing each term's loop, and giving its elements a place.

#![forbid(unsafe_code)]

use tensor_core::{DType, Isa};

use super::grid::Grid;
use super::program::{Place, Program, REGISTERS, SCALARS, Scalar, Source, Step, TERMS, Value};
use crate::backend::{Formula, Pointwise, Term};
use crate::cpu::function::Function;

/// The elements from which views are unlikely to be in cache.
const STREAMED: usize = 1 << 19;

/// Fills an empty program with the steps of `formula`, whose views `grid` has.
pub(super) fn compile(program: &mut Program, isa: Isa, formula: &Formula, grid: &Grid<'_>) {
    let mut compiler = Compiler {
        program,
        isa,
        formula,
        grid,
        last_use: last_uses(formula),
        values: [Value::default(); TERMS],
        busy: 0,
        stored: [false; Formula::MAX_OUTPUTS],
    };
    for (at, &(_, dtype)) in formula.terms().iter().enumerate() {
        if compiler.last_use[at] > 0 {
            compiler.values[at] = match shortcut(formula.terms(), at) {
                Term::Constant(bytes) => compiler.scalar(Source::Constant(bytes), dtype),
                Term::Input(input) => compiler.input(at, input, dtype),
                Term::Apply(pointwise, operands) => compiler.apply(at, pointwise, operands, dtype),
            };
        }
    }
    compiler.store_outputs();
    if grid.count() >= STREAMED && !program.is_one_loop() {
        program.streams = streams(grid);
    }
}

struct Compiler<'a> {
    program: &'a mut Program,
    isa: Isa,
    formula: &'a Formula,
    grid: &'a Grid<'a>,
    /// For each term, the last that reads it, or zero if no output depends on it.
    last_use: [u8; TERMS],
    /// Where each term so far has its elements.
    values: [Value; TERMS],
    /// The registers that hold a term which is still to be read, as bits.
    busy: u64,
    /// Which outputs a step writes directly.
    stored: [bool; Formula::MAX_OUTPUTS],
}

impl Compiler<'_> {
    /// An input is read where it lies if it is packed there, and is otherwise loaded into a register.
    #[inline(always)]
    fn input(&mut self, at: usize, input: u8, dtype: DType) -> Value {
        let view = self.view_of(input);
        if self.grid.is_scalar(view) {
            return self.scalar(Source::View(view as u8), dtype);
        }
        // An input that is an output too is copied, since another output's store may overwrite it.
        if self.grid.is_packed(view) && self.last_use[at] != END {
            return Value { place: view as Place, repeats: false };
        }
        let to = self.register(dtype, self.grid.repeats(view));
        self.push(Step::Load { view: view as u8, to, size: dtype.size() as u8 }, 1);
        to
    }

    /// A function of scalars is a scalar. Any other goes straight to its output if it can, or else to a
    /// register.
    #[inline(always)]
    fn apply(&mut self, at: usize, pointwise: Pointwise, operands: [u8; 3], dtype: DType) -> Value {
        // The last operand stands in for those that the function lacks.
        let last = pointwise.arity() - 1;
        let operands = [0, 1, 2].map(|i| operands[last.min(i)]);
        let function = match operands.map(|operand| self.formula.dtype(operand)) {
            [first, second, _] if last == 1 && first != second => {
                Function::with_scalar(self.isa, pointwise, dtype, first != dtype)
            }
            [.., from] => Function::new(self.isa, pointwise, from, dtype),
        };
        let from = operands.map(|operand| self.values[usize::from(operand)]);
        if from.iter().all(|value| usize::from(value.place) >= SCALARS) {
            return self.scalar(Source::Apply { function, from: from.map(|x| x.place) }, dtype);
        }
        let repeats = from.iter().all(|value| value.repeats);
        let output = if repeats { None } else { self.claim_output(at) };
        let to = output.unwrap_or_else(|| self.register(dtype, repeats));
        let cost = if repeats { 0 } else { cost(pointwise) };
        self.push(Step::Apply { function, from, to, size: dtype.size() as u8 }, cost);
        operands.into_iter().for_each(|operand| self.release(operand.into(), at));
        to
    }

    /// An output that the term `at` can be written to directly: one of its own that is packed, and that
    /// holds no input which a later term reads.
    #[inline(always)]
    fn claim_output(&mut self, at: usize) -> Option<Value> {
        let (grid, outputs) = (self.grid, self.formula.outputs());
        let holds_live_input = |output: usize| {
            self.formula.terms().iter().zip(&self.last_use).any(|(&(term, _), &last)| {
                matches!(term, Term::Input(input) if usize::from(last) > at
                    && grid.view(self.view_of(input)).ptr() == grid.view(output).ptr())
            })
        };
        let output = (0..outputs.len()).find(|&output| {
            usize::from(outputs[output]) == at
                && grid.is_packed(output)
                && !holds_live_input(output)
        })?;
        self.stored[output] = true;
        Some(Value { place: output as Place, repeats: false })
    }

    /// Adds a store for each output that no step has written directly.
    #[inline(always)]
    fn store_outputs(&mut self) {
        for (output, &term) in self.formula.outputs().iter().enumerate() {
            if !self.stored[output] {
                let (from, size) =
                    (self.values[usize::from(term)], self.formula.dtype(term).size());
                self.push(Step::Store { from, view: output as u8, size: size as u8 }, 1);
            }
        }
    }

    #[inline(always)]
    fn scalar(&mut self, source: Source, dtype: DType) -> Value {
        let place = (SCALARS + self.program.scalars.len()) as Place;
        self.program.scalars.push(Scalar { source, size: dtype.size() as u8 });
        Value { place, repeats: true }
    }

    /// Takes the first free register.
    fn register(&mut self, dtype: DType, repeats: bool) -> Value {
        let register = self.busy.trailing_ones() as usize;
        self.busy |= 1 << register;
        self.program.registers = self.program.registers.max(register + 1);
        self.program.widest = self.program.widest.max(dtype.size());
        Value { place: (REGISTERS + register) as Place, repeats }
    }

    /// Frees the register of `term`, if it has one and `reader` is the last to read it.
    #[inline(always)]
    fn release(&mut self, term: usize, reader: usize) {
        let place = usize::from(self.values[term].place);
        if usize::from(self.last_use[term]) == reader && (REGISTERS..SCALARS).contains(&place) {
            self.busy &= !(1 << (place - REGISTERS));
        }
    }

    #[inline(always)]
    fn push(&mut self, step: Step, cost: usize) {
        self.program.steps.push(step);
        self.program.cost += cost;
    }

    /// The number of an input among the grid's views.
    #[inline(always)]
    fn view_of(&self, input: u8) -> usize {
        self.formula.outputs().len() + usize::from(input)
    }
}

/// The packed views, each once, as bits. Fetching them ahead keeps memory busy during the steps that touch
/// only registers.
fn streams(grid: &Grid<'_>) -> u32 {
    let is_new = |view| (0..view).all(|other| grid.view(other).ptr() != grid.view(view).ptr());
    (0..grid.views())
        .filter(|&view| grid.is_packed(view) && is_new(view))
        .map(|view| 1 << view)
        .sum()
}

/// The term at `at`, or one with the same bits that saves two loops: halves that are widened, combined
/// with a constant and rounded again become one function of operands of two types.
#[inline(always)]
fn shortcut(terms: &[(Term, DType)], at: usize) -> Term {
    use Pointwise::{Add, Cast, Mul, Sub};
    let of = |place: u8| terms[usize::from(place)];
    if let Term::Apply(Cast(half @ (DType::F16 | DType::Bf16)), [wide, ..]) = terms[at].0
        && let (Term::Apply(function @ (Add | Sub | Mul), [a, b, _]), DType::F32) = of(wide)
    {
        match (of(a).0, of(b).0) {
            (Term::Apply(Cast(_), [x, ..]), Term::Constant(_)) if of(x).1 == half => {
                return Term::Apply(function, [x, b, 0]);
            }
            (Term::Constant(_), Term::Apply(Cast(_), [x, ..])) if of(x).1 == half => {
                return Term::Apply(function, [a, x, 0]);
            }
            _ => {}
        }
    }
    terms[at].0
}

/// The last use of an output.
const END: u8 = u8::MAX;

/// For each term, the last that reads it, or zero if no output depends on it.
#[inline]
fn last_uses(formula: &Formula) -> [u8; TERMS] {
    let mut last_use = [0; TERMS];
    formula.outputs().iter().for_each(|&term| last_use[usize::from(term)] = END);
    for at in (0..formula.terms().len()).rev() {
        if let (Term::Apply(function, operands), 1..) =
            (shortcut(formula.terms(), at), last_use[at])
        {
            for &operand in &operands[..function.arity()] {
                let last = &mut last_use[usize::from(operand)];
                *last = (at as u8).max(*last);
            }
        }
    }
    last_use
}

fn cost(function: Pointwise) -> usize {
    use Pointwise::*;
    match function {
        Pow => 16,
        Sin | Cos | Tan | Atan2 | Softplus => 8,
        Log1p | Expm1 | Elu | FloorDiv | Remainder => 4,
        Exp | Log | Tanh | Erf | Sigmoid | Gelu | GeluTanh | Silu => 4,
        Div | Sqrt | Rsqrt => 2,
        _ => 1,
    }
}
