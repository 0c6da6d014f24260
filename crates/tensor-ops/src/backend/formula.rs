//! Short programs of elementwise functions, which run in one pass.

use tensor_core::__private::Scalar;
use tensor_core::{DType, Element, Result, bail, with_element};

use super::pointwise::Pointwise;

/// One value in a [`Formula`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Term {
    /// The element of this input.
    Input(u8),
    /// An element, in the first bytes, in the host's byte order.
    Constant([u8; 8]),
    /// A function of earlier terms, by their places. Those past its arity mean nothing.
    Apply(Pointwise, [u8; 3]),
}

/// A list of terms, some of which are outputs. Each term is rounded to its own type, so a formula gives
/// the bits that its functions would give one after another. It is held inline, and is well typed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Formula {
    terms: [(Term, DType); Formula::MAX_TERMS],
    inputs: [DType; Formula::MAX_INPUTS],
    outputs: [u8; Formula::MAX_OUTPUTS],
    term_count: u8,
    input_count: u8,
    output_count: u8,
}

impl Formula {
    /// The most terms, inputs and constants among them.
    pub const MAX_TERMS: usize = 48;
    /// The most inputs.
    pub const MAX_INPUTS: usize = 12;
    /// The most outputs.
    pub const MAX_OUTPUTS: usize = 4;

    /// The terms, each with its type. Each input has one.
    pub fn terms(&self) -> &[(Term, DType)] {
        &self.terms[..self.term_count.into()]
    }

    /// The type of each input.
    pub fn inputs(&self) -> &[DType] {
        &self.inputs[..self.input_count.into()]
    }

    /// The place of each output's term, which may be of any kind.
    pub fn outputs(&self) -> &[u8] {
        &self.outputs[..self.output_count.into()]
    }

    /// The type of the term at `place`.
    pub fn dtype(&self, place: u8) -> DType {
        self.terms()[usize::from(place)].1
    }

    /// What errors call it: the name of its last function.
    pub fn name(&self) -> &'static str {
        let name = |(term, _): &(Term, DType)| match term {
            Term::Apply(function, _) => Some(function.name()),
            _ => None,
        };
        self.terms().iter().rev().find_map(name).unwrap_or("copy")
    }
}

/// Building. Each method that adds a term returns its place, and fails if the formula is full.
#[doc(hidden)]
impl Formula {
    pub const EMPTY: Formula = Formula {
        terms: [(Term::Input(0), DType::Bool); Formula::MAX_TERMS],
        inputs: [DType::Bool; Formula::MAX_INPUTS],
        outputs: [0; Formula::MAX_OUTPUTS],
        term_count: 0,
        input_count: 0,
        output_count: 0,
    };

    /// One function of inputs of these types.
    pub fn of(function: Pointwise, inputs: &[DType]) -> Result<Formula> {
        function.result(inputs)?;
        let mut formula = Formula::EMPTY;
        inputs.iter().try_for_each(|&dtype| formula.input(dtype).map(drop))?;
        let result = formula.apply(function, &[0, 1, 2][..inputs.len()])?;
        formula.output(result).map(|()| formula)
    }

    pub fn input(&mut self, dtype: DType) -> Result<u8> {
        let index = room(self.input_count, Formula::MAX_INPUTS, "inputs")?;
        let place = self.push(Term::Input(index as u8), dtype)?;
        (self.inputs[index], self.input_count) = (dtype, index as u8 + 1);
        Ok(place)
    }

    /// `value` is [cast](Element::cast) to `dtype`.
    pub fn constant(&mut self, value: impl Element, dtype: DType) -> Result<u8> {
        let mut bytes = [0; 8];
        // SAFETY: no element is larger than 8 bytes, or has padding.
        with_element!(dtype, T => unsafe { bytes.as_mut_ptr().cast::<T>().write_unaligned(value.cast()) });
        self.push(Term::Constant(bytes), dtype)
    }

    /// Also fails if the types do not fit. Integers are divided only by an input or a constant, which
    /// can be checked for zeros before anything is written.
    pub fn apply(&mut self, function: Pointwise, operands: &[u8]) -> Result<u8> {
        let (mut places, mut dtypes) = ([0; 3], [DType::Bool; 3]);
        for (i, &place) in operands.iter().enumerate() {
            (places[i], dtypes[i]) = (place, self.dtype(place));
        }
        let dtype = function.result(&dtypes[..operands.len()])?;
        if function.divides() && !dtype.is_float() {
            let op = function.name();
            match self.terms[usize::from(places[1])].0 {
                Term::Constant([0, 0, 0, 0, 0, 0, 0, 0]) => {
                    bail!(InvalidArgument, "{op}: integer division by zero")
                }
                Term::Apply(..) => {
                    bail!(Unsupported, "{op}: an integer divisor must be computed first")
                }
                _ => {}
            }
        }
        self.push(Term::Apply(function, places), dtype)
    }

