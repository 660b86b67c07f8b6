"""An id from outside, such as from a URL, may be any number. To a lookup it is then one that no job has."""

from queue import SimpleQueue

import pytest

import jobkeep

IMPOSSIBLE = [0, -1, 2**63 - 1, 2**63, -(2**63) - 1, 10**30]


def test_lookups_find_nothing(queue):
    app = queue.app
    task = app.task(lambda: 1)
    bundle = app.enqueue_bundle("one", [task.prepare()])
    [job] = app.jobs.list()

    for id in IMPOSSIBLE:
        assert (app.jobs.get(id), app.bundles.get(id)) == (None, None)
        assert app.jobs.list(id=[id, job.id]) == [job]
        assert app.jobs.count(bundle=id) == 0
        assert app.jobs.list(before=id) == app.jobs.list(before=id, task=task) == ([job] if id > 0 else [])
        assert app.bundles.list(before=id) == ([bundle] if id > 0 else [])
        for action in ("retry", "cancel", "delete"):
            assert (getattr(app.jobs, action)(id=id), getattr(app.bundles, action)(id)) == (0, 0)

        handle = app.jobs.handle(id)
        assert handle.cancel() is False
        for look in (handle.get, handle.wait, handle.result):
            with pytest.raises(jobkeep.JobNotFound, match=f"no job {id}:"):
                look()
        with pytest.raises(jobkeep.JobNotFound, match=f"no bundle {id}$"):
            app.bundles.wait(id)


def test_a_listener_hears_that_it_is_gone(app):
    heard = SimpleQueue()
    for id in IMPOSSIBLE:
        app.listen(id, heard.put)
    assert [heard.get(timeout=30) for _ in IMPOSSIBLE] == [None] * len(IMPOSSIBLE)


@pytest.mark.parametrize("option", ["after", "bundle"])
def test_an_enqueue_refuses_an_id_that_it_could_not_store(queue, option):
    with pytest.raises(jobkeep.ArgumentError, match=f"{option} must be a 64-bit id"):
        queue.app.enqueue_json("task", **{option: 2**63})
