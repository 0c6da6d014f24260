//! A small network, and the places where it runs and offloads.

use tensor_core::{Device, Error, Result};
use tensor_graph::{Compiler, Function, Offload, Program, Value};
use tensor_testkit::{Failures, Sweep};

use crate::expect;

pub const ROWS: usize = 16;
pub const WIDTH: usize = 16;
pub const WEIGHTS: [(&str, &[usize]); 3] =
    [("up", &[WIDTH, WIDTH]), ("bias", &[WIDTH]), ("down", &[WIDTH, WIDTH])];

/// `x` is `[ROWS, WIDTH]`, and so is the result.
pub fn network(f: &Function<'_>, x: Value, [up, bias, down]: [Value; 3]) -> Result<Value> {
    let hidden = f.tanh(f.linear(x, up, bias)?)?;
    f.add(f.linear(f.softmax(hidden, 1)?, down, None)?, hidden)
}

pub fn has_changed_states(error: &Error) -> bool {
    error.to_string().ends_with("; the run may have changed some states already")
}

pub struct Setting<'a> {
    pub device: &'a Device,
    pub offload: Option<Offload>,
}

impl Setting<'_> {
    /// With offload, the budget is this many quarters of what `roomy` takes.
    pub fn compiler(&self, roomy: &Program, quarters: usize) -> Compiler {
        match self.offload {
            Some(_) => Compiler::new().budget(roomy.context_bytes() * quarters / 4),
            None => Compiler::new(),
        }
    }

    pub fn check_plan(&self, program: &Program) {
        let plan = program.memory_plan();
        assert_eq!([plan.bytes_out() > 0, plan.bytes_in() > 0], [self.offload.is_some(); 2]);
    }

    /// Checks that the sweep reached every device of the setting, in the stages that compile, allocate the
    /// arena and run, and that running allocates nothing on the arena's device.
    pub fn check_reach(&self, failures: &Failures, [start, run]: [&str; 2]) {
        let reached = |device: &Device, call: &str, stages: &str| {
            expect(failures, &[(&format!("{device} {call}"), stages)]);
        };
        reached(self.device, "Allocation", &format!("compile {start}"));
        if self.device.as_cpu().is_none() {
            reached(self.device, "Upload", "compile bind");
            reached(self.device, "Kernel", &format!("compile {start} {run}"));
            assert_eq!(failures.errors(&format!("{} Allocation", self.device), run), 0);
        }
        let other = match &self.offload {
            None => return,
            Some(Offload::Device(other)) => other,
            // The relay of a file is there.
            Some(_) => &Device::cpu(),
        };
        reached(other, "Allocation", start);
        for device in [self.device, other].into_iter().filter(|device| device.as_cpu().is_none()) {
            reached(device, "Upload", run);
            reached(device, "Download", run);
        }
    }
}

/// A test device with no offload, and with offload to the host, to a file and to another such device.
/// Then the host, with offload to a test device and to a file.
pub fn settings(sweep: &Sweep) -> [Setting<'_>; 6] {
    let [first, second, cpu]: [&Device; 3] = [&sweep.first, &sweep.second, &sweep.cpu];
    let to = |device: &Device| Some(Offload::Device(device.clone()));
    let file = || Some(Offload::Folder(sweep.folder().into()));
    let devices = [first, first, first, first, cpu, cpu];
    let offloads = [None, to(cpu), file(), to(second), to(second), file()];
    std::array::from_fn(|i| Setting { device: devices[i], offload: offloads[i].clone() })
}
