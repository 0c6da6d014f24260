//! Many sequences together, chatting, and what a step allocates.

use anyhow::Result;
use generate::checkpoint::Checkpoint;
use generate::model::{Capacity, Model, Runner};
use generate::sampler::Sampling;
use generate::server::{Event, Server};
use tensor_core::Cpu;
use tensor_rand::Generator;
use tensor_testkit::CountingHeap;

use crate::logits::QUANTISED;
use crate::tiny::{self, WORDS};
use crate::{printed, run_on, stderr};

fn runner(
    model: &tiny::Model,
    threads: usize,
    [slots, context, tokens]: [usize; 3],
) -> Result<Runner> {
    let file = tempfile::NamedTempFile::new()?;
    model.file.save(&file);
    let (checkpoint, capacity) =
        (Checkpoint::open(file.path())?, Capacity { slots, context, tokens, logits: tokens });
    Model::load(
        checkpoint.config,
        &checkpoint.weights,
        capacity,
        &Cpu::builder().threads(threads).build()?,
    )?
    .runner()
}

#[test]
fn logits_have_the_same_bits_in_any_batch_on_any_threads_however_the_prompt_is_cut() -> Result<()> {
    const LENGTH: usize = 140;
    let model = tiny::Model::new("qwen3", &QUANTISED);
    // The sequence is in the last slot. Each of its steps also has a token for every other slot.
    let logits = |threads, slots: usize, context, cuts: &[usize]| {
        let (mut runner, mut all) =
            (runner(&model, threads, [slots, context, LENGTH + slots])?, Vec::new());
        let (mut first, mut cuts) = (0, cuts.iter().cycle().enumerate());
        while let (true, Some((step, count))) = (first < LENGTH, cuts.next()) {
            (0..slots - 1).for_each(|slot| runner.push((slot + step) as u32, slot, step, false));
            for position in first..LENGTH.min(first + count) {
                runner.push((position * 97 % WORDS) as u32, slots - 1, position, true);
            }
            all.extend(runner.step()?.iter().map(|logit| logit.to_bits()));
            first += count;
        }
        anyhow::Ok(all)
    };
    let whole = logits(1, 1, LENGTH, &[LENGTH])?;
    assert_eq!(whole.len(), LENGTH * WORDS);
    for (threads, slots, context, cuts) in
        [(2, 1, 300, &[125, 1, 1, 1, 1, 1, 10][..]), (3, 4, LENGTH, &[1, 7, 33, 2])]
    {
        assert!(
            logits(threads, slots, context, cuts)? == whole,
            "{threads} threads, {slots} slots, {cuts:?}"
        );
    }
    Ok(())
}

#[test]
fn a_request_takes_a_slot_as_soon_as_one_ends_and_no_step_allocates() -> Result<()> {
    let sampling = Sampling { temperature: 1.0, top_k: 20, top_p: 0.9 };
    let mut server =
        Server::new(runner(&tiny::Model::new("llama", &["Q4_0"]), 2, [2, 40, 8])?, sampling);
    let (requests, mut ends) =
        ([(&[1; 20][..], 9), (&[2], 2), (&[3], 3), (&[4; 39], 50)], Vec::with_capacity(4));
    let (outcome, heap) = CountingHeap::measure(|| {
        let (mut admitted, mut counts) = (0, [0; 4]);
        for step in 0.. {
            while let Some(&(prompt, most)) = requests.get(admitted)
                && server.admit(admitted, prompt, most, Generator::new(0))?
            {
                admitted += 1;
            }
            if server.running() == 0 {
                break;
            }
            server.step(
                |_| false,
                |id, event| match event {
                    Event::Token(_) => counts[id] += 1,
                    _ => ends.push((id, step, counts[id])),
                },
            )?;
        }
        anyhow::Ok(())
    });
    outcome?;
    // A prompt gets 7 tokens a step beside another request. The last request ends with the context.
    assert_eq!(ends, [(1, 1, 2), (2, 4, 3), (0, 10, 9), (3, 11, 2)]);
    assert_eq!(heap.allocations, 0);
    Ok(())
}

#[test]
fn a_prompt_gets_the_same_answer_alone_or_with_others_and_another_for_another_seed() {
    let (model, prompts) =
        (tiny::Model::new("qwen2", &["Q8_0", "Q5_1"]), ["the end", "the", "12 apples", "é"]);
    let answer = |args: &[&str], prompts: &[&str]| {
        printed(&model.file, &[&["--tokens=20"], args, prompts].concat(), "")
    };
    let alone = prompts.map(|prompt| answer(&["--threads=1"], &[prompt]));
    assert!(alone[0] != alone[1] && alone[0] != answer(&["--seed=1"], &prompts[..1]));
    for parallel in ["--parallel=1", "--parallel=3"] {
        assert_eq!(answer(&[parallel], &prompts), alone.join("---\n"));
    }
}

#[test]
fn a_chat_gives_the_model_every_turn_and_forgets_the_oldest_when_it_must() {
    let (model, greedy) = (tiny::Model::new("llama", &["Q8_0"]), ["--temperature=0", "--tokens=4"]);
    let raw = |text: &str| printed(&model.file, &[&greedy[..], &["--raw", text]].concat(), "");
    let first = raw("<s>sbrief<s>uhello<s>a");
    let second = raw(&format!("<s>sbrief<s>uhello<s>a{}<s>umore<s>a", &first[..first.len() - 1]));
    let args = [&greedy[..], &["--system=brief"]].concat();
    assert_eq!(printed(&model.file, &args, "\u{feff}hello\r\n\nmore"), first.clone() + &second);

    let (output, _) = run_on(
        &model.file.to_bytes(),
        &[],
        &[&args[..], &["--context=24"]].concat(),
        "hello\nmore\n",
    );
    assert!(stderr(&output).contains("the oldest turn is forgotten"), "{}", stderr(&output));
    assert_eq!(String::from_utf8(output.stdout).unwrap(), first + &raw("<s>sbrief<s>umore<s>a"));

    let input = format!("hello\n{}\n", "b".repeat(30));
    let said = stderr(&run_on(&model.file.to_bytes(), &[], &["--context=24"], &input).0);
    assert!(said.contains("line 2 of standard input") && !said.contains("forgotten"), "{said}");
}
