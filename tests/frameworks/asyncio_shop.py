"""Cache-aside code on redis.asyncio, whose default pool raises an error once 100 connections are in use."""

import asyncio
import os
import sys
from urllib.parse import urlsplit

from redis.asyncio import Redis

ORIGIN = urlsplit(os.environ["ORIGIN_URL"])
redis = Redis(host="127.0.0.1", port=int(os.environ["REDIS_PORT"]), decode_responses=True)


async def build(shop: str) -> str | None:
    reader, writer = await asyncio.open_connection(ORIGIN.hostname, ORIGIN.port)
    writer.write(f"GET /{shop} HTTP/1.0\r\n\r\n".encode())
    head, _, body = (await reader.read()).decode().partition("\r\n\r\n")
    writer.close()
    return body if head.split()[1] == "200" else None


async def handle(case: str, shop: str) -> object:
    assert await redis.get("session:visitor")
    if case == "delete-get":
        await redis.delete(f"shop:{shop}")
        return "deleted"
    if cached := await redis.get(f"shop:{shop}"):
        return cached
    if built := await build(shop):
        await redis.set(f"shop:{shop}", built, ex=3 if int(shop) < 1000 else 600)
    return built or "none"


async def serve(tag: str, case: str, shop: str) -> None:
    try:
        answer = await handle(case, shop)
    except Exception as error:  # noqa: BLE001 (a web server would answer 500)
        answer = f"failed: {error!r}"
    print(tag, answer, flush=True)


async def main() -> None:
    await redis.set("session:visitor", "logged in")
    lines = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    async with asyncio.TaskGroup() as requests:
        async for line in lines:
            requests.create_task(serve(*line.decode().split()))


asyncio.run(main())
