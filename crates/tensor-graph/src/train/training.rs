//! Turning a function with a loss into a step of training.

use std::fmt;
use std::sync::Arc;

use tensor_core::{DType, Device, Result, bail};
use tensor_pool::Offload;

use super::optimizer::{FACTORS, check_setting};
use super::parameters::Catalog;
use crate::node::Kind;
use crate::{
    Compiler, Dim, Function, Module, Optimizer, Parameters, Program, Trainer, Type, Value,
};

/// How to train: a function of a module, its loss, and an optimiser.
///
/// ```
/// use tensor_core::{Device, View};
/// use tensor_graph::{Module, Parameters, Sgd, Training};
///
/// let cpu = Device::cpu();
/// let mut store = Parameters::new(&cpu, 1);
/// store.scope("").full("slope", [], 0.0f32)?;
///
/// let mut module = Module::new();
/// let (x, y) = (module.placeholder::<f32>("x", [2])?, module.placeholder::<f32>("y", [2])?);
/// let f = module.function("fit")?;
/// let loss = f.mean_squared_error(f.mul(x, f.parameter(&store, "slope")?)?, y)?;
///
/// let program = Training::new("fit", loss, Sgd::new(0.1)).compile(&module, &store, &cpu)?;
/// let mut trainer = program.start(store)?;
/// trainer.bind(x, View::from_slice([2], &[1.0f32, 2.0])?)?;
/// trainer.bind(y, View::from_slice([2], &[3.0f32, 6.0])?)?;
/// while trainer.step()?.get::<f32>("loss")?.get([])? > 1e-8 {}
/// assert!((trainer.parameter::<f32>("slope")?.get([])? - 3.0).abs() < 1e-3);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Training {
    function: String,
    loss: Value,
    optimizer: Optimizer,
    max_norm: Option<f64>,
    compiler: Compiler,
}

/// A compiled step of training, with the module's other functions. It holds no parameter.
#[derive(Clone)]
pub struct TrainingProgram(pub(super) Arc<Compiled>);

pub(super) struct Compiled {
    pub program: Program,
    pub function: String,
    pub optimizer: Optimizer,
    /// The placeholder of the optimiser's factors.
    pub factors: Value,
    pub catalog: Catalog,
    /// The state that holds each of the catalog's entries.
    pub parameters: Vec<Value>,
}

impl Training {
    /// Each step runs `function`, and moves every parameter that a gradient of `loss` reaches, unless
    /// it is frozen. The function gains the output `loss`.
    pub fn new(function: &str, loss: Value, optimizer: impl Into<Optimizer>) -> Training {
        Training {
            function: function.into(),
            loss,
            optimizer: optimizer.into(),
            max_norm: None,
            compiler: Compiler::new(),
        }
    }

    /// Scales the gradients down when their joint Euclidean norm is over `max_norm`. The function gains
    /// the f64 output `gradient_norm`, which is that norm before the scaling.
    pub fn clip_norm(self, max_norm: f64) -> Training {
        Training { max_norm: Some(max_norm), ..self }
    }

    /// Compiles with these settings, such as a [budget](Compiler::budget).
    pub fn compiler(self, compiler: Compiler) -> Training {
        Training { compiler, ..self }
    }

