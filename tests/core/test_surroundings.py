"""What a task's own code and data may do to the process that it shares with the worker."""

import asyncio
import pathlib
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from waits import until

import jobkeep

FORKS = """
import multiprocessing

def sleep(started):
    started.set()
    time.sleep(600)

@app.task(process={process}, max_attempts=1)
def forks():
    context = multiprocessing.get_context("fork")
    started = context.Event()
    helper = context.Process(target=sleep, args=(started,))
    helper.start()
    started.wait()
    helper.terminate()
    helper.join(10)
    code = helper.exitcode
    helper.kill()
    return code
"""

FAILS = """
import logging

@app.task(process={process}, max_attempts=1)
def fails(text):
    logging.warning("got %s", text)
    raise ValueError(text)
"""


@pytest.mark.parametrize("process", [False, True])
def test_a_process_that_a_task_forks_can_be_terminated(project, process):
    tasks = project(FORKS.format(process=process))
    handle = tasks.forks.enqueue()
    tasks.worker(until_idle=True)
    assert handle.result(40) == -15


@pytest.mark.parametrize("process", [False, True])
def test_job_data_cannot_forge_a_log_record_or_steer_the_terminal(project, process):
    tasks = project(FAILS.format(process=process))
    tasks.fails.enqueue("\x1b[2J\x9b\r\u2028\n2027-01-01 00:00:00,000 INFO forged")
    assert tasks.supervisor("--until-idle").wait(40) == 0
    assert tasks.log.count(r"\x1b[2J\x9b\r\u2028") == 2
    assert not re.search("(?m)[\x1b\x9b\u2028]|^2027-01-01 00:00:00", tasks.log)


def test_a_path_object_in_the_import_path_is_passed_over(app, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, pathlib.Path("nowhere")])
    handle = app.task(lambda: 1).enqueue()
    app.work(until_idle=True)
    assert handle.result(0) == 1


def test_a_worker_connects_and_stops_while_the_loops_executor_is_full(app):
    handle = app.task(lambda: 1).enqueue()
    release = threading.Event()

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        busy = loop.run_in_executor(None, release.wait, 20)
        await app.awork(until_idle=True)
        assert not busy.done()
        release.set()

    asyncio.run(main())
    assert handle.result(0) == 1


def test_a_task_that_blocks_the_loop_past_its_timeout_has_timed_out(app):
    @app.task(timeout=0.05, max_attempts=1)
    async def blocks():
        until(lambda: jobkeep.current_job().stopping)

    handle = blocks.enqueue()
    app.work(until_idle=True)
    assert handle.get().error.type == "TimeoutError"


def test_a_timeout_does_not_count_the_wait_for_a_blocked_loop(app):
    @app.task(priority=1)
    async def blocks():
        time.sleep(1.5)

    @app.task(timeout=1, max_attempts=1)
    async def waits():
        await asyncio.sleep(0.01)

    handle = app.enqueue_many([blocks.prepare(), waits.prepare()])[1]
    app.work(until_idle=True)
    assert handle.get().state == "succeeded"
