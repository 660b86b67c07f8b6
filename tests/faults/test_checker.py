"""Each rule of the fault run's checker, on a small ledger that is sound and then spoiled in one way."""

import pytest
from msgspec.structs import replace

from faults import ledger, mix
from faults.checker import RULES, jobs, runs
from faults.checker.evidence import Evidence
from faults.ledger import (
    Count,
    Effect,
    End,
    Fault,
    Item,
    Leftover,
    Mark,
    Offer,
    Start,
    Stored,
    StoredBundle,
    Verdict,
)

# The claim token is ten times the time, and the wall clock is 1,000 s ahead.
MARKS = [Mark(tenth / 10, 1000 + tenth / 10, tenth - 1) for tenth in range(600)]


def broken(*entries):
    evidence = Evidence([*MARKS, *entries])
    return {rule for rule in RULES.values() if list(rule(evidence))}


def offered(kind, first, count=1, outcome="committed", at=0.0, ids=None):
    return [Offer(first, count, kind, at), Verdict(first, outcome, ids or list(range(first, first + count)))]


def ran(task, n, began, ended, host="w1", claimed=None, saw=None):
    claim = round(10 * (began if claimed is None else claimed))
    return [Start(task, n, n, claim, host, began), *([End(n, claim, ended, saw)] if ended else [])]


def done(task, n, began=1.0, ended=2.0, host="w1", saw=None, **stored):
    row = Stored(task, n, n, "succeeded", result=str(round(10 * began)))
    return [*ran(task, n, began, ended, host, saw=saw), replace(row, **stored)]


def test_a_committed_job_must_be_stored_once_in_its_planned_state():
    offer = offered("plain", 1)
    assert broken(*offer, *done("plain", 1)) == set()
    assert broken(*offer) == {jobs.one_final_state}
    assert broken(*offer, Stored("plain", 1, 1, "ready")) == {jobs.one_final_state}
    assert broken(*offer, *done("plain", 1, state="cancelled")) == {jobs.one_final_state}
    assert broken(*offer, *done("plain", 1, job=2)) == {jobs.one_final_state}
    assert broken(*offer, *done("plain", 1), done("plain", 1)[-1]) == {jobs.one_final_state}
    assert broken(*offered("plain", 7), *done("plain", 7, state="failed")) == set()
    assert broken(*offered("plain", 7), *done("plain", 7)) == {jobs.one_final_state}


def test_a_job_that_ran_must_be_stored():
    assert broken(*offered("plain", 1, outcome="unknown"), *ran("plain", 1, 1, 2)) == {jobs.one_final_state}


@pytest.mark.parametrize("outcome", ["rolled back", "refused"])
def test_an_uncommitted_job_must_not_exist(outcome):
    offer = offered("plain", 1, outcome=outcome)
    assert broken(*offer) == set()
    assert broken(*offer, *done("plain", 1)) == {jobs.nothing_uncommitted}
    assert jobs.nothing_uncommitted in broken(*offer, *ran("plain", 1, 1, 2))


def test_an_enqueue_in_doubt_is_all_or_nothing():
    unanswered = Offer(1, 2, "plain", 0)
    assert broken(unanswered) == broken(unanswered, *done("plain", 1), *done("plain", 2)) == set()
    assert broken(unanswered, *done("plain", 1)) == {jobs.nothing_uncommitted}


def test_a_stale_result_is_caught():
    history = [Fault("freeze", "w2", 2, 9), *ran("plain", 1, 1, 9, "w2")]
    assert broken(*history, *done("plain", 1, 8, 10)) == set()
    assert broken(*history, *done("plain", 1, 8, 10, result="10")) == {runs.fenced}
    assert broken(Stored("plain", 1, 1, "succeeded")) == {runs.fenced}


