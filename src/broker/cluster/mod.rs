//! A place in a RocketMQ cluster: registering with its NameServers, which name a slave's master.

mod java_master;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use ringstore::{BrokerSettings, ConfigDocument, Error, Store};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Broker, lock, unix_ms, wrong_setting};
use crate::remoting::Frame;
use crate::remoting::client::Client;
use crate::remoting::code::request::{REGISTER_BROKER, UNREGISTER_BROKER};

/// A NameServer forgets a broker after 120 s, and when it restarts.
const REGISTER_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long an operator's request, or a stop, waits for NameServers.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Registrations {
    /// Each NameServer, and how many changes of the topics it has been told of, or could not be.
    servers: Vec<(String, watch::Sender<Option<u64>>)>,
    changes: watch::Sender<u64>,
    /// Where a slave's master answers requests.
    master: Mutex<Option<String>>,
    /// Whether the settings leave it to the NameServers to name a slave's master.
    pub learns_master: bool,
}

impl Registrations {
    pub fn new(config: &BrokerSettings) -> Result<Self, Error> {
        let addresses =
            config.name_servers.split([';', ',']).map(str::trim).filter(|it| !it.is_empty());
        let server =
            |address: &str| match address.rsplit_once(':').map(|parts| parts.1.parse::<u16>()) {
                Some(Ok(_)) if !address.contains(['/', ' ']) => {
                    Ok((address.to_owned(), Default::default()))
                }
                _ => Err(wrong_setting("namesrvAddr", format!("{address:?} is not HOST:PORT"))),
            };
        let servers = addresses.map(server).collect::<Result<_, _>>()?;
        Ok(Self {
            servers,
            changes: Default::default(),
            master: Default::default(),
            learns_master: false,
        })
    }

    /// Starts a registration if the topics have changed, and returns how often they have.
    pub fn note_topics(&self, store: &Store) -> u64 {
        let changes = store.config_changes(ConfigDocument::Topics);
        self.changes.send_if_modified(|known| std::mem::replace(known, changes) != changes);
        changes
    }

    /// Waits a while for every NameServer to know the topics as they are now.
    pub async fn catch_up(&self, store: &Store) {
        let changes = Some(self.note_topics(store));
        let all = async {
            for (_, told) in &self.servers {
                let _ = told.subscribe().wait_for(|told| *told >= changes).await;
            }
        };
        let _ = timeout(PATIENCE, all).await;
    }
}

pub fn start(broker: &Arc<Broker>, tasks: &mut JoinSet<()>) {
    for index in 0..broker.registrations.servers.len() {
        tasks.spawn(stay_registered(Arc::clone(broker), index));
    }
    if broker.is_slave {
        let broker = Arc::clone(broker);
        tasks.spawn(async move {
            broker.stopping.run_until_cancelled(java_master::copy_config(&broker)).await;
        });
    }
}

/// Logs a failure when it begins and when it ends, and not at each attempt.
#[derive(Default)]
struct Trouble(Option<String>);

impl Trouble {
    fn note<T>(&mut self, task: &str, outcome: Result<T>) -> Option<T> {
        let now = outcome.as_ref().err().map(|error| format!("{error:#}"));
        match (std::mem::replace(&mut self.0, now), &self.0) {
            (before, Some(now)) if before.as_ref() != Some(now) => {
                tracing::warn!("{task} fails: {now}")
            }
            (Some(_), None) => tracing::info!("{task} works again"),
            _ => {}
        }
        outcome.ok()
    }
}

fn identity(broker: &Broker, code: i32) -> Frame<'static> {
    Frame::new(code)
        .with("clusterName", &broker.config().cluster)
        .with("brokerName", &broker.config().name)
        .with("brokerId", broker.id())
        .with("brokerAddr", broker.address)
}

async fn stay_registered(broker: Arc<Broker>, index: usize) {
    let registrations = &broker.registrations;
    let (address, told) = &registrations.servers[index];
    let (mut client, mut trouble) = (Client::new(address, None), Trouble::default());
    let (mut changed, started_ms) = (registrations.changes.subscribe(), unix_ms());
    let forever = async {
        loop {
            let changes = registrations.note_topics(&broker.store);
            changed.mark_unchanged();
            client.set_credentials(broker.own_credentials());
            let registered = register(&broker, &mut client, changes, started_ms).await;
            told.send_replace(Some(changes));
            let is_settled = trouble.note("registering", registered) == Some(true);
            let pause = if is_settled { REGISTER_INTERVAL } else { RETRY_INTERVAL };
            if registrations.note_topics(&broker.store) == changes {
                let _ = timeout(pause, changed.changed()).await;
            }
        }
    };
    broker.stopping.run_until_cancelled(forever).await;
    // Closing the connection would do too, but not before the process ends.
    let _ = timeout(PATIENCE, client.call(identity(&broker, UNREGISTER_BROKER))).await;
}

/// Says whether there is nothing more to learn: a slave goes on asking until it has a master.
async fn register(
    broker: &Broker,
    client: &mut Client,
    changes: u64,
    started_ms: i64,
) -> Result<bool> {
    let topics = broker.topic_table().map_err(|refusal| anyhow!(refusal.remark))?;
    let version = json!({ "counter": changes, "stateVersion": 0, "timestamp": started_ms });
    let body = json!({
        "filterServerList": [],
        "topicConfigSerializeWrapper": { "dataVersion": version, "topicConfigTable": topics },
    });
    let body = body.to_string();
    let replication = broker.store.replication();
    let port = replication.listen_address.map_or(0, |address| address.port());
    let request = identity(broker, REGISTER_BROKER)
        .with("haServerAddr", std::net::SocketAddr::new(broker.address.ip(), port))
        .with("compressed", false)
        .with("bodyCrc32", libdeflater::crc32(body.as_bytes()) & 0x7FFF_FFFF)
        .with_body(body);
    let reply = client.expect(request).await?;
    if !broker.is_slave {
        return Ok(true);
    }
    if let Some((master, stream)) = reply.field("masterAddr").zip(reply.field("haServerAddr")) {
        *lock(&broker.registrations.master) = Some(master.to_owned());
        // As in RocketMQ, an address in the settings goes before the NameServer's.
        if broker.registrations.learns_master {
            broker.store.set_master_address(stream)?;
        }
    }
    Ok(replication.master.is_some_and(|master| master.connected)
        && reply.field("masterAddr").is_some())
}
