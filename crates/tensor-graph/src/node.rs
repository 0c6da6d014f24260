//! What a graph is made of.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tensor_blas::Activation;
use tensor_core::__private::Scalar;
use tensor_core::backend::Layout;
use tensor_core::{AnyTensor, DType, Error, Result, bail};
use tensor_ops::__private::Op;
use tensor_ops::backend::{Formula, Pointwise};

use crate::constant::Constant;
use crate::dim::Symbol;
use crate::geometry::Geometry;
use crate::{CustomOp, Dim, IntoShape};

/// The most inputs that one node has.
pub(crate) const MAX_INPUTS: usize = 16;

/// A placeholder, a constant, a state, or the result of an op. It is valid in the module that made it,
/// in the clones that are made afterwards, and in their programs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value {
    pub(crate) index: usize,
    /// No other node in the process has it, but for this one's copies in clones.
    pub(crate) stamp: u64,
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.index)
    }
}

/// An element type and a shape.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Type {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<Dim>,
}

impl Type {
    /// Elements of `dtype` in this shape.
    pub fn new(dtype: DType, shape: impl IntoShape) -> Type {
        Type { dtype, shape: shape.into_shape() }
    }

    pub(crate) fn of(tensor: &AnyTensor) -> Type {
        Type::new(tensor.dtype(), tensor.shape())
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[Dim] {
        &self.shape
    }

    pub(crate) fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|size| size.fixed()).collect()
    }

    /// The packed layout with each size at its bound.
    pub(crate) fn largest(&self) -> Result<Layout> {
        for size in &self.shape {
            size.check(format_args!("a size in {:?}", self.shape))?;
        }
        if let Some(size) = self.shape.iter().find(|size| size.range().1 < 0) {
            bail!(Shape, "the size {size} in {:?} is negative", self.shape);
        }
        Layout::contiguous(&Vec::from_iter(self.shape.iter().map(|size| size.bound())))
    }

    /// The most bytes that it takes. Fails if it has too many axes, or that overflows.
    pub(crate) fn bytes(&self) -> Result<usize> {
        self.largest()?.bytes(self.dtype)
    }

    /// Fails unless a node can have this type: as `bytes` does, or for strides that cannot be expressed.
    pub(crate) fn check(&self) -> Result<()> {
        self.bytes()?;
        self.fixed_shape().map_or_else(|| Geometry::packed(&self.shape).check(), |_| Ok(()))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub kind: Kind,
    /// Earlier nodes of the same list.
    pub inputs: Vec<usize>,
    pub ty: Type,
    /// The module's node that it is, or that it came from.
    pub origin: Value,
    pub name: Option<Arc<str>>,
}

/// Every kind is a pure function of its inputs, within one run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Placeholder,
    /// Its value at the start of the run.
    State,
    Constant(Arc<Constant>),
    /// It becomes a state or a constant before it is compiled.
    #[cfg_attr(not(feature = "train"), expect(dead_code, reason = "only training makes one"))]
    Parameter,
    /// Bools. The number tells it from the module's other draws.
    #[cfg(feature = "train")]
    Random {
        keeps: tensor_rand::Bernoulli,
        number: u64,
    },
    /// It has no axes.
    Literal(Scalar),
    /// A symbolic size as a scalar. A run is refused unless the node's type holds it.
    Size(Dim),
    /// i64, counting up from this.
    Positions(Dim),
    View(View),
    /// Its input, in memory of its own.
    Copy,
    Pointwise(Pointwise),
    /// The formula's first output.
    Fused(Arc<Formula>),
    /// Another output of its input, which is fused. These come right after that node.
    Extra(usize),
    /// Never a map.
    Op(Op<'static>),
    /// `a`, `b`, and then the addends that it has.
    Matmul(Epilogue),
    /// Its first input, with this slice replaced by its second.
    WriteSlice(Slice),
    Custom(Custom),
}

/// The node's shape says the rest.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum View {
    Same,
    /// The same, but for gradients.
    #[cfg_attr(not(feature = "train"), expect(dead_code, reason = "only training makes one"))]
    Detached,
    Reshape,
    Broadcast,
    Permute(Vec<usize>),
    Slice(Slice),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slice {
    pub axis: usize,
    /// The index of the first element that is taken.
    pub first: Dim,
    pub step: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Epilogue {
    pub scale: f64,
    pub bias: bool,
    pub activation: Option<Activation>,
    pub residual: bool,
}

impl Epilogue {
    pub const NONE: Epilogue =
        Epilogue { scale: 1.0, bias: false, activation: None, residual: false };
}

#[derive(Clone)]
pub(crate) struct Custom(pub Arc<dyn CustomOp>);

/// Nothing says whether two ops compute the same, so each equals only itself.
impl PartialEq for Custom {
    fn eq(&self, other: &Custom) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())
    }
}

