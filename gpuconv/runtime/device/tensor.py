"""An array on a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from gpuconv import wgsl
from gpuconv.errors import InputError, UsageError
from gpuconv.runtime.copying import copy_arrays
from gpuconv.runtime.device.arrays import converted, from_bytes, host_array, narrowed
from gpuconv.runtime.device.futures import Future
from gpuconv.runtime.device.layout import FLOAT32, Layout, dense, scalars_for
from gpuconv.runtime.webgpu.link import Copy

if TYPE_CHECKING:
    from gpuconv.runtime.device import Device

Faults = tuple[Future[None], ...]  # of the runs of models that a tensor comes from, while they may yet fail


class Tensor:
    """`Device.tensor` makes one. Its first use uploads it, in the layout that the kernel or the model wants."""

    _buffer: Any = None

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: np.dtype, host: np.ndarray | None) -> None:
        """With no array, it holds zeros."""
        self.device, self.shape, self.dtype = device, shape, dtype
        self._queue, self._host = device._queue, host
        self._layout: Layout | None = None
        self._faults: Faults = ()
        self._told: set[Future[None]] = set()  # the faults that a read of it has raised
        self._freed = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """As an array on the host."""
        return self.size * self.dtype.itemsize

    @property
    def on_device(self) -> bool:
        return self._buffer is not None

    @property
    def layout(self) -> str | None:
        """The WGSL type of its bytes on the device, or None before its first use."""
        return self._layout and str(self._layout)

    def numpy(self) -> np.ndarray:
        """Run what is pending, and read the tensor back into a new array."""
        return download([self], wake=False).result()[0]

    def download(self) -> Future[np.ndarray]:
        """As `numpy`, without waiting. Later changes to the tensor do not show in the result."""
        with self._queue:
            fetch = self._fetch()
            return self._queue.then(fetch)

    def upload(self) -> Future[Tensor]:
        """Upload now, rather than at the first use."""
        with self._queue:
            place([(self, self._usual_layout())])
            return self._queue.fence(self)

    def write(self, array: Any) -> Future[Tensor]:
        """Replace the contents, after the calls that are recorded so far."""
        new = host_array(array, self.dtype if self.dtype.names else None)
        whole = new.dtype.kind in "iu" and self.dtype.kind in "iu"
        if new.shape != self.shape or not (whole or np.can_cast(new.dtype, self.dtype, "same_kind")):
            raise InputError(f"{self} cannot take an array of {new.dtype} {list(new.shape)}; make a new tensor")
        with self._queue:
            self._require_alive()
            layout, data = self._layout, narrowed(converted(new, self.dtype))
            self._release()
            self._host, self._faults = data if layout else data.copy(), ()
            if layout:
                place([(self, layout)])
            return self._queue.fence(self)

    def copy(self) -> Tensor:
        """A new tensor with these contents. The copy is recorded, and is made on the device."""
        with self._queue:
            result = Tensor(self.device, self.shape, self.dtype, None)
            result._take(self)
            return result

    def reshape(self, *shape: Any) -> Tensor:
        """A copy with another shape, which may hold one -1."""
        try:
            new = np.broadcast_to(False, self.shape).reshape(*shape).shape
        except (ValueError, TypeError):
            raise InputError(f"{self} cannot be reshaped to {list(shape)}; keep its number of elements") from None
        with self._queue:
            result = self.copy()
            if not self.dtype.names:  # rows that were padded may now end elsewhere
                place([(result, result._layout and dense(self.shape, result._layout.scalar or FLOAT32))])
            result.shape, result._host = new, None if result._host is None else result._host.reshape(new)
            return result

    def free(self) -> None:
        """Give the memory back to the pool. The calls that are recorded already still run."""
        if not self._queue.closed:
            with self._queue:
                self._release()
        self._freed, self._host = True, None

    def __del__(self) -> None:
        self._release()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        raise UsageError("a tensor's values are on the device; test its .numpy(), or compare it with None")

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, _: object) -> Tensor:
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise UsageError("a tensor belongs to its device, and cannot be pickled; use its .numpy()")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype} {list(self.shape)})"

    # The rest is for the runtime, and needs the queue's lock.

    def _require_alive(self, name: str = "the tensor") -> None:
        if self._freed:
            raise UsageError(f"{name} was freed; make a new one")

    def _release(self) -> None:
        buffer, self._buffer, self._layout = self._buffer, None, None
        if buffer is not None:
            self._queue.pool.give_back(buffer)

    def _usual_layout(self) -> Layout | None:
        """A structured array has none until a kernel says what its struct is."""
        return self._layout or (None if self.dtype.names else dense(self.shape, scalars_for(self.dtype)[0]))

    def _allocate(self, layout: Layout) -> Any:
        buffer = self._queue.buffer(layout.bytes)
        self._release()
        self._buffer, self._layout, self._host = buffer, layout, None
        return buffer

    def _take(self, source: Tensor) -> None:
        place([(source, source._usual_layout())])
        if source is self:
            return
        if source._layout:
            self._queue.copy(Copy(source._buffer, 0, self._allocate(source._layout), 0, source._layout.bytes))
        else:
            self._release()
        self._host, self._faults = source._host, source._faults

    def _fetch(self) -> Callable[[], np.ndarray]:
        """Record the read, and give the function that waits for it."""
        self._require_alive()
        layout, shape, dtype, faults = self._layout, self.shape, self.dtype, self._faults
        if layout is None:
            found: Future[np.ndarray] = Future()
            found.set_result(np.zeros(shape, dtype) if self._host is None else self._host.astype(dtype))
        else:
            self._queue.stats.downloaded_bytes += layout.bytes
            found = self._queue.read(self._buffer, 0, layout.bytes, partial(from_bytes, layout, shape, dtype))
        told = self._told

        def fetch() -> np.ndarray:
            try:
                raise_faults(faults)
            except InputError:
                told.update(faults)
                raise
            return found.result()

        return fetch


def place(wanted: Sequence[tuple[Tensor, Layout | None]]) -> None:
    """Bring each tensor onto the device, in that layout. Those that need uploading are written in parallel."""
    for tensor, _ in wanted:
        tensor._require_alive()
    pending = {tensor: layout for tensor, layout in wanted if layout and tensor._layout != layout and tensor.size}
    packed = {
        tensor: wgsl.pack(layout.padded, tensor._host, "the tensor") if layout.padded else tensor._host
        for tensor, layout in pending.items()
        if tensor._host is not None
    }
    for tensor, layout in pending.items():
        if tensor._layout:
            tensor.device._converter.convert(tensor, layout)
        elif tensor not in packed:
            tensor._queue.add([Copy(None, 0, buffer := tensor._allocate(layout), 0, layout.bytes)], (), (), [buffer])
    if packed:
        _upload({tensor: (pending[tensor], data) for tensor, data in packed.items()})


def _upload(sources: dict[Tensor, tuple[Layout, np.ndarray]]) -> None:
    """All buffers are found first: making room for one may flush, and no staging bytes may be unfilled then."""
    queue = next(iter(sources))._queue
    taken = []
    try:
        for layout, _ in sources.values():
            taken.append(queue.buffer_to_fill(layout.bytes))
    except BaseException:
        for buffer, mapped in taken:
            if mapped:
                mapped.unmap()
            queue.pool.give_back(buffer)
        raise
    pairs = []
    for (tensor, (layout, data)), (buffer, mapped) in zip(sources.items(), taken):
        memory = mapped.memory()[: layout.bytes] if mapped else queue.stage(buffer, layout.bytes)
        memory[-4:] = 0  # an odd count of halves leaves a gap
        pairs.append((memory if layout.padded else np.ndarray(data.shape, layout.scalar, memory), data))
        tensor._buffer, tensor._layout, tensor._host = buffer, layout, None
        queue.stats.uploaded_bytes += layout.bytes
    try:
        copy_arrays(pairs)
    finally:
        for mapped in filter(None, (mapped for _, mapped in taken)):
            mapped.unmap()


def download(tensors: Sequence[Tensor], *, wake: bool = True) -> Future[list[np.ndarray]]:
    with (queue := tensors[0]._queue):
        fetches = [tensor._fetch() for tensor in tensors]
        return queue.then(lambda: [fetch() for fetch in fetches], wake=wake)


def open_faults(groups: Iterable[Faults]) -> Faults:
    """Those that have not passed. One that has failed is enough."""
    found = dict.fromkeys(fault for group in groups for fault in group if not fault.done() or fault.exception())
    return next(((fault,) for fault in found if fault.done() and fault.exception()), tuple(found))


def raise_faults(faults: Faults) -> None:
    """Wait for those runs, and raise the error of the first that failed."""
    for fault in faults:
        fault.result()
