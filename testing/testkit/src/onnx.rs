//! Writing ONNX files, whole or damaged, with none of the importer's code.
//!
//! Lists of names are separated by spaces, and `_` is a name that is left out.

/// The numbers of some element types.
#[allow(missing_docs, reason = "each is the type of that name")]
pub mod element {
    pub const F32: i64 = 1;
    pub const I64: i64 = 7;
    pub const STRING: i64 = 8;
    pub const BOOL: i64 = 9;
    pub const F16: i64 = 10;
}

/// The bytes of a protobuf message.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(mut self, mut number: u64) -> Message {
        while number >= 128 {
            self.0.push(number as u8 | 128);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    /// Adds a field that is an integer.
    pub fn number(self, tag: u64, number: i64) -> Message {
        self.varint(tag << 3).varint(number as u64)
    }

    /// Adds a field that is a text, bytes or a message.
    pub fn field(self, tag: u64, bytes: impl AsRef<[u8]>) -> Message {
        let mut message = self.varint(tag << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    /// Adds such a field for each item.
    pub fn fields(self, tag: u64, all: impl IntoIterator<Item: AsRef<[u8]>>) -> Message {
        all.into_iter().fold(self, |message, one| message.field(tag, one))
    }

    fn names(self, tag: u64, names: &str) -> Message {
        self.fields(tag, names.split_whitespace().map(|name| if name == "_" { "" } else { name }))
    }

    fn numbers(self, tag: u64, all: &[i64]) -> Message {
        all.iter().fold(self, |message, &number| message.number(tag, number))
    }

    /// Gives a node an attribute of the kind with this number.
    pub fn attribute(self, name: &str, kind: i64, value: Message) -> Message {
        self.field(5, value.field(1, name).number(20, kind))
    }

    /// Gives a node an integer attribute.
    pub fn int(self, name: &str, value: i64) -> Message {
        self.attribute(name, 2, Message::default().number(3, value))
    }

    /// Gives a node a list of integers.
    pub fn ints(self, name: &str, values: &[i64]) -> Message {
        self.attribute(name, 7, Message::default().numbers(8, values))
    }

    /// Gives a node a text.
    pub fn text(self, name: &str, value: &str) -> Message {
        self.attribute(name, 3, Message::default().field(4, value))
    }

    /// Gives a node a graph.
    pub fn graph(self, name: &str, graph: Message) -> Message {
        self.attribute(name, 5, Message::default().field(6, graph))
    }

    /// Gives a model a function in the domain `own`.
    pub fn function(self, name: &str, inputs: &str, outputs: &str, nodes: &[Message]) -> Message {
        let function = Message::default().field(1, name).field(10, "own");
        self.field(25, function.names(4, inputs).names(5, outputs).fields(7, nodes))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A node. An operator such as `own.Twice` has a domain.
pub fn node(operator: &str, inputs: &str, outputs: &str) -> Message {
    let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
    Message::default().names(1, inputs).names(2, outputs).field(4, operator).field(7, domain)
}

/// An input, each of whose sizes is a number or a name.
pub fn input(name: &str, element: i64, sizes: &str) -> Message {
    let new = Message::default;
    let axis = |size: &str| {
        size.parse().map_or_else(|_| new().field(2, size), |size| new().number(1, size))
    };
    let shape = new().fields(1, sizes.split_whitespace().map(axis));
    new().field(1, name).field(2, new().field(1, new().number(1, element).field(2, shape)))
}

/// A tensor that has no elements yet.
pub fn tensor(name: &str, element: i64, shape: &[i64]) -> Message {
    Message::default().numbers(1, shape).number(2, element).field(8, name)
}

/// A tensor of f32, as raw bytes.
pub fn floats(name: &str, shape: &[i64], elements: &[f32]) -> Message {
    tensor(name, element::F32, shape)
        .field(9, Vec::from_iter(elements.iter().flat_map(|x| x.to_le_bytes())))
}

/// A vector of i64, as a list.
pub fn ints(name: &str, elements: &[i64]) -> Message {
    tensor(name, element::I64, &[elements.len() as i64]).numbers(7, elements)
}

/// A tensor of f32 in another file.
pub fn external(name: &str, shape: &[i64], location: &str, offset: usize) -> Message {
    let entry = |key, value: &str| Message::default().field(1, key).field(2, value);
    let entries = [entry("location", location), entry("offset", &offset.to_string())];
    tensor(name, element::F32, shape).fields(13, entries).number(14, 1)
}

/// A graph whose outputs have no declared type.
pub fn graph(inputs: &[Message], tensors: &[Message], nodes: &[Message], outputs: &str) -> Message {
    let outputs = outputs.split_whitespace().map(|name| Message::default().field(1, name));
    Message::default().fields(1, nodes).fields(5, tensors).fields(11, inputs).fields(12, outputs)
}

/// A whole file.
pub fn model(opset: i64, graph: Message) -> Message {
    Message::default().number(1, 8).field(7, graph).field(8, Message::default().number(2, opset))
}

/// A network from `x` of `[batch, 2, side, side]` to `y` of `[batch, 3]`: a convolution and a pool, attention over the
/// pixels, a written-out GELU and a linear layer. Its shapes are computed as exporters compute them.
pub fn small_network() -> Message {
    let seeded = |name, shape: &[i64]| {
        let elements = (0..shape.iter().product()).map(|i| (i * i * 37 % 101) as f32 / 100.0 - 0.5);
        floats(name, shape, &Vec::from_iter(elements))
    };
    let tensors = [
        seeded("filters", &[4, 2, 3, 3]),
        seeded("bias", &[4]),
        seeded("classes", &[3, 4]),
        floats("half", &[], &[0.5]),
        floats("unit", &[], &[1.0]),
        floats("root", &[], &[std::f32::consts::SQRT_2]),
        ints("zero", &[0]),
        ints("two", &[2]),
        ints("rest", &[-1]),
    ];
    let nodes = [
        node("Conv", "x filters bias", "sums").ints("pads", &[1; 4]),
        node("Relu", "sums", "image"),
        node("MaxPool", "image", "pooled").ints("kernel_shape", &[2, 2]).ints("strides", &[2, 2]),
        node("Shape", "pooled", "shape"),
        node("Slice", "shape zero two", "leading"),
        node("Concat", "leading rest", "flat").int("axis", 0),
        node("Reshape", "pooled flat", "keys"),
        node("Transpose", "keys", "pixels").ints("perm", &[0, 2, 1]),
        node("MatMul", "pixels keys", "scores"),
        node("Mul", "scores half", "scaled"),
        node("Softmax", "scaled", "weights"),
        node("MatMul", "weights pixels", "mixed"),
        node("LayerNormalization", "mixed bias bias", "h"),
        node("Div", "h root", "a"),
        node("Erf", "a", "b"),
        node("Add", "b unit", "c"),
        node("Mul", "h c", "d"),
        node("Mul", "d half", "e"),
        node("ReduceMean", "e", "mean").ints("axes", &[1]).int("keepdims", 0),
        node("Gemm", "mean classes", "y").int("transB", 1),
    ];
    model(17, graph(&[input("x", element::F32, "batch 2 side side")], &tensors, &nodes, "y"))
}
