//! Which charts a set of results gets.

use anyhow::Result;

use super::plot::{Line, Plot, Point, Scale};
use crate::lab::group::{Group, Sample};
use crate::lab::result::{Encoded, Latencies, Outcome, Second};
use crate::lab::units;

const NINES: [&str; 6] = ["0", "90", "99", "99.9", "99.99", "99.999"];
const POINTS_PER_NINE: u32 = 12;
/// A last, partial second that is shorter than this says little about a rate.
const SECOND_MIN: f64 = 0.5;
const COUNTS: Scale = Scale::Linear(|value| round(units::count(value)));
const TIMES: Scale = Scale::Log(|value| round(units::micros(value)));

/// Drops the zeros that a round figure has after its point.
fn round(figure: String) -> String {
    let (number, unit) = figure.split_once(' ').unwrap_or((&figure, ""));
    format!("{} {unit}", number.parse::<f64>().unwrap_or_default()).trim_end().into()
}

fn point(x: f64, sample: &Sample) -> Point {
    Point { x, y: sample.mean(), spread: (sample.0.len() > 1).then(|| sample.range()) }
}

/// Sorts `items` into bins by `key`, in the order of first appearance.
pub fn bins<T, K: PartialEq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let mut bins: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let key = key(&item);
        match bins.iter_mut().find(|bin| bin.0 == key) {
            Some(bin) => bin.1.push(item),
            None => bins.push((key, vec![item])),
        }
    }
    bins
}

/// The swept key to lay along an axis, and its value: the last that is a number, or else the last.
fn along<'a>(group: &Group<'a>) -> Option<(&'a str, &'a str)> {
    let is_number = |pair: &(&str, &str)| pair.1.starts_with(|first: char| first.is_ascii_digit());
    group.first().point().filter(is_number).last().or(group.first().point().last())
}

/// Joins the groups that differ only in the key along the axis.
fn lines(groups: &[&Group<'_>], point: impl Fn(&Group<'_>) -> Point) -> Vec<Line> {
    let family = |group: &&&Group<'_>| match along(group) {
        Some((key, value)) => {
            let rest = group.name.replacen(&format!("{key}={value}"), "", 1);
            (key.to_owned(), rest.split_whitespace().collect::<Vec<_>>().join(" "))
        }
        None => (String::new(), group.name.clone()),
    };
    let line = |((key, rest), members): ((String, String), Vec<&&Group<'_>>)| Line {
        name: if key.is_empty() { rest } else { format!("{rest} by {key}").trim().into() },
        points: members.iter().map(|group| point(group)).collect(),
    };
    bins(groups, family).into_iter().map(line).collect()
}

/// Throughput and p99 against each swept key.
fn sweeps(groups: &[&Group<'_>]) -> Vec<Plot> {
    let value = |group: &Group<'_>| along(group).unwrap_or_default().1.to_owned();
    let mut plots = Vec::new();
    for (key, members) in bins(groups.iter().copied(), |group| along(group).map(|pair| pair.0)) {
        let Some(key) = key else { continue };
        let steps = bins(&members, |group| value(group)).into_iter().map(|bin| bin.0);
        let steps: Vec<String> = steps.collect();
        let plot = |title: &str, y, figure: fn(&Outcome) -> f64| Plot {
            title: format!("{title} by {key}"),
            x_title: key.into(),
            x: Scale::Steps(steps.clone()),
            y,
            lines: lines(&members, |group| {
                let step = steps.iter().position(|step| *step == value(group));
                point(step.unwrap_or_default() as f64, &group.sample(figure))
            }),
        };
        plots.push(plot("Messages per second", COUNTS, |run| run.messages_per_sec));
        plots.push(plot("p99 latency", TIMES, |run| run.latency_us.p99));
    }
    plots
}

/// All repeats of a group count as one distribution.
fn by_percentile(
    title: &str,
    groups: &[&Group<'_>],
    histogram: fn(&Outcome) -> Option<&Encoded>,
) -> Result<Plot> {
    let line = |group: &&Group<'_>| {
        let mut all = Latencies::default();
        for encoded in group.runs.iter().filter_map(|run| histogram(run)) {
            all.add(&encoded.clone().try_into()?);
        }
        let steps = 1..=(NINES.len() as u32 - 1) * POINTS_PER_NINE;
        let nines = steps.map(|step| f64::from(step) / f64::from(POINTS_PER_NINE));
        let points =
            nines.map(|nines| Point::from((nines, all.micros_at(1.0 - 0.1f64.powf(nines)))));
        Ok(Line {
            name: group.name.clone(),
            points: points.filter(|point| point.y > 0.0).collect(),
        })
    };
    Ok(Plot {
        title: format!("{title} by percentile"),
        x_title: "percentile".into(),
        x: Scale::Steps(NINES.map(String::from).into()),
        y: TIMES,
        lines: groups.iter().map(line).collect::<Result<_>>()?,
    })
}

/// Each group's first run, second by second.
fn over_time(title: &str, y: Scale, groups: &[&Group<'_>], figure: fn(&Second) -> f64) -> Plot {
    let line = |group: &&Group<'_>| {
        let series = group.first().series.iter();
        let whole = series.filter(|second| second.seconds >= SECOND_MIN || second.at == 0.0);
        let points = whole.map(|second| (second.at + second.seconds, figure(second)).into());
        Line { name: group.name.clone(), points: points.collect() }
    };
    Plot {
        title: format!("{title} over time"),
        x_title: "seconds".into(),
        x: Scale::Linear(|value| round(units::number(value))),
        y,
        lines: groups.iter().map(line).collect(),
    }
}

/// The charts for the groups of one workload.
pub fn all(groups: &[&Group<'_>]) -> Result<Vec<Plot>> {
    let trade_off = Plot {
        title: "p99 latency against throughput".into(),
        x_title: "messages per second".into(),
        x: COUNTS,
        y: TIMES,
        lines: lines(groups, |group| {
            let rate = group.sample(|run| run.messages_per_sec).mean();
            point(rate, &group.sample(|run| run.latency_us.p99))
        }),
    };
    let mut plots = sweeps(groups);
    plots.extend([
        by_percentile("Latency", groups, |run| Some(&run.histogram))?,
        trade_off,
        over_time("Messages per second", COUNTS, groups, Second::messages_per_sec),
        over_time("p99 latency", TIMES, groups, |second| second.p99_us),
        by_percentile("End-to-end latency", groups, |run| run.end_to_end_histogram.as_ref())?,
    ]);
    Ok(plots)
}
