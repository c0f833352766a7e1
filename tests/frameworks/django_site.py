"""A Django site in one file, with Django's own Redis backend."""

import os
import sys
from threading import Thread
from urllib.request import urlopen
from wsgiref.util import setup_testing_defaults

from django.conf import settings
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.cache import cache_page

TTL = int(os.environ["TTL"])

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    CACHES={
        "default": {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            "LOCATION": f"redis://127.0.0.1:{os.environ['REDIS_PORT']}",
        }
    },
)


def build(shop: str) -> bytes:
    with urlopen(f"{os.environ['ORIGIN_URL']}/{shop}") as response:
        return bytes(response.read())


def value(request: HttpRequest, shop: str) -> HttpResponse:
    return HttpResponse(cache.get_or_set(f"shop:{shop}", lambda: build(shop), TTL))


@cache_page(TTL)
def page(request: HttpRequest, shop: str) -> HttpResponse:
    return HttpResponse(build(shop))


urlpatterns = [path("get_or_set/<shop>", value), path("cache_page/<shop>", page)]
application = get_wsgi_application()


def serve(tag: str, case: str, shop: str) -> None:
    environ = {"PATH_INFO": f"/{case}/{shop}"}
    setup_testing_defaults(environ)
    body = b"".join(application(environ, lambda *_: sys.stderr.buffer.write))
    # One write keeps the threads' lines apart.
    os.write(sys.stdout.fileno(), b"%b %b\n" % (tag.encode(), body))


for line in sys.stdin:
    Thread(target=serve, args=line.split()).start()
