//! What a program says on standard error. A closed or full standard error never stops the run.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

/// Prints a line to standard error, as `eprintln!` does, but never panics.
#[macro_export]
macro_rules! note {
    ($($message:tt)+) => {
        $crate::progress::line(format_args!($($message)+))
    };
}

/// Prints a line that stays on the screen.
pub fn line(message: impl Display) {
    _ = writeln!(io::stderr(), "{message}");
}

/// Prints one line of a series. On a terminal, the next line replaces it unless it is the last.
pub fn update(message: impl Display, is_last: bool) {
    let end = if io::stderr().is_terminal() && !is_last { '\r' } else { '\n' };
    _ = write!(io::stderr(), "{message}{end}");
}

/// Returns a program's exit status, after printing its error and the causes if it failed.
pub fn finish(outcome: Result<(), impl Display>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    line(format_args!("error: {error:#}"));
    ExitCode::FAILURE
}
