//! Random modules, and running one beside the eager ops. The conformance suite uses these files too.
//!
//! Results must have the eager op's bits. The bits of a sum depend on strides, so each such result is
//! also copied to an output: that is checked within a tolerance, and the eager side goes on from it.

/// The eager twin of a node, whose leading inputs are views of one element type `T`.
macro_rules! eager {
    (@typed with_bool, $dtype:expr, $t:ident => $body:expr) => {
        tensor_core::match_dtype!($dtype, $t => $body; Bool bool)
    };
    (@typed $with:ident, $dtype:expr, $t:ident => $body:expr) => {
        tensor_core::$with!($dtype, $t => $body)
    };
    ($with:ident, |$env:pat_param, $all:ident; $($x:ident),+| $body:expr) => {
        move |$env: &Env, $all: &[&AnyTensor]| -> Result<AnyTensor> {
            eager!(@typed $with, $all[0].dtype(), T => {
                let mut views = $all.iter().map(|x| x.view::<T>());
                $(let $x = views.next().unwrap()?;)+
                Ok($body.into())
            })
        }
    };
}

mod builder;
mod layers;
mod pointwise;
mod sizes;
mod views;

use std::collections::HashMap;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use tensor_core::{AnyTensor, DType, Device, Element, Result, Tensor, with_element};
use tensor_graph::{Compiler, Context, Dim, Module, Operand, Outputs, Program, Value};

use builder::Builder;
use sizes::{Traps, starts};

const BOUNDS: [usize; 2] = [5, 3];

fn symbols() -> [Dim; 2] {
    [("a", BOUNDS[0]), ("b", BOUNDS[1])].map(|(name, bound)| Dim::symbol(name, bound).unwrap())
}

/// Works a size out from its text, such as `2*a*b - 1`.
fn evaluate(size: Dim, [a, b]: [usize; 2]) -> i64 {
    let factor = |text: &str| match text {
        "a" => a as i64,
        "b" => b as i64,
        number => number.parse().unwrap(),
    };
    let text = size.to_string().replace(' ', "").replace('-', "+-1*");
    let terms = text.split('+').filter(|term| !term.is_empty());
    terms.map(|term| term.split('*').map(factor).product::<i64>()).sum()
}

/// What an eager op needs besides its operands.
struct Env {
    device: Device,
    sizes: [usize; 2],
    starts: [usize; 2],
}

impl Env {
    fn size(&self, size: Dim) -> usize {
        evaluate(size, self.sizes).try_into().unwrap()
    }

    fn shape(&self, shape: &[Dim]) -> Vec<usize> {
        shape.iter().map(|&size| self.size(size)).collect()
    }
}

type Twin = Box<dyn Fn(&Env, &[&AnyTensor]) -> Result<AnyTensor>>;

enum Source {
    Placeholder,
    State,
    Eager(Twin),
    /// Its input, as the program computed it. The nodes from this one on may have rounded otherwise.
    Witness(usize),
}

struct Node {
    value: Value,
    /// A scalar, or the value.
    operand: Operand,
    dtype: DType,
    shape: Vec<Dim>,
    inputs: Vec<usize>,
    source: Source,
    function: usize,
    is_constant: bool,
    /// Whether it follows from a witness, which only its own function outputs.
    is_private: bool,
}

#[derive(Default)]
struct Roots {
    outputs: Vec<usize>,
    assignments: HashMap<usize, usize>,
    traps: Traps,
}

/// A module, and the same functions as eager calls.
pub struct Model {
    pub module: Module,
    twin: Twins,
}

pub struct Twins {
    seed: u64,
    nodes: Vec<Node>,
    functions: Vec<Roots>,
}

/// What one run is given.
pub struct Request {
    function: usize,
    name: String,
    sizes: [usize; 2],
    starts: [usize; 2],
    /// What `set_size` is told.
    settings: Vec<(Dim, usize)>,
    bindings: Vec<(Value, AnyTensor)>,
}

impl Request {
    /// It allocates only if the context does.
    pub fn run<'a>(&self, context: &'a mut Context) -> Result<Outputs<'a>> {
        for &(symbol, size) in &self.settings {
            context.set_size(symbol, size)?;
        }
        for (value, tensor) in &self.bindings {
            with_element!(tensor.dtype(), T => context.bind(*value, tensor.view::<T>()?)?);
        }
        context.run(&self.name)
    }
}

fn random_tensor(
    rng: &mut Rng,
    device: &Device,
    dtype: DType,
    shape: &[usize],
) -> Result<AnyTensor> {
    let number = || match dtype {
        DType::Bool => rng.random_range(0..2).into(),
        DType::U8 | DType::U32 => rng.random_range(0..9).into(),
        DType::I32 | DType::I64 => rng.random_range(-6..7).into(),
        _ => rng.random_range(-2.0..2.0f64),
    };
    let numbers = std::iter::repeat_with(number).take(shape.iter().product());
    with_element!(dtype, T => Ok(Tensor::from_iter(device, shape, numbers.map(f64::cast::<T>))?.into()))
}

