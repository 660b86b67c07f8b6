from django.core.mail import send_mail
from django.db import connection
from django.db.models import F

from jobkeep import each
from jobkeep.contrib.django import app
from shop.models import Order


@app.task(queue="mail")
def send_receipt(order_id: int) -> None:
    order = Order.objects.get(pk=order_id)
    send_mail(f"Receipt for order {order.pk}", "Thank you.", "shop@example.com", [order.email])


@app.task
def grant_points(points: int) -> None:
    """Each order gets its points exactly once, however often the worker is stopped or killed."""
    with each(Order.objects.all(), connection=connection) as orders:
        for order in orders:
            order.points = F("points") + points
            order.save(update_fields=["points"])
