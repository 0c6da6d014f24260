//! The settings that come from the environment.

use std::sync::LazyLock;

pub struct Settings {
    pub devices: usize,
    pub memory: usize,
    pub version: i32,
    pub arch: i32,
    pub pools: bool,
    pub no_algorithm: bool,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    devices: number("CUDA_SIM_DEVICES", 2),
    memory: number("CUDA_SIM_MEMORY", 1 << 30),
    version: number("CUDA_SIM_DRIVER_VERSION", 13000),
    arch: number("CUDA_SIM_ARCH", 80),
    pools: number("CUDA_SIM_POOLS", 1) != 0,
    no_algorithm: number("CUDA_SIM_NO_ALGORITHM", 0) != 0,
});

impl Settings {
    pub fn major_and_minor(&self) -> (i32, i32) {
        (self.version / 1000, self.version % 1000 / 10)
    }
}

fn number<T: std::str::FromStr>(name: &str, default: T) -> T {
    let Ok(text) = std::env::var(name) else { return default };
    text.parse().unwrap_or_else(|_| {
        // Going on with the default would let a test pass without testing what it names.
        eprintln!("cuda-sim: {name} must be a whole number, not {text:?}");
        std::process::exit(2)
    })
}
