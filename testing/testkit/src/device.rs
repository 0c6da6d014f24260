//! The test device's handle and its settings.

use std::ops::Deref;

use tensor_core::{Cpu, Device};

use crate::Probe;
use crate::memory::Memory;

/// A [`Device`] with a memory space of its own, and the [`Probe`] that watches it.
#[derive(Clone, Debug)]
pub struct TestDevice {
    device: Device,
    probe: Probe,
}

impl TestDevice {
    /// A device named `test`, with every kernel and no limit.
    pub fn new() -> TestDevice {
        TestDevice::builder().build()
    }

    /// Starts describing a device.
    pub fn builder() -> TestDeviceBuilder {
        TestDeviceBuilder { name: "test".into(), memory_limit: None, has_kernels: true }
    }

    /// The backend's own counts, and its switches for failures.
    pub fn probe(&self) -> &Probe {
        &self.probe
    }
}

impl Default for TestDevice {
    fn default() -> TestDevice {
        TestDevice::new()
    }
}

impl Deref for TestDevice {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

/// Settings for a test device, from [`TestDevice::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TestDeviceBuilder {
    name: String,
    memory_limit: Option<usize>,
    has_kernels: bool,
}

impl TestDeviceBuilder {
    /// What errors call it.
    pub fn name(self, name: &str) -> Self {
        TestDeviceBuilder { name: name.into(), ..self }
    }

    /// The most bytes that it holds.
    pub fn memory_limit(self, bytes: usize) -> Self {
        TestDeviceBuilder { memory_limit: Some(bytes), ..self }
    }

    /// Supplies memory, copies and transfers, but no op's kernels.
    pub fn without_kernels(self) -> Self {
        TestDeviceBuilder { has_kernels: false, ..self }
    }

    /// Makes the device.
    pub fn build(self) -> TestDevice {
        let probe = Probe::new(self.name);
        let cpu = Cpu::builder().threads(1).build().expect("one thread is allowed");
        let memory = Memory::new(probe.clone(), cpu, self.has_kernels);
        TestDevice { device: Device::from_backend(memory, self.memory_limit), probe }
    }
}
