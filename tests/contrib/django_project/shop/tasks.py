import os
import time

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.db.models import F

from jobkeep import current_job, each
from jobkeep.contrib.django import app
from shop.framework import task
from shop.models import Account

ran = []


@app.task
def open_account(balance: int) -> int:
    return Account.objects.create(balance=balance).pk


@app.task(process=True)
def count_in_child() -> list[int]:
    return [Account.objects.count(), os.getpid()]


@app.task(max_attempts=1)
def backend_pid() -> int:
    with connection.cursor() as cursor:
        cursor.execute("select pg_backend_pid()")
        return cursor.fetchone()[0]


@app.task(max_attempts=1)
async def abackend_pid() -> int:
    return await sync_to_async(backend_pid)()


@app.task
def enqueue_and_roll_back() -> None:
    open_account.enqueue(1)
    with transaction.atomic():
        open_account.enqueue(2)
        transaction.set_rollback(True)


@app.task(retry=0)
def pay_interest() -> None:
    with each(Account.objects.all(), connection=connection) as accounts:
        for account in accounts:
            Account.objects.filter(pk=account.pk).update(balance=F("balance") + 1)
            if account.pk not in ran:
                ran.append(account.pk)
                raise RuntimeError("after the write")


@app.task
async def sum_balances() -> int:
    return sum([account.balance async for account in each(Account.objects.order_by("-balance"))])


@app.task(retry=0)
def open_exactly_once() -> None:
    with transaction.atomic():
        account = Account.objects.create()
        current_job().complete(connection, account.pk)
        transaction.set_rollback(current_job().attempt == 1)


@task
def add(a, b=0):
    ran.append(a)
    return {"sum": (a + b,)}


@task(queue_name="mail", priority=5)
async def count_accounts():
    return await Account.objects.acount()


class OutOfStock(Exception):
    pass


@task
def fail():
    raise OutOfStock("no more")


@task
def return_a_module():
    return time


@task(backend="patient", takes_context=True)
def succeed_third_time(context):
    if context.attempt < 3:
        raise OutOfStock
    return [context.task_result.id, context.task_result.status, len(context.task_result.errors)]
