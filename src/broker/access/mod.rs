//! Who may do what: accounts from a file that is watched, and the check of every request.

mod file;

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use ringstore::{BrokerSettings, Error};

use super::call::{Outcome, Refusal};
use super::catalog::{self, TEMPLATE_TOPIC};
use super::{Broker, lock, wrong_setting};
use crate::remoting::Frame;
use crate::remoting::code::reply::NO_PERMISSION;
use crate::remoting::hmac::{Macs, Several};
use crate::remoting::signature::{self, ACCESS_KEY, Credentials};

/// What a request needs.
#[derive(Clone, Copy, Debug)]
pub enum Right<'a> {
    Admin,
    /// To send to a topic.
    Publish(&'a str),
    /// To read a topic's messages.
    Subscribe(&'a str),
    /// To know a topic's queues and their offsets: either of those two.
    Locate(&'a str),
    /// To act as a consumer group, and to use its retry and dead-letter topics.
    Group(&'a str),
    /// To be a producer or a consumer at all.
    Any,
}

/// Names, in which a final `*` stands for any rest.
#[derive(Clone, Default)]
struct Patterns(Vec<String>);

impl Patterns {
    #[inline]
    fn cover(&self, name: &str) -> bool {
        let fits =
            |it: &String| it.strip_suffix('*').map_or(it == name, |start| name.starts_with(start));
        self.0.iter().any(fits)
    }
}

#[derive(Clone)]
pub struct Account {
    credentials: Credentials,
    is_admin: bool,
    publish: Patterns,
    subscribe: Patterns,
    groups: Patterns,
}

impl Account {
    #[inline]
    fn has(&self, right: Right<'_>) -> bool {
        // `*` among the topics must not reach into other groups' retries.
        let on = |topics: &Patterns, topic| match catalog::owner(topic) {
            Some(group) => self.groups.cover(group) || topics.0.iter().any(|it| it == topic),
            None => topics.cover(topic) && !catalog::is_reserved(topic),
        };
        self.is_admin
            || match right {
                Right::Admin => false,
                Right::Publish(topic) => on(&self.publish, topic),
                Right::Subscribe(topic) => on(&self.subscribe, topic),
                Right::Locate(TEMPLATE_TOPIC) => !self.publish.0.is_empty(),
                Right::Locate(topic) => on(&self.publish, topic) || on(&self.subscribe, topic),
                Right::Group(group) => self.groups.cover(group),
                Right::Any => {
                    [&self.publish, &self.subscribe, &self.groups].iter().any(|it| !it.0.is_empty())
                }
            }
    }

    #[inline]
    pub fn check(&self, right: Right<'_>) -> Outcome<()> {
        if self.has(right) {
            return Ok(());
        }
        let act = match right {
            Right::Admin => "administer the broker".into(),
            Right::Publish(topic) => format!("publish to topic {topic:?}"),
            Right::Subscribe(topic) => format!("subscribe to topic {topic:?}"),
            Right::Locate(topic) => format!("use topic {topic:?}"),
            Right::Group(group) => format!("use group {group:?}"),
            Right::Any => "publish or subscribe".into(),
        };
        Err(Refusal::new(NO_PERMISSION, format!("{:?} may not {act}", self.credentials.access_key)))
    }
}

/// A connection's last account, as of a version of the file.
pub type Remembered = Option<(u64, Rc<Account>)>;

pub struct Access {
    path: PathBuf,
    /// What the file was at the last look, or why it could not be read.
    seen: Mutex<Result<String, String>>,
    accounts: Mutex<HashMap<String, Account>>,
    version: AtomicU64,
}

impl Access {
    pub fn open(config: &BrokerSettings) -> Result<Option<Self>, Error> {
        let path = PathBuf::from(&config.credentials_file);
        let load = || {
            let text = file::read(&path)?;
            let accounts = Mutex::new(file::parse(&text)?);
            Ok(Self { path: path.clone(), seen: Mutex::new(Ok(text)), accounts, version: 0.into() })
        };
        let access = (!config.credentials_file.is_empty()).then(load).transpose();
        let access = access.map_err(|fault: String| {
            wrong_setting("aclFile", format!("{}: {fault}", path.display()))
        })?;
        let own = &config.own_account;
        if !own.is_empty() && access.as_ref().is_none_or(|it| !lock(&it.accounts).contains_key(own))
        {
            return Err(wrong_setting("innerAccessKey", format!("aclFile has no account {own:?}")));
        }
        Ok(access)
    }

    /// Adopts the file if it has changed. One that is wrong leaves the accounts as they are.
    pub fn reload(&self) {
        let text = file::read(&self.path);
        if std::mem::replace(&mut *lock(&self.seen), text.clone()) == text {
            return;
        }
        match text.and_then(|text| file::parse(&text)) {
            Ok(accounts) => {
                tracing::info!("{}: now {} accounts", self.path.display(), accounts.len());
                *lock(&self.accounts) = accounts;
                self.version.fetch_add(1, Ordering::Release);
            }
            Err(fault) => {
                tracing::error!("{}: {fault}; the old accounts stay", self.path.display())
            }
        }
    }

    /// The account that signed each of `requests`.
    pub fn authenticate<'a>(
        &self,
        requests: impl Iterator<Item = &'a Frame<'a>> + Clone,
        last: &mut Remembered,
        macs: &mut Macs,
    ) -> Several<Outcome<Rc<Account>>> {
        let start = |request| {
            let account = self.claimed_account(request, last);
            account.inspect(|account| account.credentials.start_checking(macs, request))
        };
        let claimed: Several<_> = requests.clone().map(start).collect();
        let macs = macs.finish();
        let mut macs = macs.iter();
        let judge = |(claimed, request): (Outcome<_>, _)| {
            let account = claimed?;
            let passes = macs.next().is_some_and(|mac| signature::is_claimed(mac, request));
            if passes { Ok(account) } else { Err(wrong_credentials()) }
        };
        claimed.into_iter().zip(requests).map(judge).collect()
    }

    #[inline]
    fn claimed_account(&self, request: &Frame<'_>, last: &mut Remembered) -> Outcome<Rc<Account>> {
        let Some(access_key) = request.field(ACCESS_KEY) else {
            return Err(Refusal::new(
                NO_PERMISSION,
                "this broker needs an access key and a signature",
            ));
        };
        let version = self.version.load(Ordering::Acquire);
        if last
            .as_ref()
            .is_none_or(|it| it.0 != version || it.1.credentials.access_key != access_key)
        {
            *last = lock(&self.accounts).get(access_key).map(|it| (version, Rc::new(it.clone())));
        }
        last.as_ref().map(|(_, account)| Rc::clone(account)).ok_or_else(wrong_credentials)
    }
}

/// The key is not quoted, since people do swap it with the secret.
fn wrong_credentials() -> Refusal {
    Refusal::new(NO_PERMISSION, "the access key or the signature is wrong")
}

impl Broker {
    /// What signs the broker's own requests.
    pub(super) fn own_credentials(&self) -> Option<Credentials> {
        let accounts = lock(&self.access.as_ref()?.accounts);
        Some(accounts.get(&self.config().own_account)?.credentials.clone())
    }
}
