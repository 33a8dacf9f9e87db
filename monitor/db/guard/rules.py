"""Follows a query's names through the catalog. It passes only if all that they lead to is known to be harmless."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from monitor.db.guard.known import is_known
from monitor.db.guard.references import Name, body_references, query_references
from monitor.db.reader import Query, Reader
from monitor.errors import NotAllowed

_Use = Literal["run", "planned", "per_row"]

# The system's views show only roles' and subscriptions' names from these.
_MASKED_BY_SYSTEM_VIEWS = ("pg_authid", "pg_shadow", "pg_subscription")
_STATISTICS = ("pg_statistic", "pg_statistic_ext_data")
_NAME_BYTES = 63


class Purpose(Enum):
    PLAN = auto()
    """Planning works out immutable and stable functions, and so runs code too."""
    RUN = auto()
    INSPECT = auto()
    """As RUN, and its result is masked, so it may also read the planner's statistics through pg_stats."""
    SAMPLE = auto()
    """As RUN, and it must give the same answer each time."""
    CHECK = auto()
    """As RUN, but the user asked for it, so a role that can only read may run the database's own functions."""


@dataclass(frozen=True)
class _Reached:
    sort: Literal["function", "relation"]
    oid: int
    name: str
    use: _Use
    is_built_in: bool
    kind: str
    is_from_system_view: bool
    is_closed: bool | None
    """A catalog that is not for everybody, since it holds passwords or values of rows."""
    volatility: str | None
    language: str | None
    is_in_trusted_language: bool | None
    takes_raw_text: bool | None
    """As a type's input function does, which can be told to run any domain's checks."""
    is_operator_or_cast: bool
    changes_session: bool | None
    """It runs as its owner, or under settings of its own."""
    extension: str | None
    body: str | None


@dataclass(frozen=True)
class _Session:
    is_privileged: bool


_REACH_QUERY = Query("guard_reach", _Reached)
_SESSION_QUERY = Query("guard_session", _Session)


class Guard:
    """It remembers the names that have passed, so it is for one search_path and a short while."""

    def __init__(self, purpose: Purpose) -> None:
        self._purpose = purpose
        self._passed: set[Name] = set()

    def require(self, reader: Reader, query: str) -> None:
        """Raises NotAllowed with the reason. The reader must be on the search_path that the query will have."""
        if not (names := query_references(query).names - self._passed):
            return
        ((path,),) = reader.run("SELECT pg_catalog.current_schemas(true)::pg_catalog.text[]")
        with reader.attempt(undo=True):
            reader.set("search_path", "pg_catalog, pg_temp")
            # Else it takes the few objects for many, and reads the whole catalog.
            reader.run("SELECT set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true)")
            reader.set("jit", "off")  # The caller may have taken on an application's settings.
            is_privileged = reader.rows(_SESSION_QUERY, fixing_role=reader.fixing_role)[0].is_privileged
            _Inspection(reader, self._purpose, is_privileged).of_query(names, path)
        # What a call may do in a plan depends on the relations beside it. And a view can be replaced meanwhile.
        if self._purpose is not Purpose.PLAN and not is_privileged:
            self._passed |= names


