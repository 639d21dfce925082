"""What an operator sees of a coordinator: its log, its metrics and its checks."""

import json

import requests
from prometheus_client.parser import text_string_to_metric_families


def metric(coordinator, name, **labels):
    """The sum of the samples with these labels, or None if there are none."""
    headers = {"Authorization": f"Bearer {coordinator.admin_token}"}
    reply = requests.get(f"{coordinator.url}/metrics", headers=headers, timeout=60)
    assert reply.ok, reply.text
    samples = (each for family in text_string_to_metric_families(reply.text) for each in family.samples)
    values = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
    return sum(values) if values else None


def timeouts_in(log):
    """What each wait that ran into its bound was for."""
    lines = (line for line in log.splitlines(keepends=True) if '"timeout":' in line and line.endswith("}\n"))
    return [json.loads(line)["timeout"] for line in lines]


def checks(coordinator):
    return {each["name"]: each for each in coordinator.admin("GET", "/v1/check")}
