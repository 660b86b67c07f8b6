from django.test import TransactionTestCase
from shop import tasks

from jobkeep import State
from jobkeep.contrib.django import app


class WithWorker(TransactionTestCase):
    def setUp(self):
        tasks.ran.clear()
        self.addCleanup(app.jobs.delete, state=list(State))

    def work(self, **options):
        app.work(until_idle=True, **options)
