//! Every message in log order.

use std::ops::ControlFlow;
use std::path::Path;

use bytes::BytesMut;

use super::walk::{Met, Snapshot, damage_error, is_filler};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::store::StoredMessage;

/// Messages share buffers of this size, so that few need an allocation.
const BUFFER_BYTES: usize = 64 << 10;

/// What [`scan`] meets.
#[derive(Clone, Debug)]
pub enum Scanned {
    /// An intact message, with its body expanded. Prepared and rolled-back messages count too.
    Message(StoredMessage),
    /// A stretch of the log with no intact record, or a body that cannot be expanded.
    Damage(Error),
}

/// Shows `visit` every message of the store in `dir` in log order, until it breaks.
///
/// It changes nothing, needs no queue, index or config file, and goes on past damage. Beside a
/// running ringstore it ends with what was acknowledged when it began. What a crash left half
/// written at the end is no damage, and deleted topics are left out.
///
/// ```
/// use std::ops::ControlFlow;
/// use ringstore::inspect::{Scanned, scan};
/// use ringstore::{Message, Settings, Store};
///
/// # let dir = tempfile::tempdir()?;
/// # Store::open(&dir, Settings::new())?.put(&Message::new("orders", 0, "hello"))?;
/// let first = scan(&dir, &Settings::new(), |item| match item {
///     Scanned::Message(message) => ControlFlow::Break(message),
///     Scanned::Damage(_) => ControlFlow::Continue(()),
/// })?;
/// assert_eq!(first.break_value().unwrap().body(), b"hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn scan<B>(
    dir: impl AsRef<Path>,
    settings: &Settings,
    mut visit: impl FnMut(Scanned) -> ControlFlow<B>,
) -> Result<ControlFlow<B>> {
    let snapshot = Snapshot::of(dir.as_ref(), settings)?;
    let (segments, deletions) = (snapshot.segments(), snapshot.deletions()?);
    let mut buffer = BytesMut::new();
    let walked = snapshot.walk(segments.start(), |met| {
        Ok(match met {
            Met::Damage(range, flaw) => {
                visit(Scanned::Damage(damage_error(segments, &range, flaw)))
            }
            Met::Record(record)
                if is_filler(&record)
                    || record.deletes_topic()
                    || deletions.cover(record.topic(), record.log_offset()) =>
            {
                ControlFlow::Continue(())
            }
            Met::Record(record) => {
                if buffer.capacity() < record.bytes.len() {
                    buffer.reserve(record.bytes.len().max(BUFFER_BYTES));
                }
                buffer.extend_from_slice(record.bytes);
                let message = StoredMessage::new(buffer.split().freeze(), record.layout);
                let expanded = message.expand(settings.max_expanded_bytes, segments);
                visit(expanded.map_or_else(Scanned::Damage, Scanned::Message))
            }
        })
    })?;
    Ok(walked.map_continue(drop))
}
