from waits import until

TASKS = """
@app.task
def long():
    note("start")
    wait_for("go")

@app.task
def quick():
    pass
"""


def test_a_long_neighbour_is_waited_for_once_and_not_by_each_suspect(project, sql):
    """Two crashes in a row make suspects of all that a worker was running. 5 s each would stall the queue."""
    tasks = project(TASKS)
    long = tasks.long.enqueue()
    tasks.worker()
    until(tasks.notes)
    with sql.transaction():
        handles = tasks.app.enqueue_many((tasks.quick.prepare() for _ in range(40)), connection=sql)
        sql.execute("update job set crashes = 2 where id <> %s", [long.id])

    handles[-1].result(45)
    assert long.get().state == "running"
    tasks.open("go")
