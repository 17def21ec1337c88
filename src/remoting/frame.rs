//! Reading frames. Nothing here trusts a length, and a frame borrows from the bytes that it came in.

use std::borrow::Cow;
use std::fmt;

use bytes::Buf;
use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, Visitor};

use super::compact::Compact;

/// The largest frame, with its length word. RocketMQ has the same limit.
pub const FRAME_BYTES_MAX: usize = 16 << 20;
/// Properties are at most 32 KiB, and JSON can take six bytes for one.
const HEADER_BYTES_MAX: usize = 256 << 10;
const FIELDS_MAX: usize = 128;
/// Enough for a send's or a pull's fields with a signature.
const FIELDS_USUAL: usize = 16;

pub const REPLY_FLAG: i32 = 1;
pub const ONEWAY_FLAG: i32 = 2;
/// By their numbers in a binary header.
pub const LANGUAGES: [&str; 13] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP",
    "OMS", "RUST",
];

/// How a header is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json = 0,
    Binary = 1,
}

/// Why some bytes are not a frame. The stream cannot go on after one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("this looks like TLS, which the broker does not speak")]
    Tls,
    #[error("a frame of {0} bytes is outside the limits of 8 bytes and 16 MiB")]
    Length(u64),
    #[error("a header of {0} bytes is longer than its frame or than 256 KiB")]
    HeaderLength(usize),
    #[error("unknown header encoding {0}")]
    Encoding(u8),
    #[error("the binary header is cut short, has over {FIELDS_MAX} fields, or is not UTF-8")]
    Binary,
    /// It has no more than the place, because the text may hold a credential.
    #[error("the JSON header is not valid near byte {0}")]
    Json(usize),
}

/// A request or a reply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    pub encoding: Encoding,
    pub code: i32,
    pub language: &'static str,
    pub version: i32,
    pub opaque: i32,
    pub flag: i32,
    pub remark: Cow<'a, str>,
    pub fields: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub body: Cow<'a, [u8]>,
}

/// The whole length of the frame that `bytes` start with, once its first four bytes are there.
#[inline]
pub fn length(bytes: &[u8]) -> Result<Option<usize>, Malformed> {
    let Some(word) = bytes.first_chunk() else { return Ok(None) };
    match u64::from(u32::from_be_bytes(*word)) + 4 {
        length if (8..=FRAME_BYTES_MAX as u64).contains(&length) => Ok(Some(length as usize)),
        _ if word[0] == 0x16 => Err(Malformed::Tls),
        length => Err(Malformed::Length(length)),
    }
}

#[inline]
fn language(name: &str) -> &'static str {
    LANGUAGES.into_iter().find(|known| *known == name).unwrap_or("OTHER")
}

impl<'a> Frame<'a> {
    /// Takes the first frame off `bytes`, if all of it is there.
    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Result<Option<Self>, Malformed> {
        let whole = length(bytes)?.and_then(|length| bytes.split_off(..length));
        let Some(mut rest) = whole.map(|whole| &whole[4..]) else { return Ok(None) };
        let (encoding, header_bytes) = (rest.get_u8(), rest.get_uint(3) as usize);
        let header = rest.split_off(..header_bytes).filter(|_| header_bytes <= HEADER_BYTES_MAX);
        let header = header.ok_or(Malformed::HeaderLength(header_bytes))?;
        let frame = match encoding {
            0 => Self::from_json(header)?,
            1 => Self::from_binary(header).ok_or(Malformed::Binary)?,
            other => return Err(Malformed::Encoding(other)),
        };
        Ok(Some(Self { body: rest.into(), ..frame }))
    }

