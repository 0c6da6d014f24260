//! Images, and the shared libraries that they name.

use super::MAX_SHARED_BYTES;
use super::abi::{Kernel, State, Window};
use crate::machine::Handle;
use crate::settings::SETTINGS;
use crate::status::*;
use std::ffi::{CStr, CString, c_void};
use std::fmt;

/// What the simulator's NVRTC gives in place of a cubin or PTX. It is text.
#[derive(Clone)]
pub struct Image {
    pub cubin: bool,
    pub arch: i32,
    pub path: String,
}

const MAGIC: &str = "cuda-sim ";

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.cubin { "sm" } else { "compute" };
        write!(f, "{MAGIC}{kind}_{} {}", self.arch, self.path)
    }
}

impl Image {
    pub fn parse(text: &str) -> Option<Self> {
        let (target, path) = text.strip_prefix(MAGIC)?.split_once(' ')?;
        let (kind, arch) = target.split_once('_')?;
        Some(Self { cubin: kind == "sm", arch: arch.parse().ok()?, path: path.to_owned() })
    }
}

/// A library stays loaded for good, so queued launches outlive their module.
#[derive(Clone, Copy)]
pub struct Module {
    pub device: usize,
    library: usize,
    state: usize,
}

pub struct Function {
    pub module: Handle,
    pub name: String,
    /// The most dynamic shared memory that a launch may ask for.
    pub max_shared_bytes: u32,
    pub(super) kernel: &'static Kernel,
    pub(super) launches: u64,
}

fn symbol(library: usize, name: &str) -> Option<usize> {
    let name = CString::new(name).ok()?;
    // SAFETY: the library is open.
    let address = unsafe { libc::dlsym(library as _, name.as_ptr()) };
    (!address.is_null()).then_some(address as usize)
}

impl Module {
    pub fn load(image: &Image, device: usize) -> Outcome<Self> {
        let (arch, own) = (image.arch, SETTINGS.arch);
        let runs = arch <= own && (!image.cubin || arch / 10 == own / 10);
        require!(runs, NO_BINARY_FOR_GPU, "an image for {arch} cannot run on a device of {own}");
        let path = CString::new(&*image.path).expect("it came from a C string");
        // SAFETY: the simulator's NVRTC made the library, which has no initialisers.
        let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) } as usize;
        if library == 0 {
            // SAFETY: after a failure, `dlerror` gives a C string.
            refuse!(INVALID_IMAGE, "{:?}", unsafe { CStr::from_ptr(libc::dlerror()) });
        }
        let Some(state) = symbol(library, "__sim_state") else {
            refuse!(INVALID_IMAGE, "{} is not a module", image.path)
        };
        Ok(Self { device, library, state })
    }

    pub fn function(&self, module: Handle, name: String) -> Outcome<Function> {
        // The kernel's own symbol is missing if its name is mangled, as in a real module.
        let kernel = symbol(self.library, &format!("__sim_kernel_{name}"));
        let Some(kernel) = symbol(self.library, &name).and(kernel) else {
            refuse!(NOT_FOUND, "the module has no extern \"C\" kernel {name}")
        };
        // SAFETY: `runtime.h` defines the symbol as a constant of this type.
        let kernel = unsafe { &*(kernel as *const Kernel) };
        Ok(Function { module, name, max_shared_bytes: MAX_SHARED_BYTES, kernel, launches: 0 })
    }

    /// The module's state, with the windows of its constants and of its shared memory.
    ///
    /// `__shared__` is `thread_local`, so shared memory is the library's storage for this thread.
    pub(super) fn locate(&self) -> (*mut State, Window, Window) {
        let allocate = symbol(self.library, "__sim_allocate_shared").expect("runtime.h defines it");
        // SAFETY: that is its type in `runtime.h`.
        unsafe { std::mem::transmute::<usize, extern "C" fn()>(allocate)() };
        let mut search = Search { state: self.state, found: Default::default() };
        // SAFETY: `visit` gets the `Search` that it expects.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        (self.state as _, search.found.0, search.found.1)
    }
}

struct Search {
    state: usize,
    found: (Window, Window),
}

unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> i32 {
    // SAFETY: the loader describes a loaded library, and `locate` passes its `Search`.
    let (info, headers, search) = unsafe {
        let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
        (&*info, headers, &mut *search.cast::<Search>())
    };
    let end = |kind| {
        let segments = headers.iter().filter(|header| header.p_type == kind);
        segments.map(|header| (header.p_vaddr + header.p_memsz) as usize).max().unwrap_or(0)
    };
    let image = info.dlpi_addr as usize..(info.dlpi_addr as usize).wrapping_add(end(libc::PT_LOAD));
    if !image.contains(&search.state) {
        return 0;
    }
    let shared = headers.iter().find(|header| header.p_type == libc::PT_TLS);
    let bytes = shared.map_or(0, |header| header.p_memsz as usize);
    search.found = (image.into(), Window { start: info.dlpi_tls_data as usize, bytes });
    1
}
