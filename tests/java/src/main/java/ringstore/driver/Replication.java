package ringstore.driver;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.config.BrokerRole;
import org.apache.rocketmq.store.config.MessageStoreConfig;

/** Runs RocketMQ's own replication, on loopback, in the roles SYNC_MASTER and SLAVE. */
final class Replication {
    private static final Duration SLAVE_WAIT_MAX = Duration.ofMinutes(1);

    private Replication() { }

    /** Under a master's id, RocketMQ skips a record of which only a part has arrived, and what follows it. */
    static long brokerId(MessageStoreConfig config) {
        return config.getBrokerRole() == BrokerRole.SLAVE ? 1 : 0;
    }

    static boolean isWanted(MessageStoreConfig config) {
        return config.getBrokerRole() != BrokerRole.ASYNC_MASTER;
    }

    /** Makes an acceptor that has not started yet listen on loopback. */
    static void confine(Object acceptor, MessageStoreConfig config) throws ReflectiveOperationException {
        Class<?> owner = acceptor.getClass();
        // 5.5.1 subclasses its acceptor.
        while (!"AcceptSocketService".equals(owner.getSimpleName())) {
            owner = owner.getSuperclass();
        }
        int port = config.getBrokerRole() == BrokerRole.SLAVE ? 0 : config.getHaListenPort();
        Fields.of(owner, "socketAddressListen")
            .set(acceptor, new InetSocketAddress(InetAddress.getLoopbackAddress(), port));
    }

    /** Points a started slave at its master, or has a SYNC_MASTER wait for a slave. */
    static void connect(DefaultMessageStore engine) {
        MessageStoreConfig config = engine.getMessageStoreConfig();
        if (config.getBrokerRole() == BrokerRole.SLAVE) {
            engine.updateHaMasterAddress(config.getHaMasterAddress());
        }
        long since = System.nanoTime();
        while (config.getBrokerRole() == BrokerRole.SYNC_MASTER
                && engine.getHaService().getConnectionCount().get() == 0) {
            if (System.nanoTime() - since > SLAVE_WAIT_MAX.toNanos()) {
                throw Failure.of("no slave has connected");
            }
            LockSupport.parkNanos(Duration.ofMillis(10).toNanos());
        }
    }
}
