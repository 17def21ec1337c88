package ringstore.peers;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.concurrent.ThreadLocalRandom;
import org.HdrHistogram.Histogram;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.store.QueryMessageResult;

/** Times look-ups of random keys, each of which belongs to one message. */
final class Lookup {
  private Lookup() {}

  /** A latency is one look-up's. */
  static Result findKeys(Store store, Options options, long stored) throws Exception {
    long start = System.nanoTime();
    Histogram all = new Workers(options.consumers, (consumer, latencies) -> {
      for (int i = consumer; i < options.lookups; i += options.consumers) {
        String key = Messages.key(ThreadLocalRandom.current().nextLong(stored));
        long lookupStart = System.nanoTime();
        // The newest match of the hash is the cheapest to get, and nearly always the right one.
        if (!find(store, key, 1) && !find(store, key, Integer.MAX_VALUE)) {
          throw new IOException("cannot find " + key);
        }
        latencies.recordValue(System.nanoTime() - lookupStart);
      }
    }).join();
    return new Result(options.lookups, System.nanoTime() - start, all);
  }

  /** The store matches hashes only; like RocketMQ's client, this compares the keys. */
  private static boolean find(Store store, String key, int candidatesMax) {
    QueryMessageResult candidates =
        store.rocket.queryMessage(Store.TOPIC, key, candidatesMax, 0, Long.MAX_VALUE);
    try {
      for (ByteBuffer record : candidates.getMessageBufferList()) {
        if (key.equals(MessageDecoder.decode(record, true, false).getKeys())) {
          return true;
        }
      }
      return false;
    } finally {
      candidates.release();
    }
  }
}
