package ringstore.driver;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageExtBatch;
import org.apache.rocketmq.store.AppendMessageResult;
import org.apache.rocketmq.store.PutMessageResult;
import org.apache.rocketmq.store.PutMessageStatus;

/** Stores message objects and prints a receipt as each is acknowledged. */
final class Put {
    private static final int OFFSET_HEX_DIGITS = 16;

    private final Store store;
    private final Output output = new Output();
    private final List<MessageExt> batch = new ArrayList<>();

    Put(Store store) {
        this.store = store;
    }

    void run(BufferedReader input) throws IOException {
        long number = 1;
        for (String line = input.readLine(); line != null; line = input.readLine(), number++) {
            try {
                if (!line.isBlank()) {
                    put(JsonParser.parseString(line).getAsJsonObject());
                }
            } catch (RuntimeException error) {
                throw Failure.of("line " + number + ": " + error.getMessage());
            }
        }
        if (!batch.isEmpty()) {
            throw Failure.of("the input ends inside a batch");
        }
    }

    private void put(JsonObject json) throws IOException {
        MessageExt message = MessageJson.parse(json);
        switch (MessageJson.text(json, "batch", "")) {
            case "" -> {
                if (!batch.isEmpty()) {
                    throw Failure.of("the batch before this line has no \"last\"");
                }
                acknowledge(message, Release.put(store.engine(), message));
            }
            case "more" -> addToBatch(message);
            case "last" -> {
                addToBatch(message);
                putBatch();
            }
            default -> throw Failure.of("batch is neither \"more\" nor \"last\"");
        }
    }

    private void addToBatch(MessageExt message) {
        MessageExt first = batch.isEmpty() ? message : batch.get(0);
        if (!first.getTopic().equals(message.getTopic()) || first.getQueueId() != message.getQueueId()) {
            throw Failure.of("a batch goes to one queue");
        }
        if (message.getSysFlag() != 0 || message.getDelayTimeLevel() > 0) {
            throw Failure.of("a batch cannot be compressed, delayed or transactional");
        }
        batch.add(message);
    }

    private void putBatch() throws IOException {
        MessageExt first = batch.get(0);
        MessageExtBatch whole = new MessageExtBatch();
        whole.setTopic(first.getTopic());
        whole.setQueueId(first.getQueueId());
        whole.setBornTimestamp(first.getBornTimestamp());
        whole.setBornHost(first.getBornHost());
        whole.setStoreHost(first.getStoreHost());
        whole.setBody(MessageDecoder.encodeMessages(new ArrayList<>(batch)));
        MessageAccessor.setProperties(whole, new HashMap<>());
        batch.clear();
        acknowledge(whole, store.engine().putMessages(whole));
    }

    private void acknowledge(MessageExt stored, PutMessageResult result) throws IOException {
        if (result.getPutMessageStatus() != PutMessageStatus.PUT_OK) {
            throw Failure.of("RocketMQ answered " + result.getPutMessageStatus());
        }
        AppendMessageResult appended = result.getAppendMessageResult();
        long queueOffset = appended.getLogicsOffset();
        for (String id : appended.getMsgId().split(",")) {
            JsonObject receipt = new JsonObject();
            receipt.addProperty("topic", stored.getTopic());
            receipt.addProperty("queue", stored.getQueueId());
            receipt.addProperty("queue_offset", queueOffset++);
            receipt.addProperty("log_offset", Long.parseLong(id.substring(id.length() - OFFSET_HEX_DIGITS), 16));
            receipt.addProperty("id", id);
            output.print(receipt);
        }
        output.flush();
    }
}
