"""The programs that stand for each client and job queue. scripts/clients installs and builds them.

A client's program takes a mode and a port as its last two arguments:

- `steps` asserts what it reads, and prints its library's version. It must cause one fetch each of shops
  1, 2, 3 and 404.
- `count` increments each key that it reads on standard input, and prints a line for it: the number,
  `error reply: …` if the library reports an error from Redis, or else `no connection: …`.

A queue's program takes `work PORT`, or `enqueue PORT FILE` for a job that creates that file.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

from harness.processes import JAVA, Command

HERE = Path(__file__).parent


@dataclass
class Program:
    name: str
    command: Command
    needs_cluster: bool = False
    # The library keeps a command while it has no connection, and sends it once it has one again.
    keeps_commands: bool = False


def clients(built: Path) -> list[Program]:
    python: Command = [sys.executable, HERE / "python/redis_py.py"]
    ioredis: Command = ["node", built / "node/ioredis.js"]
    node_redis: Command = ["node", built / "node/node-redis.js"]
    java = [*JAVA, "-cp", f"{built}/java/target/classes:{built}/java/target/dependency/*"]
    return [
        Program("Lettuce", [*java, "clients.LettuceProgram", "plain"], keeps_commands=True),
        Program("Lettuce, Cluster", [*java, "clients.LettuceProgram", "cluster"], needs_cluster=True),
        Program("Jedis", [*java, "clients.JedisProgram", "plain"]),
        Program("Jedis, Cluster", [*java, "clients.JedisProgram", "cluster"], needs_cluster=True),
        Program("Redisson", [*java, "clients.RedissonProgram", "plain"]),
        Program("Redisson, Cluster", [*java, "clients.RedissonProgram", "cluster"], needs_cluster=True),
        Program("redis-py, RESP2", [*python, "resp2"]),
        Program("redis-py, RESP3", [*python, "resp3"]),
        Program("redis-py, asyncio", [*python, "asyncio"]),
        Program("redis-py, client-side caching", [*python, "caching"]),
        Program("redis-py, Cluster", [*python, "cluster"], needs_cluster=True),
        Program("ioredis", [*ioredis, "plain"], keeps_commands=True),
        Program("ioredis, Cluster", [*ioredis, "cluster"], needs_cluster=True),
        Program("node-redis", [*node_redis, "plain"], keeps_commands=True),
        Program("node-redis, Cluster", [*node_redis, "cluster"], needs_cluster=True),
        Program("go-redis", [built / "goredis", "plain"]),
        Program("go-redis, Cluster", [built / "goredis", "cluster"], needs_cluster=True),
        Program("rueidis", [built / "rueidis"]),
        Program("redis-rs", [built / "redis-rs"]),
        Program("phpredis", ["php", HERE / "php/phpredis.php"]),
        Program("redis-rb", ["ruby", HERE / "ruby/redis_rb.rb"]),
    ]


def bullmq(built: Path) -> Program:
    """The one queue that also has a `steps` mode, in which its jobs read the shops."""
    return Program("BullMQ", ["node", built / "node/bullmq.js"])


def queues(built: Path) -> list[Program]:
    return [
        Program("Celery", [sys.executable, HERE / "python/celery_jobs.py"]),
        Program("RQ", [sys.executable, HERE / "python/rq_jobs.py"]),
        Program("Sidekiq", ["ruby", HERE / "ruby/sidekiq_jobs.rb"]),
        bullmq(built),
    ]
