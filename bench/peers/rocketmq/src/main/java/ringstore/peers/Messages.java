package ringstore.peers;

import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageExtBatch;
import org.apache.rocketmq.common.message.MessageExtBrokerInner;

/**
 * Builds one thread's puts from incompressible bodies. The store copies a body before its put call
 * returns, so bodies are reused.
 */
final class Messages {
  /** Where a body starts in a stored record whose hosts are IPv4. */
  private static final int BODY_POSITION = 88;
  private static final int POOL_BYTES = 1 << 20;
  private static final InetSocketAddress HOST = new InetSocketAddress("127.0.0.1", 10911);

  private final boolean keyed;
  private final boolean stamped;
  private final int batch;
  private final byte[][] bodies;
  private final byte[][] encodedBatches;

  Messages(Options options) {
    keyed = options.keys();
    stamped = options.workload == Options.Workload.tail;
    batch = options.batch;
    int size = options.size.bytes();
    encodedBatches = new byte[Math.max(1, POOL_BYTES / size / batch)][];
    bodies = new byte[encodedBatches.length * batch][size];
    for (byte[] body : bodies) {
      ThreadLocalRandom.current().nextBytes(body);
    }
  }

  static String key(long message) {
    return "key-" + message;
  }

  /** The time at which a stored record of the tail workload was due to be sent. */
  static long dueNanos(ByteBuffer record) {
    return record.getLong(record.position() + BODY_POSITION);
  }

  MessageExtBrokerInner single(Schedule.Put put) {
    MessageExtBrokerInner message = addressed(new MessageExtBrokerInner(), put);
    fill(message, put.first(), put);
    message.setPropertiesString(MessageDecoder.messageProperties2String(message.getProperties()));
    return message;
  }

  MessageExtBatch batch(Schedule.Put put) {
    MessageExtBatch messages = addressed(new MessageExtBatch(), put);
    if (keyed || stamped || put.count() < batch) {
      messages.setBody(encode(put));
      return messages;
    }
    // Encoding a batch is the client's work, so the store is spared it where batches can repeat.
    int slot = (int) (put.first() / batch % encodedBatches.length);
    if (encodedBatches[slot] == null) {
      encodedBatches[slot] = encode(put);
    }
    messages.setBody(encodedBatches[slot]);
    return messages;
  }

  private byte[] encode(Schedule.Put put) {
    List<Message> messages = new ArrayList<>(put.count());
    for (int i = 0; i < put.count(); i++) {
      Message message = new Message();
      fill(message, put.first() + i, put);
      messages.add(message);
    }
    return MessageDecoder.encodeMessages(messages);
  }

  private void fill(Message message, long number, Schedule.Put put) {
    byte[] body = bodies[(int) (number % bodies.length)];
    if (stamped) {
      ByteBuffer.wrap(body).putLong(put.dueNanos());
    }
    message.setBody(body);
    if (keyed) {
      message.setKeys(key(number));
    }
  }

  private static <T extends MessageExt> T addressed(T message, Schedule.Put put) {
    MessageAccessor.setProperties(message, new HashMap<>());
    message.setTopic(Store.TOPIC);
    message.setQueueId(put.queue());
    message.setBornTimestamp(System.currentTimeMillis());
    message.setBornHost(HOST);
    message.setStoreHost(HOST);
    return message;
  }
}
