//! What a program does with an open store, each call held against the model.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::life::{Life, Signal, Waiter};
use super::model::{Queue, Sent, of_queue};
use super::queries::{QUEUES, Query, Sight, WORDS};
use crate::commit_log::Mark;
use crate::error::{Error, Result};
use crate::format::record::{self, PREFIX_BYTES};
use crate::{Message, Receipt};

/// Shorter than the background's idle tick, which must not be what completes a put.
const CALL_TIME_MAX: Duration = Duration::from_millis(100);
/// Nothing announces free space, so finding it takes ticks.
const CALL_TIME_MAX_AFTER_FULL_DISK: Duration = Duration::from_secs(2);

/// A put or a flush in flight.
pub struct Call {
    ids: Vec<i32>,
    future: Pin<Box<dyn Future<Output = Result<Vec<Receipt>>>>>,
    signal: Arc<Signal>,
    /// For a flush, what was visible when it began.
    flushes: u64,
}

impl Life {
    fn send(&self, messages: Vec<Sent>) -> (Vec<i32>, Vec<Message<'static>>) {
        let mut model = self.world.model.borrow_mut();
        let (ids, messages) = messages.into_iter().map(|sent| model.send(sent)).unzip();
        self.world.trace(format_args!("put {ids:?}"));
        (ids, messages)
    }

    fn start(&self, ids: Vec<i32>, future: impl Future<Output = Result<Vec<Receipt>>> + 'static) {
        let flushes = if ids.is_empty() { self.mark(Mark::Visible) } else { 0 };
        let call = Call { ids, future: Box::pin(future), signal: Signal::new(), flushes };
        self.calls.borrow_mut().push(call);
        self.take_stock();
    }

    /// Books the outcome of a put, and says whether it was acknowledged.
    fn conclude(&self, ids: &[i32], outcome: Result<Vec<Receipt>>) -> bool {
        self.world.trace(format_args!("puts {ids:?}: {:?}", outcome.as_ref().map(Vec::len)));
        let mut model = self.world.model.borrow_mut();
        let is_refused = !matches!(outcome, Ok(_) | Err(Error::OutcomeUnknown(_)));
        if is_refused && !self.world.is_dead() {
            ids.iter().for_each(|&id| model.refuse(id));
        }
        let Some(receipts) = self.world.outcome(outcome) else { return false };
        assert_eq!(receipts.len(), ids.len());
        for (&id, receipt) in ids.iter().zip(receipts) {
            model.acknowledge(id, receipt, self.is_sync());
        }
        true
    }

    pub fn poll_calls(&self) {
        self.calls.borrow_mut().retain_mut(|call| {
            if !call.signal.take() {
                return true;
            }
            let waker = Waker::from(Arc::clone(&call.signal));
            let polled = call.future.as_mut().poll(&mut Context::from_waker(&waker));
            let Poll::Ready(outcome) = polled else { return true };
            if self.conclude(&call.ids, outcome) {
                self.world.model.borrow_mut().promise(call.flushes, true);
            }
            false
        });
    }

    pub fn put(&self, sent: Sent) {
        let (ids, messages) = self.send(vec![sent]);
        let put = self.store.put_async(&messages[0]);
        self.start(ids, async { put.await.map(|receipt| vec![receipt]) });
    }

    pub fn put_batch(&self, batch: Vec<Sent>) {
        let (ids, messages) = self.send(batch);
        self.start(ids, self.store.put_batch_async(&messages));
    }

    pub fn try_put(&self, sent: Sent) {
        let (ids, messages) = self.send(vec![sent]);
        match self.store.try_put(&messages[0]) {
            Err(Error::Busy) => self.world.model.borrow_mut().refuse(ids[0]),
            put => self.start(ids, async { put?.await.map(|receipt| vec![receipt]) }),
        }
    }

    /// Whether a blocking put would find the log idle and with room, and so need no other thread.
    fn can_commit_alone(&self, sent: &Sent) -> bool {
        let (settings, segment_bytes) = (&self.settings, self.writer.shelf.segments.bytes);
        let size = record::encoded_size(&sent.message(), &settings.store_host) + PREFIX_BYTES;
        let (end, metrics) = (self.mark(Mark::Visible), self.store.metrics());
        self.is_sync()
            && settings.caller_commits
            && settings.commit_delay.is_zero()
            && self.waiter.get() == Waiter::Nobody
            && self.calls.borrow().is_empty()
            && self.reactors_rest()
            && end > self.opened_at
            && end % segment_bytes + size as u64 <= segment_bytes
            && size as u64 <= settings.write_bytes
            && metrics.dispatch_lag_bytes() < segment_bytes
            && self.writer.shelf.derived.lock().unfiled_bytes() < settings.entry_bytes_max() / 2
    }

