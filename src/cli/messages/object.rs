//! The message object: what `get`, `find` and `dump` print, and `put` reads back.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use ringstore::{LogOffset, Message, MessageId, QueueOffset, Receipt, StoredMessage, Transaction};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::queue_id;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Where a message is. On its own it is a receipt.
#[derive(Serialize)]
pub struct Place<'a> {
    topic: &'a str,
    queue: u32,
    queue_offset: QueueOffset,
    log_offset: LogOffset,
    #[serde(serialize_with = "as_text")]
    id: MessageId,
}

impl<'a> Place<'a> {
    pub fn of(topic: &'a str, queue: u32, receipt: &Receipt) -> Self {
        let Receipt { queue_offset, log_offset, .. } = *receipt;
        Self { topic, queue, queue_offset, log_offset, id: receipt.id() }
    }
}

fn as_text<S: Serializer>(id: &MessageId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize)]
pub struct Printed<'a> {
    #[serde(flatten)]
    place: Place<'a>,
    born_ms: i64,
    stored_ms: i64,
    #[serde(skip_serializing_if = "is_default")]
    born_host: Option<SocketAddr>,
    #[serde(skip_serializing_if = "is_default")]
    flag: i32,
    #[serde(skip_serializing_if = "is_default")]
    reconsume_times: i32,
    #[serde(skip_serializing_if = "is_default")]
    transaction: Transaction,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    /// Of a name that is stored twice the last value counts, as in RocketMQ.
    properties: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    body: PrintedBody<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum PrintedBody<'a> {
    Body(&'a str),
    BodyBase64(String),
}

impl<'a> Printed<'a> {
    pub fn of(message: &'a StoredMessage) -> Self {
        let no_host = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        Self {
            place: Place {
                topic: message.topic(),
                queue: message.queue(),
                queue_offset: message.queue_offset(),
                log_offset: message.log_offset(),
                id: message.id(),
            },
            born_ms: message.born_ms(),
            stored_ms: message.stored_ms(),
            born_host: Some(message.born_host()).filter(|host| *host != no_host),
            flag: message.flag(),
            reconsume_times: message.reconsume_times(),
            transaction: message.transaction(),
            tag: message.tag(),
            keys: message.keys().collect(),
            properties: message.properties().collect(),
            body: match str::from_utf8(message.body()) {
                Ok(text) => PrintedBody::Body(text),
                Err(_) => PrintedBody::BodyBase64(BASE64_STANDARD.encode(message.body())),
            },
        }
    }
}

/// What a line of input or the arguments say of a message.
#[derive(Default)]
pub struct Fields {
    pub topic: Option<String>,
    pub queue: Option<u32>,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub body: Option<Vec<u8>>,
    pub flag: i32,
    pub reconsume_times: i32,
    pub transaction: Transaction,
    pub born_ms: Option<i64>,
    pub born_host: Option<SocketAddr>,
}

