"""Cutting a history down to the steps that a violation needs."""

from tests.explorer.histories import replay


def signature(violation):
    return violation.kind, violation.command


def shrink(product, history, violation):
    """The shortest history found that ends in a violation of the same kind, by the same command."""

    def end_of(played):
        return next((at for at, each in played.violations if signature(each) == signature(violation)), None)

    steps, tried = history.steps[: end_of(history)], set()

    def attempt(fewer):
        nonlocal steps
        if len(fewer) == len(steps) or repr(fewer) in tried:
            return False
        tried.add(repr(fewer))
        played = replay(product, history.setup, fewer)
        if end := end_of(played):
            steps = played.steps[:end]
        return bool(end)

    # Whole projects first: most of a history has nothing to do with its end.
    for name in history.setup["projects"]:
        attempt([step for step in steps[:-1] if step["project"] != name] + steps[-1:])
    size = len(steps) // 2
    while size:
        end = len(steps) - 1
        while end > 0:
            start = max(0, end - size)
            attempt(steps[:start] + steps[end:])
            end = min(start, len(steps) - 1)
        size = size // 2 if size != 3 else 2
    return replay(product, history.setup, steps, history.seed)
