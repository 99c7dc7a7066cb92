"""Files that people write, as their editors save them."""

import pytest

from gpuconv import UsageError, wgsl
from gpuconv.cli.job import _names
from gpuconv.target import read_limits
from gpuconv.text import decode

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text", ["", "é", "ab", "5°", "café", "a€±", "# € “x”\npath: m.onnx", "a: 1\n" * 3000 + "# é"], ids=len
)
def test_text_however_short_or_unlike_prose(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_a_comment_in_another_code_page_does_no_harm():
    assert decode("# 設定、\na: 1".encode("shift_jis")).endswith("\na: 1")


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
