//! Where a run's time goes.

use std::fmt;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tensor_core::{Device, Result};

use crate::compile::Step;
use crate::runtime::Context;

/// The time of each step of one run, from [`Context::profile`]. `Display` gives the slowest first.
#[derive(Clone, Debug)]
pub struct Profile(Vec<(String, Duration)>);

impl Context {
    /// As [`Context::run`], but it waits for the device after each step, and times them. A step's
    /// time includes any wait for an offloaded operand.
    ///
    /// # Errors
    /// Fails as [`Context::run`] does, or if the wait does.
    pub fn profile(&mut self, function: &str) -> Result<Profile> {
        let mut timer = Timer::start(self.program.device())?;
        self.execute(function, &mut |step, _| timer.lap(step).map(ControlFlow::Continue))?;
        Ok(timer.profile)
    }
}

/// Times steps as they end.
pub(crate) struct Timer {
    device: Device,
    start: Instant,
    pub profile: Profile,
}

impl Timer {
    pub fn start(device: &Device) -> Result<Timer> {
        device.synchronize()?;
        Ok(Timer { device: device.clone(), start: Instant::now(), profile: Profile(Vec::new()) })
    }

    pub fn lap(&mut self, step: &Step) -> Result<()> {
        self.device.synchronize()?;
        let time = self.start.elapsed();
        self.profile.0.push((format!("{}: {}", step.node.label(), step.node.types()), time));
        self.start = Instant::now();
        Ok(())
    }
}

impl Profile {
    /// Each step's node and time, in the order that they ran.
    pub fn steps(&self) -> impl ExactSizeIterator<Item = (&str, Duration)> {
        self.0.iter().map(|(node, time)| (node.as_str(), *time))
    }

    /// The sum of the times.
    pub fn total(&self) -> Duration {
        self.0.iter().map(|&(_, time)| time).sum()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut steps, total) = (Vec::from_iter(self.steps()), self.total());
        steps.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        for (node, time) in [("all", total)].into_iter().chain(steps) {
            let share = 100.0 * time.as_secs_f64() / total.as_secs_f64().max(f64::MIN_POSITIVE);
            writeln!(f, "{:>11.1} µs {share:>5.1}%  {node}", time.as_secs_f64() * 1e6)?;
        }
        Ok(())
    }
}
