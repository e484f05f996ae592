import json

import pytest

from froog import cli


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in a new folder. Gives its stdout, parsed if it is JSON, and its stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VIZ", raising=False)

    def run(*arguments, status=0):
        try:
            found = cli.main([str(argument) for argument in arguments])
        except SystemExit as exit:
            found = exit.code
        out, err = capsys.readouterr()
        assert found == status, err
        return json.loads(out) if "--json" in arguments and out else out, err

    return run