@pytest.mark.parametrize(
    ("fault", "is_excuse"),
    [
        (Fault("freeze", "w2", 6, 12), True),
        (Fault("cut", "w2", 6, 12), True),
        (Fault("freeze", "w3", 6, 12), False),
        (Fault("freeze", "w2", 1, 4), False),
        (Fault("freeze", "w2", 11, 12), False),
        (Fault("crash", "db1", 6, 12), False),
        (Fault("kill-process", "w2", 6, 7), False),
    ],
)
def test_an_overlap_needs_a_freeze_or_cut_of_the_first_worker_while_it_had_the_claim(fault, is_excuse):
    found = broken(fault, *ran("plain", 1, 5, 13, "w2"), *done("plain", 1, 10, 11))
    assert found == (set() if is_excuse else {runs.no_overlap})


def test_a_claim_from_before_a_freeze_may_start_after_it():
    late = ran("plain", 1, 13, 14, "w2", claimed=5)
    assert broken(Fault("freeze", "w2", 6, 12), *late, *done("plain", 1, 10, 11)) == set()
    assert broken(*late, *done("plain", 1, 10, 11)) == {runs.no_overlap}


def test_a_run_with_no_end_lasts_until_its_worker_is_killed():
    both = [*ran("plain", 1, 1, None, "w2"), *done("plain", 1, 5, 6)]
    assert broken(Fault("kill-group", "w2", 3, 3.1), *both) == set()
    assert broken(Fault("kill-group", "w2", 7, 7.1), *both) == broken(*both) == {runs.no_overlap}


def test_one_claim_runs_once():
    assert broken(*done("plain", 1), *ran("plain", 1, 3, 4, claimed=1)) == {runs.no_overlap}


def bundle(then_at=3.0, **counters):
    members = [*done("member", 1, bundle=9), *done("member", 2, bundle=9)]
    row = replace(StoredBundle(9, 2, 2, 0, 0, True), **counters)
    return [*offered("bundle", 1, 2, ids=[9]), *members, row, *done("then", 1, then_at, 4)]


def test_counters():
    assert broken(*bundle(), Count("succeeded", 3), Leftover("chores", 0)) == set()
    for wrong in ({"total": 3}, {"succeeded": 1}, {"failed": 1}, {"finished": False}, {"id": 8}):
        assert broken(*bundle(**wrong)) == {jobs.exact_counters}
    assert broken(*bundle(), Count("succeeded", 4)) == {jobs.exact_counters}
    assert broken(Leftover("slots of limits", 1)) == {jobs.exact_counters}
    assert broken(*done("plain", 3, attempt=2)) == set()
    assert broken(*done("plain", 3)) == broken(*done("plain", 1, attempt=2)) == {jobs.exact_counters}


def test_then_comes_once_and_last():
    assert broken(*bundle(then_at=1.5)) == {jobs.then_once}
    assert jobs.then_once in broken(*bundle(), bundle()[-1])
    assert jobs.then_once in broken(*bundle()[:-3])


def test_a_dependent_waits():
    target = [*offered("chained", 1, 2), *done("chained", 1, 1, 2)]
    assert broken(*target, *done("chained", 2, 3, 4)) == set()
    assert broken(*target, *done("chained", 2, 1.5, 4)) == {jobs.dependents_waited}


def ticks(*times):
    return [entry for at in times for entry in done("tick", 1000 + at, at, at + 0.1)]


def test_ticks_come_once_unless_the_database_is_out():
    assert broken(*ticks(2, 4, 6)) == broken(*ticks(2, 8), Fault("crash", "db1", 3, 8)) == set()
    assert broken(*ticks(2, 6)) == broken(*ticks(2, 6), Fault("freeze", "w1", 3, 8)) == {jobs.ticks_once}
    assert broken(*ticks(2, 3, 4)) == {jobs.ticks_once}
    assert broken(*ticks(2, 6), Stored("tick", 1004, 1004, "ready")) == {jobs.ticks_once}
    assert jobs.ticks_once in broken(*ticks(2, 4), ticks(4)[-1])


