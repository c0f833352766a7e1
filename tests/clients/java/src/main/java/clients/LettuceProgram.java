package clients;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.api.async.RedisClusterAsyncCommands;
import io.lettuce.core.cluster.api.sync.RedisClusterCommands;
import io.lettuce.core.pubsub.RedisPubSubAdapter;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnection;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/** Lettuce, which sends every thread's commands on one connection. */
final class LettuceProgram extends Program {
  private final RedisClusterCommands<String, String> sync;
  private final RedisClusterAsyncCommands<String, String> async;
  private final Supplier<StatefulRedisPubSubConnection<String, String>> subscribers;

  private LettuceProgram(String[] arguments) {
    super(arguments);
    if (clusterAware) {
      var client = RedisClusterClient.create(url());
      var connection = client.connect();
      sync = connection.sync();
      async = connection.async();
      subscribers = client::connectPubSub;
    } else {
      var client = RedisClient.create(url());
      var connection = client.connect();
      sync = connection.sync();
      async = connection.async();
      subscribers = client::connectPubSub;
    }
  }

  public static void main(String[] arguments) throws Exception {
    new LettuceProgram(arguments).run();
  }

  @Override
  String steps() throws Exception {
    expect(list("café 1", "café 1"), list(sync.get("shop:1"), sync.get("shop:1")));
    expect(null, sync.get("shop:404"));

    var set = async.set("visits", "1");
    var second = async.get("shop:2");
    var visits = async.incr("visits");
    var third = async.get("shop:3");
    expect(
        list("OK", "café 2", 2L, "café 3"),
        list(set.get(), second.get(), visits.get(), third.get()));

    // The cluster client has no transactions.
    var transaction = RedisClient.create(url()).connect().sync();
    transaction.multi();
    transaction.set("shop:1", "bar");
    transaction.append("shop:1", "!");
    transaction.get("shop:1");
    expect(list("OK", 4L, "bar!"), transaction.exec().stream().toList());

    var received = new CompletableFuture<String>();
    var subscriber = subscribers.get();
    subscriber.addListener(
        new RedisPubSubAdapter<>() {
          @Override
          public void message(String channel, String message) {
            received.complete(message);
          }
        });
    subscriber.sync().subscribe("news");
    expect(1L, sync.publish("news", "open"));
    expect("open", received.get());
    return versionOf(RedisClient.class);
  }

  @Override
  long increment(String key) {
    return sync.incr(key);
  }

  @Override
  boolean isReply(RuntimeException error) {
    return error instanceof RedisCommandExecutionException;
  }
}
