"""The recordings on disk: for each fault, one file of JSON in xz, with the observations and, apart, the truth."""

import json
import lzma
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from daemon.replay.fault import MODES, UNKNOWN, all_faults
from daemon.replay.pipelines.built_in import BUILT_IN
from daemon.replay.pipelines.faults import DRAWN
from tests.recordings import observations

FOLDER = Path(__file__).with_name("faults")
ROOT_CAUSE = "the root cause"
_PID_OR_QUERY_ID = re.compile(r"(?<=:)-?\d+$")


@cache
def faults_to_record():
    """Each fault that is written by hand, and each operator of the pipelines. One mode of each is enough."""

    def is_wanted(name, fault):
        project = name.partition("/")[0]
        modes = [mode for mode in MODES if f"{name.rpartition('/')[0]}/{mode}" in all_faults()]
        return not fault.mode or (project not in BUILT_IN and fault.mode == ("cold" if project == DRAWN else modes[0]))

    return [name for name, fault in all_faults().items() if is_wanted(name, fault)]


def path_of(name):
    return FOLDER / f"{name}.json.xz"


def recorded_names():
    return sorted(str(path.relative_to(FOLDER)).removesuffix(".json.xz") for path in FOLDER.rglob("*.json.xz"))


@dataclass(frozen=True)
class Recording:
    name: str
    seed: int
    objects: list[str]
    """The root cause, and any other object that is as right."""
    path: list[str]
    """The artifacts between the symptom and the root cause."""
    observed: dict

    @classmethod
    def read(cls, name):
        return cls(**json.loads(lzma.decompress(path_of(name).read_bytes())))

    def write(self):
        (path := path_of(self.name)).parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(vars(self), separators=(",", ":"))
        (partial := path.with_suffix(".part")).write_bytes(lzma.compress(text.encode()))
        partial.replace(path)

    @property
    def fault(self):
        return all_faults()[self.name]

    @property
    def right_answer(self):
        return [] if self.fault.is_harmless else [(self.fault.kind, ROOT_CAUSE)]

    def diagnose(self, agent, folder):
        return observations.diagnose(self.observed, agent, folder)

    def answer_in(self, incident):
        """Every cause's kind and object, written so that two plays of the fault can be compared."""

        def written(cause):
            is_right_kind = cause.kind in self.fault.kinds or self.fault.kind == UNKNOWN
            named = ROOT_CAUSE if cause.object in self.objects else _PID_OR_QUERY_ID.sub("N", cause.object)
            return self.fault.kind if is_right_kind else cause.kind, named

        return [written(cause) for cause in incident.causes]