fn doubles(x: &AnyTensor) -> Result<Vec<f64>> {
    with_element!(x.dtype(), T => Ok(x.view::<T>()?.to_vec()?.into_iter().map(T::cast).collect()))
}

/// The first difference in bits. Any two NaNs are the same.
fn difference(got: &AnyTensor, want: &AnyTensor) -> Result<Option<String>> {
    if got.shape() != want.shape() {
        return Ok(Some(format!("it is {got:?}, not {want:?}")));
    }
    with_element!(want.dtype(), T => {
        let (got, want) = (got.view::<T>()?.to_vec()?, want.view::<T>()?.to_vec()?);
        let same = |(a, b): (&T, &T)| {
            let (x, y) = (a.cast::<f64>(), b.cast::<f64>());
            a == b && x.to_bits() == y.to_bits() || x.is_nan() && y.is_nan()
        };
        let first = got.iter().zip(&want).position(|pair| !same(pair));
        Ok(first.map(|i| format!("element {i} is {:?}, not {:?}", got[i], want[i])))
    })
}

impl Model {
    /// Its constants are on `home`. Only a `large` one has ops that are worth several threads.
    pub fn random(seed: u64, home: &Device, large: bool) -> Result<Model> {
        let (mut module, mut rng) = (Module::new(), Rng::seed_from_u64(seed));
        let mut twin = Twins { seed, nodes: Vec::new(), functions: Vec::new() };
        for number in 0..rng.random_range(1..=3) {
            let function = module.function(&format!("f{number}"))?;
            let roots = Builder::fill(function, &mut twin, rng.random(), home, large);
            twin.functions.push(roots.map_err(|error| error.within(format_args!("seed {seed}")))?);
        }
        Ok(Model { module, twin })
    }

    /// The module by itself, so that it can be consumed.
    pub fn split(self) -> (Module, Twins) {
        (self.module, self.twin)
    }

    /// Compiles it within a budget that is well short of its needs, if it can be split at all.
    pub fn squeeze(&self, compiler: Compiler, device: &Device) -> Result<Program> {
        let roomy = compiler.compile(&self.module, device)?;
        let Err(refusal) = compiler.clone().budget(0).compile(&self.module, device) else {
            return Ok(roomy);
        };
        let refusal = refusal.to_string();
        let least = refusal.split_once("would work is ").and_then(|x| x.1.split_once(':'));
        let least: usize = least.expect(&refusal).0.parse().unwrap();
        let budget = least + (roomy.context_bytes() - least) / 4 * (self.twin.seed as usize % 3);
        let program = compiler.budget(budget).compile(&self.module, device)?;
        assert!(program.context_bytes() <= budget, "seed {}", self.twin.seed);
        Ok(program)
    }
}

impl std::ops::Deref for Model {
    type Target = Twins;

    fn deref(&self) -> &Twins {
        &self.twin
    }
}

impl Twins {
    /// The first three have each symbol at its bound, 0 and 1, in an order that depends on the seed.
    pub fn requests(&self, device: &Device, count: usize) -> Result<Vec<Request>> {
        let mut rng = Rng::seed_from_u64(!self.seed);
        let turns = [0, 1].map(|_| rng.random_range(0..3));
        let request = |run: usize| {
            let sizes = [0, 1].map(|i| match run {
                0..3 => [BOUNDS[i], 0, 1][(run + turns[i]) % 3],
                _ => rng.random_range(1..=BOUNDS[i]),
            });
            let function = run % self.functions.len();
            let traps = &self.functions[function].traps;
            let env = Env { device: device.clone(), sizes, starts: traps.valid_starts(run) };
            let settings = symbols().into_iter().zip(traps.stale(sizes));
            let mut bindings = Vec::new();
            for node in self.nodes.iter().filter(|node| matches!(node.source, Source::Placeholder))
            {
                let shape = env.shape(&node.shape);
                bindings.push((node.value, random_tensor(&mut rng, device, node.dtype, &shape)?));
            }
            Ok(Request {
                function,
                name: format!("f{function}"),
                sizes,
                starts: env.starts,
                settings: settings.chain(starts().into_iter().zip(env.starts)).collect(),
                bindings,
            })
        };
        (0..count).map(request).collect()
    }

