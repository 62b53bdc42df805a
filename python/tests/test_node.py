import asyncio
import pickle
import threading
from datetime import timedelta

import pytest

import chordial


def test_keys_have_versions_conditions_and_lives(chordial_ring):
    one, other, _ = chordial_ring
    first = one.put("k", "é", ttl=timedelta(hours=1), if_absent=True)
    entry = other.get(b"k")
    assert (entry.key, entry.value, entry.version, first.copies) == (
        b"k",
        "é".encode(),
        first.version,
        3,
    )
    assert 3000 < entry.ttl <= 3600
    with pytest.raises(chordial.ConditionNotMet) as unmet:
        other.put("k", "x", if_absent=True)
    assert unmet.value.version == first.version
    assert one.touch("k", 7200).version == first.version
    assert one.delete("k", if_version=first.version).version > first.version
    assert other.get("k") is None


def test_an_entry_can_be_pickled(chordial_ring):
    chordial_ring[0].put(b"\xff", b"\0", ttl=60)
    entry = chordial_ring[0].get(b"\xff")
    copy = pickle.loads(pickle.dumps(entry))
    assert copy == entry
    assert (copy.key, copy.value, copy.ttl) == (b"\xff", b"\0", pytest.approx(entry.ttl))
    assert copy != chordial.Entry(entry.key, b"other", entry.version)


def test_many_keys_at_once_and_listings(chordial_ring):
    node = chordial_ring[0]
    puts = node.put_many({"a/1": b"1", "a/2": b"2", "x" * 2000: b""})
    assert [type(put) for put in puts] == [chordial.Written, chordial.Written, chordial.TooLarge]
    assert [entry and entry.value for entry in node.get_many(["a/2", "none"])] == [b"2", None]
    assert sorted(node.keys("a/")) == [b"a/1", b"a/2"]
    assert {entry.value for entry in node.entries()} == {b"1", b"2"}


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda node: node.put("k", 5), TypeError),
        (lambda node: node.get_many("key"), TypeError),
        (lambda node: node.group("g").commit(delete="key"), TypeError),
        (lambda node: node.put("k", "v", ttl=-1), ValueError),
        (lambda node: node.put("k", "v", ttl=0), chordial.InvalidInput),
        (lambda node: node.put("k", "v", if_version="soon"), ValueError),
        (lambda node: node.group("").get("k"), chordial.InvalidInput),
        (lambda _: chordial.Node(join="hello"), chordial.InvalidInput),
        (lambda _: chordial.Node(jion="hello"), TypeError),
    ],
)
def test_bad_input_is_refused(call, error):
    with chordial.Node() as node, pytest.raises(error):
        call(node)


def test_a_ring_that_has_lost_most_peers_refuses(chordial_ring):
    one, *others = chordial_ring
    one.put("k", "v")
    for node in others:
        node.abort()
    with pytest.raises((chordial.Unavailable, chordial.OutcomeUnknown)) as failure:
        one.put("k", "w")
    assert failure.value.request


def test_a_call_that_its_taker_drops_has_an_unknown_outcome():
    with chordial.Node() as node:
        calls = node.calls()

        def serve():
            next(calls).answer("pong")
            next(calls)

        threading.Thread(target=serve).start()
        assert node.call("k", "ping") == b"pong"
        with pytest.raises(chordial.OutcomeUnknown):
            node.call("k", "ping")


def test_a_group_is_changed_as_one_and_watched(chordial_ring):
    tasks = chordial_ring[0].group("tasks")
    queued = tasks.put("queued/1", "water")
    with chordial_ring[1].group("tasks").watch() as changes:
        assert [entry.key for entry in next(changes).put] == [b"queued/1"]
        move = {"put": {"running/1": "water"}, "delete": ["queued/1"]}
        tasks.commit(**move, expect={"queued/1": queued.version, "running/1": None})
        assert next(changes).deleted == [b"queued/1"]
        with pytest.raises(chordial.ConditionNotMet):
            tasks.commit(**move, expect={"running/1": None})
    assert list(changes) == []
    with tasks.announce("worker", "here"):
        assert [entry.key for entry in tasks.list()] == [b"running/1", b"worker"]
    assert list(tasks.keys()) == [b"running/1"]


def test_threads_take_turns_with_a_lock(chordial_ring):
    fences = []

    def work(node):
        for _ in range(5):
            with node.lock("turn") as held:
                assert held.is_held and node.leader("turn").fence == held.fence
                fences.append(held.fence)

    threads = [threading.Thread(target=work, args=[node]) for node in chordial_ring]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(fences) == 15 and fences == sorted(set(fences))


def test_a_trace_is_text_data_and_a_drawing(chordial_ring):
    trace = chordial_ring[0].trace("<k>")
    assert f"owner {trace.owner}" in str(trace)
    assert [hop["name"] for hop in trace.to_dict()["hops"]] == trace.hops
    assert "<svg" in trace._repr_svg_() and "<k>" not in trace._repr_svg_()


def test_a_folder_keeps_its_data(tmp_path):
    with chordial.Node(data=tmp_path / "node") as node:
        node.put("k", "v")
    with chordial.Node(data=tmp_path / "node") as node:
        assert node.get("k").value == b"v"


def test_asyncio_has_the_same_calls_and_can_cancel_them(chordial_ring):
    async def main():
        async with chordial.AsyncNode(join=chordial_ring[0].ticket, client=True) as node:
            await asyncio.gather(*(node.put(f"k{number}", "v") for number in range(200)))
            assert len([key async for key in node.keys()]) == 200

            async with await node.watch("mood") as watch:
                assert (await anext(watch)).entry is None
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(watch), 0.05)
                await node.put("mood", "sunny")
                assert (await anext(watch)).entry.value == b"sunny"
            assert await anext(watch, None) is None

            async def hold():
                async with node.lock("l", ttl=3600) as held:
                    return held.fence

            with chordial_ring[1].lock("l"), pytest.raises(TimeoutError):
                await asyncio.wait_for(hold(), 0.2)
            with chordial_ring[1].lock("l"), pytest.raises(chordial.Unavailable):
                async with node.lock("l", ttl=3600, timeout=0.2):
                    pass
            # The place in the queue was given up, or this would take an hour.
            assert await hold()

    asyncio.run(main())


def test_a_cancelled_join_lets_go_of_its_folder(tmp_path):
    with chordial.Node() as gone:
        ticket = gone.ticket

    async def join():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.1), chordial.AsyncNode(join=ticket, data=tmp_path):
                pass

    asyncio.run(join())
    asyncio.run(join())


def test_calls_that_never_wait_let_other_tasks_run():
    async def main():
        async with chordial.AsyncNode() as node:
            setting = asyncio.create_task(node.put("flag", "up"))
            reads = [await node.get("flag") for _ in range(1000)]
            await setting
            return reads[-1]

    assert asyncio.run(main()).value == b"up"
