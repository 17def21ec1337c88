//! Plain threads: four producers with a queue each, and a consumer that waits on all of them.
//!
//! `cargo run --example threads`

use std::thread;
use std::time::Duration;

use ringstore::{Message, Position, QueueOffset, ReadRequest, Result, Settings, Store};

const QUEUES: u32 = 4;
const MESSAGES_PER_QUEUE: u64 = 100;

/// Runs the example in a scratch directory.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let store = Store::open(&dir, Settings::new())?;

    let producers = Vec::from_iter((0..QUEUES).map(|queue| {
        let store = store.clone();
        thread::spawn(move || produce(&store, queue))
    }));
    consume(&store)?;
    for producer in producers {
        producer.join().expect("a producer panicked")?;
    }

    for queue in 0..QUEUES {
        let committed = store.consumer_offset("billing", "orders", queue)?;
        assert_eq!(committed, Some(QueueOffset(MESSAGES_PER_QUEUE)));
    }
    println!("consumed {MESSAGES_PER_QUEUE} messages from each of {QUEUES} queues");
    Ok(store.close()?)
}

/// Each put returns once it is durable. Puts that wait at the same time share one sync.
fn produce(store: &Store, queue: u32) -> Result<()> {
    for number in 0..MESSAGES_PER_QUEUE {
        store.put(&Message::new("orders", queue, format!("order {number}")))?;
    }
    Ok(())
}

fn consume(store: &Store) -> Result<()> {
    let mut next = [QueueOffset(0); QUEUES as usize];
    while next.iter().any(|offset| offset.0 < MESSAGES_PER_QUEUE) {
        let positions = (0..).zip(next).map(|(queue, at)| Position::new("orders", queue, at));
        let ready = store.wait_any(&Vec::from_iter(positions), Duration::from_secs(60))?;
        assert!(!ready.is_empty(), "the producers have stopped");
        for index in ready {
            let batch = store.read(&ReadRequest::new("orders", index as u32, next[index]))?;
            for message in &batch.messages {
                assert_eq!(message.body(), format!("order {}", message.queue_offset()).as_bytes());
            }
            next[index] = batch.next;
            store.commit_offset("billing", "orders", index as u32, batch.next)?;
        }
    }
    Ok(())
}
