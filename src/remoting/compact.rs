//! JSON as clients write it: no white space, and hardly an escape. Reading and writing just that
//! takes a third of a general parser's time, which would be the largest cost of a send.
//!
//! Whatever is not in that form is left to `serde_json`, which also finds the errors.

use std::borrow::Cow;

const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// Where the first byte is that a JSON string cannot hold as it is.
#[inline]
fn find_special(bytes: &[u8]) -> Option<usize> {
    let (words, rest) = bytes.as_chunks();
    for (index, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        // The lowest byte that borrows is the first one under the bound.
        let under = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
        let equal = |byte: u8| under(word ^ (ONES * u64::from(byte)), 1);
        let found = (under(word, b' ') | equal(b'"') | equal(b'\\')) & (ONES << 7);
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    let found = rest.iter().position(|byte| matches!(byte, ..b' ' | b'"' | b'\\'));
    Some(words.len() * 8 + found?)
}

/// Appends `text` as the inside of a JSON string.
#[inline(always)]
pub fn put_escaped(out: &mut Vec<u8>, text: &str) {
    let mut rest = text.as_bytes();
    while let Some(at) = find_special(rest) {
        let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
        out.extend_from_slice(&rest[..at]);
        out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(rest[at] >> 4), hex(rest[at] & 15)]);
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
}

/// A place in a text. `None` from any call means that the text is not compact.
pub struct Compact<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Compact<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    #[inline(always)]
    fn skip(&mut self, token: u8) -> Option<()> {
        (*self.text.as_bytes().get(self.at)? == token).then(|| self.at += 1)
    }

    #[inline(always)]
    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        self.at += bytes;
        self.text.get(self.at - bytes..self.at)
    }

    /// Calls `member` with each name, to read the value after it.
    #[inline(always)]
    pub fn object(
        &mut self,
        mut member: impl FnMut(&'a str, &mut Self) -> Option<()>,
    ) -> Option<()> {
        self.skip(b'{')?;
        if self.skip(b'}').is_some() {
            return Some(());
        }
        loop {
            let name = self.plain()?;
            self.skip(b'"')?;
            self.skip(b':')?;
            member(name, self)?;
            if self.skip(b',').is_none() {
                return self.skip(b'}');
            }
        }
    }

    /// A string, up to its end or its first escape.
    #[inline(always)]
    fn plain(&mut self) -> Option<&'a str> {
        self.skip(b'"')?;
        self.run()
    }

    #[inline(always)]
    fn run(&mut self) -> Option<&'a str> {
        match self.rest() {
            // Half of a send's strings are one letter or digit.
            [b'0'..=b'9' | b'a'..=b'z', b'"', ..] => self.take(1),
            rest => self.take(find_special(rest)?),
        }
    }

    #[inline(always)]
    pub fn text(&mut self) -> Option<Cow<'a, str>> {
        let mut text = Cow::Borrowed("");
        self.text_into(&mut text).map(|()| text)
    }

    #[inline(always)]
    pub fn text_into(&mut self, text: &mut Cow<'a, str>) -> Option<()> {
        let start = self.plain()?;
        match self.skip(b'"') {
            Some(()) => *text = start.into(),
            None => *text = self.escaped(start)?.into(),
        }
        Some(())
    }

    /// Knows the escapes of the two bytes that separate properties.
    fn escaped(&mut self, start: &str) -> Option<String> {
        let mut text = String::with_capacity(start.len() + self.rest().len().min(256));
        text.push_str(start);
        while self.skip(b'"').is_none() {
            let [b'\\', b'u', b'0', b'0', b'0', digit @ (b'1' | b'2'), ..] = self.rest() else {
                return None;
            };
            self.at += 6;
            text.push(char::from(digit - b'0'));
            text.push_str(self.run()?);
        }
        Some(text)
    }

    #[inline(always)]
    pub fn number(&mut self) -> Option<i32> {
        let is_numeral = |byte: &u8| matches!(byte, b'-' | b'0'..=b'9');
        let digits = self.take(self.rest().iter().take_while(|byte| is_numeral(byte)).count())?;
        let is_padded = matches!(digits.as_bytes(), [b'0', _, ..] | [b'-', b'0', ..]);
        digits.parse().ok().filter(|_| !is_padded)
    }
}