    fn from_binary(mut header: &'a [u8]) -> Option<Self> {
        let text = |from: &mut &'a [u8], length_bytes: usize| {
            let length = from.try_get_uint(length_bytes).ok()? as usize;
            str::from_utf8(from.split_off(..length)?).ok().map(Cow::Borrowed)
        };
        let mut frame = Self {
            encoding: Encoding::Binary,
            code: header.try_get_i16().ok()?.into(),
            language: LANGUAGES.get(usize::from(header.try_get_u8().ok()?)).unwrap_or(&"OTHER"),
            version: header.try_get_i16().ok()?.into(),
            opaque: header.try_get_i32().ok()?,
            flag: header.try_get_i32().ok()?,
            remark: text(&mut header, 4)?,
            fields: Vec::with_capacity(FIELDS_USUAL),
            body: Cow::default(),
        };
        let field_bytes = header.try_get_u32().ok()? as usize;
        let mut fields = header.get(..field_bytes)?;
        while !fields.is_empty() && frame.fields.len() < FIELDS_MAX {
            frame.fields.push((text(&mut fields, 2)?, text(&mut fields, 4)?));
        }
        fields.is_empty().then_some(frame)
    }

    fn from_json(header: &'a [u8]) -> Result<Self, Malformed> {
        // Checking all of it at once spares the parser a check for each string.
        let text = str::from_utf8(header).map_err(|error| Malformed::Json(error.valid_up_to()))?;
        Self::from_compact_json(text).map_or_else(|| Self::from_any_json(text), Ok)
    }

    /// Agrees with [`Self::from_any_json`] wherever it has an answer.
    #[inline]
    pub(super) fn from_compact_json(text: &'a str) -> Option<Self> {
        let (mut frame, mut rest) =
            (Self { language: "OTHER", ..Self::default() }, Compact::new(text));
        frame.fields.reserve_exact(FIELDS_USUAL);
        // One bit for each member, and the lowest for the code, which must be there.
        let mut seen = 0;
        rest.object(|name, value| {
            let bit = match name {
                "code" => value.number().map(|code| frame.code = code).and(Some(1)),
                "version" => value.number().map(|version| frame.version = version).and(Some(2)),
                "opaque" => value.number().map(|opaque| frame.opaque = opaque).and(Some(4)),
                "flag" => value.number().map(|flag| frame.flag = flag).and(Some(8)),
                "language" => {
                    value.text().map(|name| frame.language = language(&name)).and(Some(16))
                }
                "remark" => value.text_into(&mut frame.remark).and(Some(32)),
                "extFields" => {
                    let field = |name: &'a str, value: &mut Compact<'a>| {
                        // A pair that is built first and moved then stalls on its own stores.
                        frame.fields.push(const { (Cow::Borrowed(""), Cow::Borrowed("")) });
                        let field = frame.fields.last_mut()?;
                        field.0 = name.into();
                        value.text_into(&mut field.1)?;
                        (frame.fields.len() <= FIELDS_MAX).then_some(())
                    };
                    value.object(field).and(Some(64))
                }
                _ => value.text().and(Some(0)),
            }?;
            (seen & bit == 0).then(|| seen |= bit)
        })?;
        (seen & 1 != 0 && rest.rest().is_empty()).then_some(frame)
    }

    pub(super) fn from_any_json(text: &'a str) -> Result<Self, Malformed> {
        let json: JsonHeader<'a> =
            serde_json::from_str(text).map_err(|error| Malformed::Json(error.column()))?;
        Ok(Self {
            encoding: Encoding::Json,
            code: json.code,
            language: language(&json.language.0),
            version: json.version,
            opaque: json.opaque,
            flag: json.flag,
            remark: json.remark.0,
            fields: json.fields.unwrap_or_default().0,
            body: Cow::default(),
        })
    }

    /// A field's value. As in RocketMQ, an empty one is absent.
    #[inline(always)]
    pub fn field(&self, name: &str) -> Option<&str> {
        // A send's names are single letters, which this compares without a call.
        for (other, value) in &self.fields {
            if other.len() == name.len()
                && other.bytes().next() == name.bytes().next()
                && (name.len() == 1 || other == name)
            {
                return Some(&**value).filter(|value| !value.is_empty());
            }
        }
        None
    }

    pub fn is_reply(&self) -> bool {
        self.flag & REPLY_FLAG != 0
    }

    pub fn into_owned(self) -> Frame<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        Frame {
            remark: own(self.remark),
            fields: self.fields.into_iter().map(|(name, value)| (own(name), own(value))).collect(),
            body: Cow::Owned(self.body.into_owned()),
            ..self
        }
    }
}

#[derive(Deserialize)]
struct JsonHeader<'a> {
    code: i32,
    #[serde(borrow, default)]
    language: Scalar<'a>,
    #[serde(default)]
    version: i32,
    #[serde(default)]
    opaque: i32,
    #[serde(default)]
    flag: i32,
    #[serde(borrow, default)]
    remark: Scalar<'a>,
    #[serde(borrow, default, rename = "extFields")]
    fields: Option<Fields<'a>>,
}

/// Any JSON scalar, as text. Java sends only strings, but C++ clients send numbers too.
#[derive(Default)]
struct Scalar<'a>(Cow<'a, str>);

#[derive(Default)]
struct Fields<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

macro_rules! visit_as_text {
    ($($visit:ident: $kind:ty),*) => {$(
        fn $visit<E>(self, value: $kind) -> Result<Self, E> {
            Ok(Self(value.to_string().into()))
        }
    )*};
}

impl<'de: 'a, 'a> Visitor<'de> for Scalar<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self, E> {
        Ok(Self(text.into()))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    visit_as_text!(visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64);
}

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((Scalar(name), Scalar(value))) = map.next_entry()? {
            if self.0.len() == FIELDS_MAX {
                return Err(M::Error::custom("too many fields"));
            }
            self.0.push((name, value));
        }
        Ok(self)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Fields<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::with_capacity(FIELDS_USUAL)))
    }
}

/// Takes the first message off a batch's body: its flag, its body and its encoded properties.
#[inline]
pub fn take_batch_entry<'a>(batch: &mut &'a [u8]) -> Option<(i32, &'a [u8], &'a [u8])> {
    // The entry's size, a magic number and a CRC, which RocketMQ's broker ignores as well.
    batch.split_off(..12)?;
    let flag = batch.try_get_i32().ok()?;
    let mut piece = |length_bytes| {
        let length = batch.try_get_uint(length_bytes).ok()? as usize;
        batch.split_off(..length)
    };
    Some((flag, piece(4)?, piece(2)?))
}
