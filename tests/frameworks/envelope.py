"""Runs the Spring Boot shop against config/envelope.toml and MariaDB.

Arguments: the proxy, and the folder of built programs.
"""

import getpass
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from applications import ROOT, spring
from harness.processes import HOST, PATIENCE, Process, free_port, wait_until
from harness.proxy import proxy_from_file
from harness.report import Report, expect
from harness.servers import Server

HERD = 32
TEA_HOUSE = "fresh: 1|山间茶馆|1|西湖|80.50|4215|2021-12-22T18:10:39"
NOODLE_BAR = "fresh: 2|Noodle Bar 🍜|1|null|35.00|2160|2021-12-22T19:00:13"
BOOKS = "fresh: 3|Corner Books|2|Old Town|null|87|2022-01-11T09:30"
OLD_NAME = "null|Old name|null|null|null|null|null"


class Database:
    def __init__(self, port: int) -> None:
        self.url = f"mysql://root@{HOST}:{port}/hmdp"
        self._client = ["mariadb", "--no-defaults", f"-h{HOST}", f"-P{port}", "-uroot", "--skip-column-names"]

    def is_up(self) -> bool:
        return subprocess.run([*self._client, "-e", "DO 1"], capture_output=True, check=False).returncode == 0

    def run(self, sql: str) -> str:
        return subprocess.check_output(self._client, input=sql, encoding="utf-8", timeout=PATIENCE)

    def take_queries(self) -> int:
        """How many prepared statements, which only the proxy uses, have run since the last call."""
        count = "SELECT COUNT(*) FROM mysql.general_log WHERE command_type = 'Execute'"
        return int(self.run(f"{count}; TRUNCATE mysql.general_log"))


@contextmanager
def mariadb() -> Iterator[Database]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        common = [
            "--no-defaults",
            f"--datadir={folder}",
            f"--user={getpass.getuser()}",
            "--innodb-log-file-size=4M",
        ]
        install = [
            "mariadb-install-db",
            *common,
            "--skip-test-db",
            "--auth-root-authentication-method=normal",
        ]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL, timeout=PATIENCE)
        address = [f"--bind-address={HOST}", f"--port={port}", f"--socket={folder}/socket"]
        with Process(["mariadbd", *common, *address, "--general-log", "--log-output=TABLE"]) as server:
            database = Database(port)
            server.wait_until("MariaDB", database.is_up)
            database.run("CREATE DATABASE hmdp; USE hmdp;\n" + (ROOT / "config/shop-mysql.sql").read_text())
            yield database


def ask(shop: Process, request: str, times: int = 1) -> set[str]:
    shop.send("\n".join([f"- {request}"] * times))
    return {shop.receive().removeprefix("- ") for _ in range(times)}


def main(binary: Path, built: Path) -> int:
    report = Report()
    command = spring(built, "envelope.ShopApplication")
    # The zone is the one that the configuration names as the application's.
    zone = {"TZ": "Asia/Shanghai"}
    with (
        mariadb() as database,
        Server() as redis,
        proxy_from_file(binary, redis.port, ROOT / "config/envelope.toml", DATABASE_URL=database.url) as (
            port,
            _,
        ),
        Process(command, {**zone, "REDIS_PORT": str(port)}) as shop,
        Process(command, {**zone, "REDIS_PORT": str(redis.port)}) as direct,
    ):
        with report.check("A herd on a missing key costs one query, and every field is read back", "result"):
            expect(ask(shop, "read 1", HERD), {TEA_HOUSE})
            expect(database.take_queries(), 1)
        with report.check("Without the proxy the shop reads what the proxy stored", "result"):
            [answer] = ask(direct, "read 1")
            expect(answer.replace("expired", "fresh"), TEA_HOUSE)
        with report.check("A row that does not exist costs one query", "result"):
            expect(ask(shop, "read 404", HERD), {"no such shop"})
            expect(database.take_queries(), 1)
        with report.check("The shop's own expired entry is served, and refreshed by one query", "result"):
            expect(ask(shop, "store-expired 2"), {"stored"})
            expect(ask(direct, "read 2"), {f"expired: {OLD_NAME}"})
            expect(ask(shop, "read 2", HERD) - {NOODLE_BAR}, {f"fresh: {OLD_NAME}"})
            wait_until("the refresh", lambda: ask(direct, "read 2") == {NOODLE_BAR})
            expect(database.take_queries(), 1)
        with report.check("After an update and a delete the shop reads the new row", "result"):
            expect(ask(shop, "read 3"), {BOOKS})
            database.run("UPDATE hmdp.tb_shop SET sold = 88 WHERE id = 3")
            expect(ask(shop, "delete 3"), {"deleted true"})
            expect(ask(shop, "read 3"), {BOOKS.replace("|87|", "|88|")})
    report.print_table("The shop that reads envelopes")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
