//! Turning a function with a loss into a step of training.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tensor_core::{DType, Device, Result, bail};
use tensor_dist::World;

use super::gate::Gate;
use super::group::{Group, settings_of};
use super::held::{Held, TILE, all_rows};
use super::optimizer::{FACTORS, Optimizer, check_setting};
use super::parameters::{Catalog, Parameters};
use super::schedule::Schedule;
use super::stages::{ACCUMULATE, APPLY, Gradient, Gradients, RECEIVE, SHARED, Stage, Trained};
use super::tiles::Tiled;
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
    pub(super) function: String,
    pub(super) loss: Value,
    pub(super) optimizer: Optimizer,
    pub(super) schedule: Schedule,
    pub(super) groups: Vec<Group>,
    pub(super) max_norm: Option<f64>,
    pub(super) accumulates: bool,
    pub(super) compiler: Compiler,
    pub(super) world: World,
}

/// A compiled step of training, with the module's other functions. Of the parameters, it holds only those that are frozen.
#[derive(Clone)]
pub struct TrainingProgram(pub(super) Arc<CompiledTraining>);

pub(super) struct CompiledTraining {
    pub program: Program,
    pub training: Training,
    /// The placeholder of the numbers that the host gives each run.
    pub factors: Value,
    pub factor_count: usize,
    pub gates: Gates,
    /// The float type of least range that a gradient passes through.
    pub narrowest: DType,
    pub catalog: Catalog,
    /// Where each of the catalog's entries is.
    pub homes: Vec<Home>,
    pub trained: Vec<Trained>,
    /// The module's own states, and those of them that always go with the parameters.
    pub states: BTreeMap<String, Value>,
    pub carried: BTreeMap<String, Value>,
    /// With accumulation, the states that each micro-batch assigns.
    pub statistics: Vec<Value>,
    /// The module as it was given, if other frozen weights would call for compiling it again.
    pub module: Option<Module>,
}

/// The gate of each function that has been compiled. Several ranks take no whole step.
#[derive(Default)]
pub(super) struct Gates {
    pub step: Option<Gate>,
    pub accumulate: Option<Gate>,
    pub apply: Option<Gate>,
}

pub(super) enum Home {
    Arena(Tiled),
    /// It is among the program's constants, with the value that this identifies.
    Constant(String),
}

impl Training {
    /// Each step runs `function`, and moves every parameter that a gradient of `loss` reaches, unless
    /// it is frozen. The function gains the output `loss`.
    pub fn new(function: &str, loss: Value, optimizer: impl Into<Optimizer>) -> Training {
        Training {
            function: function.into(),
            loss,
            optimizer: optimizer.into(),
            schedule: Schedule::constant(),
            groups: Vec::new(),
            max_norm: None,
            accumulates: false,
            compiler: Compiler::new(),
            world: World::alone(),
        }
    }

    /// Scales the gradients down when their joint Euclidean norm is over `max_norm`. The function gains
    /// the f64 output `gradient_norm`, which is that norm before the scaling.
    pub fn clip_norm(self, max_norm: f64) -> Training {
        Training { max_norm: Some(max_norm), ..self }
    }

    /// Multiplies every learning rate by the schedule's factor in each step.
    pub fn schedule(self, schedule: Schedule) -> Training {
        Training { schedule, ..self }
    }

    /// Gives some parameters settings of their own.
    pub fn group(mut self, group: Group) -> Training {
        self.groups.push(group);
        self
    }

    /// Lets a step be made of micro-batches, by [`step_over`](crate::Trainer::step_over), or by
    /// [`accumulate`](crate::Trainer::accumulate) and [`apply`](crate::Trainer::apply).
    /// The trainer then also holds a sum of each gradient.
    pub fn accumulating(self) -> Training {
        Training { accumulates: true, ..self }
    }

    /// Trains on all the ranks of a world, with the same bits as on one. [`Trainer::step_over`](crate::Trainer::step_over)
    /// deals a step's micro-batches among them, and each keeps only its share of the optimiser's state. Every rank must call
    /// `compile`, `start`, `step_over`, `save` and `load`, and each of those succeeds or fails on all of them. It implies
    /// [`Training::accumulating`].
    pub fn ranks(self, world: &World) -> Training {
        Training { world: world.clone(), ..self.accumulating() }
    }

    /// Compiles with these settings, such as a [budget](Compiler::budget).
    pub fn compiler(self, compiler: Compiler) -> Training {
        Training { compiler, ..self }
    }