    /// A blocking put where that cannot block for ever, else one that is polled.
    pub fn put_blocking(self: &Rc<Self>, sent: Sent) {
        if !self.can_commit_alone(&sent) {
            return self.put(sent);
        }
        let (ids, messages) = self.send(vec![sent]);
        let outcome = self.waiting(Waiter::Writer, || self.store.put(&messages[0]));
        self.conclude(&ids, outcome.map(|receipt| vec![receipt]));
        self.take_stock();
    }

    pub fn flush(&self) {
        self.world.trace(format_args!("flush"));
        let flush = self.store.flush_async();
        self.start(Vec::new(), async { flush.await.map(|()| Vec::new()) });
    }

    pub fn drop_a_call(&self) {
        let mut calls = self.calls.borrow_mut();
        if !calls.is_empty() {
            let index = self.world.machine.below(calls.len() as u64);
            let call = calls.remove(index as usize);
            self.world.model.borrow_mut().allow_to_vanish(|id| call.ids.contains(&id));
        }
    }

    /// Runs until every call has its answer.
    pub fn await_calls(self: &Rc<Self>) {
        let interleaves = self.interleaves.replace(false);
        let is_done = || self.calls.borrow().is_empty();
        let is_answered = self.run_until(CALL_TIME_MAX, is_done)
            || self.world.machine.troubles().was_full
                && self.run_until(CALL_TIME_MAX_AFTER_FULL_DISK, is_done);
        assert!(is_answered, "a put or a flush hangs: {:?}", self.store.metrics());
        self.interleaves.set(interleaves);
    }

    /// Leaves the store alone for `time`, and expects what it promises to do unasked by then.
    pub fn idle(self: &Rc<Self>, time: Duration) {
        self.world.trace(format_args!("idle for {time:?}"));
        let interleaves = self.interleaves.replace(false);
        self.await_calls();
        let visible = self.mark(Mark::Visible);
        self.run_for(time);
        self.watch_log();
        if self.is_healthy() {
            let mut model = self.world.model.borrow_mut();
            let synced =
                model.count_before(visible.saturating_sub(self.settings.flush_pages * 4096));
            let synced = model.log[..synced].last().map_or(0, |last| last.end);
            model.promise(synced, true);
            if time >= self.settings.flush_interval {
                assert!(self.mark(Mark::Durable) >= visible, "no sync came within the interval");
            }
            if time >= Duration::from_secs(1) && !self.world.machine.state().is_full {
                let version = model.offsets_version();
                model.offsets_saved(version);
            }
        }
        self.interleaves.set(interleaves);
    }

    /// Frees space, and expects appends to resume unaided.
    pub fn make_room(self: &Rc<Self>) {
        self.world.trace(format_args!("space is freed"));
        self.world.machine.state().is_full = false;
        self.idle(Duration::from_secs(1));
        if self.is_healthy() && !self.world.machine.state().is_full {
            assert!(self.writer.log.refusal().is_none(), "appends do not resume");
        }
    }

    pub fn ask(&self, query: Query) {
        self.world.trace(format_args!("ask {query:?}"));
        let (records, start) = (self.watch_log(), self.writer.shelf.segments.start());
        let answer = query.ask(&self.store);
        let troubles = self.world.machine.troubles();
        if let Err(error) = &answer {
            // Only mending a damaged file takes space.
            assert!(!error.is_out_of_space() || self.world.is_damaged.get(), "{error}");
        }
        if let Some(answer) = self.world.outcome(answer) {
            let sight = Sight { records: records..=records, start: start..=start };
            query.check(&answer, &self.world.model.borrow(), &sight, troubles.had_error);
        }
        self.take_stock();
    }

    pub fn check_everything(&self) {
        for queue in QUEUES {
            self.ask(Query::Queue { queue, from: 0, count: usize::MAX, tag: None });
        }
        for (topic, _) in QUEUES.into_iter().filter(|queue| queue.1 == 0) {
            WORDS.into_iter().for_each(|key| self.ask(Query::Key { topic, key, page: 1000 }));
        }
    }

