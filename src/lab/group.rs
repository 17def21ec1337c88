//! Repeats of one set-up, and whether two set-ups really differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::result::Outcome;
use super::units;

/// A smaller difference counts as noise however well it repeats.
const NOISE_FLOOR: f64 = 0.03;
/// Student's t at 95%, two-sided, from one degree of freedom up. The last serves for all beyond.
const T_95: [f64; 10] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];
/// Settings that `--max-disk` derives from the free space, which changes from run to run.
const DERIVED_SETTINGS: [&str; 1] = ["retentionBytes"];

pub const SUMMARY_HEADS: [&str; 10] = [
    "set-up",
    "runs",
    "msg/s",
    "bodies",
    "p50",
    "p99",
    "p99.9",
    "msg/s vs first",
    "p99 vs first",
    "limited by",
];

/// One figure from each repeat. There is at least one.
#[derive(Clone, Debug)]
pub struct Sample(pub Vec<f64>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    WithinNoise,
    /// A relative change that one run on either side cannot confirm.
    Unrepeated(f64),
    Differs(f64),
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WithinNoise => formatter.write_str("within noise"),
            Self::Unrepeated(change) => write!(formatter, "{:+.0}% (one run)", change * 100.0),
            Self::Differs(change) => write!(formatter, "{:+.0}%", change * 100.0),
        }
    }
}

impl Sample {
    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    pub fn range(&self) -> (f64, f64) {
        let pick = |better| self.0.iter().copied().reduce(better).unwrap_or_default();
        (pick(f64::min as fn(f64, f64) -> f64), pick(f64::max))
    }

    fn freedom(&self) -> f64 {
        self.0.len() as f64 - 1.0
    }

    fn variance_of_mean(&self) -> f64 {
        let mean = self.mean();
        let squares: f64 = self.0.iter().map(|value| (value - mean).powi(2)).sum();
        squares / self.freedom() / self.0.len() as f64
    }

    /// Welch's test.
    pub fn against(&self, base: &Self) -> Verdict {
        let difference = self.mean() - base.mean();
        let change = difference / base.mean();
        if difference.abs() <= NOISE_FLOOR * base.mean() {
            return Verdict::WithinNoise;
        }
        if self.0.len().min(base.0.len()) < 2 {
            return Verdict::Unrepeated(change);
        }
        let (ours, theirs) = (self.variance_of_mean(), base.variance_of_mean());
        let freedom = (ours + theirs).powi(2)
            / (ours.powi(2) / self.freedom() + theirs.powi(2) / base.freedom());
        // Rounding up would pass differences that the test does not. The addend absorbs float error.
        let t = T_95[((freedom + 1e-9) as usize).clamp(1, T_95.len()) - 1];
        match difference.abs() > t * (ours + theirs).sqrt() {
            true => Verdict::Differs(change),
            false => Verdict::WithinNoise,
        }
    }
}

/// The runs that had the same name, options, settings and machine.
pub struct Group<'a> {
    /// Unique among the groups.
    pub name: String,
    pub runs: Vec<&'a Outcome>,
    /// All that defines it, as text.
    pub facts: BTreeMap<String, String>,
}

fn facts(outcome: &Outcome) -> BTreeMap<String, String> {
    let options = outcome.options.iter().map(|(name, value)| (format!("--{name}"), value.clone()));
    let mut settings = outcome.settings.clone();
    settings.retain(|key, _| !DERIVED_SETTINGS.contains(&key.as_str()));
    let machine = &outcome.machine;
    let others = [
        ("host", machine.host.clone()),
        ("kernel", machine.kernel.clone()),
        ("processor", format!("{} × {}", machine.cores, machine.cpu.as_deref().unwrap_or("?"))),
        ("disk", machine.disk()),
        ("version", outcome.version.clone()),
    ];
    options.chain(settings).chain(others.map(|(name, value)| (name.into(), value))).collect()
}

/// The names of the facts on which `groups` disagree.
pub fn differences<'a>(groups: impl Iterator<Item = &'a Group<'a>> + Clone) -> Vec<&'a str> {
    let names: BTreeSet<&String> = groups.clone().flat_map(|group| group.facts.keys()).collect();
    let differs = |name: &&String| {
        groups.clone().map(|group| group.facts.get(*name)).collect::<BTreeSet<_>>().len() > 1
    };
    names.into_iter().filter(differs).map(String::as_str).collect()
}

