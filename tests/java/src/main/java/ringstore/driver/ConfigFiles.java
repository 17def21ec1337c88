package ringstore.driver;

import java.nio.file.Path;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentMap;
import org.apache.rocketmq.common.ConfigManager;
import org.apache.rocketmq.common.TopicConfig;

/** The broker's JSON files, with RocketMQ's own parsing, saving and fallback to the .bak copy. */
final class ConfigFiles {
    private ConfigFiles() { }

    /** One file under config/. */
    private abstract static class ConfigFile extends ConfigManager {
        private final Path path;

        ConfigFile(Path directory, String name) {
            path = directory.resolve("config").resolve(name);
        }

        final void loadOrRefuse() {
            if (!load()) {
                throw Failure.refused("load failed: RocketMQ cannot parse " + path);
            }
        }

        @Override
        public final String configFilePath() {
            return path.toString();
        }

        @Override
        public final String encode() {
            return encode(false);
        }
    }

    /** consumerOffset.json. */
    static final class Offsets extends ConfigFile {
        private final Release.OffsetsJson json = new Release.OffsetsJson();

        Offsets(Path directory) {
            super(directory, "consumerOffset.json");
            loadOrRefuse();
        }

        /** From "topic@group" and queue to the next offset to consume. */
        ConcurrentMap<String, ConcurrentMap<Integer, Long>> table() {
            return json.table();
        }

        void commit(String group, String topic, int queue, long offset) {
            table().computeIfAbsent(topic + "@" + group, key -> new ConcurrentHashMap<>()).put(queue, offset);
        }

        @Override
        public void decode(String text) {
            json.decode(text);
        }

        @Override
        public String encode(boolean pretty) {
            return json.encode(pretty);
        }
    }

    /** topics.json. */
    static final class Topics extends ConfigFile {
        private final Release.TopicsJson json = new Release.TopicsJson();

        Topics(Path directory) {
            super(directory, "topics.json");
            loadOrRefuse();
        }

        ConcurrentMap<String, TopicConfig> table() {
            return json.table();
        }

        void define(String name, int queues) {
            TopicConfig topic = table().computeIfAbsent(name, TopicConfig::new);
            topic.setReadQueueNums(queues);
            topic.setWriteQueueNums(queues);
        }

        @Override
        public void decode(String text) {
            json.decode(text);
        }

        @Override
        public String encode(boolean pretty) {
            return json.encode(pretty);
        }
    }
}
