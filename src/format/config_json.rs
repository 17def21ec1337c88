//! The files under `config/`: JSON, except that RocketMQ leaves integer keys unquoted.
//!
//! Fields that ringstore does not know ride along unchanged.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// `consumerOffset.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConsumerOffsets {
    /// `<topic>@<group>`, then queue id, to the next offset to consume.
    #[serde(rename = "offsetTable", default)]
    pub table: BTreeMap<String, BTreeMap<i32, i64>>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// `topics.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topics {
    #[serde(rename = "topicConfigTable", default)]
    pub table: BTreeMap<String, Map<String, Value>>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl Topics {
    /// Makes `topic` list at least `queues` queues, and says whether that changed anything.
    pub fn cover(&mut self, topic: &str, queues: u32) -> bool {
        let config = self.table.entry(topic.to_owned()).or_insert_with(|| {
            let fields = [
                ("order", json!(false)),
                ("perm", json!(6)),
                ("topicFilterType", json!("SINGLE_TAG")),
                ("topicName", json!(topic)),
                ("topicSysFlag", json!(0)),
            ];
            fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
        });
        let mut changed = false;
        for field in ["readQueueNums", "writeQueueNums"] {
            if config.get(field).and_then(Value::as_u64) < Some(queues.into()) {
                config.insert(field.to_owned(), queues.into());
                changed = true;
            }
        }
        changed
    }

    /// The topics that have `attribute` set to `value`.
    pub fn with_attribute(&self, attribute: &str, value: &str) -> impl Iterator<Item = &String> {
        let has = move |config: &Map<String, Value>| {
            let found = config.get("attributes").and_then(|all| all.get(attribute)?.as_str());
            found.is_some_and(|found| found.eq_ignore_ascii_case(value))
        };
        self.table.iter().filter(move |(_, config)| has(config)).map(|(topic, _)| topic)
    }

    /// Moves `dataVersion` on, by which NameServers and slaves notice a change.
    pub fn touch(&mut self, now_ms: i64) {
        let version = self.other.entry("dataVersion").or_insert_with(|| json!({}));
        if let Some(version) = version.as_object_mut() {
            let counter = version.get("counter").and_then(Value::as_i64).unwrap_or(0);
            version.insert("counter".into(), counter.wrapping_add(1).into());
            version.insert("timestamp".into(), now_ms.into());
        }
    }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(bytes);
    serde_json::from_slice(&quote_integer_keys(text.as_bytes()))
}

/// Writes standard JSON, which every RocketMQ release reads.
pub fn render(document: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec_pretty(document).expect("maps with string and integer keys serialise")
}

fn quote_integer_keys(mut rest: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(rest.len() + rest.len() / 4);
    while let Some(&first) = rest.first() {
        let len = match first {
            b'"' => string_len(rest),
            b'-' | b'0'..=b'9' => 1 + rest[1..].iter().take_while(|b| b.is_ascii_digit()).count(),
            _ => 1,
        };
        let (token, after) = rest.split_at(len);
        let is_key =
            matches!(first, b'-' | b'0'..=b'9') && after.trim_ascii_start().starts_with(b":");
        let quote: &[u8] = if is_key { b"\"" } else { b"" };
        out.extend(quote.iter().chain(token).chain(quote));
        rest = after;
    }
    out
}

/// The length of the string literal that starts `text`, or all of `text` if it never closes.
fn string_len(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unquoted_keys_load_and_unknown_fields_survive() {
        let text =
            "\u{feff}{\"new\":{7 :\"a\\\"1:\"},\r\n\"offsetTable\":{\"t@g\":{0:120,1:97\n}}}";
        let offsets: ConsumerOffsets = parse(text.as_bytes()).unwrap();
        assert_eq!(offsets.table["t@g"], BTreeMap::from([(0, 120), (1, 97)]));
        let saved: Value = serde_json::from_slice(&render(&offsets)).unwrap();
        assert_eq!(saved["new"]["7"], "a\"1:");
    }

    #[test]
    fn empty_and_half_written_files_are_errors() {
        for text in ["", " ", "{\"offsetTable\":{\"t@g\":{0:1", "\0\0\0"] {
            assert!(parse::<ConsumerOffsets>(text.as_bytes()).is_err(), "{text:?}");
        }
    }
}
