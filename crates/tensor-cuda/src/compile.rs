//! Compiling kernels with NVRTC.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};
use tensor_core::{Error, ErrorKind, Result, bail};

use crate::discovery::Version;
use crate::library::Library;

static NVRTC: Library = Library::new(
    "NVRTC",
    &["nvrtc"],
    "nvrtcVersion nvrtcGetNumSupportedArchs nvrtcGetSupportedArchs nvrtcCreateProgram \
     nvrtcCompileProgram nvrtcDestroyProgram nvrtcGetProgramLogSize nvrtcGetProgramLog \
     nvrtcGetCUBINSize nvrtcGetCUBIN nvrtcGetPTXSize nvrtcGetPTX",
    "It comes with the CUDA toolkit, and with pip's nvidia-cuda-nvrtc (for CUDA 12, nvidia-cuda-nvrtc-cu12)",
);

/// The name and text of a file that a source can include.
pub(crate) type Header = (&'static str, String);

/// What the driver loads: a cubin, or PTX for a card that is newer than NVRTC.
#[derive(Debug)]
pub(crate) struct Image {
    pub bytes: Vec<u8>,
    pub compiler: Version,
    pub log: String,
}

/// All that NVRTC is told, but for the architecture.
pub(crate) struct Program<'a> {
    pub name: &'a str,
    pub text: &'a str,
    pub headers: &'a [Header],
    pub options: &'a [&'a str],
}

impl Program<'_> {
    pub fn compile(&self, op: &str, architecture: u32) -> Result<Image> {
        NVRTC.require(op)?;
        let name = self.name;
        let failed = |NvrtcError(code)| {
            Error::new(ErrorKind::Backend, format!("{op}: NVRTC failed on {name} with {code:?}"))
        };
        let (compiler, known) = about().map_err(failed)?;
        // A cubin, where possible: unlike PTX, it loads on a driver of an earlier minor release.
        let (native, target) = match known.iter().filter(|&&known| known <= architecture).max() {
            Some(&same) if same == architecture => (true, format!("sm_{same}")),
            Some(earlier) => (false, format!("compute_{earlier}")),
            None => bail!(
                Unsupported,
                "{op}: the card is sm_{architecture}, and NVRTC {compiler} compiles only for {known:?}"
            ),
        };
        if self.text.contains('\0') {
            bail!(InvalidArgument, "{op}: {name} holds a NUL character");
        }
        let handle = Handle::new(self).map_err(failed)?;
        let target_option = format!("--gpu-architecture={target}");
        let options = [self.options, &[&target_option]].concat();
        // SAFETY: the program is live, and each pair of functions is a size and its contents.
        unsafe {
            let outcome = result::compile_program(handle.program, &options);
            let log = handle
                .read(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)
                .unwrap_or_default();
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            if let Err(NvrtcError(code)) = outcome {
                bail!(
                    Backend,
                    "{op}: NVRTC {compiler} cannot compile {name} for {target}: {code:?}\n{}",
                    log.trim_end()
                );
            }
            let bytes = match native {
                true => handle.read(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
                false => handle.read(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX),
            };
            Ok(Image { bytes: bytes.map_err(failed)?, compiler, log: log.into() })
        }
    }
}

/// NVRTC's release, and the architectures that it knows.
fn about() -> Result<(Version, Vec<u32>), NvrtcError> {
    let (mut major, mut minor, mut count) = (0, 0, 0);
    // SAFETY: each call writes its integers, and the last writes as many as the one before it said.
    unsafe {
        sys::nvrtcVersion(&mut major, &mut minor).result()?;
        sys::nvrtcGetNumSupportedArchs(&mut count).result()?;
        let mut known = vec![0u32; count as usize];
        sys::nvrtcGetSupportedArchs(known.as_mut_ptr().cast()).result()?;
        Ok((Version(major as u32, minor as u32), known))
    }
}

/// A live program, with the strings that it was made from.
struct Handle {
    program: nvrtcProgram,
    /// The text that the program was made from, which must outlive it.
    _strings: Vec<CString>,
}

impl Handle {
    fn new(program: &Program<'_>) -> Result<Handle, NvrtcError> {
        let count = program.headers.len();
        let texts = program.headers.iter().map(|(_, text)| text.as_str());
        let names = program.headers.iter().map(|&(name, _)| name);
        let strings = [program.text, program.name].into_iter().chain(texts).chain(names);
        let strings = strings.map(CString::new).collect::<Result<Vec<_>, _>>();
        let strings = strings.map_err(|_| NvrtcError(nvrtcResult::NVRTC_ERROR_INVALID_INPUT))?;
        let pointers = Vec::from_iter(strings.iter().map(|string| string.as_ptr()));
        let list = |start: usize| if count == 0 { ptr::null() } else { pointers[start..].as_ptr() };
        let (mut handle, texts, names) = (ptr::null_mut(), list(2), list(2 + count));
        // SAFETY: all are C strings, and each list has `count` of them.
        unsafe {
            sys::nvrtcCreateProgram(
                &mut handle,
                pointers[0],
                pointers[1],
                count as i32,
                texts,
                names,
            )
        }
        .result()?;
        Ok(Handle { program: handle, _strings: strings })
    }

    /// # Safety
    /// `contents` writes no more bytes than `size` reports.
    unsafe fn read(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        contents: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>, NvrtcError> {
        let mut len = 0;
        // SAFETY: the program is live, and the buffer has the size that `size` reported for `contents`.
        unsafe {
            size(self.program, &mut len).result()?;
            let mut bytes = vec![0u8; len];
            contents(self.program, bytes.as_mut_ptr().cast()).result()?;
            Ok(bytes)
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        _ = unsafe { sys::nvrtcDestroyProgram(&mut self.program) };
    }
}
