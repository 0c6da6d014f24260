//! The arithmetic operators. They only describe a computation: the kernels are in `tensor-ops`.

use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::backend::RawView;
use crate::element::Scalar;
use crate::sealed::Sealed;
use crate::{AsView, Element, Numeric, Tensor, View, ViewMut, bf16, f16};

/// What an elementwise op on `T`s can read: anything that is [`AsView`], an [`Expr`], or a scalar.
///
/// A scalar is a `T`. For the half types it may also be an `f64`, which arithmetic does not round
/// to `T`: only the result is. Generic code passes its own scalars with the bound `T: Numeric + Operand<T>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an operand beside elements of `{T}`",
    note = "element types never mix: convert a tensor with `.convert::<{T}>()?`, and write a scalar as a `{T}`"
)]
pub trait Operand<T: Element>: Tree {}

/// What a reduction can read: anything that is [`AsView`], or an [`Expr`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor, a view or an expression",
    note = "pass `&tensor`, a view, or an expression such as `&x * &x`"
)]
pub trait ArrayLike: Tree {
    /// The element type.
    type Elem: Element;
}

/// Arithmetic that has not been done yet, from `+`, `-`, `*` and `/` on a `&Tensor`, a view or another
/// `Expr`. The other side is any [`Operand`]. Making one checks nothing and allocates nothing.
/// `tensor-ops` computes it in one pass, with its `Eval` trait.
#[derive(Clone, Copy, Debug)]
#[must_use = "an expression does nothing until it is evaluated"]
pub struct Expr<T, Operands> {
    operator: Operator,
    operands: Operands,
    element: PhantomData<T>,
}

/// The arithmetic in one [`Expr`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Operator {
    Neg,
    Add,
    Sub,
    Mul,
    Div,
}

/// An operand with its types erased. One that is not a scalar has a view in it.
pub trait Tree: Sealed {
    /// Its root. The views under it are written, and unchanged while it is borrowed.
    fn root(&self) -> Node<'_>;
}

/// The root of a [`Tree`].
#[derive(Clone, Copy)]
#[allow(missing_docs, missing_debug_implementations)]
pub enum Node<'a> {
    View(RawView<'a>),
    Scalar(Scalar),
    Apply(Operator, &'a dyn Tree, Option<&'a dyn Tree>),
}

impl<A: AsView> Operand<<A as AsView>::Elem> for A {}
impl<A: AsView> ArrayLike for A {
    type Elem = <A as AsView>::Elem;
}
impl<A: AsView> Tree for A {
    #[inline]
    fn root(&self) -> Node<'_> {
        Node::View(self.as_raw())
    }
}

impl<T, Operands> Sealed for Expr<T, Operands> {}
impl<T: Element, Operands> Operand<T> for Expr<T, Operands> where Self: Tree {}
impl<T: Element, Operands> ArrayLike for Expr<T, Operands>
where
    Self: Tree,
{
    type Elem = T;
}

impl<T, X: Tree> Tree for Expr<T, (X,)> {
    fn root(&self) -> Node<'_> {
        Node::Apply(self.operator, &self.operands.0, None)
    }
}

impl<T, A: Tree, B: Tree> Tree for Expr<T, (A, B)> {
    fn root(&self) -> Node<'_> {
        Node::Apply(self.operator, &self.operands.0, Some(&self.operands.1))
    }
}

/// The four binary operators, with their generic parameters and the type on each side.
macro_rules! binary {
    ([$($generics:tt)*] $left:ty, $right:ty) => {
        binary!(Add add [$($generics)*] $left, $right);
        binary!(Sub sub [$($generics)*] $left, $right);
        binary!(Mul mul [$($generics)*] $left, $right);
        binary!(Div div [$($generics)*] $left, $right);
    };
    ($operator:ident $method:ident [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)* T: Numeric> $operator<$right> for $left
        where
            $left: Operand<T>,
            $right: Operand<T>,
        {
            type Output = Expr<T, (Self, $right)>;

            fn $method(self, right: $right) -> Self::Output {
                Expr { operator: Operator::$operator, operands: (self, right), element: PhantomData }
            }
        }
    };
}

/// Every operator of a type that holds elements, given its generic parameters other than `T`.
macro_rules! operators {
    ([$($generics:tt)*] $type:ty) => {
        binary!([$($generics)* B,] $type, B);
        operators! { [$($generics)*] $type; f32, f64, f16, bf16, i8, i32, i64, u8, u32 }

        impl<$($generics)* T: Numeric> Neg for $type {
            type Output = Expr<T, (Self,)>;

            fn neg(self) -> Self::Output {
                Expr { operator: Operator::Neg, operands: (self,), element: PhantomData }
            }
        }
    };
    ($generics:tt $type:ty; $($scalar:ty),+) => {
        $(binary!($generics $scalar, $type);)+
    };
}

operators! { ['a,] &'a Tensor<T> }
operators! { ['a,] View<'a, T> }
operators! { ['a, 'b,] &'a View<'b, T> }
operators! { ['a, 'b,] &'a ViewMut<'b, T> }
operators! { [Operands,] Expr<T, Operands> }

macro_rules! scalars {
    ($($scalar:ty),+) => {$(
        impl Operand<$scalar> for $scalar {}
        impl Tree for $scalar {
            #[inline]
            fn root(&self) -> Node<'_> {
                Node::Scalar(self.to_scalar())
            }
        }
    )+};
}

scalars!(f32, f64, f16, bf16, i8, i32, i64, u8, u32, bool);
impl Operand<f16> for f64 {}
impl Operand<bf16> for f64 {}
