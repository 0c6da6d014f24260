//! A trainer as a safetensors file.
//!
//! Each state is a tensor under its own name: the parameters, the optimiser's, which start with
//! `optimizer.`, and any of the module's. The metadata has the rest.

use std::collections::BTreeMap;
use std::path::Path;

use tensor_core::{Error, ErrorKind, Result, bail, with_element};
use tensor_io::{Safetensors, SafetensorsWriter};
use tensor_rand::Generator;

use super::parameters::differences;
use crate::node::{Kind, Node};
use crate::{Program, Trainer};

const VERSION_KEY: &str = "checkpoint_version";
const VERSION: u64 = 1;

fn states(program: &Program) -> impl Iterator<Item = (&str, &Node)> {
    let nodes = program
        .0
        .code
        .leaves
        .iter()
        .map(|leaf| &leaf.node)
        .filter(|node| matches!(node.kind, Kind::State));
    nodes.map(|node| (node.name.as_deref().unwrap_or_default(), node))
}

impl Trainer {
    /// Saves the parameters, the optimiser's and the module's states, the generator and the step count,
    /// a tensor at a time. The file is replaced only once the new one is whole.
    ///
    /// Fails, naming the path, if it cannot be written, or after a failure that tore the parameters.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.check_whole("save")?;
        let (mut writer, states) =
            (SafetensorsWriter::new(), BTreeMap::from_iter(states(&self.program.0.program)));
        for (name, node) in &states {
            writer.declare(name, node.ty.dtype, node.ty.largest()?.shape())?;
        }
        let generator = String::from_iter(
            self.context.generator.to_bytes().iter().map(|byte| format!("{byte:02x}")),
        );
        writer
            .metadata(VERSION_KEY, &VERSION.to_string())
            .metadata("steps", &self.steps.to_string())
            .metadata("generator", &generator);
        writer.save_with(path, |name, slot| {
            with_element!(states[name].ty.dtype, T => slot.write(self.context.state::<T>(states[name].origin)?))
        })
    }

    /// Goes on from a checkpoint, with the same bits as if training had never stopped. The learning rate
    /// and the optimiser's settings are not part of it.
    ///
    /// Fails, changing nothing, if the file is truncated, is of a newer format, or has other names, types
    /// or shapes, which the error lists. If reading fails midway, the error says that it has changed some.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let (file, program) = (Safetensors::open(path)?, &self.program.0.program);
        let (steps, generator) = check(&file, program)
            .map_err(|error| error.within(format_args!("load: {}", file.path().display())))?;
        self.torn = true;
        for (name, node) in states(program) {
            with_element!(node.ty.dtype, T => self.context.write_state::<T>(node.origin, |to| file.load_into(name, to)))
                .map_err(|error| error.reworded(format!("load: {error}; some parameters may have changed already")))?;
        }
        (self.steps, self.context.generator, self.torn) = (steps, generator, false);
        Ok(())
    }
}

/// The step count and the generator, if the file is a checkpoint of this program.
fn check(file: &Safetensors, program: &Program) -> Result<(u64, Generator)> {
    let field = |key: &str| match file.metadata().get(key) {
        Some(text) => Ok(text.as_str()),
        None => bail!(Format, "it is not a checkpoint: its metadata has no {key:?}"),
    };
    let malformed =
        |key: &str| Error::new(ErrorKind::Format, format!("its metadata's {key:?} cannot be read"));
    let number = |key: &str| field(key)?.parse::<u64>().map_err(|_| malformed(key));
    let version = number(VERSION_KEY)?;
    if version != VERSION {
        bail!(Format, "the checkpoint has format {version}, and this library reads {VERSION}");
    }
    let expected = states(program).map(|(name, node)| (name.into(), node.ty.to_string())).collect();
    let describe = |entry: &tensor_io::Entry| {
        let dtype = entry.dtype().map_or(entry.dtype_name().into(), |dtype| dtype.to_string());
        (entry.name().into(), format!("{dtype} {:?}", entry.shape()))
    };
    if let Some(differences) = differences(&expected, &file.entries().map(describe).collect()) {
        bail!(Shape, "the checkpoint is for another model or optimiser: it {differences}");
    }
    let digits = field("generator")?;
    // `from_str_radix` would also take a sign.
    let digit = |i: usize| char::from(*digits.as_bytes().get(i)?).to_digit(16);
    let byte = |i: usize| Some((digit(i)? << 4 | digit(i + 1)?) as u8);
    let bytes = (0..digits.len())
        .step_by(2)
        .map(byte)
        .collect::<Option<Vec<u8>>>()
        .ok_or_else(|| malformed("generator"))?;
    Ok((number("steps")?, Generator::from_bytes(&bytes)?))
}
