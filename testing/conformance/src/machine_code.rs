//! Compiles every kernel with the real NVRTC, and holds its machine code to the project's limits.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use tensor_core::{Error, ErrorKind, Result, bail};
use tensor_cuda::__private::Source;

use crate::sources::{generated, sources};

/// Turing, Ampere, Hopper and Blackwell.
const ARCHITECTURES: [u32; 4] = [75, 80, 90, 120];
/// Those whose code is counted.
const COUNTED: [u32; 2] = [80, 90];
/// The machine that an ELF file names for CUDA, and where it does.
const EM_CUDA: [u8; 2] = 190u16.to_le_bytes();
const MACHINE: std::ops::Range<usize> = 18..20;

/// What one thread of a kernel writes in one pass through its code, and the most instructions that it may
/// take for each 16 bytes of that. Other kernels loop, so that their length says nothing of their speed.
fn budget(source: &str, kernel: &str) -> Option<Budget> {
    let (bytes, limit) = match (&Vec::from_iter(source.split(' '))[..], kernel) {
        (["add", _], "packed") => (16, Some(40)),
        (["add" | "gelu", _], _) => (16, None),
        // A thread holds the chunks that `tiles.cuh` gives it. The limit is 25 for each element.
        ([_, "packed", "F32"], _) => (8 * 16, Some(25 * 4)),
        ([_, "packed", "F16" | "BF16"], _) => (4 * 16, Some(25 * 8)),
        ([_, "packed", "F64"], _) => (4 * 16, None),
        _ => return None,
    };
    Some(Budget { bytes, limit })
}

struct Budget {
    bytes: usize,
    limit: Option<usize>,
}

/// What the assembler made of one kernel.
#[derive(Debug, PartialEq)]
struct Kernel {
    name: String,
    registers: usize,
    /// The bytes that it, and the functions that it calls, store to local memory for want of registers.
    spills: usize,
}

/// The kernels in the assembler's verbose log.
fn kernels(log: &str) -> Vec<Kernel> {
    let number = |text: &str| text.rsplit(' ').next()?.parse::<usize>().ok();
    let before = |text: &str, unit: &str| -> Vec<usize> {
        text.lines().filter_map(|line| number(line.split_once(unit)?.0)).collect()
    };
    let kernel = |entry: &str| Kernel {
        name: entry.split('\'').next().unwrap_or_default().into(),
        registers: before(entry, " registers").into_iter().sum(),
        spills: before(entry, " bytes spill stores").into_iter().sum(),
    };
    log.split("Compiling entry function '").skip(1).map(kernel).collect()
}

/// The instructions of `kernel` from its entry to its last exit. The functions that it calls come later.
fn instructions(listing: &str, kernel: &str) -> usize {
    let label = format!(".text.{kernel}:");
    let own = listing.lines().skip_while(|&line| line != label).skip(1);
    let own = own.take_while(|line| !line.starts_with('$') && !line.starts_with(".text."));
    let code = Vec::from_iter(own.filter(|line| line.trim_start().starts_with("/*")));
    code.iter().rposition(|line| line.contains(" EXIT")).map_or(code.len(), |last| last + 1)
}

fn disassemble(disassembler: &Path, cubin: &[u8]) -> std::io::Result<String> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(cubin)?;
    let output = Command::new(disassembler).arg("--print-code").arg(file.path()).output()?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(std::io::Error::other(String::from_utf8_lossy(&output.stderr))),
    }
}

/// Prints the rows of one source, and returns those that break a limit.
fn report(name: &str, source: &Source, disassembler: &Path) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    for architecture in ARCHITECTURES {
        let start = Instant::now();
        let ((cubin, log), seconds) = (source.code(architecture)?, start.elapsed().as_secs_f64());
        let found = kernels(&log);
        // A source may be empty for the cards that lack its instructions, but Hopper has them all.
        let is_missing = found.is_empty() && architecture == 90;
        if !cubin.starts_with(b"\x7fELF") || cubin.get(MACHINE) != Some(&EM_CUDA) || is_missing {
            bail!(
                Backend,
                "{name} for sm_{architecture}: no cubin with a kernel. It takes NVIDIA's NVRTC, 12.8 or later"
            );
        }
        if !COUNTED.contains(&architecture) {
            continue;
        }
        let listing = disassemble(disassembler, &cubin).map_err(|error| {
            Error::new(ErrorKind::Backend, format!("{}: {error}", disassembler.display()))
        })?;
        for Kernel { name: kernel, registers, spills } in found {
            let (count, budget) = (instructions(&listing, &kernel), budget(name, &kernel));
            let each = budget.as_ref().map(|budget| (count * 16).div_ceil(budget.bytes));
            let limit = budget.and_then(|budget| budget.limit);
            let shown = [each, limit]
                .map(|number| number.map_or("-".into(), |n| n.to_string()))
                .join(" | ");
            let row = format!(
                "| {name} | {kernel} | sm_{architecture} | {count} | {shown} | {registers} | {spills} | {seconds:.2} |"
            );
            rows.push((row, count == 0 || spills > 0 || limit.is_some() && each > limit));
        }
    }
    println!("{}", Vec::from_iter(rows.iter().map(|(row, _)| row.as_str())).join("\n"));
    Ok(rows.into_iter().filter_map(|(row, broken)| broken.then_some(row)).collect())
}

/// Compiles each source whose name contains `filter` for each architecture, and prints a table of its kernels.
/// Fails if NVRTC is missing or refuses one, if a kernel spills, or if it takes more instructions than it may.
pub fn compile_kernels(disassembler: &Path, filter: &str) -> Result<()> {
    let generated = generated()?;
    let files = sources().into_iter().map(|(_, source)| (source.name(), source));
    let all = generated.iter().map(|(name, source)| (name.as_str(), source)).chain(files);
    let all = Vec::from_iter(all.filter(|(name, _)| name.contains(filter)));
    if all.is_empty() {
        bail!(InvalidArgument, "no source's name contains {filter:?}");
    }
    println!(
        "| Source | Kernel | Card | Instructions | For 16 bytes of result | Limit | Registers | Bytes spilt | Seconds to compile the source |"
    );
    println!("|---|---|---|--:|--:|--:|--:|--:|--:|");
    let next = AtomicUsize::new(0);
    let work = || -> Result<Vec<_>> {
        let mine = std::iter::from_fn(|| all.get(next.fetch_add(1, Relaxed)));
        mine.map(|(name, source)| report(name, source, disassembler)).collect()
    };
    let broken = std::thread::scope(|scope| {
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = Vec::from_iter((0..count).map(|_| scope.spawn(work)));
        threads
            .into_iter()
            .map(|thread| thread.join().expect("compiling does not panic"))
            .collect::<Result<Vec<_>>>()
    })?;
    match &broken.concat().concat()[..] {
        [] => Ok(()),
        rows => bail!(Backend, "these kernels spill or are too long:\n{}", rows.join("\n")),
    }
}
