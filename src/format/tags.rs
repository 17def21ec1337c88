//! Tag expressions: `*`, or tags joined by `||`.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::Arc;

use super::java_hash;
use crate::error::Error;

const EXPRESSION_BYTES_MAX: usize = 1 << 16;

/// Which tags a read wants. The default takes every message.
///
/// ```
/// let filter: ringstore::TagFilter = "paid || refund".parse()?;
/// assert!(filter.matches(Some("refund")) && !filter.matches(None));
/// # Ok::<(), ringstore::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagFilter(Option<Arc<Tags>>);

#[derive(Debug, PartialEq, Eq)]
struct Tags {
    names: BTreeSet<String>,
    hashes: BTreeSet<i32>,
}

impl TagFilter {
    /// Whether a message with `tag` passes.
    pub fn matches(&self, tag: Option<&str>) -> bool {
        self.0.as_ref().is_none_or(|tags| tag.is_some_and(|tag| tags.names.contains(tag)))
    }

    /// Whether it lets every message through.
    pub fn takes_all(&self) -> bool {
        self.0.is_none()
    }

    /// Whether a queue entry could pass. A code wider than a hash is a due time or an address in
    /// RocketMQ's queue extension, and says nothing of the tag.
    #[inline]
    pub(crate) fn may_match(&self, tag_code: i64) -> bool {
        match (&self.0, i32::try_from(tag_code)) {
            (Some(tags), Ok(hash)) => tags.hashes.contains(&hash),
            _ => true,
        }
    }
}

impl FromStr for TagFilter {
    type Err = Error;

    fn from_str(expression: &str) -> Result<Self, Error> {
        let refuse = |reason: &str| Err(Error::InvalidArgument(format!("tag expression {reason}")));
        if expression.len() > EXPRESSION_BYTES_MAX {
            return refuse("is longer than 64 KiB");
        }
        if matches!(expression.trim(), "" | "*") {
            return Ok(Self(None));
        }
        let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        let names: BTreeSet<String> = tags.map(str::to_owned).collect();
        if names.is_empty() {
            return refuse("names no tag: write `A || B`, or `*` for all");
        }
        let hashes = names.iter().map(|tag| java_hash(0, tag.as_bytes())).collect();
        Ok(Self(Some(Arc::new(Tags { names, hashes }))))
    }
}
