//! As the slave of a Java master: copying what the replication stream does not carry.

use std::time::Duration;

use anyhow::{Context, Result};
use ringstore::ConfigDocument;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::Trouble;
use crate::broker::admin::status::DOCUMENTS;
use crate::broker::{Broker, lock};
use crate::remoting::Frame;
use crate::remoting::client::Client;
use crate::remoting::code::request::GET_BROKER_RUNTIME_INFO;

const COPY_INTERVAL: Duration = Duration::from_secs(2);
/// How long offsets wait for the log that they speak of, before newer ones are fetched.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn copy_config(broker: &Broker) {
    let (mut client, mut trouble) = (Client::new("", None), Trouble::default());
    loop {
        let master = broker.store.replication().master;
        let is_needed = master.is_some_and(|master| master.connected && !master.is_ringstore);
        if is_needed {
            trouble.note(
                "copying the master's topics, groups and offsets",
                copy_once(broker, &mut client).await,
            );
        }
        sleep(if is_needed { COPY_INTERVAL } else { COPY_INTERVAL / 8 }).await;
    }
}

async fn copy_once(broker: &Broker, client: &mut Client) -> Result<()> {
    let address = lock(&broker.registrations.master).clone();
    let address = address.context("no NameServer has named the master; set namesrvAddr")?;
    if client.address != address {
        *client = Client::new(&address, None);
    }
    client.set_credentials(broker.own_credentials());
    let mut offsets = Vec::new();
    for (code, document) in DOCUMENTS {
        let json = client.expect(Frame::new(code)).await?.body;
        match document {
            ConfigDocument::ConsumerOffsets | ConfigDocument::DelayOffsets => {
                offsets.push((document, json));
            }
            _ => broker.store.import_config(document, &json)?,
        }
    }
    // A delay offset says that copies are in the log. Taken before they are in ours, it would make
    // a promoted slave skip them. The same goes for a consumer's retries.
    if has_caught_up(broker, client).await? {
        for (document, json) in offsets {
            broker.store.import_config(document, &json)?;
        }
    }
    Ok(())
}

/// Waits a while for this slave to hold all that its master has now.
async fn has_caught_up(broker: &Broker, client: &mut Client) -> Result<bool> {
    let status = client.expect(Frame::new(GET_BROKER_RUNTIME_INFO)).await?;
    let status: Value = serde_json::from_slice(&status.body)?;
    let end = status["table"]["commitLogMaxOffset"].as_str().and_then(|end| end.parse().ok());
    let end: u64 = end.context("the master's status has no commitLogMaxOffset")?;
    let caught_up = async {
        while broker.store.metrics().durable.0 < end {
            sleep(COPY_INTERVAL / 100).await;
        }
    };
    Ok(timeout(CATCH_UP_TIMEOUT, caught_up).await.is_ok())
}
