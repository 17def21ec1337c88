//! The threads of producers and consumers, and the cores that they run on.

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use ringstore::Store;
use rustix::thread::set_current_timer_slack;
use rustix::time::ClockId;

use crate::event_loop;
use crate::lab::options::Cores;
use crate::lab::{machine, meter};

pub struct Crew {
    cores: Vec<usize>,
    /// Whether a thread gets a core to itself where there are enough.
    pins: bool,
    /// Whether its event loops leave half of the cores to a broker that may be on this machine.
    shares: bool,
}

impl Crew {
    pub fn on(cores: &Cores, store: &Store) -> Self {
        let allowed = machine::allowed_cores();
        let settings = store.settings();
        let [reactors, background] =
            ["reactorCpus", "backgroundCpu"].map(|key| Cores::in_setting(&settings, key));
        match cores {
            Cores::Listed(cores) => Self { cores: cores.clone(), pins: true, shares: false },
            Cores::Auto if settings.get("pinThreads").as_deref() == Some("true") => {
                Self { cores: spare(allowed, &reactors, &background), pins: true, shares: false }
            }
            _ => Self { cores: allowed, pins: false, shares: false },
        }
    }

    pub fn beside_broker(cores: &Cores) -> Self {
        let shares = matches!(cores, Cores::Auto);
        match cores {
            Cores::Listed(cores) => Self { cores: cores.clone(), pins: true, shares },
            _ => Self { cores: machine::allowed_cores(), pins: false, shares },
        }
    }

    /// The most threads that async producers run on.
    pub fn event_loops(&self) -> u64 {
        if self.shares { self.cores().div_ceil(2) } else { self.cores() }
    }

    fn cores(&self) -> u64 {
        self.cores.len() as u64
    }

    /// Runs `work` on `threads` threads. Returns their CPU time for each core that they could use.
    pub fn run(
        &self,
        name: &str,
        threads: u64,
        work: impl Fn(u64) -> Result<()> + Sync,
    ) -> Result<Duration> {
        let placed = |index: u64| -> Result<Duration> {
            let own =
                self.cores.get(index as usize).filter(|_| self.pins && threads <= self.cores());
            // Both only sharpen the measurement, and a sandbox may refuse them.
            let _ = event_loop::confine(own.map_or(&self.cores[..], std::slice::from_ref));
            let _ = set_current_timer_slack(NonZero::new(1000));
            work(index)?;
            Ok(machine::cpu_time(ClockId::ThreadCPUTime))
        };
        let busy: Duration = thread::scope(|scope| {
            let spawn = |index| {
                (thread::Builder::new().name(format!("{name}-{index}")))
                    .spawn_scoped(scope, move || placed(index))
                    .with_context(|| format!("cannot start {threads} threads"))
            };
            let started = (0..threads).map(spawn).collect::<Result<Vec<_>>>()?;
            started.into_iter().map(meter::join).sum::<Result<_>>()
        })?;
        Ok(busy / threads.min(self.cores()).max(1) as u32)
    }
}

/// The cores that the store leaves free; failing that, those without a reactor; failing that, all.
fn spare(allowed: Vec<usize>, reactors: &[usize], background: &[usize]) -> Vec<usize> {
    [reactors, background].into_iter().fold(allowed, |cores, taken| {
        let left: Vec<usize> = cores.iter().copied().filter(|core| !taken.contains(core)).collect();
        if left.is_empty() { cores } else { left }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producers_keep_off_the_cores_of_the_store_where_they_can() {
        assert_eq!(spare(vec![0, 1, 2, 3], &[0], &[3]), [1, 2]);
        assert_eq!(spare(vec![0, 1], &[0], &[1]), [1]);
        assert_eq!(spare(vec![4], &[4], &[4]), [4]);
    }
}
