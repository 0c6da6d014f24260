//! A step, a load or a save that fails, for its data or because the device does. The sweeps of
//! every failure are in `tensor-testkit`.

use tensor_core::{ErrorKind, Result, View};
use tensor_graph::Offload;
use tensor_testkit::{Call, TestDevice};

use crate::block::WORDS;
use crate::{SMALL, cpu, fails, full_training, saved, start};

const TORN: &str =
    "*: an earlier failure left the parameters partly changed: load a checkpoint first";

#[test]
fn a_label_or_a_token_out_of_range_changes_nothing() -> Result<()> {
    let (block, training) = full_training(SMALL)?;
    let mut clean = start(&block, &training, &cpu(1))?;
    block.train(&mut clean, 2)?;
    for program in [block.compile(&training, &cpu(1))?, block.squeeze(&training, &cpu(1))?] {
        let mut trainer =
            program.start_with_offload(block.store.clone(), Offload::Device(cpu(1)))?;
        block.train(&mut trainer, 1)?;
        let before = saved(&mut trainer)?;
        let labels = (block.labels, " \"cross_entropy's labels\"");
        for ((placeholder, name), word) in
            [(labels, WORDS as i32), (labels, -1), ((block.tokens, ""), 99)]
        {
            block.feed(&mut trainer)?;
            let mut words = [0; 15];
            words[7] = word;
            trainer.bind(placeholder, View::from_slice([3, 5], &words)?)?;
            let message = format!("run \"train\": node * (gather{name}): *{word}*11*");
            fails(trainer.step(), ErrorKind::OutOfBounds, &message);
            assert!(saved(&mut trainer)? == before);
        }
        block.train(&mut trainer, 1)?;
        assert!(saved(&mut trainer)? == saved(&mut clean)?);
    }
    Ok(())
}

#[test]
fn a_failed_save_keeps_the_old_file_and_a_failed_load_says_so() -> Result<()> {
    let ((block, training), device) = (full_training(SMALL)?, TestDevice::new());
    let (mut trainer, folder) = (start(&block, &training, &device)?, tempfile::tempdir().unwrap());
    let path = folder.path().join("a.ckpt");
    trainer.save(&path)?;
    let old = saved(&mut trainer)?;
    block.train(&mut trainer, 1)?;

    device.probe().fail_after(Call::Download, 5);
    fails(trainer.save(&path), ErrorKind::Backend, "*a.ckpt: tensor \"*");
    assert!(std::fs::read(&path).unwrap() == old);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);

    device.probe().fail_after(Call::Upload, 5);
    let message = "load: *a.ckpt*; some parameters may have changed already";
    fails(trainer.load(&path), ErrorKind::Backend, message);
    fails(trainer.step(), ErrorKind::Unwritten, TORN);
    trainer.load(&path)?;
    assert!(saved(&mut trainer)? == old);
    Ok(())
}
