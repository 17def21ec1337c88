//! The library's calls, but for those of replication.

use std::fs;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringstore::{
    Boundary, ConfigDocument, FindRequest, GroupConfig, LogOffset, Position, Put, Reactor,
    ReadRequest, Receipt, Settings, Store, TopicConfig, inspect,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::forms::{Form, call};
use crate::shape::{QUEUES_PER_TOPIC, Sample, Shape, topic};
use crate::table::{ROUNDS, Table, timed};

pub fn time(table: &mut Table, shape: &Shape) -> Result<()> {
    whole_store(table, shape)?;
    let open = || Store::open(&shape.dir, Settings::new());
    table.time_forms("`open`", ROUNDS, |form, _| {
        call!(form, open / open_async, &shape.dir, Settings::new())
    })?;
    table.time_forms("`open_read_only`", ROUNDS, |form, _| {
        call!(form, open_read_only / open_read_only_async, &shape.dir, Settings::new())
    })?;
    table.time_forms("`close`, after a put", ROUNDS, |form, round| {
        let store = open()?;
        store.put(&shape.sample(round).message())?;
        call!(form, close / close_async, &store)
    })?;

    let store = open()?;
    reads(table, shape, &store)?;
    writes(table, shape, &store)?;
    offsets(table, shape, &store)?;
    catalog(table, shape, &store)?;
    let reader = Store::open_read_only(&shape.dir, Settings::new())?;
    table.time_forms("`read`, read-only beside a writer", ROUNDS, |form, round| {
        read(form, &reader, shape.sample(30 * ROUNDS + round), 1)
    })?;
    table.time("`consumer_offset`, read-only", |round| {
        let Sample { group, topic, queue, .. } = shape.sample(round);
        reader.consumer_offset(group, topic, *queue)
    })?;
    reader.close()?;
    store.close()?;
    settings(table, shape)
}

fn request(sample: &Sample) -> ReadRequest {
    ReadRequest::new(&sample.topic, sample.queue, sample.offset)
}

/// Fails a look-up that found nothing.
fn found<T>((time, value): (Duration, Option<T>)) -> Result<(Duration, T)> {
    Ok((time, value.context("not found")?))
}

fn read(form: Form<'_>, store: &Store, at: &Sample, count: usize) -> Result<(Duration, ())> {
    let (time, batch) = call!(form, read / read_async, store, &request(at).max_messages(count))?;
    ensure!(batch.messages.first().is_some_and(|first| first.id() == at.id), "a wrong message");
    Ok((time, ()))
}

/// Each row has samples of its own, so that it does not find what another row left in the cache.
fn reads(table: &mut Table, shape: &Shape, store: &Store) -> Result<()> {
    let mut samples = (2 * ROUNDS..).map(|round| shape.sample(round));
    let mut next = || samples.next().expect("they repeat");
    for (name, count) in [("`read`, 1 message", 1), ("`read`, 256 messages", 256)] {
        table.time_forms(name, ROUNDS, |form, _| read(form, store, next(), count))?;
    }
    table.time_forms("`read`, a tag that none has", ROUNDS, |form, _| {
        call!(form, read / read_async, store, &request(next()).tags("absent".parse()?))
    })?;
    table.time_forms("`read_log`, 256 messages", ROUNDS, |form, _| {
        call!(form, read_log / read_log_async, store, next().id.log_offset, 256, 4 << 20)
    })?;
    table.time_forms("`record_at`", ROUNDS, |form, _| {
        found(call!(form, record_at / record_at_async, store, next().id.log_offset)?)
    })?;
    table.time_forms("`find_id`", ROUNDS, |form, _| {
        found(call!(form, find_id / find_id_async, store, next().id)?)
    })?;
    table.time_forms("`find`", ROUNDS, |form, _| {
        let Sample { topic, key, .. } = next();
        let (time, mut all) = call!(form, find / find_async, store, &FindRequest::new(topic, key))?;
        found((time, all.messages.pop()))
    })?;
    table.time_forms("`offset_at_time`", ROUNDS, |form, _| {
        let (Sample { topic, queue, stored_ms, .. }, lower) = (next(), Boundary::Lower);
        call!(form, offset_at_time / offset_at_time_async, store, topic, *queue, *stored_ms, lower)
    })?;
    table.time("`is_deleted_since`", |_| {
        let Sample { topic, id, .. } = next();
        store.is_deleted_since(topic, id.log_offset)
    })?;
    table.time_forms("`queues`, one topic", ROUNDS, |form, _| {
        call!(form, queues / queues_async, store, Some(&next().topic))
    })?;
    table.time_forms("`queues`, all", ROUNDS, |form, _| {
        call!(form, queues / queues_async, store, None)
    })?;
    table.time_forms("`topics`", ROUNDS, |form, _| call!(form, topics / topics_async, store))?;

    let all = (0..shape.topics * QUEUES_PER_TOPIC)
        .map(|place| Position::new(&topic(place / QUEUES_PER_TOPIC), place % QUEUES_PER_TOPIC, 0));
    let all = Vec::from_iter(all);
    table.time_forms("`wait_any`, all queues", ROUNDS, |form, _| {
        call!(form, wait_any / wait_any_async, store, &all, Duration::ZERO)
    })?;
    table.time("`metrics`", |_| anyhow::Ok(store.metrics()))?;
    table.time("`settings`", |_| anyhow::Ok(store.settings()))?;
    table.time("`reactor_cpus`", |_| anyhow::Ok(store.reactor_cpus()))
}

/// An event loop for one put. It has no waker, so it turns at least once a millisecond.
fn turn_until_stored(reactor: &Reactor, mut put: Put) -> Result<Receipt> {
    let longest = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
    loop {
        reactor.turn(Waker::noop())?;
        match Pin::new(&mut put).poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready(receipt) => return Ok(receipt?),
            Poll::Pending => _ = poll(&mut [PollFd::new(reactor, PollFlags::IN)], Some(&longest)),
        }
    }
}

