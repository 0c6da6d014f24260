//! Loading and launching the library's kernels, and the parameters that `prelude.cuh` mirrors.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, PoisonError, RwLock};

use cudarc::driver::sys::CUfunction;
use cudarc::driver::{CudaFunction, CudaModule, result};
use cudarc::nvrtc::Ptx;
use tensor_core::__private::Walk;
use tensor_core::backend::RawView;
use tensor_core::{DType, Error, MAX_RANK, Result};

use crate::Cuda;
use crate::compile::{Image, Source};
use crate::discovery::Version;

/// The threads in every block.
pub const THREADS: usize = 256;
/// Enough to fill the card several times over. Kernels loop over whatever is left.
const BLOCKS_PER_MULTIPROCESSOR: usize = 32;

/// The blocks that give each of `items` a thread.
pub fn blocks_for(items: usize) -> usize {
    items.div_ceil(THREADS)
}

/// A value that a kernel takes.
///
/// # Safety
/// It is plain data, with C's layout.
pub unsafe trait Param {}

macro_rules! params {
    ($($t:ty),+) => {$(
        // SAFETY: a C scalar.
        unsafe impl Param for $t {}
    )+};
}

params!(i32, u32, i64, u64, usize, isize, f32, f64, *mut u8);

/// An operand's first element and its type, which kernels switch on so that one serves all types.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Elements {
    ptr: *mut u8,
    dtype: i32,
}

// SAFETY: `repr(C)` of scalars.
unsafe impl Param for Elements {}

impl Elements {
    /// An operand that is left out. Its address is null.
    pub const NONE: Elements = Elements { ptr: ptr::null_mut(), dtype: 0 };

    /// Elements of this type from `ptr` on.
    pub fn new(ptr: *mut u8, dtype: DType) -> Elements {
        Elements { ptr, dtype: dtype as i32 }
    }

    /// Those of `view`.
    pub fn of(view: RawView<'_>) -> Elements {
        Elements::new(view.ptr(), view.dtype())
    }
}

/// A [`Walk`] for a kernel: it finds the place of an index in each of `N` operands.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Axes<const N: usize> {
    count: usize,
    rank: usize,
    sizes: [usize; MAX_RANK],
    strides: [[isize; N]; MAX_RANK],
}

// SAFETY: `repr(C)` of scalars.
unsafe impl<const N: usize> Param for Axes<N> {}

impl<const N: usize> Axes<N> {
    /// Sizes and strides, the fastest axis first. With none, there is one element.
    pub fn new(axes: impl IntoIterator<Item = (usize, [isize; N])>) -> Self {
        let mut all = Axes { count: 1, rank: 0, sizes: [1; MAX_RANK], strides: [[0; N]; MAX_RANK] };
        for (size, strides) in axes {
            (all.sizes[all.rank], all.strides[all.rank]) = (size, strides);
            (all.count, all.rank) = (all.count * size, all.rank + 1);
        }
        all.rank = all.rank.max(1);
        all
    }

    /// The axes of `walk`, in its order.
    pub fn of(walk: &Walk<N>) -> Self {
        Axes::new(walk.axes().iter().copied())
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.count
    }
}

/// One device's modules, by the address of their source, with the functions that it has looked up.
#[derive(Default)]
pub(crate) struct Loaded(RwLock<HashMap<usize, Module>>);

struct Module {
    functions: HashMap<&'static str, CudaFunction>,
    code: Arc<CudaModule>,
}

impl Cuda {
    /// Queues the kernel `name`, in blocks of [`THREADS`] threads along x. It may get fewer `blocks`
    /// than this, so it loops over them; its result must not depend on how many it gets.
    ///
    /// # Safety
    /// `params` are the kernel's, by number, type and order, and its accesses through them are valid.
    #[doc(hidden)]
    pub unsafe fn launch<const N: usize>(
        &self,
        op: &str,
        source: &'static Source,
        name: &'static str,
        blocks: usize,
        params: [&dyn Param; N],
    ) -> Result<()> {
        let function = self.function(op, source, name)?;
        let most = self.properties.multiprocessors.max(1) * BLOCKS_PER_MULTIPROCESSOR;
        let (grid, block) = ((blocks.clamp(1, most) as u32, 1, 1), (THREADS as u32, 1, 1));
        let mut params = params.map(|param| ptr::from_ref(param).cast::<c_void>().cast_mut());
        // SAFETY: the caller's promise. The driver copies the parameters before it returns.
        self.queue.call(op, |stream| unsafe {
            result::launch_kernel(function, grid, block, 0, stream, &mut params)
        })
    }

    /// Compiles and loads a kernel now, so that its first launch allocates nothing.
    #[doc(hidden)]
    pub fn prepare(&self, op: &str, source: &'static Source, name: &'static str) -> Result<()> {
        self.function(op, source, name).map(drop)
    }

    /// The handle is valid for as long as the device, which unloads nothing.
    fn function(
        &self,
        op: &str,
        source: &'static Source,
        name: &'static str,
    ) -> Result<CUfunction> {
        crate::queue::check_process(op)?;
        let key = ptr::from_ref(source).addr();
        let modules = self.kernels.0.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(function) = modules.get(&key).and_then(|module| module.functions.get(name)) {
            return Ok(function.cu_function());
        }
        drop(modules);
        crate::queue::check_healthy(op)?;
        let image = source.image(op, self.architecture())?;
        let mut modules = self.kernels.0.write().unwrap_or_else(PoisonError::into_inner);
        let module = match modules.entry(key) {
            std::collections::hash_map::Entry::Occupied(loaded) => loaded.into_mut(),
            std::collections::hash_map::Entry::Vacant(place) => place
                .insert(Module { code: self.load_image(op, &image)?, functions: HashMap::new() }),
        };
        let function = self.call(op, || module.code.load_function(name))?;
        Ok(module.functions.entry(name).or_insert(function).cu_function())
    }

    pub(crate) fn load_image(&self, op: &str, image: &Image) -> Result<Arc<CudaModule>> {
        let load = || self.queue.context().load_module(Ptx::from_binary(image.bytes.clone()));
        let (major, minor) = self.properties.driver_version;
        let (driver, compiler) = (Version(major, minor), image.compiler);
        self.call(op, load).map_err(|error| match compiler > driver {
            true => Error::new(
                error.kind(),
                format!("{error}. NVRTC {compiler} is newer than the driver's CUDA {driver}"),
            ),
            false => error,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prelude_has_the_same_constants() {
        let prelude = include_str!("prelude.cuh");
        let types = prelude.lines().find(|line| line.starts_with("enum Type")).unwrap();
        let names = Vec::from_iter(types.split(['{', '}']).nth(1).unwrap().split(','));
        use DType::*;
        for dtype in [F32, F64, F16, Bf16, I32, I64, U8, U32, Bool] {
            assert_eq!(names[dtype as usize].trim(), dtype.to_string().to_uppercase());
        }
        assert!(prelude.contains(&format!("THREADS = {THREADS};")));
        assert!(prelude.contains(&format!("MAX_RANK = {MAX_RANK};")));
    }
}
