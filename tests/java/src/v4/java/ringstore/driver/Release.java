package ringstore.driver;

import java.util.concurrent.ConcurrentMap;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.protocol.body.ConsumerOffsetSerializeWrapper;
import org.apache.rocketmq.common.protocol.body.TopicConfigSerializeWrapper;
import org.apache.rocketmq.common.protocol.heartbeat.SubscriptionData;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.store.DefaultMessageFilter;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.MessageExtBrokerInner;
import org.apache.rocketmq.store.MessageFilter;
import org.apache.rocketmq.store.PutMessageResult;
import org.apache.rocketmq.store.config.BrokerRole;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.ha.HAService;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/** What is particular to RocketMQ 4.9.8. */
final class Release {
    private Release() { }

    static DefaultMessageStore newStore(MessageStoreConfig config, ConcurrentMap<String, TopicConfig> topics)
            throws Exception {
        BrokerConfig broker = new BrokerConfig();
        broker.setLongPollingEnable(false);
        broker.setBrokerId(Replication.brokerId(config));
        BrokerStatsManager stats = new BrokerStatsManager("driver", false);
        DefaultMessageStore store = new DefaultMessageStore(config, stats, null, broker) {
            /** Delivering delayed messages as they fall due would make the account depend on the clock. */
            @Override
            public void handleScheduleMessageService(BrokerRole role) { }
        };
        // The real service would listen for replicas on every interface.
        Fields.of(DefaultMessageStore.class, "haService").set(store, new HAService(store) {
            @Override
            public void start() throws Exception {
                if (Replication.isWanted(config)) {
                    Replication.confine(Fields.of(HAService.class, "acceptSocketService").get(this), config);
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
        MessageExtBrokerInner inner = (MessageExtBrokerInner) message;
        inner.setPropertiesString(MessageDecoder.messageProperties2String(message.getProperties()));
        return store.putMessage(inner);
    }

    static MessageFilter tagFilter(String topic, String tag) {
        SubscriptionData subscription = new SubscriptionData(topic, tag);
        subscription.getCodeSet().add(tag.hashCode());
        return new DefaultMessageFilter(subscription);
    }

    static void cleanQueuesAndIndex(DefaultMessageStore store) throws ReflectiveOperationException {
        Fields.runService(DefaultMessageStore.class, store, "cleanConsumeQueueService");
    }

    /** The content of consumerOffset.json. This release's broker, with its manager class, is not published. */
    static final class OffsetsJson {
        private ConsumerOffsetSerializeWrapper content = new ConsumerOffsetSerializeWrapper();

        ConcurrentMap<String, ConcurrentMap<Integer, Long>> table() {
            return content.getOffsetTable();
        }

        void decode(String text) {
            content = RemotingSerializable.fromJson(text, ConsumerOffsetSerializeWrapper.class);
        }

        String encode(boolean pretty) {
            return RemotingSerializable.toJson(content, pretty);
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
