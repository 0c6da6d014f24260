//! Walks through JSON without building its tree, which would take up to a hundred times the text.
//!
//! A header and an index are both objects of objects, so the walk reports fields two levels deep. It
//! checks whatever is deeper, and keeps none of it.

use std::fmt;
use std::io::{BufReader, Read};

use serde_core::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use tensor_core::{Error, ErrorKind, Result, bail};

use crate::entry::MAX_AXES;
use crate::error::{clipped, io_error};

/// As much of a field's value as a reader needs.
pub(super) enum Value {
    Null,
    Size(usize),
    Text(String),
    /// A list of at most [`MAX_AXES`] sizes.
    Sizes(Vec<usize>),
    Object,
    /// Anything else, as an error describes it.
    Other(String),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null => f.write_str("null"),
            Value::Size(size) => write!(f, "{size}"),
            Value::Text(text) => write!(f, "{:?}", clipped(text)),
            Value::Sizes(sizes) => write!(f, "{sizes:?}"),
            Value::Object => f.write_str("an object"),
            Value::Other(description) => f.write_str(description),
        }
    }
}

/// Takes the key of a field's parent if that is not the outermost object, its own key, and its value.
type Visit<'a> = dyn FnMut(Option<&str>, String, Value) -> Result<()> + 'a;

/// Visits each field of the object in `text`, after the fields inside it. `cause` words the start of
/// the error for malformed text, from whether it ends too soon.
pub(super) fn walk(
    text: impl Read,
    cause: impl Fn(bool) -> &'static str,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(text));
    let mut state = State { visit, refusal: None };
    let walked = Walk { level: Level::Outermost, state: &mut state }.deserialize(&mut json);
    match walked.and_then(|value| json.end().map(|()| value)) {
        Ok(Value::Object) => Ok(()),
        Ok(other) => bail!(Format, "{}: it is {other}", cause(false)),
        Err(error) if error.is_io() => Err(io_error(error.into())),
        Err(error) => Err(state.refusal.unwrap_or_else(|| {
            Error::new(ErrorKind::Format, format!("{}: {error}", cause(error.is_eof())))
        })),
    }
}

struct State<'a, 'v> {
    visit: &'a mut Visit<'v>,
    /// The error of `visit`, which `serde` cannot carry.
    refusal: Option<Error>,
}

#[derive(Clone, Copy)]
enum Level<'a> {
    Outermost,
    Under(&'a str),
    Deeper,
}

struct Walk<'w, 'a, 'v> {
    level: Level<'w>,
    state: &'w mut State<'a, 'v>,
}

impl<'de> DeserializeSeed<'de> for Walk<'_, '_, '_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Other(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.try_into().map_or_else(|_| Value::Other(value.to_string()), Value::Size))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Other(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Other(format!("{value:?}")))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let (mut sizes, mut len, mut other) = ([0; MAX_AXES], 0, None);
        while let Some(item) =
            list.next_element_seed(Walk { level: Level::Deeper, state: self.state })?
        {
            match item {
                _ if other.is_some() => {}
                Value::Size(size) if len < MAX_AXES => (sizes[len], len) = (size, len + 1),
                Value::Size(_) => other = Some(format!("a list of more than {MAX_AXES}")),
                item => other = Some(format!("a list with {item} in it")),
            }
        }
        Ok(other.map_or_else(|| Value::Sizes(sizes[..len].to_vec()), Value::Other))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        while let Some(key) = object.next_key::<String>()? {
            let is_outermost = matches!(self.level, Level::Outermost);
            let level = if is_outermost { Level::Under(&key) } else { Level::Deeper };
            let value = object.next_value_seed(Walk { level, state: self.state })?;
            let visited = match self.level {
                Level::Outermost => (self.state.visit)(None, key, value),
                Level::Under(parent) => (self.state.visit)(Some(parent), key, value),
                Level::Deeper => Ok(()),
            };
            if let Err(error) = visited {
                self.state.refusal = Some(error);
                return Err(de::Error::custom("refused"));
            }
        }
        Ok(Value::Object)
    }
}
