//! Planning a context's memory for one device.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;

use tensor_core::__private::FAULT_WORD_BYTES;
use tensor_core::backend::RawView;
use tensor_core::{Device, Result};
use tensor_pool::{Access, Greedy, Handle, Lifespan, Plan, Requests, Search};

use super::code::{Code, Memory, Place, Routine, Step};
use super::queueing::{FaultWordUse, fault_word_uses};
use crate::ir::{Constant, Geometry, Operands};

/// Enough for the search to close the gaps that a greedy plan leaves in a model's graph.
const EFFORT: u32 = 60;
/// Gaps that are this many times smaller than the weights are not worth the search's own time and memory.
const NEGLIGIBLE: usize = 1024;

/// The functions have consecutive ranges of the pool's steps, so their buffers share memory.
pub(crate) struct Arena {
    pub plan: Plan,
    /// The pool's tensor for each of the code's buffers, and then for work memory and fault words.
    pub buffers: Vec<Handle<u8>>,
    pub functions: Vec<Schedule>,
}

/// What the steps of one function borrow.
pub(crate) struct Schedule {
    /// The pool's step for the function's first.
    pub start: usize,
    /// One for each step, one for each step that undoes, and then one for the outputs.
    pub loans: Vec<Loans>,
    /// The buffer that queued checks write, if there are any.
    pub fault_word: Option<usize>,
}

/// What one step borrows from the pool.
#[derive(Default)]
pub(crate) struct Loans {
    /// Each buffer once.
    pub buffers: Vec<(usize, Access)>,
    /// The one among them that is work memory.
    pub work: Option<usize>,
    pub fault_word: FaultWordUse,
    /// Whether the step changes a state in a way that cannot be undone.
    pub tears: bool,
}

impl Arena {
    pub fn new(
        code: &Code,
        constants: &[Arc<Constant>],
        budget: Option<usize>,
        device: &Device,
    ) -> Result<Arena> {
        let mut requests = Requests::new();
        let mut buffers = Vec::new();
        for (number, buffer) in code.buffers.iter().enumerate() {
            let lifespan = if buffer.lasts { Lifespan::Persistent } else { Lifespan::Transient };
            buffers.push(requests.tensor(
                format!("{number}: {}", buffer.name),
                [buffer.bytes],
                lifespan,
            )?);
        }
        // A step exists for the pool only if it uses something.
        let clock = requests.tensor::<u8>("clock", [0], Lifespan::Persistent)?;
        let mut functions = Vec::new();
        for routine in &code.functions {
            let (start, mut all) = (requests.steps(), Vec::new());
            for step in routine.steps.iter().chain(routine.undo.iter().map(|undo| &undo.step)) {
                let mut loans = Loans::of(code, &step.inputs, &step.outputs);
                let (node, function) = (&step.node, &routine.name);
                let bytes = work_bytes(routine, step, constants, device).map_err(|error| {
                    node.explain(&error, format_args!("compile: {} of {function:?}", node.title()))
                })?;
                if bytes > 0 {
                    let name = format!(
                        "work at step {}: {} of {function:?}",
                        start + all.len(),
                        node.label()
                    );
                    loans.work = Some(buffers.len());
                    loans.buffers.push((buffers.len(), Access::Write));
                    buffers.push(requests.tensor(name, [bytes], Lifespan::Transient)?);
                }
                all.push(loans);
            }
            routine.undo.iter().for_each(|undo| all[undo.write].tears = false);
            let mut fault_word = None;
            if device.command_queue().is_some() && lend_fault_word(routine, &mut all, buffers.len())
            {
                let name = format!("the fault word of {:?}", routine.name);
                fault_word = Some(buffers.len());
                buffers.push(requests.tensor(name, [FAULT_WORD_BYTES], Lifespan::Transient)?);
            }
            all.push(Loans::of(
                code,
                &Vec::from_iter(routine.outputs.iter().map(|&(_, place)| place)),
                &[],
            ));
            for (step, loans) in (start..).zip(&all) {
                for &(buffer, access) in &loans.buffers {
                    if access != Access::Write {
                        requests.read(buffers[buffer], step)?;
                    }
                    if access != Access::Read {
                        requests.write(buffers[buffer], step)?;
                    }
                }
                if loans.work.is_none() {
                    requests.write(clock, step)?;
                }
            }
            functions.push(Schedule { start, loans: all, fault_word });
        }
        let planner = Search::with_effort(EFFORT);
        let plan = match budget {
            Some(budget) => requests.plan_within(budget, &planner)?,
            None => {
                let weights: usize = constants.iter().map(|constant| constant.bytes()).sum();
                let greedy = requests.plan(&Greedy)?;
                let is_close = greedy.bytes() - greedy.lower_bound() <= weights / NEGLIGIBLE;
                if is_close { greedy } else { requests.plan(&planner)? }
            }
        };
        Ok(Arena { plan, buffers, functions })
    }
}

/// Lends the buffer `word` to the steps that need a fault word, and says whether any does.
fn lend_fault_word(routine: &Routine, all: &mut [Loans], word: usize) -> bool {
    let uses = fault_word_uses(routine, all.iter().map(|loans| loans.tears));
    for (loans, &used) in all.iter_mut().zip(&uses).filter(|(_, used)| used.is_live) {
        loans.fault_word = used;
        loans.buffers.push((word, if used.clears { Access::Write } else { Access::Update }));
    }
    uses.iter().any(|used| used.is_live)
}

impl Loans {
    fn of(code: &Code, inputs: &[Place], outputs: &[Place]) -> Loans {
        let (mut loans, mut seen) = (Loans::default(), HashMap::new());
        for (place, writes) in
            inputs.iter().map(|x| (x, false)).chain(outputs.iter().map(|x| (x, true)))
        {
            let Memory::Buffer(buffer) = place.memory else { continue };
            // A state is always brought in, so that a kernel that fails leaves valid elements in it.
            let (is_state, is_input) =
                (writes && code.buffers[buffer].lasts, seen.contains_key(&buffer));
            let entry = *seen.entry(buffer).or_insert_with(|| {
                loans.buffers.push((buffer, Access::Read));
                loans.buffers.len() - 1
            });
            if writes {
                loans.buffers[entry].1 =
                    if is_state || is_input { Access::Update } else { Access::Write };
            }
            loans.tears |= is_state;
        }
        loans
    }
}

/// The work memory that is enough for the step at every size.
fn work_bytes(
    routine: &Routine,
    step: &Step,
    constants: &[Arc<Constant>],
    device: &Device,
) -> Result<usize> {
    let geometries = || step.places().map(|place| &routine.regions[place.region].geometry);
    let layouts = geometries().map(Geometry::largest).collect::<Result<Vec<_>>>()?;
    let view =
        |(place, layout): (&Place, _)| RawView::new(ptr::null_mut(), place.dtype, layout, device);
    let views = Vec::from_iter(step.places().zip(&layouts).map(view));
    let (inputs, outputs) = views.split_at(step.inputs.len());
    let packing = step.packed.and_then(|slot| constants[slot].packing());
    let varying = &Vec::from_iter(geometries().map(Geometry::varying));
    step.op().work_bytes(&Operands { inputs, outputs, packing, varying })
}
