//! The timings: a row for each path, and a column for each size.

use std::fmt;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// A path is run this often, or until it has had [`PATIENCE`].
pub const ROUNDS: usize = 15;
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Table {
    title: &'static str,
    /// A row runs if its name contains one of these, or if there are none.
    filters: Vec<String>,
    heads: Vec<String>,
    rows: Vec<Row>,
}

struct Row {
    name: String,
    /// For each column, a figure for each time that the row was measured in it.
    cells: Vec<Vec<Figure>>,
}

struct Figure {
    median: String,
    worst: String,
}

fn duration(time: Duration) -> String {
    let (value, unit) = match time.as_secs_f64() {
        seconds @ 1.0.. => (seconds, "s"),
        seconds @ 1e-3.. => (seconds * 1e3, "ms"),
        seconds => (seconds * 1e6, "µs"),
    };
    format!("{value:.*} {unit}", usize::from(value < 10.0))
}

/// How long `work` took, and its result.
pub fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(Duration, T), E> {
    let start = Instant::now();
    black_box(work()).map(|result| (start.elapsed(), result))
}

impl Table {
    pub fn new(title: &'static str, filters: &[String]) -> Self {
        Self { title, filters: filters.into(), heads: Vec::new(), rows: Vec::new() }
    }

    pub fn add_column(&mut self, head: &str) {
        self.heads.push(head.into());
    }

    pub fn wants(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }

    /// Times `work`, which is given the number of the round.
    pub fn time<T, E: Into<anyhow::Error>>(
        &mut self,
        name: &str,
        mut work: impl FnMut(usize) -> Result<T, E>,
    ) -> Result<()> {
        self.time_part(name, ROUNDS, |round| timed(|| work(round)).map_err(E::into))
    }

    /// For `work` that has steps off the clock, and so calls [`timed`] itself.
    pub fn time_part<T>(
        &mut self,
        name: &str,
        rounds: usize,
        mut work: impl FnMut(usize) -> Result<(Duration, T)>,
    ) -> Result<()> {
        self.measure(name, rounds, |round| Ok((work(round)?.0, None)))
    }

    /// Records the median of what `work` says of itself: its time, and perhaps its peak KiB.
    /// Measuring a row again puts a second figure in its cell.
    pub fn measure(
        &mut self,
        name: &str,
        rounds: usize,
        mut work: impl FnMut(usize) -> Result<(Duration, Option<u64>)>,
    ) -> Result<()> {
        if !self.wants(name) {
            return Ok(());
        }
        let (start, mut runs) = (Instant::now(), Vec::new());
        while runs.is_empty() || runs.len() < rounds && start.elapsed() < PATIENCE {
            runs.push(work(runs.len()).with_context(|| name.to_owned())?);
        }
        runs.sort();
        let ((median, kibibytes), (worst, _)) = (runs[runs.len() / 2], runs[runs.len() - 1]);
        let memory = kibibytes.map(|peak| format!(", {} MiB", peak.div_ceil(1024)));
        let median = duration(median) + &memory.unwrap_or_default();
        let place = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
            self.rows.push(Row { name: name.into(), cells: Vec::new() });
            self.rows.len() - 1
        });
        let cells = &mut self.rows[place].cells;
        cells.resize_with(self.heads.len(), Vec::new);
        cells[self.heads.len() - 1].push(Figure { median, worst: duration(worst) });
        Ok(())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        writeln!(formatter, "## {}\n", self.title)?;
        writeln!(formatter, "| Path | {} | Slowest |", self.heads.join(" | "))?;
        writeln!(formatter, "|---|{}", "--:|".repeat(self.heads.len() + 1))?;
        let text = |cell: &Vec<Figure>, part: fn(&Figure) -> &str| {
            Vec::from_iter(cell.iter().map(part)).join(" / ")
        };
        for Row { name, cells } in &self.rows {
            let medians = cells.iter().map(|cell| text(cell, |figure| &figure.median));
            let worst = cells.last().map(|cell| text(cell, |figure| &figure.worst));
            writeln!(
                formatter,
                "| {name} | {} |",
                Vec::from_iter(medians.chain(worst)).join(" | ")
            )?;
        }
        writeln!(formatter)
    }
}
