"""Files that people write, as their editors save them."""

import pytest

from gpuconv import UsageError, wgsl
from gpuconv.cli.job import _names
from gpuconv.target import read_limits

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_limits_and_lists_of_names(encoding, tmp_path):
    (tmp_path / "limits.yaml").write_bytes(
        "# Zoë's\r\nmax_texture_size:\xa02048\r\nmax_workgroups:\t9".encode(encoding)
    )
    limits = read_limits(tmp_path / "limits.yaml")
    assert (limits.max_texture_size, limits.max_workgroups) == (2048, 9)
    (tmp_path / "keep.txt").write_bytes("café norm\r\n\r\n  MatMul_1 \r\n".encode(encoding))
    assert _names(str(tmp_path / "keep.txt")) == ["café norm", "MatMul_1"]


def test_a_null_in_a_comment_of_a_kernel_is_named():
    with pytest.raises(UsageError, match="line 2 of the WGSL: remove the null"):
        wgsl.reflect("\n// a\0b\n@compute @workgroup_size(1) fn main() {}")
