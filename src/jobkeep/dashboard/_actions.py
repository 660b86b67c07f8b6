"""What the dashboard changes. Jobs are first selected and counted; only that selection is acted on."""

from __future__ import annotations

import re
from collections.abc import Callable

from jobkeep.dashboard._http import Refusal, url
from jobkeep.dashboard._visit import FILTERS, Visit
from jobkeep.dashboard._words import counted

_WORDING = {
    "retry": (
        "Retry",
        "Retried",
        "Failed and cancelled jobs get fresh attempts, and jobs that wait for a retry get it now. "
        "Loops resume from their cursor.",
    ),
    "restart": ("Restart", "Restarted", "The cursor is dropped, so items that were done are done again."),
    "cancel": (
        "Cancel",
        "Cancelled",
        "Running jobs are told to stop. Jobs that wait for these are cancelled too, "
        "unless they run after failures.",
    ),
    "delete": (
        "Delete",
        "Deleted",
        "Arguments, results and errors are removed for good. "
        "Unfinished jobs are stopped, and count as cancelled for what waits for them.",
    ),
}


def select(visit: Visit) -> dict[str, object]:
    visit.allow("action", *FILTERS)
    action = visit.required("action")
    if action == "delete-bundle":
        return _select_bundle(visit)
    if action not in _WORDING:
        raise Refusal(400, f"There is no action “{action}”")
    verb, done, detail = _WORDING[action]
    selection = visit.overview.select(action, visit.filters())
    if not selection.count:
        return {"title": f"Nothing to {action}", "detail": f"No job that matches can be {done.lower()}."}
    return {
        "title": f"{verb} {counted(selection.count, 'job')}?",
        "detail": f"{_scope(visit)} {detail}",
        "confirm": f"{verb} {counted(selection.count, 'job')}",
        "done": done,
        "danger": action != "retry",
        "count": selection.count,
        "apply": url("apply", selection=selection.token, **visit.given_filters()),
    }


def _scope(visit: Visit) -> str:
    phrases = {"cause": "this cause", "retrying": "a retry ahead"}
    filters = [phrases.get(name, f"{name} “{value[:60]}”") for name, value in visit.given_filters().items()]
    return f"Those with {' and '.join(filters)}." if filters else "No filter is set: this is for all queues."


def apply(visit: Visit) -> object:
    visit.allow("selection", *FILTERS)
    applied = visit.overview.apply(_selection(visit), visit.filters())
    if applied is None:
        raise Refusal(409, "This confirmation is used up or has expired", "Start the action again.")
    return applied


def _select_bundle(visit: Visit) -> dict[str, object]:
    bundle_id = visit.id("bundle")
    if visit.overview.app.bundles.get(bundle_id) is None:
        raise Refusal(404, f"There is no bundle {bundle_id}")
    selection = visit.overview.select("delete", {"bundle": [bundle_id]})
    return {
        "title": f"Delete this bundle and its {counted(selection.count, 'job')}?",
        "detail": "They are removed for good. Its follow-up job does not run, "
        "and jobs that wait for it are cancelled.",
        "confirm": "Delete bundle",
        "done": "Deleted the bundle and",
        "danger": True,
        "count": selection.count,
        "apply": url("delete-bundle", selection=selection.token, bundle=bundle_id),
    }


def delete_bundle(visit: Visit) -> dict[str, object]:
    members = visit.overview.delete_bundle(_selection(visit), visit.id("bundle"))
    if members is None:
        raise Refusal(409, "The bundle has gained jobs since you were asked", "Nothing was deleted.")
    return {"changed": members, "seen": members, "more": False}


def _selection(visit: Visit) -> str:
    token = visit.required("selection")
    if not re.fullmatch("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", token):
        raise Refusal(400, "That is not a selection")
    return token


def pause(visit: Visit) -> dict[str, object]:
    visit.overview.app.queues.pause(queue := visit.required("queue"))
    return {"message": f"Paused {queue}. Running jobs go on."}


def resume(visit: Visit) -> dict[str, object]:
    visit.overview.app.queues.resume(queue := visit.required("queue"))
    return {"message": f"Resumed {queue}."}


ACTIONS: dict[str, Callable[[Visit], object]] = {
    "select": select,
    "apply": apply,
    "delete-bundle": delete_bundle,
    "pause": pause,
    "resume": resume,
}
