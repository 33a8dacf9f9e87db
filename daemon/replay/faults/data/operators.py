"""Every operator on every environment."""

from daemon.replay.pipelines.faults import pipeline_faults

FAULTS = tuple(pipeline_faults())
