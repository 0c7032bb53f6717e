"""A worker dies when half of a record's pieces, or of a decision's parts, are in Kafka."""

from concurrent.futures import ThreadPoolExecutor

from stream_app.runtime.journal.audit import audit_partition
from stream_app.wire import stored
from stream_app.wire.journal import InPieces, JournalPiece, Record
from tests.faults import launcher
from tests.service.test_small_topics import FIELDS, MANY, ROWS, Y, small_service


def test_rows_count_once(servers, tmp_path):
    with small_service(servers, tmp_path) as service:
        service.client.observe("m", Y, FIELDS)  # With no ids, a repeat would count.
        doomed = service.start_worker(
            wait=False, command=(launcher.__file__, "SIGKILL", "after", "piece")
        )
        assert doomed.process.wait(120) == -9
        service.start_worker()
        service.await_view("m", observations=ROWS)
        assert service.client.propose("m", "x3").rows == ROWS
        assert service.view("m")["counts"]["observations"] == ROWS

        journal = service.read(service.topics.journal)
        entries = [e for m in journal for e in stored.load(m.value, Record, "a record").entries]
        begun = {each.id for each in entries if isinstance(each, JournalPiece)}
        assert len(begun - {each.id for each in entries if isinstance(each, InPieces)}) == 1
        assert service.read(service.topics.dead_letters) == []


def test_a_decision_is_given_once_and_whole(servers, tmp_path):
    with small_service(servers, tmp_path) as service, ThreadPoolExecutor(1) as thread:
        doomed = service.start_worker(command=(launcher.__file__, "SIGKILL", "after", "part"))
        client = service.client
        asked = thread.submit(client.propose_many, "m", None, MANY, wait_pending=False, timeout=120)
        assert doomed.process.wait(120) == -9
        half = service.events(service.topics.decisions)
        assert 0 < len(half) < half[0]["parts"]
        assert not asked.done()
        service.start_worker()
        assert [each.name for each in asked.result()] == MANY

        (decision,) = client.decisions(from_start=True, timeout=3)
        assert decision.candidates == asked.result()
        assert len(service.read(service.topics.decisions)) == len(half) + half[0]["parts"]
        (finding,) = audit_partition(service.log, service.settings, 0, None, None)
        assert (finding.confirmed, finding.refuted) == (1, [])
