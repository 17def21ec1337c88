//! A master's port: who may connect, a thread for each that does, and the clock of `slaveTimeout`.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::feed;
use super::link::Signal;
use super::peers::{CONNECTIONS_MAX, Peers};
use super::status::{Refusal, Replication};
use crate::background::Writer;
use crate::commit_log::{Edge, Mark};
use crate::error::{Error, IoContext, Result};
use crate::sync::Mutex;

const TICK: Duration = Duration::from_millis(100);

/// What a master's threads share.
pub struct Hub {
    pub writer: Arc<Writer>,
    pub peers: Peers,
    pub refusal: Refusal,
    /// How far the log has gone out to any slave of ours since the store was opened.
    pub sent_max: AtomicU64,
    /// The log is complete, so a slave that holds it all is let go.
    pub closing: AtomicBool,
    pub signal: Arc<Signal>,
}

pub struct Master {
    hub: Arc<Hub>,
    address: SocketAddr,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Master {
    pub fn start(writer: &Arc<Writer>, port: u16) -> Result<Self> {
        let (settings, root) = (&writer.shelf.settings, &writer.shelf.files.root);
        let wanted = SocketAddr::new(interface_for(&settings.allowed_peers), port);
        let listen = || {
            let listener = TcpListener::bind(wanted)?;
            listener.set_nonblocking(true)?;
            io::Result::Ok((listener.local_addr()?, listener))
        };
        let (address, listener) = listen().map_err(|cause| Error::Setting {
            key: "haListenPort".into(),
            reason: format!("cannot listen on {wanted}: {cause}"),
        })?;
        let hub = Arc::new(Hub {
            writer: Arc::clone(writer),
            peers: Peers::new(Arc::clone(&writer.log), settings.slaves_needed()),
            refusal: Refusal::default(),
            sent_max: AtomicU64::new(0),
            closing: AtomicBool::new(false),
            signal: Signal::new().doing("make an eventfd for", root)?,
        });
        let shared = Arc::clone(&hub);
        let thread = writer.spawn("ring-master".into(), move |_| shared.listen(listener))?;
        Ok(Self { hub, address, thread: Mutex::new(Some(thread)) })
    }

    pub fn describe(&self, status: &mut Replication) {
        status.listen_address = Some(self.address);
        status.slaves = self.hub.peers.describe(self.hub.writer.log.mark(Mark::Visible));
        status.refusal = self.hub.refusal.get();
    }

    pub fn stop(&self) {
        self.hub.closing.store(true, Ordering::Release);
        self.hub.signal.bell.ring();
        if let Some(thread) = self.thread.lock().take() {
            thread.join().expect("panics are caught");
        }
    }
}

/// Other machines can reach the port only if one of them is listed.
fn interface_for(allowed: &[IpAddr]) -> IpAddr {
    let remote = || allowed.iter().map(IpAddr::to_canonical).filter(|peer| !peer.is_loopback());
    match (remote().next(), remote().any(|peer| peer.is_ipv6())) {
        (None, _) => Ipv4Addr::LOCALHOST.into(),
        (Some(_), false) => Ipv4Addr::UNSPECIFIED.into(),
        (Some(_), true) => Ipv6Addr::UNSPECIFIED.into(),
    }
}

fn is_allowed(peer: IpAddr, allowed: &[IpAddr]) -> bool {
    let peer = peer.to_canonical();
    peer.is_loopback() || allowed.iter().any(|listed| listed.to_canonical() == peer)
}

impl Hub {
    fn listen(self: &Arc<Self>, listener: TcpListener) {
        let timeout = self.writer.shelf.settings.slave_timeout;
        let tick = TICK.min(timeout / 10);
        let (mut feeds, mut ends) = (Vec::<JoinHandle<()>>::new(), VecDeque::new());
        while !self.closing.load(Ordering::Acquire) {
            self.expire_puts(&mut ends, timeout);
            feeds.retain(|feed| !feed.is_finished());
            match listener.accept() {
                Ok((socket, address)) => match self.admit(socket, address) {
                    Ok(feed) => feeds.push(feed),
                    Err(reason) => self.refuse(address, &reason),
                },
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.signal.bell.wait_beside(&listener, PollFlags::IN, tick);
                }
                // Out of descriptors, most likely. The port stays readable, so do not wait on it.
                Err(_) => self.signal.bell.wait(Some(tick)),
            }
        }
        drop(listener);
        let since = Instant::now();
        self.peers.each_signal(
            |signal, accepted| if accepted { signal.bell.ring() } else { signal.raise() },
        );
        while !self.peers.is_empty()
            && let Some(left) = timeout.checked_sub(since.elapsed())
        {
            self.signal.bell.wait(Some(left));
        }
        self.expire(u64::MAX);
        self.peers.each_signal(|signal, _| signal.raise());
        feeds.into_iter().for_each(|feed| feed.join().expect("panics are caught"));
    }

