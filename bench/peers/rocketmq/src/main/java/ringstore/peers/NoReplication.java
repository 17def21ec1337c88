package ringstore.peers;

import org.apache.rocketmq.store.ha.DefaultHAService;

/** Keeps the store from opening its replication port, which it would do on every interface. */
public final class NoReplication extends DefaultHAService {
  @Override
  public void start() {}

  @Override
  public void shutdown() {}
}
