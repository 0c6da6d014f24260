//! Answering prompts, and chatting. Text goes to standard output as it is drawn.

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use generate::chat::{Message, Template};
use generate::sampler::Sampling;
use generate::server::{Event, Server, check_prompt};
use generate::tokenizer::{Decoder, Tokenizer};
use support::note;
use tensor_rand::Generator;

use crate::job::Job;

/// The context of a chat, unless the user chooses one or the model's is shorter.
const CHAT_CONTEXT: usize = 4096;

/// The settings of a conversation.
pub struct Talk<'a> {
    pub job: &'a Job,
    /// With none, a prompt is continued as it is.
    pub template: Option<Template>,
    pub system: Option<&'a str>,
    pub sampling: Sampling,
    /// The most tokens of an answer.
    pub tokens: usize,
    pub seed: u64,
}

/// One answer on its way.
struct Answer<'a> {
    decoder: Decoder<'a>,
    text: String,
    /// How many bytes of the text have been printed.
    printed: usize,
    tokens: usize,
    end: Option<Event>,
}

impl Answer<'_> {
    fn add(&mut self, event: Event) {
        if let Event::Token(token) = event {
            self.text += self.decoder.push(token);
            self.tokens += 1;
        } else {
            self.text += self.decoder.finish();
            self.end = Some(event);
        }
    }

    /// Prints what is new, and says whether that is all.
    fn print(&mut self) -> Result<bool> {
        let (mut out, end) = (io::stdout().lock(), if self.end.is_some() { "\n" } else { "" });
        write!(out, "{}{end}", &self.text[self.printed..])
            .and_then(|()| out.flush())
            .context("standard output")?;
        self.printed = self.text.len();
        if self.end == Some(Event::Cut) {
            note!("the answer was cut at token {}: see --tokens and --context", self.tokens);
        }
        Ok(self.end.is_some())
    }
}

impl Talk<'_> {
    fn tokenizer(&self) -> &Tokenizer {
        &self.job.checkpoint.tokenizer
    }

    fn new_answer(&self) -> Answer<'_> {
        let tokenizer = self.tokenizer();
        let decoder = if self.template.is_some() {
            tokenizer.decoder_at_start()
        } else {
            tokenizer.decoder()
        };
        Answer { decoder, text: String::new(), printed: 0, tokens: 0, end: None }
    }

    /// The tokens of a conversation that ends with the user's turn.
    fn encode(&self, turns: &[Message]) -> Result<Vec<u32>> {
        let Some(template) = &self.template else {
            ensure!(
                self.system.is_none(),
                "--system needs a chat template, and the model has none"
            );
            return self.tokenizer().encode(&turns[turns.len() - 1].content, true);
        };
        let system = self.system.map(|text| Message::new("system", text));
        let text =
            template.render(&Vec::from_iter(system.into_iter().chain(turns.iter().cloned())))?;
        self.tokenizer().encode(&text, true)
    }

    pub fn print_tokens(&self, prompts: &[String]) -> Result<()> {
        for prompt in prompts {
            writeln!(io::stdout(), "{:?}", self.encode(&[Message::new("user", prompt)])?)
                .context("standard output")?;
        }
        Ok(())
    }

    /// Serves up to `parallel` prompts at a time. Answers are printed in their order, each as soon as it can be.
    pub fn answer(&self, prompts: &[String], parallel: usize) -> Result<()> {
        let encode = |prompt: &String| {
            let tokens = self.encode(&[Message::new("user", prompt)])?;
            check_prompt(&tokens, self.job.context()).map(|()| tokens)
        };
        let encoded = prompts
            .iter()
            .zip(1..)
            .map(|(text, n)| encode(text).with_context(|| format!("prompt {n}")));
        let prompts = encoded.collect::<Result<Vec<_>>>()?;
        // An answer's last token is never run.
        let needed = prompts.iter().map(Vec::len).max().unwrap_or(0) + self.tokens - 1;
        let runner =
            self.job.start(parallel.min(prompts.len()), needed.min(self.job.context()), false)?;
        let mut server = Server::new(runner, self.sampling);

        let mut answers = Vec::from_iter(prompts.iter().map(|_| self.new_answer()));
        let (mut admitted, mut printed, start) = (0, 0, Instant::now());
        while printed < prompts.len() {
            while admitted < prompts.len()
                && server.admit(
                    admitted,
                    &prompts[admitted],
                    self.tokens,
                    Generator::new(self.seed),
                )?
            {
                admitted += 1;
            }
            server.step(
                |token| self.tokenizer().ends_generation(token),
                |id, event| answers[id].add(event),
            )?;
            while printed < prompts.len() && answers[printed].print()? {
                printed += 1;
                if printed < prompts.len() {
                    writeln!(io::stdout(), "---").context("standard output")?;
                }
            }
        }
        let (read, written) = (
            prompts.iter().map(Vec::len).sum::<usize>(),
            answers.iter().map(|x| x.tokens).sum::<usize>(),
        );
        note!("read {read} tokens and wrote {written} in {:.2} s", start.elapsed().as_secs_f64());
        Ok(())
    }

    /// Takes each line of standard input as the user's next turn, until it ends.
    pub fn chat(&self) -> Result<()> {
        ensure!(
            self.template.is_some(),
            "the model has no chat template, so give it a prompt to continue"
        );
        let context = self.job.chosen_context.unwrap_or(self.job.context().min(CHAT_CONTEXT));
        let mut server = Server::new(self.job.start(1, context, false)?, self.sampling);
        let (mut turns, mut stream, is_typed) = (Vec::new(), 0, io::stdin().is_terminal());
        if is_typed {
            note!("type a message; Ctrl-D ends the chat");
        }
        for number in 1.. {
            if is_typed {
                _ = write!(io::stderr(), "> ");
            }
            let Some(line) = io::stdin().lines().next() else { break };
            let is_broken =
                line.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::InvalidData);
            let prompt =
                line.map_err(Into::into).and_then(|line| self.add_turn(&mut turns, &line, context));
            let prompt = match prompt.with_context(|| format!("line {number} of standard input")) {
                Ok(Some(prompt)) => prompt,
                Ok(None) => continue,
                // Whoever is typing can try again, and keeps the conversation.
                Err(error) if is_typed && !is_broken => {
                    note!("{error:#}");
                    continue;
                }
                Err(error) => return Err(error),
            };
            server.admit(0, &prompt, self.tokens, Generator::with_stream(self.seed, stream))?;
            let mut answer = self.new_answer();
            while !answer.print()? {
                server.step(
                    |token| self.tokenizer().ends_generation(token),
                    |_, event| answer.add(event),
                )?;
            }
            turns.push(Message::new("assistant", answer.text));
            stream += 1;
        }
        Ok(())
    }

    /// Adds a line that is not blank as the user's turn, and gives the conversation's tokens. If the line cannot fit
    /// the context by itself, the turns stay as they were.
    fn add_turn(
        &self,
        turns: &mut Vec<Message>,
        line: &str,
        context: usize,
    ) -> Result<Option<Vec<u32>>> {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            return Ok(None);
        }
        let turn = Message::new("user", line);
        check_prompt(&self.encode(std::slice::from_ref(&turn))?, context)?;
        turns.push(turn);
        let mut prompt = self.encode(turns)?;
        // The answer is sure of a part of the context.
        while prompt.len() + self.tokens.min(context / 4) > context && turns.len() > 1 {
            note!("the context of {context} tokens is full, so the oldest turn is forgotten");
            turns.drain(..2);
            prompt = self.encode(turns)?;
        }
        Ok(Some(prompt))
    }
}
