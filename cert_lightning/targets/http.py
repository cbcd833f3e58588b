"""A model behind an HTTP endpoint."""

import email.utils
import json
import os
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
from torch import Tensor

from cert_lightning.core.errors import UsageError, require
from cert_lightning.domains.base import Domain
from cert_lightning.targets import messages
from cert_lightning.targets.base import DeadTargetError, Fault, Target
from cert_lightning.targets.outputs import Output
from cert_lightning.targets.tensor_format import TensorFormat

LARGEST_REPLY = 32 * 2**20  # bytes
LONGEST_PAUSE = 600  # seconds. A service that asks for more has run out of quota.
SECRET = re.compile("key|token|secret|passw|auth|signature|^sig$|cookie|credential", re.I)


class BusyError(Exception):
    """The service failed in a way that may pass."""


class HTTP(Target):
    """A service that you own, or may test. Only `url` is ever called: no redirect is followed, and no proxy used.

    Args:
        url: Where each query is POSTed.
        classes: The names that it answers with. An input's label is a position in this list.
        send: A file as the body, as a multipart field or as base64 in JSON; or tensors by the Open Inference Protocol.
        file: By default png, or wav for a signal.
        field: The name of the multipart field, the JSON key or the input tensor.
        extra: Further fields of each request.
        tensor: The layout, type and normalisation of tensors.
        path: Where the answer is in the reply, such as result.0.scores, or the output tensor's name.
        encode: In place of `send`, a function from one input to httpx's arguments, such as {"json": ...}.
        decode: In place of `path`, a function from the reply's bytes to a label or scores.
        token_env: The environment variable that holds the credential.
        token_header: The header that carries it. Authorization gets "Bearer " before a bare token.
        headers: Further headers, which are stored with the settings.
        ca_bundle: A file of certificates to trust, in place of the usual ones.
        concurrency: Requests in flight.
        rate: The most requests a second, in each process.
        timeout: For one request, in seconds.
        largest_batch: The most rows in one request of tensors.
        overhead_share: The most that checks add to an input's budget, as a share of it.
        domain: By default that of the data.
        output: By default the first checks find what the answers are.
        abstains: An empty answer is a deliberate refusal.
        version: Your word that the same text means the same model, for resuming.
    """

    remote = True

    def __init__(
        self,
        url: str,
        classes: Sequence[str] | None = None,
        *,
        send: messages.Send = "body",
        file: messages.File | None = None,
        field: str | None = None,
        extra: dict[str, Any] | None = None,
        tensor: TensorFormat | None = None,
        path: str | None = None,
        encode: Callable[..., Any] | None = None,
        decode: Callable[..., Any] | None = None,
        token_env: str | None = None,
        token_header: str = "Authorization",
        headers: dict[str, str] | None = None,
        ca_bundle: str | None = None,
        concurrency: int = 8,
        rate: float | None = None,
        timeout: float = 30,
        largest_batch: int = 32,
        overhead_share: float = 0.2,
        domain: Domain | None = None,
        output: Output | None = None,
        abstains: bool = False,
        version: str | None = None,
    ) -> None:
        self.url, self.headers = _checked(url, [*(headers or ()), *(extra or ())]), headers or {}
        for name, value in {"concurrency": concurrency, "rate": rate, "timeout": timeout}.items():
            require(value is None or value > 0, f"{name} must be positive, not {value}")
        self.request = messages.Request(send, file, field, extra or {}, tensor or TensorFormat())
        self.path, self.encode, self.decode = path, encode, decode
        self.token_env, self.token_header, self.ca_bundle = token_env, token_header, ca_bundle
        self.classes, self.domain, self.output = classes and [str(name) for name in classes], domain, output
        self.concurrency, self.rate, self.timeout, self.overhead_share = concurrency, rate, timeout, overhead_share
        self.abstains, self.version = abstains, version
        self.batched = send == "tensors" and encode is None
        self.largest_batch = largest_batch if self.batched else 1
        self.rounded = encode is None and (not self.batched or self.request.tensor.dtype == "uint8")
        self._lock, self._next_start = threading.Lock(), 0.0
        self._no_answer: Any = [-1]  # in the shape of the service's other answers
        self._token()

    def identity(self) -> dict[str, Any]:
        """Without the host, which may move. Its answers show whether it is the same model."""
        return {"name": f"the service at {self.url.path}", "weights": None}

    def fault(self, error: Exception) -> Fault:
        if isinstance(error, BusyError | httpx.TransportError):
            return Fault.PASSING
        return {DeadTargetError: Fault.DEAD, MemoryError: Fault.MEMORY}.get(type(error), Fault.INPUT)

    @contextmanager
    def serving(self) -> Iterator[None]:
        token = self._token()
        bearer = "Bearer " if self.token_header.lower() == "authorization" and " " not in token else ""
        with httpx.Client(
            headers=self.headers | ({self.token_header: bearer + token} if token else {}),
            verify=ssl.create_default_context(cafile=Path(self.ca_bundle).expanduser()) if self.ca_bundle else True,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=self.concurrency),
            timeout=self.timeout,
            follow_redirects=False,
            trust_env=False,
        ) as client:
            outer, self._client = getattr(self, "_client", client), client
            try:
                with super().serving():
                    yield
            finally:
                self._client = outer

    def predict(self, batch: Tensor) -> Any:
        content = self._post(self.encode(batch[0]) if self.encode else self.request.arguments(batch))
        if self.decode:
            reply = self.decode(content)
        else:
            try:
                reply = json.loads(content)
            except (RecursionError, ValueError):
                raise UsageError(f"the service's reply is not JSON: {_excerpt(content)}") from None
        if self.batched:
            return reply if self.decode else messages.output_tensor(reply, self.path)
        answer = messages.answer_in(reply, self.path, self.classes)
        if answer is None:
            return self._no_answer
        if not isinstance(answer, list):
            self._no_answer = messages.blank(answer, self.classes)
        return answer

    def _post(self, arguments: dict[str, Any]) -> bytes:
        self._wait_for_a_turn()
        content, deadline = bytearray(), time.monotonic() + self.timeout
        with self._client.stream("POST", self.url, **arguments) as response:
            for chunk in response.iter_bytes():
                content += chunk
                require(len(content) <= LARGEST_REPLY, f"the service's reply is past {LARGEST_REPLY:,} bytes")
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout(f"the reply took more than {self.timeout:g} s")
        for secret in filter(None, self._token().split()[-1:]):  # a service may echo it
            content = content.replace(secret.encode(), b"***") if len(secret) > 7 or response.is_error else content
        self._check_status(response, bytes(content))
        return bytes(content)

    def _check_status(self, response: httpx.Response, content: bytes) -> None:
        status = response.status_code
        said = f"the service answered {status}: {_excerpt(content)}"
        if status in (401, 403):
            raise DeadTargetError(f"{said}. Check the credential that token_env names")
        if status in (408, 429) or status >= 500:
            pause = _seconds(response.headers.get("Retry-After", "0"))
            require(pause <= LONGEST_PAUSE, f"{said}. It asks for a pause of {pause:,.0f} s", DeadTargetError)
            with self._lock:  # every connection waits
                self._next_start = max(self._next_start, time.monotonic() + pause)
            raise BusyError(said)
        if status == 413 and self.batched:
            raise MemoryError(said)
        require(
            not 300 <= status < 400, f"the service answered {status}, and no redirect is followed: give the final URL"
        )
        require(response.is_success, said)

    def _wait_for_a_turn(self) -> None:
        while True:
            with self._lock:
                if (wait := self._next_start - time.monotonic()) <= 0:
                    self._next_start = time.monotonic() + (1 / self.rate if self.rate else 0)
                    return
            time.sleep(wait)

    def _token(self) -> str:
        """Read when it is needed, so that no attribute holds it."""
        if self.token_env is None:
            return ""
        token = os.environ.get(self.token_env, "").strip()
        require(token, "token_env must be the name of an environment variable that holds the credential")
        require(token.isascii() and token.isprintable(), f"${self.token_env} holds a character that no header can")
        return token


def _checked(url: str, other_names: list[str]) -> httpx.URL:
    """Settings are stored and logged, so none may hold a credential."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        raise UsageError("the url is not a valid URL") from None
    require(parsed.scheme in ("http", "https") and parsed.host, "the url must start with http:// or https://")
    has_secret = parsed.userinfo or any(map(SECRET.search, [*parsed.params, *other_names]))
    require(not has_secret, "the url, headers or extra fields seem to hold a credential: give it through token_env")
    return parsed


def _seconds(retry_after: str) -> float:
    """The header is a number of seconds, or a date."""
    if date := email.utils.parsedate_tz(retry_after):
        return email.utils.mktime_tz(date) - time.time()
    return float(retry_after) if re.fullmatch(r"\d+(\.\d+)?", retry_after) else 0


def _excerpt(content: bytes) -> str:
    return repr(content[:150].decode(errors="replace"))
