from contrib.test_django import manage as manage


def test_loops_inside_atomic(manage):
    assert "\nOK\n" in manage("test", "cases.case_open_writes", "--noinput", "--keepdb")
