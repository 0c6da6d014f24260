//! The backend under test.

use std::fmt;
use std::str::FromStr;

use tensor_blas::SystemBlas;
use tensor_core::{Cpu, DType, Device, Isa, Result, bail};
use tensor_cuda::__private::THREADS;
use tensor_cuda::Cuda;
use tensor_testkit::{Probe, TestDevice};

/// A backend, of which a case opens as many devices as it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The CPU, on several threads, with the kernels of this instruction set.
    Cpu(Isa),
    /// The CPU, with its products on the BLAS library whose path is in `TENSOR_TEST_CBLAS`.
    SystemBlas,
    /// The strict device of `tensor-testkit`.
    Test,
    /// The CUDA device with this ordinal, which may be the simulator's.
    Cuda(usize),
}

/// The device that results are compared with: one thread, and counters that nothing else moves.
pub(crate) fn host() -> Device {
    Cpu::builder().threads(1).build().expect("one thread is allowed")
}

impl Target {
    /// The CPU with each instruction set, whether or not this processor has it.
    pub const CPUS: [Target; 5] = [
        Target::Cpu(Isa::Portable),
        Target::Cpu(Isa::Neon),
        Target::Cpu(Isa::Avx2),
        Target::Cpu(Isa::Avx512),
        Target::Cpu(Isa::Avx512Bf16),
    ];

    /// A new device, whose counters nothing else moves.
    pub fn open(self) -> Result<Device> {
        Ok(self.open_probed(None)?.0)
    }

    /// A CPU device with `threads` threads. If the target [has the CPU's
    /// kernels](Target::has_the_cpus_kernels), this device has the same ones.
    pub(crate) fn host_with(self, threads: usize) -> Result<Device> {
        let isa = if let Target::Cpu(isa) = self { isa } else { Isa::best() };
        Cpu::builder().max_isa(isa).threads(threads).build()
    }

    /// Whether the target runs the CPU's kernels, and so must give the CPU's bits for every op.
    pub(crate) fn has_the_cpus_kernels(self) -> bool {
        matches!(self, Target::Cpu(_) | Target::Test)
    }

    /// Whether the target's memory is the host's.
    pub(crate) fn is_cpu(self) -> bool {
        matches!(self, Target::Cpu(_) | Target::SystemBlas)
    }

    /// Whether the target runs every case. A CPU that is capped below its best instruction set runs
    /// only those that check vector kernels.
    pub(crate) fn runs_every_case(self) -> bool {
        !self.is_cpu() || self == Target::Cpu(Isa::best())
    }

    /// Whether to try problems of `dtype` that are large only so that threads share them. The way of
    /// sharing is the same for each instruction set, so only the best one tries every type.
    pub(crate) fn tries_threads(self, dtype: DType) -> bool {
        self.is_cpu() && (self.runs_every_case() || dtype == DType::F32)
    }

    /// A new device that holds at most `bytes`.
    pub(crate) fn open_limited(self, bytes: usize) -> Result<Device> {
        Ok(self.open_probed(Some(bytes))?.0)
    }

    /// A new device, with its probe if it is the test device.
    pub(crate) fn open_probed(self, limit: Option<usize>) -> Result<(Device, Option<Probe>)> {
        let limit = limit.into_iter();
        Ok(match self {
            Target::Cpu(isa) => {
                let builder = Cpu::builder().max_isa(isa).threads(3);
                (limit.fold(builder, |b, n| b.memory_limit(n)).build()?, None)
            }
            Target::SystemBlas => {
                let builder = limit.fold(Cpu::builder().threads(1), |b, n| b.memory_limit(n));
                // SAFETY: whoever runs the suite has named this library, and so vouches for it.
                (unsafe { SystemBlas::load(self.product_name()?) }?.device(builder)?, None)
            }
            Target::Test => {
                let device = limit.fold(TestDevice::builder(), |b, n| b.memory_limit(n)).build();
                (Device::clone(&device), Some(device.probe().clone()))
            }
            Target::Cuda(ordinal) => {
                let builder = Cuda::builder().ordinal(ordinal);
                (limit.fold(builder, |b, n| b.memory_limit(n)).build()?, None)
            }
        })
    }

    /// What the hardware calls itself. Fails if there is no such device.
    pub fn product_name(self) -> Result<String> {
        Ok(match self {
            Target::Cpu(isa) if Isa::available().any(|available| available == isa) => {
                format!("this processor, with {isa}")
            }
            Target::Cpu(isa) => bail!(Unsupported, "{self}: this processor lacks {isa}"),
            Target::SystemBlas => match std::env::var("TENSOR_TEST_CBLAS") {
                Ok(library) => library,
                Err(_) => bail!(Unsupported, "{self}: TENSOR_TEST_CBLAS names no library"),
            },
            Target::Test => "the test device".into(),
            Target::Cuda(ordinal) => tensor_cuda::properties(ordinal)?.name,
        })
    }

    /// Whether it is a real card.
    pub fn is_gpu(self) -> bool {
        self.ordinal().is_some() && self.product_name().is_ok() && !self.is_simulator()
    }

    pub(crate) fn is_large_card(self) -> bool {
        let card = self.ordinal().and_then(|ordinal| tensor_cuda::properties(ordinal).ok());
        self.is_gpu() && card.is_some_and(|card| card.memory_bytes >= 16 << 30)
    }

    /// Whether it is the driver simulator.
    pub fn is_simulator(self) -> bool {
        self.product_name().is_ok_and(|name| name.starts_with("simulator"))
    }

    pub(crate) fn ordinal(self) -> Option<usize> {
        if let Target::Cuda(ordinal) = self { Some(ordinal) } else { None }
    }

    /// Another card of the same machine.
    pub(crate) fn neighbour(self) -> Option<Target> {
        let (ordinal, count) = (self.ordinal()?, tensor_cuda::device_count().ok()?);
        (count > 1).then(|| Target::Cuda((ordinal + 1) % count))
    }

    /// More blocks than a launch gets, which is 32 for each multiprocessor, so that kernels loop.
    pub(crate) fn many_blocks(self) -> usize {
        let card = self.ordinal().and_then(|ordinal| tensor_cuda::properties(ordinal).ok());
        32 * card.map_or(4, |card| card.multiprocessors) + 3
    }

    /// An odd number of elements that one pass of a grid does not cover, even at four to a thread.
    pub(crate) fn many_elements(self) -> usize {
        4 * THREADS * self.many_blocks() + 1
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::Cpu(isa) => write!(f, "cpu:{isa}"),
            Target::SystemBlas => f.write_str("cblas"),
            Target::Test => f.write_str("test"),
            Target::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Target, String> {
        match (text, text.strip_prefix("cuda:").map(str::parse)) {
            ("cpu", _) => Ok(Target::Cpu(Isa::best())),
            ("cblas", _) => Ok(Target::SystemBlas),
            ("test", _) => Ok(Target::Test),
            (_, Some(Ok(ordinal))) => Ok(Target::Cuda(ordinal)),
            _ => Target::CPUS.into_iter().find(|cpu| cpu.to_string() == text).ok_or_else(|| {
                let cpus = Target::CPUS.map(|cpu| cpu.to_string()).join(", ");
                format!("a device is cpu, cblas, test, cuda:N or one of {cpus}")
            }),
        }
    }
}
