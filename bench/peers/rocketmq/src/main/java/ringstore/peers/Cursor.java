package ringstore.peers;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.apache.rocketmq.store.GetMessageResult;

/** A reader's place in one queue. */
final class Cursor {
  /** Above the store's own limits, so that those decide. */
  private static final int PULL_MESSAGES = 1 << 16;

  private final Store store;
  private final int queue;
  private long offset;

  Cursor(Store store, int queue) {
    this.store = store;
    this.queue = queue;
  }

  int queue() {
    return queue;
  }

  long offset() {
    return offset;
  }

  /** Pulls once, lends each stored record to {@code reader}, and returns how many there were. */
  int pull(Consumer<ByteBuffer> reader) {
    GetMessageResult pulled =
        store.rocket.getMessage("bench", Store.TOPIC, queue, offset, PULL_MESSAGES, null);
    try {
      List<ByteBuffer> records = pulled.getMessageBufferList();
      records.forEach(reader);
      offset += records.size();
      return records.size();
    } finally {
      pulled.release();
    }
  }

  /** One consumer's cursors, when consumers share {@code count} queues spread over the topic. */
  static List<Cursor> share(Store store, Options options, int consumer, int count) {
    List<Cursor> cursors = new ArrayList<>();
    for (long i = consumer; i < count; i += options.consumers) {
      cursors.add(new Cursor(store, (int) (i * options.queues / count)));
    }
    return cursors;
  }
}
