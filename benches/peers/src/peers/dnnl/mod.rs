//! The part of oneDNN's C API that a matmul needs, and what a convolution shares with it.

use std::env::consts::DLL_EXTENSION;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::{null_mut, without_provenance_mut};

use anyhow::{Result, bail, ensure};
use tensor_core::{DType, Device, Scratch};

use super::library::{Library, string};

type Handle = *mut c_void;
type Status = c_int;
type Destroy = unsafe extern "C" fn(Handle) -> Status;
type Dims = [i64; 12];

const UNIMPLEMENTED: Status = 3;
const ANY_FORMAT: c_int = 1;
const SOURCE: c_int = 1;
const DESTINATION: c_int = 17;
const WEIGHTS: c_int = 33;
const SCRATCHPAD: c_int = 80;
const QUERY_IMPLEMENTATION: c_int = 8;
const QUERY_WEIGHTS: c_int = 131;
const QUERY_SCRATCHPAD: c_int = 136;
/// In place of an address: oneDNN allocates the memory, and frees it with the object.
pub const ALLOCATE: *mut u8 = without_provenance_mut(usize::MAX);

/// The library and its CPU engine.
pub struct Dnnl {
    library: Library,
    engine: Object,
    execute: unsafe extern "C" fn(Handle, Handle, c_int, *const Argument) -> Status,
    wait: unsafe extern "C" fn(Handle) -> Status,
}

// SAFETY: oneDNN lets threads share an engine.
unsafe impl Sync for Dnnl {}

/// Any of oneDNN's objects.
pub struct Object(Handle, Destroy);

#[repr(C)]
struct Argument(c_int, Handle);

/// A batch of matrices: `[batch, rows, columns]`.
#[derive(Clone, Copy)]
pub struct Operand {
    pub dtype: DType,
    pub sizes: [usize; 3],
    /// Whether the matrices are column-major.
    pub transposed: bool,
    pub address: *mut u8,
}

/// A primitive that is bound to its operands and its scratchpad.
pub struct Matmul<'a> {
    dnnl: &'a Dnnl,
    primitive: Object,
    arguments: [Argument; 4],
    _memories: [Object; 4],
    /// The name of the code that oneDNN chose.
    pub implementation: String,
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this is the function for the handle's kind, and nothing else owns the handle.
        unsafe { (self.1)(self.0) };
    }
}

fn check(what: &str, status: Status) -> Result<()> {
    ensure!(status == 0, "oneDNN: {what} failed with status {status}");
    Ok(())
}

/// Calls the constructor `dnnl_NAME` of an object of `KIND`, and gives `None` if oneDNN has no
/// implementation. A macro, since each constructor has a signature of its own.
macro_rules! try_create {
    ($library:expr, $kind:literal, $name:literal, $($argument:expr => $type:ty),*) => {{
        let destroy: Destroy = $library.function(concat!("dnnl_", $kind, "_destroy"))?;
        let create: unsafe extern "C" fn(*mut Handle, $($type),*) -> Status =
            $library.function(concat!("dnnl_", $name))?;
        let mut handle = null_mut();
        match create(&mut handle, $($argument),*) {
            UNIMPLEMENTED => None,
            status => Some(check($name, status).map(|()| Object(handle, destroy))?),
        }
    }};
}

macro_rules! create {
    ($library:expr, $kind:literal, $name:literal, $($arguments:tt)*) => {
        match try_create!($library, $kind, $name, $($arguments)*) {
            Some(object) => object,
            None => bail!("oneDNN: {} has no implementation", $name),
        }
    };
}

// It comes after the macros, which it uses.
mod convolution;

/// Memory from our allocator, so that oneDNN gets huge pages wherever ours would. `blocks` keeps it.
pub fn allocate_in(blocks: &mut Vec<Scratch>, bytes: usize) -> Result<*mut u8> {
    const PAGE: usize = 4096;
    let mut block = Scratch::new(&Device::cpu(), bytes + PAGE)?;
    let start = block.as_mut_ptr();
    blocks.push(block);
    Ok(start.wrapping_add(start.align_offset(PAGE)))
}

impl Dnnl {
    pub fn load(peers: &Path) -> Result<Dnnl> {
        const CPU: c_int = 1;
        let file = format!("lib/libdnnl.{DLL_EXTENSION}");
        // SAFETY: the file is oneDNN 3, and these are its signatures.
        unsafe {
            let library = Library::open(&peers.join("onednn"), &file)?;
            Ok(Dnnl {
                library,
                engine: create!(library, "engine", "engine_create", CPU => c_int, 0 => usize),
                execute: library.function("dnnl_primitive_execute")?,
                wait: library.function("dnnl_stream_wait")?,
            })
        }
    }

