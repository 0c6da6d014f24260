//! A classifier with one of everything that the ranks treat in a way of its own.

use tensor_core::{DType, Device, Result, View, with_float};
use tensor_graph::{
    AdamW, Dim, Group, Module, Offload, Parameters, Schedule, Trainer, Training, Value,
};
use tensor_rand::Normal;

/// The table is large enough to be kept in tiles, and for its gradient to hold only the rows that were used.
const WORDS: usize = 20_011;
const WIDTH: usize = 67;
pub const CLASSES: usize = 3;

pub struct Model {
    pub module: Module,
    pub store: Parameters,
    pub training: Training,
    pub labels: Value,
    pub gain: Value,
    ids: Value,
}

impl Model {
    pub fn new(device: &Device, dtype: DType, seed: u64) -> Result<Model> {
        let (mut module, mut store) = (Module::new(), Parameters::new(device, seed));
        let shapes: [(&str, &[usize]); _] = [
            ("table", &[WORDS, WIDTH]),
            ("frozen.weight", &[WIDTH, WIDTH]),
            ("head.weight", &[CLASSES, WIDTH]),
            ("head.bias", &[CLASSES]),
            ("offsets", &[1, 1, WIDTH]),
            ("temperature", &[]),
            ("summed", &[5]),
            ("empty", &[0, 2]),
        ];
        for (name, shape) in shapes {
            with_float!(dtype, T => store.scope("").random::<T>(name, shape, Normal::new(0.0, 0.5)?))?;
        }
        store.freeze("frozen")?;
        let average = module.state::<f32>("average", [WIDTH])?;
        let f = module.function("noise")?;
        f.output("y", f.dropout(average, 0.5)?)?;
        let f = module.function("forget")?;
        f.assign(average, f.mul(average, 0.5)?)?;
        module.function("peek")?.output("y", average)?;
        let count = module.state::<f32>("count", [])?;
        let (f, rows) = (module.function("train")?, Dim::symbol("rows", 6)?);
        let (ids, labels) =
            (f.placeholder::<i64>("ids", [rows])?, f.placeholder::<i64>("labels", [rows])?);
        let (gain, p) = (f.placeholder::<f32>("gain", ())?, |name| f.parameter(&store, name));
        let words = f.add(f.gather(p("table")?, 0, ids)?, f.reshape(p("offsets")?, [WIDTH])?)?;
        let hidden = f.dropout(f.tanh(f.linear_layer(&store, "frozen", words)?)?, 0.3)?;
        let seen = f.cast(f.mean(hidden, 0)?, DType::F32)?;
        let share = f.div(f.full((), DType::F32, rows)?, 7.0)?;
        f.assign(average, f.add(average, f.mul(f.sub(seen, average)?, share)?)?)?;
        f.assign(count, f.add(f.mean(f.broadcast_to(count, [rows])?, ..)?, 1.0)?)?;
        let logits = f.mul(f.linear_layer(&store, "head", hidden)?, p("temperature")?)?;
        // The gradient of a sum is one number, broadcast.
        let others = f.add(f.sum(p("summed")?, ..)?, f.sum(p("empty")?, ..)?)?;
        let loss = f.add(f.cross_entropy(logits, labels)?, f.mul(others, 0.01)?)?;
        let loss = f.mul(f.cast(loss, DType::F32)?, gain)?;
        let training = Training::new("train", loss, AdamW::new(0.01))
            .group(Group::new(|name| name.starts_with("head")).learning_rate(0.05))
            .schedule(Schedule::cosine(20).warm_up(2))
            .clip_norm(0.1)
            .accumulating();
        Ok(Model { module, store, training, labels, gain, ids })
    }

    pub fn start(&self, training: &Training, device: &Device) -> Result<Trainer> {
        let program = training.compile(&self.module, &self.store, device)?;
        Ok(program.start_with_offload(self.store.clone(), Offload::Folder(std::env::temp_dir()))?)
    }

    /// Binds a micro-batch of the next step, and returns its weight. The micro-batches share some words.
    pub fn bind(&self, trainer: &mut Trainer, number: usize) -> Result<f64> {
        let seed = 11 * trainer.steps() as usize + number;
        let rows = 1 + seed * 5 % 6;
        let word = |i: usize| [0, WORDS - 1, seed * 7919 + i, WORDS / 2][(seed + i) % 4] % WORDS;
        let ids = Vec::from_iter((0..rows).map(|i| word(i) as i64));
        let labels = Vec::from_iter((0..rows).map(|i| ((seed + i * i) % CLASSES) as i64));
        trainer.bind(self.ids, View::from_slice([rows], &ids)?)?;
        trainer.bind(self.labels, View::from_slice([rows], &labels)?)?;
        trainer.bind(self.gain, View::from_slice([], &[1.0f32])?)?;
        Ok(rows as f64)
    }
}
