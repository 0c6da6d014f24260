//! The ops that have no operands: numbers, sizes and positions as values.

use std::hash::Hasher;
use std::slice;

use tensor_core::__private::Scalar;
use tensor_core::op::{Results, operands};
use tensor_core::{DType, Element, ErrorKind, Result, bail, with_element};
use tensor_ops::backend::spell_number;

use crate::ir::dim::Dim;
use crate::ir::launch::{Launch, writable};
use crate::ir::operation::Operation;
use crate::ir::ty::Type;

/// A number as a value with no axes.
#[derive(Debug)]
pub(crate) struct Literal {
    /// The number, which `dtype` holds exactly.
    pub value: Scalar,
    pub dtype: DType,
}

impl Literal {
    /// `value` as a `dtype`, which rounds it if it is a float type. Fails if another type cannot hold it.
    pub fn new(value: Scalar, dtype: DType) -> Result<Literal> {
        let held = with_element!(dtype, T => T::from_scalar(value).to_scalar());
        let is_exact = held == value
            || matches!((held, value), (Scalar::Int(a), Scalar::Float(b)) if a as f64 == b);
        if !is_exact && !dtype.is_float() {
            bail!(DType, "{dtype} cannot hold {}", f64::from_scalar(value));
        }
        Ok(Literal { value: held, dtype })
    }

    fn bits(&self) -> u64 {
        match self.value {
            Scalar::Float(value) => value.to_bits(),
            Scalar::Int(value) => value as u64,
        }
    }
}

/// Literals are compared by their bits, since `==` would join the two zeros and keep a NaN from itself.
impl PartialEq for Literal {
    fn eq(&self, other: &Literal) -> bool {
        (self.dtype, self.bits()) == (other.dtype, other.bits())
    }
}

// SAFETY: the fill writes the whole of the destination.
unsafe impl Operation for Literal {
    fn name(&self) -> &str {
        "scalar"
    }

    fn results(&self, _: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        results.push(self.dtype, &[])
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the launch is this op's own, so its one destination is exclusive.
        unsafe { fill(launch, self.value) }
    }

    fn describe(&self, _: &[String]) -> String {
        spell_number(self.value)
    }

    fn hash_settings(&self, state: &mut dyn Hasher) {
        state.write_u64(self.bits());
    }
}

/// A symbolic size as a value with no axes. A run is refused unless `dtype` holds the size.
#[derive(Debug, PartialEq)]
pub(crate) struct SizeValue {
    pub size: Dim,
    pub dtype: DType,
}

// SAFETY: the fill writes the whole of the destination.
unsafe impl Operation for SizeValue {
    fn name(&self) -> &str {
        "scalar"
    }

    fn results(&self, _: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        let SizeValue { size, dtype } = *self;
        size.check(format_args!("the size"))?;
        let (least, most) = match dtype {
            DType::Bool => (0, 1),
            DType::U8 => (0, u8::MAX.into()),
            DType::U32 => (0, u32::MAX.into()),
            DType::I32 => (i32::MIN.into(), i32::MAX.into()),
            // An i64 holds every size, and a float rounds it.
            _ => return results.push(dtype, &[]),
        };
        for (small, large) in [(Dim::of(least), size), (size, Dim::of(most))] {
            results.require(
                small,
                large,
                ErrorKind::DType,
                format_args!("{dtype} cannot hold {size}"),
            )?;
        }
        results.push(dtype, &[])
    }

    fn sizes(&self) -> &[Dim] {
        slice::from_ref(&self.size)
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the launch is this op's own, so its one destination is exclusive.
        unsafe { fill(launch, Scalar::Int(launch.size(&self.size))) }
    }

    fn describe(&self, _: &[String]) -> String {
        self.size.to_string()
    }
}

/// `count` i64s, counting up from `first`.
#[derive(Debug, PartialEq)]
pub(crate) struct Positions {
    pub first: Dim,
    pub count: Dim,
}

// SAFETY: the range has as many numbers as the destination, or else it is refused.
unsafe impl Operation for Positions {
    fn name(&self) -> &str {
        "positions"
    }

    fn results(&self, _: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        let Positions { first, count } = *self;
        (first + count).check_length(format_args!("the last number"))?;
        if !(first + count).is_valid() {
            bail!(Overflow, "{count} numbers from {first} do not fit in 64 bits");
        }
        results.push(DType::I64, &[&[count]])
    }

    fn sizes(&self) -> &[Dim] {
        slice::from_ref(&self.first)
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        let ([out], first) = (operands(launch.outputs)?, launch.size(&self.first));
        let end = first.saturating_add(out.layout().len() as i64);
        // SAFETY: the rule gave the destination the type i64, and a launch's destinations are exclusive.
        tensor_fill::arange_into(first, end, 1, unsafe { writable::<i64>(out) }).map(drop)
    }

    fn describe(&self, _: &[String]) -> String {
        format!("positions(from {})", self.first)
    }
}

/// # Safety
/// The launch's destination is exclusive.
unsafe fn fill(launch: &Launch<'_>, value: Scalar) -> Result<()> {
    let [out] = operands(launch.outputs)?;
    // SAFETY: `T` is the type of its elements, and nothing else uses them.
    with_element!(out.dtype(), T => tensor_fill::fill(unsafe { writable(out) }, T::from_scalar(value)).map(drop))
}
