"""numpy's files."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from gpuconv.errors import InputError

Arrays = dict[str, np.ndarray]


def load_arrays(path: Path) -> Arrays | np.ndarray:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return (
                loaded if isinstance(loaded, np.ndarray) else {name: np.asarray(loaded[name]) for name in loaded.files}
            )
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except MemoryError:
        raise InputError(f"{path} declares more data than memory can hold; write it again, or smaller") from None
    except (ValueError, TypeError, EOFError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is not a whole .npy or .npz file of numbers; write it with numpy.save or numpy.savez"
        ) from None
