//! The threads that serve connections: one event loop on each reactor core, itself a reactor.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use prometheus::local::LocalHistogram;
use ringstore::Reactor;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::{JoinSet, LocalSet};

use super::{connection, next_connection};
use crate::broker::Broker;
use crate::broker::catalog::Catalog;
use crate::broker::requests::Surplus;
use crate::event_loop;
use crate::remoting::hmac::Macs;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// What the connections of one core share.
pub struct Core {
    pub broker: Arc<Broker>,
    pub catalog: Catalog,
    pub surplus: Rc<Surplus>,
    /// Every read lands here first, so that an idle connection needs no buffer.
    pub(super) read_buffer: Cell<Vec<u8>>,
    pub(super) macs: RefCell<Macs>,
    /// Reaches the shared histogram once for a whole group of sends.
    pub(super) send_latencies: Option<LocalHistogram>,
}

struct Arrival {
    stream: std::net::TcpStream,
    address: SocketAddr,
    _slot: OwnedSemaphorePermit,
    _load: Arc<()>,
}

/// The way to one core. Its connections each hold `load`, which so counts them.
#[derive(Clone)]
pub struct Door {
    arrivals: mpsc::UnboundedSender<Arrival>,
    load: Arc<()>,
}

pub struct Cores {
    doors: Vec<Door>,
    threads: Vec<JoinHandle<()>>,
}

pub fn runtime() -> Result<Runtime> {
    event_loop::runtime().context("starting an event loop")
}

impl Cores {
    pub fn start(broker: &Arc<Broker>) -> Result<Self> {
        let mut cores = Self { doors: Vec::new(), threads: Vec::new() };
        for (index, cpu) in broker.store.reactor_cpus().into_iter().enumerate() {
            let (arrivals, arrived) = mpsc::unbounded_channel();
            let (broker, runtime) = (Arc::clone(broker), runtime()?);
            let thread = std::thread::Builder::new().name(format!("ring-serve-{index}"));
            let thread = thread.spawn(move || {
                cpu.into_iter().for_each(pin);
                LocalSet::new().block_on(&runtime, serve(broker, arrived));
            });
            cores.threads.push(thread.context("starting a thread")?);
            cores.doors.push(Door { arrivals, load: Arc::default() });
        }
        Ok(cores)
    }

    pub fn doors(&self) -> Vec<Door> {
        self.doors.clone()
    }

    /// Waits for every connection to end.
    pub fn join(self) {
        drop(self.doors);
        self.threads.into_iter().for_each(|thread| thread.join().expect("a panic aborts"));
    }
}

fn pin(cpu: usize) {
    if let Err(error) = event_loop::confine(&[cpu]) {
        tracing::warn!("cannot pin a thread to core {cpu}: {error}");
    }
}

/// Hands each new connection to the core that has the fewest.
pub async fn accept(broker: Arc<Broker>, listener: TcpListener, doors: Vec<Door>) {
    let mut warned: Option<Instant> = None;
    while let Some((stream, address)) =
        broker.stopping.run_until_cancelled(next_connection(&listener)).await
    {
        let Ok(slot) = Arc::clone(&broker.budget.connections).try_acquire_owned() else {
            if warned.is_none_or(|warned| warned.elapsed() > WARNING_INTERVAL) {
                let limit = broker.budget.connections_max;
                tracing::warn!("refusing {address}: {limit} connections are open (maxConnections)");
                warned = Some(Instant::now());
            }
            continue;
        };
        let door = doors.iter().min_by_key(|door| Arc::strong_count(&door.load));
        if let (Some(door), Ok(stream)) = (door, stream.into_std()) {
            let address = SocketAddr::new(address.ip().to_canonical(), address.port());
            let arrival = Arrival { stream, address, _slot: slot, _load: Arc::clone(&door.load) };
            let _ = door.arrivals.send(arrival);
        }
    }
}

async fn serve(broker: Arc<Broker>, mut arrived: mpsc::UnboundedReceiver<Arrival>) {
    match broker.store.reactor() {
        Ok(reactor) => drop(tokio::task::spawn_local(commit(reactor))),
        Err(error) => tracing::warn!("the store's own threads commit this core's sends: {error}"),
    }
    let catalog = Catalog::new(Arc::clone(&broker));
    let (surplus, read_buffer, macs) = Default::default();
    let send_latencies = broker.latencies.as_ref().map(|latencies| latencies.send.local());
    let core = Rc::new(Core { broker, catalog, surplus, read_buffer, macs, send_latencies });
    let mut connections = JoinSet::new();
    while let Some(arrival) = arrived.recv().await {
        let core = Rc::clone(&core);
        connections.spawn_local(async move {
            let Arrival { stream, address, _slot, _load } = arrival;
            match stream.set_nodelay(true).and_then(|()| TcpStream::from_std(stream)) {
                Ok(stream) => connection::serve(core, stream, address).await,
                Err(error) => tracing::debug!("{address}: {error}"),
            }
        });
        while connections.try_join_next().is_some() {}
    }
    connections.join_all().await;
}

/// A put wakes this task, which then runs after every other ready connection, so that all of their
/// sends share the commit.
async fn commit(reactor: Reactor) -> io::Result<()> {
    let reactor = event_loop::watch(reactor)?;
    poll_fn(|context| {
        event_loop::turn(&reactor, context)?;
        Poll::Pending
    })
    .await
}
