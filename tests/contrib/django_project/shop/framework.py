import django

if django.VERSION < (6, 0):
    from django_tasks import TaskResultStatus, default_task_backend, exceptions, signals, task

    InvalidTask = exceptions.InvalidTaskError
else:
    from django.tasks import TaskResultStatus, default_task_backend, exceptions, signals, task

    InvalidTask = exceptions.InvalidTask

__all__ = ["InvalidTask", "TaskResultStatus", "default_task_backend", "exceptions", "signals", "task"]
