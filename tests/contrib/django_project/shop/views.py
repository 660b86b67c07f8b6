"""A task that no worker imports when it starts."""

from shop.framework import task


@task
def double(number):
    return number * 2
