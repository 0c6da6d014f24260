//! Compiles CUDA source with g++ into a shared library, which is kept on disk.

use super::scan;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Error, Result};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::process::Command;

const PRELUDE: &str = concat!(
    "#line 1 \"runtime.h\"\n",
    include_str!("runtime.h"),
    "#line 1 \"builtins.h\"\n",
    include_str!("builtins.h")
);

const FLAGS: &str = "-std=c++17 -O1 -w -pipe -nostdinc -Iinclude -D__CUDACC__ -D__CUDACC_RTC__ \
    -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti -fno-threadsafe-statics \
    -fno-stack-protector -fno-strict-aliasing -fno-delete-null-pointer-checks \
    -ffp-contract=off -fno-math-errno \
    -fsanitize=kernel-address,alignment,bounds-strict,integer-divide-by-zero,return,unreachable \
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0";

const LINK: &str = "-shared -nodefaultlibs -Wl,-z,defs -o module.so -lm -lc -lgcc";

#[derive(Hash)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// Each header's name and text.
    pub headers: Vec<(String, String)>,
}

fn cache() -> Result<PathBuf> {
    if let Some(folder) = std::env::var_os("CUDA_SIM_CACHE") {
        return fs::create_dir_all(&folder).and_then(|()| fs::canonicalize(&folder)).map_err(
            |error| Error::other(format!("CUDA_SIM_CACHE is {}: {error}", folder.display())),
        );
    }
    // SAFETY: it has no preconditions.
    let user = unsafe { libc::geteuid() };
    let folder = std::env::temp_dir().join(format!("cuda-sim-{user}"));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    // Its libraries get loaded, so no one else may have put them there.
    if fs::symlink_metadata(&folder)?.uid() != user {
        return Err(Error::other(format!("{} belongs to another user", folder.display())));
    }
    Ok(folder)
}

fn run(folder: &Path, flags: &[&str], more: &str) -> Result<String> {
    let mut command = Command::new("g++");
    command.current_dir(folder).args(flags).arg("module.cpp").args(more.split(' '));
    let output =
        command.output().map_err(|error| Error::other(format!("cannot run g++: {error}")))?;
    if !output.status.success() {
        return Err(Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Gives the library's path, or the log as an error.
pub fn compile(source: &Source, options: &[String]) -> Result<PathBuf> {
    let mut flags: Vec<_> = FLAGS.split(' ').chain(options.iter().map(String::as_str)).collect();
    #[cfg(target_arch = "x86_64")]
    flags.extend(
        is_x86_feature_detected!("fma").then_some(["-mfma", "-mf16c"]).into_iter().flatten(),
    );
    #[cfg(not(target_arch = "x86_64"))]
    flags.push("-fsigned-char");

    let mut hasher = DefaultHasher::new();
    (PRELUDE, include_str!("scan.rs"), LINK, &flags, source).hash(&mut hasher);
    let cache = cache()?;
    let library = cache.join(format!("{:016x}.so", hasher.finish()));
    if library.exists() {
        return Ok(library);
    }

    let scratch = tempfile::tempdir_in(&cache)?;
    let folder = scratch.path();
    for (name, text) in &source.headers {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::other(format!("the header name {name:?} is not a plain path")));
        }
        let path = folder.join("include").join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)?;
    }
    let mut text = format!("{PRELUDE}#line 1 {:?}\n{}\n", source.name, source.text);
    fs::write(folder.join("module.cpp"), &text)?;
    for (name, bounds) in scan::kernels(&run(folder, &flags, "-E -P -D__SIM_SCAN")?) {
        text += &format!("__SIM_KERNEL({name}, {bounds})\n");
    }
    fs::write(folder.join("module.cpp"), &text)?;
    run(folder, &flags, LINK)?;
    // A rename is atomic, so another process sees the whole library or none.
    fs::rename(folder.join("module.so"), &library)?;
    Ok(library)
}
