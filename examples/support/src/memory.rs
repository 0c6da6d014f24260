//! Memory figures from Linux's `/proc`, in bytes.

use std::{fs, io};

/// The most that this process has had resident. `getrusage` would also count what the parent held before
/// it started us. Fails as [`field`] does.
pub fn peak_rss() -> io::Result<usize> {
    field("/proc/self/status", "VmHWM:")
}

/// The figure in a line such as `VmRSS: 12 kB`. Fails, naming the path, if there is no such file or line.
pub fn field(path: &str, name: &str) -> io::Result<usize> {
    let text = fs::read_to_string(path)
        .map_err(|error| io::Error::new(error.kind(), format!("Linux's {path}: {error}")))?;
    let kib = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    let kib = kib.and_then(|kib| kib.parse::<usize>().ok());
    Ok(kib.ok_or_else(|| io::Error::other(format!("{path} has no {name}")))? << 10)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_peak_stays_after_memory_is_freed_and_a_missing_line_is_an_error() {
        drop(std::hint::black_box(vec![1u8; 64 << 20]));
        assert!((60 << 20..128 << 20).contains(&peak_rss().unwrap()));
        let error = field("/proc/self/status", "Nothing:").unwrap_err();
        assert_eq!(error.to_string(), "/proc/self/status has no Nothing:");
    }
}
