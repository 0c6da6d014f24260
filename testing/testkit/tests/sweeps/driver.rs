//! The sweep itself catches what it is there to catch.

use std::cell::RefCell;

use tensor_testkit::Sweep;

use crate::{bits, wave};

#[test]
#[should_panic(expected = "first Upload 0..1: what is held at the end")]
fn memory_that_outlasts_a_failure_is_caught() {
    let (sweep, leaked) = (Sweep::alone(), RefCell::new(Vec::new()));
    sweep.run(|trial| {
        trial.stage("make", |failed| {
            if failed.is_some_and(|error| error.to_string().ends_with("Upload")) {
                leaked.borrow_mut().push(wave(&sweep.cpu, &[1])?);
            }
            wave(&sweep.first, &[1]).map(drop)
        });
        Ok(())
    });
}

#[test]
#[cfg(target_os = "linux")]
#[should_panic(expected = "what is held at the end")]
fn a_file_with_no_name_that_stays_open_is_caught() {
    let (sweep, file) = (Sweep::alone(), RefCell::new(None));
    sweep.run(|_| Ok(file.replace(tempfile::tempfile_in(sweep.folder()).ok()).is_some()));
}

#[test]
#[should_panic(expected = "first Download 0..18446744073709551615: no error")]
fn a_failure_that_is_swallowed_is_caught() {
    let sweep = Sweep::alone();
    sweep.run(|trial| {
        _ = bits(trial.stage("make", |_| wave(&sweep.first, &[1])));
        Ok(())
    });
}

#[test]
#[should_panic(expected = "cpu Allocation 0..1: [2], not [1]")]
fn a_retry_with_another_result_is_caught() {
    let sweep = Sweep::alone();
    sweep.run(|trial| {
        let make = |retries: bool| wave(&sweep.cpu, &[1 + usize::from(retries)]);
        Ok(trial.stage("make", |failed| make(failed.is_some())).shape().to_vec())
    });
}
