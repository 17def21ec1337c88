package ringstore.peers;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import org.HdrHistogram.Histogram;

/** What a workload measured. Only the tail workload has {@code endToEnd}. */
record Result(long messages, long nanos, Histogram latencies, Histogram endToEnd) {
  Result(long messages, long nanos, Histogram latencies) {
    this(messages, nanos, latencies, null);
  }

  /** The result in the shape of {@code ringstore bench --json}. */
  JsonObject toJson(Options options) {
    JsonObject json = new JsonObject();
    json.addProperty("peer", "rocketmq");
    json.addProperty("workload", options.workload.name());
    json.addProperty("flush", options.flush.name());
    json.add("settings", new Gson().toJsonTree(options.settings));
    double seconds = nanos / 1e9;
    json.addProperty("messages", messages);
    json.addProperty("seconds", seconds);
    json.addProperty("messages_per_sec", messages / seconds);
    json.addProperty("bytes_per_sec", messages / seconds * options.size.bytes());
    json.add("latency_us", percentiles(latencies));
    if (endToEnd != null) {
      json.add("end_to_end_us", percentiles(endToEnd));
    }
    return json;
  }

  private static JsonObject percentiles(Histogram nanos) {
    JsonObject micros = new JsonObject();
    micros.addProperty("p50", nanos.getValueAtPercentile(50) / 1e3);
    micros.addProperty("p99", nanos.getValueAtPercentile(99) / 1e3);
    micros.addProperty("p999", nanos.getValueAtPercentile(99.9) / 1e3);
    micros.addProperty("max", nanos.getMaxValue() / 1e3);
    return micros;
  }
}
