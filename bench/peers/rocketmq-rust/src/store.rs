//! The local file store on its own runtime, written through the calls that its broker uses.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringstore_peers::{
    Flush, Latencies, Options, Payloads, Peer, Put, Refusal, Schedule, on_threads, require,
};
use rocketmq_protocol::common::message::message_decoder::decode;
use rocketmq_runtime::{RuntimeConfig, RuntimeOwner};
use rocketmq_store::{
    BrokerAdminStore, BrokerReadStore, BrokerStorePort, FlushDiskType, MessageStoreConfig,
    PutMessageStatus, StoreFactory, StoreFactoryConfig, StorePorts, StoreTelemetry,
};
use serde_json::json;
use tokio::task::JoinSet;

use crate::messages::{Messages, TOPIC};

const STALL_MAX: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_micros(100);
const PULL_MESSAGES: i32 = 32;

pub struct RocketMqRust {
    store: Arc<StorePorts>,
    runtime: RuntimeOwner,
    options: Options,
}

fn store_config(dir: &Path, options: &Options) -> Result<MessageStoreConfig, Refusal> {
    let mut config: MessageStoreConfig = options.settings_over(json!({
        "haListenAddress": "127.0.0.1",
        "haListenPort": 0,
        "syncFlushTimeout": STALL_MAX.as_millis(),
        "cleanFileForciblyEnable": false,
        // By default a lone put waits for company, and puts beyond a short queue are refused.
        "commitLogMicroBatchMaxWaitMicros": 0,
        "commitLogAppendQueueCapacity": 1 << 16,
        "commitLogAppendQueueBytes": 1 << 30,
    }))?;
    config.store_path_root_dir = dir.display().to_string().into();
    config.flush_disk_type = match options.flush {
        Flush::Sync => FlushDiskType::SyncFlush,
        Flush::Async => FlushDiskType::AsyncFlush,
    };
    Ok(config)
}

async fn send(store: &StorePorts, messages: &Messages, put: &Put) -> Result<()> {
    let result = if put.messages.end - put.messages.start == 1 {
        store.put_message_shared(messages.single(put)).await
    } else {
        store.put_messages_shared(messages.batch(put)).await
    };
    let status = result.put_message_status();
    ensure!(status == PutMessageStatus::PutOk, "a put failed: {status}");
    Ok(())
}

impl RocketMqRust {
    /// Runs a task for each put that may be in flight, as the broker does for each request.
    async fn in_flight(&self, schedule: &Arc<Schedule>, messages: &Messages) -> Result<Latencies> {
        let latencies = Arc::new(Mutex::new(Latencies::default()));
        let mut tasks = JoinSet::new();
        for _ in 0..self.options.producers * self.options.in_flight() {
            let (store, schedule) = (self.store.clone(), schedule.clone());
            let (messages, latencies) = (messages.clone(), latencies.clone());
            tasks.spawn(async move {
                while let Some(put) = schedule.claim() {
                    send(&store, &messages, &put).await?;
                    latencies.lock().expect("no holder panics").record(&put);
                }
                anyhow::Ok(())
            });
        }
        tasks.join_all().await.into_iter().collect::<Result<()>>()?;
        Ok(std::mem::take(&mut latencies.lock().expect("no holder panics")))
    }

    /// Counts a queue's messages, checking each against its CRC.
    async fn read_queue(&self, queue: i32) -> Result<u64> {
        let mut offset = 0;
        while offset < self.store.get_max_offset_in_queue(&TOPIC, queue) {
            let pulled =
                self.store.get_message(&TOPIC, &TOPIC, queue, offset, PULL_MESSAGES, None).await;
            let records = pulled.context("the store is not readable")?.message_mapped_vec();
            ensure!(!records.is_empty(), "queue {queue} ends at {offset}");
            for record in records {
                let check_crc = true;
                record
                    .get_bytes()
                    .and_then(|mut bytes| decode(&mut bytes, true, false, false, false, check_crc))
                    .with_context(|| format!("queue {queue} is damaged at {offset}"))?;
                offset += 1;
            }
        }
        Ok(offset as u64)
    }
}

impl Peer for RocketMqRust {
    const NAME: &str = "rocketmq-rust";

    fn open(dir: &Path, options: &Options) -> Result<Self> {
        require(
            options.rate.is_none() || options.blocking,
            "its runtime's timers tick in milliseconds, so --rate needs --blocking",
        )?;
        let config = StoreFactoryConfig::try_new(
            Arc::new(store_config(dir, options)?),
            Arc::default(),
            Arc::default(),
            None,
            false,
            StoreTelemetry::noop(),
        )
        .ok_or_else(|| Refusal("its settings are not valid together".to_owned()))?;
        let runtime = RuntimeOwner::plan(RuntimeConfig::server_default("peer"))?.build()?;
        let store = runtime.block_on(async {
            let context = runtime.root_context().component("store");
            let (mut store, _timers) = StoreFactory::open(config, context)?.into_parts();
            store.init().await?;
            ensure!(store.load().await, "cannot load the store");
            store.start().await?;
            Ok(Arc::new(store))
        })?;
        Ok(Self { store, runtime, options: options.clone() })
    }

    fn produce(&mut self, schedule: &Arc<Schedule>, payloads: &Payloads) -> Result<Latencies> {
        let messages = Messages { payloads: *payloads, keys: self.options.keys };
        if !self.options.blocking {
            return self.runtime.block_on(self.in_flight(schedule, &messages));
        }
        let mut producers = vec![(); self.options.producers as usize];
        on_threads(schedule, &mut producers, |(), put| {
            self.runtime.block_on(send(&self.store, &messages, put))
        })
    }

    fn settle(&mut self) -> Result<()> {
        let start = Instant::now();
        loop {
            if self.store.get_flushed_where() < self.store.get_max_phy_offset() {
                self.store.try_flush()?;
            } else if self.store.dispatch_behind_bytes() > 0 {
                std::thread::sleep(POLL);
            } else {
                return Ok(());
            }
            ensure!(start.elapsed() < STALL_MAX, "the store has stopped flushing or dispatching");
        }
    }

    fn read_back(mut self, messages: u64, _payloads: &Payloads) -> Result<()> {
        let mut found = 0;
        for queue in 0..self.options.queues {
            found += self.runtime.block_on(self.read_queue(queue as i32))?;
        }
        let store = Arc::get_mut(&mut self.store).expect("the producers have finished");
        self.runtime.block_on(store.shutdown_gracefully())?;
        self.runtime.shutdown_runtime_blocking()?;
        ensure!(found == messages, "found {found} of {messages} messages");
        Ok(())
    }
}