impl<'a> Group<'a> {
    /// In the order of their first runs.
    pub fn all(outcomes: &'a [Outcome]) -> Vec<Self> {
        let mut groups: Vec<Self> = Vec::new();
        for outcome in outcomes {
            let (name, facts) = (outcome.name(), facts(outcome));
            match groups.iter_mut().find(|group| group.name == name && group.facts == facts) {
                Some(group) => group.runs.push(outcome),
                None => groups.push(Self { name, runs: vec![outcome], facts }),
            }
        }
        let names: Vec<String> = groups.iter().map(|group| group.name_among(&groups)).collect();
        groups.iter_mut().zip(names).for_each(|(group, name)| group.name = name);
        groups
    }

    /// Tells namesakes apart by the facts that it takes, the host first.
    fn name_among(&self, groups: &[Self]) -> String {
        let mut namesakes: Vec<&Self> = groups.iter().filter(|it| it.name == self.name).collect();
        let mut name = self.name.clone();
        for fact in ["host"].into_iter().chain(differences(namesakes.clone().into_iter())) {
            let (before, value) = (namesakes.len(), self.facts.get(fact));
            namesakes.retain(|other| other.facts.get(fact) == value);
            if namesakes.len() < before {
                let value = value.map_or("default", String::as_str);
                name += &format!(" {}={value}", fact.trim_start_matches('-'));
            }
        }
        name
    }

    pub fn first(&self) -> &'a Outcome {
        self.runs[0]
    }

    pub fn sample(&self, figure: impl Fn(&Outcome) -> f64) -> Sample {
        Sample(self.runs.iter().map(|run| figure(run)).collect())
    }

    /// Means under [`SUMMARY_HEADS`], compared with the first of `groups` that has this workload.
    pub fn summary(&self, groups: &[Self]) -> [String; 10] {
        let base = groups.iter().find(|group| group.first().workload == self.first().workload);
        let versus = |figure: fn(&Outcome) -> f64| match base.filter(|base| base.name != self.name)
        {
            Some(base) => self.sample(figure).against(&base.sample(figure)).to_string(),
            None => String::new(),
        };
        let mean = |figure: fn(&Outcome) -> f64| self.sample(figure).mean();
        let limits: BTreeSet<&str> = self.runs.iter().map(|run| &run.limited_by[..]).collect();
        [
            self.name.clone(),
            self.runs.len().to_string(),
            units::count(mean(|run| run.messages_per_sec)),
            units::bandwidth(mean(|run| run.bytes_per_sec)),
            units::micros(mean(|run| run.latency_us.p50)),
            units::micros(mean(|run| run.latency_us.p99)),
            units::micros(mean(|run| run.latency_us.p999)),
            versus(|run| run.messages_per_sec),
            versus(|run| run.latency_us.p99),
            Vec::from_iter(limits).join(", "),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(values: &[f64], base: &[f64]) -> String {
        Sample(values.into()).against(&Sample(base.into())).to_string()
    }

    #[test]
    fn a_difference_counts_only_when_it_stands_out_from_the_repeats() {
        assert_eq!(verdict(&[119.0, 120.0, 121.0], &[99.0, 100.0, 101.0]), "+20%");
        assert_eq!(verdict(&[90.0, 120.0, 150.0], &[70.0, 100.0, 130.0]), "within noise");
        assert_eq!(verdict(&[101.0, 101.0], &[100.0, 100.0]), "within noise");
        assert_eq!(verdict(&[50.0, 50.0], &[100.0, 100.0]), "-50%");
        // t is 4.47 at 1.47 degrees of freedom, and 4.38 at 1.55: neither reaches 95%.
        assert_eq!(verdict(&[108.0, 112.0], &[99.0, 101.0]), "within noise");
        assert_eq!(verdict(&[108.0, 112.0], &[98.9, 101.1]), "within noise");
        assert_eq!(verdict(&[150.0], &[99.0, 101.0]), "+50% (one run)");
    }
}
