//! Elementwise functions, and short programs of them that run in one pass.

use tensor_core::{DType, Element, Result, bail, with_element, with_float};

/// A function of one element from each operand. The op of the same name says what it computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the op of its name")]
pub enum Pointwise {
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
    /// The second operand where the first is true, and elsewhere the third.
    IfElse,
    /// As [`Element::cast`].
    Cast(DType),
}

/// The element types that a function takes.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Floats,
    Numbers,
    Bools,
    Anything,
}

impl Pointwise {
    fn describe(self) -> (&'static str, usize, Takes) {
        use Takes::*;
        match self {
            Self::Neg => ("neg", 1, Numbers),
            Self::Abs => ("abs", 1, Numbers),
            Self::Sign => ("sign", 1, Numbers),
            Self::Relu => ("relu", 1, Numbers),
            Self::Floor => ("floor", 1, Floats),
            Self::Ceil => ("ceil", 1, Floats),
            Self::Round => ("round", 1, Floats),
            Self::Sqrt => ("sqrt", 1, Floats),
            Self::Rsqrt => ("rsqrt", 1, Floats),
            Self::Exp => ("exp", 1, Floats),
            Self::Log => ("log", 1, Floats),
            Self::Sin => ("sin", 1, Floats),
            Self::Cos => ("cos", 1, Floats),
            Self::Tanh => ("tanh", 1, Floats),
            Self::Erf => ("erf", 1, Floats),
            Self::Sigmoid => ("sigmoid", 1, Floats),
            Self::Gelu => ("gelu", 1, Floats),
            Self::GeluTanh => ("gelu_tanh", 1, Floats),
            Self::Silu => ("silu", 1, Floats),
            Self::Not => ("not", 1, Bools),
            Self::Add => ("add", 2, Numbers),
            Self::Sub => ("sub", 2, Numbers),
            Self::Mul => ("mul", 2, Numbers),
            Self::Div => ("div", 2, Numbers),
            Self::Pow => ("pow", 2, Floats),
            Self::Minimum => ("minimum", 2, Numbers),
            Self::Maximum => ("maximum", 2, Numbers),
            Self::Eq => ("eq", 2, Anything),
            Self::Ne => ("ne", 2, Anything),
            Self::Lt => ("lt", 2, Anything),
            Self::Le => ("le", 2, Anything),
            Self::Gt => ("gt", 2, Anything),
            Self::Ge => ("ge", 2, Anything),
            Self::And => ("and", 2, Bools),
            Self::Or => ("or", 2, Bools),
            Self::IfElse => ("if_else", 3, Anything),
            Self::Cast(_) => ("cast", 1, Anything),
        }
    }

    /// The name of its op.
    pub fn name(self) -> &'static str {
        self.describe().0
    }

    /// The number of its operands.
    pub fn arity(self) -> usize {
        self.describe().1
    }

    /// The type of its result. Fails if it does not take operands of these types.
    pub fn result(self, operands: &[DType]) -> Result<DType> {
        let (op, arity, takes) = self.describe();
        let values = match (self, operands) {
            _ if operands.len() != arity => {
                bail!(InvalidArgument, "{op}: it takes {arity} operands, not {}", operands.len())
            }
            (Self::IfElse, [DType::Bool, values @ ..]) => values,
            (Self::IfElse, _) => {
                bail!(DType, "{op}: the condition is {}, and must be bool", operands[0])
            }
            _ => operands,
        };
        let dtype = values[0];
        if let Some(other) = values.iter().find(|&&other| other != dtype) {
            bail!(DType, "{op}: the operands are {dtype} and {other}, and must have one type");
        }
        match takes {
            Takes::Floats if !dtype.is_float() => {
                bail!(DType, "{op}: the elements are {dtype}, and must be floats")
            }
            Takes::Numbers if dtype == DType::Bool => {
                bail!(DType, "{op}: the elements are bool, and must be numbers")
            }
            Takes::Bools if dtype != DType::Bool => {
                bail!(DType, "{op}: the elements are {dtype}, and must be bool")
            }
            _ => {}
        }
        Ok(match self {
            Self::Cast(to) => to,
            Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge => DType::Bool,
            _ => dtype,
        })
    }
}

