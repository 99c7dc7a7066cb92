"""Replays a WebGL plan: one draw for each step, over the rows that hold its output."""

import dataclasses
import math
import time
import weakref
from functools import partial
from typing import Any

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Plan
from gpuconv.errors import DeviceError
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.program import Box, Program, Sized, weights_of
from gpuconv.runtime.webgl.context import open_gl

# One triangle that covers the viewport.
_VERTEX = (
    "#version 300 es\nvoid main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }"
)


class WebGlProgram(Program):
    def __init__(self, bundle: Bundle, plan: Plan, adapter: Adapter, progress: Progress) -> None:
        super().__init__(bundle, plan)
        self.gl, self.width = open_gl(), plan.texture_width or 1
        self._owned: list[Any] = []
        self._release = weakref.finalize(self, self.gl.release, self._owned)
        self._release.atexit = False
        self._queries = adapter.kind != "software"  # llvmpipe's timer queries are wrong
        self.timer = "timer queries" if self._queries else self.timer
        with self.timing("compile"):
            numbers = list(dict.fromkeys(step.kernel for step in plan.steps))
            self._arrays: dict[int, Any] = {}
            for number in numbers:
                progress("compiling kernels", len(self._arrays), len(numbers))
                self._arrays[number] = self.gl.call(partial(self._compile, bundle, number))
        with self.timing("upload"):
            self.gl.call(lambda: self._allocate(bundle))

    def close(self) -> None:
        self._release()

    def _own(self, item: Any) -> Any:
        self._owned.append(item)
        return item

    def _compile(self, bundle: Bundle, number: int) -> Any:
        kernel, context = self.manifest.kernels[number], self.gl.context
        program = self._own(context.program(vertex_shader=_VERTEX, fragment_shader=bundle.source(kernel)))
        for unit in range(len(kernel.bindings) - 1):
            if (sampler := program.get(f"in{unit}", None)) is not None:
                sampler.value = unit
        return self._own(context.vertex_array(program, []))

    def _allocate(self, bundle: Bundle) -> None:
        context = self.gl.context
        self._textures, self._frames, self._mirrors = [], {}, {}
        for number, pool in enumerate(self.plan.pools):
            rows = -(-pool.bytes // self._row_bytes(number))
            memory = None if pool.role in ("scratch", "state") else np.zeros(rows * self._row_bytes(number), np.uint8)
            if memory is not None and pool.blob is not None:
                memory[: pool.bytes] = weights_of(pool, bundle)
            elif memory is not None:
                self._mirrors[number] = memory
            texture = self._own(context.texture((self.width, rows), pool.channels, memory, dtype="u4"))
            texture.filter = context.NEAREST, context.NEAREST
            self._textures.append(texture)
            if pool.role in ("scratch", "outputs", "state"):
                self._frames[number] = self._own(context.framebuffer([texture]))
        self._query = context.query(time=True) if self._queries else None
        context.finish()
        if (error := context.error) != "GL_NO_ERROR":
            raise DeviceError(f"OpenGL could not allocate the model's textures ({error}); use smaller shapes")

    def _row_bytes(self, pool: int) -> int:
        return 4 * self.plan.pools[pool].channels * self.width

    def _first_texel(self, view: int) -> int:
        place = self.plan.views[view]
        return place.offset // (4 * self.plan.pools[place.pool].channels)

    def prepare(self, sized: Sized) -> Sized:
        sizes = np.zeros(-(-len(sized.sizes) // 4) * 4, np.uint32)
        sizes[: len(sized.sizes)] = [*sized.sizes.values()]
        draws = []
        for step, [count] in zip(map(self.plan.steps.__getitem__, sized.steps), sized.grids):
            places = [*map(self._first_texel, step.views), count]
            top, bottom = places[-2] // self.width, -(-(places[-2] + count) // self.width)
            *inputs, output = (self.plan.views[view].pool for view in step.views)
            viewport = (0, top, self.width, (bottom - top) * bool(count))
            draws.append(
                (
                    self._arrays[step.kernel],
                    inputs,
                    self._frames[output],
                    viewport,
                    np.array(places, np.uint32).tobytes(),
                    sizes.tobytes(),
                )
            )
        return dataclasses.replace(sized, commands=draws)

    def _draw(
        self, array: Any, inputs: list[int], frame: Any, viewport: tuple[int, ...], places: bytes, sizes: bytes
    ) -> None:
        frame.viewport = viewport
        frame.use()
        for unit, pool in enumerate(inputs):
            self._textures[pool].use(unit)
        array.program["places"].write(places)
        if (uniform := array.program.get("sizes", None)) is not None:
            uniform.write(sizes[: 16 * uniform.array_length])
        array.render(vertices=3)

    def _rows(self, boxes: list[Box]) -> dict[int, int]:
        """How many rows of each pool the boxes reach."""
        rows: dict[int, int] = {}
        for box in boxes:
            view = self.plan.views[box.view]
            end = view.offset + 4 * math.prod(box.shape)
            rows[view.pool] = max(rows.get(view.pool, 1), -(-end // self._row_bytes(view.pool)))
        return rows

    def host_memory(self, view: int, *, upload: bool) -> np.ndarray:
        place = self.plan.views[view]
        return self._mirrors[place.pool][place.offset :]

    def fill(self, view: int, data: np.ndarray) -> None:
        pool = self.plan.views[view].pool
        rows = np.pad(data, (0, -len(data) % self._row_bytes(pool)))
        self.gl.call(lambda: self._textures[pool].write(rows, (0, 0, self.width, len(rows) // self._row_bytes(pool))))

    def execute(self, sized: Sized, *, upload: bool = True, compute: bool = True, download: bool = True) -> None:
        def work() -> None:
            for pool, rows in self._rows([box for boxes in sized.inputs * upload for box in boxes]).items():
                self._textures[pool].write(
                    self._mirrors[pool][: rows * self._row_bytes(pool)], (0, 0, self.width, rows)
                )
            for draw in sized.commands * compute:
                self._draw(*draw)
            for pool, rows in self._rows(
                [box for boxes in [*sized.outputs, sized.words] * download for box in boxes]
            ).items():
                self._frames[pool].read_into(
                    self._mirrors[pool], (0, 0, self.width, rows), self.plan.pools[pool].channels, dtype="u4"
                )
            self.gl.context.finish()

        self.gl.call(work)

    def time_steps(self, sized: Sized) -> list[float]:
        def milliseconds(draw: Any) -> float:
            if self._query:
                with self._query:
                    self._draw(*draw)
                return self._query.elapsed / 1e6
            start = time.perf_counter()
            self._draw(*draw)
            self.gl.context.finish()
            return (time.perf_counter() - start) * 1e3

        return self.gl.call(lambda: list(map(milliseconds, sized.commands)))


PROGRAM = WebGlProgram
