//! Turning tensors, scalars and the expressions of the operators into one formula.

use tensor_core::__private::{Node, Operator, Scalar, Tree};
use tensor_core::backend::RawView;
use tensor_core::op::{Eager, Input, same_shape};
use tensor_core::{
    DType, Destination, Device, Element, ErrorKind, Expr, Numeric, Operand, Result, Tensor, ViewMut,
};

use crate::backend::{Formula, Pointwise};
use crate::ops::map::Map;

/// Computes what the arithmetic operators describe, in one pass and with the bits that the ops
/// would give one by one. It fails where they would.
///
/// An expression with more than 12 different tensors, more than 48 terms or a computed integer
/// divisor takes several passes, through temporary tensors.
///
/// ```
/// use tensor_core::{Device, Tensor};
/// use tensor_ops::Eval;
///
/// let a = Tensor::from_slice(&Device::cpu(), [2], &[1.0f32, 2.0])?;
/// let mut y = (1.0 - &a * 2.0).eval()?;
/// assert_eq!(y.as_slice()?, [-1.0, -3.0]);
/// (-&a / a.flip(0)?).eval_into(&mut y)?;
/// assert_eq!(y.as_slice()?, [-0.5, -2.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub trait Eval<T: Element>: Operand<T> + Sized {
    /// Allocates the result on the device of the first tensor.
    ///
    /// # Errors
    /// Fails if the operands do not broadcast, on an integer division by zero, or [as
    /// any op can](crate#errors).
    fn eval(&self) -> Result<Tensor<T>> {
        evaluate(self, None)
    }

    /// [`eval`](Self::eval) into `to`.
    ///
    /// # Errors
    /// Fails as [`eval`](Self::eval) does, or if `to` has another shape than the result.
    fn eval_into<D: Destination<Elem = T>>(&self, to: D) -> Result<D::Output> {
        let (function, operands) = split(self);
        Chain::of(&function, &operands[..function.arity()]).write::<T, D>(to)
    }
}

impl<T: Element, Operands> Eval<T> for Expr<T, Operands> where Self: Operand<T> {}

fn function(operator: Operator) -> Pointwise {
    match operator {
        Operator::Neg => Pointwise::Neg,
        Operator::Add => Pointwise::Add,
        Operator::Sub => Pointwise::Sub,
        Operator::Mul => Pointwise::Mul,
        Operator::Div => Pointwise::Div,
    }
}

/// The last function of an [`Expr`], and its operands up to its arity.
fn split(expression: &dyn Tree) -> (Pointwise, [&dyn Tree; 2]) {
    let Node::Apply(operator, a, b) = expression.root() else {
        unreachable!("an expression's root is an operator")
    };
    (function(operator), [a, b.unwrap_or(a)])
}

/// Computes an [`Expr`] on `device`, or else on that of its first tensor.
fn evaluate<T: Element>(expression: &dyn Tree, device: Option<&Device>) -> Result<Tensor<T>> {
    let (function, operands) = split(expression);
    let chain = Chain::of(&function, &operands[..function.arity()]);
    chain.with_call::<T, _>(device, |call| call.allocate())
}

/// Calls `then` with the formula of `x` and its inputs, or with `x` alone if it is a view. What a formula cannot
/// hold is computed first, on `device`.
pub(crate) fn with_formula<T: Element, R>(
    x: &dyn Tree,
    device: Option<&Device>,
    then: impl FnOnce(Option<&Formula>, &[Input<'_>]) -> Result<R>,
) -> Result<R> {
    if let Node::View(view) = x.root() {
        // SAFETY: a tree's views are of the tensors that it borrows.
        return then(None, &[unsafe { Input::from_raw(view) }]);
    }
    let ((function, operands), mut temporaries) = (split(x), [const { None }; 3]);
    let mut builder = Builder::new(T::DTYPE);
    let chain = Chain::of(&function, &operands[..function.arity()]);
    chain.lower::<T>(&mut builder, &mut temporaries, device)?;
    then(Some(&builder.formula), builder.inputs())
}

/// An eager elementwise op. The first function takes the first operands, and each of the others
/// takes the result so far and the next operand. At least one operand is not a scalar.
#[derive(Clone, Copy)]
pub(crate) struct Chain<'a> {
    pub(crate) name: &'static str,
    pub(crate) functions: &'a [Pointwise],
    pub(crate) operands: &'a [&'a dyn Tree],
}