impl Fields {
    /// Reads a line, and fills in what it leaves out from `defaults`. A blank line has no message.
    pub fn parse(line: &[u8], defaults: &Self) -> Result<Option<Self>> {
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_end();
        if line.is_empty() {
            return Ok(None);
        }
        match line {
            [b'[', ..] => {
                bail!("expected one message object to a line; `jq -c '.[]'` splits an array")
            }
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                bail!("the input is UTF-16; `iconv -f UTF-16 -t UTF-8` converts it")
            }
            _ => {}
        }
        let Line(mut fields) = serde_json::from_slice(line).map_err(|error| {
            // serde_json counts lines from the start of this one.
            let reason = error.to_string().replace(" at line 1 column ", " at column ");
            let kind = if error.is_data() { "" } else { "not one JSON object in UTF-8: " };
            anyhow!("{kind}{reason}")
        })?;
        fields.topic = fields.topic.or_else(|| defaults.topic.clone());
        fields.queue = fields.queue.or(defaults.queue);
        fields.tag = fields.tag.or_else(|| defaults.tag.clone());
        if fields.keys.is_empty() {
            fields.keys.clone_from(&defaults.keys);
        }
        for (name, value) in &defaults.properties {
            fields.properties.entry(name.clone()).or_insert_with(|| value.clone());
        }
        match (&fields.topic, &fields.body) {
            (None, _) => bail!("no topic: add a \"topic\" field, or pass --topic"),
            (_, None) => bail!("no body: add a \"body\" or a \"body_base64\" field"),
            _ => Ok(Some(fields)),
        }
    }

    pub fn destination(&self) -> (&str, u32) {
        (self.topic.as_deref().unwrap_or_default(), self.queue.unwrap_or(0))
    }

    #[inline]
    pub fn message<'a>(&'a self, body: impl Into<ringstore::Body<'a>>) -> Message<'a> {
        let (topic, queue) = self.destination();
        self.describe(Message::new(topic, queue, body))
    }

    pub fn into_message(mut self) -> Message<'static> {
        let body = self.body.take().unwrap_or_default();
        let (topic, queue) = self.destination();
        self.describe(Message::new(Cow::Owned(topic.to_owned()), queue, body))
    }

    #[inline]
    fn describe<'a>(&self, mut message: Message<'a>) -> Message<'a> {
        if let Some(tag) = &self.tag {
            message = message.tag(tag);
        }
        for key in &self.keys {
            message = message.key(key);
        }
        for (name, value) in &self.properties {
            message = message.property(name, value);
        }
        if let Some(born_ms) = self.born_ms {
            message = message.born_ms(born_ms);
        }
        if let Some(host) = self.born_host {
            message = message.born_host(host);
        }
        message.flag(self.flag).reconsume_times(self.reconsume_times).transaction(self.transaction)
    }

    /// A null is the same as no field.
    fn set(&mut self, name: &str, value: Value) -> Result<()> {
        fn read<T: de::DeserializeOwned + Default>(value: Value) -> Result<T> {
            Ok(serde_json::from_value::<Option<T>>(value)?.unwrap_or_default())
        }
        /// Exports write 1 as "1" or 1.0 too.
        fn digits(value: &Value) -> String {
            value.to_string().trim_matches('"').trim().trim_end_matches(".0").into()
        }
        fn whole<T: FromStr>(value: &Value) -> Result<T> {
            digits(value).parse().map_err(|_| {
                anyhow!("expected a whole number of {} bits, not {value}", size_of::<T>() * 8)
            })
        }
        match name {
            "topic" => self.topic = read::<Option<String>>(value)?.map(|name| name.trim().into()),
            "queue" | "flag" | "reconsume_times" | "born_ms" if value.is_null() => {}
            "queue" => {
                let queue = queue_id(&digits(&value));
                self.queue = Some(queue.map_err(|rule| anyhow!("{rule}, not {value}"))?);
            }
            "tag" => self.tag = read::<Option<String>>(value)?.filter(|tag| !tag.is_empty()),
            "keys" => self.keys = read(value)?,
            "body" | "body_base64" => {
                let Some(text) = read::<Option<String>>(value)? else { return Ok(()) };
                let body =
                    if name == "body" { text.into() } else { BASE64_STANDARD.decode(text)? };
                if self.body.replace(body).is_some() {
                    bail!("a message has \"body\" or \"body_base64\", not both");
                }
            }
            "flag" => self.flag = whole(&value)?,
            "reconsume_times" => self.reconsume_times = whole(&value)?,
            "transaction" => self.transaction = read(value)?,
            "born_ms" => self.born_ms = Some(whole(&value)?),
            "born_host" => self.born_host = read(value)?,
            // The store gives these anew.
            "queue_offset" | "log_offset" | "id" | "stored_ms" => {}
            _ => bail!("a message has no such field; your own belong in \"properties\""),
        }
        Ok(())
    }
}

/// A derived reader would mind the case of names, and a map would drop a repeated one unseen.
struct Line(Fields);
struct Properties(BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Line {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Fields::default()))
    }
}

impl<'de> Visitor<'de> for Line {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("one message object to a line")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        let mut seen = BTreeSet::new();
        while let Some(given) = map.next_key::<String>()? {
            let name = given.trim().to_ascii_lowercase();
            let refuse = |reason| de::Error::custom(format!("field {given:?}: {reason}"));
            if name == "properties" {
                let properties: Option<Properties> = map.next_value()?;
                self.0.properties = properties.map(|found| found.0).unwrap_or_default();
            } else {
                self.0.set(&name, map.next_value()?).map_err(refuse)?;
            }
            if !seen.insert(name) {
                return Err(refuse(anyhow!("it is given twice")));
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Properties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'de> Visitor<'de> for Properties {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("\"properties\" as an object of strings")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((name, value)) = map.next_entry::<String, Value>()? {
            let reason = match value {
                _ if self.0.contains_key(&name) => "it is given twice",
                Value::String(value) => {
                    self.0.insert(name, value);
                    continue;
                }
                Value::Null => continue,
                _ => "its value must be a string",
            };
            return Err(de::Error::custom(format!("property {name:?}: {reason}")));
        }
        Ok(self)
    }
}