fn writes(table: &mut Table, shape: &Shape, store: &Store) -> Result<()> {
    let message = |round| shape.sample(round).message();
    table.time_forms("`put`", ROUNDS, |form, round| {
        call!(form, put / put_async, store, &message(round))
    })?;
    table.time("`try_put` and `Put::wait`", |round| store.try_put(&message(round))?.wait())?;
    let batch = Vec::from_iter((0..256).map(message));
    table.time_forms("`put_batch`, 256 messages", ROUNDS, |form, _| {
        call!(form, put_batch / put_batch_async, store, &batch)
    })?;
    table
        .time("`put_batch_async` and `PutBatch::wait`", |_| store.put_batch_async(&batch).wait())?;
    table.time_forms("`flush`, with a put in flight", ROUNDS, |form, round| {
        let _put = store.put_async(&message(round));
        call!(form, flush / flush_async, store)
    })?;
    table.time_forms("`delete_topic`", ROUNDS, |form, round| {
        store.put(&message(round).to("doomed", 0))?;
        call!(form, delete_topic / delete_topic_async, store, "doomed")
    })?;
    table.time("`reactor`", |_| store.reactor())?;
    let reactor = store.reactor()?;
    table.time("`Reactor::turn`, idle", |_| reactor.turn(Waker::noop()))?;
    table.time("`Reactor::turn`, until a put is stored", |round| {
        turn_until_stored(&reactor, store.put_async(&message(round)))
    })
}

fn offsets(table: &mut Table, shape: &Shape, store: &Store) -> Result<()> {
    let commit = |round, offset: u64| {
        let Sample { group, topic, queue, .. } = shape.sample(round);
        store.commit_offset(group, topic, *queue, offset)
    };
    table.time("`commit_offset`", |round| commit(round, 0))?;
    table.time_forms("`save_offsets`, after a commit", ROUNDS, |form, round| {
        commit(0, (round as u64 + 1) % 2)?;
        call!(form, save_offsets / save_offsets_async, store)
    })?;
    table.time("`consumer_offset`", |round| {
        let Sample { group, topic, queue, .. } = shape.sample(round);
        store.consumer_offset(group, topic, *queue)
    })?;
    table.time("`consumer_offsets`", |_| store.consumer_offsets())?;
    table.time_part("`delete_group_offsets`", ROUNDS, |round| {
        store.commit_offset("doomed", &shape.sample(round).topic, 0, 0)?;
        Ok(timed(|| store.delete_group_offsets("doomed"))?)
    })?;
    table.time("`commit_delay_offset`", |_| store.commit_delay_offset(0, 0))?;
    table.time("`delay_offset`", |_| store.delay_offset(0))
}

