"""redis-py, in the variant that the first argument names."""

import asyncio
import sys

import redis
import redis.asyncio
from redis.cache import CacheConfig
from redis.connection import CacheProxyConnection

from servers import HOST, PATIENCE, wait_until

PIPELINED = [True, "café 2".encode(), 2, "café 3".encode()]


def blocking(client: redis.Redis | redis.RedisCluster, listener: redis.Redis | None = None) -> None:
    assert [client.get("shop:1"), client.get("shop:1")] == ["café 1".encode()] * 2
    assert client.get("shop:404") is None

    pipeline = client.pipeline(transaction=False)
    pipeline.set("visits", 1)
    pipeline.get("shop:2")
    pipeline.incr("visits")
    pipeline.get("shop:3")
    assert pipeline.execute() == PIPELINED

    with client.pipeline(transaction=True) as transaction:
        transaction.watch("shop:1")
        transaction.multi()
        transaction.set("shop:1", "bar")
        transaction.append("shop:1", "!")
        transaction.get("shop:1")
        # The cluster client leaves SET's reply as it came.
        assert transaction.execute() in ([True, 4, b"bar!"], [b"OK", 4, b"bar!"])

    with (listener or client).pubsub() as subscriber:
        subscriber.subscribe("news")
        assert subscriber.get_message(timeout=PATIENCE)["type"] == "subscribe"
        assert client.publish("news", "open") == 1
        assert subscriber.get_message(timeout=PATIENCE)["data"] == b"open"


def caching(port: int) -> None:
    # redis-py declines to cache from a Redis before 7.4, such as Debian's, though tracking came with 6.0.
    CacheProxyConnection.MIN_ALLOWED_VERSION = "6.0.0"
    client = redis.Redis(HOST, port, protocol=3, cache_config=CacheConfig())
    # A caching client cannot subscribe, with or without a proxy.
    other = redis.Redis(HOST, port)
    blocking(client, listener=other)

    assert client.get("shop:2") == "café 2".encode()
    cache = client.get_cache()
    assert cache is not None and any("shop:2" in entry.redis_keys for entry in cache.collection)
    other.set("shop:2", "renamed")
    wait_until("the invalidation", lambda: client.get("shop:2") == b"renamed")


def cluster(port: int) -> None:
    client = redis.RedisCluster(HOST, port)
    assert [node.port for node in client.get_nodes()] == [port]
    blocking(client)


async def concurrent(port: int) -> None:
    async with redis.asyncio.Redis(host=HOST, port=port) as client:
        assert await asyncio.gather(*(client.get("shop:1") for _ in range(50))) == ["café 1".encode()] * 50
        assert await client.get("shop:404") is None

        pipeline = client.pipeline(transaction=False)
        pipeline.set("visits", 1)
        pipeline.get("shop:2")
        pipeline.incr("visits")
        pipeline.get("shop:3")
        assert await pipeline.execute() == PIPELINED

        transaction = client.pipeline()
        transaction.set("shop:1", "bar")
        transaction.append("shop:1", "!")
        transaction.get("shop:1")
        assert await transaction.execute() == [True, 4, b"bar!"]

        async with client.pubsub() as subscriber:
            await subscriber.subscribe("news")
            messages = subscriber.listen()
            assert (await anext(messages))["type"] == "subscribe"
            assert await client.publish("news", "open") == 1
            assert (await anext(messages))["data"] == b"open"


if __name__ == "__main__":
    port = int(sys.argv[2])
    match sys.argv[1]:
        case "resp2":
            blocking(redis.Redis(HOST, port, protocol=2))
        case "resp3":
            blocking(redis.Redis(HOST, port, protocol=3))
        case "asyncio":
            asyncio.run(concurrent(port))
        case "caching":
            caching(port)
        case "cluster":
            cluster(port)
        case variant:
            sys.exit(f"unknown variant: {variant}")
    print(redis.__version__)
