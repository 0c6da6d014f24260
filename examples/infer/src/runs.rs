//! Running a program, from one thread or several.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tensor_core::{AnyTensor, Device};
use tensor_graph::{Context, Profile, Program, Value};

const FUNCTION: &str = "forward";

/// What a run is given, and the names of what it gives.
pub struct Job {
    pub inputs: Vec<(Value, AnyTensor)>,
    pub outputs: Vec<String>,
}

impl Job {
    /// Runs each program in a thread of its own, once and then `repeat` times more. Returns the first one's outputs, and the
    /// median of those further runs.
    pub fn run(
        &self,
        programs: &[Program],
        repeat: usize,
    ) -> Result<(Vec<AnyTensor>, Option<Duration>)> {
        thread::scope(|scope| {
            let others = programs[1..].iter().map(|program| {
                thread::Builder::new().spawn_scoped(scope, move || self.work(program, repeat, &[]))
            });
            let others = others.collect::<Result<Vec<_>, _>>()?;
            let (results, mut times) = self.work(&programs[0], repeat, &self.outputs)?;
            for other in others {
                times.extend(other.join().expect("a worker does not panic")?.1);
            }
            times.sort_unstable();
            Ok((results, times.get(times.len() / 2).copied()))
        })
    }

    pub fn profile(&self, program: &Program) -> Result<Profile> {
        let mut context = program.context()?;
        self.bind(&mut context)?;
        context.run(FUNCTION)?;
        Ok(context.profile(FUNCTION)?)
    }

    /// The outputs of these names, and the time of each repeat with the copying of its inputs.
    fn work(
        &self,
        program: &Program,
        repeat: usize,
        names: &[String],
    ) -> Result<(Vec<AnyTensor>, Vec<Duration>)> {
        let (mut context, mut times) = (program.context()?, Vec::with_capacity(repeat));
        self.bind(&mut context)?;
        let outputs = context.run(FUNCTION)?;
        let results = names
            .iter()
            .map(|name| outputs.to_any(name, &Device::cpu()))
            .collect::<Result<_, _>>()?;
        for _ in 0..repeat {
            let start = Instant::now();
            self.bind(&mut context)?;
            context.run(FUNCTION)?;
            program.device().synchronize()?;
            times.push(start.elapsed());
        }
        Ok((results, times))
    }

    fn bind(&self, context: &mut Context) -> Result<()> {
        Ok(self.inputs.iter().try_for_each(|(input, array)| context.bind_any(*input, array))?)
    }
}
