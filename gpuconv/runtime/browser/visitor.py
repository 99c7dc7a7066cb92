"""The browser at the other end of a link, as an adapter for each target that it offers."""

from collections.abc import Collection
from typing import Any

from gpuconv.errors import DeviceError
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.browser.link import Link
from gpuconv.runtime.browser.replies import as_mapping, as_text, malformed
from gpuconv.target import FEATURES, GPU_CLASSES, TARGETS, Limits

_FEATURES = (*FEATURES, "timestamp-query")


class Visitor:
    """`kind` is chromium or remote. `like` is the class of its GPU, and `machine` what it tells of its CPU."""

    def __init__(self, link: Link, kind: str) -> None:
        self.link = link
        about = as_mapping(link.call("describe", _FEATURES), "description")
        devices = {name: as_mapping(about[name], "description") for name in TARGETS if about.get(name) is not None}
        self.name, system = as_text(about.get("browser")) or "a browser", as_text(about.get("system")) or "its device"
        self.machine = f"{system}, {about['cores']} cores" if about.get("cores") in range(1, 4097) else system
        self.like = next((like for like in GPU_CLASSES if like == devices.get("webgpu", {}).get("like")), "integrated")
        self._is_secure = about.get("secure") is True
        # Safari and Firefox give WebGPU's device no name, or a vague one.
        names = [as_text(devices.get(target, {}).get("name"), 120) for target in TARGETS[:2]]
        gpus = {"webgpu": names[0] or names[1], "webgl": names[1]}
        browser = f"{self.name} on {system}" if kind == "remote" else self.name
        self.adapters = [
            Adapter(
                index=-1,
                name=f"{browser} with {gpus[target]}" if gpus.get(target) else browser,
                kind=kind,
                target=target,
                backend="browser",
                driver=self.name,
                limits=_limits(device.get("limits", {})),
                features=_features(device.get("features", [])),
                handle=self,
            )
            for target, device in devices.items()
        ]

    def offering(self, targets: Collection[str]) -> list[Adapter]:
        if found := [adapter for adapter in self.adapters if adapter.target in targets]:
            return found
        others = " or ".join(f"--target {adapter.target}" for adapter in self.adapters)
        advice = ["open the address in another browser", *([f"convert with {others}"] if others else [])]
        if "webgpu" in targets and not self._is_secure:
            advice[0] = "WebGPU needs HTTPS or a loopback address, so open the one that was printed"
        raise DeviceError(f"{self.name} has no {' or '.join(targets)}; {', or '.join(advice)}")


def _limits(given: Any) -> Limits:
    limits = as_mapping(given, "limits")
    if not all(key in vars(Limits()) and type(most) is int and 0 < most < 2**53 for key, most in limits.items()):
        raise malformed("limits")
    return Limits(**limits)


def _features(given: Any) -> frozenset[str]:
    return frozenset(name for name in _FEATURES if isinstance(given, list) and name in given)
