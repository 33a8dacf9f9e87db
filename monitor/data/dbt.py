"""A dbt project, as its manifest.json, run_results.json and sources.json tell it."""

import hashlib
import os
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeVar, get_args

from pydantic import BaseModel, Field, ValidationError

from monitor.artifacts import Artifact, ArtifactType
from monitor.data.checks import MAX_FAILING_ROWS, Check, Thresholds, only_running
from monitor.decoding import decoded
from monitor.errors import BlindSpot, StoreError, UsageError

MAX_FILE_BYTES = 60 * 2**20
OLD_DAYS = 7
FileName = Literal["manifest.json", "run_results.json", "sources.json"]
Shape = TypeVar("Shape", bound=BaseModel)

_REBUILD = "run dbt build or dbt compile, and give pgmedic the new manifest.json."
_FAILED = ("error", "fail", "runtime error", "partial success")
_ONLY_COMPILING = ("compile", "generate", "show")
"""These commands build and test nothing, and still write a success for each node."""


class _Config(BaseModel, coerce_numbers_to_str=True):
    materialized: str | None = None
    severity: str = "error"
    fail_calc: str = "count(*)"
    warn_if: str = "!= 0"
    error_if: str = "!= 0"
    limit: int | None = None


class _Checksum(BaseModel):
    checksum: str = ""


class _DependsOn(BaseModel):
    nodes: list[str] = []


class Node(BaseModel):
    """A model, test, seed, snapshot or source."""

    unique_id: str
    resource_type: str
    name: str
    package_name: str = ""
    database: str | None = None
    schema_name: str | None = Field(None, alias="schema")
    alias: str | None = None
    identifier: str | None = None
    source_name: str | None = None
    original_file_path: str = ""
    raw_code: str = ""
    compiled_code: str | None = None
    checksum: _Checksum = _Checksum()
    config: _Config = _Config()
    depends_on: _DependsOn = _DependsOn()

    @property
    def place(self) -> tuple[str | None, str | None, str]:
        """Database, schema and relation, without quotes."""
        return self.database, self.schema_name, self.identifier or self.alias or self.name


class _Metadata(BaseModel):
    dbt_schema_version: str
    generated_at: datetime
    project_name: str | None = None
    invocation_id: str | None = None


class _Unread(BaseModel):
    """Of these, only the id is needed."""


class _Manifest(BaseModel):
    metadata: _Metadata
    nodes: dict[str, Node]
    sources: dict[str, Node] = {}
    unit_tests: dict[str, _Unread] = {}
    saved_queries: dict[str, _Unread] = {}
    semantic_models: dict[str, _Unread] = {}
    metrics: dict[str, _Unread] = {}
    exposures: dict[str, _Unread] = {}
    functions: dict[str, _Unread] = {}
    macros: dict[str, _Unread] = {}

    def ids(self) -> set[str]:
        """Of all that dbt can report a result for."""
        return {key for name, section in self if name != "metadata" for key in section}


class _Result(BaseModel):
    unique_id: str
    status: str
    compiled_code: str | None = None


class _Arguments(BaseModel):
    which: str | None = None


class _RunResults(BaseModel):
    """Source freshness has this shape too."""

    metadata: _Metadata
    results: list[_Result]
    args: _Arguments = _Arguments()


@dataclass(frozen=True)
class Failure:
    """A node that failed when dbt last ran it. dbt's own message is not kept, since it can quote rows."""

    unique_id: str
    status: str
    at: datetime

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType.CHECK, self.unique_id)

    @property
    def sentence(self) -> str:
        sort, _, name = self.unique_id.partition(".")
        what = {"source": "freshness check of source", "operation": "hook"}.get(sort, sort.replace("_", " "))
        return (
            f"In dbt's run of {self.at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC, the {what} {name} ended with the status "
            f"{self.status}. dbt's log has its message."
        )


