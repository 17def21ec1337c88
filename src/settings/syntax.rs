//! How each kind of setting is written, and which values it may take.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;

use crate::error::{Error, Result};

pub trait Syntax {
    type Value;
    fn parse(&self, text: &str) -> Option<Self::Value>;
    fn show(&self, value: &Self::Value) -> String;
    fn range(&self) -> String;
    fn allows(&self, _value: &Self::Value) -> bool {
        true
    }
}

pub fn read<S: Syntax>(key: &str, syntax: &S, text: &str) -> Result<S::Value> {
    syntax.parse(text).filter(|value| syntax.allows(value)).ok_or_else(|| bad(key, syntax, text))
}

pub fn check<S: Syntax>(key: &str, syntax: &S, value: &S::Value) -> Result<()> {
    if syntax.allows(value) { Ok(()) } else { Err(bad(key, syntax, &syntax.show(value))) }
}

fn bad(key: &str, syntax: &impl Syntax, text: &str) -> Error {
    let reason = format!("{text:?} is not allowed; expected {}", syntax.range());
    Error::Setting { key: key.to_owned(), reason }
}

pub struct Count(pub RangeInclusive<u64>);

impl Syntax for Count {
    type Value = u64;

    fn parse(&self, text: &str) -> Option<u64> {
        text.parse().ok()
    }

    fn show(&self, value: &u64) -> String {
        value.to_string()
    }

    fn range(&self) -> String {
        format!("{} to {}", self.0.start(), self.0.end())
    }

    fn allows(&self, value: &u64) -> bool {
        self.0.contains(value)
    }
}

/// Bytes, bare or with a unit such as `KiB` or `MB`.
pub struct Size(pub RangeInclusive<u64>);

impl Syntax for Size {
    type Value = u64;

    fn parse(&self, text: &str) -> Option<u64> {
        text.parse::<ByteSize>().ok().map(|size| size.as_u64())
    }

    /// Exact, which the usual rounded form is not.
    fn show(&self, value: &u64) -> String {
        let units = [(60, "EiB"), (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.iter().find(|(bits, _)| *value > 0 && value.trailing_zeros() >= *bits) {
            Some((bits, unit)) => format!("{}{unit}", value >> bits),
            None => value.to_string(),
        }
    }

    fn range(&self) -> String {
        format!("{} to {}", self.show(self.0.start()), self.show(self.0.end()))
    }

    fn allows(&self, value: &u64) -> bool {
        self.0.contains(value)
    }
}

/// A duration such as `200us`, or a bare number of RocketMQ's unit for that key.
pub struct Span {
    unit: Duration,
    units: RangeInclusive<u32>,
}

impl Span {
    pub fn millis(units: RangeInclusive<u32>) -> Self {
        Self { unit: Duration::from_millis(1), units }
    }

    pub fn seconds(units: RangeInclusive<u32>) -> Self {
        Self { unit: Duration::from_secs(1), units }
    }

    pub fn hours(units: RangeInclusive<u32>) -> Self {
        Self { unit: Duration::from_secs(3600), units }
    }

    fn bounds(&self) -> RangeInclusive<Duration> {
        self.unit * *self.units.start()..=self.unit * *self.units.end()
    }
}

fn show_duration(value: &Duration) -> String {
    humantime::format_duration(*value).to_string().replace(' ', "")
}

impl Syntax for Span {
    type Value = Duration;

    fn parse(&self, text: &str) -> Option<Duration> {
        match text.parse() {
            Ok(units) => self.unit.checked_mul(units),
            Err(_) => humantime::parse_duration(text).ok(),
        }
    }

    fn show(&self, value: &Duration) -> String {
        show_duration(value)
    }

    fn range(&self) -> String {
        let bounds = self.bounds();
        format!("{} to {}", show_duration(bounds.start()), show_duration(bounds.end()))
    }

    fn allows(&self, value: &Duration) -> bool {
        self.bounds().contains(value)
    }
}

pub struct Spans;

impl Syntax for Spans {
    type Value = Vec<Duration>;

    fn parse(&self, text: &str) -> Option<Vec<Duration>> {
        let parse = |span: &str| humantime::parse_duration(&span.to_ascii_lowercase()).ok();
        text.split_whitespace().map(parse).collect()
    }

    fn show(&self, value: &Vec<Duration>) -> String {
        value.iter().map(show_duration).collect::<Vec<_>>().join(" ")
    }

    fn range(&self) -> String {
        "durations separated by spaces".into()
    }

    fn allows(&self, value: &Vec<Duration>) -> bool {
        !value.is_empty()
    }
}

pub struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: PartialEq> Choice<T> {
    pub fn name(&self, value: &T) -> &'static str {
        self.0.iter().find(|choice| choice.1 == *value).expect("every value is listed").0
    }
}

impl<T: Copy + PartialEq> Syntax for Choice<T> {
    type Value = T;

    fn parse(&self, text: &str) -> Option<T> {
        self.0.iter().find(|choice| choice.0.eq_ignore_ascii_case(text)).map(|choice| choice.1)
    }

    fn show(&self, value: &T) -> String {
        self.name(value).into()
    }

    fn range(&self) -> String {
        self.0.iter().map(|choice| choice.0).collect::<Vec<_>>().join(", ")
    }
}

/// A value, or the word that leaves it unset.
pub struct Optional<S>(pub &'static str, pub S);

impl<S: Syntax> Syntax for Optional<S> {
    type Value = Option<S::Value>;

    fn parse(&self, text: &str) -> Option<Self::Value> {
        if text.eq_ignore_ascii_case(self.0) { Some(None) } else { self.1.parse(text).map(Some) }
    }

    fn show(&self, value: &Self::Value) -> String {
        value.as_ref().map_or_else(|| self.0.into(), |value| self.1.show(value))
    }

    fn range(&self) -> String {
        format!("{}, {}", self.0, self.1.range())
    }

    fn allows(&self, value: &Self::Value) -> bool {
        value.as_ref().is_none_or(|value| self.1.allows(value))
    }
}

/// Text that whoever acts on it checks. The argument says what it should be.
pub struct Text(pub &'static str);

impl Syntax for Text {
    type Value = String;

    fn parse(&self, text: &str) -> Option<String> {
        Some(text.to_owned())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }

    fn range(&self) -> String {
        self.0.into()
    }
}

pub struct Address;

impl Syntax for Address {
    type Value = SocketAddr;

    fn parse(&self, text: &str) -> Option<SocketAddr> {
        text.parse().ok()
    }

    fn show(&self, value: &SocketAddr) -> String {
        value.to_string()
    }

    fn range(&self) -> String {
        "an IP address and a port".into()
    }
}

/// As many as the kernel's `cpu_set_t` holds.
const CPUS_MAX: usize = 1024;

pub struct CpuList;

impl Syntax for CpuList {
    type Value = Vec<usize>;

    fn parse(&self, text: &str) -> Option<Vec<usize>> {
        let cpu = |text: &str| text.trim().parse::<usize>().ok().filter(|&cpu| cpu < CPUS_MAX);
        let mut cpus = Vec::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = cpu(first)?..=cpu(last)?;
            if range.is_empty() || cpus.len() >= CPUS_MAX {
                return None;
            }
            cpus.extend(range);
        }
        Some(cpus)
    }

    fn show(&self, value: &Vec<usize>) -> String {
        value.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
    }

    fn range(&self) -> String {
        "core numbers such as 0,2-4".into()
    }

    fn allows(&self, value: &Vec<usize>) -> bool {
        !value.is_empty() && value.iter().all(|&cpu| cpu < CPUS_MAX)
    }
}
