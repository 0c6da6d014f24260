//! cuBLASLt's entry points, with the signatures of `cublasLt.h`.

mod descriptors;
mod problem;
mod product;

use crate::calls::{self, Out};
use crate::machine::{Handle, Machine, Table, machine};
use crate::queue::Work;
use crate::settings::SETTINGS;
use crate::status::{Outcome, Refusal, refuse, require};
use descriptors::{Compute, Layout, Operation, Preference, Type, Value};
use problem::{Algorithm, Problem};
use product::Product;

const NOT_INITIALIZED: u32 = 1;
const INVALID_VALUE: u32 = 7;
const EXECUTION_FAILED: u32 = 13;
const NOT_SUPPORTED: u32 = 15;

pub struct Library {
    pub device: usize,
}

#[derive(Default)]
pub struct Objects {
    pub handles: Table<Library>,
    layouts: Table<Layout>,
    operations: Table<Operation>,
    preferences: Table<Preference>,
}

/// `cublasLtMatmulHeuristicResult_t`.
#[repr(C)]
struct Heuristic {
    algorithm: Algorithm,
    workspace: u64,
    state: u32,
    waves: f32,
    reserved: [i32; 4],
}

fn entry(name: &str, body: impl FnOnce(&mut Machine) -> Outcome) -> u32 {
    calls::entry(name, || body(&mut machine()))
}

fn give<T>(out: Out<T>, value: T) -> Outcome {
    calls::give(out, value, INVALID_VALUE)
}

/// # Safety
/// `start` is null or points to `size` bytes.
unsafe fn value<'a>(attribute: u32, start: *const u8, size: usize) -> Outcome<Value<'a>> {
    require!(!start.is_null(), INVALID_VALUE, "the value of attribute {attribute} is null");
    // SAFETY: `start` is not null, so it points to `size` bytes.
    Ok(Value { attribute, bytes: unsafe { std::slice::from_raw_parts(start, size) } })
}

impl Machine {
    /// The device of a handle, whose context must be current.
    fn library(&mut self, handle: Handle) -> Outcome<usize> {
        let device = self.blas.handles.get(handle, NOT_INITIALIZED)?.device;
        self.owns(device, "handle").map_err(|refusal| refusal.with_code(EXECUTION_FAILED))?;
        Ok(device)
    }

