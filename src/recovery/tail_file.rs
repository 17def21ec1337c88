//! Under `ASYNC_FLUSH`: the mapped file that is the tail buffer, and getting records back out of it.

use bytes::Bytes;

use crate::commit_log::{LivePage, Overlay, Rules, Scan, Segments, Step};
use crate::error::{Error, IoContext, Result, if_present};
use crate::io::{Access, Mapping};

const ATTEMPTS_MAX: usize = 1000;

/// Makes the file at its full size before it has its name: RocketMQ 5.5.1 deletes an empty one.
pub fn create(segments: &Segments, bytes: u64) -> Result<Mapping> {
    let path = segments.tail_path();
    segments.files.install(&path, |file| file.allocate(bytes))?;
    segments.files.disk.map(&path).doing("map", &path)
}

/// Empties the file, if there is one, once records in it have been cut from the log. After a power
/// cut, one of them could otherwise pass for the record that has taken its place.
pub fn erase(segments: &Segments) -> Result<()> {
    let file = if_present(segments.files.open(segments.tail_path(), Access::Write))?;
    let Some(file) = file else { return Ok(()) };
    super::torn_tail::write_zeros(&file, 0, file.size()?)?;
    file.sync()
}

/// The log from the record boundary `from` on, as far as the file holds whole records before
/// `visible`. Each holds its own position under its CRC, so nothing from an earlier lap can pass.
pub fn rescue(segments: &Segments, from: u64, visible: u64) -> Result<Bytes> {
    let file = match visible > from {
        true => if_present(segments.files.open(segments.tail_path(), Access::Read))?,
        false => None,
    };
    let Some(file) = file else { return Ok(Bytes::new()) };
    let capacity = file.size()?;
    if !capacity.is_power_of_two() {
        return Ok(Bytes::new());
    }
    // A blank marker holds no position. After a restart, with pages of any age, it proves nothing.
    let limit =
        if LivePage::is_of_this_boot(&segments.files)? { u64::MAX } else { segments.end_of(from) };
    let end = visible.min(limit).min(from + capacity);
    let mut bytes = vec![0; (end - from) as usize];
    let (head, wrapped) = bytes.split_at_mut((end - from).min(capacity - from % capacity) as usize);
    file.read(head, from % capacity)?;
    file.read(wrapped, 0)?;

    let mut scan =
        Scan::new(segments, Overlay { start: from, bytes: bytes.into() }, from..end, Rules::Stored);
    let mut whole_end = from;
    while let Step::Record(record) = scan.step()? {
        whole_end = record.end();
    }
    scan.source.bytes.truncate((whole_end - from) as usize);
    Ok(scan.source.bytes)
}

/// Repeats `attempt` while it answers `None`, because a live writer overwrote the file under it.
pub fn retry<T>(segments: &Segments, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let lacking =
        || Error::damaged(segments.tail_path(), 0, "it lacks records that were acknowledged");
    (0..ATTEMPTS_MAX).find_map(|_| attempt().transpose()).unwrap_or_else(|| Err(lacking()))
}
