package ringstore.driver;

import java.util.concurrent.ConcurrentMap;
import org.apache.rocketmq.broker.offset.ConsumerOffsetManager;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageExtBrokerInner;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.apache.rocketmq.common.topic.TopicValidator;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.remoting.protocol.body.TopicConfigSerializeWrapper;
import org.apache.rocketmq.remoting.protocol.heartbeat.SubscriptionData;
import org.apache.rocketmq.store.DefaultMessageFilter;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.MessageFilter;
import org.apache.rocketmq.store.PutMessageResult;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.ha.DefaultHAService;
import org.apache.rocketmq.store.queue.ConsumeQueueStore;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/** What is particular to RocketMQ 5.5.1. */
final class Release {
    private Release() { }

    static DefaultMessageStore newStore(MessageStoreConfig config, ConcurrentMap<String, TopicConfig> topics)
            throws Exception {
        BrokerConfig broker = new BrokerConfig();
        broker.setLongPollingEnable(false);
        broker.setBrokerId(Replication.brokerId(config));
        DefaultMessageStore store =
            new DefaultMessageStore(config, new BrokerStatsManager("driver", false), null, broker, topics);
        // The real service would listen for replicas on every interface.
        Fields.of(DefaultMessageStore.class, "haService").set(store, new DefaultHAService() {
            @Override
            public void start() throws Exception {
                if (Replication.isWanted(config)) {
                    Replication.confine(Fields.of(DefaultHAService.class, "acceptSocketService").get(this), config);
                    super.start();
                }
            }

            @Override
            public void shutdown() {
                if (Replication.isWanted(config)) {
                    super.shutdown();
                }
            }
        });
        return store;
    }

    static MessageExt newMessage() {
        return new MessageExtBrokerInner();
    }

    static PutMessageResult put(DefaultMessageStore store, MessageExt message) {
        int transaction = MessageSysFlag.getTransactionValue(message.getSysFlag());
        boolean visible = transaction == MessageSysFlag.TRANSACTION_NOT_TYPE
            || transaction == MessageSysFlag.TRANSACTION_COMMIT_TYPE;
        if (visible && message.getDelayTimeLevel() > 0) {
            schedule(message, store.getMessageStoreConfig().getMessageDelayLevel().split(" ").length);
        }
        MessageExtBrokerInner inner = (MessageExtBrokerInner) message;
        inner.setPropertiesString(MessageDecoder.messageProperties2String(message.getProperties()));
        return store.putMessage(inner);
    }

    /** In this release the broker, not the store, moves a delayed message to the schedule topic. */
    private static void schedule(MessageExt message, int levels) {
        int level = Math.min(message.getDelayTimeLevel(), levels);
        message.setDelayTimeLevel(level);
        MessageAccessor.putProperty(message, MessageConst.PROPERTY_REAL_TOPIC, message.getTopic());
        MessageAccessor.putProperty(message, MessageConst.PROPERTY_REAL_QUEUE_ID, "" + message.getQueueId());
        message.setTopic(TopicValidator.RMQ_SYS_SCHEDULE_TOPIC);
        message.setQueueId(level - 1);
    }

    static MessageFilter tagFilter(String topic, String tag) {
        SubscriptionData subscription = new SubscriptionData(topic, tag);
        subscription.getCodeSet().add(tag.hashCode());
        return new DefaultMessageFilter(subscription);
    }

    static void cleanQueuesAndIndex(DefaultMessageStore store) throws ReflectiveOperationException {
        Fields.runService(ConsumeQueueStore.class, store.getQueueStore(), "cleanConsumeQueueService");
    }

    /** The content of consumerOffset.json. */
    static final class OffsetsJson {
        private final ConsumerOffsetManager content = new ConsumerOffsetManager();

        ConcurrentMap<String, ConcurrentMap<Integer, Long>> table() {
            return content.getOffsetTable();
        }

        void decode(String text) {
            content.decode(text);
        }

        String encode(boolean pretty) {
            return content.encode(pretty);
        }
    }

    /** The content of topics.json. */
    static final class TopicsJson {
        private TopicConfigSerializeWrapper content = new TopicConfigSerializeWrapper();

        ConcurrentMap<String, TopicConfig> table() {
            return content.getTopicConfigTable();
        }

        void decode(String text) {
            content = RemotingSerializable.fromJson(text, TopicConfigSerializeWrapper.class);
        }

        String encode(boolean pretty) {
            return RemotingSerializable.toJson(content, pretty);
        }
    }
}
