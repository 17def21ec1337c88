//! Agreeing where the stream starts, on both sides.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::RESEED;
use super::link::{Break, Link};
use super::master::Seat;
use super::peers::Holding;
use super::wire::{self, Dialect, Frame, Garbled, Hello, Kind, Welcome};
use crate::background::{Shelf, Writer};
use crate::commit_log::{Edge, Tap};
use crate::error::{Error, Result};
use crate::format::state::{Encoded, QueueRow, Table};
use crate::metadata::History;
use crate::recovery::rewind;

/// So much of the log before the point of resuming is compared, whatever the histories say.
const SAMPLE_BYTES: u64 = 64 << 10;

pub fn expired(wanted: u64, first: u64, dialect: Dialect) -> Break {
    let remedy = if dialect.is_own() { RESEED } else { "start it with an empty store" };
    Break::Refused(format!(
        "the slave needs log offset {wanted}, which has expired: the master's log starts at \
         {first}; {remedy}"
    ))
}

/// The master's part, with either kind of slave.
pub fn receive_slave(seat: &Seat, link: &mut Link<'_>) -> Result<Holding, Break> {
    let writer = &*seat.hub.writer;
    if link.peek_word()? != wire::OFFER {
        let reported = link.expect(Kind::Report)?.offset;
        return receive_classic_slave(seat, reported);
    }
    link.skip(16)?;
    link.send_bytes(&wire::GREETING, &[])?;
    link.dialect = Dialect::Own { payload_bytes_max: wire::FROM_SLAVE_BYTES_MAX };
    let hello: Hello = link.expect(Kind::Hello)?.decode()?;
    let sent_max = seat.hub.sent_max.load(Ordering::Acquire);
    let welcome = welcome(writer, &hello, link.dialect)?;
    link.send(Frame::new(Kind::Welcome, 0, &wire::encode(&welcome)))?;

    let (reported, resume) = (link.expect(Kind::Report)?.offset, welcome.resume);
    if reported != resume {
        return Err(Break::Refused(format!(
            "it reports log offset {reported} in place of {resume}"
        )));
    }
    // A put may still wait for a report that was lost with the last connection.
    let confirmed = if hello.start < hello.end && resume <= sent_max { resume } else { 0 };
    Ok(Holding { instance: Some(hello.instance), reported, confirmed })
}

fn receive_classic_slave(seat: &Seat, reported: u64) -> Result<Holding, Break> {
    let writer = &*seat.hub.writer;
    let (first, end) = (writer.shelf.segments.start(), writer.log.edge(Edge::Durable)?);
    if seat.hub.peers.overshoots(seat.address.ip(), reported, end) {
        return Err(Break::Refused(format!(
            "it reports log offset {reported}, which this master's log had not reached; start it \
             with an empty store"
        )));
    } else if (1..first).contains(&reported) {
        return Err(expired(reported, first, Dialect::ClassicFromSlave));
    }
    Ok(Holding { instance: None, reported: reported.max(first), confirmed: 0 })
}

fn welcome(writer: &Writer, hello: &Hello, dialect: Dialect) -> Result<Welcome, Break> {
    let (shelf, segments) = (&*writer.shelf, &writer.shelf.segments);
    let encoded = stored_encoded(writer)?;
    let history = History::read(&shelf.files)?;
    let history = history.ok_or(Break::Refused("the master has lost its id; reopen it".into()))?;
    if hello.segment_bytes != segments.bytes {
        return Err(Break::Refused(format!(
            "the slave's segments have {} bytes and the master's {1}: give the slave \
             mappedFileSizeCommitLog={1}, and {RESEED}",
            hello.segment_bytes, segments.bytes
        )));
    }
    let (first, is_empty) = (segments.start(), hello.start >= hello.end);
    let resume = match is_empty {
        true => first,
        false => shared_end(&history, writer.log.edge(Edge::Filled)?, hello)?,
    };
    let sample_start = resume.saturating_sub(SAMPLE_BYTES).max(first).max(hello.start).min(resume);
    let sample = Tap::new(&writer.log).read(sample_start..resume);
    let queues = if is_empty && first > 0 { shortened_queues(writer)? } else { Vec::new() };
    match segments.start() {
        now if now > first => Err(Break::Lost("retention ran during the handshake".into())),
        _ if resume < first => Err(expired(resume, first, dialect)),
        _ => {
            let sample_crc = libdeflater::crc32(&sample?);
            Ok(Welcome { history, encoded, resume, sample_start, sample_crc, queues })
        }
    }
}

