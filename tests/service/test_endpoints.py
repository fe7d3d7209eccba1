import asyncio
import logging
import threading
import time
from contextlib import ExitStack, contextmanager
from urllib.parse import urlencode

import pytest
from job_logs import GIB, HOUR
from service_client import call, connect, metric

import kernreg
from kernreg.cli.output import log_to_stderr
from kernreg.service import access, connections, own_jobs, server, state
from kernreg.service.routes import build_app

JOB = {"user": "ada", "name": "fit", "cpus": 1, "requested_time": "12h", "requested_memory": "8G"}
FORM = {"user": "ada", "name": "fit", "cpus": 1, "minutes": 720, "mib_per_node": 8192}
TOKEN = "0123456789abcdef"


@contextmanager
def _serving(model, policy=None, token=None):
    service, loop = state.Service(model, policy), asyncio.new_event_loop()
    address = server.Port("127.0.0.1", 0) if token else model.with_name("socket")
    listening = server.listening(build_app(service, token), address)
    address = loop.run_until_complete(listening.__aenter__())
    maintaining = loop.create_task(service.maintain())
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([maintaining])])
    thread.start()
    try:
        yield address.number if token else address
    finally:
        loop.call_soon_threadsafe(maintaining.cancel)
        thread.join()
        loop.run_until_complete(listening.__aexit__(None, None, None))
        loop.close()
        service.close()


@pytest.fixture
def serve(model):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(_serving(model, **options))


def advice(address, script=b"#!/bin/sh", **changes):
    """What is advised and what is proposed, each as minutes and MiB."""
    return [[*map(int, pair.split(","))] for pair in hook_answer(address, script, **changes)[:2]]


def hook_answer(address, script, **changes):
    form = {name: value for name, value in (FORM | changes).items() if value is not None}
    status, text = call(address, "/v1/slurm/submit", urlencode(form).encode() + b"\n" + script)
    assert status == 200, text
    return [pair.partition("=")[2] for pair in text.split()[1:]]


def run_script(address, records, script=b"#!/bin/sh", **changes):
    """Post these runs as those of the script."""
    digest = hook_answer(address, script, **changes)[3].split(",")[0].removeprefix("script=")
    assert call(address, "/v1/jobs", [run | {"script": digest} for run in records])[0] == 200


def follow(address, lease=600):
    assert call(address, "/v1/slurm/follower", {"lease": lease, "kills": 1})[0] == 200


def test_answers_are_those_of_predict_after_the_policy(serve, model):
    predictor = kernreg.load(model)
    predictor.policy = kernreg.Policy(min_time="1h")
    address, other = serve(policy=predictor.policy), {"user": "bob", "requested_time": 60}
    assert call(address, "/v1/request", JOB) == (200, predictor.predict(JOB))
    assert predictor.predict(JOB)["runtime_request"] == HOUR
    answers = call(address, "/v1/request", [JOB, other] * 20)[1]
    assert answers == [predictor.predict(JOB), predictor.predict(other)] * 20
    assert call(address, "/v1/request", []) == (200, [])


def test_posted_jobs_are_learnt_once(serve, records):
    address, longer = serve(), records(30, 200, name="scan", runtime=5000.0, end=None)
    assert call(address, "/v1/jobs", longer[1:])[1]["added"] == 29
    assert call(address, "/v1/jobs", longer[0])[1]["added"] == 1
    counts = call(address, "/v1/jobs", longer)[1]
    assert (counts["known"], counts["too_old"], counts["warnings"]) == (30, 0, [])
    answer = call(address, "/v1/request", JOB | {"name": "scan"})[1]
    assert answer["runtime_estimate"] == pytest.approx(5000, rel=0.1)
    assert metric(address, "kernreg_jobs_learnt_total") == 30
    call(address, "/v1/jobs", longer[0] | {"memory": 3 * GIB})
    assert metric(address, "kernreg_jobs_corrected_total") == 1


def test_metrics_tell_the_kills_of_the_last_day(serve, records):
    address, exceeded = serve(), 'kernreg_exceeded_ratio{target="runtime"}'
    assert metric(address, exceeded) == 0
    for number in range(2):
        call(address, "/v1/jobs", records(1, 200 + number, runtime=1500.0 * 4**number, end=None))
    jobs = metric(address, 'kernreg_scored_jobs{target="runtime"}')
    assert jobs == 6 and metric(address, exceeded) == 2 / jobs
    assert metric(address, 'kernreg_shifts{target="memory"}') == 0


