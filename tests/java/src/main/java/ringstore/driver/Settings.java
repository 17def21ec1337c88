package ringstore.driver;

import java.io.IOException;
import java.io.InputStream;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.rocketmq.store.config.MessageStoreConfig;

/** Builds a MessageStoreConfig from a broker.conf and single overrides. */
final class Settings {
    private Settings() { }

    static void load(Path file, Properties into) {
        try (InputStream input = Files.newInputStream(file)) {
            into.load(input);
        } catch (IOException error) {
            throw Failure.wrongCall("cannot read " + file + ": " + error);
        }
    }

    /** Unknown keys are skipped in the file, as by a broker, but are an error as overrides. */
    static MessageStoreConfig config(Path directory, Properties fromFile, Properties overrides)
            throws ReflectiveOperationException {
        MessageStoreConfig config = new MessageStoreConfig();
        // Nothing may vanish because a fixture is old or the disk is fairly full.
        config.setFileReservedTime(24 * 365 * 20);
        config.setCleanFileForciblyEnable(false);
        // The default would cut every key look-up at 64 hits.
        config.setMaxMsgsNumBatch(Read.KEY_HITS_MAX);
        config.setDeleteConsumeQueueFilesInterval(0);
        for (String key : fromFile.stringPropertyNames()) {
            set(config, key, fromFile.getProperty(key).trim());
        }
        for (String key : overrides.stringPropertyNames()) {
            if (!set(config, key, overrides.getProperty(key))) {
                throw Failure.wrongCall("this release's MessageStoreConfig has no key " + key);
            }
        }
        config.setStorePathRootDir(directory.toString());
        config.setStorePathCommitLog(directory.resolve("commitlog").toString());
        return config;
    }

    private static boolean set(MessageStoreConfig config, String key, String text)
            throws ReflectiveOperationException {
        for (Method method : MessageStoreConfig.class.getMethods()) {
            if (method.getName().equalsIgnoreCase("set" + key) && method.getParameterCount() == 1) {
                try {
                    Object value = parse(method.getParameterTypes()[0], text);
                    if (value != null) {
                        method.invoke(config, value);
                        return true;
                    }
                } catch (IllegalArgumentException | InvocationTargetException error) {
                    throw Failure.wrongCall("bad value for " + key + ": " + text);
                }
            }
        }
        return false;
    }

    /** Null for an enum, whose setter has a twin that takes the name. */
    private static Object parse(Class<?> type, String text) {
        return switch (type.getSimpleName()) {
            case "int", "Integer" -> Integer.valueOf(text);
            case "long", "Long" -> Long.valueOf(text);
            case "double", "Double" -> Double.valueOf(text);
            case "boolean", "Boolean" -> parseBoolean(text);
            case "String" -> text;
            default -> null;
        };
    }

    private static Boolean parseBoolean(String text) {
        if (!"true".equalsIgnoreCase(text) && !"false".equalsIgnoreCase(text)) {
            throw new IllegalArgumentException(text);
        }
        return Boolean.valueOf(text);
    }
}
