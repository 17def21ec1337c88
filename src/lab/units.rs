//! Figures as people read them.

use bytesize::ByteSize;

/// Three significant digits, or all of the whole part.
pub fn number(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub fn count(value: f64) -> String {
    match value {
        999_500.0.. => format!("{} M", number(value / 1e6)),
        999.5.. => format!("{} k", number(value / 1e3)),
        _ => number(value),
    }
}

pub fn micros(value: f64) -> String {
    match value {
        999_500.0.. => format!("{} s", number(value / 1e6)),
        999.5.. => format!("{} ms", number(value / 1e3)),
        _ => format!("{} µs", number(value)),
    }
}

pub fn bytes(value: u64) -> String {
    ByteSize(value).display().iec().to_string()
}

pub fn bandwidth(bytes_per_sec: f64) -> String {
    format!("{}/s", ByteSize(bytes_per_sec as u64).display().si())
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