def test_keys():
    twin = [*offered("unique", 1, ids=[1, 1]), *done("unique", 1, 5, 6)]
    same_key = 1 + mix.UNIQUE_KEYS
    assert broken(*twin, *offered("unique", same_key, at=4, ids=[1, 1])) == set()
    assert broken(*twin, *offered("unique", same_key, at=5.5, ids=[1, 1])) == {jobs.keys_held}
    assert broken(*twin, *offered("unique", 2, ids=[1, 1])) == {jobs.keys_held}
    assert broken(*offered("unique", 1, ids=[1, 1])) == {jobs.keys_held}
    assert broken(*offered("once", 1, ids=[1, 1]), *done("once", 1)) == set()
    assert broken(*offered("once", 1, ids=[1, 2]), *done("once", 1)) == {jobs.keys_held}


def test_a_concurrency_limit_counts_holders():
    full = [entry for i in range(1, mix.AT_ONCE + 1) for entry in done("limited", i * mix.TENANTS, 5, 9)]
    assert broken(*full, *done("limited", 1, 6, 7), *done("limited", 0, 9.1, 10)) == set()
    assert broken(*full, *done("limited", 0, 6, 7)) == {runs.concurrency_held}
    freeze = Fault("freeze", "w2", 2, 8)
    assert broken(*full, freeze, *ran("limited", 0, 1, 8, "w2"), *done("limited", 0, 10, 11)) == set()
    # A frozen run whose job was never taken from it still has its slot.
    assert broken(*full, freeze, *done("limited", 0, 1, 8, "w2")) == {runs.concurrency_held}


def test_a_rate_counts_claims_and_not_starts():
    full = [entry for n in range(mix.RATE) for entry in done("rated", n, 10, 11)]
    assert broken(*full, *done("rated", 99, 10 + mix.PER_SECONDS, 20)) == set()
    assert broken(*full, *done("rated", 99, 12, 20)) == {runs.rate_held}
    late = [*ran("rated", 99, 10, 11, claimed=1), Stored("rated", 99, 99, "succeeded", result="10")]
    assert broken(*full, *late) == set()


def test_order():
    first = [*offered("ordered", 1, 2), *done("ordered", 1, 3, 4)]
    assert broken(*first, *done("ordered", 2, 5, 6)) == set()
    assert broken(*first, *done("ordered", 2, 1, 2)) == {runs.order_held}
    assert broken(*first, *done("ordered", 2, 3.5, 6)) == {runs.order_held}


@pytest.mark.parametrize("task", mix.EFFECTS)
def test_exactly_once_has_no_gap_or_double(task):
    effects = [Effect(1, index) for index in range(mix.EFFECTS[task])]
    assert broken(*done(task, 1), *effects) == set()
    assert broken(*done(task, 1), *effects[1:]) == {jobs.exactly_once}
    assert broken(*done(task, 1), *effects, effects[0]) == {jobs.exactly_once}


def test_a_resuming_loop_may_repeat_an_item_but_not_skip_or_recount_it():
    items = [Item(1, index) for index in range(mix.RESUMING_ITEMS)]
    total = sum(range(mix.RESUMING_ITEMS))
    assert broken(*done("resuming", 1, saw=total), *items, items[5]) == set()
    assert broken(*done("resuming", 1, saw=total), *items[1:]) == {jobs.loops_complete}
    assert broken(*done("resuming", 1, saw=total + 5), *items) == {jobs.loops_complete}


def test_unstorable_text():
    assert broken(*done("unstorable", 1, saw="a1é\\u0000", repairs=2)) == set()
    assert broken(*done("unstorable", 1, saw="a1é", repairs=2)) == {jobs.text_cleaned}
    assert broken(*done("unstorable", 1, saw="a1é\\u0000", repairs=1)) == {jobs.text_cleaned}


def test_a_rescue_is_timed_from_the_fault_to_the_next_start():
    fault = Fault("vanish", "w2", 4, 4.1, witness=1)
    evidence = Evidence([fault, *ran("witness", 1, 3, None, "w2"), *done("witness", 1, 34, 35)])
    assert evidence.rescues() == {"vanish": [30]}


def test_a_torn_last_line_is_left_out(tmp_path):
    writer = ledger.Ledger(tmp_path, "w1")
    writer.add(Item(1, 2))
    writer.add(Item(1, 3))
    writer.close()
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-3])
    assert list(ledger.read(tmp_path)) == [Item(1, 2)]
