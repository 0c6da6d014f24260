//! NVRTC's entry points, with the signatures of `nvrtc.h`.

mod compile;
mod options;
mod scan;

use crate::calls::{Out, Text, count, entry, give};
use crate::kernel::Image;
use crate::machine::{Handle, Table};
use crate::settings::SETTINGS;
use crate::status::{Outcome, Refusal, refuse, require};
use compile::Source;
use options::{Options, supported_archs};
use std::ffi::c_char;
use std::sync::{Arc, LazyLock, Mutex};

const INVALID_INPUT: u32 = 3;
const INVALID_PROGRAM: u32 = 4;
const INVALID_OPTION: u32 = 5;
const COMPILATION: u32 = 6;

struct Program {
    source: Arc<Source>,
    log: String,
    image: Option<Image>,
}

static PROGRAMS: LazyLock<Mutex<Table<Program>>> = LazyLock::new(Mutex::default);

fn with<T>(program: Handle, action: impl FnOnce(&mut Program) -> T) -> Outcome<T> {
    PROGRAMS.lock().unwrap().get(program, INVALID_PROGRAM).map(action)
}

/// # Safety
/// `list` is null or holds `count` strings.
unsafe fn strings(list: *const Text, count: i32) -> Outcome<Vec<String>> {
    // SAFETY: a list that is not null holds `count` strings, and `i` is below that.
    let string = |i| unsafe { list.as_ref().and_then(|_| (*list.add(i)).read()) };
    let strings = usize::try_from(count).ok().and_then(|count| (0..count).map(string).collect());
    let Some(strings) = strings else { refuse!(INVALID_INPUT, "expected {count} strings") };
    Ok(strings)
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcVersion(major: Out<i32>, minor: Out<i32>) -> u32 {
    entry("nvrtcVersion", || {
        give(major, SETTINGS.major_and_minor().0, INVALID_INPUT)?;
        give(minor, SETTINGS.major_and_minor().1, INVALID_INPUT)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetErrorString(code: u32) -> *const c_char {
    count("nvrtcGetErrorString");
    let name = match code {
        0 => c"NVRTC_SUCCESS",
        INVALID_INPUT => c"NVRTC_ERROR_INVALID_INPUT",
        INVALID_PROGRAM => c"NVRTC_ERROR_INVALID_PROGRAM",
        INVALID_OPTION => c"NVRTC_ERROR_INVALID_OPTION",
        COMPILATION => c"NVRTC_ERROR_COMPILATION",
        _ => c"NVRTC_ERROR unknown",
    };
    name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetNumSupportedArchs(out: Out<i32>) -> u32 {
    entry("nvrtcGetNumSupportedArchs", || give(out, supported_archs().len() as i32, INVALID_INPUT))
}

/// # Safety
/// `out` is null or has room for `values`.
unsafe fn give_all<T>(out: *mut T, values: &[T]) -> Outcome {
    require!(!out.is_null(), INVALID_INPUT, "the pointer for the result is null");
    // SAFETY: `out` is not null, so it has room for `values`.
    unsafe { out.copy_from(values.as_ptr(), values.len()) };
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcGetSupportedArchs(out: *mut i32) -> u32 {
    // SAFETY: the caller has asked for their number.
    entry("nvrtcGetSupportedArchs", || unsafe { give_all(out, supported_archs()) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcCreateProgram(
    out: Out<Handle>,
    text: Text,
    name: Text,
    count: i32,
    headers: *const Text,
    header_names: *const Text,
) -> u32 {
    entry("nvrtcCreateProgram", || {
        let Some(text) = text.read() else { refuse!(INVALID_INPUT, "the source is null") };
        let name = name.read().unwrap_or_else(|| "default_program".into());
        // SAFETY: the caller passes `count` of each.
        let (names, texts) = unsafe { (strings(header_names, count)?, strings(headers, count)?) };
        let source =
            Arc::new(Source { name, text, headers: names.into_iter().zip(texts).collect() });
        let program = Program { source, log: String::new(), image: None };
        give(out, PROGRAMS.lock().unwrap().add(program), INVALID_PROGRAM)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcCompileProgram(program: Handle, count: i32, options: *const Text) -> u32 {
    entry("nvrtcCompileProgram", || {
        let source = with(program, |program| program.source.clone())?;
        // SAFETY: the caller passes `count` options.
        let options = unsafe { strings(options, count) }?;
        let image = Options::parse(&options).and_then(|Options { arch, cubin, flags }| {
            match compile::compile(&source, &flags) {
                Ok(path) => Ok(Image { cubin, arch, path: path.to_string_lossy().into() }),
                Err(log) => refuse!(COMPILATION, "{log}"),
            }
        });
        with(program, |program| {
            program.image = image.as_ref().ok().cloned();
            program.log = image.as_ref().err().map_or(String::new(), |log| log.why.clone());
        })?;
        image.map(drop).map_err(|refusal| Refusal::quiet(refusal.code))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcDestroyProgram(program: Option<&mut Handle>) -> u32 {
    entry("nvrtcDestroyProgram", || {
        PROGRAMS.lock().unwrap().remove(program.map_or(0, std::mem::take), INVALID_PROGRAM)
    })
}

fn log(program: Handle) -> Outcome<Vec<u8>> {
    with(program, |program| format!("{}\0", program.log).into())
}

/// A virtual target has an empty cubin.
fn image(program: Handle, cubin: bool) -> Outcome<Vec<u8>> {
    let Some(image) = with(program, |program| program.image.clone())? else {
        refuse!(INVALID_PROGRAM, "the program has not been compiled")
    };
    let exists = image.cubin || !cubin;
    Ok(if exists { format!("{}\0", Image { cubin, ..image }).into() } else { Vec::new() })
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetProgramLogSize(program: Handle, out: Out<usize>) -> u32 {
    entry("nvrtcGetProgramLogSize", || give(out, log(program)?.len(), INVALID_INPUT))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcGetProgramLog(program: Handle, out: *mut u8) -> u32 {
    // SAFETY: the caller has asked for the size.
    entry("nvrtcGetProgramLog", || unsafe { give_all(out, &log(program)?) })
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetCUBINSize(program: Handle, out: Out<usize>) -> u32 {
    entry("nvrtcGetCUBINSize", || give(out, image(program, true)?.len(), INVALID_INPUT))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcGetCUBIN(program: Handle, out: *mut u8) -> u32 {
    // SAFETY: the caller has asked for the size.
    entry("nvrtcGetCUBIN", || unsafe { give_all(out, &image(program, true)?) })
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetPTXSize(program: Handle, out: Out<usize>) -> u32 {
    entry("nvrtcGetPTXSize", || give(out, image(program, false)?.len(), INVALID_INPUT))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcGetPTX(program: Handle, out: *mut u8) -> u32 {
    // SAFETY: the caller has asked for the size.
    entry("nvrtcGetPTX", || unsafe { give_all(out, &image(program, false)?) })
}
