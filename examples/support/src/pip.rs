//! Running pip so that it does the same in any folder and any shell.

use std::process::Command;

/// `python -m pip` imports from the current folder and from `PYTHONPATH`, so any `pip.py` there would
/// run. Isolated mode leaves both out, and also the user's own packages, where pip itself may be.
const LAUNCH: &str = "import runpy, site, sys; sys.path.append(site.getusersitepackages()); \
    runpy.run_module('pip', run_name='__main__', alter_sys=True)";

/// Settings for the user's own installations, each with the value that turns it off. A variable
/// outranks pip's configuration files. A list needs a blank, since pip skips an empty variable.
const TURNED_OFF: [(&str, &str); 9] = [
    ("PIP_REQUIRE_VIRTUALENV", "0"),
    ("PIP_REQUIRE_VENV", "0"),
    ("PIP_USER", "0"),
    ("PIP_DRY_RUN", "0"),
    ("PIP_NO_DEPS", "0"),
    ("PIP_ONLY_DEPS", "0"),
    ("PIP_REQUIREMENT", " "),
    ("PIP_CONSTRAINT", " "),
    ("PIP_EDITABLE", " "),
];

/// Settings that name other packages, another place or another Python, and that no value turns off.
const REMOVED: [&str; 10] = [
    "PIP_GROUP",
    "PIP_REQUIREMENTS_FROM_SCRIPT",
    "PIP_TARGET",
    "PIP_PREFIX",
    "PIP_ROOT",
    "PIP_PYTHON",
    "PIP_PYTHON_VERSION",
    "PIP_IMPLEMENTATION",
    "PIP_PLATFORM",
    "PIP_ABI",
];

/// The name of a Python on `PATH` that has pip.
pub fn python() -> Option<&'static str> {
    let has_pip = |python: &&str| {
        command(python).arg("--version").output().is_ok_and(|output| output.status.success())
    };
    ["python3", "python"].into_iter().find(has_pip)
}

/// The pip of `python`. It keeps the user's way to the index: mirrors, proxies and certificates.
pub fn command(python: &str) -> Command {
    let mut pip = Command::new(python);
    pip.args(["-I", "-c", LAUNCH]).envs(TURNED_OFF);
    for name in REMOVED {
        pip.env_remove(name);
    }
    pip
}
