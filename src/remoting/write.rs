//! Writing frames straight into a buffer, a field at a time.

use std::fmt::{self, Display, Write};
use std::ops::Range;

use bytes::BufMut;

use super::compact::put_escaped;
use super::frame::{Encoding, Frame, LANGUAGES};

/// The release whose protocol this is: 5.5.1. Clients choose features by it.
pub const VERSION: i16 = 515;
/// Every client and broker knows this one, which is not true of `RUST`.
const LANGUAGE: u8 = 7;

/// A frame whose header is being appended to a buffer.
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    encoding: Encoding,
    start: usize,
    fields_start: usize,
}

impl<'a> FrameWriter<'a> {
    #[inline]
    pub fn new(
        out: &'a mut Vec<u8>,
        encoding: Encoding,
        (code, opaque, flag): (i32, i32, i32),
        remark: &str,
    ) -> Self {
        let start = out.len();
        out.put_u64(0);
        match encoding {
            Encoding::Binary => {
                out.put_i16(code as i16);
                out.put_u8(LANGUAGE);
                out.put_i16(VERSION);
                out.put_i32(opaque);
                out.put_i32(flag);
                out.put_u32(remark.len() as u32);
                out.put_slice(remark.as_bytes());
                out.put_u32(0);
            }
            Encoding::Json => {
                for (name, number) in
                    [("{\"code\":", code), (",\"opaque\":", opaque), (",\"flag\":", flag)]
                {
                    out.put_slice(name.as_bytes());
                    out.put_slice(itoa::Buffer::new().format(number).as_bytes());
                }
                out.put_slice(b",\"version\":");
                out.put_slice(itoa::Buffer::new().format(VERSION).as_bytes());
                out.put_slice(b",\"language\":");
                put_json(out, LANGUAGES[usize::from(LANGUAGE)]);
                if !remark.is_empty() {
                    out.put_slice(b",\"remark\":");
                    put_json(out, remark);
                }
                out.put_slice(b",\"extFields\":{");
            }
        }
        Self { fields_start: out.len(), out, encoding, start }
    }

    #[inline(always)]
    pub fn text(&mut self, name: &str, value: &str) {
        self.field(name, |mut out| out.put(value));
    }

    #[inline(always)]
    pub fn number(&mut self, name: &str, value: impl itoa::Integer) {
        self.field(name, |out| {
            out.0.extend_from_slice(itoa::Buffer::new().format(value).as_bytes())
        });
    }

    /// As [`Self::text`], with no string in between.
    #[inline]
    pub fn display(&mut self, name: &str, value: impl Display) {
        self.field(name, |mut out| write!(out, "{value}").expect("writing to memory cannot fail"));
    }

    /// Leaves room for a value that needs no escapes, and says where in the buffer.
    #[inline]
    pub fn blank(&mut self, name: &str, bytes: usize) -> Range<usize> {
        let mut place = 0..0;
        self.field(name, |out| {
            place = out.0.len()..out.0.len() + bytes;
            out.0.resize(place.end, b' ');
        });
        place
    }

    #[inline(always)]
    fn field(&mut self, name: &str, put_value: impl FnOnce(Value<'_>)) {
        match self.encoding {
            Encoding::Binary => {
                self.out.put_u16(name.len() as u16);
                self.out.put_slice(name.as_bytes());
                self.out.put_u32(0);
                let value_start = self.out.len();
                put_value(Value(self.out, Encoding::Binary));
                self.patch(value_start - 4, self.out.len() - value_start);
            }
            Encoding::Json => {
                if self.out.len() > self.fields_start {
                    self.out.push(b',');
                }
                put_json(self.out, name);
                self.out.put_slice(b":\"");
                put_value(Value(self.out, Encoding::Json));
                self.out.push(b'"');
            }
        }
    }

    #[inline]
    fn patch(&mut self, at: usize, word: usize) {
        (&mut self.out[at..]).put_u32(word as u32);
    }

    /// Ends the header. The caller appends a body of `body_bytes`.
    #[inline]
    pub fn finish(mut self, body_bytes: usize) {
        match self.encoding {
            Encoding::Binary => {
                self.patch(self.fields_start - 4, self.out.len() - self.fields_start)
            }
            Encoding::Json => self.out.put_slice(b"}}"),
        }
        let header_bytes = self.out.len() - self.start - 8;
        self.patch(self.start, 4 + header_bytes + body_bytes);
        self.patch(self.start + 4, (self.encoding as usize) << 24 | header_bytes);
    }
}

/// Where a field's value goes.
struct Value<'a>(&'a mut Vec<u8>, Encoding);

impl Value<'_> {
    #[inline(always)]
    fn put(&mut self, text: &str) {
        match self.1 {
            Encoding::Binary => self.0.put_slice(text.as_bytes()),
            Encoding::Json => put_escaped(self.0, text),
        }
    }
}

impl Write for Value<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.put(text);
        Ok(())
    }
}

#[inline(always)]
fn put_json(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    put_escaped(out, text);
    out.push(b'"');
}

impl Frame<'_> {
    /// Appends the frame to `out`, under our own language and version.
    pub fn write(&self, out: &mut Vec<u8>) {
        let numbers = (self.code, self.opaque, self.flag);
        let mut writer = FrameWriter::new(out, self.encoding, numbers, &self.remark);
        self.fields.iter().for_each(|(name, value)| writer.text(name, value));
        writer.finish(self.body.len());
        out.put_slice(&self.body);
    }
}

impl Frame<'static> {
    /// A frame to build on. `code` is a request's or a reply's.
    pub fn new(code: i32) -> Self {
        Self { code, ..Self::default() }
    }

    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.push((name.into(), value.to_string().into()));
        self
    }

    #[must_use]
    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into().into(), ..self }
    }
}
