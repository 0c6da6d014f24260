//! Running a case in a process of its own, with other libraries or settings.

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

use libtest_mimic::{Completion, Failed};
use tensor_cuda::cudarc::get_lib_name_candidates;

use crate::Target;

/// The libraries that the simulator stands in for.
const STEMS: [&str; 3] = ["cuda", "nvrtc", "cublasLt"];
/// The exit code of a child that cannot run its case.
const SKIPPED: u8 = 77;

/// How a child differs from this process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Process {
    variable: Option<[&'static str; 2]>,
    missing: Option<&'static str>,
    /// Another stem under which the simulator stands in for the missing library.
    renamed: Option<&'static str>,
}

impl Process {
    /// The same, but with counters and compiled kernels that no other case has touched.
    pub const SAME: Process = Process { variable: None, missing: None, renamed: None };

    pub fn with(variable: &'static str, value: &'static str) -> Process {
        Process { variable: Some([variable, value]), ..Process::SAME }
    }

    /// With all the simulator's libraries but one.
    pub fn without(stem: &'static str) -> Process {
        Process { missing: Some(stem), ..Process::SAME }
    }

    /// With one of the simulator's libraries under another name.
    pub fn renaming(stem: &'static str, to: &'static str) -> Process {
        Process { renamed: Some(to), ..Process::without(stem) }
    }

    pub fn run(self, target: Target, case: &str) -> Result<Completion, Failed> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["--device", &target.to_string(), "--child", case]);
        command.envs(self.variable.map(<(_, _)>::from));
        let folder = self.missing.map(|_| tempfile::tempdir()).transpose()?;
        if let Some(folder) = &folder {
            self.link_libraries(folder.path())?;
            command.env("LD_LIBRARY_PATH", folder.path());
        }
        let output = command.output()?;
        match output.status.code().and_then(|code| u8::try_from(code).ok()) {
            Some(0) => Ok(Completion::Completed),
            Some(SKIPPED) => Ok(Completion::ignored_with("the machine has the real library")),
            _ => {
                let text = String::from_utf8_lossy(&output.stderr);
                Err(format!("the child ended with {}:\n{text}", output.status).into())
            }
        }
    }

    fn link_libraries(self, folder: &Path) -> Result<(), Failed> {
        let path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let simulator = env::split_paths(&path)
            .find_map(|place| place.join("libcuda.so").canonicalize().ok())
            .ok_or("the simulator is not on LD_LIBRARY_PATH as libcuda.so")?;
        for stem in STEMS.into_iter().filter(|&stem| Some(stem) != self.missing).chain(self.renamed)
        {
            let link = folder.join(format!("lib{stem}.so"));
            #[cfg(unix)]
            std::os::unix::fs::symlink(&simulator, link)?;
            #[cfg(not(unix))]
            std::fs::copy(&simulator, link)?;
        }
        Ok(())
    }

    /// For the child: the code to exit with, if the library that should be missing is installed.
    pub fn excuse(self) -> Option<ExitCode> {
        self.missing.filter(|stem| is_installed(stem)).map(|_| ExitCode::from(SKIPPED))
    }
}

fn is_installed(stem: &str) -> bool {
    // SAFETY: it is one of NVIDIA's libraries, which the case would otherwise load.
    let loads = |name: &String| unsafe { libloading::Library::new(name) }.is_ok();
    get_lib_name_candidates(stem).iter().any(loads)
}