    /// Asks a reader in another process, while the writer goes on.
    pub fn ask_follower(self: &Rc<Self>, query: Query) {
        self.world.trace(format_args!("ask the follower {query:?}"));
        let records = self.watch_log();
        let follower = self.waiting(Waiter::Follower, || self.world.follower());
        let segments = &follower.engine().shelf.segments;
        let start = segments.start();
        let answer = match query.is_atomic() {
            true => self.waiting(Waiter::Follower, || query.ask(&follower)),
            false => query.ask(&follower),
        };
        let answer = answer.expect("a follower reads");
        if !self.world.is_dead() {
            let sight =
                Sight { records: records..=self.watch_log(), start: start..=segments.start() };
            let is_overtaken = self.writer.shelf.segments.start() > segments.start();
            let may_stop_early = is_overtaken && matches!(query, Query::Log { .. });
            query.check(&answer, &self.world.model.borrow(), &sight, may_stop_early);
        }
    }

    pub fn commit_offset(&self, group: &'static str, queue: Queue, back: u64) {
        self.watch_log();
        let mut model = self.world.model.borrow_mut();
        let offset = model.next_offset(queue).saturating_sub(back);
        self.world.trace(format_args!("commit {offset} for {group} in {queue:?}"));
        if self.world.outcome(self.store.commit_offset(group, queue.0, queue.1, offset)).is_some() {
            model.change_offsets(|offsets| offsets.extend([((group, queue), offset)]));
        }
        drop(model);
        self.allow_retention();
    }

    /// Says whether they are saved.
    pub fn save_offsets(self: &Rc<Self>) -> bool {
        let version = self.world.model.borrow().offsets_version();
        let saved = self.waiting(Waiter::Writer, || self.store.save_offsets());
        let is_saved = self.world.outcome(saved).is_some();
        if is_saved {
            self.world.model.borrow_mut().offsets_saved(version);
        }
        self.take_stock();
        is_saved
    }

    /// The steps of `Store::delete_topic`, which itself would block this thread.
    pub fn delete_topic(self: &Rc<Self>, topic: &'static str) {
        self.world.trace(format_args!("delete {topic}"));
        let forget =
            |offsets: &mut super::model::Offsets| offsets.retain(|key, _| key.1.0 != topic);
        self.world.model.borrow_mut().change_offsets(forget);
        self.writer.shelf.offsets.change(|offsets| offsets.remove_topic(topic));
        if self.save_offsets() {
            self.put(Sent { queue: (topic, 0), deletes_topic: true, ..Sent::default() });
            self.flush();
        }
    }

    pub fn delete_before(self: &Rc<Self>, log_offset: u64) {
        self.world.trace(format_args!("delete before {log_offset}"));
        self.flush();
        self.await_calls();
        self.watch_log();
        let mut model = self.world.model.borrow_mut();
        model.may_expire = model.may_expire.max(log_offset);
        drop(model);
        self.world.outcome(self.waiting(Waiter::Writer, || self.writer.delete_before(log_offset)));
        self.take_stock();
    }

    /// Tells the model how much of the log the retention rules give up now.
    pub fn allow_retention(&self) {
        let (settings, mut model) = (&self.settings, self.world.model.borrow_mut());
        let end = self.mark(Mark::Durable);
        let by_size = settings.retention_bytes.map_or(0, |limit| {
            end.saturating_sub(limit).next_multiple_of(self.writer.shelf.segments.bytes)
        });
        let by_age = settings.retention_age.map_or(0, |_| end);
        let needed = |queue: Queue| {
            let groups = model.offsets.keys().filter(|key| key.1.0 == queue.0);
            let consumed = groups.map(|key| model.offsets.get(&(key.0, queue)).map_or(0, |at| *at));
            let unread = of_queue(&model.log, queue).skip(consumed.min().unwrap_or(0) as usize);
            unread.map(|stored| stored.log_offset).find(|&at| at >= model.may_expire).unwrap_or(end)
        };
        let by_consumption = QUEUES.into_iter().filter(|_| settings.retention_consumed).map(needed);
        let by_consumption = by_consumption.min().unwrap_or(0);
        model.may_expire = model.may_expire.max(by_size).max(by_age).max(by_consumption);
    }
}
