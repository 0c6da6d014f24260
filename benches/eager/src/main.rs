//! `cargo xtask bench --eager`: every eager op in turns with NumPy, on one thread.

mod operands;
mod report;
mod table;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use operands::{Form, Layout, Operands, Size, Stored};
use report::Timed;
use serde_json::json;
use support::race::{Peer, Schedule, quartiles};
use table::Line;
use tensor_core::{Cpu, Device, Element, bf16, f16};

/// Checks every eager op against NumPy and times the two in turns, on one thread.
#[derive(Parser)]
struct Options {
    /// Only these ops, by their whole names [default: all]
    ops: Vec<String>,
    /// Only these element types, such as f32,u8
    #[arg(long, value_delimiter = ',', value_parser = TYPES, default_values = TYPES)]
    types: Vec<String>,
    /// Only these sizes of an operand [default: all]
    #[arg(long, value_delimiter = ',')]
    sizes: Vec<Size>,
    /// Only these layouts [default: all]
    #[arg(long, value_delimiter = ',')]
    layouts: Vec<Layout>,
    /// Check the results, and time nothing
    #[arg(long)]
    check: bool,
    /// A Python with numpy, scipy and ml_dtypes
    #[arg(long)]
    python: PathBuf,
}

const TYPES: [&str; 10] = ["f32", "f64", "f16", "bf16", "i8", "i32", "i64", "u8", "u32", "bool"];

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

struct Race<'a> {
    options: &'a Options,
    device: Device,
    numpy: Peer,
    folder: &'a Path,
    timed: Vec<Timed>,
    /// The cases that were run, and those of them that failed.
    counts: [usize; 2],
}

impl Race<'_> {
    fn of_type<T: Element>(
        &mut self,
        groups: impl IntoIterator<Item = Vec<Line<T>>>,
    ) -> Result<()> {
        let Options { ops, types, sizes, layouts, .. } = self.options;
        let mut lines = Vec::from_iter(groups.into_iter().flatten());
        lines.retain(|line| ops.is_empty() || ops.iter().any(|name| name == line.name));
        if lines.is_empty() || !types.contains(&T::DTYPE.to_string()) {
            return Ok(());
        }
        for &size in or_all(sizes) {
            for &layout in or_all(layouts) {
                self.in_form(&lines, Form { size, layout })?;
            }
        }
        Ok(())
    }

    fn in_form<T: Element>(&mut self, lines: &[Line<T>], form: Form) -> Result<()> {
        let (dtype, transposed) = (T::DTYPE.to_string(), form.layout == Layout::Transposed);
        self.numpy.ask(
            "draw",
            json!({"dtype": dtype, "shape": form.shape::<T>(), "transposed": transposed}),
        )?;
        let stored = Stored::load(self.folder, &self.device, form)?;
        for line in lines {
            let has_axis = line.numpy.contains("axis");
            for axis in 0..=usize::from(has_axis) {
                let cells = self.case(line, form, &stored.along(axis)).unwrap_or_else(|error| {
                    self.counts[1] += 1;
                    format!("FAILED: {error:#}")
                });
                let along = if has_axis { format!(", axis {axis}") } else { String::new() };
                println!("| {}{along} | {dtype} | {form} | {cells} |", line.name);
                self.counts[0] += 1;
            }
        }
        Ok(())
    }

    fn case<T: Element>(
        &mut self,
        line: &Line<T>,
        form: Form,
        x: &Operands<'_, T>,
    ) -> Result<String> {
        let mut case = json!({"numpy": line.numpy, "axis": x.axis});
        if self.options.check || form.size == Size::L2 {
            let result = (line.ours)(x)?;
            tensor_io::save_npy(self.folder.join("result.npy"), result.convert::<f64>()?)?;
            case["result"] = result.dtype().to_string().into();
            self.numpy.ask("check", case.clone())?;
        }
        if self.options.check {
            return Ok("correct".into());
        }
        self.numpy.ask("prepare", case)?;
        let mut ours = |calls| {
            let start = Instant::now();
            (0..calls).try_for_each(|_| (line.ours)(x).map(drop))?;
            Ok(start.elapsed().as_secs_f64() / calls as f64)
        };
        let (rounds, turn_seconds) = [(7, 0.001), (5, 0.003), (3, 0.003)][form.size as usize];
        let times = Schedule { rounds, turn_seconds }
            .run(&mut [&mut ours, &mut |calls| self.numpy.turn(calls)])?;
        let [_, ratio, _] =
            quartiles(times[1].iter().zip(&times[0]).map(|(numpy, ours)| numpy / ours));
        let [ours, numpy] = [0, 1].map(|who| quartiles(times[who].iter().copied())[1] * 1e6);
        self.timed.push(Timed { dtype: T::DTYPE, form, ratio });
        Ok(format!("{ours:.1} | {numpy:.1} | {ratio:.2}"))
    }
}

fn main() -> Result<()> {
    let (options, folder) = (&Options::parse(), tempfile::tempdir()?);
    let mut python = Command::new(&options.python);
    python
        .args(["-c", include_str!("../numpy_peer.py")])
        .arg(folder.path())
        .env("OPENBLAS_NUM_THREADS", "1");
    let (device, mut numpy) =
        (Cpu::builder().threads(1).build()?, Peer::start("NumPy", &mut python)?);
    println!("Peer: {}. Ours: {device:?}.\n", numpy.about()?);
    println!(
        "| Op | Type | Size | Layout | Ours, µs | NumPy, µs | Ratio |\n|---|---|---|---|--:|--:|--:|"
    );

    let mut race =
        Race { options, device, numpy, folder: folder.path(), timed: Vec::new(), counts: [0; 2] };
    macro_rules! run {
        ($($t:ty),+ => $groups:expr) => { $(race.of_type::<$t>($groups)?;)+ };
    }
    run!(f32, f64, f16, bf16 => [table::any_type(), table::numbers(), table::floats()]);
    run!(i8, i32, i64, u8, u32 => [table::any_type(), table::numbers(), table::bits(), table::integers()]);
    run!(bool => [table::any_type(), table::bits()]);

    let [cases, failed] = race.counts;
    ensure!(cases > 0, "no op of those types is called any of {:?}", options.ops);
    if !options.check {
        report::print(&race.timed);
    }
    ensure!(failed == 0, "{failed} of {cases} cases failed");
    Ok(())
}
