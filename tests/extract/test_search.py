import os
from contextlib import closing

import pytest

import jobkeep
from extract import samples
from jobkeep import extract

# Some 3 MB of distinct words, where a tsvector holds 1 MB.
HUGE = " ".join(f"w{number:x}q{number * 7919 % 100_003}" for number in range(250_000)) + " needle"
FILES = {
    "report.pdf": samples.pdf("The quarterly report", "Invoices were paid late. Late invoices cost money."),
    "letter.txt": "Dear customer, we write about many things today, and among them is one invoice.",
    "japanese.txt": "假定された有機交流電燈の\nひとつの青い照明です",
    "german.txt": "Über die ﬁnale Gro\u0308ße, input/output <b unclosed bracket>",
    "huge.txt": HUGE,
}


@pytest.fixture(scope="module")
def library(database_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    for name, content in FILES.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with closing(jobkeep.App(database_url, schema="extract_search")) as app:
        assert extract.run(app, folder, processes=1).extracted == len(FILES)
        yield app


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("invoice", [("report.pdf", 2), ("letter.txt", 1)]),
        ("invoice -customer", [("report.pdf", 2)]),
        ('"paid late"', [("report.pdf", 2)]),
        ('"late paid"', []),
        ("quarterly or nothing", [("report.pdf", 1)]),
        ("電燈", [("japanese.txt", 1)]),
        ("燈電", []),
        ("über finale Größe", [("german.txt", 1)]),
        ("output unclosed", [("german.txt", 1)]),
        ("input/output", [("german.txt", 1)]),
        ("needle", [("huge.txt", 1)]),
        ("'); drop table pages; -- & | ! (\0 %s \udc80", []),
        ("", []),
    ],
    ids=ascii,
)
def test_which_pages_match_in_which_order(library, words, expected):
    assert [(os.path.basename(hit.source), hit.page) for hit in extract.search(library, words)] == expected


def test_snippets_mark_the_words(library):
    [best] = extract.search(library, "invoice", limit=1)
    assert "**Invoices** were paid late" in best.snippet
    assert "交流**電燈**の" in extract.search(library, "電燈")[0].snippet


def test_a_page_too_large_for_a_tsvector_is_stored_whole(library):
    [hit] = extract.search(library, "needle")
    assert hit.snippet.endswith("**needle**")
    assert extract.get(library, hit.document_id).pages == [HUGE]


def test_an_overlong_query_is_refused(library):
    with pytest.raises(jobkeep.ArgumentError, match="1,000 characters"):
        extract.search(library, "word " * 1000)