    /// The version and the number of threads.
    pub fn details(&self) -> Result<String> {
        // SAFETY: these are the signatures, and the version starts with three integers.
        unsafe {
            let version: unsafe extern "C" fn() -> *const [c_int; 3] =
                self.library.function("dnnl_version")?;
            let threads: unsafe extern "C" fn() -> c_int =
                self.library.function("omp_get_max_threads")?;
            let [major, minor, patch] = *version();
            Ok(format!("{major}.{minor}.{patch}, threads: {}", threads()))
        }
    }

    pub fn stream(&self) -> Result<Object> {
        const IN_ORDER: c_uint = 1;
        // SAFETY: this is the signature.
        Ok(unsafe {
            create!(self.library, "stream", "stream_create", self.engine.0 => Handle, IN_ORDER => c_uint)
        })
    }

    /// Makes the primitive for C = A B, or `None` if oneDNN has none. With `pack`, it chooses B's
    /// format, and B is reordered now. `allocate` gives the bytes of the scratchpad and of a packed B.
    ///
    /// # Safety
    /// The operands, and what `allocate` gives unless that is [`ALLOCATE`], are valid for as long as
    /// the result is run. `stream` is from [`Dnnl::stream`].
    pub unsafe fn matmul(
        &self,
        stream: &Object,
        [a, b, c]: [Operand; 3],
        pack: bool,
        allocate: &mut dyn FnMut(usize) -> Result<*mut u8>,
    ) -> Result<Option<Matmul<'_>>> {
        let (library, engine) = (self.library, self.engine.0);
        let (a_is, b_is, c_is) =
            (self.describe(a, false)?, self.describe(b, false)?, self.describe(c, false)?);
        let b_wanted = self.describe(b, pack)?;
        // SAFETY: the caller's promise. These are the signatures, each handle is of the kind that
        // its place asks for, and oneDNN copies the descriptors that it keeps.
        unsafe {
            let options = self.options()?;
            let plan = try_create!(
                library, "primitive_desc", "matmul_primitive_desc_create", engine => Handle,
                a_is.0 => Handle, b_wanted.0 => Handle, null_mut() => Handle, c_is.0 => Handle,
                options.0 => Handle
            );
            let Some(plan) = plan else { return Ok(None) };

            let query: unsafe extern "C" fn(Handle, c_int, c_int, *mut *const c_char) -> Status =
                library.function("dnnl_primitive_desc_query")?;
            let mut name = std::ptr::null();
            check("a query", query(plan.0, QUERY_IMPLEMENTATION, 0, &mut name))?;
            let mut own = |query| {
                let (descriptor, bytes) = self.part(&plan, query, 0)?;
                anyhow::Ok((descriptor, self.memory(descriptor, allocate(bytes)?)?))
            };
            let mut weights = self.memory(b_is.0, b.address)?;
            if pack {
                let (format, packed) = own(QUERY_WEIGHTS)?;
                self.reorder(stream, (b_is.0, &weights), (format, &packed))?;
                weights = packed;
            }
            let scratchpad = own(QUERY_SCRATCHPAD)?.1;
            let memories = [
                self.memory(a_is.0, a.address)?,
                weights,
                self.memory(c_is.0, c.address)?,
                scratchpad,
            ];
            let roles = [SOURCE, WEIGHTS, DESTINATION, SCRATCHPAD];
            Ok(Some(Matmul {
                dnnl: self,
                primitive: create!(library, "primitive", "primitive_create", plan.0 => Handle),
                arguments: std::array::from_fn(|i| Argument(roles[i], memories[i].0)),
                _memories: memories,
                implementation: string(name),
            }))
        }
    }

    fn describe(&self, operand: Operand, any_format: bool) -> Result<Object> {
        let dtype: c_int = match operand.dtype {
            DType::F16 => 1,
            DType::Bf16 => 2,
            DType::F32 => 3,
            DType::F64 => 7,
            other => bail!("oneDNN: there is no product of {other}"),
        };
        let [batch, rows, columns] = operand.sizes;
        let [down, across] = if operand.transposed { [1, rows] } else { [columns, 1] };
        // A single product has no batch axis.
        let skipped = usize::from(batch == 1);
        let dims = |values: [usize; 3]| -> Dims {
            std::array::from_fn(|axis| values.get(axis + skipped).map_or(0, |&x| x as i64))
        };
        let (sizes, strides) = (dims(operand.sizes), dims([rows * columns, down, across]));
        self.descriptor(dtype, 3 - skipped, &sizes, (!any_format).then_some(&strides))
    }

    /// With no strides, the format is oneDNN's to choose.
    fn descriptor(
        &self,
        dtype: c_int,
        rank: usize,
        sizes: &Dims,
        strides: Option<&Dims>,
    ) -> Result<Object> {
        // SAFETY: these are the signatures.
        Ok(unsafe {
            match strides {
                None => create!(
                    self.library, "memory_desc", "memory_desc_create_with_tag",
                    rank as c_int => c_int, sizes => *const Dims, dtype => c_int, ANY_FORMAT => c_int
                ),
                Some(strides) => create!(
                    self.library, "memory_desc", "memory_desc_create_with_strides",
                    rank as c_int => c_int, sizes => *const Dims, dtype => c_int, strides => *const Dims
                ),
            }
        })
    }

    /// The attributes of a primitive whose caller brings the scratchpad.
    fn options(&self) -> Result<Object> {
        const CALLERS_SCRATCHPAD: c_int = 1;
        // SAFETY: these are the signatures.
        unsafe {
            let options = create!(self.library, "primitive_attr", "primitive_attr_create",);
            let set_mode: unsafe extern "C" fn(Handle, c_int) -> Status =
                self.library.function("dnnl_primitive_attr_set_scratchpad_mode")?;
            check("setting the scratchpad mode", set_mode(options.0, CALLERS_SCRATCHPAD))
                .map(|()| options)
        }
    }

    /// The descriptor of one of a plan's operands, which the plan owns, and its bytes.
    ///
    /// # Safety
    /// `plan` is a primitive's descriptor.
    unsafe fn part(&self, plan: &Object, query: c_int, index: c_int) -> Result<(Handle, usize)> {
        // SAFETY: these are the signatures.
        unsafe {
            let part: unsafe extern "C" fn(Handle, c_int, c_int) -> Handle =
                self.library.function("dnnl_primitive_desc_query_md")?;
            let bytes: unsafe extern "C" fn(Handle) -> usize =
                self.library.function("dnnl_memory_desc_get_size")?;
            let descriptor = part(plan.0, query, index);
            Ok((descriptor, bytes(descriptor)))
        }
    }

    /// # Safety
    /// The descriptor is live, and the address has its bytes for as long as the result is used.
    unsafe fn memory(&self, descriptor: Handle, address: *mut u8) -> Result<Object> {
        // SAFETY: this is the signature.
        Ok(unsafe {
            create!(
                self.library, "memory", "memory_create",
                descriptor => Handle, self.engine.0 => Handle, address => *mut u8
            )
        })
    }

    /// Copies from one format to another.
    ///
    /// # Safety
    /// Each pair is a live descriptor and its memory, and nothing else uses the second.
    unsafe fn reorder(
        &self,
        stream: &Object,
        from: (Handle, &Object),
        to: (Handle, &Object),
    ) -> Result<()> {
        let (library, engine) = (self.library, self.engine.0);
        // SAFETY: these are the signatures, and a reorder's arguments.
        unsafe {
            let plan = create!(
                library, "primitive_desc", "reorder_primitive_desc_create", from.0 => Handle,
                engine => Handle, to.0 => Handle, engine => Handle, null_mut() => Handle
            );
            let reorder = create!(library, "primitive", "primitive_create", plan.0 => Handle);
            self.run(&reorder, stream, &[Argument(SOURCE, from.1.0), Argument(DESTINATION, to.1.0)])
        }
    }

    /// # Safety
    /// The objects are what their names say, and the arguments are those of the primitive.
    unsafe fn run(&self, primitive: &Object, stream: &Object, with: &[Argument]) -> Result<()> {
        // SAFETY: each object is a live handle of the kind that its call takes, and `with` is what the
        // primitive reads and writes.
        unsafe {
            let count = with.len() as c_int;
            check("a primitive", (self.execute)(primitive.0, stream.0, count, with.as_ptr()))?;
            check("a wait", (self.wait)(stream.0))
        }
    }
}

impl Matmul<'_> {
    /// # Safety
    /// `stream` is from [`Dnnl::stream`], and nothing else uses C.
    pub unsafe fn run(&mut self, stream: &Object) -> Result<()> {
        // SAFETY: the caller's promise, and that of whoever made `self`.
        unsafe { self.dnnl.run(&self.primitive, stream, &self.arguments) }
    }
}
