import subprocess

import sqlalchemy
from alembic.migration import MigrationContext
from alembic.operations import Operations
from waits import until

import jobkeep
from jobkeep.cli import main
from jobkeep.contrib.sqlalchemy import migrate


def test_reload_follows_edits_and_outlasts_a_syntax_error(project):
    tasks = project("@app.task\ndef version(): return 1\n")
    file = tasks.folder / f"{tasks.name}.py"
    source = file.read_text()
    supervisor = tasks.supervisor("--reload")
    assert tasks.version.enqueue().result(60) == 1
    file.write_text(source + "def broken(")
    until(lambda: "starts again when a file changes" in tasks.log)
    file.write_text(source.replace("return 1", "return 22"))
    assert tasks.version.enqueue().result(60) == 22
    supervisor.terminate()
    assert supervisor.wait(60) == 0


def test_bash_completes_commands_and_options(program, capsys):
    assert main(["completion", "bash"]) == 0
    script = capsys.readouterr().out

    def completed(*words):
        ask = f"""
            COMP_WORDS=(jobkeep {" ".join(words)}); COMP_CWORD={len(words)}
            $(complete -p jobkeep | sed -E 's/.*-F ([^ ]+).*/\\1/'); echo "${{COMPREPLY[@]}}"
        """
        return subprocess.run([program("bash")], input=script + ask, capture_output=True, text=True).stdout

    assert completed("mig") == "migrate\n"
    assert completed("worker", "--rel") == "--reload\n"
    assert completed("jobs", "ret") == "retry\n"


def test_an_alembic_revision_installs_the_schema_on_each_driver(jobkeep_database_url):
    for driver in ("psycopg", "psycopg2"):
        url = jobkeep_database_url.replace("postgresql:", f"postgresql+{driver}:")
        for _ in range(2):
            with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
                migrate(Operations(MigrationContext.configure(connection)).get_bind(), schema=driver)
        with jobkeep.App(url, schema=driver) as app:
            assert app.migrate() == []
            assert app.enqueue_json("task").get().state == "ready"


def test_the_printed_sql_survives_alembics_execute(jobkeep_database_url, capsys):
    assert main(["migrate", "--sql"]) == 0
    sql = capsys.readouterr().out
    assert "\\:" not in sql, "SQLAlchemy would unescape this"
    url = jobkeep_database_url.replace("postgresql:", "postgresql+psycopg:")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        Operations(MigrationContext.configure(connection)).execute(sql)
    with jobkeep.App(url) as app:
        assert app.migrate() == []
        assert app.enqueue_json("task").cancel()
