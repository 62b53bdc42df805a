"""What shows only in a process of its own."""

import pathlib
import re
import signal
import subprocess
import sys

import pytest

import chordial

ROOT = pathlib.Path(__file__).parents[2]
EXAMPLES = [
    example
    for readme in ("README.md", "python/README.md")
    for example in re.findall(r"```python\n(.*?)```", (ROOT / readme).read_text(), re.DOTALL)
]


def python(code):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", f"import chordial\n{code}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def output_of(process):
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return output


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_readmes_examples_run(example):
    assert output_of(python(example))


def test_ctrl_c_interrupts_a_blocking_call():
    process = python("""
import signal
# A shell's background job starts with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
watch = chordial.Node().watch("k")
next(watch)
try:
    print("waiting", flush=True)
    next(watch)
except KeyboardInterrupt:
    print("interrupted")
""")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "interrupted\n"


def test_a_node_that_is_open_at_exit_hands_its_data_over():
    with chordial.Node(replicas=1) as node:
        output_of(
            python(f"""
import threading
node = chordial.Node(join={node.ticket!r})
node.settled()
node.put_many((str(number), "v") for number in range(100))
threading.Thread(target=list, args=[node.watch("k")], daemon=True).start()
""")
        )
        assert len(list(node.keys())) == 100


@pytest.mark.parametrize("kept", ["None", "node.group('g')"])
def test_so_does_one_that_has_no_name_left(kept):
    with chordial.Node(replicas=1) as node:
        node.put_many((str(number), bytes(8000)) for number in range(1000))
        code = f"node = chordial.Node(join={node.ticket!r}); node.settled(); node = {kept}"
        output_of(python(code))
        assert len(list(node.keys())) == 1000


def test_the_wheels_command_holds_a_lock_for_as_long_as_its_job_runs(testnet):
    assert testnet("lock", "job", "--", "sh", "-c", "sleep 1; echo 7") == 7


def test_a_forked_child_fails_at_once_and_can_make_its_own_node():
    process = python("""
import os, sys
node = chordial.Node()
ticket = node.ticket
if os.fork() == 0:
    try:
        node.get("k")
    except RuntimeError:
        chordial.Node(join=ticket, client=True).put("k", "from the child")
    sys.exit()
assert os.wait()[1] == 0
print(node.get("k").value)
""")
    assert "from the child" in output_of(process)


def test_it_joins_a_ring_of_the_commands_peers_and_is_held_to_its_rights(testnet):
    with chordial.Node(join=testnet("ticket")["ticket"], name="python") as node:
        node.put("k", "v")
        assert testnet("get", "k")["value"] == "v"
        assert "python" in [peer["name"] for peer in node.peers()]

    ticket = testnet("ticket", "issue", "reader", "--rights", "read")["ticket"]
    reader = chordial.Node(join=ticket, client=True)
    with pytest.raises(chordial.Denied):
        reader.delete("k")
    watch = reader.watch("k")
    testnet("ticket", "revoke", "reader")
    with pytest.raises(chordial.Denied):
        list(watch)
