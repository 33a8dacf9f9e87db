"""Gets a valid reply from an OpenAI-compatible endpoint, or says in one sentence why there is none."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from diagnosis.config import LlmConfig
from diagnosis.model_api.background import in_background
from diagnosis.model_api.calls import CallLog, Usage
from diagnosis.model_api.replies import Completion, read_completion, reply_format
from monitor.config import is_loopback
from monitor.errors import PgmedicError, UsageError

if TYPE_CHECKING:
    import openai

ATTEMPTS = 3
CHARACTERS_PER_TOKEN = 3
"""Fewer than in prose, since ids and JSON split into short tokens."""
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 20
POLL_SECONDS = 0.2
_FORMATS = ("json_schema", "json_object", None)
_OWN_HEADERS = {
    "host",
    "accept",
    "accept-encoding",
    "content-type",
    "content-length",
    "user-agent",
    "x-stainless-raw-response",
}
"""The last is internal to the client, and makes it return the unparsed answer."""
_TRANSIENT_STATUSES = (408, 409, 425, 429)

Reply = TypeVar("Reply", bound=BaseModel)
Message = Mapping[str, Any]


class ModelFailed(PgmedicError):
    pass


class OutOfBudget(ModelFailed):
    pass


class _TryAgain(Exception):
    def __init__(self, reason: str, pause: float | None = None) -> None:
        super().__init__(reason)
        self.pause = pause


@dataclass(frozen=True)
class Question(Generic[Reply]):
    name: str
    system: str
    prompt: str
    shape: type[Reply]
    choices: Mapping[str, Sequence[object]]
    """The allowed values of each field, for an endpoint that enforces a schema."""
    objection: Callable[[Reply], str | None]
    """What is wrong with a reply that has the right shape."""


def tokens_in(text: str) -> int:
    return math.ceil(len(text) / CHARACTERS_PER_TOKEN)


class Endpoint:
    def __init__(self, config: LlmConfig, calls: CallLog, lock: "threading.Lock | None" = None) -> None:
        """Callers hold `lock`. It is released only while waiting for the endpoint."""
        self.config, self._calls, self._lock = config, calls, lock
        self._client: openai.OpenAI | None = None
        self._format = 0
        # OpenAI's reasoning models refuse the older name, and Ollama knows no other.
        self._limit_name = "max_completion_tokens" if config.provider == "openai" else "max_tokens"
        self._failure: str | None = None

    def ask(self, question: Question[Reply]) -> Reply:
        """After one failure, every later question fails without a request."""
        try:
            return self._attempts(question)
        except ModelFailed as failure:
            self._failure = str(failure)
            raise

    def converse(self, name: str, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]]) -> Completion:
        """The next turn, in which the model may call tools."""
        offered = [{"type": "function", "function": tool} for tool in tools]
        for attempt in range(ATTEMPTS):
            try:
                return self._send(name, messages, self.config.max_reply_tokens, lambda: {"tools": offered})
            except _TryAgain as failure:
                self._back_off(failure, attempt)
        raise AssertionError("the last attempt raises")

    def _back_off(self, failure: _TryAgain, attempt: int) -> None:
        if attempt == ATTEMPTS - 1:
            raise ModelFailed(str(failure))
        self._pause(FIRST_PAUSE_SECONDS * 2**attempt if failure.pause is None else failure.pause, str(failure))

    def _attempts(self, question: Question[Reply]) -> Reply:
        correction, room, reason = "", self.config.max_reply_tokens, ""
        for attempt in range(ATTEMPTS):
            try:
                completion = self._complete(question, correction, room)
            except _TryAgain as failure:
                self._back_off(failure, attempt)
                continue
            try:
                reply = question.shape.model_validate_json(completion.json_text)
                if (objection := question.objection(reply)) is None:
                    return reply
            except ValidationError:
                objection = "it was not that JSON object"
            reason = "The model gave no usable reply."
            if completion.is_cut_off:
                reason, objection = "The model's replies were cut off: raise llm.max_reply_tokens.", "it was too long"
                room = 2 * self.config.max_reply_tokens
            correction = f"\n\nYour last reply could not be used: {objection}. Try again."
        raise ModelFailed(reason)

    def _complete(self, question: Question[Reply], correction: str, room: int) -> Completion:
        def form() -> dict[str, Any]:
            return reply_format(_FORMATS[self._format], question.name, question.shape, question.choices)

        messages = [
            {"role": "system", "content": question.system},
            {"role": "user", "content": question.prompt + correction},
        ]
        return self._send(question.name, messages, room, form)

    def _send(
        self, name: str, messages: Sequence[Message], room: int, form: Callable[[], dict[str, Any]]
    ) -> Completion:
        """`form` gives the part of the request that shapes the reply, as far as the endpoint is known to take it."""
        import openai

        try:
            client = self._client = self._client or _client_for(self.config)
        except UsageError as problem:
            raise ModelFailed(str(problem)) from None
        request: dict[str, Any] = {"model": self.config.model, "messages": list(messages), **form()}
        offered = json.dumps(request["tools"]) if "tools" in request else ""
        estimate = sum(tokens_in(message["content"]) for message in messages) + tokens_in(offered)
        seconds, room = self._limits_for_request(estimate, room)
        request[self._limit_name] = room
        # With tools, there is no plainer form to fall back on.
        tried, began = (len(_FORMATS) if offered else self._format, self._limit_name), time.monotonic()
        number, completion, outcome = self._calls.sending(name, request, estimate), None, "no answer"
        try:
            create = client.chat.completions.with_raw_response.create
            answer = self._await(in_background(lambda: create(**request, timeout=seconds).text), seconds)
            completion, outcome = read_completion(answer), "answered"
        # The endpoint's own words can quote the key, so they are kept nowhere.
        except openai.APIStatusError as error:
            outcome = f"status {error.status_code}"
            self._adapt(error.status_code, error.message, error.response.headers.get("retry-after", ""), tried)
        except (openai.APITimeoutError, TimeoutError):
            outcome = "timed out"
            raise _TryAgain(f"The model's endpoint did not answer within {seconds:.0f} s.", 0) from None
        except openai.OpenAIError:
            raise _TryAgain("The model's endpoint did not answer: check base_url under [llm].") from None
        except ValidationError:
            outcome = "no completion"
            raise _TryAgain("The endpoint's answer is not a chat completion: check base_url under [llm].") from None
        except UnicodeError:
            raise ModelFailed("The request has a character that HTTP cannot send: check [llm] and the key.") from None
        finally:
            text, counted = (completion.text, completion.usage) if completion else ("", None)
            guessed = (estimate if outcome in ("answered", "timed out") else 0, tokens_in(text))
            self._calls.answered(number, outcome, text, Usage(1, *(counted or guessed), time.monotonic() - began))
        return completion or self._send(name, messages, room, form)

    def _adapt(self, status: int, message: str, retry_after: str, tried: tuple[int, str]) -> None:
        """Returns only if the request is worth sending at once, in another form."""
        reason = f"The model's endpoint answered {status}"
        if status in _TRANSIENT_STATUSES or status >= 500:
            raise _TryAgain(f"{reason} on every attempt.", float(retry_after) if retry_after.isdecimal() else None)
        if status in (400, 422) and tried[1] == "max_tokens" and "max_completion_tokens" in message:
            self._limit_name = "max_completion_tokens"
        elif status in (400, 422) and tried[0] < len(_FORMATS) - 1:
            self._format = max(self._format, tried[0] + 1)
        elif 300 <= status < 400:
            raise ModelFailed(f"{reason}, a redirect, which is not followed: set llm.base_url to the new address.")
        elif status in (401, 403) and self.config.api_key() is None:
            raise ModelFailed(f"{reason}, and was sent no key: set llm.api_key_env or llm.api_key_file.")
        else:
            raise ModelFailed(f"{reason}: check [llm] and the key.")

    def _limits_for_request(self, prompt_tokens: int, room: int) -> tuple[float, int]:
        """The seconds and reply tokens that the next request may take."""
        config, (incident, day) = self.config, self._calls.spent()
        if self._failure:
            raise ModelFailed(self._failure)
        self._require_not_cancelled()
        seconds = {
            "max_time": config.max_time - incident.seconds,
            "max_daily_time": config.max_daily_time - day.seconds,
        }
        tokens = {
            "max_tokens": config.max_tokens - incident.tokens - prompt_tokens,
            "max_daily_tokens": config.max_daily_tokens - day.tokens - prompt_tokens,
        }
        # A reply with too little room would only be cut off.
        spent = [*(key for key, left in seconds.items() if left <= 0), *(k for k, n in tokens.items() if n < room / 4)]
        if spent:
            raise OutOfBudget(f"The model has used up its budget, llm.{spent[0]}.")
        return min(config.timeout, *seconds.values()), min(room, *tokens.values())

    def _await(self, answer: "Future[str]", seconds: float) -> str:
        """The client's own timeout restarts with each byte, and some endpoints send blanks while they wait."""
        deadline = time.monotonic() + seconds
        with self._unlocked():
            while not wait([answer], POLL_SECONDS).done:
                self._require_not_cancelled()
                if time.monotonic() > deadline:
                    raise TimeoutError
        return answer.result()

    def _require_not_cancelled(self) -> None:
        if self._calls.is_cancelled():
            raise ModelFailed("The model's answer was no longer wanted.")

    def _pause(self, seconds: float, reason: str) -> None:
        if seconds > LONGEST_PAUSE_SECONDS:
            raise ModelFailed(reason)
        with self._unlocked():
            time.sleep(seconds)

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        if self._lock:
            self._lock.release()
        try:
            yield
        finally:
            if self._lock:
                self._lock.acquire()


def _client_for(config: LlmConfig) -> "openai.OpenAI":
    import openai  # It takes most of a second.

    # A local server needs no key, but the client insists on one.
    key, host = config.api_key() or "none", config.base_url.host or ""

    def keep_only_our_headers(request: Any) -> None:
        """The client adds headers from OpenAI's variables: an organisation, a project, and any that they list."""
        for name in set(request.headers) - _OWN_HEADERS:
            del request.headers[name]
        request.headers["Authorization"] = f"Bearer {key}"

    http_client = openai.DefaultHttpxClient(
        follow_redirects=False,  # The prompt would go along, to an address that nobody configured.
        trust_env=not is_loopback(host.strip("[]")),  # A local model's prompt must not go to a proxy.
        event_hooks={"request": [] if config.provider == "openai" else [keep_only_our_headers]},
    )
    return openai.OpenAI(base_url=str(config.base_url), api_key=key, max_retries=0, http_client=http_client)
