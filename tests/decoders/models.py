"""Small decoders that keep their cache in each of the usual ways, and the same function in numpy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import numpy_helper

SPELLINGS = ["Concat", "ScatterND", "TensorScatter", "GroupQueryAttention", "If"]
FIXED = ("ScatterND", "TensorScatter")


@dataclass(frozen=True)
class Decoder:
    spelling: str = "Concat"
    layers: int = 2
    heads: int = 4
    shared: int = 2  # heads of keys and values
    head: int = 8
    words: int = 97
    slots: int = 48  # of a fixed cache, and of the table of angles

    @property
    def width(self):
        return self.heads * self.head

    @cached_property
    def weights(self):
        random, width = np.random.default_rng(1), self.width
        shapes = {"q": (width, width), "o": (width, width), "gate": (width, 48), "up": (width, 48), "down": (48, width)}
        shapes |= dict.fromkeys("kv", (width, self.shared * self.head))
        found = {
            f"{name}{n}": random.normal(0, 1.5 * s[0] ** -0.5, s)
            for n in range(self.layers)
            for name, s in shapes.items()
        }
        found |= {f"gain{n}": random.uniform(0.5, 1.5, width) for n in range(2 * self.layers + 1)}
        angles = np.outer(np.arange(self.slots), 100.0 ** -np.linspace(0, 1, self.head // 2))
        found |= {"table": random.normal(size=(self.words, width)), "head": random.normal(0, 0.4, (width, self.words))}
        return {
            name: x.astype(np.float32) for name, x in {**found, "cos": np.cos(angles), "sin": np.sin(angles)}.items()
        }

    def logits(self, tokens):
        """For each position, in float64 and with no cache."""
        w, count = {name: x.astype(np.float64) for name, x in self.weights.items()}, len(tokens)

        def norm(x, number):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[f"gain{number}"]

        def heads(x):
            x = x.reshape(count, -1, self.head).swapaxes(0, 1)
            return x.repeat(self.heads // len(x), 0)

        def turned(x):
            (a, b), cos, sin = np.split(x, 2, -1), w["cos"][:count], w["sin"][:count]
            return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

        x = w["table"][tokens]
        for n in range(self.layers):
            q, k, v = (heads(norm(x, 2 * n) @ w[f"{name}{n}"]) for name in "qkv")
            scores = turned(q) @ turned(k).swapaxes(1, 2) * self.head**-0.5
            weights = np.exp(scores - scores.max()) * np.tri(count)
            x = x + (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, -1) @ w[f"o{n}"]
            gate, up = (norm(x, 2 * n + 1) @ w[f"{name}{n}"] for name in ("gate", "up"))
            x = x + gate / (1 + np.exp(-gate)) * up @ w[f"down{n}"]
        return norm(x, 2 * self.layers) @ w["head"]

    def greedy(self, prompt, count):
        text = list(prompt)
        for _ in range(count):
            text.append(int(self.logits(text)[-1].argmax()))
        return text[len(prompt) :]

    def feed(self, tokens, seen):
        """What a run takes without --context."""
        total = seen + len(tokens)
        feed = {"input_ids": np.array([tokens]), "position_ids": np.arange(seen, total)[None]}
        if self.spelling == "GroupQueryAttention":
            return {"input_ids": feed["input_ids"], "attention_mask": np.ones((1, total), np.int64)}
        return feed | ({"use_cache_branch": np.array([seen > 0])} if self.spelling == "If" else {})

    @property
    def options(self):
        """For that."""
        dims = {"new": (1, 8)} | ({} if self.spelling in FIXED else {"seen": (0, self.slots - 8)})
        dims |= {"total": (1, self.slots)} if self.spelling == "GroupQueryAttention" else {}
        return {"dims": dims, "state": {"past_*": "present_*"}}

    @cached_property
    def model(self):
        fused, caches = (
            self.spelling == "GroupQueryAttention",
            [f"{p}{n}" for n in range(self.layers) for p in ("key", "value")],
        )
        rows = self.slots if self.spelling in FIXED else "seen"
        inputs = [
            "int64[1, new] input_ids",
            "int64[1, total] attention_mask" if fused else "int64[1, new] position_ids",
        ]
        inputs += [f"float[1, {self.shared}, {rows}, {self.head}] past_{name}" for name in caches]
        results = ["logits", *(f"present_{name}" for name in caches)]
        body = self._body("", cached=True)
        if self.spelling == "If":
            inputs.append("bool[1] use_cache_branch")
            sides = [
                f"{side} = {side} () => ({', '.join(f'float {name}{tag}' for name in results)})"
                f"{{ {self._body(tag, cached)} }}"
                for side, tag, cached in (("then_branch", "_a", True), ("else_branch", "_b", False))
            ]
            body = f"{', '.join(results)} = If (use_cache_branch) <{', '.join(sides)}>"
        outputs = ", ".join(f"float[?, ?, ?{', ?' * (name != 'logits')}] {name}" for name in results)
        opsets = '<ir_version: 10, opset_import: ["": 24, "com.microsoft": 1]>'
        model = onnx.parser.parse_model(f"{opsets} decoder ({', '.join(inputs)}) => ({outputs}) {{ {body} }}")
        group, half = self.heads // self.shared, self.head // 2
        constants = {
            "zero": 0,
            "one": 1,
            "axis0": [0],
            "axis1": [1],
            "axis2": [2],
            "last": [-1],
            "halves": [half, half],
        }
        constants |= {"by_head": [0, 0, -1, self.head], "whole": [0, 0, -1], "grouped": [1, 1, group, 1, 1]}
        constants |= {"repeated": [1, self.heads, -1, self.head], "column": [-1, 1]}
        floats = {"scale": self.head**-0.5, "least": np.finfo(np.float32).min, "nothing": 0, "tiny": 1e-5}
        arrays = {name: np.int64(x) for name, x in constants.items()} | {
            name: np.float32(x) for name, x in floats.items()
        }
        model.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(x), name) for name, x in (self.weights | arrays).items()
        )
        return model

    def _body(self, tag, cached):
        lines = []

        def op(kind, *inputs, name=None):
            outputs = name or f"t{len(lines)}{tag}"
            lines.append(f"{outputs} = {kind} ({', '.join(inputs)})")
            return outputs

        def norm(x, number):
            mean = op("ReduceMean", op("Mul", x, x), "last")
            return op("Mul", op("Mul", x, op("Reciprocal", op("Sqrt", op("Add", mean, "tiny")))), f"gain{number}")

        def swapped(x):
            return op("Transpose <perm = [0, 2, 1, 3]>", x)

        def turned(x):
            a, b = op("Split <axis = -1>", x, "halves", name=f"a{x}, b{x}").split(", ")
            return op("Add", op("Mul", x, cos), op("Mul", op("Concat <axis = -1>", op("Neg", b), a), sin))

        def stored(name, x):
            past, present = f"past_{name}", f"present_{name}{tag}"
            if self.spelling == "ScatterND":  # as torch writes index_copy
                front = "Transpose <perm = [2, 1, 0, 3]>"
                op(
                    front,
                    op("ScatterND", op(front, past), op("Reshape", "position_ids", "column"), op(front, x)),
                    name=present,
                )
            elif self.spelling == "TensorScatter":
                op("TensorScatter", past, x, op("Gather <axis = 1>", "position_ids", "zero"), name=present)
            else:
                op(*(("Concat <axis = 2>", past, x) if cached else ("Identity", x)), name=present)
            return op("Reshape", op("Expand", op("Unsqueeze", present, "axis2"), "grouped"), "repeated")

        if fused := self.spelling == "GroupQueryAttention":
            length = op("ReduceSum <keepdims = 0>", "attention_mask", "axis1")
            ends = (
                op("Cast <to = 6>", op("Sub", length, "one")),
                op("Cast <to = 6>", op("Gather", op("Shape", "attention_mask"), "one")),
            )
        else:
            halves = [op("Unsqueeze", op("Gather", table, "position_ids"), "axis1") for table in ("cos", "sin")]
            cos, sin = (op("Concat <axis = -1>", half, half) for half in halves)
        x = op("Gather", "table", "input_ids")
        for n in range(self.layers):
            normed = norm(x, 2 * n)
            q, k, v = (op("MatMul", normed, f"{name}{n}") for name in "qkv")
            if fused:
                counts = f"num_heads = {self.heads}, kv_num_heads = {self.shared}"
                kind = f"com.microsoft.GroupQueryAttention <{counts}, do_rotary = 1>"
                names = f"mixed{n}, present_key{n}, present_value{n}"
                mixed = op(kind, q, k, v, f"past_key{n}", f"past_value{n}", *ends, "cos", "sin", name=names).split(
                    ", "
                )[0]
            else:
                q, k, v = (swapped(op("Reshape", each, "by_head")) for each in (q, k, v))
                k, v = stored(f"key{n}", turned(k)), stored(f"value{n}", v)
                if not n:
                    keys = op("Range", "zero", op("Gather", op("Shape", k), op("Add", "one", "one")), "one")
                    mask = op(
                        "Where", op("LessOrEqual", keys, op("Reshape", "position_ids", "column")), "nothing", "least"
                    )
                scores = op("Mul", op("MatMul", turned(q), op("Transpose <perm = [0, 1, 3, 2]>", k)), "scale")
                mixed = op("Reshape", swapped(op("MatMul", op("Softmax", op("Add", scores, mask)), v)), "whole")
            x = op("Add", x, op("MatMul", mixed, f"o{n}"))
            normed = norm(x, 2 * n + 1)
            gate, up = (op("MatMul", normed, f"{name}{n}") for name in ("gate", "up"))
            x = op("Add", x, op("MatMul", op("Mul", op("Mul", gate, op("Sigmoid", gate)), up), f"down{n}"))
        op("MatMul", norm(x, 2 * self.layers), "head", name=f"logits{tag}")
        return "\n".join(lines)


def fixed_logits(logits):
    """A decoder that gives these whatever it has seen."""
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        fixed (int64[1, new] input_ids, float[1, seen] past_key)
            => (float[1, new, {len(logits)}] logits, float[1, ?] present_key) {{
            x = Cast <to = 1> (input_ids)
            present_key = Concat <axis = 1> (past_key, x)
            column = Unsqueeze (x, axis)
            none = Mul (column, zero)
            logits = Add (none, given)
        }}""")
    constants = {"given": np.float32(logits), "axis": np.int64([2]), "zero": np.array(0, np.float32)}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
    return model
