package clients;

import java.util.ArrayList;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisPubSub;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.RedisClusterClient;
import redis.clients.jedis.UnifiedJedis;
import redis.clients.jedis.exceptions.JedisDataException;

/** Jedis, which takes a connection from a pool for each command. */
final class JedisProgram extends Program {
  private final UnifiedJedis client;

  private JedisProgram(String[] arguments) {
    super(arguments);
    var address = new HostAndPort(HOST, port);
    client = clusterAware ? RedisClusterClient.create(address) : RedisClient.create(address);
  }

  public static void main(String[] arguments) throws Exception {
    new JedisProgram(arguments).run();
  }

  @Override
  String steps() {
    expect(list("café 1", "café 1"), list(client.get("shop:1"), client.get("shop:1")));
    expect(null, client.get("shop:404"));

    try (var pipeline = client.pipelined()) {
      var set = pipeline.set("visits", "1");
      var second = pipeline.get("shop:2");
      var visits = pipeline.incr("visits");
      var third = pipeline.get("shop:3");
      pipeline.sync();
      expect(
          list("OK", "café 2", 2L, "café 3"),
          list(set.get(), second.get(), visits.get(), third.get()));
    }

    // The cluster client has no transactions.
    try (var plain = RedisClient.create(HOST, port);
        var transaction = plain.multi()) {
      transaction.set("shop:1", "bar");
      transaction.append("shop:1", "!");
      transaction.get("shop:1");
      expect(list("OK", 4L, "bar!"), transaction.exec());
    }

    var received = new ArrayList<String>();
    client.subscribe(
        new JedisPubSub() {
          @Override
          public void onSubscribe(String channel, int count) {
            expect(1L, client.publish("news", "open"));
          }

          @Override
          public void onMessage(String channel, String message) {
            received.add(message);
            unsubscribe();
          }
        },
        "news");
    expect(list("open"), received);
    return versionOf(UnifiedJedis.class);
  }

  @Override
  long increment(String key) {
    return client.incr(key);
  }

  @Override
  boolean isReply(RuntimeException error) {
    return error instanceof JedisDataException;
  }
}
