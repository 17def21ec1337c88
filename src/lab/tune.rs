//! Searching for the best settings: one knob at a time, then the result against where it started.
//!
//! Only the knobs listed here are turned, and none of them changes what an acknowledgement survives.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::group::{Sample, Verdict};
use super::plan::{Recipe, Trial};
use super::result::Outcome;
use super::{interrupt, machine};

/// A value replaces the one in place only if it is this much better.
const MARGIN: f64 = 0.05;
const FINAL_ROUNDS: usize = 5;
const TRIAL_MIN: Duration = Duration::from_millis(10);
const IN_FLIGHT_BYTES: u64 = 16 << 20;

type Knob = (&'static str, &'static [&'static str]);

const SYNC_METHOD: Knob = ("syncMethod", &["fdatasync", "dsync"]);
const BACKEND: Knob = ("ioBackend", &["auto", "uring-buffered", "pwrite"]);
const SQ_POLL: Knob = ("sqPoll", &["false", "true"]);
const THROUGHPUT_KNOBS: &[Knob] = &[
    SYNC_METHOD,
    ("writesInFlight", &["2", "4", "8", "16", "32"]),
    ("writeSize", &["256KiB", "1MiB", "4MiB"]),
    ("reactors", &["auto", "1", "2", "4"]),
    BACKEND,
    ("registeredBuffers", &["false", "true"]),
    SQ_POLL,
];
const LATENCY_KNOBS: &[Knob] = &[
    SYNC_METHOD,
    ("zeroAhead", &["0", "128KiB", "512KiB", "4MiB"]),
    ("callerCommits", &["true", "false"]),
    ("plainCommitSize", &["0", "128KiB", "1MiB"]),
    ("writesInFlight", &["1", "8"]),
    ("commitDelay", &["0s", "50us"]),
    BACKEND,
    SQ_POLL,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Goal {
    /// The lowest p50 and p99 for producers that wait for each put
    Latency,
    /// The most messages per second, with thousands in flight
    Throughput,
}

impl Goal {
    /// Higher is better.
    fn score(self, outcome: &Outcome) -> f64 {
        match self {
            Self::Latency => (outcome.latency_us.p50 * outcome.latency_us.p99).sqrt().recip(),
            Self::Throughput => outcome.messages_per_sec,
        }
    }
}

pub struct Search {
    goal: Goal,
    start: Recipe,
    /// Each with its present value among those to try.
    knobs: Vec<(&'static str, Vec<String>)>,
}

pub struct Tuned {
    /// The settings that the search began with, and any that it confirmed to be better.
    pub recipe: Recipe,
    /// The best that it found against the start, or `None` if nothing looked better.
    pub verdict: Option<Verdict>,
}

impl Search {
    /// Settings that `start` names stay as they are.
    pub fn new(goal: Goal, mut start: Recipe, budget: Duration) -> Result<Self> {
        if !start.options().contains_key("producers") {
            start.set("producers", if goal == Goal::Latency { "1" } else { "4" })?;
        }
        start.set("blocking", &(goal == Goal::Latency).to_string())?;
        start.set("in-flight", "1")?;
        let Trial { options, settings, .. } = start.trial()?;
        if goal == Goal::Throughput {
            let fitting = IN_FLIGHT_BYTES / (options.record_bytes() * options.producers);
            start.set("in-flight", &fitting.clamp(2, 2048).to_string())?;
        }

        let cores = machine::allowed_cores().len();
        let knob = |&(key, values): &Knob| {
            let fits = |value: &&&str| key != "reactors" || value.parse().unwrap_or(0) < cores;
            let mut values: Vec<String> = values.iter().filter(fits).map(|&it| it.into()).collect();
            values.extend(settings.get(key).filter(|present| !values.contains(present)));
            (values.len() > 1 && !start.settings().contains_key(key)).then_some((key, values))
        };
        let all = if goal == Goal::Latency { LATENCY_KNOBS } else { THROUGHPUT_KNOBS };
        let mut search = Self { goal, knobs: all.iter().filter_map(knob).collect(), start };
        // Opening, reading back and deleting take about as long as the timed part.
        let each = (budget / (2 * search.runs() as u32)).max(TRIAL_MIN);
        search.start.set("duration", &format!("{}ms", each.as_millis()))?;
        Ok(search)
    }

    /// The most runs that it makes.
    pub fn runs(&self) -> usize {
        self.knobs.iter().map(|knob| knob.1.len()).sum::<usize>() + 2 * FINAL_ROUNDS
    }

    pub fn run(&self, mut measure: impl FnMut(&Trial) -> Result<Outcome>) -> Result<Tuned> {
        let mut score = |recipe: &Recipe, (key, value): (&str, &str), round| {
            let point = vec![(key.into(), value.into())];
            let outcome =
                measure(&Trial { label: "tune".into(), point, round, ..recipe.trial()? })?;
            ensure!(outcome.errors == 0, "{}", outcome.warnings.join("; "));
            Ok(self.goal.score(&outcome))
        };
        let mut best = self.start.clone();
        for (key, values) in &self.knobs {
            let present = best.trial()?.settings.get(key);
            let mut scored = Vec::new();
            for value in values {
                let (mut recipe, is_present) = (best.clone(), Some(value) == present.as_ref());
                if !is_present {
                    recipe.set(key, value)?;
                }
                match score(&recipe, (key, value), 1) {
                    Ok(score) if is_present => scored.push((score * (1.0 + MARGIN), recipe)),
                    Ok(score) => scored.push((score, recipe)),
                    Err(error) if is_present || interrupt::is_raised() => return Err(error),
                    Err(error) => tracing::warn!("skipping {key}={value}: {error:#}"),
                }
            }
            let winner = scored.into_iter().max_by(|one, other| one.0.total_cmp(&other.0));
            best = winner.map_or(best, |winner| winner.1);
        }
        if best.settings() == self.start.settings() {
            return Ok(Tuned { recipe: best, verdict: None });
        }

        // The best of many noisy trials is partly luck, so it has to win again.
        let mut samples = [Sample(Vec::new()), Sample(Vec::new())];
        for round in 1..=FINAL_ROUNDS {
            for side in [round % 2, 1 - round % 2] {
                let (recipe, name) = [(&best, "tuned"), (&self.start, "start")][side];
                samples[side].0.push(score(recipe, ("settings", name), round)?);
            }
        }
        let verdict = samples[0].against(&samples[1]);
        let has_won = matches!(verdict, Verdict::Differs(change) if change > 0.0);
        Ok(Tuned {
            recipe: if has_won { best } else { self.start.clone() },
            verdict: Some(verdict),
        })
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;
    use ringstore::Settings;

    use super::*;

    /// The settings that a search ends with on a disk whose speed `speed` gives.
    fn tuned(fixed: &[&str], mut speed: impl FnMut(&Trial) -> Result<f64>) -> Vec<String> {
        let mut start = Recipe::default();
        fixed.iter().for_each(|pair| _ = start.set_pair(pair).unwrap());
        let search = Search::new(Goal::Throughput, start, Duration::from_secs(60)).unwrap();
        let measure = |trial: &Trial| {
            assert!(has(trial, "flushDiskType=SYNC_FLUSH"));
            Ok(Outcome { messages_per_sec: speed(trial)?, ..Outcome::default() })
        };
        let recipe = search.run(measure).unwrap().recipe;
        recipe.settings().iter().map(|(key, value)| format!("{key}={value}")).collect()
    }

    fn has(trial: &Trial, pair: &str) -> bool {
        let (key, value) = pair.split_once('=').unwrap();
        trial.settings.get(key).as_deref() == Some(value)
    }

    fn likes_big_writes(trial: &Trial) -> Result<f64> {
        if has(trial, "ioBackend=pwrite") {
            bail!("refused");
        }
        let gain = |pair, gain| if has(trial, pair) { gain } else { 1.0 };
        Ok(gain("writeSize=4MiB", 1.5) * gain("writesInFlight=32", 1.2) * gain("sqPoll=true", 1.01))
    }

    #[test]
    fn it_keeps_real_gains_and_passes_over_small_ones_and_failures() {
        assert_eq!(tuned(&[], likes_big_writes), ["writeSize=4MiB", "writesInFlight=32"]);
    }

    #[test]
    fn it_leaves_a_named_setting_alone() {
        let settings = tuned(&["writeSize=64KiB"], likes_big_writes);
        assert_eq!(settings, ["writeSize=64KiB", "writesInFlight=32"]);
    }

    #[test]
    fn a_lucky_trial_does_not_reach_the_config() {
        let mut luck = Some(2.0);
        let speed = |trial: &Trial| match has(trial, "writesInFlight=2") {
            true => Ok(luck.take().unwrap_or(0.9)),
            false => Ok(1.0),
        };
        assert_eq!(tuned(&[], speed), [""; 0]);
    }

    #[test]
    fn every_value_to_try_is_spelled_as_the_store_shows_it() {
        for (key, values) in THROUGHPUT_KNOBS.iter().chain(LATENCY_KNOBS) {
            for value in *values {
                let mut settings = Settings::new();
                settings.set(key, value).unwrap();
                assert_eq!(settings.get(key).as_deref(), Some(*value));
            }
        }
    }
}
