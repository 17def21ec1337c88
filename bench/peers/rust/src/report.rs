//! The result, in the shape of `ringstore bench --json`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::{Latencies, Options};

pub(crate) fn result(
    peer: &str,
    options: &Options,
    messages: u64,
    elapsed: Duration,
    latencies: &Latencies,
) -> Value {
    let messages_per_sec = messages as f64 / elapsed.as_secs_f64();
    json!({
        "peer": peer,
        "workload": "append",
        "flush": options.flush,
        "settings": options.set.iter().cloned().collect::<BTreeMap<_, _>>(),
        "messages": messages,
        "seconds": elapsed.as_secs_f64(),
        "messages_per_sec": messages_per_sec,
        "bytes_per_sec": messages_per_sec * options.size as f64,
        "latency_us": {
            "p50": latencies.quantile_us(0.5),
            "p99": latencies.quantile_us(0.99),
            "p999": latencies.quantile_us(0.999),
            "max": latencies.quantile_us(1.0),
        },
    })
}
