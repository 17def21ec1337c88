//! A caller's own event loop as a reactor.

use std::future::poll_fn;
use std::ops::Range;
use std::task::{Poll, Waker};
use std::thread;
use std::time::Duration;

use ringstore::{Error, FlushMode, Message, Put, Reactor, Settings, Store};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::support::*;

/// Turns `reactor` until the store closes.
async fn drive(reactor: Reactor) -> Error {
    #[allow(deprecated, reason = "its successor is unsafe, and a reactor owns its descriptor")]
    let reactor = AsyncFd::with_interest(reactor, Interest::READABLE).unwrap();
    poll_fn(|context| {
        while let Poll::Ready(ready) = reactor.poll_read_ready(context) {
            ready.unwrap().clear_ready();
        }
        reactor.get_ref().turn(context.waker()).err().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(work)
}

fn start(store: &Store, topic: &str, numbers: Range<u64>) -> Vec<Put> {
    numbers.map(|number| store.put_async(&Message::new(topic, 0, body(number)))).collect()
}

/// Puts `count` numbers from a loop with a reactor, `window` at a time.
fn put_from_a_loop(store: &Store, topic: &str, count: u64, window: u64) {
    let put = async {
        for first in (0..count).step_by(window as usize) {
            for put in start(store, topic, first..first + window) {
                put.await.unwrap();
            }
        }
    };
    block_on(async {
        tokio::select! {
            biased;
            error = drive(store.reactor().unwrap()) => panic!("{error}"),
            () = put => {}
        }
    });
}

/// A reactor that has started the write of numbers `0..10`, if it commits at all.
fn with_a_write_in_flight(store: &Store) -> (Reactor, Vec<Put>) {
    let reactor = store.reactor().unwrap();
    reactor.turn(Waker::noop()).unwrap();
    let puts = start(store, "t", 0..10);
    reactor.turn(Waker::noop()).unwrap();
    (reactor, puts)
}

fn wait_elsewhere(puts: Vec<Put>) {
    thread::spawn(|| puts.into_iter().for_each(|put| _ = put.wait().unwrap())).join().unwrap();
}

#[test]
fn a_loop_commits_its_own_puts_where_it_has_a_ring() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.clone().plain_commit_bytes(0)).unwrap();
        put_from_a_loop(&store, "t", 200, 2);
        let (metrics, commits) = (store.metrics(), store.reactor().unwrap().commits());
        assert_eq!(commits, store.io_path().backend.name().starts_with("uring"));
        assert_eq!([metrics.loop_writes > 0, metrics.loop_syncs > 0], [commits; 2]);
        assert_eq!(metrics.durable, metrics.visible);
        store.close().unwrap();
        with_both_openers(dir, &settings, |store| assert_numbers(store, "t", 0..200));
    });
}

#[test]
fn loops_and_plain_threads_share_a_log_that_fills_up() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| put_from_a_loop(&store, "wide", 2000, 1000));
            scope.spawn(|| put_from_a_loop(&store, "narrow", 60, 1));
            (0..60).for_each(|number| _ = put_numbers(&store, "plain", number..number + 1));
        });
        for (topic, count) in [("wide", 2000), ("narrow", 60), ("plain", 60)] {
            assert_numbers(&store, topic, 0..count);
        }
    });
}

#[test]
fn timers_stay_with_the_stores_threads() {
    let delayed = Settings::new().commit_delay(Duration::from_micros(200));
    for settings in [delayed, Settings::new().flush_mode(FlushMode::Async)] {
        let dir = scratch();
        let store = Store::open(&dir, settings.segment_bytes(SEGMENT_BYTES)).unwrap();
        let unturned = store.reactor().unwrap();
        put_from_a_loop(&store, "t", 20, 2);
        eventually(|| store.metrics().durable == store.metrics().visible);
        assert!(!unturned.commits());
        assert_eq!(store.metrics().loop_writes, 0);
        assert_numbers(&store, "t", 0..20);
    }
}

#[test]
fn the_store_takes_over_from_a_loop_that_stops_turning() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings).unwrap();
        let (reactor, puts) = with_a_write_in_flight(&store);
        wait_elsewhere(puts);
        // This time it is woken for the work, and never starts it.
        reactor.turn(Waker::noop()).unwrap();
        wait_elsewhere(start(&store, "t", 10..20));
        assert_numbers(&store, "t", 0..20);
    });
}

#[test]
fn a_loop_may_block_in_the_store_or_drop_its_reactor_with_a_write_in_flight() {
    let ends: [fn(&Store, Reactor); 4] = [
        |store, _reactor| _ = store.put(&Message::new("other", 0, "x")).unwrap(),
        |store, _reactor| store.flush().unwrap(),
        |_, reactor| drop(reactor),
        |store, reactor| {
            store.close().unwrap();
            assert!(matches!(reactor.turn(Waker::noop()), Err(Error::Closed)));
            Store::open(store.dir(), store.settings()).expect("the lock is free");
        },
    ];
    for end in ends {
        on_every_backend(|dir, settings| {
            let store = Store::open(dir, settings.clone()).unwrap();
            let (reactor, puts) = with_a_write_in_flight(&store);
            end(&store, reactor);
            wait_elsewhere(puts);
            drop(store);
            assert_numbers(&Store::open_read_only(dir, settings).unwrap(), "t", 0..10);
        });
    }
}

#[test]
fn closing_elsewhere_ends_the_loop_and_refuses_new_ones() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.clone()).unwrap();
        let (reactor, puts) = with_a_write_in_flight(&store);
        let (ended, closed) = block_on(async { tokio::join!(drive(reactor), store.close_async()) });
        assert!(matches!((ended, closed), (Error::Closed, Ok(()))));
        wait_elsewhere(puts);
        assert!(matches!(store.reactor(), Err(Error::Closed)));
        let follower = Store::open_read_only(dir, settings).unwrap();
        assert!(matches!(follower.reactor(), Err(Error::ReadOnly)));
    });
}
