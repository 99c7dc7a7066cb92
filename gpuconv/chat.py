"""Text in and text out, with the tokenizer and the chat template that a bundle carries.

`js/gpuconv-chat.js` does the same.
"""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NoReturn

import numpy as np

from gpuconv.bundle import Bundle
from gpuconv.bundle.manifest import Entry
from gpuconv.errors import BundleError, InputError, UsageError
from gpuconv.runtime.session import Session

_LEAD = 4  # tokens of a prompt that tell how the next one is spelled
_TRAINING_MARKS = re.compile(r"(\{%-?)\s*(end)?generation\s*(-?%\})")  # transformers' own tag, which prints nothing


class Chat:
    def __init__(self, bundle: Bundle) -> None:
        if not (text := bundle.manifest.text):
            raise UsageError("the model has no tokenizer; give it by its hf: name or its folder, or give --inputs")
        try:
            from tokenizers import Tokenizer
        except ImportError:
            raise UsageError("text needs tokenizers; run `pip install 'gpuconv[hub]'`") from None
        try:
            self._tokenizer = Tokenizer.from_buffer(bytes(bundle.blobs[text.tokenizer]))
            settings = json.loads(bundle.blobs[text.settings])
            self._template, self._special = settings["template"], dict(settings["tokens"])
            self._start, self._sampling = list(settings["start"]), dict(settings["sampling"])
        except (ValueError, TypeError, KeyError) as error:
            raise BundleError(f"the bundle's tokenizer cannot be read ({error}); upgrade tokenizers") from None
        decoder = bundle.manifest.decoder
        self._encoder = bundle.entry(decoder.before[0]) if decoder and decoder.before else None

    def inputs(self, entry: Entry, text: str) -> dict[str, np.ndarray]:
        """For a model that reads a text in one run."""
        found = self._encode(text, True)
        rows = {"input_ids": found.ids, "attention_mask": found.attention_mask, "token_type_ids": found.type_ids}
        return {tensor.name: np.array([rows[tensor.name]]) for tensor in entry.inputs if tensor.name in rows}

    def reply(self, session: Session, prompt: str, given: Mapping[str, np.ndarray], **settings: Any) -> Iterator[str]:
        """The answer, piece by piece. `given` is for an encoder that reads no text: the answer starts with `prompt`."""
        source, shown = None, list[int]()
        if self._encoder:
            source = self.inputs(self._encoder, prompt)
            ids = self._start + ([] if source else self._encode(prompt, False).ids)
            source |= given
        elif given:
            raise UsageError(f"the model has no encoder to take the input {next(iter(given))!r}; drop it")
        elif self._template:
            ids = self._encode(self._render(prompt), False).ids
        else:
            shown = (ids := self._encode(prompt, True).ids)[-_LEAD:]
        waiting: list[int] = []

        def fresh() -> str:
            """A character may take several tokens, and a token's spaces depend on the one before."""
            return self._tokenizer.decode(shown + waiting)[len(self._tokenizer.decode(shown)) :]

        for token in session.generate(ids, source=source, **self._sampling | settings):
            waiting.append(token)
            if (text := fresh()) and not text.endswith("\ufffd"):
                shown, waiting = waiting, []
                yield text
        yield fresh()

    def _encode(self, text: str, with_special_tokens: bool) -> Any:
        """Bytes of a command line that are no text are replaced."""
        return self._tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=with_special_tokens)

    def _render(self, prompt: str) -> str:
        """In a sandbox, with the settings and the functions that transformers gives a template."""
        try:
            from jinja2 import TemplateError, sandbox
        except ImportError:
            raise UsageError("a chat template needs jinja2; run `pip install 'gpuconv[hub]'`") from None

        def refuse(message: str) -> NoReturn:
            raise TemplateError(message)

        extensions = ["jinja2.ext.loopcontrols"]
        jinja = sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        jinja.globals |= {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
        try:
            source = _TRAINING_MARKS.sub(lambda m: f"{m[1]} {'endif' if m[2] else 'if true'} {m[3]}", self._template)
            messages = [{"role": "user", "content": prompt}]
            return jinja.from_string(source).render(self._special, messages=messages, add_generation_prompt=True)
        except (TemplateError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
            raise InputError(f"the model's chat template fails on this prompt: {error}") from None
