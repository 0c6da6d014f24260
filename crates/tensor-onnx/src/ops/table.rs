//! An entry of the table of operators.

use std::fmt;

use tensor_core::{Result, bail};
use tensor_graph::Value;

use crate::file::proto::Attribute;
use crate::file::types;
use crate::node::{Kind, Node};

/// The attributes whose number is an element type.
const TYPES: &[&str] =
    &["to", "dtype", "output_dtype", "output_datatype", "precision", "softmax_precision"];

/// An operator of ONNX's own domain that can be imported.
#[derive(Clone, Copy)]
pub struct Operator {
    name: &'static str,
    attributes: &'static str,
    pub(crate) build: Build,
}

/// How an operator adds its results.
#[derive(Clone, Copy)]
pub(crate) enum Build {
    One(fn(&Node<'_, '_>) -> Result<Value>),
    Many(fn(&Node<'_, '_>) -> Result<Vec<Value>>),
    /// The importer walks one of the node's graphs.
    Branch,
}

pub(super) const fn one(
    name: &'static str,
    attributes: &'static str,
    build: fn(&Node<'_, '_>) -> Result<Value>,
) -> Operator {
    Operator { name, attributes, build: Build::One(build) }
}

pub(super) const fn many(
    name: &'static str,
    attributes: &'static str,
    build: fn(&Node<'_, '_>) -> Result<Vec<Value>>,
) -> Operator {
    Operator { name, attributes, build: Build::Many(build) }
}

pub(super) const IF: Operator =
    Operator { name: "If", attributes: "else_branch then_branch", build: Build::Branch };

impl Operator {
    /// Its name in ONNX.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The attributes that it follows. One that may have only some values lists them, as in `mode=nearest|linear`.
    pub fn attributes(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.attributes.split_whitespace()
    }

    /// Fails unless it follows this attribute, with this value.
    pub(crate) fn check(&self, name: &str, attribute: &Attribute) -> Result<()> {
        let mut all = self.attributes().map(|entry| entry.split_once('=').unwrap_or((entry, "")));
        let Some((_, allowed)) = all.find(|&(own, _)| own == name) else {
            bail!(Unsupported, "the attribute {name:?} is not supported");
        };
        if let Some(tensor) = &attribute.tensor {
            types::dtype(tensor.fields.element)?;
        }
        if TYPES.contains(&name) && attribute.int != 0 {
            types::dtype(attribute.int)?;
        }
        let texts = attribute
            .texts
            .iter()
            .chain((attribute.kind == Kind::String as i32).then_some(&attribute.text));
        let number = (attribute.kind == Kind::Int as i32).then(|| attribute.int.to_string());
        let mut values = texts.map(|text| String::from_utf8_lossy(text).into_owned()).chain(number);
        match values
            .find(|value| !allowed.is_empty() && !allowed.split('|').any(|own| own == value))
        {
            Some(value) => bail!(
                Unsupported,
                "`{name}` is {value:?}, and only {} is supported",
                allowed.replace('|', " or ")
            ),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
