"""The shared file, when it is damaged or cannot be written."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from polystate_core.errors import BrokenState, Unavailable
from tests.support.simulated import contents_of, tfstate


@pytest.mark.parametrize(
    ("damage", "words"), [(None, "is missing"), (b"{", "cannot be read"), (tfstate({}), "another lineage")]
)
def test_broken_shared_file_stops_runs_until_it_is_rebuilt(prod, damage, words):
    a = prod.project("a")
    a.apply({"module.a": "precious"})
    prod.file.unlink()
    if damage:
        prod.file.write_bytes(damage)
    prod.stack.cache.drop(prod.id)

    with pytest.raises(BrokenState, match=words):
        a.open(["module.a"], mode="plan")
    prod.post("rebuild")
    assert a.read() == prod.contents() == {"module.a": "precious"}


def test_failed_put_is_acknowledged_to_no_waiting_writer_and_their_retries_lose_nothing(
    prod, monkeypatch, eventually
):
    prod.coordinator.api.set_state("prod", waits_for_put=True)
    runs = {name: prod.project(name).open([f"module.{name}"]) for name in "abcd"}
    uploads = {run: run.next_state({f"module.{name}": name}) for name, run in runs.items()}
    recorded = prod.version() + len(runs)

    def failing(*_):
        eventually(lambda: prod.version() == recorded)
        raise Unavailable("The storage is down.")

    with monkeypatch.context() as patch, ThreadPoolExecutor(len(runs)) as pool:
        patch.setattr(prod.stack.storage, "put_if", failing)
        attempts = [pool.submit(run.upload, data) for run, data in uploads.items()]

    assert [type(each.exception()) for each in attempts] == [Unavailable] * len(runs)
    assert contents_of(prod.file.read_bytes()) == {}
    for run, data in uploads.items():
        run.upload(data)
    assert contents_of(prod.file.read_bytes()) == {f"module.{name}": name for name in runs}
    assert (prod.version(), prod.conflicts()) == (recorded, [])
