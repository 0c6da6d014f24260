//! A transformer block that predicts tokens. `data/record.py` has the same one in PyTorch, and the
//! conformance suite trains it on every backend.

use tensor_core::{AnyTensor, DType, Device, Element, Result, Tensor, View, with_float};
use tensor_graph::{
    Attention, Compiler, Dim, Function, Module, Optimizer, Parameters, Trainer, Training,
    TrainingProgram, Value,
};

const HEADS: usize = 2;
pub const WORDS: usize = 11;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub batch: usize,
    pub tokens: usize,
    pub width: usize,
}

/// A module with the functions `train` and `predict`, and its first parameters.
pub struct Block {
    pub module: Module,
    pub store: Parameters,
    pub tokens: Value,
    pub labels: Value,
    pub loss: Value,
    pub sizes: Sizes,
}

/// From 0 to 250.
fn scramble(seed: usize, i: usize) -> usize {
    (31 * i * i + 17 * i * (seed + 1) + 101 * seed) % 251
}

/// Every float type holds these values exactly.
fn store(device: &Device, dtype: DType, Sizes { tokens, width, .. }: Sizes) -> Result<Parameters> {
    let shapes: [(&str, &[usize]); _] = [
        ("words", &[WORDS, width]),
        ("places", &[tokens, width]),
        ("attend.norm.weight", &[width]),
        ("attend.norm.bias", &[width]),
        ("attend.in", &[3 * width, width]),
        ("attend.out", &[width, width]),
        ("feed.norm", &[width]),
        ("feed.up.weight", &[2 * width, width]),
        ("feed.up.bias", &[2 * width]),
        ("feed.down", &[width, 2 * width]),
    ];
    let mut store = Parameters::new(device, 7);
    for (seed, (name, shape)) in shapes.into_iter().enumerate() {
        let divisor = if shape.len() == 1 { 128 } else { 32 * width.next_power_of_two() };
        let values = (0..shape.iter().product())
            .map(|i| (scramble(seed, i) as f64 - 125.0) / divisor as f64);
        with_float!(dtype, T => {
            let tensor = Tensor::from_iter(device, shape, values.map(f64::cast::<T>))?;
            store.scope("").insert(name, tensor)?
        });
    }
    store.tie("head", "words").map(|()| store)
}

fn logits(f: &Function<'_>, store: &Parameters, tokens: Value, dropout: f64) -> Result<Value> {
    let p = |name: &str| f.parameter(store, name);
    let x = f.add(f.gather(p("words")?, 0, tokens)?, p("places")?)?;
    let shape = f.shape(x)?;
    let head = shape[2].bound() / HEADS;

    let normed = f.layer_norm(x, p("attend.norm.weight")?, p("attend.norm.bias")?, 1e-5)?;
    let all = f.linear(normed, p("attend.in")?, None)?;
    let all = f.permute(f.reshape(all, (shape[0], shape[1], 3, HEADS, head))?, [2, 0, 3, 1, 4])?;
    let [q, k, v] = [0, 1, 2].map(|i| f.select(all, 0, i));
    let mixed = f.attention(q?, k?, v?, Attention::new().causal())?;
    let mixed = f.reshape(f.permute(mixed, [0, 2, 1, 3])?, shape)?;
    let x = f.add(x, f.dropout(f.linear(mixed, p("attend.out")?, None)?, dropout)?)?;

    let normed = f.rms_norm(x, p("feed.norm")?, 1e-5)?;
    let inner = f.gelu(f.linear(normed, p("feed.up.weight")?, p("feed.up.bias")?)?)?;
    let x = f.add(x, f.dropout(f.linear(inner, p("feed.down")?, None)?, dropout)?)?;
    f.linear(x, p("head")?, None)
}

impl Block {
    /// The store is on `device`.
    pub fn new(device: &Device, dtype: DType, sizes: Sizes, dropout: f64) -> Result<Block> {
        let (mut module, store) = (Module::new(), store(device, dtype, sizes)?);
        let shape = (Dim::symbol("batch", sizes.batch)?, sizes.tokens);
        let tokens = module.placeholder::<i32>("tokens", shape)?;
        let labels = module.placeholder::<i32>("labels", shape)?;
        let f = module.function("predict")?;
        f.output("logits", logits(&f, &store, tokens, 0.0)?)?;
        let f = module.function("train")?;
        let loss = f.cross_entropy(logits(&f, &store, tokens, dropout)?, labels)?;
        Ok(Block { module, store, tokens, labels, loss, sizes })
    }

    pub fn training(&self, optimizer: impl Into<Optimizer>) -> Training {
        Training::new("train", self.loss, optimizer)
    }

    pub fn compile(&self, training: &Training, device: &Device) -> Result<TrainingProgram> {
        training.compile(&self.module, &self.store, device)
    }

    /// Compiles within two thirds of the memory that the step would like.
    pub fn squeeze(&self, training: &Training, device: &Device) -> Result<TrainingProgram> {
        let budget = self.compile(training, device)?.program().context_bytes() * 2 / 3;
        let tight = training.clone().compiler(Compiler::new().budget(budget));
        let tight = self.compile(&tight, device)?;
        let plan = tight.program().memory_plan();
        assert!(plan.bytes() <= budget && plan.bytes_in() > 0, "{plan:?} in {budget} bytes");
        Ok(tight)
    }

    /// Binds the batch of the trainer's next step. Every third one is short of a sequence.
    pub fn feed(&self, trainer: &mut Trainer) -> Result<()> {
        let step = trainer.steps() as usize;
        let shape = [self.sizes.batch - usize::from(step % 3 == 2), self.sizes.tokens];
        for (seed, placeholder) in [(2 * step, self.tokens), (2 * step + 1, self.labels)] {
            let words = (0..shape[0] * shape[1]).map(|i| (scramble(seed, i) % WORDS) as i32);
            trainer.bind(placeholder, View::from_slice(shape, &Vec::from_iter(words))?)?;
        }
        Ok(())
    }

    /// The loss of each of the next steps.
    pub fn train(&self, trainer: &mut Trainer, steps: usize) -> Result<Vec<f64>> {
        let dtype = self.store.iter().map(|(_, tensor)| tensor.dtype()).next().unwrap();
        let step = |_| {
            self.feed(trainer)?;
            with_float!(dtype, T => Ok(trainer.step()?.get::<T>("loss")?.get([])?.cast()))
        };
        (0..steps).map(step).collect()
    }
}

/// All of a store's elements, one parameter after another.
pub fn elements(store: &Parameters) -> Result<Vec<f64>> {
    let each = |(_, x): (_, &AnyTensor)| x.to_device(&Device::cpu())?.convert::<f64>()?.to_vec();
    Ok(store.iter().map(each).collect::<Result<Vec<_>>>()?.concat())
}
