"""The one error that lists every operator that a model needs and gpuconv lacks."""

from collections.abc import Iterable

from gpuconv.errors import UnsupportedError

_NAMES_SHOWN = 5


def refuse_unsupported(nodes: Iterable[tuple[str, str]]) -> None:
    """Raise if there are any (operator, node name) pairs."""
    groups: dict[str, list[str]] = {}
    for operator, name in nodes:
        groups.setdefault(operator, []).append(name)
    if not groups:
        return
    lines = [f"the model uses {len(groups)} unsupported operator{'s' if len(groups) > 1 else ''}:"]
    for operator, names in sorted(groups.items()):
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        count = f"{len(names)} node{'s' if len(names) > 1 else ''}"
        lines.append(f"  {operator} ({count}): {', '.join(names[:_NAMES_SHOWN])}{more}")
    lines.append("Cut the model before them with --output TENSOR, export it without them, or add them with --plugin.")
    raise UnsupportedError("\n".join(lines))