    /// Notes where the log ends now, and times out what it held `timeout` ago.
    fn expire_puts(&self, ends: &mut VecDeque<(Instant, u64)>, timeout: Duration) {
        // On a failed log every put is woken, to learn that.
        let end = self.writer.log.edge(Edge::Filled).unwrap_or(u64::MAX);
        if ends.back().is_none_or(|last| last.1 < end) {
            ends.push_back((Instant::now(), end));
        }
        while let Some((_, end)) = ends.pop_front_if(|first| first.0.elapsed() >= timeout) {
            self.expire(end);
        }
    }

    fn expire(&self, end: u64) {
        let woken = self.writer.log.quorum.iter().flat_map(|quorum| quorum.expire(end));
        woken.for_each(Waker::wake);
    }

    fn admit(
        self: &Arc<Self>,
        socket: TcpStream,
        address: SocketAddr,
    ) -> Result<JoinHandle<()>, String> {
        if !is_allowed(address.ip(), &self.writer.shelf.settings.allowed_peers) {
            return Err("it is not in haAllowedPeers".into());
        }
        let signal = Signal::new().map_err(|error| error.to_string())?;
        let number = self.peers.add(address, Arc::clone(&signal));
        let number = number.ok_or(format!("{CONNECTIONS_MAX} peers are connected already"))?;
        let seat = Seat { hub: Arc::clone(self), number, address, signal };
        let spawned = self.writer.spawn("ring-feed".into(), move |_| feed::serve(&seat, socket));
        spawned.map_err(|error| error.to_string())
    }

    /// The port is left out, since it changes with every attempt.
    pub fn refuse(&self, address: SocketAddr, reason: &str) {
        self.refusal.note(format!("refused the slave at {}: {reason}", address.ip()));
    }
}

/// One connection's place among the peers, given up however its thread ends.
pub struct Seat {
    pub hub: Arc<Hub>,
    pub number: usize,
    pub address: SocketAddr,
    pub signal: Arc<Signal>,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.hub.peers.remove(self.number);
        self.hub.signal.bell.ring();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn only_loopback_and_listed_peers_get_in() {
        let listed = [ip("192.0.2.7")];
        for (peer, allowed) in [
            ("127.0.0.9", true),
            ("::1", true),
            ("192.0.2.7", true),
            ("::ffff:192.0.2.7", true),
            ("192.0.2.8", false),
            ("2001:db8::7", false),
        ] {
            assert_eq!(is_allowed(ip(peer), &listed), allowed, "{peer}");
        }
        assert!(!is_allowed(listed[0], &[]));
    }

    #[test]
    fn the_port_leaves_loopback_only_for_a_listed_peer() {
        assert_eq!(interface_for(&[]), ip("127.0.0.1"));
        assert_eq!(interface_for(&[ip("127.0.0.2")]), ip("127.0.0.1"));
        assert_eq!(interface_for(&[ip("192.0.2.7")]), ip("0.0.0.0"));
        assert_eq!(interface_for(&[ip("192.0.2.7"), ip("2001:db8::7")]), ip("::"));
    }
}