    fn problem(&mut self, operation: Handle, [a, b, c, d]: [Handle; 4]) -> Outcome<Problem> {
        let operation = *self.blas.operations.get(operation, INVALID_VALUE)?;
        let mut layout = |handle| self.blas.layouts.get(handle, INVALID_VALUE).copied();
        let c = if c == 0 { d } else { c };
        Problem::new(operation, [layout(a)?, layout(b)?, layout(c)?, layout(d)?])
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetVersion() -> usize {
    calls::count("cublasLtGetVersion");
    let (major, minor) = SETTINGS.major_and_minor();
    (major * 10000 + minor * 100) as usize
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtCreate(out: Out<Handle>) -> u32 {
    entry("cublasLtCreate", |m| {
        let device = m.current().map_err(|refusal| refusal.with_code(NOT_INITIALIZED))?;
        give(out, m.blas.handles.add(Library { device }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtDestroy(handle: Handle) -> u32 {
    entry("cublasLtDestroy", |m| {
        m.library(handle)?;
        m.blas.handles.remove(handle, NOT_INITIALIZED)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatrixLayoutCreate(
    out: Out<Handle>,
    element: u32,
    rows: usize,
    columns: usize,
    leading: usize,
) -> u32 {
    entry("cublasLtMatrixLayoutCreate", |m| {
        let element = Type::new(element)?;
        let layout = Layout { element, rows, columns, leading, batches: 1, stride: 0 };
        give(out, m.blas.layouts.add(layout))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulDescCreate(out: Out<Handle>, compute: u32, scale: u32) -> u32 {
    entry("cublasLtMatmulDescCreate", |m| {
        give(out, m.blas.operations.add(Operation::new(Compute::new(compute)?, Type::new(scale)?)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulPreferenceCreate(out: Out<Handle>) -> u32 {
    entry("cublasLtMatmulPreferenceCreate", |m| {
        give(out, m.blas.preferences.add(Preference::DEFAULT))
    })
}

/// Defines the two entry points that are alike for every kind of descriptor.
macro_rules! descriptor {
    ($table:ident, $set:ident, $destroy:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $set(
            handle: Handle,
            attribute: u32,
            at: *const u8,
            size: usize,
        ) -> u32 {
            entry(stringify!($set), |m| {
                // SAFETY: the caller passes `size` bytes.
                let value = unsafe { value(attribute, at, size) }?;
                m.blas.$table.get(handle, INVALID_VALUE)?.set(value)
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $destroy(handle: Handle) -> u32 {
            entry(stringify!($destroy), |m| m.blas.$table.remove(handle, INVALID_VALUE))
        }
    };
}

descriptor!(layouts, cublasLtMatrixLayoutSetAttribute, cublasLtMatrixLayoutDestroy);
descriptor!(operations, cublasLtMatmulDescSetAttribute, cublasLtMatmulDescDestroy);
descriptor!(preferences, cublasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreferenceDestroy);

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulAlgoGetHeuristic(
    handle: Handle,
    operation: Handle,
    a: Handle,
    b: Handle,
    c: Handle,
    d: Handle,
    preference: Handle,
    requested: i32,
    results: Out<Heuristic>,
    found: Out<i32>,
) -> u32 {
    entry("cublasLtMatmulAlgoGetHeuristic", |m| {
        m.library(handle)?;
        require!(requested > 0, INVALID_VALUE, "{requested} algorithms are requested");
        let problem = m.problem(operation, [a, b, c, d])?;
        let algorithm = problem.choose(m.blas.preferences.get(preference, INVALID_VALUE)?);
        give(found, algorithm.is_some().into())?;
        let algorithm = algorithm.ok_or(Refusal::quiet(NOT_SUPPORTED))?;
        let workspace = algorithm.workspace;
        give(results, Heuristic { algorithm, workspace, state: 0, waves: 1.0, reserved: [0; 4] })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmul(
    handle: Handle,
    operation: Handle,
    alpha: usize,
    a: usize,
    a_layout: Handle,
    b: usize,
    b_layout: Handle,
    beta: usize,
    c: usize,
    c_layout: Handle,
    d: usize,
    d_layout: Handle,
    algorithm: Option<&Algorithm>,
    workspace: usize,
    workspace_bytes: usize,
    stream: Handle,
) -> u32 {
    entry("cublasLtMatmul", |m| {
        let device = m.library(handle)?;
        let stream = m.stream(stream).map_err(|refusal| refusal.with_code(EXECUTION_FAILED))?;
        let problem = m.problem(operation, [a_layout, b_layout, c_layout, d_layout])?;
        let alike = c != d || problem.layouts[2] == problem.layouts[3];
        require!(alike, INVALID_VALUE, "C is D, but their layouts differ");

        let Some(algorithm) = algorithm.copied().or_else(|| problem.choose(&Preference::DEFAULT))
        else {
            refuse!(NOT_SUPPORTED, "there is no algorithm")
        };
        let pointers = [a, b, c, d, problem.operation.bias];
        problem.admit(&algorithm, pointers)?;
        let needed = algorithm.workspace;
        require!(
            workspace_bytes as u64 >= needed && workspace.is_multiple_of(256),
            INVALID_VALUE,
            "the workspace has {workspace_bytes} bytes at {workspace:#x}, and needs {needed} aligned to 256"
        );

        let scale = problem.operation.scale;
        let usable = |at: usize| at != 0 && at.is_multiple_of(scale.size());
        require!(
            usable(alpha) && usable(beta),
            INVALID_VALUE,
            "alpha or beta is null or misaligned"
        );
        // SAFETY: the caller passes two values of the scale type.
        let (alpha, beta) = unsafe { (scale.read(alpha), scale.read(beta)) };
        let (splits, workspace) = (algorithm.splits as usize, (workspace, workspace_bytes));
        let product = Product { problem, pointers, alpha, beta, splits, workspace };
        for (start, bytes) in product.ranges() {
            m.check(device, start, bytes).map_err(|refusal| refusal.with_code(INVALID_VALUE))?;
        }
        m.enqueue(stream, Work::run("cublasLtMatmul", move |access| product.run(access)));
        Ok(())
    })
}