    /// The term at `place` as a `to`, which is that same term if it has the type.
    pub fn cast(&mut self, place: u8, to: DType) -> Result<u8> {
        if self.dtype(place) == to { Ok(place) } else { self.apply(Pointwise::Cast(to), &[place]) }
    }

    pub fn output(&mut self, place: u8) -> Result<()> {
        let index = room(self.output_count, Formula::MAX_OUTPUTS, "outputs")?;
        assert!(place < self.term_count, "an output is one of the terms");
        (self.outputs[index], self.output_count) = (place, index as u8 + 1);
        Ok(())
    }

    /// The inputs that integers are divided by.
    pub fn divisors(&self) -> impl Iterator<Item = usize> {
        self.terms().iter().filter_map(|&(term, dtype)| match term {
            Term::Apply(function, [_, by, _]) if function.divides() && !dtype.is_float() => {
                match self.terms[usize::from(by)].0 {
                    Term::Input(index) => Some(index.into()),
                    _ => None,
                }
            }
            _ => None,
        })
    }

    fn push(&mut self, term: Term, dtype: DType) -> Result<u8> {
        let place = room(self.term_count, Formula::MAX_TERMS, "terms")?;
        (self.terms[place], self.term_count) = ((term, dtype), place as u8 + 1);
        Ok(place as u8)
    }

    /// The same formula with every constant zero, and the constants in their order.
    pub fn split_constants(mut self) -> (Formula, [u64; Formula::MAX_TERMS + 1]) {
        let mut constants = [0; _];
        let found =
            self.terms[..self.term_count.into()].iter_mut().filter_map(|(term, _)| match term {
                Term::Constant(bytes) => Some(u64::from_le_bytes(std::mem::take(bytes))),
                _ => None,
            });
        constants.iter_mut().zip(found).for_each(|(to, bits)| *to = bits);
        (self, constants)
    }

    /// The function, if the formula is just one function of its inputs in their order.
    pub fn function(&self) -> Option<Pointwise> {
        let (&(Term::Apply(function, operands), _), inputs) = self.terms().split_last()? else {
            return None;
        };
        let is_plain = inputs.len() == self.inputs().len()
            && operands[..function.arity()].iter().copied().eq(0..self.input_count)
            && self.outputs() == [self.input_count];
        is_plain.then_some(function)
    }

    /// The formula as text, such as `{ t0 = mul(%0, 2.0); t1 = exp(t0); t1 }`.
    pub fn spell(&self, inputs: &[String]) -> String {
        let (mut names, mut steps) = (Vec::<String>::new(), Vec::new());
        let list = |names: &[String], places: &[u8]| {
            Vec::from_iter(places.iter().map(|&place| &*names[usize::from(place)])).join(", ")
        };
        for &(term, dtype) in self.terms() {
            names.push(match term {
                Term::Input(input) => inputs[usize::from(input)].clone(),
                Term::Constant(bytes) => spell_number(with_element!(dtype, T => {
                    // SAFETY: `constant` wrote a valid element of this type to the first of these bytes.
                    unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }.to_scalar()
                })),
                Term::Apply(function, places) => {
                    let (name, operands) =
                        (format!("t{}", steps.len()), &places[..function.arity()]);
                    steps.push(format!("{name} = {}({})", function.name(), list(&names, operands)));
                    name
                }
            });
        }
        format!("{{ {}; {} }}", steps.join("; "), list(&names, self.outputs()))
    }
}

/// A number as a listing shows it: with the digits of an f32, if it is one.
#[doc(hidden)]
pub fn spell_number(value: Scalar) -> String {
    match value {
        Scalar::Float(x) if f64::from(x as f32) == x => format!("{:?}", x as f32),
        Scalar::Float(x) => format!("{x:?}"),
        Scalar::Int(x) => x.to_string(),
    }
}

/// The place of the next entry in a list of `count` that has room for `most`.
fn room(count: u8, most: usize, what: &str) -> Result<usize> {
    if usize::from(count) == most {
        bail!(Unsupported, "an expression can have at most {most} {what}: evaluate it in parts");
    }
    Ok(count.into())
}
