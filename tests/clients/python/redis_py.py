"""redis-py, in the variant that the first argument names."""

import asyncio
import sys

import redis
import redis.asyncio
from redis.cache import CacheConfig
from redis.connection import CacheProxyConnection

from harness.processes import HOST, PATIENCE, wait_until

Client = redis.Redis | redis.asyncio.Redis | redis.RedisCluster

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


def caching(client: redis.Redis, port: int) -> None:
    # A caching client cannot subscribe, with or without a proxy.
    other = redis.Redis(HOST, port)
    blocking(client, listener=other)

    assert client.get("shop:2") == "café 2".encode()
    cache = client.get_cache()
    assert cache is not None and any("shop:2" in entry.redis_keys for entry in cache.collection)
    other.set("shop:2", "renamed")
    wait_until("the invalidation", lambda: client.get("shop:2") == b"renamed")


async def concurrent(client: redis.asyncio.Redis) -> None:
    async with client:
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


def connect(variant: str, port: int) -> Client:
    match variant:
        case "resp2":
            return redis.Redis(HOST, port, protocol=2)
        case "resp3":
            return redis.Redis(HOST, port, protocol=3)
        case "asyncio":
            return redis.asyncio.Redis(host=HOST, port=port)
        case "caching":
            # redis-py declines to cache from a Redis before 7.4, such as Debian's. Tracking came with 6.0.
            CacheProxyConnection.MIN_ALLOWED_VERSION = "6.0.0"
            return redis.Redis(HOST, port, protocol=3, cache_config=CacheConfig())
        case "cluster":
            return redis.RedisCluster(HOST, port)
    sys.exit(f"unknown variant: {variant}")


def steps(client: Client, port: int) -> None:
    if isinstance(client, redis.asyncio.Redis):
        asyncio.run(concurrent(client))
    elif isinstance(client, redis.RedisCluster):
        assert [node.port for node in client.get_nodes()] == [port]
        blocking(client)
    elif client.get_cache() is not None:
        caching(client, port)
    else:
        blocking(client)
    print(redis.__version__)


def count(client: Client) -> None:
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            try:
                reply = client.incr(line.strip())
                print(runner.run(reply) if asyncio.iscoroutine(reply) else reply, flush=True)
            except redis.ResponseError as error:
                print(f"error reply: {error!r} {error}", flush=True)
            except (redis.RedisError, redis.exceptions.RedisClusterException) as error:
                print(f"no connection: {error}", flush=True)


if __name__ == "__main__":
    variant, mode, port = sys.argv[1], sys.argv[2], int(sys.argv[3])
    if mode == "steps":
        steps(connect(variant, port), port)
    else:
        count(connect(variant, port))
