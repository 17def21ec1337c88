//! Results as one HTML page with no scripts and nothing to fetch.

mod charts;
mod plot;
pub mod sheet;

use anyhow::Result;
use maud::{DOCTYPE, Html, html};

use self::charts::bins;
use super::group::{self, Group};
use super::result::Outcome;
use super::units;

/// A column of the second table: its head, its figure if a run has one, and how to show that.
type Column = (&'static str, fn(&Outcome) -> Option<f64>, fn(f64) -> String);

const DETAILS: [Column; 12] = [
    ("p99.99", |run| Some(run.latency_us.p9999), units::micros),
    ("end-to-end p99", |run| Some(run.end_to_end_us?.p99), units::micros),
    ("writers' p99", |run| Some(run.writers?.latency_us.p99), units::micros),
    ("writers' p99 alone", |run| Some(run.writers?.alone_latency_us.p99), units::micros),
    ("burst msg/s", |run| Some(run.steady?.burst_messages_per_sec), units::count),
    ("sustained msg/s", |run| Some(run.steady?.sustained_messages_per_sec), units::count),
    ("CPU / message", |run| Some(run.cpu_us_per_message), units::micros),
    ("memory", |run| Some(run.peak_memory_bytes? as f64), |bytes| units::bytes(bytes as u64)),
    ("messages / commit", |run| run.messages_per_commit, units::number),
    ("device / body bytes", |run| run.device_bytes_per_payload_byte, units::number),
    ("of the ceiling", |run| run.ceiling_share, units::percent),
    ("errors", |run| Some(run.errors as f64), units::number),
];

pub fn page(outcomes: &[Outcome]) -> Result<String> {
    let groups = Group::all(outcomes);
    let machines = bins(outcomes, |run| {
        let machine = &run.machine;
        let (host, kernel, cores) = (&machine.host, &machine.kernel, machine.cores);
        format!("{host}: Linux {kernel}, {cores} cores, {}", machine.disk())
    });
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "ringstore report" }
                style { (Html::from_already_escaped_const(include_str!("style.css"))) }
            }
            body {
                header {
                    h1 { "ringstore report" }
                    @for (machine, runs) in &machines {
                        p { (machine) " · runs: " (runs.len()) (ceiling(runs[0])) }
                    }
                }
                @for (workload, members) in bins(&groups, |group| group.first().workload) {
                    h2 { (workload.words().0) small { "latency is per " (workload.words().1) } }
                    (summary(&members, &groups))
                    div.charts { @for plot in charts::all(&members)? { (plot.figure()?) } }
                    (details(&members))
                }
                (differences(&groups))
                h2 { "How to repeat" }
                @for group in &groups { (origin(group)) }
            }
        }
    };
    Ok(page.into_string())
}

fn ceiling(run: &Outcome) -> String {
    let words = run.ceiling.map(|ceiling| {
        let [writes, reads] =
            [ceiling.write_bytes_per_sec, ceiling.read_bytes_per_sec].map(units::bandwidth);
        format!(" · the device writes {writes} and reads {reads}")
    });
    words.unwrap_or_default()
}

/// Each row starts with its name.
fn table<'a>(
    heads: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Html {
    html! {
        div.table { table {
            thead { tr { @for head in heads { th { (head) } } } }
            tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
        } }
    }
}

fn summary(members: &[&Group<'_>], groups: &[Group<'_>]) -> Html {
    let warnings = members.iter().flat_map(|group| {
        group.runs.iter().flat_map(|run| &run.warnings).map(|warning| (warning, &group.name[..]))
    });
    html! {
        (table(group::SUMMARY_HEADS, members.iter().map(|group| group.summary(groups).into())))
        p.note {
            "Figures are means over the runs, and bars in the charts show their range. A difference "
            "is shown when it is over 3% and passes Welch's test at 95%, which needs repeats."
        }
        @for (warning, mut named) in bins(warnings, |pair| pair.0) {
            @let () = named.dedup();
            p.warning {
                @if named.len() < members.len() {
                    b { (named.iter().map(|pair| pair.1).collect::<Vec<_>>().join(", ")) ": " }
                }
                (warning)
            }
        }
    }
}

fn details(members: &[&Group<'_>]) -> Html {
    let columns =
        DETAILS.iter().filter(|it| members.iter().any(|group| it.1(group.first()).is_some()));
    let row = |group: &&Group<'_>| {
        let cells = columns.clone().map(|(_, figure, show)| {
            let known: Option<Vec<f64>> = group.runs.iter().map(|run| figure(run)).collect();
            known.map(|values| show(group::Sample(values).mean())).unwrap_or_default()
        });
        [group.name.clone()].into_iter().chain(cells).collect()
    };
    let heads = ["set-up"].into_iter().chain(columns.clone().map(|column| column.0));
    table(heads, members.iter().map(row))
}

fn differences(groups: &[Group<'_>]) -> Html {
    let names = group::differences(groups.iter());
    let row = |group: &Group<'_>| {
        let value = |name: &&str| group.facts.get(*name).map_or("default", String::as_str).into();
        [group.name.clone()].into_iter().chain(names.iter().map(value)).collect()
    };
    html! {
        @if !names.is_empty() {
            h2 { "What differs" }
            (table(["set-up"].into_iter().chain(names.iter().copied()), groups.iter().map(row)))
        }
    }
}

fn origin(group: &Group<'_>) -> Html {
    let run = group.first();
    html! {
        details {
            summary { (group.name) }
            pre { (run.command) }
            p.note { "Started " (run.started) " on " (run.io_backend) ", seed " (run.seed) ": " (run.durability) "." }
            dl { @for (name, value) in &group.facts { div { dt { (name) } dd { (value) } } } }
        }
    }
}
