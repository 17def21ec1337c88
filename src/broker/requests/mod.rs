//! The table of requests: what each needs of its sender, and who handles it.

mod groups;
mod locks;
mod lookup;
mod markers;
mod offsets;
mod pull;
mod retry;
mod routes;
mod send;
mod surplus;

use futures_util::future::LocalBoxFuture;

pub use self::locks::Locks;
pub use self::offsets::{Resets, bounds, stored_ms_at};
pub use self::send::{Sending, stored};
pub use self::surplus::Surplus;
use super::access::Right;
use super::admin;
use super::call::{Call, Outcome, Refusal, Reply};
use crate::remoting::code::reply::REQUEST_CODE_NOT_SUPPORTED;
use crate::remoting::code::request::*;

pub enum Answer {
    Now(Reply),
    /// It is in the log, and waits for its commit.
    Stored(Sending),
    Later(LocalBoxFuture<'static, Outcome>),
}

/// What a request's fields must entitle its sender to.
#[derive(Clone, Copy)]
enum Need {
    Admin,
    /// Any right on `topic`.
    Locate,
    /// To read `topic`.
    Subscribe,
    /// To act as the group in this field.
    Group(&'static str),
    /// To read `topic` as `consumerGroup`.
    Consume,
    /// Some right. The handler checks which, by the body or by the record that it finds.
    Depends,
}

impl Need {
    #[inline]
    fn check(self, call: &Call<'_>) -> Outcome<()> {
        match self {
            _ if call.account.is_none() => Ok(()),
            Self::Admin => call.needs(Right::Admin),
            Self::Locate => call.needs(Right::Locate(call.text("topic")?)),
            Self::Subscribe => call.needs(Right::Subscribe(call.text("topic")?)),
            Self::Group(field) => call.needs(Right::Group(call.text(field)?)),
            Self::Consume => {
                Self::Group("consumerGroup").check(call).and(Self::Subscribe.check(call))
            }
            Self::Depends => call.needs(Right::Any),
        }
    }
}

macro_rules! handle {
    ($call:ident, now $handler:path) => {
        $handler(&$call).map(Answer::Now)
    };
    ($call:ident, later $handler:path) => {
        Ok(Answer::Later(Box::pin($handler($call.into_owned()))))
    };
    ($call:ident, either $handler:path) => {
        $handler($call)
    };
}

macro_rules! requests {
    ($($codes:pat => $need:expr, $how:ident $handler:path;)+) => {
        #[inline]
        pub fn answer(call: Call<'_>) -> Outcome<Answer> {
            use Need::*;
            match call.request.code {
                $($codes => {
                    $need.check(&call)?;
                    handle!(call, $how $handler)
                })+
                code => Err(unsupported(code)),
            }
        }
    };
}

requests! {
    SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => Depends, either send::send;
    PULL_MESSAGE | LITE_PULL_MESSAGE => Consume, either pull::pull;
    CONSUMER_SEND_MSG_BACK => Group("group"), later retry::send_back;

    GET_ROUTEINFO_BY_TOPIC => Locate, now routes::route;
    GET_BROKER_CLUSTER_INFO => Admin, now routes::cluster;
    GET_ALL_TOPIC_LIST_FROM_NAMESERVER => Admin, now routes::topic_list;
    DELETE_TOPIC_IN_NAMESRV | DELETE_KV_CONFIG => Admin, now routes::forget_topic;

    HEART_BEAT => Depends, now groups::heartbeat;
    UNREGISTER_CLIENT => Depends, now groups::unregister;
    CHECK_CLIENT_CONFIG => Depends, now groups::check_subscription;
    GET_CONSUMER_LIST_BY_GROUP => Group("consumerGroup"), now groups::member_ids;
    LOCK_BATCH_MQ => Depends, now locks::lock_queues;
    UNLOCK_BATCH_MQ => Depends, now locks::unlock_queues;

    QUERY_CONSUMER_OFFSET => Consume, later offsets::query;
    UPDATE_CONSUMER_OFFSET => Consume, now offsets::update;
    GET_MAX_OFFSET | GET_MIN_OFFSET => Locate, later offsets::queue_end;
    SEARCH_OFFSET_BY_TIMESTAMP => Locate, later offsets::at_time;
    GET_EARLIEST_MSG_STORETIME => Locate, later offsets::earliest_time;

    QUERY_MESSAGE => Subscribe, later lookup::query;
    VIEW_MESSAGE_BY_ID => Depends, later lookup::view;

    UPDATE_AND_CREATE_TOPIC => Admin, later admin::topics::update;
    DELETE_TOPIC_IN_BROKER | DELETE_TOPIC_IN_BROKER_LIST => Admin, later admin::topics::delete;
    GET_TOPIC_CONFIG => Locate, now admin::topics::config;
    GET_TOPIC_STATS_INFO => Locate, later admin::topics::stats;
    QUERY_TOPIC_CONSUME_BY_WHO => Admin, now admin::topics::consumers;

    UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => Admin, later admin::groups::update;
    DELETE_SUBSCRIPTIONGROUP | DELETE_SUBSCRIPTION_GROUP_LIST => Admin, later admin::groups::delete;
    GET_SUBSCRIPTIONGROUP_CONFIG => Group("group"), now admin::groups::config;
    GET_CONSUME_STATS => Group("consumerGroup"), later admin::groups::progress;
    GET_CONSUMER_CONNECTION_LIST => Group("consumerGroup"), now admin::groups::connections;
    INVOKE_BROKER_TO_RESET_OFFSET => Admin, later admin::groups::reset;
    GET_CONSUMER_RUNNING_INFO | CONSUME_MESSAGE_DIRECTLY => Admin, later admin::groups::pass_on;

    GET_BROKER_RUNTIME_INFO => Admin, later admin::status::runtime;
    GET_BROKER_CONFIG => Admin, now admin::status::settings;
    GET_ALL_TOPIC_CONFIG | GET_ALL_SUBSCRIPTIONGROUP_CONFIG | GET_ALL_CONSUMER_OFFSET
        | GET_ALL_DELAY_OFFSET | GET_ALL_MESSAGE_REQUEST_MODE => Admin, now admin::status::document;
}

fn unsupported(code: i32) -> Refusal {
    let feature = match code {
        37 => "transactions",
        60 | 61 | 370 => "timers",
        324 | 325 => "request-reply messages",
        400 | 401 | 200_050..=200_069 | 200_151 => "POP or rebalancing by the broker",
        200_070..=200_079 => "lite topics",
        513 => "static topics",
        103 | 104 => "other brokers in its routes; run RocketMQ's NameServer and set namesrvAddr",
        _ => "this request",
    };
    Refusal::new(
        REQUEST_CODE_NOT_SUPPORTED,
        format!("request {code}: ringstore does not support {feature}"),
    )
}