#[doc(hidden)]
impl Pointwise {
    /// The type in which it combines elements of `dtype` with `scalar`. If that is a wider type, the
    /// elements are cast to it, and a result that is not a bool is cast back.
    ///
    /// Arithmetic keeps at least the digits of f32. A comparison rounds the scalar as the elements
    /// were rounded, so that an element which was set to 0.1 equals 0.1. Neither lets a scalar
    /// overflow or vanish.
    pub fn type_with_scalar(self, dtype: DType, scalar: f64) -> DType {
        use Pointwise::*;
        let compares = matches!(self, Eq | Ne | Lt | Le | Gt | Ge);
        if !dtype.is_float() || !(compares || matches!(self, Add | Sub | Mul | Div | Pow)) {
            return dtype;
        }
        let rounded: f64 = with_float!(dtype, T => scalar.cast::<T>().cast());
        if rounded == scalar || scalar.is_nan() || compares && rounded.is_normal() {
            dtype
        } else if (scalar as f32).is_normal() {
            DType::F32
        } else {
            DType::F64
        }
    }
}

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
    /// How many there are of each of those.
    counts: [u8; 3],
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
        &self.terms[..self.counts[0].into()]
    }

    /// The type of each input.
    pub fn inputs(&self) -> &[DType] {
        &self.inputs[..self.counts[1].into()]
    }

    /// The place of each output's term, which may be of any kind.
    pub fn outputs(&self) -> &[u8] {
        &self.outputs[..self.counts[2].into()]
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
        counts: [0; 3],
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
        let index = self.room(1, Formula::MAX_INPUTS, "inputs")?;
        let place = self.push(Term::Input(index as u8), dtype)?;
        (self.inputs[index], self.counts[1]) = (dtype, index as u8 + 1);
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
        if function == Pointwise::Div && !dtype.is_float() {
            match self.terms[usize::from(places[1])].0 {
                Term::Constant([0, 0, 0, 0, 0, 0, 0, 0]) => {
                    bail!(InvalidArgument, "div: integer division by zero")
                }
                Term::Apply(..) => {
                    bail!(Unsupported, "div: an integer divisor must be computed first")
                }
                _ => {}
            }
        }
        self.push(Term::Apply(function, places), dtype)
    }

    pub fn output(&mut self, place: u8) -> Result<()> {
        let index = self.room(2, Formula::MAX_OUTPUTS, "outputs")?;
        assert!(place < self.counts[0], "an output is one of the terms");
        (self.outputs[index], self.counts[2]) = (place, index as u8 + 1);
        Ok(())
    }

    /// The inputs that integers are divided by.
    pub fn divisors(&self) -> impl Iterator<Item = usize> {
        self.terms().iter().filter_map(|&(term, dtype)| match term {
            Term::Apply(Pointwise::Div, [_, by, _]) if !dtype.is_float() => {
                match self.terms[usize::from(by)].0 {
                    Term::Input(index) => Some(index.into()),
                    _ => None,
                }
            }
            _ => None,
        })
    }

    fn push(&mut self, term: Term, dtype: DType) -> Result<u8> {
        let place = self.room(0, Formula::MAX_TERMS, "terms")?;
        (self.terms[place], self.counts[0]) = ((term, dtype), place as u8 + 1);
        Ok(place as u8)
    }

    fn room(&self, list: usize, most: usize, what: &str) -> Result<usize> {
        if usize::from(self.counts[list]) == most {
            bail!(
                Unsupported,
                "an expression can have at most {most} {what}: evaluate it in parts"
            );
        }
        Ok(self.counts[list].into())
    }
}
