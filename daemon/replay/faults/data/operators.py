"""Every operator on every environment."""

from daemon.replay.pipelines.plays import pipeline_faults

FAULTS = tuple(pipeline_faults())
