import pytest

import jobkeep
from jobkeep import extract


def test_a_search_before_any_extraction_says_what_to_do(jobkeep_app):
    with pytest.raises(jobkeep.MigrationNeeded, match="no documents yet"):
        extract.search(jobkeep_app, "invoice")


@pytest.mark.parametrize("limit", [0, -1, 2**63, "5", None])
def test_a_search_refuses_a_bad_limit(app, limit):
    with pytest.raises(jobkeep.ArgumentError, match="limit must be"):
        extract.search(app, "invoice", limit=limit)


def test_an_id_out_of_range_names_no_document(app):
    extract.migrate(app)
    assert [extract.get(app, id) for id in (0, 2**63, -(10**30))] == [None] * 3


def test_ascii_is_reported_as_utf8(app, tmp_path):
    (tmp_path / "plain.txt").write_text("The invoices were paid late.")
    extract.run(app, tmp_path, processes=1)
    assert extract.get(app, tmp_path / "plain.txt").metadata == {"Encoding": "utf-8"}
