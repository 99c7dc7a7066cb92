"""Replays a WebGL plan: one draw for each step, over the rows that hold its output."""

import dataclasses
import math
import time
import weakref
from functools import partial
from typing import Any, cast

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Plan, Pool
from gpuconv.errors import DeviceError
from gpuconv.progress import Progress
from gpuconv.runtime.adapters import Adapter
from gpuconv.runtime.program import Box, Program, Sized, Store, weights_of
from gpuconv.runtime.webgl.context import open_gl

# One triangle that covers the viewport.
_VERTEX = (
    "#version 300 es\nvoid main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }"
)


class Owner:
    """Of objects of OpenGL, which are released with it."""

    def __init__(self) -> None:
        self._owned: list[Any] = []
        self.release = weakref.finalize(self, open_gl().release, self._owned)
        self.release.atexit = False

    def own(self, item: Any) -> Any:
        self._owned.append(item)
        return item


class Texture(Owner):
    def __init__(self, pool: Pool, width: int, data: np.ndarray | None = None) -> None:
        super().__init__()
        context, row = open_gl().context, 4 * pool.channels * width
        self.rows = -(-pool.bytes // row)
        filled = None if data is None else np.pad(data, (0, self.rows * row - len(data)))
        self.texture = self.own(context.texture((width, self.rows), pool.channels, filled, dtype="u4"))
        self.texture.filter = context.NEAREST, context.NEAREST
        self.frame = self.own(context.framebuffer([self.texture])) if data is None else None
        self.mirror = np.zeros(self.rows * row * (pool.role in ("inputs", "outputs")), np.uint8)
        if (error := context.error) != "GL_NO_ERROR":
            raise DeviceError(f"OpenGL could not allocate the model's textures ({error}); use smaller shapes")


class WebGlStore(Store):
    def __init__(self, bundle: Bundle, adapter: Adapter) -> None:
        super().__init__()
        self.adapter, self._bundle, self._width = adapter, bundle, bundle.plan("webgl").texture_width or 1
        self._kept: dict[int | str, Texture] = {}

    def close(self) -> None:
        self._kept.clear()

    def upload(self, plan: Plan) -> None:
        with self.timing("upload"):
            open_gl().call(lambda: [self.texture(pool, 0) for pool in plan.pools if pool.blob is not None])

    def texture(self, pool: Pool, number: int) -> Texture:
        """For a pool, by its number in the plan. Weights and state are made once, though state may grow."""
        if pool.blob is not None:
            if pool.blob not in self._kept:
                self._kept[pool.blob] = Texture(pool, self._width, weights_of(pool, self._bundle))
            return self._kept[pool.blob]
        old = self._kept.get(name := pool.name or f"#{number}") if pool.role == "state" else None
        if old and 4 * pool.channels * self._width * old.rows >= pool.bytes:
            return old
        new = Texture(pool, self._width)
        if old:
            new.texture.write(old.texture.read(), (0, 0, self._width, old.rows))
            self.version += 1
        if pool.role == "state":
            self._kept[name] = new
        return new


class WebGlProgram(Program):
    def __init__(self, bundle: Bundle, plan: Plan, store: WebGlStore, progress: Progress) -> None:
        super().__init__(bundle, plan, store)
        self.store, self.gl, self.width, self._shaders = store, open_gl(), plan.texture_width or 1, Owner()
        self._textures: list[Texture] = []
        self._query = None
        if store.adapter.kind != "software":  # llvmpipe's timer queries are wrong
            self._query, self.timer = self.gl.call(lambda: self.gl.context.query(time=True)), "timer queries"
        with store.timing("compile"):
            numbers = list(dict.fromkeys(step.kernel for step in plan.steps))
            self._arrays: dict[int, Any] = {}
            for number in numbers:
                progress("compiling kernels", len(self._arrays), len(numbers))
                self._arrays[number] = self.gl.call(partial(self._compile, bundle, number))
        store.upload(plan)

    def close(self) -> None:
        self._textures = []
        self._shaders.release()

    def _compile(self, bundle: Bundle, number: int) -> Any:
        kernel, context, own = self.manifest.kernels[number], self.gl.context, self._shaders.own
        program = own(context.program(vertex_shader=_VERTEX, fragment_shader=bundle.source(kernel)))
        for unit in range(len(kernel.bindings) - 1):
            if (sampler := program.get(f"in{unit}", None)) is not None:
                sampler.value = unit
        return own(context.vertex_array(program, []))

    def allocate(self) -> None:
        self._textures = []
        with self.store.timing("upload"):
            self._textures = self.gl.call(lambda: [self.store.texture(p, n) for n, p in enumerate(self.plan.pools)])
            self.gl.call(self.gl.context.finish)

    def _row_bytes(self, pool: int) -> int:
        return 4 * self.plan.pools[pool].channels * self.width

    def _first_texel(self, view: int) -> int:
        place = self.plan.views[view]
        return place.offset // (4 * self.plan.pools[place.pool].channels)

    def prepare(self, sized: Sized) -> Sized:
        sizes = np.zeros(-(-len(sized.sizes) // 4) * 4, np.uint32)
        sizes[: len(sized.sizes)] = [*sized.sizes.values()]
        draws = []
        for step, (count, *skipped) in zip(map(self.plan.steps.__getitem__, sized.steps), sized.grids):
            places = [*map(self._first_texel, step.views), count]
            places[-2] += sum(skipped)
            top, bottom = places[-2] // self.width, -(-(places[-2] + count) // self.width)
            *inputs, output = (self.plan.views[view].pool for view in step.views)
            viewport = (0, top, self.width, (bottom - top) * bool(count))
            draws.append(
                (
                    self._arrays[step.kernel],
                    inputs,
                    self._textures[output].frame,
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
            self._textures[pool].texture.use(unit)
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
        return self._textures[place.pool].mirror[place.offset :]

    def fill(self, view: int, data: np.ndarray) -> None:
        pool = self.plan.views[view].pool
        rows = np.pad(data, (0, -len(data) % self._row_bytes(pool)))
        self.gl.call(
            lambda: self._textures[pool].texture.write(rows, (0, 0, self.width, len(rows) // self._row_bytes(pool)))
        )

    def execute(self, sized: Sized, *, upload: bool = True, compute: bool = True, download: bool = True) -> None:
        def work() -> None:
            for pool, rows in self._rows([box for boxes in sized.inputs * upload for box in boxes]).items():
                self._textures[pool].texture.write(
                    self._textures[pool].mirror[: rows * self._row_bytes(pool)], (0, 0, self.width, rows)
                )
            for draw in sized.commands * compute:
                self._draw(*draw)
            for pool, rows in self._rows(
                [box for boxes in [*sized.outputs, sized.words] * download for box in boxes]
            ).items():
                cast(Any, self._textures[pool].frame).read_into(
                    self._textures[pool].mirror, (0, 0, self.width, rows), self.plan.pools[pool].channels, dtype="u4"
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


STORE, PROGRAM = WebGlStore, WebGlProgram
