import json
import os
import subprocess
import sysconfig

import pytest


@pytest.fixture
def testnet(tmp_path):
    """Runs the wheel's `chordial` command on a testnet of three, and gives its JSON."""

    def chordial(*words):
        command = [os.path.join(sysconfig.get_path("scripts"), "chordial"), "--json", *words]
        environment = {**os.environ, "CHORDIAL_TESTNET": str(tmp_path / "testnet")}
        output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
        return json.loads(output.splitlines()[-1])

    chordial("testnet", "up", "--peers", "3")
    yield chordial
    chordial("testnet", "down")
