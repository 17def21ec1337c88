//! Puts in the shape that the store takes.

use bytes::Bytes;
use cheetah_string::CheetahString;
use ringstore_peers::{Payloads, Put};
use rocketmq_model::common::message::MessageTrait;
use rocketmq_model::common::message::message_batch::MessageExtBatch;
use rocketmq_model::common::message::message_ext_broker_inner::MessageExtBrokerInner;
use rocketmq_model::common::message::message_single::Message;
use rocketmq_protocol::common::message::message_decoder::{
    encode_messages, message_properties_to_string,
};

pub const TOPIC: CheetahString = CheetahString::from_static_str("bench");

#[derive(Clone)]
pub struct Messages {
    pub payloads: Payloads,
    pub keys: bool,
}

impl Messages {
    pub fn single(&self, put: &Put) -> MessageExtBrokerInner {
        let mut stored = addressed(self.numbered(put.messages.start), put);
        stored.properties_string = message_properties_to_string(stored.get_properties());
        stored
    }

    pub fn batch(&self, put: &Put) -> MessageExtBatch {
        let messages: Vec<_> = put.messages.clone().map(|number| self.numbered(number)).collect();
        MessageExtBatch {
            message_ext_broker_inner: addressed(with_body(encode_messages(&messages)), put),
            is_inner_batch: false,
            encoded_buff: None,
        }
    }

    fn numbered(&self, number: u64) -> Message {
        let mut message = with_body(Bytes::from_static(self.payloads.body(number)));
        if self.keys {
            message.set_keys(format!("key-{number}").into());
        }
        message
    }
}

fn with_body(body: Bytes) -> Message {
    Message::builder().topic(TOPIC).body(body).build_unchecked()
}

fn addressed(message: Message, put: &Put) -> MessageExtBrokerInner {
    let mut stored = MessageExtBrokerInner::default();
    stored.message_ext_inner.message = message;
    stored.message_ext_inner.set_queue_id(put.queue as i32);
    stored
}
