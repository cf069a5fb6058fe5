"""Builds the product's metrics from plain numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

PREFIX = "volume_limits_"
Samples = Mapping[tuple[str, ...], float | None]  # By the values of the labels. None is left out.


def gauge(name: str, help_text: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(PREFIX + name, help_text, labels=labels), samples)


def counter(name: str, help_text: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(PREFIX + name, help_text, labels=labels), samples)


def by_label(amounts: Mapping[Any, float]) -> Samples:
    """The samples of a metric with one label."""
    return {(str(label),): amount for label, amount in amounts.items()}


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for label_values, amount in samples.items():
        if amount is not None:
            family.add_metric(label_values, amount)
    return family