def test_bad_input_is_named_and_changes_nothing(serve, records):
    address = serve()
    before = call(address, "/v1/request", JOB)
    cases = [
        ("/v1/request", b"", 400, "not JSON"),
        ("/v1/request", b"\xff{}", 400, "not JSON"),
        ("/v1/request", b"[" * 100_000, 400, "not JSON"),
        ("/v1/request", b"7", 400, "a job is an object"),
        ("/v1/request", [JOB, {"cpus": "many"}], 400, "job 2: cpus must be a number"),
        ("/v1/request", {"cpus": [1, 2]}, 400, "'cpus' must be one value"),
        ("/v1/request", {"requested_time": "1:30"}, 400, "requested_time"),
        ("/v1/request", {"cpus": 10**400}, 400, "not JSON"),
        ("/v1/jobs", {"job_id": 1, "cpus": 10**400}, 400, "too large"),
        ("/v1/jobs", [*records(1200, 200), {"cpus": "many"}], 400, "row 1201: cpus"),
        ("/v1/request", {"name": "x" * 2**20}, 413, "limit of 1 MiB"),
        ("/v1/request", iter([b" " * 2**19] * 2 + [b"{}"]), 413, "limit of 1 MiB"),
        ("/v1/jobs", [], 400, "no job"),
        ("/v1/jobs", {"colour": "red"}, 400, "none of a job's columns"),
        ("/v1/jobs", [*records(2, 200), {"job_id": 1, "state": "odd"}], 400, "state must be"),
        ("/v1/slurm/submit", b"cpus=four", 400, "not a whole number"),
        ("/v1/slurm/submit", b"cpus=0", 400, "at least 1"),
        ("/v1/slurm/why", {"job": "1 --help"}, 400, "such as 1234"),
        ("/v1/slurm/follower", {"lease": "long"}, 400, "not a report"),
    ]
    for path, body, expected, cause in cases:
        status, answer = call(address, path, body)
        assert status == expected and cause in answer["error"], (path, cause, answer)
    assert call(address, "/v1/request", JOB) == before
    assert call(address, "/healthz")[1]["status"] == "ok"


def test_an_ordinary_user_asks_only_about_their_own_jobs(serve, records, monkeypatch):
    address = serve()
    expected = call(address, "/v1/request", JOB)
    monkeypatch.setattr(access, "_caller", lambda request: 54321)
    monkeypatch.setattr(access, "_name_of", lambda uid: "ada")
    nameless = {key: value for key, value in JOB.items() if key != "user"}
    assert call(address, "/v1/request", JOB) == call(address, "/v1/request", nameless) == expected
    for others in ({"user": "bob"}, {"USER": "bob"}, [JOB, {"User": "bob"}]):
        assert call(address, "/v1/request", others)[0] == 403
    for path in ("/v1/jobs", "/v1/slurm/submit", "/v1/slurm/follower"):
        assert call(address, path, records(1, 200))[0] == 403
    assert "ada" not in call(address, "/metrics")[1]


@pytest.mark.parametrize(
    "sent",
    [b"", b"POST /v1/req", b"POST /v1/jobs HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{"],
)
def test_a_client_that_stalls_is_closed(serve, monkeypatch, sent):
    monkeypatch.setattr(connections, "DEADLINE", 0.2)
    with connect(serve()).sock as client:
        client.sendall(sent)
        assert client.recv(100) == b""


def test_a_client_that_waits_for_us_is_not_closed(serve, monkeypatch, records):
    learn = state.LiveModel.learn_posted
    monkeypatch.setattr(state.LiveModel, "learn_posted", lambda *a: time.sleep(1.5) or learn(*a))
    monkeypatch.setattr(connections, "DEADLINE", 1.0)
    assert call(serve(), "/v1/jobs", records(1, 200))[0] == 200


def test_stalled_clients_make_room_for_a_new_one(serve, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 20)
    address = serve()
    with ExitStack() as stack:
        stalled = []
        for _ in range(60):
            stalled.append(stack.enter_context(connect(address).sock))
            assert call(address, "/healthz")[0] == 200
        assert [client.recv(1) for client in stalled[:40]] == [b""] * 40