    /// Adds the backward pass and the updates to a clone of the module, and compiles that. Of the store,
    /// it reads only the names, types and shapes, and which are frozen.
    ///
    /// Fails if a setting is out of range, if the store does not fit the module, if a name in either is
    /// `__metadata__` or starts with `optimizer.`, if the loss depends on no
    /// parameter that can change, if the function has another value as its output `loss` or, with
    /// clipping, an output `gradient_norm`, or as [`Function::gradients`]
    /// and [`Compiler::compile`] do.
    pub fn compile(
        &self,
        module: &Module,
        store: &Parameters,
        device: &Device,
    ) -> Result<TrainingProgram> {
        self.optimizer.check()?;
        self.max_norm
            .map_or(Ok(()), |norm| check_setting("clip_norm", "norm", norm, f64::INFINITY))?;
        let (mut module, catalog) = (module.clone(), store.catalog.clone());
        let title = module.node("training", self.loss)?.title();
        for (node, index) in module.parameters_in(store, "training")? {
            let (name, first) = (
                module.nodes[node].name.as_deref().unwrap_or_default(),
                &catalog.entries[index].name,
            );
            if name != first {
                bail!(
                    InvalidArgument,
                    "training: the store ties {name:?} to {first:?}, and the module was built without that"
                );
            }
        }
        let parameters = (0..catalog.entries.len())
            .map(|index| module.parameter(store, index))
            .collect::<Result<Vec<_>>>()?;
        // Checkpoints need these, and later optimisers may need more of them.
        let is_reserved = |name: &&str| name.starts_with("optimizer.") || *name == "__metadata__";
        if let Some(name) = module.leaves.keys().map(|name| &**name).filter(is_reserved).min() {
            bail!(
                InvalidArgument,
                "training: the name {name:?} is reserved, as are `__metadata__` and all that start with `optimizer.`"
            );
        }
        parameters.iter().for_each(|parameter| module.nodes[parameter.index].kind = Kind::State);
        let free = parameters.iter().zip(&catalog.entries).filter(|(_, entry)| !entry.frozen);
        let (values, names): (Vec<Value>, Vec<&str>) =
            free.map(|(&value, entry)| (value, entry.name.as_str())).unzip();

        let f = module.edit_function(&self.function)?;
        // After a `replace`, a step would report the new loss and minimise the old one.
        let is_other = |(name, node): &(String, usize)| name == "loss" && *node != self.loss.index;
        if f.module.borrow().functions[f.index].outputs.iter().any(is_other) {
            bail!(
                InvalidArgument,
                "training: the loss is {title}, but the output \"loss\" of {:?} is another value",
                self.function
            );
        }
        f.output("loss", self.loss)?;
        let reached = f.gradients_that_flow(self.loss, &values)?;
        let gradients = Vec::from_iter(reached.iter().flatten().copied());
        if gradients.is_empty() {
            bail!(
                InvalidArgument,
                "training: the loss, {title}, depends on no parameter that is not frozen"
            );
        }
        let clip =
            self.max_norm.map(|max_norm| clip_factor(&f, &gradients, max_norm)).transpose()?;
        // The updates come last, so that a run that fails for its data has changed no parameter.
        let factors = f.placeholder::<f64>("optimizer.factors", [FACTORS])?;
        for ((value, gradient), name) in values.into_iter().zip(reached).zip(names) {
            let Some(gradient) = gradient else { continue };
            let (wide, mut gradient) = (f.widened(value)?, f.widened(gradient)?);
            let real = f.dtype(wide)?;
            if let Some(clip) = clip {
                gradient = f.mul(gradient, f.cast(clip, real)?)?;
            }
            let ty = Type::new(real, f.shape(value)?);
            let state = |what: &&str| {
                f.module.borrow_mut().leaf(
                    &format!("optimizer.{what}.{name}"),
                    Kind::State,
                    ty.clone(),
                )
            };
            let states = self.optimizer.states().iter().map(state).collect::<Result<Vec<_>>>()?;
            let [a, b, c] =
                std::array::from_fn::<_, FACTORS, _>(|i| f.select(f.cast(factors, real)?, 0, i));
            let next = self.optimizer.update(&f, [wide, gradient], &states, [a?, b?, c?])?;
            f.assign(value, f.name(f.cast(next, f.dtype(value)?)?, &format!("update of {name}"))?)?;
        }
        let program = self.compiler.consume(module, device)?;
        let (function, optimizer) = (self.function.clone(), self.optimizer);
        Ok(TrainingProgram(Arc::new(Compiled {
            program,
            function,
            optimizer,
            factors,
            catalog,
            parameters,
        })))
    }
}

/// What the gradients are multiplied by, as an f64.
fn clip_factor(f: &Function<'_>, gradients: &[Value], max_norm: f64) -> Result<Value> {
    /// A row this long is worth a product of its own.
    const LONG: usize = 64;
    const NORM: &str = "gradient_norm";
    if let function = &f.module.borrow().functions[f.index]
        && function.outputs.iter().any(|(name, _)| name == NORM)
    {
        bail!(
            InvalidArgument,
            "clip_norm: it adds the output {NORM:?}, and {:?} already has one of that name",
            function.name
        );
    }
    let mut total = f.full((), DType::F64, 0.0)?;
    for &gradient in gradients {
        let (gradient, shape) = (f.widened(gradient)?, f.shape(gradient)?);
        let squares = match shape.split_last() {
            // Each row times itself, which needs no tensor of squares as big as the gradient.
            Some((&len, rows)) if len.bound() >= LONG => {
                let rows = f.reshape(gradient, [Dim::product(rows), Dim::ONE, len])?;
                f.matmul(rows, f.t(rows)?)?
            }
            _ => f.mul(gradient, gradient)?,
        };
        total = f.add(total, f.cast(f.sum(squares, ..)?, DType::F64)?)?;
    }
    let norm = f.sqrt(total)?;
    f.output(NORM, norm)?;
    f.minimum(f.div(max_norm, f.add(norm, 1e-6)?)?, 1.0)
}

impl TrainingProgram {
    /// The program, for its listing and its memory. Its [context bytes](Program::context_bytes) are all
    /// that a trainer holds: parameters, optimiser state, activations and gradients.
    pub fn program(&self) -> &Program {
        &self.0.program
    }

    /// Moves the store, from any device, into a new trainer. Each tensor is freed as soon as it has moved.
    ///
    /// Fails if the program offloads, if the store has other names, types or shapes than the one that was
    /// compiled with, or if the device is out of memory. The store is then dropped.
    pub fn start(&self, store: Parameters) -> Result<Trainer> {
        Trainer::new(self, store, None)
    }

    /// As [`TrainingProgram::start`], keeping in `offload` whatever does not fit the budget. Fails as
    /// that does, except that the program may offload, or as [`Program::context_with_offload`] does.
    pub fn start_with_offload(&self, store: Parameters, offload: Offload) -> Result<Trainer> {
        Trainer::new(self, store, Some(offload))
    }
}

impl fmt::Debug for TrainingProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Training of {:?} on {}", self.0.function, self.0.program.device())
    }
}
