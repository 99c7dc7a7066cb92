"""The exporters wrap a failure in pages of advice."""

from gpuconv.errors import Error

_LONGEST = 300


def cause_of(error: BaseException) -> str:
    """The first paragraph of the innermost error."""
    while not isinstance(error, Error) and error.__cause__:
        error = error.__cause__
    if isinstance(error, Error):
        return str(error)
    text = " ".join(str(error).strip().split("\n\n")[0].split())
    return f"{type(error).__name__}: {text[:_LONGEST]}{'...' * (len(text) > _LONGEST)}"
