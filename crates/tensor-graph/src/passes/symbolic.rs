//! Elementwise functions of numbers that depend on symbolic sizes. An answer is exact, or else there is none.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use tensor_core::__private::Scalar;
use tensor_core::{DType, Element, with_element};
use tensor_ops::backend::Pointwise;

use crate::ir::{Dim, Node};

/// One element of a value.
#[derive(Clone, Copy)]
pub(super) enum Number {
    Plain(Scalar),
    /// A size that has a symbol, over a positive number. Only a float has a denominator other than 1. Unless that is a
    /// power of two the element has been rounded, though never as far as an integer.
    Ratio(Dim, i64),
}

impl Number {
    /// The quotient as an element of `dtype`, if that holds every numerator exactly.
    pub fn ratio(numerator: Dim, denominator: i64, dtype: DType) -> Option<Number> {
        let holds = |n: i64| match dtype {
            DType::F32 => n.unsigned_abs() <= 1 << 23,
            DType::F64 => n.unsigned_abs() <= 1 << 52,
            DType::I64 => true,
            DType::I32 => i32::try_from(n).is_ok(),
            _ => false,
        };
        let (least, most) = numerator.range();
        (numerator.is_valid() && [least, most, denominator].into_iter().all(holds)).then_some(())?;
        Some(match numerator.signed() {
            Some(n) if dtype.is_float() => {
                let quotient = n as f64 / denominator as f64;
                Number::Plain(with_element!(dtype, T => quotient.cast::<T>().to_scalar()))
            }
            Some(n) => Number::Plain(Scalar::Int(n)),
            None => Number::Ratio(numerator, denominator),
        })
    }

    pub fn plain(self) -> Option<Scalar> {
        if let Number::Plain(scalar) = self { Some(scalar) } else { None }
    }

    pub fn size(self) -> Option<Dim> {
        self.fraction().filter(|&(_, denominator)| denominator == 1).map(|(size, _)| size)
    }

    fn fraction(self) -> Option<(Dim, i64)> {
        match self {
            Number::Ratio(numerator, denominator) => Some((numerator, denominator)),
            Number::Plain(Scalar::Int(n)) => Some((Dim::of(n), 1)),
            Number::Plain(Scalar::Float(x)) => {
                let mut powers = (0..=10).map(|power| 1i64 << power).filter(|_| x.abs() < 1e9);
                let denominator = powers.find(|&power| (x * power as f64).fract() == 0.0)?;
                Some((Dim::of((x * denominator as f64) as i64), denominator))
            }
        }
    }
}

/// Arithmetic that knows the axes of some nodes not to be negative, since each run checks that.
pub(super) struct Arithmetic<'a> {
    pub nodes: &'a [Node],
}

impl Arithmetic<'_> {
    /// The function of these operands, as a `dtype`.
    pub fn apply(
        &self,
        function: Pointwise,
        operands: &[Option<Number>],
        dtype: DType,
    ) -> Option<Number> {
        use Pointwise::*;
        if function == IfElse {
            return operands[if operands[0]?.plain()? == Scalar::Int(0) { 2 } else { 1 }];
        }
        let (a, over) = operands[0]?.fraction()?;
        let whole = |size: Dim| Number::ratio(size, 1, dtype);
        match function {
            Floor => return whole(a / Dim::of(over)),
            Ceil => return whole((a + Dim::of(over - 1)) / Dim::of(over)),
            Cast(DType::I32 | DType::I64) => return whole(self.towards_zero(a, Dim::of(over))?),
            _ if over.count_ones() != 1 => return None,
            Cast(DType::F32 | DType::F64) => return Number::ratio(a, over, dtype),
            Neg => return Number::ratio(Dim::ZERO - a, over, dtype),
            Abs => return Number::ratio(a.max(Dim::ZERO - a), over, dtype),
            _ => {}
        }
        let (b, under) =
            (*operands.get(1)?)?.fraction().filter(|(_, under)| under.count_ones() == 1)?;
        let (left, right, common) =
            (a * Dim::of(under), b * Dim::of(over), over.checked_mul(under)?);
        let is = |wanted: &[Ordering]| {
            let possible = self.orders(left, right);
            let holds = wanted.contains(possible.first()?);
            let is_sure = possible.iter().all(|order| wanted.contains(order) == holds);
            is_sure.then_some(Number::Plain(Scalar::Int(holds.into())))
        };
        match function {
            Add => Number::ratio(left + right, common, dtype),
            Sub => Number::ratio(left - right, common, dtype),
            Mul => Number::ratio(a * b, common, dtype),
            Minimum => Number::ratio(left.min(right), common, dtype),
            Maximum => Number::ratio(left.max(right), common, dtype),
            Div if dtype.is_float() => match right.signed() {
                Some(divisor @ 1..) => Number::ratio(left, divisor, dtype),
                _ => whole(left / right).filter(|_| left / right * right == left),
            },
            Div => whole(self.towards_zero(a, b)?),
            FloorDiv => whole(self.rounded_down(left, right)?),
            Remainder => {
                Number::ratio(left - self.rounded_down(left, right)? * right, common, dtype)
            }
            Eq => is(&[Equal]),
            Ne => is(&[Less, Greater]),
            Lt => is(&[Less]),
            Le => is(&[Less, Equal]),
            Gt => is(&[Greater]),
            Ge => is(&[Equal, Greater]),
            _ => None,
        }
    }

    fn least(&self, size: Dim) -> i64 {
        let mut types = self.nodes.iter().flat_map(|node| &node.results);
        match size.range().0 {
            ..0 if size.signed().is_none() && types.any(|ty| ty.shape.contains(&size)) => 0,
            least => least,
        }
    }

    /// How `a` may compare with `b`.
    fn orders(&self, a: Dim, b: Dim) -> Vec<Ordering> {
        let (least, most) = (a - b).range();
        let least = least.max(self.least(a).saturating_sub(b.range().1));
        let most = most.min(a.range().1.saturating_sub(self.least(b)));
        let possible = [(Less, least < 0), (Equal, least <= 0 && most >= 0), (Greater, most > 0)];
        possible
            .into_iter()
            .filter(|&(_, can)| can && (a - b).is_valid())
            .map(|(order, _)| order)
            .collect()
    }

    /// A run in which the divisor is an empty axis has no elements for the quotient to count.
    fn rounded_down(&self, a: Dim, b: Dim) -> Option<Dim> {
        let safe = || (b.signed().is_none() && self.least(b) >= 0).then(|| a / b.max(1));
        Some(a / b).filter(Dim::is_valid).or_else(safe)
    }

    fn towards_zero(&self, a: Dim, b: Dim) -> Option<Dim> {
        let floor = self.rounded_down(a, b)?;
        (floor * b == a || self.least(a) >= 0 && self.least(b) >= 0).then_some(floor)
    }
}
