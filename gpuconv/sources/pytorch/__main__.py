"""The worker: CAUSE TASK PATH... A failure leaves its cause, in one line, in the file CAUSE."""

import sys
from pathlib import Path


def work(task: str, *paths: Path) -> None:
    if task in ("transformers", "embed"):
        from gpuconv.sources.pytorch.checkpoints import export_checkpoint

        export_checkpoint(*paths, headless=task == "embed")
    else:
        from gpuconv.sources.pytorch import programs

        programs.export_file(*paths) if task == "program" else programs.run_file(*paths)


if __name__ == "__main__":
    try:
        work(sys.argv[2], *map(Path, sys.argv[3:]))
    except Exception as error:
        from gpuconv.sources.pytorch.causes import cause_of

        Path(sys.argv[1]).write_text(cause_of(error), "utf-8")
        raise
