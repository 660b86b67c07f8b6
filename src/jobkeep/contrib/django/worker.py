"""What a worker process imports: `jobkeep worker jobkeep.contrib.django.worker`."""

import django
from django.apps import apps

from jobkeep.contrib.django import app as app

if not apps.ready:
    django.setup()
