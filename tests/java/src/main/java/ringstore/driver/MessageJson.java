package ringstore.driver;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.io.IOException;
import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.compression.CompressorFactory;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;

/** Converts between message objects and RocketMQ's messages. */
final class MessageJson {
    private static final int COMPRESSION_LEVEL = 5;
    /** In the order of their values in sysFlag. */
    private static final List<String> TRANSACTION_TYPES = List.of("none", "prepared", "commit", "rollback");
    private static final int TRANSACTION_SHIFT = 2;
    /** Literal addresses only, so that no name is ever resolved. */
    private static final Pattern HOST = Pattern.compile("(\\d+(?:\\.\\d+){3}|\\[[0-9a-fA-F:.]+]):(\\d+)");

    private MessageJson() { }

    static MessageExt parse(JsonObject json) throws IOException {
        MessageExt message = Release.newMessage();
        if (!json.has("topic")) {
            throw new IllegalArgumentException("no topic");
        }
        message.setTopic(json.get("topic").getAsString());
        message.setQueueId(Math.toIntExact(number(json, "queue", 0)));
        message.setFlag(Math.toIntExact(number(json, "flag", 0)));
        message.setReconsumeTimes(Math.toIntExact(number(json, "reconsume_times", 0)));
        message.setPreparedTransactionOffset(number(json, "prepared_offset", 0));
        message.setBornTimestamp(number(json, "born_ms", System.currentTimeMillis()));
        message.setBornHost(parseHost(text(json, "born_host", "127.0.0.1:40000")));
        message.setStoreHost(parseHost(text(json, "store_host", "127.0.0.1:10911")));
        int transaction = TRANSACTION_TYPES.indexOf(text(json, "transaction", "none"));
        if (transaction < 0) {
            throw new IllegalArgumentException("transaction is not one of " + TRANSACTION_TYPES);
        }
        message.setSysFlag(transaction << TRANSACTION_SHIFT);
        parseBody(json, message);
        parseProperties(json, message);
        return message;
    }

    private static void parseBody(JsonObject json, MessageExt message) throws IOException {
        byte[] body = has(json, "body_base64")
            ? Base64.getDecoder().decode(json.get("body_base64").getAsString())
            : text(json, "body", "").getBytes(StandardCharsets.UTF_8);
        if (has(json, "codec")) {
            CompressionType codec = CompressionType.of(json.get("codec").getAsString());
            body = CompressorFactory.getCompressor(codec).compress(body, COMPRESSION_LEVEL);
            message.setSysFlag(
                message.getSysFlag() | MessageSysFlag.COMPRESSED_FLAG | codec.getCompressionFlag());
        }
        message.setBody(body);
    }

    private static void parseProperties(JsonObject json, MessageExt message) {
        MessageAccessor.setProperties(message, new TreeMap<>());
        if (has(json, "properties")) {
            json.getAsJsonObject("properties").asMap().forEach(
                (name, value) -> MessageAccessor.putProperty(message, name, value.getAsString()));
        }
        if (has(json, "tag")) {
            message.setTags(json.get("tag").getAsString());
        }
        if (has(json, "keys") && !json.getAsJsonArray("keys").isEmpty()) {
            message.setKeys(json.getAsJsonArray("keys").asList().stream().map(JsonElement::getAsString).toList());
        }
        if (has(json, "delay_level")) {
            message.setDelayTimeLevel(json.get("delay_level").getAsInt());
        }
    }

    /** Adds the fields of a stored message, with its body expanded. */
    static void describe(MessageExt message, JsonObject json) throws IOException {
        json.addProperty("topic", message.getTopic());
        json.addProperty("queue", message.getQueueId());
        json.addProperty("queue_offset", message.getQueueOffset());
        json.addProperty("log_offset", message.getCommitLogOffset());
        json.addProperty("id", message.getMsgId());
        json.addProperty("size", message.getStoreSize());
        json.addProperty("born_ms", message.getBornTimestamp());
        json.addProperty("stored_ms", message.getStoreTimestamp());
        json.addProperty("born_host", formatHost(message.getBornHost()));
        json.addProperty("store_host", formatHost(message.getStoreHost()));
        json.addProperty("flag", message.getFlag());
        json.addProperty("sys_flag", message.getSysFlag());
        json.addProperty("reconsume_times", message.getReconsumeTimes());
        json.addProperty("prepared_offset", message.getPreparedTransactionOffset());
        json.addProperty("tag", message.getTags());
        JsonArray keys = new JsonArray();
        keys(message).forEach(keys::add);
        json.add("keys", keys);
        Map<String, String> sorted = new TreeMap<>(Read.BYTE_ORDER);
        if (message.getProperties() != null) {
            sorted.putAll(message.getProperties());
        }
        sorted.remove(MessageConst.PROPERTY_TAGS);
        sorted.remove(MessageConst.PROPERTY_KEYS);
        JsonObject properties = new JsonObject();
        sorted.forEach(properties::addProperty);
        json.add("properties", properties);
        describeBody(message, json);
    }

    private static void describeBody(MessageExt message, JsonObject json) throws IOException {
        byte[] body = message.getBody() == null ? new byte[0] : message.getBody();
        if ((message.getSysFlag() & MessageSysFlag.COMPRESSED_FLAG) != 0) {
            CompressionType codec = MessageSysFlag.getCompressionType(message.getSysFlag());
            json.addProperty("codec", codec.name().toLowerCase(Locale.ROOT));
            body = CompressorFactory.getCompressor(codec).decompress(body);
        }
        try {
            json.addProperty("body", StandardCharsets.UTF_8.newDecoder().decode(ByteBuffer.wrap(body)).toString());
        } catch (CharacterCodingException notText) {
            json.addProperty("body_base64", Base64.getEncoder().encodeToString(body));
        }
    }

    static List<String> keys(MessageExt message) {
        String joined = message.getKeys() == null ? "" : message.getKeys();
        return Arrays.stream(joined.split(MessageConst.KEY_SEPARATOR)).filter(key -> !key.isEmpty()).toList();
    }

    private static InetSocketAddress parseHost(String text) throws IOException {
        Matcher match = HOST.matcher(text);
        if (!match.matches()) {
            throw new IllegalArgumentException("not a literal address and port: " + text);
        }
        return new InetSocketAddress(InetAddress.getByName(match.group(1)), Integer.parseInt(match.group(2)));
    }

    private static String formatHost(SocketAddress host) {
        InetSocketAddress socket = (InetSocketAddress) host;
        String address = socket.getAddress().getHostAddress();
        return (socket.getAddress() instanceof Inet6Address ? "[" + address + "]" : address)
            + ":" + socket.getPort();
    }

    private static boolean has(JsonObject json, String name) {
        return json.has(name) && !json.get(name).isJsonNull();
    }

    static String text(JsonObject json, String name, String otherwise) {
        return has(json, name) ? json.get(name).getAsString() : otherwise;
    }

    private static long number(JsonObject json, String name, long otherwise) {
        return has(json, name) ? json.get(name).getAsLong() : otherwise;
    }
}
