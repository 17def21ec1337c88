package ringstore.driver;

import com.google.gson.JsonArray;
import com.google.gson.JsonObject;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SortedMap;
import java.util.SortedSet;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.store.ConsumeQueueExt;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.GetMessageResult;
import org.apache.rocketmq.store.MessageFilter;
import org.apache.rocketmq.store.QueryMessageResult;
import org.apache.rocketmq.store.SelectMappedBufferResult;

/** Prints everything that RocketMQ serves from a store, in a fixed order. */
final class Read {
    static final int KEY_HITS_MAX = 100_000;
    /** The order of UTF-8 bytes, which Rust and Python share and Java's own order is not. */
    static final Comparator<String> BYTE_ORDER =
        Comparator.comparing(text -> text.getBytes(StandardCharsets.UTF_8), Arrays::compareUnsigned);

    private static final String GROUP = "java-driver";
    private static final int BLANK_MAGIC = 0xCBD43194;
    private static final int MESSAGES_PER_GET = 32;

    private final Store store;
    private final DefaultMessageStore engine;
    private final Output output = new Output();
    private final Set<Long> queuedLogOffsets = new HashSet<>();
    private int faults;

    Read(Store store) {
        this.store = store;
        this.engine = store.engine();
    }

    void run() throws Exception {
        JsonObject log = line("log");
        log.addProperty("min_offset", Math.max(0, engine.getMinPhyOffset()));
        log.addProperty("max_offset", engine.getMaxPhyOffset());
        output.print(log);
        for (var topic : sorted(engine.getConsumeQueueTable()).entrySet()) {
            for (int queue : new TreeSet<>(topic.getValue().keySet())) {
                printQueue(topic.getKey(), queue);
            }
        }
        for (var topic : scanLog().entrySet()) {
            for (String key : topic.getValue()) {
                printKey(topic.getKey(), key);
            }
        }
        printConsumerOffsets();
        printTopics();
        output.flush();
        if (faults > 0) {
            throw Failure.of(faults + " queue entries do not lead to their record; see the fault lines");
        }
    }

    private void printQueue(String topic, int queue) throws Exception {
        long min = engine.getMinOffsetInQueue(topic, queue);
        long max = engine.getMaxOffsetInQueue(topic, queue);
        if (max == 0) {
            // RocketMQ makes such queues in memory whenever it looks for one.
            return;
        }
        // 4.9.8 gives a min offset that is too low for a queue whose messages have all expired.
        long first = min;
        while (first < max && engine.getCommitLogOffsetInQueue(topic, queue, first) < engine.getMinPhyOffset()) {
            first++;
        }
        JsonObject bounds = line("queue", topic, queue);
        bounds.addProperty("min_offset", first);
        bounds.addProperty("max_offset", max);
        bounds.addProperty("reported_min_offset", min);
        output.print(bounds);
        SortedSet<String> tags = new TreeSet<>(BYTE_ORDER);
        for (long offset = first; offset < max; offset++) {
            printMessage(topic, queue, offset, tags);
        }
        for (String tag : tags) {
            JsonObject json = line("tag", topic, queue);
            json.addProperty("tag", tag);
            json.add("queue_offsets", array(offsetsWithTag(topic, queue, first, tag)));
            output.print(json);
        }
    }

    private void printMessage(String topic, int queue, long offset, Set<String> tags) throws IOException {
        TagsCodeProbe probe = new TagsCodeProbe();
        GetMessageResult result = engine.getMessage(GROUP, topic, queue, offset, 1, probe);
        List<MessageExt> found = decode(result.getMessageBufferList());
        result.release();
        MessageExt message = found.isEmpty() ? null : found.get(0);
        if (message == null || message.getQueueOffset() != offset
                || message.getQueueId() != queue || !message.getTopic().equals(topic)) {
            JsonObject fault = line("fault", topic, queue);
            fault.addProperty("queue_offset", offset);
            fault.addProperty("found", message == null ? "no record; status " + result.getStatus()
                : message.getTopic() + "/" + message.getQueueId() + "/" + message.getQueueOffset());
            output.print(fault);
            faults++;
            return;
        }
        JsonObject json = line("message");
        MessageJson.describe(message, json);
        json.addProperty("tags_code", probe.tagsCode);
        output.print(json);
        queuedLogOffsets.add(message.getCommitLogOffset());
        if (message.getTags() != null) {
            tags.add(message.getTags());
        }
    }

    /** The store compares hashes; like a consumer, this then compares the text. */
    private List<Long> offsetsWithTag(String topic, int queue, long from, String tag) {
        MessageFilter filter = Release.tagFilter(topic, tag);
        List<Long> offsets = new ArrayList<>();
        long offset = from;
        while (true) {
            GetMessageResult result = engine.getMessage(GROUP, topic, queue, offset, MESSAGES_PER_GET, filter);
            for (MessageExt message : decode(result.getMessageBufferList())) {
                if (message != null && tag.equals(message.getTags())) {
                    offsets.add(message.getQueueOffset());
                }
            }
            result.release();
            if (result.getNextBeginOffset() <= offset) {
                return offsets;
            }
            offset = result.getNextBeginOffset();
        }
    }

