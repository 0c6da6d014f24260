//! The device that is measured.

use anyhow::Result;
use support::DeviceName;
use tensor_core::{Cpu, Device};
use tensor_cuda::Cuda;

pub struct Target {
    pub device: Device,
    /// Another device on the same card.
    pub second: Device,
    pub name: String,
    /// The simulator's speed says nothing of a GPU's, so it is never timed.
    pub simulated: bool,
}

impl Target {
    pub fn open(name: DeviceName) -> Result<Target> {
        let DeviceName::Cuda(ordinal) = name else {
            let (device, second) = (Device::cpu(), Cpu::builder().build()?);
            return Ok(Target { device, second, name: "the CPU".into(), simulated: false });
        };
        let device = tensor_cuda::device(ordinal)?;
        let name = Cuda::of(&device)?.properties().name.clone();
        let second = Cuda::builder().ordinal(ordinal).build()?;
        let simulated = tensor_conformance::Target::Cuda(ordinal).is_simulator();
        Ok(Target { device, second, name, simulated })
    }

    pub fn synchronize(&self) -> Result<()> {
        self.second.synchronize()?;
        Ok(self.device.synchronize()?)
    }
}
