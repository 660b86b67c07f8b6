"""Runs the script that test_docs.py makes of a page: `python docs_runner.py page.py`."""

import ast
import asyncio
import importlib
import inspect
import os
import sys
import types
from pathlib import Path

import jobkeep


def enter_django_example():
    import django
    from django.conf import settings
    from django.core.management import call_command

    sys.path.append(str(Path(__file__).parents[1] / "examples/django_shop"))
    os.environ["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
    settings.TASKS = {"default": {"BACKEND": "jobkeep.contrib.django.backend.JobkeepBackend"}}
    if django.VERSION < (6, 0):
        sys.modules["django.tasks"] = importlib.import_module("django_tasks")
    django.setup()
    call_command("migrate", verbosity=0)


def main(path):
    work = jobkeep.App.work
    jobkeep.App.work = lambda app, **options: work(app, **{**options, "until_idle": True})

    if "jobkeep.contrib.django" in path.read_text("utf-8"):
        enter_django_example()

    page = sys.modules["__main__"] = types.ModuleType("__main__")
    page.__file__ = str(path)
    sys.argv, sys.path[0] = [str(path)], str(path.parent)
    code = compile(path.read_text("utf-8"), path, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(result := eval(code, vars(page))):
        asyncio.run(result)


if __name__ == "__main__":
    runner = sys.modules[__name__]  # Its globals must outlive its place in sys.modules.
    main(Path(sys.argv[1]).resolve())
