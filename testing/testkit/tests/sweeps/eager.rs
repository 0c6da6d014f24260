//! Products and shared tensors.

use tensor_blas::{Activation, Matmul, PackedWeights, matmul, matmul_into};
use tensor_core::{Device, Scratch, SharedTensor};
use tensor_testkit::{Failures, Sweep};

use crate::{bits, expect, wave};

/// The left operand must be copied, whichever way round the product is taken, and is large enough for that
/// to need scratch on every instruction set. The packed weights move on to the second device.
fn products(sweep: &Sweep, device: &Device) -> Failures {
    sweep.run(|trial| {
        let shapes: [&[usize]; 3] = [&[100, 100], &[100, 90], &[90]];
        let [a, b, bias] = shapes.map(|shape| trial.stage("operands", |_| wave(device, shape)));
        let plain = trial.stage("plain", |_| matmul(a.t(), &b));
        let mut into = trial.stage("operands", |_| wave(device, &[90, 100]));
        trial.stage("into", |_| matmul_into(a.t(), &b, into.view_mut().t()));

        let fused = || Matmul::new(a.t(), &b).bias(&bias).activation(Activation::Relu);
        let plan = trial.stage("plan", |_| fused().plan());
        let mut scratch = trial.stage("scratch", |_| Scratch::new(device, plan.scratch_bytes()));
        let planned = trial
            .stage("planned", |_| plan.bind(a.t(), &b).bias(&bias).scratch(&mut scratch).run());

        let weights = trial.stage("pack", |_| PackedWeights::new(&b));
        let packed = trial.stage("packed", |_| matmul(a.t(), &weights));
        let weights = trial.stage("move", |_| weights.to_device(&sweep.second));
        let a = trial.stage("move", |_| a.to_device(&sweep.second));
        let moved = trial.stage("packed", |_| matmul(a.t(), &weights));

        let results = [plain.view(), into.t(), planned.view(), packed.view(), moved.view()];
        Ok(results.map(|result| trial.stage("read", |_| bits(result))))
    })
}

#[test]
fn a_matmul_on_a_device() {
    let sweep = Sweep::alone();
    let stages = [
        ("first Allocation", "plain into scratch planned pack packed move"),
        ("first Kernel", "plain into planned pack packed move"),
        ("first Upload", "operands"),
        ("first Download", "move read"),
        ("second Allocation", "move packed"),
        ("second Upload", "move"),
        ("cpu Allocation", "move"),
    ];
    expect(&products(&sweep, &sweep.first), &stages);
}

#[test]
fn a_matmul_on_the_host() {
    let sweep = Sweep::alone();
    let stages = [("cpu Allocation", "plain into scratch planned pack packed move")];
    expect(&products(&sweep, &sweep.cpu), &stages);
}

#[test]
fn a_shared_tensor() {
    let sweep = Sweep::alone();
    let [first, second, cpu]: [&Device; 3] = [&sweep.first, &sweep.second, &sweep.cpu];
    let failures = sweep.run(|trial| {
        let mut shared = SharedTensor::from(trial.stage("make", |_| wave(first, &[3, 3])));
        let mut seen = Vec::new();
        // Each device gets a new copy, and later refreshes a stale one, from each kind of source.
        for (writer, reader) in [(first, cpu), (second, first), (cpu, second), (first, second)] {
            trial.stage("read_write", |_| shared.read_write(writer).map(drop));
            let x = trial.stage("make", |_| shared.read(writer)?.t().to_tensor());
            trial.stage("write", |_| matmul_into(&x, &x, shared.write_only(writer)?));
            let current = shared.current_devices();
            let view = trial.stage("read", |failed| {
                assert!(failed.is_none() || shared.current_devices() == current);
                shared.read(reader)
            });
            seen.push(trial.stage("look", |_| bits(view)));
        }
        let mut clone = trial.stage("clone", |_| shared.try_clone());
        let taken = trial.stage("take", |_| clone.take(cpu));
        for device in [first, cpu] {
            shared.drop_copy(device)?;
            trial.stage("write_only", |_| shared.write_only(device).map(drop));
        }
        trial.stage("write", |_| taken.t().transfer_into(shared.write_only(first)?));
        seen.push(bits(trial.stage("read", |_| shared.read(cpu)))?);
        Ok(seen)
    });
    let stages = [
        ("first Allocation", "write_only clone"),
        ("first Upload", "read read_write write"),
        ("first Download", "read read_write take"),
        ("first Kernel", "write clone"),
        ("second Allocation", "read_write clone"),
        ("second Upload", "read read_write"),
        ("second Download", "read"),
        ("cpu Allocation", "read write_only write take"),
    ];
    expect(&failures, &stages);
}