/// The whole numbers that are taken as scalars of this type. A float rounds, so it takes them all.
pub(crate) fn whole_numbers(dtype: DType) -> RangeInclusive<i64> {
    match dtype {
        DType::Bool => 0..=1,
        DType::U8 => 0..=u8::MAX.into(),
        DType::U32 => 0..=u32::MAX.into(),
        DType::I32 => i32::MIN.into()..=i32::MAX.into(),
        _ => i64::MIN..=i64::MAX,
    }
}

/// The permutation that undoes `axes`.
pub(crate) fn inverse(axes: &[usize]) -> Vec<usize> {
    let mut back = vec![0; axes.len()];
    axes.iter().enumerate().for_each(|(place, &axis)| back[axis] = place);
    back
}

impl Slice {
    /// What must not be negative for `count` elements of it to lie in an axis of `size`.
    pub fn margins(self, count: Dim, size: Dim) -> [Dim; 3] {
        let last = self.first + (count - 1) * Dim::of(self.step);
        let (lowest, highest) = if self.step > 0 { (self.first, last) } else { (last, self.first) };
        [count, lowest, size - 1 - highest]
    }
}

impl Node {
    /// Whether it has memory that no step computes.
    pub fn is_leaf(&self) -> bool {
        matches!(self.kind, Kind::Placeholder | Kind::State | Kind::Constant(_) | Kind::Parameter)
    }

    pub fn is_view(&self) -> bool {
        matches!(self.kind, Kind::View(_))
    }

    /// A node of the same origin and type that reads `input`.
    pub fn follower(&self, kind: Kind, input: usize) -> Node {
        Node {
            kind,
            inputs: vec![input],
            ty: self.ty.clone(),
            origin: self.origin,
            name: self.name.clone(),
        }
    }

    /// Whether the two, in one list of nodes, are sure to have the same bits.
    pub fn computes_as(&self, other: &Node) -> bool {
        let is_same_op = match (&self.kind, &other.kind) {
            (Kind::Placeholder | Kind::State | Kind::Parameter, _) => {
                self.origin == other.origin && self.kind == other.kind
            }
            // `==` would join the two zeros, and keep a NaN from itself.
            (Kind::Literal(Scalar::Float(a)), Kind::Literal(Scalar::Float(b))) => {
                a.to_bits() == b.to_bits()
            }
            (a, b) => a == b,
        };
        is_same_op && self.inputs == other.inputs && self.ty == other.ty
    }

    /// The symbols in its shape and its settings, with repeats.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        let setting = match &self.kind {
            Kind::Size(size) | Kind::Positions(size) => Some(size),
            Kind::WriteSlice(slice) | Kind::View(View::Slice(slice)) => Some(&slice.first),
            _ => None,
        };
        self.ty.shape.iter().chain(setting).flat_map(Dim::symbols)
    }

    /// The name of its op.
    pub fn op(&self) -> &str {
        match &self.kind {
            Kind::Placeholder => "placeholder",
            Kind::State => "state",
            Kind::Constant(_) => "constant",
            Kind::Parameter => "parameter",
            #[cfg(feature = "train")]
            Kind::Random { .. } => "random",
            Kind::View(View::Detached) => "detach",
            Kind::Literal(_) | Kind::Size(_) => "scalar",
            Kind::Positions(_) => "positions",
            Kind::View(View::Same) | Kind::Copy => "copy",
            Kind::View(View::Reshape) => "reshape",
            Kind::View(View::Broadcast) => "broadcast_to",
            Kind::View(View::Permute(_)) => "permute",
            Kind::View(View::Slice(_)) => "slice",
            Kind::Pointwise(function) => function.name(),
            Kind::Fused(_) => "fused",
            Kind::Extra(_) => "output",
            Kind::Op(op) => op.name(self.inputs.len()),
            Kind::Matmul(_) => "matmul",
            Kind::WriteSlice(_) => "write_slice",
            Kind::Custom(custom) => custom.0.name(),
        }
    }

    /// What errors call it.
    pub fn title(&self) -> String {
        match &self.name {
            Some(name) => format!("node {:?} ({} {name:?})", self.origin, self.op()),
            None => format!("node {:?} ({})", self.origin, self.op()),
        }
    }

    /// An error of its op's, at `place`, which names the op already.
    pub fn explain(&self, error: &Error, place: impl fmt::Display) -> Error {
        let message = error.to_string();
        let rest = message.strip_prefix(self.op()).and_then(|rest| rest.strip_prefix(": "));
        error.reworded(format!("{place}: {}", rest.unwrap_or(&message)))
    }
}
