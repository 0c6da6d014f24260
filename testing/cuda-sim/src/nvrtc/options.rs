//! NVRTC's options.

use super::INVALID_OPTION;
use crate::settings::SETTINGS;
use crate::status::{Outcome, refuse, require};

pub struct Options {
    pub arch: i32,
    /// Whether the target is real (`sm_XX`), so that there is a cubin.
    pub cubin: bool,
    /// What g++ must be told.
    pub flags: Vec<String>,
}

pub fn supported_archs() -> &'static [i32] {
    match SETTINGS.version {
        ..13000 => &[50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
        _ => &[75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121],
    }
}

impl Options {
    pub fn parse(options: &[String]) -> Outcome<Self> {
        let mut parsed = Self { arch: supported_archs()[0], cubin: false, flags: Vec::new() };
        for option in options {
            if option.starts_with("-D") || option.starts_with("-U") {
                parsed.flags.push(option.clone());
                continue;
            }
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            match (name.trim_start_matches('-'), value) {
                ("gpu-architecture" | "arch", _) => {
                    let (kind, arch) = value.split_once('_').unwrap_or_default();
                    (parsed.cubin, parsed.arch) = (kind == "sm", arch.parse().unwrap_or(0));
                    let known = matches!(kind, "sm" | "compute");
                    let known = known && supported_archs().contains(&parsed.arch);
                    require!(
                        known,
                        INVALID_OPTION,
                        "invalid value for --gpu-architecture: {value}"
                    );
                }
                ("define-macro", _) => parsed.flags.push(format!("-D{value}")),
                ("std", "c++11" | "c++14" | "c++17") => {}
                ("std", "c++20") => parsed.flags.push("-std=c++20".into()),
                // These permit what the simulator does not do, or do not change a kernel's result.
                ("fmad" | "ftz" | "prec-div" | "prec-sqrt", "true" | "false")
                | ("maxrregcount" | "ptxas-options" | "diag-suppress", _)
                | ("use_fast_math" | "generate-line-info" | "lineinfo" | "restrict", "")
                | ("device-as-default-execution-space" | "default-device", "")
                | ("disable-warnings" | "w" | "device-int128" | "minimal", "") => {}
                _ => refuse!(INVALID_OPTION, "the option {option} is unknown or not simulated"),
            }
        }
        parsed.flags.push(format!("-D__CUDA_ARCH__={}0", parsed.arch));
        Ok(parsed)
    }
}