class _Inspection:
    def __init__(self, reader: Reader, purpose: Purpose, is_privileged: bool) -> None:
        self._reader, self._purpose, self._is_privileged = reader, purpose, is_privileged
        self._trusts_application = purpose is Purpose.CHECK and not is_privileged
        self._followed: set[tuple[int, bool]] = set()

    def of_query(self, names: frozenset[Name], path: list[str]) -> None:
        use: _Use = "planned" if self._purpose is Purpose.PLAN else "run"
        reached = self._reach(names, path, use, trusts_columns=use == "planned")
        # A view's column can be a constant.
        if any(one.kind == "v" for one in reached) and any(name.takes_column for name in names) and use == "planned":
            reached = self._reach(names, path, use)
        self._judge(reached)

    def _reach(
        self, names: Iterable[Name], path: list[str] | None, use: _Use, *, trusts_columns: bool = False
    ) -> list[_Reached]:
        """With no `path`, a bare name stands for those of every schema."""
        spelled = [spelling for name in names for spelling in self._spellings(name)]
        return self._reader.rows(
            _REACH_QUERY,
            sorts=[one.sort for one in spelled],
            schemas=[one.schema for one in spelled],
            names=[one.name for one in spelled],
            uses=["per_row" if trusts_columns and one.takes_column else use for one in spelled],
            path=path,
        )

    def _spellings(self, name: Name) -> set[Name]:
        """In another encoding than the parser's, the server folds and cuts a name that is not ASCII in its own way."""
        parts = (name.schema or "", name.name)
        if self._reader.encoding == "UTF8" or all(part.isascii() for part in parts):
            return {name}
        if any(len(part.encode()) > _NAME_BYTES - 4 for part in parts):
            raise NotAllowed(f"the name {name.name} is too long to be looked up in this database's encoding")
        schemas = (name.schema, name.schema and name.schema.lower())
        return {
            name._replace(schema=schema, name=bare) for schema in schemas for bare in (name.name, name.name.lower())
        }

    def _judge(self, reached: list[_Reached]) -> None:
        for one in reached:
            if one.sort == "relation":
                self._judge_relation(one)
            elif not self._is_known(one):
                self._judge_function(one)
            elif one.extension:
                self._follow_extension(one)

    def _judge_relation(self, relation: _Reached) -> None:
        is_inspected = self._purpose is Purpose.INSPECT and relation.name in _STATISTICS
        is_masked = relation.is_from_system_view and (relation.name in _MASKED_BY_SYSTEM_VIEWS or is_inspected)
        if relation.use == "run" and (relation.kind == "t" or relation.is_closed) and not is_masked:
            raise NotAllowed(f"it reads {relation.name}")
        if relation.kind == "f" and not self._trusts_application:
            raise NotAllowed(f"it reads the foreign table {relation.name}, and so reaches outside the database")

    def _is_known(self, function: _Reached) -> bool:
        if function.volatility == "v" and self._purpose is Purpose.SAMPLE:
            return False
        if function.name == "pg_input_is_valid" and function.is_built_in:  # It may run a domain's checks.
            return self._trusts_application
        # What an aggregate calls is judged by itself.
        return function.kind == "a" or is_known(
            function.name,
            is_built_in=function.is_built_in,
            extension=function.extension,
            only_computes=function.volatility == "i" or function.is_operator_or_cast,
            takes_raw_text=bool(function.takes_raw_text),
        )

    def _judge_function(self, function: _Reached) -> None:
        is_left_alone = function.use == "per_row" or (function.use == "planned" and function.volatility == "v")
        if is_left_alone:
            # The planner does not call it, but may put the body of a SQL function in its place.
            self._follow_body(function, is_run=False)
        elif function.is_built_in or not function.is_in_trusted_language:
            raise NotAllowed(f"it calls {function.name}(), which may change or reveal more than table data")
        elif function.changes_session and function.body is None:
            raise NotAllowed(f"it calls {function.name}(), which runs with rights or settings of its own")
        elif self._is_privileged or (function.body is None and not self._trusts_application):
            raise NotAllowed(self._not_trusted(function))
        else:
            self._follow_body(function, is_run=True)

    def _not_trusted(self, function: _Reached) -> str:
        if self._purpose is Purpose.PLAN:
            return f"planning it could run the application's function {function.name}()"
        if self._is_privileged:
            return f"it calls {function.name}(), and an application's code is never run with such rights"
        return f"it calls {function.name}(), and only a check may run an application's code"

    def _follow_body(self, function: _Reached, *, is_run: bool) -> None:
        if function.body is None or (function.oid, is_run) in self._followed:
            return
        self._followed.add((function.oid, is_run))
        body = body_references(function.body)
        # Outside a check it may only compute: it must not read, with our rights, what its author cannot.
        may_read = self._trusts_application and not function.changes_session
        if is_run and not (body.only_reads and (may_read or not body.of_sort("relation"))):
            raise NotAllowed(
                self._not_trusted(function) if body.only_reads else f"it calls {function.name}(), which writes"
            )
        names = [name for name in body.names if is_run or name.sort != "relation"]
        # What a SECURITY DEFINER function calls has its owner's rights.
        inside = _Inspection(self._reader, self._purpose, True) if is_run and function.changes_session else self
        inside._judge(self._reach(names, None, "run" if is_run else "planned"))

    def _follow_extension(self, function: _Reached) -> None:
        """Its own code is trusted, but an application can overload the names in a body of SQL."""
        if function.body is not None and (function.oid, True) not in self._followed:
            self._followed.add((function.oid, True))
            for one in self._reach(body_references(function.body).names, None, "run"):
                if one.sort == "function" and one.extension:
                    self._follow_extension(one)
                elif one.sort == "function" and not one.is_built_in:
                    self._judge([one])
