//! Moments in arguments.

use std::ops::Range;

use jiff::Timestamp;

/// Numbers such as 20260131 and those of `date +%s`, which would silently select everything.
const DATES_AND_SECONDS: Range<i64> = 10_000_000..10_000_000_000;

/// Unix milliseconds from themselves, from RFC 3339, or from a span before now.
pub fn unix_ms(text: &str) -> Result<i64, &'static str> {
    if text.trim().parse().is_ok_and(|number| DATES_AND_SECONDS.contains(&number)) {
        return Err("as Unix milliseconds that is in 1970; add 000 to Unix seconds, \
                    or write a date as 2026-01-31T00:00:00Z");
    }
    parse(text, Timestamp::now().as_millisecond()).ok_or(
        "expected RFC 3339 with a zone (2026-01-31T08:00:00Z), Unix milliseconds, \
         a span before now (10m, \"2h 30m ago\") or now",
    )
}

fn parse(text: &str, now_ms: i64) -> Option<i64> {
    let text = text.trim();
    let moment = || Some(text.parse::<Timestamp>().ok()?.as_millisecond());
    let span_ago = || {
        let span = humantime::parse_duration(text.trim_end_matches("ago").trim_end()).ok()?;
        now_ms.checked_sub(span.as_millis().try_into().ok()?)
    };
    (text == "now").then_some(now_ms).or(text.parse().ok()).or_else(moment).or_else(span_ago)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn every_form_names_its_millisecond() {
        for (text, expected) in [
            ("1234", Some(1234)),
            ("now", Some(1_000_000)),
            ("10m", Some(400_000)),
            ("1m 30s ago", Some(910_000)),
            ("1970-01-01T01:00:02.5+01:00", Some(2500)),
            ("1970-01-01 00:00:02Z", Some(2000)),
            ("1970-01-01T00:00:02", None),
            ("01/02/2024", None),
            ("ago", None),
        ] {
            assert_eq!(parse(text, 1_000_000), expected, "{text}");
        }
    }
}
