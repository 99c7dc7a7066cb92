"""Takes jobs through their stages: all conversions and checks side by side, then the timings one at a time."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpuconv.batch.cache import Cache
from gpuconv.batch.config import DEFAULT_TIMEOUT, DESTINATIONS, Job
from gpuconv.batch.folder import Folder
from gpuconv.batch.gates import GATES, is_failure, judge, on_measures
from gpuconv.batch.keys import Keys
from gpuconv.batch.processes import Processes, StageError
from gpuconv.bundle import load
from gpuconv.bundle.disk import write_file
from gpuconv.bundle.pages import most_downloaded, most_held
from gpuconv.errors import Error

Record = dict[str, Any]
Announce = Callable[[str, str], None]  # a job's name, and the stage that it enters or the status that it ends with

_TIMINGS = 3  # at most, while a gate on time is not met
_GATED_SECONDS = 6  # long enough, on a shared machine, to hold some undisturbed runs
PROFILE_FILES = {"json": "profile.json", "html": "profile.html", "trace": "trace.json"}


class Runner:
    def __init__(
        self, keys: Keys, folder: Path, cache: Cache | None, baseline: Mapping[str, Any], announce: Announce
    ) -> None:
        self.keys, self.cache, self.baseline, self.announce = keys, cache, baseline, announce
        self.folder, self.processes = Folder(folder.absolute()), Processes()

    def run(self, jobs: Sequence[Job], workers: int) -> list[Record]:
        runs = [_Run(self, job) for job in jobs]
        with ThreadPoolExecutor(workers) as pool:
            try:
                list(pool.map(_Run.prepare, runs))
                for run in runs:
                    run.finish()
            finally:
                self.processes.stop()
        return [run.record for run in runs]


class _Run:
    def __init__(self, runner: Runner, job: Job) -> None:
        self.runner, self.job = runner, job
        self.folder = runner.folder.path / "jobs" / job.folder
        self.timeout = job.settings.get("timeout", DEFAULT_TIMEOUT)
        self.record: Record = {
            "name": job.name,
            "model": str(job.model),
            "folder": f"jobs/{job.folder}",
            "settings": job.settings,
            "status": "passed",
            "error": None,
            "cached": False,
            "seconds": 0.0,
            "download_bytes": None,
            "memory_bytes": None,
            "gates": [],
            "verify": None,
            "profile": None,
        }

    def prepare(self) -> None:
        self._stage("convert", self._convert)
        self._stage("verify", self._verify)
        self.runner.announce(self.job.name, "waiting")

    def finish(self) -> None:
        self._stage("profile", self._profile)
        record = self.record
        record["gates"] = self._judge(record)
        record["status"] = (
            "error" if record["error"] else "failed" if any(map(is_failure, record["gates"])) else "passed"
        )
        self.runner.announce(self.job.name, record["status"])

    def _judge(self, record: Record) -> list[Record]:
        return judge(record, self.job.gates, self.runner.baseline.get(self.job.name))

    def _stage(self, stage: str, work: Callable[[], None]) -> None:
        if self.record["error"] or not self.job.runs(stage):
            return
        self.runner.announce(self.job.name, stage)
        try:
            work()
        except TimeoutError:
            message = f"it timed out after {self.timeout:g} s; if it needs longer, raise `timeout`"
            self.record["error"] = {"stage": stage, "message": message}
        except (StageError, Error, OSError) as error:
            self.record["error"] = {"stage": stage, "message": str(error)}

    def _command(self, stage: str, arguments: Sequence[str], result: Path) -> None:
        """The time limit covers the job's own commands, and not its waiting for a turn."""
        start, left = time.monotonic(), self.timeout - self.record["seconds"]
        try:
            self.runner.processes.run([stage, *arguments], self.folder / f"{stage}.log", left, result)
        finally:
            self.record["seconds"] += time.monotonic() - start

    def _options(self, command: str, skip: Sequence[str] = ()) -> list[str]:
        keys = (key for key in self.runner.keys.values() if command in key.commands and key.name in self.job.settings)
        return [
            word
            for key in keys
            if key.name not in (*skip, *DESTINATIONS)
            for word in key.arguments(self.job.settings[key.name])
        ]

    def _convert(self) -> None:
        job, cache, own = self.job, self.runner.cache, self.folder / "bundle"
        self.runner.folder.clear_job(self.record["folder"])
        options = self._options("convert")
        dump = [f"--dump={job.settings['dump']}"] if "dump" in job.settings else []
        # A plugin may read any file, so no hash could tell when its result changes.
        is_repeatable = not dump and not job.settings.get("plugins") and job.settings.get("limits") != "adapter"
        place = cache.place(job.model, options) if cache and is_repeatable else None
        self.record["cached"] = bool(place and Cache.holds(place))
        if not self.record["cached"]:
            self._command("convert", [str(job.model), *options, *dump, f"--out={place or own}"], place or own)
        bundle = load(place or own)
        if place:
            bundle.save(own)
        self.record["download_bytes"] = most_downloaded(bundle, bundle.plan().target)
        self.record["memory_bytes"] = most_held(bundle, bundle.plan().target)
        if "out" in job.settings:
            bundle.save(job.settings["out"])

    def _verify(self) -> None:
        result = self.folder / "verify.json"
        limit = [f"--tolerance={self.job.gates['max_error']}"] if "max_error" in self.job.gates else []
        limit += [f"--gate={name}={value}" for name, value in on_measures(self.job.gates).items()]
        places = [f"--bundle={self.folder / 'bundle'}", f"--repro={self.folder / 'repro'}", f"--json={result}"]
        self._command("verify", [str(self.job.model), *self._options("verify"), *limit, *places], result)
        self.record["verify"] = json.loads(result.read_bytes())

    def _profile(self) -> None:
        """A busy machine makes one timing slow, and a slow model makes all of them slow. The best one counts."""
        best = self._time()
        for _ in range(_TIMINGS - 1):
            if not self._badness(best)[0]:
                break
            try:
                best = min(best, self._time(), key=self._badness)
            except TimeoutError:
                break
        self.record["profile"] = json.loads(best["json"])
        for key, name in PROFILE_FILES.items():
            write_file(self.folder / name, best[key])
            if key in self.job.settings:
                write_file(Path(self.job.settings[key]), best[key])

    def _time(self) -> dict[str, bytes]:
        converted = [key.name for key in self.runner.keys.values() if "convert" in key.commands]
        options = self._options("profile", [name for name in converted if name not in ("adapter", "targets")])
        if "max_regression" in self.job.gates and "seconds" not in self.job.settings:
            options.append(f"--seconds={_GATED_SECONDS}")
        files = {key: self.folder / name for key, name in PROFILE_FILES.items()}
        files["trace"].unlink(missing_ok=True)  # it is written last, so it shows that the command finished
        places = [f"--{key}={path}" for key, path in files.items()]
        self._command("profile", [str(self.folder / "bundle"), *options, *places], files["trace"])
        return {key: path.read_bytes() for key, path in files.items()}

    def _badness(self, files: Mapping[str, bytes]) -> tuple[int, float]:
        profile = json.loads(files["json"])
        verdicts = [v for v in self._judge({**self.record, "profile": profile}) if GATES[v["gate"]].stage == "profile"]
        # One noisy timing must not excuse a clear slowdown, so being unsure ranks below failing.
        unmet = sum({"failed": 1, "unsure": 2}.get(verdict["status"], 0) for verdict in verdicts)
        return unmet, profile["latency_ms"]["median"]
