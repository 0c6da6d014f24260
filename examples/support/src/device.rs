//! The value of the programs' `--device` option.

use std::fmt;
use std::str::FromStr;

/// `cpu` or `cuda:N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceName {
    /// The host's processor.
    Cpu,
    /// The card with this ordinal.
    Cuda(usize),
}

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.strip_prefix("cuda:").map(str::parse) {
            Some(Ok(ordinal)) => Ok(DeviceName::Cuda(ordinal)),
            None if name == "cpu" => Ok(DeviceName::Cpu),
            _ => Err(format!("{name:?} is not a device: write cpu, or cuda:N as in cuda:0")),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            DeviceName::Cpu => f.write_str("cpu"),
            DeviceName::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cpu_and_a_numbered_card_are_devices() {
        for (name, device) in [("cpu", DeviceName::Cpu), ("cuda:12", DeviceName::Cuda(12))] {
            assert_eq!((name.parse(), &*device.to_string()), (Ok(device), name));
        }
        for name in ["", "gpu", "cpu:0", "cuda", "cuda:", "cuda:-1", "cuda:0x"] {
            assert!(name.parse::<DeviceName>().unwrap_err().starts_with(&format!("{name:?} is")));
        }
    }
}
