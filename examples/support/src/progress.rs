//! What a program says on standard error. A closed or full standard error never stops the run.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_SILENT: AtomicBool = AtomicBool::new(false);

/// Prints a line to standard error, as `eprintln!` does, but never panics.
#[macro_export]
macro_rules! note {
    ($($message:tt)+) => {
        $crate::progress::line(format_args!($($message)+))
    };
}

/// Has this process print none of it from now on, because another speaks for the job.
pub fn silence() {
    IS_SILENT.store(true, Relaxed);
}

/// Prints a line that stays on the screen.
pub fn line(message: impl Display) {
    update(message, true);
}

/// Prints one line of a series. On a terminal, the next line replaces it unless it is the last.
pub fn update(message: impl Display, is_last: bool) {
    let end = if io::stderr().is_terminal() && !is_last { '\r' } else { '\n' };
    if !IS_SILENT.load(Relaxed) {
        _ = write!(io::stderr(), "{message}{end}");
    }
}

/// Returns a program's exit status, after printing its error and the causes if it failed.
pub fn finish(outcome: Result<(), impl Display>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    line(format_args!("error: {error:#}"));
    ExitCode::FAILURE
}