    /// Runs a new context several times, and panics unless the eager ops on its device agree.
    pub fn check(&self, mut context: Context, runs: usize) -> Result<()> {
        let (program, mut states) = (context.program().clone(), HashMap::new());
        for (run, request) in self.requests(program.device(), runs)?.iter().enumerate() {
            let problem = self.compare(&mut context, request, &mut states);
            if let Some(problem) = problem.unwrap_or_else(|error| Some(error.to_string())) {
                let Request { name, sizes, .. } = request;
                panic!("{program}seed {}, run {run}, of {name} at {sizes:?}: {problem}", self.seed);
            }
        }
        Ok(())
    }

    fn compare(
        &self,
        context: &mut Context,
        request: &Request,
        states: &mut HashMap<usize, AnyTensor>,
    ) -> Result<Option<String>> {
        let Request { sizes, starts, .. } = *request;
        let env = Env { device: context.program().device().clone(), sizes, starts };
        let outputs = request.run(context)?;
        let output = |id: usize| -> Result<AnyTensor> {
            with_element!(self.nodes[id].dtype, T => Ok(outputs.get::<T>(&id.to_string())?.to_tensor()?.into()))
        };
        let mut all = HashMap::<usize, AnyTensor>::new();
        for (id, node) in self.nodes.iter().enumerate() {
            if node.function > request.function
                || node.function < request.function && node.is_private
            {
                continue;
            }
            let shape = env.shape(&node.shape);
            let tensor = match &node.source {
                Source::Placeholder => {
                    request.bindings.iter().find(|x| x.0 == node.value).unwrap().1.try_clone()?
                }
                Source::State => match states.get(&id) {
                    Some(state) => state.try_clone()?,
                    None => {
                        with_element!(node.dtype, T => tensor_fill::zeros::<T>(&env.device, &shape)?.into())
                    }
                },
                Source::Eager(op) => {
                    op(&env, &Vec::from_iter(node.inputs.iter().map(|x| &all[x])))?
                }
                Source::Witness(first) => {
                    let got = output(id)?;
                    if let Some(problem) = self.gap(&got, *first..id, &all)? {
                        return Ok(Some(format!("{:?}: {problem}", node.value)));
                    }
                    got
                }
            };
            assert_eq!(
                (tensor.dtype(), tensor.shape()),
                (node.dtype, &shape[..]),
                "{:?}",
                node.value
            );
            all.insert(id, tensor);
        }
        let roots = &self.functions[request.function];
        for &id in &roots.outputs {
            if let Some(problem) = difference(&output(id)?, &all[&id])? {
                return Ok(Some(format!("output {id}: {problem}")));
            }
        }
        // The states are compared afterwards, so these runs must leave them alone.
        if let Some(problem) = roots.traps.unrefused(context, request)? {
            return Ok(Some(problem));
        }
        for (&state, next) in &roots.assignments {
            states.insert(state, all[next].try_clone()?);
        }
        for (&id, want) in &*states {
            let state = self.nodes[id].value;
            let got =
                with_element!(want.dtype(), T => context.state::<T>(state)?.to_tensor()?.into());
            if let Some(problem) = difference(&got, want)? {
                return Ok(Some(format!("state {state:?}: {problem}")));
            }
        }
        Ok(None)
    }

    /// Compares `got` with the last of `nodes`, allowing for their sums and their rounding. Operands
    /// that are huge or not finite allow any result.
    fn gap(
        &self,
        got: &AnyTensor,
        nodes: std::ops::Range<usize>,
        all: &HashMap<usize, AnyTensor>,
    ) -> Result<Option<String>> {
        let largest = |ids: Vec<usize>| -> Result<f64> {
            let each = ids.iter().map(|id| doubles(&all[id])).collect::<Result<Vec<_>>>()?;
            Ok(each.concat().into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0))
        };
        let inputs = self.nodes[nodes.clone()].iter().flat_map(|node| node.inputs.iter().copied());
        let operand = largest(inputs.filter(|id| !nodes.contains(id)).collect())?;
        let result = largest(nodes.clone().collect())?;
        let (stored, working) = match got.dtype() {
            DType::F64 => (f64::EPSILON, f64::EPSILON),
            DType::F16 => (2f64.powi(-10), f32::EPSILON.into()),
            DType::Bf16 => (2f64.powi(-7), f32::EPSILON.into()),
            _ => (f32::EPSILON.into(), f32::EPSILON.into()),
        };
        let slack = 4.0 * stored * result + 64.0 * working * (1.0 + operand).powi(3);
        let (got, want) = (doubles(got)?, doubles(&all[&(nodes.end - 1)])?);
        let is_tame = operand < 100.0 && result.is_finite();
        let far = got.iter().zip(&want).position(|(a, b)| a.is_nan() || (a - b).abs() > slack);
        Ok(far
            .filter(|_| is_tame)
            .map(|i| format!("element {i} is {}, not {} +- {slack:e}", got[i], want[i])))
    }
}