impl<'a> Chain<'a> {
    pub(crate) fn of(function: &'a Pointwise, operands: &'a [&'a dyn Tree]) -> Self {
        Chain { name: function.name(), functions: std::slice::from_ref(function), operands }
    }

    /// `T` is the type of the scalars and expressions, here and below.
    pub(crate) fn allocate<T: Element, U: Element>(self) -> Result<Tensor<U>> {
        self.with_call::<T, _>(None, |call| call.allocate())
    }

    pub(crate) fn write<T: Element, D: Destination>(self, to: D) -> Result<D::Output> {
        let mut temporaries = [const { None }; 3];
        let mut builder = Builder::new(T::DTYPE);
        self.lower::<T>(&mut builder, &mut temporaries, Some(to.target().device()))?;
        Eager::named(self.name, &Map(&builder.formula), builder.inputs()).write(to)
    }

    fn with_call<T: Element, R>(
        self,
        device: Option<&Device>,
        finish: impl FnOnce(Eager<'_, Map<&Formula>>) -> Result<R>,
    ) -> Result<R> {
        let mut temporaries = [const { None }; 3];
        let mut builder = Builder::new(T::DTYPE);
        self.lower::<T>(&mut builder, &mut temporaries, device)?;
        finish(Eager::named(self.name, &Map(&builder.formula), builder.inputs()).on(device))
    }

    /// Fills `builder`. If that cannot hold the expressions, they are computed first, on `device`.
    fn lower<'m, T: Element>(
        self,
        builder: &mut Builder<'m>,
        temporaries: &'m mut [Option<Tensor<T>>; 3],
        device: Option<&Device>,
    ) -> Result<()>
    where
        'a: 'm,
    {
        match builder.chain(self.functions, self.operands) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            outcome => return outcome,
        }
        let device = device.or(Some(builder.inputs()[0].raw().device()));
        let mut operands = [self.operands[0]; 3];
        for ((&operand, simple), slot) in self.operands.iter().zip(&mut operands).zip(temporaries) {
            *simple = match operand.root() {
                Node::Apply(..) => slot.insert(evaluate(operand, device)?),
                _ => operand,
            };
        }
        *builder = Builder::new(T::DTYPE);
        builder.chain(self.functions, &operands[..self.operands.len()])
    }
}

/// `a = function(a, b)`.
pub(crate) fn assign<T: Numeric>(
    name: &'static str,
    function: Pointwise,
    a: ViewMut<'_, T>,
    b: &dyn Tree,
) -> Result<()> {
    let operands = [&a as &dyn Tree, b];
    let chain = Chain { name, ..Chain::of(&function, &operands) };
    chain.with_call::<T, _>(Some(a.device()), |call| {
        for x in call.inputs().iter().filter(|x| !same_shape(x.shape(), a.shape())) {
            x.layout().broadcast_to(name, a.shape())?;
        }
        // SAFETY: the first operand is `a`, and `b` cannot borrow from what `a` borrows exclusively.
        unsafe { call.update(&a) }
    })
}

/// A formula that is being built, with the views that are its inputs.
struct Builder<'a> {
    formula: Formula,
    /// The type of the elements that scalars are combined with.
    dtype: DType,
    /// Any that the formula lacks repeat the first.
    inputs: Option<[Input<'a>; Formula::MAX_INPUTS]>,
    places: [u8; Formula::MAX_INPUTS],
}

impl<'a> Builder<'a> {
    fn new(dtype: DType) -> Self {
        Builder { formula: Formula::EMPTY, dtype, inputs: None, places: [0; Formula::MAX_INPUTS] }
    }

    fn inputs(&self) -> &[Input<'a>] {
        self.inputs.as_ref().map_or(&[], |inputs| &inputs[..self.formula.inputs().len()])
    }

    fn chain(&mut self, functions: &[Pointwise], operands: &[&'a dyn Tree]) -> Result<()> {
        let (first, rest) = operands.split_at(functions[0].arity());
        let mut place = self.apply(functions[0], first)?;
        for (&function, &operand) in functions[1..].iter().zip(rest) {
            let operand = self.term(operand)?;
            place = self.formula.apply(function, &[place, operand])?;
        }
        self.formula.output(place)
    }

    fn apply(&mut self, function: Pointwise, operands: &[&'a dyn Tree]) -> Result<u8> {
        let scalar = operands.iter().find_map(|operand| match operand.root() {
            Node::Scalar(Scalar::Float(value)) => Some(value),
            _ => None,
        });
        let wide =
            scalar.map_or(self.dtype, |scalar| function.type_with_scalar(self.dtype, scalar));
        let mut places = [0; 3];
        for (place, &operand) in places.iter_mut().zip(operands) {
            *place = match operand.root() {
                _ if wide == self.dtype => self.term(operand)?,
                Node::Scalar(Scalar::Float(value)) => self.formula.constant(value, wide)?,
                _ => self.term(operand).and_then(|narrow| self.formula.cast(narrow, wide))?,
            };
        }
        let result = self.formula.apply(function, &places[..operands.len()])?;
        if self.formula.dtype(result) == wide {
            self.formula.cast(result, self.dtype)
        } else {
            Ok(result)
        }
    }

    fn term(&mut self, operand: &'a dyn Tree) -> Result<u8> {
        match operand.root() {
            // SAFETY: a tree's views are of the tensors that it borrows.
            Node::View(view) => self.input(unsafe { Input::from_raw(view) }),
            Node::Scalar(Scalar::Float(value)) => self.formula.constant(value, self.dtype),
            Node::Scalar(Scalar::Int(value)) => self.formula.constant(value, self.dtype),
            _ => {
                let (function, operands) = split(operand);
                self.apply(function, &operands[..function.arity()])
            }
        }
    }

    /// A view that appears twice is read once.
    fn input(&mut self, input: Input<'a>) -> Result<u8> {
        let key = |x: RawView<'a>| (x.ptr(), x.dtype(), x.device(), x.layout());
        let (known, view) = (self.inputs(), input.raw());
        if let Some(index) = known.iter().position(|other| key(other.raw()) == key(view)) {
            return Ok(self.places[index]);
        }
        let index = known.len();
        let place = self.formula.input(view.dtype())?;
        match &mut self.inputs {
            Some(inputs) => inputs[index] = input,
            none => *none = Some([input; Formula::MAX_INPUTS]),
        }
        self.places[index] = place;
        Ok(place)
    }
}
