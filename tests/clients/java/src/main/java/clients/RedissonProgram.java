package clients;

import java.util.concurrent.CompletableFuture;
import org.redisson.Redisson;
import org.redisson.api.BatchOptions;
import org.redisson.api.RedissonClient;
import org.redisson.client.RedisConnectionException;
import org.redisson.client.RedisException;
import org.redisson.client.RedisTimeoutException;
import org.redisson.client.WriteRedisConnectionException;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

/** Redisson, which offers objects in place of commands. */
final class RedissonProgram extends Program {
  private final RedissonClient client;

  private RedissonProgram(String[] arguments) {
    super(arguments);
    // The default codec, Kryo, cannot read the text that the origin gives.
    var config = new Config().setCodec(StringCodec.INSTANCE);
    if (clusterAware) {
      config.useClusterServers().addNodeAddress(url());
    } else {
      config.useSingleServer().setAddress(url());
    }
    client = Redisson.create(config);
  }

  public static void main(String[] arguments) throws Exception {
    new RedissonProgram(arguments).run();
  }

  @Override
  String steps() throws Exception {
    var shop = client.getBucket("shop:1");
    expect(list("café 1", "café 1"), list(shop.get(), shop.get()));
    expect(null, client.getBucket("shop:404").get());

    var pipeline = client.createBatch();
    pipeline.getBucket("visits").setAsync("1");
    pipeline.getBucket("shop:2").getAsync();
    pipeline.getAtomicLong("visits").incrementAndGetAsync();
    pipeline.getBucket("shop:3").getAsync();
    expect(list(null, "café 2", 2L, "café 3"), pipeline.execute().getResponses());

    var atomic = BatchOptions.defaults().executionMode(BatchOptions.ExecutionMode.IN_MEMORY_ATOMIC);
    var transaction = client.createBatch(atomic);
    transaction.getBucket("shop:1").setAsync("bar");
    transaction.getBucket("shop:1").getAsync();
    expect("bar", transaction.execute().getResponses().get(1));

    // A lock is a script, and its release is published.
    var lock = client.getLock("lock");
    lock.lock();
    expect(false, CompletableFuture.supplyAsync(lock::tryLock).get());
    lock.unlock();
    expect(false, lock.isLocked());

    var received = new CompletableFuture<String>();
    var topic = client.getTopic("news");
    topic.addListener(String.class, (channel, message) -> received.complete(message));
    expect(1L, topic.publish("open"));
    expect("open", received.get());
    return versionOf(Redisson.class);
  }

  @Override
  long increment(String key) {
    return client.getAtomicLong(key).incrementAndGet();
  }

  @Override
  boolean isReply(RuntimeException error) {
    return error instanceof RedisException
        && !(error instanceof RedisConnectionException
            || error instanceof RedisTimeoutException
            || error instanceof WriteRedisConnectionException);
  }
}
