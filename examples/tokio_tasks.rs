//! tokio: a producer with many puts in flight, a consumer that waits, and a look-up by key.
//!
//! `cargo run --example tokio_tasks`

use std::collections::VecDeque;
use std::time::Duration;

use ringstore::{FindRequest, Message, ReadRequest, Result, Settings, Store};

const MESSAGES: u64 = 10_000;
const IN_FLIGHT_MAX: usize = 1024;

/// Runs the example in a scratch directory.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let store = Store::open_async(&dir, Settings::new()).await?;

    let consumer = tokio::spawn(consume(store.clone()));
    produce(&store).await?;
    consumer.await??;

    let found = store.find_async(&FindRequest::new("orders", "order-17")).await?;
    assert_eq!(found.messages[0].body(), b"17");
    println!("{MESSAGES} messages took {} commits", store.metrics().commits);
    Ok(store.close_async().await?)
}

/// A put takes its place in the log when it is called, so the order holds with many in flight.
async fn produce(store: &Store) -> Result<()> {
    let mut in_flight = VecDeque::new();
    for number in 0..MESSAGES {
        let message = Message::new("orders", 0, number.to_string()).key(&format!("order-{number}"));
        in_flight.push_back(store.put_async(&message));
        if in_flight.len() == IN_FLIGHT_MAX {
            in_flight.pop_front().expect("it is full").await?;
        }
    }
    for put in in_flight {
        put.await?;
    }
    Ok(())
}

async fn consume(store: Store) -> Result<()> {
    let mut next = 0;
    while next < MESSAGES {
        let request = ReadRequest::new("orders", 0, next).wait(Duration::from_secs(60));
        let batch = store.read_async(&request).await?;
        assert!(!batch.messages.is_empty(), "the producer has stopped");
        for message in batch.messages {
            assert_eq!(message.body(), next.to_string().as_bytes());
            next += 1;
        }
    }
    Ok(())
}
