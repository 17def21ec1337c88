//! How many reactors there are, and which cores the store's threads run on.

use std::num::NonZero;
use std::path::Path;

use crate::error::{Error, IoContext, Result};
use crate::io::cpu;
use crate::settings::Settings;

const AUTO_REACTORS_MAX: usize = 4;

/// The cores that each thread is confined to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub reactors: Vec<Vec<usize>>,
    pub background: Vec<usize>,
    pub allowed: Vec<usize>,
}

impl Placement {
    pub fn of(settings: &Settings) -> Result<Self> {
        let allowed = cpu::allowed().doing("read the CPU set of", Path::new("this process"))?;
        // This counts the cgroup's quota, but also the calling thread's own pinning.
        let quota = std::thread::scope(|scope| {
            let unpinned = scope.spawn(|| {
                cpu::confine(&allowed).and_then(|()| std::thread::available_parallelism())
            });
            unpinned.join().ok().and_then(|count| count.ok()).map_or(allowed.len(), NonZero::get)
        });
        Self::among(allowed, quota, settings)
    }

    fn among(allowed: Vec<usize>, quota: usize, settings: &Settings) -> Result<Self> {
        let named_background = settings.background_cpu.map(|cpu| vec![cpu as usize]);
        for (key, cpus) in
            [("reactorCpus", &settings.reactor_cpus), ("backgroundCpu", &named_background)]
        {
            if let Some(cpu) = cpus.iter().flatten().find(|cpu| !allowed.contains(cpu)) {
                let reason = format!("core {cpu} is not among this process's cores, {allowed:?}");
                return Err(Error::Setting { key: key.into(), reason });
            }
        }
        let background = named_background.map_or(allowed[allowed.len() - 1], |cpus| cpus[0]);
        // Producers encode, so they need a core that none of our threads keeps interrupting. Reactors
        // take cores from the last down, and on a small machine share the background's.
        let others = allowed.iter().rev().copied().filter(|&cpu| cpu != background);
        let mut unnamed: Vec<usize> = others.take(allowed.len().saturating_sub(2)).collect();
        unnamed.push(background);
        let cpus = settings.reactor_cpus.as_ref().unwrap_or(&unnamed);
        let auto = (settings.reactor_cpus.as_ref().map(Vec::len))
            .unwrap_or_else(|| quota.saturating_sub(1).clamp(1, AUTO_REACTORS_MAX));
        let count = settings.reactors.map_or(auto.min(64), |count| count as usize);
        let pinned = |cpu: usize| if settings.pin_threads { vec![cpu] } else { allowed.clone() };
        let reactors = cpus.iter().copied().cycle().take(count).map(pinned).collect();
        Ok(Self { reactors, background: pinned(background), allowed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reactors(allowed: &[usize], quota: usize, settings: Settings) -> Vec<usize> {
        Placement::among(allowed.to_vec(), quota, &settings).unwrap().reactors.concat()
    }

    #[test]
    fn reactors_leave_a_core_to_producers_and_stay_within_the_quota() {
        let eight = [0, 1, 2, 3, 4, 5, 6, 7];
        assert_eq!(reactors(&[5], 1, Settings::new()), [5]);
        assert_eq!(reactors(&[0, 1], 2, Settings::new()), [1]);
        assert_eq!(reactors(&[2, 4, 6], 3, Settings::new()), [4, 6]);
        assert_eq!(reactors(&eight, 8, Settings::new()), [6, 5, 4, 3]);
        assert_eq!(reactors(&eight, 2, Settings::new()), [6]);
        assert_eq!(
            reactors(&[0, 1, 2], 3, Settings::new().reactors(3).background_cpu(0)),
            [2, 0, 2]
        );
        assert_eq!(reactors(&[0, 1], 2, Settings::new().pin_threads(false)), [0, 1]);
        assert!(Placement::among(vec![0, 1], 2, &Settings::new().reactor_cpus(vec![7])).is_err());
    }
}
