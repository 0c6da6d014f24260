//! Turning a function with a loss into a step of training.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use tensor_core::{DType, Device, Result, bail, f16};
use tensor_ops::backend::Pointwise;

use super::backward::Backward;
use super::gate::Gate;
use super::optimizer::{FACTORS, Optimizer, check_setting};
use super::parameters::{Catalog, Parameters};
use super::squares::sum_of_squares;
use crate::build::Function;
use crate::compile::{Compiler, Program};
use crate::ir::{Edge, Kind, Module, Type, Value, is_half, reachable};

/// What the name of a half parameter's f32 master copy starts with.
pub(super) const MASTER: &str = "optimizer.master.";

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
pub struct TrainingProgram(pub(super) Arc<CompiledTraining>);

pub(super) struct CompiledTraining {
    pub program: Program,
    pub function: String,
    pub optimizer: Optimizer,
    /// The placeholder of the optimiser's factors, the loss scale and its inverse.
    pub factors: Value,
    pub gate: Gate,
    /// The float type of least range that a gradient passes through.
    pub narrowest: DType,
    pub catalog: Catalog,
    /// The state that holds each of the catalog's entries.
    pub parameters: Vec<Value>,
    /// The module's own states, and those of them that always go with the parameters.
    pub states: BTreeMap<String, Value>,
    pub carried: BTreeMap<String, Value>,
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
    /// # Errors
    /// Fails if a setting is out of range, if the store does not fit the module, if a name in
    /// either is `__metadata__` or starts with `optimizer.`, if the loss depends on no parameter
    /// that can change, if the function has another value as its output `loss` or, with clipping,
    /// an output `gradient_norm`, or as [`Function::gradients`] and [`Compiler::compile`] do.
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
        let states = module.states_by_name(|_| true);
        let carried = module.carried_states(&self.function);
        parameters
            .iter()
            .for_each(|parameter| module.nodes[parameter.edge.node].kind = Kind::State);
        let free = parameters.iter().zip(&catalog.entries).filter(|(_, entry)| !entry.frozen);
        let (values, names): (Vec<Value>, Vec<&str>) =
            free.map(|(&value, entry)| (value, entry.name.as_str())).unzip();

