//! Runs the suite on one device, or compiles every kernel.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tensor_conformance::{Target, compile_kernels, read_unwritten, run_in_child, trials};
use tensor_core::{Result, bail};

#[derive(Parser)]
#[command(name = "conformance")]
struct Options {
    /// cpu, cpu:ISA (such as cpu:avx2), cblas, test or cuda:N
    #[arg(long, required_unless_present = "compile_kernels")]
    device: Option<Target>,
    /// Fail unless the device is a real card
    #[arg(long)]
    require_gpu: bool,
    /// Run no case, and compile every kernel for four architectures. It needs only NVRTC and this
    /// disassembler, with which it counts the instructions
    #[arg(long, value_name = "NVDISASM", conflicts_with_all = ["device", "require_gpu"])]
    compile_kernels: Option<PathBuf>,
    /// Run no case, and read unwritten memory on the card, which initcheck must report
    #[arg(long, requires = "require_gpu")]
    read_unwritten: bool,
    /// Run this one case, in the process that has been set up for it
    #[arg(long, hide = true)]
    child: Option<String>,
    #[command(flatten)]
    libtest: libtest_mimic::Arguments,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if let Some(disassembler) = &options.compile_kernels {
        let filter = options.libtest.filter.unwrap_or_default();
        return compile_kernels(disassembler, &filter).map(|()| ExitCode::SUCCESS);
    }
    let target = options.device.expect("the parser asks for one of the two");
    if let Some(name) = &options.child {
        return run_in_child(target, name);
    }
    if !options.libtest.list {
        let name = target.product_name()?;
        println!("{target}: {name}");
        if options.require_gpu && !target.is_gpu() {
            bail!(Unsupported, "--require-gpu: {target} is not a GPU: {name}");
        }
    }
    if options.read_unwritten && !options.libtest.list {
        return read_unwritten(target).map(|()| ExitCode::SUCCESS);
    }
    Ok(libtest_mimic::run(&options.libtest, trials(target)).exit_code())
}
