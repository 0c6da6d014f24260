//! A trainer as a safetensors file.
//!
//! Each state is a tensor under its own name: the parameters, the optimiser's, which start with
//! `optimizer.`, and any of the module's. The metadata has the rest.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use tensor_core::{Element, Error, ErrorKind, Result, View, bail, with_element};
use tensor_io::{Safetensors, SafetensorsWriter};
use tensor_rand::Generator;
use twox_hash::XxHash3_128;

use super::optimizer::check_setting;
use super::parameters::differences;
use super::scale::LossScale;
use super::trainer::Trainer;
use super::training::MASTER;
use crate::compile::Program;
use crate::ir::Node;

const VERSION: u64 = 2;
/// The metadata that the checksum covers, in its order.
const FIELDS: [&str; 12] = [
    "beta1",
    "beta2",
    "checkpoint_version",
    "epsilon",
    "generator",
    "learning_rate",
    "loss_scale",
    "loss_scale_steps",
    "momentum",
    "optimizer",
    "steps",
    "weight_decay",
];

fn states(program: &Program) -> BTreeMap<&str, &Node> {
    program.states().map(|node| (node.name.as_deref().unwrap_or_default(), node)).collect()
}

/// XXH3-128 of each field's key and value, and then of each tensor's name and bytes, in the order of the
/// names. A zero byte follows each text.
struct Checksum(XxHash3_128);

impl Checksum {
    fn new(metadata: &BTreeMap<String, String>) -> Checksum {
        let mut checksum = Checksum(XxHash3_128::new());
        for (key, value) in FIELDS.iter().filter_map(|key| metadata.get_key_value(*key)) {
            checksum.text(key);
            checksum.text(value);
        }
        checksum
    }

    fn text(&mut self, text: &str) {
        self.0.write(text.as_bytes());
        self.0.write(&[0]);
    }

    /// They are packed. From another device, they come a piece at a time.
    fn elements<T: Element>(&mut self, elements: View<'_, T>) -> Result<()> {
        const PIECE: usize = 1 << 18;
        let mut write = |elements: &[T]| {
            // SAFETY: no element type has padding.
            self.0.write(unsafe {
                std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements))
            })
        };
        if let Ok(all) = elements.as_slice() {
            write(all);
            return Ok(());
        }
        let (all, len) = (elements.reshape([elements.len()])?, elements.len());
        for first in (0..len).step_by(PIECE) {
            write(&all.slice(0, first..len.min(first + PIECE))?.to_vec()?);
        }
        Ok(())
    }

    fn finish(self) -> String {
        format!("{:032x}", self.0.finish_128())
    }
}

/// What a checkpoint has besides its tensors.
struct Progress {
    steps: u64,
    generator: Generator,
    learning_rate: f64,
    scale: LossScale,
}

