"""The web dashboard: on its own with `serve`, or mounted with `asgi` or `django_urls`."""

from jobkeep.dashboard._asgi import asgi
from jobkeep.dashboard._django import django_urls
from jobkeep.dashboard._server import Server, serve

__all__ = ["Server", "asgi", "django_urls", "serve"]
