package ringstore.driver;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Properties;
import org.apache.rocketmq.store.config.MessageStoreConfig;

/** The command line. */
public final class Main {
    private Main() { }

    public static void main(String[] arguments) {
        // Keeps whatever RocketMQ prints out of the JSON lines.
        System.setOut(System.err);
        int status = 0;
        try {
            run(List.of(arguments));
        } catch (Failure failure) {
            System.err.println("java-driver: " + failure.getMessage());
            status = failure.status();
        } catch (NumberFormatException error) {
            System.err.println("java-driver: not a number: " + error.getMessage());
            status = 2;
        } catch (Exception | LinkageError error) {
            error.printStackTrace();
            status = 1;
        }
        // RocketMQ leaves threads behind that would keep the JVM alive.
        System.exit(status);
    }

    private static void run(List<String> arguments) throws Exception {
        List<String> words = new ArrayList<>();
        Properties fromFile = new Properties();
        Properties overrides = new Properties();
        for (Iterator<String> rest = arguments.iterator(); rest.hasNext();) {
            String word = rest.next();
            if ("-c".equals(word) && rest.hasNext()) {
                Settings.load(Path.of(rest.next()), fromFile);
            } else if ("--set".equals(word) && rest.hasNext()) {
                String[] pair = pair(rest.next());
                overrides.setProperty(pair[0], pair[1]);
            } else if (word.startsWith("-")) {
                throw Failure.wrongCall("unknown or incomplete option " + word);
            } else {
                words.add(word);
            }
        }
        require(words.size() >= 2, "COMMAND DIR");
        Path directory = Path.of(words.get(1)).toAbsolutePath();
        execute(words.get(0), Settings.config(directory, fromFile, overrides), words.subList(2, words.size()));
    }

    private static void execute(String command, MessageStoreConfig config, List<String> operands)
            throws Exception {
        Path directory = Path.of(config.getStorePathRootDir());
        switch (command) {
            case "put" -> {
                require(operands.isEmpty(), "put DIR");
                try (Store store = Store.open(config)) {
                    new Put(store).run(new BufferedReader(
                        new InputStreamReader(System.in, StandardCharsets.UTF_8.newDecoder())));
                }
            }
            case "read" -> {
                require(operands.isEmpty(), "read DIR");
                try (Store store = openExisting(config)) {
                    new Read(store).run();
                }
            }
            case "expire" -> {
                require(operands.size() == 1, "expire DIR SEGMENTS");
                int segments = Integer.parseInt(operands.get(0));
                try (Store store = openExisting(config)) {
                    store.expire(segments);
                }
            }
            case "commit" -> commit(directory, operands);
            case "topics" -> topics(directory, operands);
            default -> throw Failure.wrongCall("unknown command " + command);
        }
    }

    private static Store openExisting(MessageStoreConfig config) throws Exception {
        if (!Files.isDirectory(Path.of(config.getStorePathRootDir()))) {
            throw Failure.of("no such directory: " + config.getStorePathRootDir());
        }
        return Store.open(config);
    }

    private static void commit(Path directory, List<String> operands) {
        require(!operands.isEmpty() && operands.size() % 4 == 0, "commit DIR (GROUP TOPIC QUEUE OFFSET)...");
        ConfigFiles.Offsets offsets = new ConfigFiles.Offsets(directory);
        for (int at = 0; at < operands.size(); at += 4) {
            offsets.commit(operands.get(at), operands.get(at + 1),
                Integer.parseInt(operands.get(at + 2)), Long.parseLong(operands.get(at + 3)));
        }
        offsets.persist();
    }

    private static void topics(Path directory, List<String> operands) {
        require(!operands.isEmpty(), "topics DIR TOPIC=QUEUES...");
        ConfigFiles.Topics topics = new ConfigFiles.Topics(directory);
        for (String operand : operands) {
            String[] pair = pair(operand);
            topics.define(pair[0], Integer.parseInt(pair[1]));
        }
        topics.persist();
    }

    private static String[] pair(String text) {
        String[] pair = text.split("=", 2);
        require(pair.length == 2, "NAME=VALUE, not " + text);
        return pair;
    }

    private static void require(boolean met, String form) {
        if (!met) {
            throw Failure.wrongCall("expected " + form);
        }
    }
}
