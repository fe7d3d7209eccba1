"""The service's endpoints."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

import orjson
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from kernreg import __version__
from kernreg.common.errors import InputError
from kernreg.common.text import escaped
from kernreg.common.units import HOUR, readable_size
from kernreg.common.validation import is_number
from kernreg.schedulers.slurm.advice import advise
from kernreg.schedulers.slurm.commands import SlurmError
from kernreg.schedulers.slurm.why import why
from kernreg.service.access import Access, Refusal, as_own
from kernreg.service.bodies import MAX_QUESTION_BYTES, MAX_RECORDS_BYTES, check_job, read_json
from kernreg.service.own_jobs import own_model
from kernreg.service.state import Service

# Takes the service, the body, and the caller's name if that is an ordinary user.
Endpoint = Callable[[Service, bytes, str | None], Awaitable[web.Response]]

_JOBS_PER_TURN = 16  # of a list, before other callers get theirs
_JSON = {"Content-Type": "application/json"}


def build_app(service: Service, token: str | None = None) -> web.Application:
    """The application; without a `token` it must be served on a Unix socket."""
    app, access = web.Application(client_max_size=MAX_QUESTION_BYTES), Access(token)

    def add(
        method: str,
        path: str,
        endpoint: Endpoint,
        *,
        trusted: bool,
        limit: int = MAX_QUESTION_BYTES,
    ) -> None:
        seconds = service.metrics.seconds.labels(path)

        async def handle(request: web.Request) -> web.Response:
            started = time.perf_counter()
            try:
                user = access.ordinary_user(request)
                if trusted and user is not None:
                    raise Refusal(403, f"only root and the service's own user may use {path}")
                response = await endpoint(service, await _body(request, limit), user)
            except (Refusal, ValueError, OverflowError) as error:
                status = error.status if isinstance(error, Refusal) else 400
                service.metrics.refused.labels(status).inc()
                return _json({"error": escaped(error)}, status)
            seconds.observe(time.perf_counter() - started)
            return response

        app.router.add_route(method, path, handle)

    async def health(_: web.Request) -> web.Response:
        # Open to all, so the reasons, which name files, are only in the log.
        failing = sorted(service.problems)
        about = {"status": "failing" if failing else "ok", "failing": failing}
        return _json(about | {"version": __version__}, 503 if failing else 200)

    add("POST", "/v1/request", _request, trusted=False)
    add("POST", "/v1/jobs", _jobs, trusted=True, limit=MAX_RECORDS_BYTES)
    add("POST", "/v1/slurm/submit", _slurm_submit, trusted=True)
    add("POST", "/v1/slurm/follower", _slurm_follower, trusted=True)
    add("POST", "/v1/slurm/why", _slurm_why, trusted=False)
    add("GET", "/metrics", _metrics, trusted=False)
    app.router.add_get("/healthz", health)
    return app


async def _request(service: Service, body: bytes, user: str | None) -> web.Response:
    jobs, predictor = read_json(body), service.model.predictor
    if user is not None:
        predictor = await service.for_user(own_model, predictor, user)
    predict = predictor.predict
    if not isinstance(jobs, list):
        return _json(predict(as_own(check_job(jobs), user)))
    answers = []
    for number, job in enumerate(jobs, 1):
        try:
            answers.append(predict(as_own(check_job(job), user)))
        except InputError as error:
            raise InputError(f"job {number}: {error}") from None
        if number % _JOBS_PER_TURN == 0:
            await asyncio.sleep(0)
    return _json(answers)


async def _jobs(service: Service, body: bytes, _: str | None) -> web.Response:
    try:
        counts = await service.in_learner(service.model.learn_posted, body)
    except OSError as error:
        raise Refusal(507, f"the records could not be stored; post them again: {error}") from None
    service.metrics.count_news(counts)
    return _json(counts)


async def _slurm_submit(service: Service, body: bytes, _: str | None) -> web.Response:
    advice = advise(service.model.predictor, body, service.followed)
    service.metrics.offers.labels("time").inc(advice.time > 0)
    service.metrics.offers.labels("memory").inc(advice.memory > 0)
    return web.Response(text=str(advice))


async def _slurm_follower(service: Service, body: bytes, _: str | None) -> web.Response:
    report = check_job(read_json(body))
    lease, kills = report.get("lease", -1), report.get("kills", 0)
    if not all(is_number(n) and 0 <= n < math.inf for n in (lease, kills)) or lease > HOUR:
        raise InputError("this is not a report of `kernreg slurm follow`")
    service.lease_end = time.monotonic() + lease
    service.metrics.kills.inc(kills)
    policy = service.model.predictor.policy_
    return _json({"factor": policy.raise_factor, "at_least": policy.raise_at_least})


async def _slurm_why(service: Service, body: bytes, user: str | None) -> web.Response:
    job, records = check_job(read_json(body)).get("job"), service.model.predictor.records
    try:
        return _json(await service.for_user(lambda: why(job, user, records())))
    except SlurmError as error:
        raise Refusal(503, str(error)) from None


async def _metrics(service: Service, *_: Any) -> web.Response:
    await service.in_learner(service.metrics.watch.refresh, service.model.predictor)
    text = generate_latest(service.metrics.registry)
    return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})


async def _body(request: web.Request, limit: int) -> bytes:
    if request.content.is_eof() and (request.content_length or math.inf) <= limit:
        return request.content.read_nowait()  # as a rule it has come with the headers
    if limit != request.client_max_size:
        request = request.clone(client_max_size=limit)
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(413, f"the body is above the limit of {readable_size(limit)}") from None
    except (ConnectionError, web.RequestPayloadError) as error:
        raise Refusal(400, f"the body is incomplete: {error}") from None


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, headers=_JSON)
