from django.core import mail
from django.test import TestCase

import jobkeep.testing
from jobkeep.contrib.django import app
from shop.models import Order
from shop.tasks import grant_points


class Orders(TestCase):
    def test_an_order_enqueues_its_receipt(self):
        answer = self.client.post("/orders/", {"email": "a@example.com"}).json()
        self.assertEqual(app.jobs.get(answer["job"]).args, {"order_id": answer["order"]})

    def test_the_tasks_do_their_work(self):
        with jobkeep.testing.inline(app):
            self.client.post("/orders/", {"email": "a@example.com"})
            grant_points.enqueue(5)
        self.assertEqual(mail.outbox[0].to, ["a@example.com"])
        self.assertEqual(Order.objects.get().points, 5)
