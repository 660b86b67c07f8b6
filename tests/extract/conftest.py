import os
import shutil
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
from routes import direct

import jobkeep
from jobkeep import extract
from jobkeep.extract import adapters


@pytest.fixture
def app(database_url):
    with closing(jobkeep.App(database_url, schema=f"extract_{uuid4().hex}")) as app:
        extract.migrate(app)
        yield app


@pytest.fixture
def query(app):
    with psycopg.connect(direct(app.url), autocommit=True, options=f"-c search_path={app.schema}") as session:
        yield lambda text, *parameters: session.execute(text, parameters or None).fetchall()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "documents").mkdir()
    return (tmp_path / "documents").resolve()


@pytest.fixture
def write(folder):
    def write(name, content):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    """The pages of a file with this name and content."""
    return lambda name, content: [page for page, _ in extract.pages(write(name, content))(None)]


@pytest.fixture
def hide_tesseract(monkeypatch):
    def hide():
        folders = os.environ["PATH"].split(os.pathsep)
        monkeypatch.setenv(
            "PATH", os.pathsep.join(f for f in folders if not shutil.which("tesseract", path=f))
        )

    return hide


@pytest.fixture
def script_adapter(tmp_path, monkeypatch):
    """Installs script_adapter.py as another package would, here and in child processes."""
    site = tmp_path / "site"
    distribution = site / "script_adapter-1.dist-info"
    distribution.mkdir(parents=True)
    (distribution / "METADATA").write_text("Name: script-adapter\nVersion: 1\n")
    (distribution / "entry_points.txt").write_text(
        "[jobkeep.extract.adapters]\nscript = script_adapter:Adapter\n"
    )
    shutil.copy(Path(__file__).with_name("script_adapter.py"), site)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    adapters._installed.cache_clear()
    yield
    adapters._installed.cache_clear()
