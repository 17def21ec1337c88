//! The `_async` forms, on an executor of a few lines and on tokio.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use ringstore::{
    Boundary, Error, FindRequest, LogOffset, Message, Position, ReadRequest, Settings, Store,
};

use crate::support::*;

const LONG: Duration = Duration::from_secs(120);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, waker) = (pin!(future), Arc::new(Unpark(thread::current())).into());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

fn is_pending(future: std::pin::Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

async fn use_every_call(dir: PathBuf, settings: Settings) -> ringstore::Result<()> {
    let store = Store::open_async(&dir, settings.clone()).await?;
    let first = store.put_async(&Message::new("t", 0, body(0)).key("first")).await?;
    let rest: Vec<_> = (1..1500).map(|n| Message::new("t", 0, body(n))).collect();
    assert_eq!(store.put_batch_async(&rest).await?.len(), 1499);
    store.flush_async().await?;
    store.commit_offset("g", "t", 0, 9)?;
    store.save_offsets_async().await?;

    let reader = Store::open_read_only_async(&dir, settings).await?;
    for store in [&store, &reader] {
        for number in [0, 1499] {
            let batch = store.read_async(&ReadRequest::new("t", 0, number)).await?;
            assert_eq!(batch.messages[0].body(), body(number));
        }
        let nothing = ReadRequest::new("t", 0, 1500).wait(Duration::from_millis(5));
        assert!(store.read_async(&nothing).await?.messages.is_empty());
        let positions = [Position::new("u", 0, 0), Position::new("t", 0, 7)];
        assert_eq!(store.wait_any_async(&positions, LONG).await?, [1]);
        assert_eq!(store.read_log_async(LogOffset(0), 3, u64::MAX).await?.messages.len(), 3);
        assert_eq!(store.find_async(&FindRequest::new("t", "first")).await?.messages.len(), 1);
        assert_eq!(store.find_id_async(first.id()).await?.unwrap().body(), body(0));
        assert_eq!(store.offset_at_time_async("t", 0, i64::MAX, Boundary::Lower).await?.0, 1500);
        assert_eq!(store.topics_async().await?, ["t"]);
        assert_eq!(store.queues_async(Some("t")).await?[0].end.0, 1500);
        assert_eq!(store.consumer_offset("g", "t", 0)?.unwrap().0, 9);
    }
    assert_eq!(store.delete_before_async(LogOffset(SEGMENT_BYTES)).await?.0, SEGMENT_BYTES);
    store.delete_topic_async("t").await?;
    assert!(store.topics_async().await?.is_empty());
    store.close_async().await?;
    assert!(matches!(store.topics_async().await, Err(Error::Closed)));
    assert!(matches!(store.flush_async().await, Err(Error::Closed)));
    Ok(())
}

#[test]
fn every_call_runs_without_a_runtime() {
    on_every_backend(|dir, settings| block_on(use_every_call(dir.into(), settings)).unwrap());
}

#[test]
fn every_call_runs_in_a_tokio_task() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    on_every_backend(|dir, settings| {
        runtime.block_on(runtime.spawn(use_every_call(dir.into(), settings))).unwrap().unwrap();
    });
}

#[test]
fn a_waiting_read_leaves_a_single_threaded_runtime_to_the_producer() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings).unwrap();
        let consume = async {
            for number in 0..50 {
                let batch = store.read_async(&ReadRequest::new("t", 0, number).wait(LONG)).await;
                assert_eq!(batch.unwrap().messages[0].body(), body(number));
            }
        };
        let produce = async {
            for number in 0..50 {
                store.put_async(&Message::new("t", 0, body(number))).await.unwrap();
            }
        };
        runtime.block_on(async { tokio::join!(consume, produce) });
    });
}

#[test]
fn a_future_wakes_the_task_that_polled_it_last() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings.commit_delay(Duration::from_millis(20))).unwrap();
        let request = ReadRequest::new("t", 0, 0).wait(Duration::MAX);
        let mut read = pin!(store.read_async(&request));
        assert!(is_pending(read.as_mut()));
        let mut put = pin!(store.put_async(&Message::new("t", 0, "x")));
        if is_pending(put.as_mut()) {
            block_on(put).unwrap();
        }
        assert_eq!(block_on(read).unwrap().messages[0].body(), b"x");
    });
}

#[test]
fn dropped_puts_leave_no_gap_and_hold_up_nobody() {
    on_every_backend(|dir, settings| {
        let store = Store::open(dir, settings).unwrap();
        let puts = (0..3000).map(|n| (n, store.put_async(&Message::new("t", 0, body(n)))));
        let kept: Vec<_> = puts.filter(|put| put.0 % 3 == 0).collect();
        let kept: Vec<_> = kept.into_iter().map(|(n, put)| (n, block_on(put).unwrap())).collect();
        let messages = read_all(&store, "t", 0);
        assert!(
            messages.iter().zip(0..).all(|(message, offset)| message.queue_offset().0 == offset)
        );
        assert!(messages.is_sorted_by(|earlier, later| earlier.body() < later.body()));
        assert!(kept.iter().all(|(n, at)| messages[at.queue_offset.0 as usize].body() == body(*n)));
    });
}
