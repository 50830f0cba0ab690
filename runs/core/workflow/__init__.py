"""Workflow files: from text to a checked `spec.Workflow`."""

from runs.core.workflow.context import Context
from runs.core.workflow.parser import parse
from runs.core.workflow.resources import resources_from, unit_resources
from runs.core.workflow.schema import json_schema
from runs.core.yaml_tree import decode, dump, includes

__all__ = [
    "Context",
    "decode",
    "dump",
    "includes",
    "json_schema",
    "parse",
    "resources_from",
    "unit_resources",
]
