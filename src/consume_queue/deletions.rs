//! Which records belong to topics that were deleted after them.

use std::collections::BTreeMap;

/// Each deleted topic, and where in the log that last happened.
#[derive(Debug, Default)]
pub struct Deletions(pub BTreeMap<String, u64>);

impl Deletions {
    /// Notes the marker at `log_offset`.
    pub fn note(&mut self, topic: &str, log_offset: u64) {
        let latest = self.0.entry(topic.to_owned()).or_default();
        *latest = log_offset.max(*latest);
    }

    #[inline]
    pub fn cover(&self, topic: &[u8], log_offset: u64) -> bool {
        !self.0.is_empty()
            && (str::from_utf8(topic).ok().and_then(|topic| self.0.get(topic)))
                .is_some_and(|&deleted_at| log_offset <= deleted_at)
    }
}
