//! Results as text.

use comfy_table::{Table, presets};

use crate::lab::group::{self, Group};
use crate::lab::result::{Outcome, Percentiles};
use crate::lab::units::{bandwidth, bytes, count, micros, number, percent};

/// Aligned columns with no rules.
pub fn columns<Row: Into<comfy_table::Row>>(rows: impl IntoIterator<Item = Row>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

fn spread(latency: Percentiles) -> String {
    let Percentiles { p50, p99, p999, p9999, max, .. } = latency;
    let named = [("p50", p50), ("p99", p99), ("p99.9", p999), ("p99.99", p9999), ("max", max)];
    named.map(|(name, value)| format!("{name} {}", micros(value))).join("   ")
}

pub fn line(outcome: &Outcome) -> String {
    let (rate, p99) = (count(outcome.messages_per_sec), micros(outcome.latency_us.p99));
    format!("{}: {rate} msg/s, p99 {p99}", outcome.name())
}

/// All that one run has to say.
pub fn details(outcome: &Outcome) -> String {
    let Outcome { machine, stages, messages, flush, io_backend, .. } = outcome;
    let mut rows = Vec::new();
    let mut row = |name: &str, text: String| rows.push([name.to_owned(), text]);
    let (workload, operation) = outcome.workload.words();
    row("workload", format!("{workload}, {flush} flush: {}", outcome.durability));
    let broker = outcome.options.get("broker");
    match broker {
        Some(address) => row("broker", format!("{address}, over {io_backend}")),
        None => {
            row("path", format!("{io_backend} on {}; Linux {}", machine.disk(), machine.kernel))
        }
    }
    let (time, verified) = (micros(outcome.seconds * 1e6), outcome.verified_messages);
    row("messages", format!("{messages} in {time}; {verified} read back and checked"));
    if let Some(recovery) = outcome.recovery {
        let (log, tail) = (bytes(recovery.log_bytes), bytes(recovery.unflushed_bytes));
        let open = micros(recovery.open_seconds * 1e6);
        row("recovery", format!("open in {open}; {log} of log, {tail} past the checkpoint"));
    } else {
        let (rate, bodies) = (count(outcome.messages_per_sec), bandwidth(outcome.bytes_per_sec));
        // A broker does not tell how much its log has grown.
        let log = Some(outcome.log_bytes_per_sec).filter(|&rate| rate > 0.0);
        let log = log.map(|rate| format!(", {} of log", bandwidth(rate))).unwrap_or_default();
        row("throughput", format!("{rate} msg/s, {bodies} of bodies{log}"));
        row(&format!("{operation} latency"), spread(outcome.latency_us));
    }
    if let Some(latency) = outcome.end_to_end_us {
        row("end to end", spread(latency));
    }
    if let Some(writers) = outcome.writers {
        row("writers beside", spread(writers.latency_us));
        row("writers alone", spread(writers.alone_latency_us));
    }
    if let Some(pacing) = outcome.pacing {
        let verdict = if pacing.fell_behind { "fell behind" } else { "kept" };
        let (rate, lag) = (count(pacing.rate as f64), micros(pacing.lag_max_us));
        row("fixed rate", format!("{rate} msg/s, {verdict}; a put left at most {lag} late"));
    }
    if let Some(steady) = outcome.steady {
        row("burst", format!("{} msg/s", count(steady.burst_messages_per_sec)));
        row("sustained", format!("{} msg/s", count(steady.sustained_messages_per_sec)));
    }
    if let Some((ceiling, share)) = outcome.ceiling.zip(outcome.ceiling_share) {
        let (writes, reads) = (ceiling.write_bytes_per_sec, ceiling.read_bytes_per_sec);
        let limit = bandwidth(if outcome.workload.is_read_bound() { reads } else { writes });
        let small = micros(ceiling.small_write_us);
        row(
            "device",
            format!("{} of its {limit}; a small durable write takes {small}", percent(share)),
        );
    }
    let costs = [
        Some(format!("{} of CPU per message", micros(outcome.cpu_us_per_message))),
        outcome.peak_memory_bytes.map(|peak| format!("{} of memory", bytes(peak))),
    ];
    row(
        if broker.is_some() { "client's cost" } else { "cost" },
        costs.into_iter().flatten().collect::<Vec<_>>().join(", "),
    );
    let ratios = [
        (outcome.messages_per_commit, "messages per commit"),
        (outcome.device_bytes_per_payload_byte, "device bytes per body byte"),
    ];
    let ratios =
        ratios.iter().filter_map(|(ratio, name)| Some(format!("{} {name}", number((*ratio)?))));
    if broker.is_none() {
        row("I/O", ratios.collect::<Vec<_>>().join(", "));
    }
    let store =
        [("writes", stages.write), ("syncs", stages.sync), ("queue building", stages.dispatch)];
    let busy = store.into_iter().filter(|_| broker.is_none());
    let busy = busy.chain([("clients", stages.clients), ("all cores", stages.cpu)]);
    let busy = busy.map(|(name, share)| format!("{name} {}", percent(share)));
    row("busy", busy.collect::<Vec<_>>().join(", "));
    row("limited by", outcome.limited_by.clone());
    if outcome.expired_bytes > 0 {
        row(
            "expired",
            format!("{} of log, to stay within --max-disk", bytes(outcome.expired_bytes)),
        );
    }
    row("errors", outcome.errors.to_string());
    columns(rows)
}

/// A row for each set-up, over its repeats.
pub fn comparison(outcomes: &[Outcome]) -> String {
    let groups = Group::all(outcomes);
    let rows = groups.iter().map(|group| group.summary(&groups));
    columns(std::iter::once(group::SUMMARY_HEADS.map(String::from)).chain(rows))
}
