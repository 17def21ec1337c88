//! Starting a broker, its chores, and stopping it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringstore::{BrokerRole, Error, Settings, Store};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::access::Access;
use super::cluster::{self, Registrations};
use super::metrics::{self, Latencies};
use super::net::{self, Addresses, Budget, Cores, Listen, Listeners};
use super::{Broker, delay, leftovers, wrong_setting};

const CHORES_INTERVAL: Duration = Duration::from_secs(1);

/// A broker that listens, and whose store is open.
pub struct Server {
    broker: Arc<Broker>,
    listeners: Listeners,
    cores: Cores,
    runtime: Runtime,
}

impl Server {
    pub fn open(dir: &Path, listen: &Listen, settings: Settings) -> Result<Self> {
        let config = settings.broker().clone();
        check_name("brokerName", &config.name)?;
        check_name("brokerClusterName", &config.cluster)?;
        let access = Access::open(&config)?;
        let budget = Budget::new(&config);
        let mut registrations = Registrations::new(&config)?;
        let runtime = net::runtime()?;
        let mut listeners = runtime.block_on(async { Listeners::bind(listen, &settings) })?;

        let store = Store::open(dir, settings.store_host(listeners.addresses.broker))?;
        let settings = store.settings();
        let replication = store.replication();
        let is_slave = replication.role == BrokerRole::Slave;
        registrations.learns_master = replication.master.is_some_and(|it| it.address.is_none());
        if registrations.learns_master && config.name_servers.is_empty() {
            tracing::warn!("this slave has no master: set haMasterAddress or namesrvAddr");
        }
        if !is_slave {
            leftovers::check(&store, config.abandon_leftovers)?;
        }
        listeners.addresses.replication = replication.listen_address;
        let broker = Arc::new(Broker {
            address: listeners.addresses.broker,
            latencies: listeners.addresses.metrics.map(|_| Latencies::new()),
            started: Instant::now(),
            members: Default::default(),
            locks: Default::default(),
            resets: Default::default(),
            traffic: Default::default(),
            stopping: Default::default(),
            store,
            settings,
            is_slave,
            access,
            budget,
            registrations,
        });
        let cores = Cores::start(&broker)?;
        Ok(Self { broker, listeners, cores, runtime })
    }

    pub fn addresses(&self) -> &Addresses {
        &self.listeners.addresses
    }

    /// Serves until `stop` is ready. Then it answers what it has accepted, and closes the store.
    pub fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { broker, listeners, cores, runtime } = self;
        let served = runtime.block_on(async {
            let mut tasks = JoinSet::new();
            // Only this can fail, and the cores would wait forever for a task that has their doors.
            delay::start(&broker, &mut tasks)?;
            for listener in listeners.remoting {
                tasks.spawn(net::accept(Arc::clone(&broker), listener, cores.doors()));
            }
            if let Some(listener) = listeners.metrics {
                tasks.spawn(metrics::serve(Arc::clone(&broker), listener));
            }
            cluster::start(&broker, &mut tasks);
            tasks.spawn(chores(Arc::clone(&broker)));
            tracing::info!("serving {} on {}", broker.store.dir().display(), broker.address);

            broker.stopping.run_until_cancelled(stop).await;
            tracing::info!("stopping");
            broker.stopping.cancel();
            tasks.join_all().await;
            anyhow::Ok(())
        });
        broker.stopping.cancel();
        cores.join();
        broker.store.close().context("closing the store").and(served)
    }
}

/// Clients take an empty name for none, and Go's splits routes at punctuation. White space is most
/// likely a comment after the value, which a properties file does not have.
fn check_name(key: &str, name: &str) -> Result<(), Error> {
    let is_unusable = |letter: char| letter.is_whitespace() || ",\"\\{}".contains(letter);
    if !name.is_empty() && !name.contains(is_unusable) {
        return Ok(());
    }
    let reason = format!(
        "{name:?} is empty, or has white space or one of , \" \\ {{ }}; a comment needs its own line"
    );
    Err(wrong_setting(key, reason))
}

async fn chores(broker: Arc<Broker>) {
    while broker.pause(CHORES_INTERVAL).await {
        broker.members.expire(&broker);
        broker.locks.expire();
        broker.traffic.sample();
        broker.registrations.note_topics(&broker.store);
        broker.access.iter().for_each(Access::reload);
    }
}
