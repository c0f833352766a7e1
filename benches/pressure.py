"""herdgate's peak memory under the loads that tempt a proxy to hold everything."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property, partial

import failures
import web
from figures import Figure, Target
from processes import Lab, Server, open_lab
from tables import Report
from turns import Plan
from wire import Connection, discard_replies, encode

MIB = 2**20
# Every peak should stay below 96 MiB. Peaks are counted in whole MiB, rounded down.
MOST_MIB = 95
# The kernel refuses the proxy more writable memory than this, whether it has been touched or not.
CAP_MIB = 256
VALUE = "x" * MIB
REPLY_BYTES = len(f"${MIB}\r\n\r\n") + MIB
# Time enough for a proxy that does not hold back to fetch all that a client has asked for.
UNREAD_SECONDS = 1.0


class Scene:
    """One case's own proxy and clients, which end with it."""

    def __init__(self, lab: Lab, plan: Plan, cluster: Callable[[], list[Server]]) -> None:
        self.lab, self.scaled, self.cluster = lab, plan.scaled, cluster
        self.proxy: Server | None = None

    @cached_property
    def redis(self) -> Server:
        return self.lab.redis()

    def connect(self, server: Server) -> Connection:
        connection = self.lab.cleanup.enter_context(Connection(server.port))
        # A proxy moves a client to a shared connection only after its first data command.
        connection.call(*(("EXISTS", "other") if server == self.proxy else ("PING",)))
        return connection

    def start(self, redis: Server, body: bytes | None = None, seconds: float = 0, limits: str = "") -> Server:
        origin = self.lab.cleanup.enter_context(web.serve(body, seconds))
        rule = web.rule("shop", "shop:<id>", 'ttl = "1m"\nstale_for = "1h"')
        self.proxy = self.lab.herdgate(redis, origin.toml(limits) + rule)
        resource.prlimit(self.proxy.pid, resource.RLIMIT_DATA, (CAP_MIB * MIB, CAP_MIB * MIB))
        return self.proxy


def herd(key: str, seconds_left: int | None, scene: Scene) -> None:
    if seconds_left:
        scene.connect(scene.redis).call("SET", key, VALUE, "EX", str(seconds_left))
    proxy = scene.start(scene.redis, VALUE.encode(), 0.5)
    clients = [scene.connect(proxy) for _ in range(scene.scaled(1000))]
    for client in clients:
        client.send("GET", key)
    discard_replies(clients, REPLY_BYTES)


def expired_values(body: bytes | None, scene: Scene) -> None:
    """Each client waits for a key of its own. Without a body the origin fails, so all get their old values."""
    direct, keys = scene.connect(scene.redis), [f"shop:{number}" for number in range(scene.scaled(300))]
    for key in keys:
        direct.call("SET", key, key.ljust(MIB), "EX", "60")
    proxy = scene.start(scene.redis, body, 0.5, 'max_concurrency = 8\nqueue_timeout = "30s"')
    clients = [scene.connect(proxy) for _ in keys]
    for client, key in zip(clients, keys, strict=True):
        client.send("GET", key)
    discard_replies(clients, REPLY_BYTES)


def read_late(client: Connection, size: int) -> None:
    time.sleep(UNREAD_SECONDS)
    discard_replies([client], size)


def unread_mget(scene: Scene) -> None:
    client, keys = scene.connect(scene.start(scene.redis)), scene.scaled(400)
    client.call("SET", "shop:1", VALUE)
    client.send("MGET", *["shop:1"] * keys)
    read_late(client, len(f"*{keys}\r\n") + keys * REPLY_BYTES)


def many_loads(unread_seconds: float, scene: Scene) -> None:
    proxy = scene.start(scene.redis, VALUE.encode(), limits='timeout = "30s"\nqueue_timeout = "30s"')
    client, keys = scene.connect(proxy), scene.scaled(400)
    client.send("MGET", *(f"shop:{number}" for number in range(keys)))
    time.sleep(unread_seconds)
    discard_replies([client], len(f"*{keys}\r\n") + keys * REPLY_BYTES)


def large_writes(key: str, scene: Scene) -> None:
    proxy, request = scene.start(scene.redis), encode("SET", key, VALUE * 16)
    clients = [scene.connect(proxy) for _ in range(scene.scaled(30))]

    def write(client: Connection) -> None:
        client.socket.sendall(request)
        client.read()

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(write, clients))


def cluster_reply(scene: Scene) -> None:
    client, elements = scene.connect(scene.start(scene.cluster()[0])), scene.scaled(200)
    for _ in range(elements):
        client.call("RPUSH", "list", VALUE)
    client.send("LRANGE", "list", "0", "-1")
    read_late(client, len(f"*{elements}\r\n") + elements * REPLY_BYTES)
    client.call("DEL", "list")


