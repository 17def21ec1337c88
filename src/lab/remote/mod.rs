//! The lab as a client of any RocketMQ broker.

mod link;
mod options;
mod puller;
mod sender;
mod topic;

use std::collections::BTreeMap;
use std::env;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::options::{BrokerOptions, check};
pub use self::puller::{Pulled, Puller};
pub use self::sender::{Sender, Sends};
pub use self::topic::{Ledger, Topic};
use crate::event_loop;
use crate::remoting::client::Client;
use crate::remoting::code::reply::SUCCESS;
use crate::remoting::code::request::GET_BROKER_CONFIG;
use crate::remoting::signature::Credentials;
use crate::remoting::{Encoding, Frame};

/// Arguments show in the process list and in results, so the secret is none.
const SECRET_VARIABLE: &str = "RINGSTORE_SECRET_KEY";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a broker may owe a reply or a message.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// A broker's other settings may hold secrets.
const SHOWN_SETTINGS: [&str; 3] = ["flushDiskType", "brokerRole", "messageDelayLevel"];

/// How to reach a broker.
pub struct Broker {
    address: String,
    encoding: Encoding,
    credentials: Option<Credentials>,
}

impl Broker {
    pub fn new(options: &BrokerOptions) -> Result<Self> {
        let credentials = |key: &str| {
            // The error of `var` would show the value.
            let secret = env::var(SECRET_VARIABLE).ok().filter(|secret| !secret.is_empty());
            (secret.map(|secret| Credentials::new(key, &secret)))
                .with_context(|| format!("--access-key needs its secret in {SECRET_VARIABLE}"))
        };
        // Each producer is a connection. If this fails, the one too many says so.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        Ok(Self {
            address: options.broker.clone().context("no --broker is given")?,
            encoding: options.encoding(),
            credentials: options.access_key.as_deref().map(credentials).transpose()?,
        })
    }

    pub fn connect(&self) -> Result<TcpStream> {
        let attempt = || {
            let mut outcome = Err(std::io::ErrorKind::NotFound.into());
            for address in self.address.to_socket_addrs()? {
                outcome =
                    outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
            }
            let stream = outcome?;
            stream.set_nodelay(true).and(stream.set_nonblocking(true)).map(|()| stream)
        };
        attempt().with_context(|| format!("cannot connect to {}", self.address))
    }

    /// Makes calls off the clock, on a connection of their own.
    fn session<T>(&self, calls: impl AsyncFnOnce(&mut Client) -> Result<T>) -> Result<T> {
        event_loop::runtime()?.block_on(async {
            calls(&mut Client::new(&self.address, self.credentials.clone())).await
        })
    }

    /// The settings that bear on a result, or none if the broker does not tell.
    pub fn settings(&self) -> Result<BTreeMap<String, String>> {
        let reply =
            self.session(async |client| client.call(Frame::new(GET_BROKER_CONFIG)).await)?;
        let all = java_properties::read(&reply.body[..]).ok().filter(|_| reply.code == SUCCESS);
        Ok(all.into_iter().flatten().filter(|pair| SHOWN_SETTINGS.contains(&&*pair.0)).collect())
    }
}

/// A reply that is not a success, in words.
fn complaint(reply: &Frame<'_>) -> String {
    format!("code {}: {:?}", reply.code, reply.remark)
}

fn number_in(reply: &Frame<'_>, field: &str) -> Result<u64> {
    let number = reply.field(field).and_then(|text| text.parse().ok());
    number.with_context(|| format!("the broker's reply has no number in {field}"))
}
