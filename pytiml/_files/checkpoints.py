"""What a checkpoint holds of the progress of training, key by key. Only checkpoints import this.

A checksum shows that a file is as it was written, not that it makes sense, so each key has a check.
"""

from typing import Any

from pytiml._base import checks
from pytiml._base.errors import unknown
from pytiml._model.schedules import rate_or_schedule
from pytiml._runtime.progress import Policy, Progress, Run
from pytiml._runtime.vetting import MAX_COUNT

from .schema import described, to_table

_counter = checks.integer(0, MAX_COUNT)
_figure = checks.number("a number", lambda _: True)


def _span(value: object) -> None:
    checks.count(checks.several(_counter, 2)(value)[1])


def _history(value: object) -> None:
    for figures in checks.instance(list, "a list")(value):
        for figure in checks.instance(dict, "a list of tables")(figures).values():
            _figure(figure)


Schema = dict[str, tuple[str, checks.Check]]  # from a file's key to the record's field and its check

PROGRESS: Schema = {
    "stream": ("stream", checks.seed),
    "lr": ("lr", checks.optional(rate_or_schedule)),
    "step": ("step", _counter),
    "optimizer_steps": ("optimizer_steps", _counter),
    "passes": ("passes", _counter),
    "fit_span": ("fit_span", checks.optional(_span)),
}
RUN: Schema = {
    "epochs": ("epochs", _counter),
    "first_step": ("first_step", _counter),
    "samples": ("samples", checks.count),
    "batch_size": ("batch_size", checks.count),
    "shuffle": ("shuffle", checks.flag),
    "history": ("history", _history),
    "seen": ("seen", _counter),
    "loss_sum": ("loss_sum", _figure),
    "seconds": ("seconds", checks.non_negative),
}
POLICY: Schema = {  # under the run's key "policy", unless it has only defaults
    "patience": ("patience", checks.optional(checks.count)),
    "keep_best": ("keep_best", checks.flag),
    "monitor": ("monitor", checks.optional(checks.text)),
    "average": ("average", checks.optional(checks.below_one)),
    "balance": ("balance", checks.flag),
    "validation": ("validation", checks.optional(checks.share)),
}


def tables(progress: Progress, run: Run | None) -> dict[str, Any]:
    policy = {"policy": _table(run.policy, POLICY)} if run and run.policy != Policy() else {}
    return {"progress": _table(progress, PROGRESS), "run": run and _table(run, RUN) | policy}


def progress_from(table: Any) -> Progress:
    return Progress(**_fields(table | {"lr": described(table["lr"])}, PROGRESS))


def run_from(table: Any) -> Run:
    table = dict(table)
    policy = Policy(**_fields(table.pop("policy", {}), POLICY))
    run = Run(**_fields(table, RUN), policy=policy)
    checks.checked("seen", run.seen, checks.integer(0, run.samples))
    return run


def _table(record: object, schema: Schema) -> dict[str, Any]:
    return {key: to_table(getattr(record, field)) for key, (field, _) in schema.items()}


def _fields(table: Any, schema: Schema) -> dict[str, Any]:
    for key, value in table.items():
        if key not in schema:
            raise ValueError(unknown("key", key, schema))
        checks.checked(key, value, schema[key][1])
    return {schema[key][0]: value for key, value in table.items()}