def test_the_log_has_a_rate(monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    log_to_stderr()
    for _ in range(1000):
        logging.getLogger("asyncio").error("out of files")
    lines = capsys.readouterr().err.splitlines()
    assert 30 < len(lines) < 70 and "left out" in lines[-1]


def test_an_ordinary_users_answers_do_not_depend_on_other_users_jobs(serve, records, monkeypatch):
    address, job = serve(), JOB | {"user": "bob", "name": "secret"}
    call(address, "/v1/jobs", records(3, 200, user="bob", name="secret"))

    def as_user(name):
        own_jobs._own_model.cache_clear()
        with monkeypatch.context() as patch:
            patch.setattr(access, "_caller", lambda request: 54321)
            patch.setattr(access, "_name_of", lambda uid: name)
            return call(address, "/v1/request", job | {"user": name})[1]

    before = [as_user("bob"), as_user("eve"), call(address, "/v1/request", job)]
    assert [answer["basis"] for answer in before[:2]] == ["own", "none"]
    call(address, "/v1/jobs", records(50, 203, name="secret", runtime=30_000.0, end=None))
    assert [as_user("bob"), as_user("eve")] == before[:2]
    assert call(address, "/v1/request", job) != before[2]


def test_a_port_needs_its_token(serve):
    port = serve(token=TOKEN)
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer \xe9"}):
        assert call(port, "/v1/request", JOB, **headers)[0] == 401
    assert call(port, "/metrics")[0] == call(port, "/v1/jobs", JOB)[0] == 401
    assert call(port, "/v1/request", JOB, Authorization=f"Bearer {TOKEN}")[0] == 200
    assert call(port, "/healthz")[0] == 200


def test_the_hook_proposes_only_while_a_follower_reports(serve, records, monkeypatch):
    restored = threading.Event()
    monkeypatch.setattr(state, "restore", lambda: restored.set() or 0)
    address = serve()
    run_script(address, records(5, 200))
    (minutes, mib), proposed = advice(address)
    assert 11 <= minutes <= 30 and 1400 <= mib <= 2000 and proposed == [0, 0]
    follow(address)
    planned, memory = advice(address)[1]
    assert 5 <= planned <= minutes and memory == mib  # the plan is half of 10 minutes
    assert metric(address, "kernreg_slurm_memory_kills_total") == 1
    follow(address, lease=0)
    assert advice(address)[1] == [0, 0]
    assert restored.wait(60)


def test_a_job_above_its_queues_limits_is_left_alone(serve):
    address = serve(policy=kernreg.Policy(queues={"short": {"max_time": "1h", "max_memory": "4G"}}))
    follow(address)
    assert advice(address, b"", partition="short") == [[0, 0], [0, 0]]
    assert all(advice(address, b"", partition="long")[0])


def test_exempt_jobs_and_small_savings_are_left_alone(serve):
    address = serve(policy=kernreg.Policy(exempt_accounts=["theory"]))
    follow(address)
    assert advice(address, b"", account="theory") == [[0, 0], [0, 0]]
    minutes, mib = advice(address, b"")[0]
    assert advice(address, b"", minutes=minutes, mib_per_node=mib + 1)[0] == [0, 0]
    assert advice(address, b"", user="bob") == [[0, 0], [0, 0]]


def test_memory_keeps_its_form(serve, records):
    address, wide = serve(), {"name": "wide", "cpus": 4}
    call(address, "/v1/jobs", records(100, 200, **wide))
    on_node = advice(address, b"", nodes=1, **wide)[0][1]
    per_cpu = wide | {"nodes": 1, "mib_per_node": None, "mib_per_cpu": 2048}
    assert advice(address, b"", **per_cpu)[0][1] == -(-on_node // 4)
    assert advice(address, b"", **per_cpu, step_cpus=1)[0][1] == on_node


def test_memory_is_proposed_on_five_runs_of_one_script_until_one_fails(model, records):
    with _serving(model) as address:
        follow(address)
        run_script(address, records(4, 200))
        assert advice(address)[1][1] == 0
        run_script(address, records(1, 204))
        assert advice(address)[1][1] > 0
        for other in ({"script": b"#!/bin/sh\0big"}, {"script": b""}, {"user": "bob"}, {"cpus": 2}):
            assert advice(address, **other)[1][1] == 0
        lowered = {"requested_memory": 2 * GIB, "asked_memory": 8 * GIB}
        run_script(address, records(1, 205, state="failed", **lowered) + records(9, 206))
        assert advice(address)[1][1] == 0
    with _serving(model) as address:
        assert advice(address)[0][1] == 0 and advice(address, b"")[0][1] > 0