    /// Adds the backward pass and the updates to a clone of the module, and compiles that. Of the store, it reads the names,
    /// types and shapes. With no budget it also reads the frozen parameters, which become the program's constants.
    ///
    /// # Errors
    /// Fails if a setting is out of range, if the store does not fit the module, if a name in
    /// either is `__metadata__` or starts with `optimizer.`, if the loss depends on no parameter
    /// that can change, if the function has another value as its output `loss` or, with clipping,
    /// an output `gradient_norm`, or as [`Function::gradients`](crate::Function::gradients) and [`Compiler::compile`] do.
    /// On several ranks it also fails, saying what differs, unless they have the same module, settings and kind of device, and
    /// if the loss depends on a state that the function assigns.
    pub fn compile(
        &self,
        module: &Module,
        store: &Parameters,
        device: &Device,
    ) -> Result<TrainingProgram> {
        // A budget must be able to offload them. Only a quantised weight has no form but a constant's.
        let entries = store.catalog.entries.iter().zip(&store.values);
        let constants = entries.map(|(entry, held)| {
            (entry.frozen && (self.compiler.budget.is_none() || held.is_quantised()))
                .then_some(held)
        });
        self.check_same_model(module, store, device)?;
        let constants = Vec::from_iter(constants);
        self.world.together(|| self.compile_with(module, &store.catalog, &constants, device))
    }

    /// `constants` has the value of each of the catalog's entries that becomes one.
    pub(super) fn compile_with(
        &self,
        given: &Module,
        catalog: &Catalog,
        constants: &[Option<&Held>],
        device: &Device,
    ) -> Result<TrainingProgram> {
        let (mut module, mut compiler) = (given.clone(), self.compiler.clone());
        let parameters = self.check(&mut module, catalog)?;
        let (states, carried) =
            (module.states_by_name(|_| true), module.carried_states(&self.function));
        let mut homes = Vec::new();
        for ((entry, constant), &parameter) in
            catalog.entries.iter().zip(constants).zip(&parameters)
        {
            let (ty, node) = (entry.ty.clone(), parameter.edge.node);
            homes.push(if let Some(held) = constant {
                module.nodes[node].kind = Kind::Constant(module.store.adopt(held.to_data(&ty)?));
                Home::Constant(held.digest(&ty)?)
            } else if self.splits(&ty, entry.frozen)? {
                Home::Arena(Tiled::new(&mut module, &entry.name, ty, true)?)
            } else {
                module.nodes[node].kind = Kind::State;
                Home::Arena(Tiled::whole(parameter, ty))
            });
        }

        let free =
            Vec::from_iter((0..parameters.len()).filter(|&index| !catalog.entries[index].frozen));
        let factors =
            module.placeholder::<f64>("optimizer.factors", [SHARED + FACTORS * free.len()])?;
        let f = module.edit_function(&self.function)?;
        f.output("loss", self.loss)?;
        let asked = Vec::from_iter(free.iter().map(|&index| parameters[index]));
        let Gradients { all, narrowest } =
            Stage { f: &f, factors, device, world: &self.world }.gradients(self.loss, &asked)?;
        for ((home, &parameter), entry) in homes.iter().zip(&parameters).zip(&catalog.entries) {
            let Home::Arena(tiled) = home else { continue };
            let whole =
                if tiled.tiles.len() > 1 { tiled.substitute(&f, parameter)? } else { parameter };
            compiler.frozen.extend(entry.frozen.then_some(whole));
        }
        let trained = all.iter().map(|&(place, ..)| {
            self.keep(&mut module, &catalog.entries[free[place]].name, &homes[free[place]])
        });
        let trained = trained.collect::<Result<Vec<_>>>()?;
        let gradients = Vec::from_iter(
            trained.iter().zip(&all).map(|(own, (_, gradient, sum))| (own, gradient, *sum)),
        );

        let (gates, statistics) = self.add_stages(&mut module, (factors, device), &gradients)?;
        Ok(TrainingProgram(Arc::new(CompiledTraining {
            program: compiler.consume(module, device)?,
            training: self.clone(),
            factors,
            factor_count: SHARED + FACTORS * free.len(),
            gates,
            narrowest,
            catalog: catalog.clone(),
            homes,
            trained,
            states,
            carried,
            statistics,
            module: constants.iter().any(Option::is_some).then(|| given.clone()),
        })))
    }