impl Trainer {
    /// Saves the parameters, the optimiser's and the module's states, the generator, the step count, the
    /// learning rate and the loss scale, a tensor at a time, with the optimiser's settings and a checksum.
    /// The file is replaced only once the new one is whole.
    ///
    /// # Errors
    /// Fails, naming the path, if it cannot be written, or after a failure that tore the
    /// parameters.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.check_whole("save")?;
        let (path, metadata) = (path.as_ref(), self.metadata());
        let (mut writer, mut checksum) = (SafetensorsWriter::new(), Checksum::new(&metadata));
        let states = states(&self.program.0.program);
        for (name, node) in &states {
            writer.declare(name, node.ty().dtype, node.ty().largest()?.shape())?;
            checksum.text(name);
            with_element!(node.ty().dtype, T => self.context.state::<T>(node.origin).and_then(|x| checksum.elements(x)))
                .map_err(|error| error.within(format_args!("{}: tensor {name:?}", path.display())))?;
        }
        metadata.iter().for_each(|(key, value)| _ = writer.metadata(key, value));
        writer.metadata("checksum", &checksum.finish());
        writer.save_with(path, |name, slot| {
            with_element!(states[name].ty().dtype, T => slot.write(self.context.state::<T>(states[name].origin)?))
        })
    }

    fn metadata(&self) -> BTreeMap<String, String> {
        let (optimizer, bytes) = (&self.program.0.optimizer, self.context.generator.to_bytes());
        let texts = [
            ("checkpoint_version", VERSION.to_string()),
            ("steps", self.steps.to_string()),
            ("generator", bytes.iter().map(|byte| format!("{byte:02x}")).collect()),
            ("optimizer", optimizer.name().into()),
            ("loss_scale_steps", self.scale.steps.to_string()),
        ];
        let numbers = [("learning_rate", self.learning_rate), ("loss_scale", self.scale.value())];
        let numbers = numbers.into_iter().chain(optimizer.settings());
        let all = texts.into_iter().chain(numbers.map(|(key, x)| (key, format!("{x:?}"))));
        all.map(|(key, value)| (key.into(), value)).collect()
    }

    /// Goes on from a checkpoint, with the same bits as if training had never stopped. The learning rate
    /// becomes the checkpoint's. The epsilon, the weight decay and the clipping stay this trainer's.
    ///
    /// # Errors
    /// Fails, changing nothing, if the file is truncated or damaged, is of a newer format, was
    /// saved with other betas or another momentum, or has other names, types or shapes, which the
    /// error lists. If reading fails after those checks, the error says that it has changed some
    /// parameters.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let file = Safetensors::open(path)?;
        let progress = self
            .check(&file)
            .map_err(|error| error.within(format_args!("load: {}", file.path().display())))?;
        self.context.torn = true;
        for (name, node) in states(&self.program.0.program) {
            let outcome = match file.entry(name) {
                Ok(_) => {
                    with_element!(node.ty().dtype, T => self.context.write_state::<T>(node.origin, |to| file.load_into(name, to)))
                }
                // A master copy, which the next step takes from its parameter.
                Err(_) => self.context.restart_state(node.origin),
            };
            outcome.map_err(|error| {
                error.reworded(format!("load: {error}; some parameters may have changed already"))
            })?;
        }
        Progress {
            steps: self.steps,
            generator: self.context.generator,
            learning_rate: self.learning_rate,
            scale: self.scale,
        } = progress;
        self.context.torn = false;
        Ok(())
    }

    /// Fails unless the file is a whole checkpoint of this program.
    fn check(&self, file: &Safetensors) -> Result<Progress> {
        let version: u64 = field(file, "checkpoint_version")?;
        if !(1..=VERSION).contains(&version) {
            bail!(
                Format,
                "the checkpoint has format {version}, and this library reads up to {VERSION}"
            );
        }
        // Format 1 has no master copies, no settings and no checksum.
        let is_old = version == 1 && !file.metadata().contains_key("checksum");
        let mut states = states(&self.program.0.program);
        states.retain(|name, _| !(is_old && name.starts_with(MASTER)));
        let expected = states.iter().map(|(&name, node)| (name.into(), node.ty().to_string()));
        let describe = |entry: &tensor_io::Entry| {
            let dtype = entry.dtype().map_or(entry.dtype_name().into(), |dtype| dtype.to_string());
            (entry.name().into(), format!("{dtype} {:?}", entry.shape()))
        };
        let given = file.entries().map(describe).collect();
        if let Some(differences) = differences(&expected.collect(), &given) {
            bail!(Shape, "the checkpoint is for another model or optimiser: it {differences}");
        }
        let mut progress = Progress {
            steps: field(file, "steps")?,
            generator: generator(file)?,
            learning_rate: self.learning_rate,
            scale: LossScale::new(self.program.0.narrowest),
        };
        if is_old {
            return Ok(progress);
        }

        let (stated, mut checksum) =
            (field::<String>(file, "checksum")?, Checksum::new(file.metadata()));
        for name in states.keys() {
            checksum.text(name);
            file.read_bytes(name, |bytes| checksum.0.write(bytes))?;
        }
        if checksum.finish() != stated {
            bail!(Format, "the checkpoint is damaged: its contents do not match its checksum");
        }
        for (key, ours) in self.program.0.optimizer.settings() {
            let theirs: f64 = field(file, key)?;
            if theirs != ours && matches!(key, "beta1" | "beta2" | "momentum") {
                bail!(
                    InvalidArgument,
                    "the checkpoint's {key} is {theirs} and the trainer's {ours}, which would misread the optimiser's state"
                );
            }
        }
        progress.learning_rate = field(file, "learning_rate")?;
        check_setting("its metadata", "learning rate", progress.learning_rate, f64::INFINITY)?;
        let scale =
            progress.scale.restored(field(file, "loss_scale")?, field(file, "loss_scale_steps")?);
        Ok(Progress { scale: scale.ok_or_else(|| malformed("loss_scale"))?, ..progress })
    }
}

fn malformed(key: &str) -> Error {
    Error::new(ErrorKind::Format, format!("its metadata's {key:?} cannot be read"))
}

fn field<T: FromStr>(file: &Safetensors, key: &str) -> Result<T> {
    match file.metadata().get(key) {
        Some(text) => text.parse().map_err(|_| malformed(key)),
        None => bail!(Format, "it is not a checkpoint: its metadata has no {key:?}"),
    }
}

fn generator(file: &Safetensors) -> Result<Generator> {
    let digits: String = field(file, "generator")?;
    // `from_str_radix` would also take a sign.
    let digit = |i: usize| char::from(*digits.as_bytes().get(i)?).to_digit(16);
    let byte = |i: usize| Some((digit(i)? << 4 | digit(i + 1)?) as u8);
    let bytes = (0..digits.len()).step_by(2).map(byte).collect::<Option<Vec<u8>>>();
    Generator::from_bytes(&bytes.ok_or_else(|| malformed("generator"))?)
}
