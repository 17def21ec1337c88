//! Pulls, which are held until there is a message or their time is up.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use ringstore::{Batch, Position, TagFilter, TopicConfig};
use tokio::time::{Instant, sleep_until};

use super::surplus::Wanted;
use super::{Answer, offsets};
use crate::broker::call::{Call, Outcome, Refusal, Reply};
use crate::broker::catalog::Group;
use crate::broker::members;
use crate::broker::net::Session;
use crate::remoting::Frame;
use crate::remoting::code::reply::*;

const COMMIT_OFFSET: i32 = 0x1;
const HOLD: i32 = 0x2;
const HAS_SUBSCRIPTION: i32 = 0x4;
const CLASS_FILTER: i32 = 0x8;

const HOLD_MAX: Duration = Duration::from_secs(60);
const MESSAGES_MAX: usize = 4096;
const USUAL_BYTES: u64 = 256 << 10;
const BYTES_MAX: u64 = 1 << 20;

struct Pull {
    session: Rc<Session>,
    group: Group,
    wanted: Wanted,
    offset: u64,
    deadline: Option<Instant>,
}

pub fn pull(call: Call<'_>) -> Outcome<Answer> {
    let (group_name, topic_name) = (call.text("consumerGroup")?, call.text("topic")?);
    offsets::check_not_lite(&call)?;
    let (group, topic) = (call.catalog().group(group_name)?, call.catalog().topic(topic_name)?);
    if !group.config.consume_enable {
        return Err(Refusal::new(NO_PERMISSION, format!("group {group_name:?} may not consume")));
    } else if topic.config.perm & TopicConfig::READ == 0 {
        return Err(Refusal::new(NO_PERMISSION, format!("topic {topic_name:?} is not readable")));
    }
    let queue =
        offsets::check_queue(&topic.config, topic.config.read_queues, call.value("queueId")?)?;
    let flags = call.optional::<i32>("sysFlag")?.unwrap_or(0);
    let offset = call.value::<i64>("queueOffset")?;
    let bytes = call.optional::<i64>("maxMsgBytes")?.filter(|bytes| *bytes > 0);
    let bytes = bytes.map_or(USUAL_BYTES, |bytes| BYTES_MAX.min(bytes as u64));
    let tags = filter(&call, &group, flags)?;
    let messages = call.value::<usize>("maxMsgNums")?.clamp(1, MESSAGES_MAX);
    let hold_ms =
        call.optional::<i64>("suspendTimeoutMillis")?.filter(|ms| *ms > 0 && flags & HOLD != 0);
    let deadline =
        hold_ms.map(|ms| Instant::now() + HOLD_MAX.min(Duration::from_millis(ms as u64)));

    if flags & COMMIT_OFFSET != 0 && !call.broker().is_slave {
        // An offset that cannot be right is no reason to withhold the reply that corrects it.
        let _ = offsets::commit(&call, queue);
    }
    let session = Rc::clone(&call.session);
    let wanted = Wanted { topic, queue, tags, messages, bytes };
    let pull = Pull { session, group, wanted, offset: offset.max(0) as u64, deadline };
    Ok(Answer::Later(Box::pin(pull.run(offset < 0))))
}

fn filter(call: &Call<'_>, group: &Group, flags: i32) -> Outcome<TagFilter> {
    let (name, topic) = (call.text("consumerGroup")?, call.text("topic")?);
    let kind = if flags & CLASS_FILTER == 0 {
        call.request.field("expressionType")
    } else {
        Some("class")
    };
    let own = members::filter(kind, call.request.field("subscription"))?;
    let announced = call.broker().members.subscription(name, topic);
    if announced.as_ref().is_some_and(|it| it.2) && !group.config.consume_broadcast_enable {
        return Err(Refusal::new(
            NO_PERMISSION,
            format!("group {name:?} may not consume by broadcast"),
        ));
    }
    let version = call.optional::<i64>("subVersion")?.unwrap_or(0);
    match announced {
        // Go's pulls claim a tag filter whatever its heartbeat said.
        Some((_, Err(refusal), _)) if call.request.language == "GO" => Err(refusal),
        _ if flags & HAS_SUBSCRIPTION != 0 => Ok(own),
        Some((known, filter, _)) if known >= version => filter,
        Some(_) => Err(Refusal::new(
            SUBSCRIPTION_NOT_LATEST,
            "no heartbeat has brought this subscription yet",
        )),
        None => Err(Refusal::new(
            SUBSCRIPTION_NOT_EXIST,
            format!("no heartbeat has subscribed group {name:?} to {topic:?}"),
        )),
    }
}

impl Pull {
    async fn run(self, is_negative: bool) -> Outcome {
        let session = Rc::clone(&self.session);
        let broker = &*session.core.broker;
        let (mut next, mut slot) = (self.offset, None);
        loop {
            let resets = broker.resets.count();
            let batch = session.core.surplus.read(&session, &self.wanted, next).await?;
            let (group, topic) = (&self.group.config.name, &self.wanted.topic.config.name);
            if let Some(offset) =
                broker.resets.take(group, topic, self.wanted.queue).filter(|it| *it != self.offset)
            {
                return Ok(self.reply(PULL_OFFSET_MOVED, offset, batch));
            }
            // A slave may be behind, or keep less than its master, so it moves nobody's offset.
            let (first, end) = (batch.first.0, batch.end.0);
            let is_outside = is_negative || !(first..=end).contains(&next);
            if is_outside && !broker.is_slave {
                return Ok(self.reply(PULL_OFFSET_MOVED, next.clamp(first, end), batch));
            }
            if !is_outside {
                next = batch.next.0;
                if !batch.messages.is_empty() {
                    return Ok(self.reply(SUCCESS, next, batch));
                } else if next < end {
                    return Ok(self.reply(PULL_RETRY_IMMEDIATELY, next, batch));
                }
            }
            if slot.is_none() && self.deadline.is_some() {
                slot = Some(session.hold()?);
            }
            if !self.wait(next.max(end), resets).await? {
                let code = if next > self.offset { PULL_RETRY_IMMEDIATELY } else { PULL_NOT_FOUND };
                return Ok(self.reply(code, next, batch));
            }
        }
    }

    /// Whether there is reason to look again before the time is up.
    async fn wait(&self, offset: u64, resets: u64) -> Outcome<bool> {
        let broker = &self.session.core.broker;
        let Some(deadline) = self.deadline.filter(|deadline| *deadline > Instant::now()) else {
            return Ok(false);
        };
        let position = [Position::new(&self.wanted.topic.config.name, self.wanted.queue, offset)];
        let arrival = pin!(broker.store.wait_any_async(&position, Duration::MAX));
        tokio::select! {
            biased;
            arrival = arrival => Ok(arrival.map(|_| true)?),
            () = broker.resets.after(resets) => Ok(true),
            () = broker.stopping.cancelled() => Ok(false),
            () = sleep_until(deadline) => Ok(false),
        }
    }

    fn reply(&self, code: i32, next: u64, batch: Batch) -> Reply {
        let frame = Frame::new(code)
            .with("nextBeginOffset", next)
            .with("minOffset", batch.first)
            .with("maxOffset", batch.end)
            .with("suggestWhichBrokerId", 0);
        let records = if code == SUCCESS { batch.messages } else { Vec::new() };
        let bytes = records.iter().map(|message| message.record().len() as u64).sum();
        self.group.meter.count(records.len(), bytes);
        Reply { frame, records }
    }
}
