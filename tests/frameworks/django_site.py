"""A Django site in one file, with Django's own Redis backend. Each thread has a connection of its own."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import urlopen

import django
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache
from django.db import connection, transaction
from django.http import HttpRequest, HttpResponse
from django.test import RequestFactory
from django.utils.cache import get_cache_key
from django.views.decorators.cache import cache_page

settings.configure(
    ALLOWED_HOSTS=["testserver"],
    SECRET_KEY="for a test",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ.get("DATABASE")}},
    CACHES={
        "default": {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            "LOCATION": f"redis://127.0.0.1:{os.environ['REDIS_PORT']}",
        }
    },
)
django.setup()


def ttl(shop: str) -> int:
    return 3 if int(shop) < 1000 else 600


def build(shop: str) -> str:
    with urlopen(f"{os.environ['ORIGIN_URL']}/{shop}") as response:
        return str(response.read().decode())


def page_request(shop: str) -> HttpRequest:
    return RequestFactory().get(f"/shops/{shop}")


def page(shop: str) -> str:
    @cache_page(ttl(shop))
    def view(_: HttpRequest) -> HttpResponse:
        return HttpResponse(build(shop))

    return view(page_request(shop)).content.decode()


def query_name(shop: str) -> str:
    with connection.cursor() as cursor:
        cursor.execute("SELECT name FROM shops WHERE id = %s", [shop])
        [name] = cursor.fetchone()
    time.sleep(0.005)
    return str(name)


@transaction.atomic
def rename(shop: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute("UPDATE shops SET name = 'new' WHERE id = %s", [shop])
    cache.delete(f"shop:{shop}")
    # This stands for the rest of the transaction's work.
    time.sleep(0.02)


def handle(case: str, shop: str) -> str | None:
    assert SessionStore(login.session_key)["user"] == "visitor"
    match case:
        case "value":
            return cache.get_or_set(f"shop:{shop}", lambda: build(shop), ttl(shop))
        case "page":
            return page(shop)
        case "row":
            return cache.get_or_set(f"shop:{shop}", lambda: query_name(shop), ttl(shop))
        case "rename":
            rename(shop)
            return "renamed"
        case "delete-value":
            cache.delete(f"shop:{shop}")
        case "delete-page":
            cache.delete(get_cache_key(page_request(shop)))
    return "deleted"


def serve(tag: str, case: str, shop: str) -> None:
    try:
        answer = handle(case, shop)
    except HTTPError:
        answer = "none"
    except Exception as error:  # noqa: BLE001 (a web server would answer 500)
        answer = f"failed: {error!r}"
    # One write keeps the threads' lines apart.
    os.write(sys.stdout.fileno(), f"{tag} {answer}\n".encode())


login = SessionStore()
login["user"] = "visitor"
login.save()

with ThreadPoolExecutor(100) as threads:
    for line in sys.stdin:
        threads.submit(serve, *line.split())
