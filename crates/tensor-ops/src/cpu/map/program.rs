//! A formula as the steps that compute one tile.

use std::mem::MaybeUninit;

use tensor_core::{DType, Isa};
use tensor_simd::prefetch;

use super::VIEWS;
use super::grid::Grid;
use crate::backend::{Formula, Pointwise, Term};
use crate::cpu::function::Function;
use crate::cpu::line::Tile;
use crate::cpu::loops::{GROUP, Io};

const TERMS: usize = Formula::MAX_TERMS;

/// Packed elements, by their number in [`Places`]: each view's tile, then the registers, then a
/// group for each term that is a scalar.
type Place = u8;
const REGISTERS: usize = VIEWS;
const SCALARS: usize = REGISTERS + TERMS;
/// The address of each [`Place`].
pub(super) type Places = [*mut u8; SCALARS + TERMS];

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Group(#[allow(dead_code, reason = "it is reached by pointer")] [u64; GROUP]);

/// A term's elements. If it `repeats`, the tile has one, of which a group is there.
#[derive(Clone, Copy, Default)]
struct Value {
    place: Place,
    repeats: bool,
}

#[derive(Clone, Copy)]
enum Step {
    Load { view: u8, to: Value, size: u8 },
    Apply { function: Function, from: [Value; 3], to: Value, size: u8 },
    Store { from: Value, view: u8, size: u8 },
}

pub(super) struct Program {
    steps: [MaybeUninit<Step>; TERMS + Formula::MAX_OUTPUTS],
    len: usize,
    scalars: [MaybeUninit<Group>; TERMS],
    /// The terms that have a group in `scalars`, as bits.
    filled: u64,
    /// The views whose next tile is fetched while this one is computed, as bits.
    streams: u32,
    /// The most registers in use at once.
    pub(super) registers: usize,
    /// The bytes in the largest element that a register holds.
    pub(super) widest: usize,
    /// The time that an element takes, in additions, roughly.
    pub(super) cost: usize,
}

impl Program {
    #[inline(always)]
    pub(super) fn empty() -> Program {
        let (steps, scalars) =
            ([const { MaybeUninit::uninit() }; _], [const { MaybeUninit::uninit() }; _]);
        Program { steps, len: 0, scalars, filled: 0, streams: 0, registers: 0, widest: 1, cost: 0 }
    }

    /// Adds the steps of `formula`, and computes now the terms that are the same everywhere.
    ///
    /// # Safety
    /// The program is empty, and the grid's views are those of a map of `formula`.
    pub(super) unsafe fn compile(&mut self, isa: Isa, formula: &Formula, grid: &Grid<'_>) {
        let (terms, outputs) = (formula.terms(), formula.outputs());
        let last_use = last_uses(formula);
        let mut values = [Value::default(); TERMS];
        let (mut busy, mut stored) = (0u64, [false; Formula::MAX_OUTPUTS]);
        // A term goes straight to its output unless that holds an input which is needed later.
        let is_free = |output: usize, now: usize| {
            let holds = |input: u8| {
                grid.view(outputs.len() + usize::from(input)).ptr() == grid.view(output).ptr()
            };
            grid.is_packed(output)
                && terms.iter().zip(&last_use).all(|((term, _), &last)| match *term {
                    Term::Input(input) => usize::from(last) <= now || !holds(input),
                    _ => true,
                })
        };
        for (at, &(_, dtype)) in terms.iter().enumerate().filter(|&(at, _)| last_use[at] > 0) {
            let (term, size) = (shortcut(terms, at), dtype.size() as u8);
            // SAFETY: the caller's promise; a scalar's operands have been computed.
            values[at] = unsafe {
                match term {
                    Term::Constant(bytes) => {
                        self.scalar(at, dtype, |to| to.cast::<[u8; 8]>().write(bytes))
                    }
                    Term::Input(input) => match outputs.len() + usize::from(input) {
                        view if grid.is_scalar(view) => self.scalar(at, dtype, |to| {
                            to.copy_from(grid.view(view).ptr(), dtype.size())
                        }),
                        // One that is an output is copied, since another's store may overwrite it.
                        view if grid.is_packed(view) && last_use[at] != END => {
                            Value { place: view as Place, repeats: false }
                        }
                        view => {
                            let to = self.register(&mut busy, dtype, grid.repeats(view));
                            self.push(Step::Load { view: view as u8, to, size }, 1);
                            to
                        }
                    },
                    Term::Apply(pointwise, operands) => {
                        let last = pointwise.arity() - 1;
                        let operands = [0, 1, 2].map(|i| usize::from(operands[last.min(i)]));
                        let function = match operands.map(|operand| terms[operand].1) {
                            [first, second, _] if last == 1 && first != second => {
                                Function::with_scalar(isa, pointwise, dtype, first != dtype)
                            }
                            [.., from] => Function::new(isa, pointwise, from, dtype),
                        };
                        let from = operands.map(|operand| values[operand]);
                        if operands.iter().all(|operand| self.filled >> operand & 1 == 1) {
                            let groups = self.scalars.as_mut_ptr();
                            let from =
                                operands.map(|operand| groups.add(operand).cast_const().cast());
                            function.call(&Io::new(groups.add(at).cast(), from, 1));
                            self.scalar(at, dtype, |_| {})
                        } else {
                            let repeats = from.iter().all(|value| value.repeats);
                            let output = (0..outputs.len()).find(|&output| {
                                usize::from(outputs[output]) == at
                                    && !repeats
                                    && is_free(output, at)
                            });
                            let to = match output {
                                Some(output) => {
                                    stored[output] = true;
                                    Value { place: output as Place, repeats }
                                }
                                None => self.register(&mut busy, dtype, repeats),
                            };
                            let cost = if repeats { 0 } else { cost(pointwise) };
                            self.push(Step::Apply { function, from, to, size }, cost);
                            for (operand, Value { place, .. }) in operands.into_iter().zip(from) {
                                let place = usize::from(place);
                                if usize::from(last_use[operand]) == at
                                    && (REGISTERS..SCALARS).contains(&place)
                                {
                                    busy &= !(1 << (place - REGISTERS));
                                }
                            }
                            to
                        }
                    }
                }
            };
        }
        for (output, &term) in outputs.iter().enumerate().filter(|&(output, _)| !stored[output]) {
            let (from, size) = (values[usize::from(term)], formula.dtype(term).size() as u8);
            self.push(Step::Store { from, view: output as u8, size }, 1);
        }
    }

    /// # Safety
    /// Once `write` has had the term's group, its first element is written.
    #[inline(always)]
    unsafe fn scalar(&mut self, term: usize, dtype: DType, write: impl FnOnce(*mut u8)) -> Value {
        let group = self.scalars[term].as_mut_ptr().cast();
        write(group);
        // SAFETY: the caller's promise; the group is aligned and has room for any type.
        unsafe { spread(group, dtype.size() as u8) };
        self.filled |= 1 << term;
        Value { place: (SCALARS + term) as Place, repeats: true }
    }

    fn register(&mut self, busy: &mut u64, dtype: DType, repeats: bool) -> Value {
        let register = busy.trailing_ones() as usize;
        *busy |= 1 << register;
        self.registers = self.registers.max(register + 1);
        self.widest = self.widest.max(dtype.size());
        Value { place: (REGISTERS + register) as Place, repeats }
    }

    #[inline(always)]
    fn push(&mut self, step: Step, cost: usize) {
        self.steps[self.len].write(step);
        (self.len, self.cost) = (self.len + 1, self.cost + cost);
    }

    /// Keeps memory busy during the steps that touch only registers, for views that exceed the caches.
    pub(super) fn fetch_ahead(&mut self, grid: &Grid<'_>) {
        for view in (0..grid.views()).filter(|&view| grid.is_packed(view)) {
            let is_new = (0..view).all(|other| grid.view(other).ptr() != grid.view(view).ptr());
            self.streams |= u32::from(is_new) << view;
        }
    }

    /// Asks for one step's share of what follows a tile of `len` elements.
    fn fetch(&self, grid: &Grid<'_>, places: &Places, len: usize, step: usize) {
        let share = len.div_ceil(self.len);
        for view in bits(self.streams.into()) {
            let size = grid.view(view).dtype().size();
            let [first, end] = [step, step + 1].map(|step| (len + step * share) * size / 64);
            (first..end).for_each(|line| prefetch(places[view].wrapping_add(line * 64)));
        }
    }

    /// Whether it is one loop from the views to a view, which gains nothing from small tiles.
    pub(super) fn is_one_loop(&self) -> bool {
        self.len == 1 && self.registers == 0
    }

    /// Sets the addresses of the scalars, and of registers that are `pitch` bytes apart.
    #[inline]
    pub(super) fn place(&self, places: &mut Places, registers: *mut u8, pitch: usize) {
        for (i, place) in places[REGISTERS..][..self.registers].iter_mut().enumerate() {
            *place = registers.wrapping_add(i * pitch);
        }
        for term in bits(self.filled) {
            places[SCALARS + term] = self.scalars[term].as_ptr().cast_mut().cast();
        }
    }

    /// # Safety
    /// `grid` is the one that it was compiled for. The places are a tile of this shape in each view,
    /// which no other thread has, and registers that each hold the tile and a group.
    #[inline]
    pub(super) unsafe fn run(&self, grid: &Grid<'_>, places: &Places, shape: [usize; 2]) {
        let address = |value: Value| places[usize::from(value.place)];
        let tile =
            |view: u8| Tile { first: places[usize::from(view)], steps: grid.steps(view.into()) };
        for (i, step) in self.steps[..self.len].iter().enumerate() {
            if self.streams != 0 {
                self.fetch(grid, places, shape[0] * shape[1], i);
            }
            // SAFETY: the caller's promise. Each step reads what the views or earlier steps hold.
            unsafe {
                match *step.assume_init_ref() {
                    Step::Load { view, to, size } => {
                        let shape = if to.repeats { [GROUP, 1] } else { shape };
                        tile(view).copy_to(Tile::packed(address(to), shape[0]), shape, size.into());
                    }
                    Step::Apply { ref function, from, to, size } => {
                        let mut io =
                            Io::new(address(to), from.map(|value| address(value).cast_const()), 1);
                        if !to.repeats {
                            (io.repeats, io.len) =
                                (from.map(|value| value.repeats), shape[0] * shape[1]);
                        }
                        function.call(&io);
                        if to.repeats {
                            spread(io.to, size);
                        }
                    }
                    Step::Store { from, view, size } => {
                        let steps = if from.repeats { [0, 0] } else { [1, shape[0] as isize] };
                        Tile { first: address(from), steps }.copy_to(
                            tile(view),
                            shape,
                            size.into(),
                        );
                    }
                }
            }
        }
    }
}

/// The places of the bits that are set.
#[inline(always)]
fn bits(mut left: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (left != 0).then(|| left.trailing_zeros() as usize)?;
        left &= left - 1;
        Some(bit)
    })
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
        Sin | Cos | Pow => 32,
        Exp | Log | Tanh | Erf | Sigmoid | Gelu | GeluTanh | Silu => 4,
        Div | Sqrt | Rsqrt => 2,
        _ => 1,
    }
}

/// Copies the first element of a group to the others.
///
/// # Safety
/// `group` is aligned and writable for a [`GROUP`] of elements of `size` bytes, the first written.
unsafe fn spread(group: *mut u8, size: u8) {
    unsafe fn fill<T: Copy>(group: *mut u8) {
        // SAFETY: the promise of the caller of `spread`.
        unsafe { group.cast::<[T; GROUP]>().write([group.cast::<T>().read(); GROUP]) }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match size {
            1 => fill::<u8>(group),
            2 => fill::<u16>(group),
            4 => fill::<u32>(group),
            _ => fill::<u64>(group),
        }
    }
}
