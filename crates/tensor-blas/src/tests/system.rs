//! Loading and selecting a system BLAS. `cargo xtask test --cblas` installs one and runs these.

use tensor_core::{Cpu, Device, ErrorKind, Tensor};

use crate::{PackedWeights, SystemBlas, matmul};

fn blas() -> SystemBlas {
    let path = std::env::var_os("TENSOR_TEST_CBLAS").expect("TENSOR_TEST_CBLAS names a library");
    // SAFETY: whoever runs the test vouches for the library.
    unsafe { SystemBlas::load(path) }.unwrap()
}

#[test]
#[ignore = "needs a BLAS library"]
fn only_the_device_that_selects_the_library_calls_it() {
    thread_local!(static CALLS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    #[rustfmt::skip]
    unsafe extern "C" fn counted(
        order: i32, for_a: i32, for_b: i32, m: i32, n: i32, k: i32, alpha: f32, a: *const f32,
        lda: i32, b: *const f32, ldb: i32, beta: f32, c: *mut f32, ldc: i32,
    ) {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: these are the arguments that the crate meant for the library's `cblas_sgemm`.
        unsafe { (blas().single)(order, for_a, for_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc) }
    }
    let mut counting = blas();
    counting.single = counted;
    let selected = counting.device(Cpu::builder()).unwrap();
    let a = Tensor::from_fn(&Device::cpu(), [16, 16], |i| (i[0] * i[1] % 5) as f32).unwrap();
    let ours = matmul(&a, &a).unwrap();
    assert_eq!(CALLS.get(), 0);
    let there = a.view().on(&selected).unwrap();
    assert_eq!(matmul(there, &a).unwrap(), ours);
    assert_eq!(CALLS.get(), 1);
    // Weights that were packed for the library serve our kernels too.
    assert_eq!(matmul(&a, &PackedWeights::new(there).unwrap()).unwrap(), ours);
    assert_eq!(CALLS.get(), 1);
}

#[test]
fn a_library_that_is_missing_is_named() {
    // SAFETY: there is no such file.
    let error = unsafe { SystemBlas::load("./no-such-blas") }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Backend);
    assert!(error.to_string().starts_with("cblas: cannot load ./no-such-blas: "), "{error}");
}

/// A library that has the three functions, of which only the dot product does anything. `more` are
/// further arguments for the compiler.
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
fn library_with(integer: &str, folder: &std::path::Path, more: &[&str]) -> std::path::PathBuf {
    let (source, library) = (folder.join("blas.c"), folder.join(format!("lib{integer}.so")));
    let code = format!(
        "void cblas_sgemm(void) {{}}
        void cblas_dgemm(void) {{}}
        float cblas_sdot({integer} n, const float *x, {integer} dx, const float *y, {integer} dy) {{
            float sum = 0;
            for ({integer} i = 0; i < n; i++) sum += x[i * dx] * y[i * dy];
            return sum;
        }}"
    );
    std::fs::write(&source, code).unwrap();
    let mut cc = std::process::Command::new("cc");
    cc.args(["-shared", "-fPIC", "-O2", "-o"]).args([&library, &source]).args(more);
    assert!(cc.status().unwrap().success());
    library
}

#[test]
#[ignore = "needs a C compiler"]
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
fn a_library_with_64_bit_integers_is_refused_and_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let [wide, narrow] = ["long", "int"].map(|integer| library_with(integer, folder.path(), &[]));
    // SAFETY: loading calls only their dot products.
    let (alone, both) =
        unsafe { (SystemBlas::first_of(&[&wide]), SystemBlas::first_of(&[&wide, &narrow])) };
    let error = alone.unwrap_err().to_string();
    assert!(error.contains("liblong.so has 64-bit integers"), "{error}");
    assert!(format!("{:?}", both.unwrap()).contains("libint.so"));
}

#[test]
#[ignore = "needs a C compiler with OpenMP"]
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
fn a_library_on_openmp_has_its_threads_on_both_sides_of_a_fork() {
    const CODE: &str = "
        #include <sys/wait.h>
        #include <unistd.h>
        int threads(void) {
            int count = 0;
            #pragma omp parallel num_threads(3) reduction(+ : count)
            count++;
            return count;
        }
        int threads_in_child(void) {
            int status, child = fork();
            if (child == 0) { alarm(60); _exit(threads()); }
            return waitpid(child, &status, 0) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
        }";
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("threads.c");
    std::fs::write(&source, CODE).unwrap();
    let path = library_with("int", folder.path(), &["-fopenmp", source.to_str().unwrap()]);
    // SAFETY: the library is the code above, whose two functions have this signature.
    let counts = unsafe {
        SystemBlas::load(&path).unwrap();
        let library = libloading::Library::new(&path).unwrap();
        let call = |name| library.get::<extern "C" fn() -> i32>(name).unwrap()();
        ["threads", "threads_in_child", "threads"].map(call)
    };
    assert_eq!(counts, [3; 3]);
}
