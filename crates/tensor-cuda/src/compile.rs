//! Compiling kernels with NVRTC.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use cudarc::nvrtc::result::NvrtcError;
use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use tensor_core::{Error, ErrorKind, Result, bail};

use crate::discovery::Version;
use crate::nvrtc::Nvrtc;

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
        let nvrtc = Nvrtc::load(op)?;
        let name = self.name;
        let failed = |NvrtcError(code)| {
            Error::new(ErrorKind::Backend, format!("{op}: NVRTC failed on {name} with {code:?}"))
        };
        let (compiler, known) = about(nvrtc).map_err(failed)?;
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
        let handle = Handle::new(nvrtc, self).map_err(failed)?;
        let target_option = format!("--gpu-architecture={target}");
        let options = [self.options, &[&target_option]].concat();
        // SAFETY: the program is live, and each pair of functions is a size and its contents.
        unsafe {
            let outcome = handle.compile(&options);
            let log = handle.read(nvrtc.log_size, nvrtc.log).unwrap_or_default();
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            if let Err(NvrtcError(code)) = outcome {
                bail!(
                    Backend,
                    "{op}: NVRTC {compiler} cannot compile {name} for {target}: {code:?}\n{}",
                    log.trim_end()
                );
            }
            let bytes = match native {
                true => handle.read(nvrtc.cubin_size, nvrtc.cubin),
                false => handle.read(nvrtc.ptx_size, nvrtc.ptx),
            };
            Ok(Image { bytes: bytes.map_err(failed)?, compiler, log: log.into() })
        }
    }
}

/// NVRTC's release, and the architectures that it knows.
fn about(nvrtc: Nvrtc) -> Result<(Version, Vec<u32>), NvrtcError> {
    let (mut major, mut minor, mut count) = (0, 0, 0);
    // SAFETY: each call writes its integers, and the last writes as many as the one before it said.
    unsafe {
        (nvrtc.version)(&mut major, &mut minor).result()?;
        (nvrtc.architecture_count)(&mut count).result()?;
        let mut known = vec![0u32; count as usize];
        (nvrtc.architectures)(known.as_mut_ptr().cast()).result()?;
        Ok((Version(major as u32, minor as u32), known))
    }
}

/// A live program, with the strings that it was made from.
struct Handle {
    nvrtc: Nvrtc,
    program: nvrtcProgram,
    /// The text that the program was made from, which must outlive it.
    _strings: Vec<CString>,
}

impl Handle {
    fn new(nvrtc: Nvrtc, program: &Program<'_>) -> Result<Handle, NvrtcError> {
        let count = program.headers.len();
        let texts = program.headers.iter().map(|(_, text)| text.as_str());
        let names = program.headers.iter().map(|&(name, _)| name);
        let strings = [program.text, program.name].into_iter().chain(texts).chain(names);
        let strings = c_strings(strings)?;
        let pointers = Vec::from_iter(strings.iter().map(|string| string.as_ptr()));
        let list = |start: usize| if count == 0 { ptr::null() } else { pointers[start..].as_ptr() };
        let (mut handle, texts, names) = (ptr::null_mut(), list(2), list(2 + count));
        // SAFETY: all are C strings, and each list has `count` of them.
        unsafe {
            (nvrtc.create)(&mut handle, pointers[0], pointers[1], count as i32, texts, names)
        }
        .result()?;
        Ok(Handle { nvrtc, program: handle, _strings: strings })
    }

    fn compile(&self, options: &[&str]) -> Result<(), NvrtcError> {
        let options = c_strings(options.iter().copied())?;
        let pointers = Vec::from_iter(options.iter().map(|option| option.as_ptr()));
        // SAFETY: the program is live, and the list has this many C strings.
        unsafe { (self.nvrtc.compile)(self.program, pointers.len() as i32, pointers.as_ptr()) }
            .result()
    }

    /// # Safety
    /// `contents` writes no more bytes than `size` reports.
    unsafe fn read(
        &self,
        size: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        contents: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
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
        _ = unsafe { (self.nvrtc.destroy)(&mut self.program) };
    }
}

fn c_strings<'a>(strings: impl Iterator<Item = &'a str>) -> Result<Vec<CString>, NvrtcError> {
    let strings = strings.map(CString::new).collect::<Result<_, _>>();
    strings.map_err(|_| NvrtcError(nvrtcResult::NVRTC_ERROR_INVALID_INPUT))
}
