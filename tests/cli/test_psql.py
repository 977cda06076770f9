import psutil

from tests.cli.commands import Commands
from tests.support.calls import new_id

SCHEMA = 'Odd "name" 100% \\ {x}'


def test_the_password_is_not_among_the_arguments(database_url, tmp_path):
    with Commands(tmp_path, database_url=database_url).start("psql", "-XAt") as psql:
        print("select count(*) from invocations;", file=psql.stdin, flush=True)
        assert psql.stdout.readline() == "0\n"
        program, *arguments = psutil.Process(psql.pid).cmdline()

    assert program.endswith("psql")
    assert arguments == ["-XAt"]


def test_any_schema_is_on_the_path_beside_the_options_of_the_url(empty_database_url, tmp_path):
    url = empty_database_url + "?options=-c%20work_mem%3D7MB"
    agentkit, id = Commands(tmp_path, database_url=url, schema=SCHEMA), new_id()
    agentkit("migrate")

    query = f"select current_schema(), current_setting('work_mem'), submit('{id}', '1')"

    assert agentkit("psql", "-XAt", "-c", query) == f"{SCHEMA}|7MB|queued\n"
    assert agentkit.json("invocations", "cancel", id)["status"] == "cancelled"


def test_the_exit_status_is_that_of_psql(database_url, tmp_path):
    agentkit = Commands(tmp_path, database_url=database_url)

    assert agentkit.run("psql", "-X", "-v", "ON_ERROR_STOP=1", stdin="select nonsense;").returncode == 3