/// Where a slave's log stops being this master's, which ends at `end`.
fn shared_end(history: &History, end: u64, hello: &Hello) -> Result<u64, Break> {
    let refuse = |reason: String| Err(Break::Refused(format!("{reason}; {RESEED}")));
    match &hello.history {
        Some(other) if other.store != history.store => refuse(format!(
            "the slave is a copy of another store: its id is {:016x} and the master's {:016x}",
            other.store, history.store
        )),
        Some(other) => match history.shared_until(other).map(|it| it.min(end).min(hello.end)) {
            Some(shared) if shared >= hello.start => Ok(shared),
            _ => refuse("the slave's log has nothing in common with the master's".into()),
        },
        // Only its bytes can vouch for a log that came from RocketMQ or from a copy of the files.
        None if hello.end <= end => Ok(hello.end),
        None => refuse(format!(
            "the slave has no store id, and its log goes on to offset {}, beyond the master's",
            hello.end
        )),
    }
}

/// Every queue that starts above offset 0, as it was where the log starts.
fn shortened_queues(writer: &Writer) -> Result<Vec<QueueRow>> {
    let shelf: &Shelf = &writer.shelf;
    writer.catch_up()?;
    let keys: Vec<_> = shelf.derived.lock().queues.iter().map(|queue| queue.0.clone()).collect();
    let mut rows = Vec::new();
    for key in keys {
        let first = shelf.bounds(&key, true)?.unwrap_or_default().first;
        let row = QueueRow { topic: key.topic.into(), queue: key.queue, base: first, next: first };
        rows.extend((first > 0).then_some(row));
    }
    Ok(rows)
}

/// Which records have a whole-record CRC. A store that opened on a full disk has not saved its
/// epoch yet, and cannot replicate before it has.
pub fn stored_encoded(writer: &Writer) -> Result<Encoded> {
    let keeper = writer.keeper.lock();
    keeper.debt.is_none().then(|| keeper.state.state.encoded.clone()).ok_or(Error::DiskFull)
}

/// Durably changes which records must have a whole-record CRC, before any of them is appended.
pub fn adopt_encoded(writer: &Writer, encoded: Encoded) -> Result<()> {
    let mut keeper = writer.keeper.lock();
    writer.shelf.segments.adopt(&encoded);
    writer.shelf.segments.own_from(encoded.open_from().unwrap_or(u64::MAX));
    let has_changed = keeper.state.state.encoded != encoded;
    keeper.state.state.encoded = encoded;
    keeper.state.save()?;
    if has_changed { rewind::tell_followers(&writer.shelf.files) } else { Ok(()) }
}

/// The slave's part with a master of ours, after its greeting. `held` is its log, all durable.
pub fn join_master(
    writer: &Writer,
    link: &mut Link<'_>,
    instance: u64,
    held: Range<u64>,
) -> Result<(), Break> {
    let (files, segment_bytes) = (&writer.shelf.files, writer.shelf.segments.bytes);
    link.dialect = Dialect::Own { payload_bytes_max: wire::FROM_MASTER_BYTES_MAX };
    let known = History::read(files)?;
    let hello =
        Hello { instance, segment_bytes, history: known.clone(), start: held.start, end: held.end };
    link.send(Frame::new(Kind::Hello, 0, &wire::encode(&hello)))?;
    let Welcome { history, encoded, resume, sample_start, sample_crc, queues } =
        link.expect(Kind::Welcome)?.decode()?;

    let table = Table { queues, queues_until: resume, ..Table::default() };
    let fits = match held.is_empty() {
        true => resume.is_multiple_of(segment_bytes),
        false => {
            let lowest = resume.saturating_sub(SAMPLE_BYTES).max(held.start);
            (lowest..=resume).contains(&sample_start) && resume <= held.end
        }
    };
    if !(fits && table.is_sane() && history.is_sane() && encoded.is_sane()) {
        return Err(Garbled::Payload.into());
    }
    if held.is_empty() {
        if held.start.max(resume) > 0 {
            rewind::start_at(writer, resume, table.queues)?;
        }
    } else if libdeflater::crc32(&Tap::new(&writer.log).read(sample_start..resume)?) != sample_crc {
        let reason = format!("the slave's log differs from the master's before offset {resume}");
        return Err(Break::Refused(format!("{reason}; {RESEED}")));
    } else if resume < held.end {
        let (kept, len) = (rewind::cut_back(writer, resume)?, held.end - resume);
        let kept = kept.display();
        tracing::warn!(
            "cut {len} bytes at log offset {resume} that the master lacks; kept in {kept}"
        );
    }
    // Only now, or a crash would leave the different suffix under the master's epochs.
    if known.as_ref() != Some(&history) {
        history.write(files)?;
    }
    Ok(adopt_encoded(writer, encoded)?)
}