@dataclass(frozen=True)
class Project:
    nodes: dict[str, Node] = field(default_factory=dict)
    statuses: dict[str, str] = field(default_factory=dict)
    """Of the last run, by node."""
    gaps: tuple[BlindSpot, ...] = ()
    generated_at: datetime | None = None
    name: str | None = None
    failures: dict[str, Failure] = field(default_factory=dict)
    """By node, and without the tests that found rows: those are run again here, as checks."""

    def at(self, database: str, schema: str, name: str) -> Node | None:
        """The model or source behind a relation."""
        stored = (n for n in self.nodes.values() if n.resource_type != "test" and n.config.materialized != "ephemeral")
        return next((node for node in stored if node.place == (database, schema, name)), None)

    def checks(self, home_database: str, timeout: float) -> list[Check]:
        """Each test, and for each model that failed in the last run, whether its query can run by now."""
        tests = [node for node in self.nodes.values() if node.resource_type == "test"]
        names = [test.name for test in tests]
        failed = [self.nodes[key] for key, status in self.statuses.items() if status == "error" and key in self.nodes]
        builds = [
            Check(f"{model.name} builds", model.database or home_database, only_running(model.compiled_code), timeout)
            for model in failed
            if model.resource_type == "model" and model.compiled_code
        ]
        return builds + [
            Check(
                test.name if names.count(test.name) == 1 else test.unique_id,
                test.database or home_database,
                test.compiled_code,
                timeout,
                thresholds=_thresholds(test.config),
            )
            for test in tests
            if test.compiled_code
        ]


def _thresholds(config: _Config) -> Thresholds:
    is_plain = (config.fail_calc, config.warn_if, config.error_if) == ("count(*)", "!= 0", "!= 0")
    error_if = config.error_if if config.severity.lower() == "error" else None
    return Thresholds(
        config.fail_calc, config.warn_if, error_if, config.limit or (MAX_FAILING_ROWS if is_plain else None)
    )


def _parsed(shape: type[Shape], name: str, body: bytes) -> Shape:
    if len(body) > MAX_FILE_BYTES:
        raise UsageError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB")
    try:
        return shape.model_validate_json(decoded(body, name))
    except UsageError as problem:
        raise UsageError(str(problem).rpartition(": ")[0]) from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its text"
        raise UsageError(f"{name} is not as dbt 1.5 or later writes it ({place}: {first['msg']})") from None