def behind_redirect(scene: Scene) -> None:
    """The first node owns both keys' slots. It sends the first read on to a node that is slow to answer."""
    source, target = map(scene.connect, scene.cluster()[:2])
    client, reads = scene.connect(scene.start(scene.cluster()[0])), scene.scaled(400)
    source.call("SET", "f", VALUE)
    slot = source.call("CLUSTER", "KEYSLOT", "b").decode()
    target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.call("CLUSTER", "MYID").decode())
    source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.call("CLUSTER", "MYID").decode())
    target.call("CLIENT", "PAUSE", str(round(UNREAD_SECONDS * 1000)))
    client.socket.sendall(encode("GET", "b") + encode("GET", "f") * reads)
    read_late(client, len("$-1\r\n") + reads * REPLY_BYTES)


def unread_errors(scene: Scene) -> None:
    client = scene.connect(scene.start(scene.redis))
    client.socket.settimeout(UNREAD_SECONDS)
    # The proxy may stop reading from such a client, or close it.
    with suppress(TimeoutError, ConnectionError):
        client.socket.sendall(encode("GET", "shop:1") * scene.scaled(1_000_000))
    time.sleep(2 * UNREAD_SECONDS)


def endless_multi(scene: Scene) -> None:
    client = scene.connect(scene.start(scene.redis))
    client.call("MULTI")
    for batch in range(scene.scaled(500)):
        client.socket.sendall(b"".join(encode("DEL", f"shop:{batch}-{n:0200}") for n in range(1000)))
        # Past some size the proxy may refuse the transaction, so errors are replies too.
        client.skip(1000)


def past_the_queue(scene: Scene) -> None:
    proxy = scene.start(scene.redis, b"value", 0.01, "max_queue = 100")
    clients = [scene.connect(proxy) for _ in range(scene.scaled(100))]
    for number, client in enumerate(clients):
        client.socket.sendall(b"".join(encode("GET", f"shop:{number}-{n}") for n in range(512)))
    for client in clients:
        client.skip(512)


CASES: dict[str, tuple[str, Callable[[Scene], None]]] = {
    "herd-no-rule": ("1,000 readers of a 1 MiB value with no rule", partial(herd, "page", 7200)),
    "herd-stored": ("1,000 readers of a 1 MiB value that is stored", partial(herd, "shop:1", 7200)),
    "herd-cold": ("1,000 readers of a 1 MiB value that is missing", partial(herd, "shop:1", None)),
    "herd-expired": ("1,000 readers of a 1 MiB value that has expired", partial(herd, "shop:1", 60)),
    "many-expired": (
        "300 readers of different expired 1 MiB values, loaded 8 at a time",
        partial(expired_values, VALUE.encode()),
    ),
    "many-failing": ("The same when every load fails", partial(expired_values, None)),
    "unread-mget": ("An MGET of 400 matching 1 MiB values, read late", unread_mget),
    "many-loads": ("An MGET that loads 400 values of 1 MiB", partial(many_loads, 0)),
    "unread-loads": ("The same, read late", partial(many_loads, UNREAD_SECONDS)),
    "large-writes": ("30 clients that each send 16 MiB at once", partial(large_writes, "page")),
    "large-rule-writes": ("The same for a key that matches a rule", partial(large_writes, "shop:1")),
    "cluster-reply": ("A 200 MiB reply from a Cluster, read late", cluster_reply),
    "behind-redirect": ("400 MiB of replies behind a Cluster's redirect", behind_redirect),
    "unread-errors": ("A million failing reads from a client that reads no reply", unread_errors),
    "endless-multi": ("A transaction that queues 100 MiB of matching keys", endless_multi),
    "past-the-queue": ("51,200 misses at once, with `max_queue = 100`", past_the_queue),
}


def measure(lab: Lab, plan: Plan, cases: list[str]) -> Report:
    targets, cluster = [], cache(lab.cluster)
    for case in cases:
        (title, run), peak = CASES[case], None
        print(title, file=sys.stderr)
        with failures.surviving(f"pressure: {case}"), open_lab(lab.binary) as own:
            run(scene := Scene(own, plan, cluster))
            assert scene.proxy
            peak = Figure([scene.proxy.memory_kib("VmHWM") // 1024])
        targets.append(Target(title, peak, MOST_MIB, spec=".0f"))
    report = Report()
    report.judge("pressure", "Peak MiB", targets)
    return report