fn catalog(table: &mut Table, shape: &Shape, store: &Store) -> Result<()> {
    let topic = |round, queues| TopicConfig::new(&format!("declared-{round}"), queues);
    let group = |verb, round| GroupConfig::new(&format!("{verb}-{round}"));
    table.time("`create_topic`", |round| store.create_topic(&topic(round, 4)))?;
    table.time("`set_topic_config`", |round| store.set_topic_config(&topic(round, 8)))?;
    table.time("`topic_config`", |round| store.topic_config(&shape.sample(round).topic))?;
    table.time("`create_group`", |round| store.create_group(&group("created", round)))?;
    table.time("`set_group_config`", |round| store.set_group_config(&group("set", round)))?;
    table.time("`group_config`", |round| store.group_config(&shape.sample(round).group))?;
    table.time_part("`delete_group_config`", ROUNDS, |_| {
        store.create_group(&GroupConfig::new("doomed"))?;
        Ok(timed(|| store.delete_group_config("doomed"))?)
    })?;

    let all = ConfigDocument::ALL;
    let export = || all.iter().map(|&it| store.export_config(it)).collect::<Result<Vec<_>, _>>();
    table.time("`config_len`, all four", |_| {
        all.iter().map(|&it| store.config_len(it)).sum::<Result<usize, _>>()
    })?;
    table.time("`config_changes`, all four", |_| {
        anyhow::Ok(all.map(|it| store.config_changes(it)))
    })?;
    table.time("`export_config`, all four", |_| export())?;
    let exported = export()?;
    table.time("`import_config`, all four", |_| {
        all.iter().zip(&exported).try_for_each(|(&it, json)| store.import_config(it, json))
    })
}

/// These come before the puts, which make the smallest store many times larger.
fn whole_store(table: &mut Table, shape: &Shape) -> Result<()> {
    let (dir, settings) = (&shape.dir, &Settings::new());
    table.time("`inspect::scan`", |_| {
        inspect::scan(dir, settings, |_| ControlFlow::<()>::Continue(()))
    })?;
    table.time("`inspect::verify`", |_| {
        ensure!(inspect::verify(dir, settings, drop)?.is_sound(), "the store is damaged");
        Ok(())
    })?;
    table.time("`inspect::plan_repair`", |_| inspect::plan_repair(dir, settings, drop))?;
    table.time("`inspect::repair`", |_| inspect::repair(dir, settings, drop))?;
    table.time_part("`reseed`", ROUNDS, |_| {
        let measured = timed(|| ringstore::reseed(dir))?;
        shape.undo_reseed().map(|()| measured)
    })
}

fn settings(table: &mut Table, shape: &Shape) -> Result<()> {
    let (mut settings, file) = (Settings::new(), shape.beside().join("broker.conf"));
    let lines = settings.describe().into_iter().map(|row| format!("{}={}\n", row.key, row.value));
    fs::write(&file, String::from_iter(lines))?;
    table.time("`Settings::load`, every key", |_| settings.load(&file))?;
    table.time("`Settings::set`", |_| settings.set("writeSize", "4MiB"))?;
    table.time("`Settings::get`", |_| settings.get("writeSize").context("no such setting"))?;
    table.time("`Settings::describe`", |_| anyhow::Ok(settings.describe()))?;
    let message = shape.sample(0).message();
    table.time("`Settings::check_message`", |_| settings.check_message(&message))
}

/// This comes last, since it leaves little to measure.
pub fn time_deletions(table: &mut Table, shape: &Shape) -> Result<()> {
    table.time_forms("`delete_before`, a tenth of the log", 1, |form, _| {
        let store = Store::open(&shape.dir, Settings::new())?;
        let before = LogOffset(store.metrics().log_start.0 + shape.log_bytes / 10);
        call!(form, delete_before / delete_before_async, &store, before)
    })
}