    /// Turns the function with its backward pass into those that a trainer runs. Also returns the states that a micro-batch assigns.
    fn add_stages(
        &self,
        module: &mut Module,
        (factors, device): (Value, &Device),
        gradients: &[(&Trained, &Gradient, Value)],
    ) -> Result<(Gates, Vec<Value>)> {
        let (world, mut gates, mut statistics) = (&self.world, Gates::default(), Vec::new());
        if self.accumulates {
            statistics = module.add_backups(&self.function)?;
            let loss = module.clone_function(&self.function, ACCUMULATE)?.dtype(self.loss)?;
            if world.size() > 1 {
                module.defer_assignments(ACCUMULATE, self.loss)?;
            }
            let f = &module.edit_function(ACCUMULATE)?;
            gates.accumulate =
                Some(Stage { f, factors, device, world }.accumulate(self.loss, gradients)?);
            let (f, trained) = (&module.function(APPLY)?, gradients.iter().map(|&(own, ..)| own));
            gates.apply =
                Some(Stage { f, factors, device, world }.apply(loss, trained, self.max_norm)?);
        }
        if world.size() > 1 {
            Stage { f: &module.function(RECEIVE)?, factors, device, world }.receive(gradients)?;
            module.remove_function(&self.function)?;
        } else {
            let stage = Stage { f: &module.edit_function(&self.function)?, factors, device, world };
            gates.step = Some(stage.update(self.loss, gradients, self.max_norm)?);
        }
        Ok((gates, statistics))
    }

    /// Fails unless the settings, the module and the store fit each other. Returns the node of each of the catalog's entries.
    fn check(&self, module: &mut Module, catalog: &Catalog) -> Result<Vec<Value>> {
        self.optimizer.check()?;
        self.max_norm
            .map_or(Ok(()), |norm| check_setting("clip_norm", "norm", norm, f64::INFINITY))?;
        for (number, group) in self.groups.iter().enumerate() {
            group.check(number, catalog.entries.iter().map(|entry| &*entry.name))?;
        }
        let title = module.node("training", self.loss)?.title();
        for (node, index) in module.parameters_in(catalog, "training")? {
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
        let parameters = catalog
            .entries
            .iter()
            .map(|entry| module.parameter(entry))
            .collect::<Result<Vec<_>>>()?;
        // Checkpoints need these, and later optimisers may need more of them.
        let is_reserved = |name: &&str| name.starts_with("optimizer.") || *name == "__metadata__";
        if let Some(name) = module.leaves.keys().map(|name| &**name).filter(is_reserved).min() {
            bail!(
                InvalidArgument,
                "training: the name {name:?} is reserved, as are `__metadata__` and all that start with `optimizer.`"
            );
        }
        // After a `replace`, a step would report the new loss and minimise the old one.
        let is_other = |(name, root): &(String, Edge)| name == "loss" && *root != self.loss.edge;
        if module.functions[module.place_of(&self.function)?].outputs.iter().any(is_other) {
            bail!(
                InvalidArgument,
                "training: the loss is {title}, but the output \"loss\" of {:?} is another value",
                self.function
            );
        }
        Ok(parameters)
    }

    /// Whether a parameter is kept in tiles, because a step that had it whole would not fit the budget. An update has its
    /// gradient and the optimiser's states too, and a frozen weight is packed.
    fn splits(&self, ty: &Type, is_frozen: bool) -> Result<bool> {
        /// The scalars of an update.
        const SLACK: usize = 4096;
        let (len, own) = (ty.largest()?.len(), ty.dtype.size());
        let others = if is_frozen {
            own
        } else {
            own.max(4) * (1 + self.optimizer.states().len() + usize::from(is_half(ty.dtype)))
        };
        let is_over = |budget| len.saturating_mul(own + others).saturating_add(SLACK) > budget;
        Ok(len > TILE && all_rows(ty).len() > 1 && self.compiler.budget.is_some_and(is_over))
    }

    /// Adds the states that a parameter is trained with.
    fn keep(&self, module: &mut Module, name: &str, home: &Home) -> Result<Trained> {
        let Home::Arena(value) = home else { unreachable!("a constant has no gradient") };
        let (dtype, (optimizer, own_rate)) =
            (value.ty.dtype, settings_of(name, &self.groups, self.optimizer));
        let real = if is_half(dtype) { DType::F32 } else { dtype };
        let mut state =
            |prefix: &str| value.beside(module, &format!("{prefix}{name}"), real, &self.world);
        Ok(Trained {
            states: optimizer
                .states()
                .iter()
                .map(|kind| state(&format!("optimizer.{kind}.")))
                .collect::<Result<_>>()?,
            master: is_half(dtype).then(|| state(MASTER)).transpose()?,
            accumulator: self.accumulates.then(|| state("optimizer.sum.")).transpose()?,
            name: name.into(),
            value: value.clone(),
            optimizer,
            own_rate,
        })
    }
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
    /// The program, for its listing and its memory. Its [context bytes](Program::context_bytes) hold
    /// the parameters that are not constants, the optimiser's state, activations and gradients.
    pub fn program(&self) -> &Program {
        &self.0.program
    }
}

impl fmt::Debug for TrainingProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Training of {:?} on {}", self.0.training.function, self.0.program.device())
    }
}