class DbtFiles:
    """Of each file, the newer of the project's own and the uploaded one. It is read again when it changes."""

    def __init__(self, folder: Path | None = None, uploads: Path | None = None) -> None:
        self._folder, self._uploads = folder, uploads
        self._turn = threading.Lock()
        self._read_from: object = None
        self._project = Project()
        self._failure: BlindSpot | None = None

    def upload(self, name: FileName, body: bytes) -> None:
        """One that cannot be read leaves the last one in place."""
        assert self._uploads is not None
        try:
            _parsed(_Manifest if name == "manifest.json" else _RunResults, name, body)
        except UsageError as problem:
            raise UsageError(f"{problem}: send the file from the project's target folder as it is.") from None
        draft = self._uploads / f"{name}.{threading.get_native_id()}.draft"
        try:
            self._uploads.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.touch(mode=0o600)
            draft.write_bytes(body)
            draft.replace(self._uploads / name)
        except OSError as error:
            raise StoreError(f"Cannot store {name} ({error.strerror}): free some space in the state folder.") from None

    def project(self) -> Project:
        with self._turn:
            try:
                files = [self._newest(name) for name in get_args(FileName)]
                if (state := [(path, path.stat().st_mtime_ns) for path in files if path]) != self._read_from:
                    self._read_from = state
                    self._project, self._failure = self._read(*files), None
            # dbt may be writing it at this moment, so the last good one stays in use.
            except (OSError, UsageError) as problem:
                reason = f"{problem.filename}: {problem.strerror}" if isinstance(problem, OSError) else problem
                self._failure = BlindSpot(f"The dbt project was not read ({reason})", _REBUILD)
            return self._project

    def gaps(self) -> list[BlindSpot]:
        project = self.project()
        gaps = [*project.gaps, *filter(None, [self._failure])]
        if project.generated_at and (days := (datetime.now().astimezone() - project.generated_at).days) >= OLD_DAYS:
            gaps.append(BlindSpot(f"The dbt manifest is {days} days old, and may be stale", _REBUILD))
        if edited := self._edited(project):
            gaps.append(BlindSpot(f"The dbt manifest is stale: {edited} was edited after it", _REBUILD))
        return gaps

    def _newest(self, name: FileName) -> Path | None:
        found = [folder / name for folder in (self._folder, self._uploads) if folder and os.path.lexists(folder / name)]
        return max(found, key=lambda path: path.stat().st_mtime_ns, default=None)

    def _read(self, manifest_file: Path | None, *result_files: Path | None) -> Project:
        run, freshness = (_parsed(_RunResults, file.name, _head(file)) if file else None for file in result_files)
        if manifest_file is None:
            if self._folder:
                raise UsageError(f"{self._folder} has no manifest.json that this user may read")
            lacking = (BlindSpot("dbt's results came without a manifest", _REBUILD),) if run or freshness else ()
            return Project(gaps=lacking, failures=self._failures(None, run, freshness))
        manifest = _parsed(_Manifest, manifest_file.name, _head(manifest_file))
        nodes, gaps = manifest.nodes | manifest.sources, []
        if run and run.metadata.generated_at > manifest.metadata.generated_at:
            gaps += _lacking_nodes(manifest, run)
            for result in run.results:
                if result.compiled_code and (node := nodes.get(result.unique_id)):
                    node.compiled_code = result.compiled_code
        self._keep_compiled_tests(nodes)
        compilable = (node for node in nodes.values() if node.resource_type in ("model", "test"))
        if raw := [n.name for n in compilable if not n.compiled_code and n.config.materialized != "ephemeral"]:
            more = f" and {len(raw) - 1} more" if len(raw) > 1 else ""
            gaps.append(BlindSpot(f"The dbt manifest has no compiled SQL for {raw[0]}{more}", _REBUILD))
        own = {key: n for key, n in nodes.items() if n.resource_type in ("model", "test", "source", "seed", "snapshot")}
        return Project(
            own,
            {result.unique_id: result.status for result in run.results} if run else {},
            tuple(gaps),
            manifest.metadata.generated_at.astimezone(),
            manifest.metadata.project_name,
            self._failures(manifest, run, freshness),
        )

    def _failures(self, manifest: _Manifest | None, *runs: _RunResults | None) -> dict[str, Failure]:
        """A failure is kept until its node runs again or leaves the project. A run of other nodes does not clear it."""
        # A macro is run by hand, and perhaps never again.
        standing = {key: one for key, one in self._project.failures.items() if not key.startswith("macro.")}
        for run in (one for one in runs if one and one.args.which not in _ONLY_COMPILING):
            for result in run.results:
                if result.status in _FAILED:
                    standing[result.unique_id] = Failure(result.unique_id, result.status, run.metadata.generated_at)
                elif result.status != "skipped":
                    standing.pop(result.unique_id, None)
        if manifest is None:
            return standing
        ids, rerun = manifest.ids(), {key for key, node in manifest.nodes.items() if node.compiled_code}
        return {
            key: failure
            for key, failure in standing.items()
            if (key in ids or failure.at > manifest.metadata.generated_at)
            and not (failure.status == "fail" and key in rerun)
        }

    def _keep_compiled_tests(self, nodes: dict[str, Node]) -> None:
        """`dbt run` compiles no tests, which must not end the checks that its last `dbt build` gave."""
        for key, node in nodes.items():
            known = self._project.nodes.get(key)
            if (
                known
                and node.resource_type == "test"
                and (known.raw_code, known.config) == (node.raw_code, node.config)
            ):
                node.compiled_code = node.compiled_code or known.compiled_code

    def _edited(self, project: Project) -> str | None:
        """Only where the project's own files are at hand. A path from the manifest is compared, never opened."""
        if self._folder is None or project.generated_at is None:
            return None
        root = self._folder.parent
        # An installed package's paths start from its own folder.
        own = (node for node in project.nodes.values() if project.name in (None, node.package_name))
        models = {node.original_file_path: node for node in own if node.resource_type == "model"}
        tops = {Path(path).parts[0] for path in models if path}
        try:
            for path in (path for top in root.iterdir() if top.name in tops for path in top.rglob("*.sql")):
                node = models.get(name := path.relative_to(root).as_posix())
                is_later = path.stat().st_mtime > project.generated_at.timestamp()
                if node and is_later and node.checksum.checksum not in _checksums_of(path.read_bytes()):
                    return name
        except OSError:
            pass
        return None


def _checksums_of(content: bytes) -> list[str]:
    """dbt hashes the stripped text. From 1.12, it first makes each run of white space one space."""
    try:
        text = content.decode()
    except UnicodeDecodeError:  # dbt cannot have read this.
        return []
    return [hashlib.sha256(form.encode()).hexdigest() for form in (text.strip(), " ".join(text.split()))]


def _lacking_nodes(manifest: _Manifest, run: _RunResults) -> list[BlindSpot]:
    """A run cannot be newer than its own manifest, and a query given with --inline is in none."""
    is_its_own = (
        run.metadata.invocation_id is not None and run.metadata.invocation_id == manifest.metadata.invocation_id
    )
    unknown = {one.unique_id for one in run.results if not one.unique_id.startswith("sql_operation.")} - manifest.ids()
    if is_its_own or not unknown:
        return []
    return [BlindSpot(f"The dbt manifest is stale: it lacks {min(unknown)}, which dbt ran", _REBUILD)]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_FILE_BYTES + 1)