    /** Prints the records that no queue lists, and returns each topic's keys. */
    private SortedMap<String, SortedSet<String>> scanLog() throws IOException {
        SortedMap<String, SortedSet<String>> keysByTopic = new TreeMap<>(BYTE_ORDER);
        long offset = Math.max(0, engine.getMinPhyOffset());
        while (offset < engine.getMaxPhyOffset()) {
            SelectMappedBufferResult rest = engine.getCommitLogData(offset);
            if (rest == null) {
                throw Failure.of("no segment holds log offset " + offset);
            }
            boolean blank = rest.getByteBuffer().getInt(Integer.BYTES) == BLANK_MAGIC;
            MessageExt message = blank ? null : decode(rest.getByteBuffer());
            rest.release();
            if (blank) {
                offset = engine.getCommitLog().rollNextFile(offset);
                continue;
            }
            if (message == null || message.getCommitLogOffset() != offset || message.getStoreSize() <= 0) {
                throw Failure.of("no valid record at log offset " + offset);
            }
            keysByTopic.computeIfAbsent(message.getTopic(), topic -> new TreeSet<>(BYTE_ORDER))
                .addAll(indexedKeys(message));
            if (!queuedLogOffsets.contains(offset)) {
                JsonObject json = line("unqueued");
                MessageJson.describe(message, json);
                output.print(json);
            }
            offset += message.getStoreSize();
        }
        return keysByTopic;
    }

    private void printKey(String topic, String key) throws IOException {
        QueryMessageResult result = engine.queryMessage(topic, key, KEY_HITS_MAX, 0, Long.MAX_VALUE);
        SortedSet<Long> offsets = new TreeSet<>();
        for (MessageExt message : decode(result.getMessageBufferList())) {
            if (message != null && message.getTopic().equals(topic) && indexedKeys(message).contains(key)) {
                offsets.add(message.getCommitLogOffset());
            }
        }
        result.release();
        JsonObject json = line("key");
        json.addProperty("topic", topic);
        json.addProperty("key", key);
        json.add("log_offsets", array(offsets));
        output.print(json);
    }

    private void printConsumerOffsets() throws IOException {
        for (var entry : sorted(store.offsets().table()).entrySet()) {
            String[] topicAndGroup = entry.getKey().split("@", 2);
            for (var queue : new TreeMap<>(entry.getValue()).entrySet()) {
                JsonObject json = line("consumer_offset", topicAndGroup[0], queue.getKey());
                json.addProperty("group", topicAndGroup.length == 2 ? topicAndGroup[1] : null);
                json.addProperty("offset", queue.getValue());
                output.print(json);
            }
        }
    }

    private void printTopics() throws IOException {
        for (TopicConfig topic : sorted(store.topics().table()).values()) {
            JsonObject json = line("topic");
            json.addProperty("topic", topic.getTopicName());
            json.addProperty("read_queues", topic.getReadQueueNums());
            json.addProperty("write_queues", topic.getWriteQueueNums());
            json.addProperty("perm", topic.getPerm());
            output.print(json);
        }
    }

    private static List<String> indexedKeys(MessageExt message) {
        List<String> keys = new ArrayList<>(MessageJson.keys(message));
        String unique = message.getProperty(MessageConst.PROPERTY_UNIQ_CLIENT_MESSAGE_ID_KEYIDX);
        if (unique != null) {
            keys.add(unique);
        }
        return keys;
    }

    /** Null if RocketMQ cannot decode the bytes. The body stays compressed. */
    private static MessageExt decode(ByteBuffer record) {
        return MessageDecoder.decode(record, true, false);
    }

    private static List<MessageExt> decode(List<ByteBuffer> records) {
        return records.stream().map(Read::decode).toList();
    }

    private static <V> SortedMap<String, V> sorted(Map<String, V> map) {
        SortedMap<String, V> sorted = new TreeMap<>(BYTE_ORDER);
        sorted.putAll(map);
        return sorted;
    }

    private static JsonArray array(Collection<Long> numbers) {
        JsonArray array = new JsonArray();
        numbers.forEach(array::add);
        return array;
    }

    private static JsonObject line(String kind) {
        JsonObject json = new JsonObject();
        json.addProperty("kind", kind);
        return json;
    }

    private static JsonObject line(String kind, String topic, int queue) {
        JsonObject json = line(kind);
        json.addProperty("topic", topic);
        json.addProperty("queue", queue);
        return json;
    }

    /** Matches everything, and keeps the tagsCode of the last queue entry that it was shown. */
    private static final class TagsCodeProbe implements MessageFilter {
        private Long tagsCode;

        @Override
        public boolean isMatchedByConsumeQueue(Long code, ConsumeQueueExt.CqExtUnit extension) {
            tagsCode = code;
            return true;
        }

        @Override
        public boolean isMatchedByCommitLog(ByteBuffer record, Map<String, String> properties) {
            return true;
        }
    }
}
