//! Random graphs against eager execution.

use tensor_core::{Device, Result};
use tensor_fixtures::random_graph::Model;
use tensor_graph::{Compiler, Offload, Pass};
use tensor_testkit::TestDevice;

use crate::cpu;

/// `GRAPH_SEEDS=START..END` tries others.
fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let end = usual.start + tensor_testkit::cases(usual.clone().count()) as u64;
    std::env::var("GRAPH_SEEDS").map_or(usual.start..end, |text| {
        let (start, end) = text.split_once("..").expect("GRAPH_SEEDS is START..END");
        start.parse().unwrap()..end.parse().unwrap()
    })
}

fn agree(model: &Model, passes: &[Pass], device: &Device) -> Result<()> {
    model.check(Compiler::new().passes(passes).compile(&model.module, device)?.context()?, 6)
}

#[test]
fn agree_with_all_passes() -> Result<()> {
    let (host, test) = (cpu(1), TestDevice::new());
    for seed in seeds(0..240) {
        let (home, device) = [(&host, &host), (&host, &*test), (&*test, &*test)][seed as usize % 3];
        agree(&Model::random(seed, home, false)?, Pass::ALL, device)?;
    }
    Ok(())
}

#[test]
fn agree_with_no_pass_each_alone_and_all_but_each() -> Result<()> {
    let (host, test) = (cpu(1), TestDevice::new());
    for seed in seeds(1000..1024) {
        let (model, device) =
            (Model::random(seed, &host, false)?, [&host, &*test][seed as usize % 2]);
        agree(&model, &[], device)?;
        for &pass in Pass::ALL {
            agree(&model, &[pass], device)?;
            agree(
                &model,
                &Vec::from_iter(Pass::ALL.iter().copied().filter(|&x| x != pass)),
                device,
            )?;
        }
    }
    Ok(())
}

#[test]
fn large_ones_agree_on_three_threads() -> Result<()> {
    let device = cpu(3);
    seeds(2000..2012)
        .try_for_each(|seed| agree(&Model::random(seed, &device, true)?, Pass::ALL, &device))
}

#[test]
fn agree_within_a_budget() -> Result<()> {
    let (host, test, folder) = (cpu(1), TestDevice::new(), tempfile::tempdir().unwrap());
    let (seeds, mut offloaded) = (seeds(3000..3048), 0);
    for seed in seeds.clone() {
        let (device, to) = match seed % 2 {
            0 => (&*test, Offload::Device(host.clone())),
            _ => (&host, Offload::Folder(folder.path().into())),
        };
        let model = Model::random(seed, &host, false)?;
        let program = model
            .squeeze(Compiler::new().passes(if seed % 5 == 0 { &[] } else { Pass::ALL }), device)?;
        offloaded += usize::from(program.memory_plan().bytes_in() > 0);
        model.check(program.context_with_offload(to)?, 6)?;
    }
    assert!(2 * offloaded > seeds.count(), "only {offloaded} programs offloaded");
    Ok(())
}

#[test]
fn agree_after_moving_there_and_back() -> Result<()> {
    let (host, test) = (cpu(1), TestDevice::new());
    for seed in seeds(4000..4024) {
        let (module, twins) = Model::random(seed, &host, false)?.split();
        let there = module.into_program(&host)?.to_device(&test)?;
        assert!(there.constant_bytes() <= test.stats().live_bytes);
        twins.check(there.context()?, 4)?;
        twins.check(there.to_device(&host)?.context()?, 4)?;
    }
    Ok(())
}

#[test]
fn the_generator_reaches_every_op_and_every_optimisation() -> Result<()> {
    let (host, mut before, mut after) = (cpu(1), String::new(), String::new());
    for seed in 0..240 {
        let model = Model::random(seed, &host, false)?;
        before += &model.module.to_string();
        after += &model.module.compile(&host)?.to_string();
    }
    let ops = "neg abs sign relu floor ceil round sqrt rsqrt exp log sin cos tanh erf sigmoid gelu \
        gelu_tanh silu not add sub mul div pow minimum maximum eq ne lt le gt ge and or if_else cast \
        positions copy reshape permute broadcast_to slice write_slice concat matmul sum product mean \
        max min argmax argmin softmax log_softmax layer_norm rms_norm gather scatter_add rotary attention";
    for op in ops.split(' ') {
        assert!(before.contains(&format!("= {op}(")), "no {op}");
    }
    for sign in
        ["(packed", "(over %", ".1: ", "= copy(", "= gelu(matmul(", ") * 0.", "; t20 = ", "a*b"]
    {
        assert!(after.contains(sign), "no {sign}");
    }
    Ok(())
}