        let f = module.edit_function(&self.function)?;
        // After a `replace`, a step would report the new loss and minimise the old one.
        let is_other = |(name, root): &(String, Edge)| name == "loss" && *root != self.loss.edge;
        if f.module.borrow().functions[f.index].outputs.iter().any(is_other) {
            bail!(
                InvalidArgument,
                "training: the loss is {title}, but the output \"loss\" of {:?} is another value",
                self.function
            );
        }
        f.output("loss", self.loss)?;
        let factors = f.placeholder::<f64>("optimizer.factors", [FACTORS + 2])?;
        let factor = |index: usize, dtype: DType| f.select(f.cast(factors, dtype)?, 0, index);
        let minimised = before_rounding(&f, self.loss);
        let backward = Backward::new(&f, minimised, &values)?;
        let narrowest = backward.narrowest();
        let seed = f.broadcast_to(factor(FACTORS, f.dtype(minimised)?)?, f.shape(minimised)?)?;
        // Each gradient is measured as soon as it is whole, while it is still in the cache.
        let mut squares = HashMap::new();
        let reached = backward.run(seed, &mut |value, gradient| {
            sum_of_squares(&f, gradient, device).map(|sum| _ = squares.insert(value, sum))
        })?;
        let squares =
            names.iter().zip(&values).filter_map(|(&name, x)| Some((name, *squares.get(x)?)));
        let squares = Vec::from_iter(squares);
        if squares.is_empty() {
            bail!(
                InvalidArgument,
                "training: the loss, {title}, depends on no parameter that is not frozen"
            );
        }
        let unscale = factor(FACTORS + 1, DType::F64)?;
        let (gate, clip) = Gate::add(&f, self.loss, &squares, unscale, self.max_norm)?;
        for ((value, gradient), name) in values.into_iter().zip(reached).zip(names) {
            let Some(gradient) = gradient else { continue };
            let gradient = f.widened(gradient)?;
            let real = f.dtype(gradient)?;
            let times = clip.map_or_else(|| factor(FACTORS + 1, real), |x| f.cast(x, real))?;
            let factors = [factor(0, real)?, factor(1, real)?, factor(2, real)?];
            self.update(&f, name, [value, gradient, times], factors)?;
        }
        let program = self.compiler.consume(module, device)?;
        let (function, optimizer) = (self.function.clone(), self.optimizer);
        Ok(TrainingProgram(Arc::new(CompiledTraining {
            program,
            function,
            optimizer,
            factors,
            gate,
            narrowest,
            catalog,
            parameters,
            states,
            carried,
        })))
    }

    /// Adds the optimiser's states for a parameter, and assigns their next values and its own.
    fn update(
        &self,
        f: &Function<'_>,
        name: &str,
        [value, gradient, times]: [Value; 3],
        factors: [Value; FACTORS],
    ) -> Result<()> {
        let (dtype, ty) = (f.dtype(value)?, Type::new(f.dtype(gradient)?, f.shape(value)?));
        let state = |name: String| f.module.borrow_mut().leaf(&name, Kind::State, ty.clone());
        let states = self.optimizer.states().iter().map(|x| state(format!("optimizer.{x}.{name}")));
        let states = states.collect::<Result<Vec<_>>>()?;
        let master = is_half(dtype).then(|| state(format!("{MASTER}{name}"))).transpose()?;
        // A master copy counts only where it rounds to the parameter. So it needs no first value, and it
        // follows whatever else changes the parameter.
        let exact = master.map_or(Ok(value), |master| {
            f.if_else(f.eq(f.cast(master, dtype)?, value)?, master, f.widened(value)?)
        })?;
        let mut next = self.optimizer.update(f, [exact, gradient, times], &states, factors)?;
        if dtype == DType::F16 {
            // Ordinary updates can leave so short a range, and nothing comes back from infinity.
            next = f.clamp(next, f16::MIN.to_f64(), f16::MAX.to_f64())?;
        }
        master.map_or(Ok(()), |master| f.assign(master, next))?;
        f.assign(value, f.name(f.cast(next, dtype)?, &format!("update of {name}"))?)
    }
}

/// The wider value that a loss of a half type was cast from, whose gradient has room for the loss scale.
fn before_rounding(f: &Function<'_>, loss: Value) -> Value {
    let module = f.module.borrow();
    let node = &module.nodes[loss.edge.node];
    let source = node.inputs.first().map(|&input| module.value(input));
    let is_rounded = matches!(node.pointwise(), Some(Pointwise::Cast(to)) if is_half(to));
    source.filter(|&x| is_rounded && matches!(f.dtype(x), Ok(DType::F32))).unwrap_or(loss)
}

impl Module {
    fn states_by_name(&self, chosen: impl Fn(usize) -> bool) -> BTreeMap<String, Value> {
        let all = self.leaves.iter().map(|(name, &index)| (name, index, &self.nodes[index]));
        all.filter(|(_, index, node)| matches!(node.kind, Kind::State) && chosen(*index))
            .map(|(name, _, node)| (name.to_string(), node.origin))
            .collect()
    }

    /// The states that `trained` assigns, and those that a function reads and does not assign.
    fn carried_states(&self, trained: &str) -> BTreeMap<String, Value> {
        let mut carried = vec![false; self.nodes.len()];
        for function in &self.functions {
            let roots = function.outputs.iter().map(|&(_, root)| root);
            let roots = roots.chain(function.assignments.iter().map(|&(_, root)| root));
            let mut needed = reachable(
                &self.nodes,
                roots.chain(function.nodes.iter().copied().map(Edge::first)),
            );
            function
                .assignments
                .iter()
                .for_each(|&(state, _)| needed[state] = function.name == trained);
            carried.iter_mut().zip(needed).for_each(|(carried, needed)| *carried |= needed);
        }
        self.states_by_name(|index| carried[index])
    }
}

impl TrainingProgram {
    /// The program, for its listing and its memory. Its [context bytes](Program::context_bytes) are all
    /// that a trainer holds: parameters, optimiser state, activations and gradients.
    pub fn program(&self) -> &Program {
        &self.0.program
    }
}

impl fmt::Debug for TrainingProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Training of {:?} on {}", self.0.function, self.0.program.device())
    }
}
