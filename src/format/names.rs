//! What topics, groups and files may be called.

use std::hash::{Hash, Hasher};

use compact_str::CompactString;

use crate::error::{Error, Result};

/// The highest queue id that a put accepts.
pub const QUEUE_ID_MAX: u32 = (1 << 20) - 1;

pub const COMMIT_LOG: &str = "commitlog";
pub const CONSUME_QUEUE: &str = "consumequeue";
pub const INDEX: &str = "index";
pub const CONFIG: &str = "config";
pub const LOCK: &str = "lock";
pub const ABORT: &str = "abort";
pub const JAVA_CHECKPOINT: &str = "checkpoint";
/// Starts the name of everything that ringstore adds to the root, which RocketMQ does not scan.
pub const OWN_PREFIX: &str = "ringstore.";
pub const STATE: &str = "ringstore.state";
pub const TABLE: &str = "ringstore.checkpoint";
pub const LIVE_PAGE: &str = "ringstore.live";
pub const HISTORY: &str = "ringstore.history";
pub const REPAIRED: &str = "ringstore.repaired";
pub const LOST_ENDS: &str = "ringstore.lost-ends";
pub const STAGING: &str = "ringstore.staging";
pub const SET_ASIDE: &str = "ringstore.set-aside";
/// Lives in `commitlog/` on purpose: RocketMQ refuses a directory with a stray file there.
pub const TAIL_FILE: &str = "open-with-ringstore-first";

/// The name of a segment or queue file that starts at byte `start`.
pub fn offset_name(start: u64) -> String {
    format!("{start:020}")
}

pub fn parse_offset_name(name: &str) -> Option<u64> {
    let digits = name.len() == 20 && name.bytes().all(|byte| byte.is_ascii_digit());
    name.parse::<i64>().ok().filter(|_| digits).map(i64::cast_unsigned)
}

static ALPHABET: [bool; 256] = {
    let mut allowed = [false; 256];
    let mut byte = 0u8;
    while byte < 128 {
        allowed[byte as usize] =
            byte.is_ascii_alphanumeric() || matches!(byte, b'%' | b'_' | b'-' | b'|');
        byte += 1;
    }
    allowed
};

#[inline]
fn check(kind: &'static str, name: &str, limit: usize, too_long: &'static str) -> Result<()> {
    let reason = if name.is_empty() {
        "it is empty"
    } else if name.len() > limit {
        too_long
    } else if !name.bytes().all(|byte| ALPHABET[usize::from(byte)]) {
        "only A-Z a-z 0-9 % _ - and | are allowed"
    } else {
        return Ok(());
    };
    Err(Error::InvalidName { kind, name: name.chars().take(300).collect(), reason })
}

/// Checks a topic name against RocketMQ's rules.
#[inline]
pub fn check_topic(topic: &str) -> Result<()> {
    let limit = if topic.starts_with("%RETRY%") { 255 } else { 127 };
    check("topic", topic, limit, "it is longer than 127 bytes (255 for a %RETRY% topic)")
}

/// Checks a consumer group's name against RocketMQ's rules.
pub fn check_group(group: &str) -> Result<()> {
    check("group", group, 255, "it is longer than 255 bytes")
}

/// Whether a topic read from a record or a table can name a directory. Brokers make topics outside
/// the alphabet of [`check_topic`], so this refuses only what would escape or break a path.
#[inline]
pub fn is_safe_topic(topic: &[u8]) -> bool {
    (1..=255).contains(&topic.len())
        && !matches!(topic, b"." | b"..")
        // With no early exit, many bytes are checked at once.
        && topic.iter().fold(true, |ok, &byte| ok & byte.is_ascii_graphic() & (byte != b'/'))
}

/// Names one queue in a map.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    /// Most topics fit inline, which saves each look-up among many queues a cache miss.
    pub topic: CompactString,
    pub queue: u32,
}

/// Looks a [`QueueKey`] up without allocating.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueRef<'a> {
    pub topic: &'a [u8],
    pub queue: u32,
}

impl QueueKey {
    pub fn new(topic: &str, queue: u32) -> Self {
        Self { topic: topic.into(), queue }
    }

    #[inline]
    pub fn as_ref(&self) -> QueueRef<'_> {
        QueueRef { topic: self.topic.as_bytes(), queue: self.queue }
    }
}

impl QueueRef<'_> {
    pub fn to_key(self) -> QueueKey {
        QueueKey::new(&String::from_utf8_lossy(self.topic), self.queue)
    }
}

impl Hash for QueueRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self.topic);
        hasher.write_u32(self.queue);
    }
}

impl Hash for QueueKey {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.as_ref().hash(hasher);
    }
}

impl hashbrown::Equivalent<QueueKey> for QueueRef<'_> {
    #[inline]
    fn equivalent(&self, key: &QueueKey) -> bool {
        *self == key.as_ref()
    }
}
