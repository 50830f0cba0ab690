"""Splitting a command into words by the shell's rules, with each placeholder kept whole."""

import re
from collections.abc import Iterator

from workers.protocol import placeholders

_TOKEN = re.compile(
    r"""(?P<space>(?:[ \t\r]|\\\n)+) | (?P<newline>\n) | (?P<comment>(?<!\S)\#(?!\S)[^\n]*)
    | '(?P<single>[^']*)' | "(?P<double>(?:[^"\\]|\\.)*+)" | \\(?P<escaped>.)
    | (?P<operator>[|&;<>]+|`|\$\() | (?P<variable>\$\{?SIMWEB_\w+) | (?P<open>['"\\])
    | (?P<plain>[^\s'"\\|&;<>`$]+|.)""",
    re.VERBOSE | re.DOTALL,
)
_LEADING_VARIABLE = re.compile(r"(?:-[\w-]+=)?(\$\{?SIMWEB_\w+)")
_SCRIPT_FOLLOWS = re.compile(r"-[a-z]*c\Z")
_USE_SHELL = 'use "shell" instead of "run"'


def split_command(text: str, wrapped: bool = False) -> list[str]:
    """Raises ValueError for what only a shell could do. `wrapped` text was written over several lines."""
    words: list[str] = []
    for kind, word in _words(text, wrapped):
        # A shell's own script, after -c, may well start with a variable.
        if kind == "quoted variable" and not any(_SCRIPT_FOLLOWS.match(earlier) for earlier in words):
            kind = "variable"
        if kind == "operator":
            raise ValueError(f'"{word}" needs a shell; {_USE_SHELL}, or put it in quotes to pass it on')
        if kind == "variable":
            instead = "{{ out }}" if word.endswith("SIMWEB_OUT") else "a placeholder"
            raise ValueError(f"no shell would expand {word}; write {instead}, or {_USE_SHELL}")
        if kind == "open":
            raise ValueError("it ends in a backslash" if word == "\\" else f"a {word} quote is never closed")
        if kind == "word":
            words.append(word)
        elif kind == "newline" and words:
            raise ValueError(f"it takes one command; end a line with \\ to go on, or {_USE_SHELL}")
    return words


def script_commands(script: str) -> list[list[str]]:
    """Roughly, the commands of a script. Redirections stay in them as words."""
    commands: list[list[str]] = [[]]
    for kind, word in _words(script):
        if kind == "word" or word in (">", ">>", "<"):
            commands[-1].append(word)
        elif kind in ("operator", "newline"):
            commands.append([])
    return commands


def _words(text: str, wrapped: bool = False) -> Iterator[tuple[str, str]]:
    masked = _masked(text)
    word: list[str] = []
    for token in _TOKEN.finditer(masked):
        kind = token.lastgroup or ""
        part = text[token.start(kind) : token.end(kind)]
        if kind == "escaped" and part == " " and wrapped and not word:
            continue  # a backslash ended a line, which YAML has joined to the next with a space
        if kind == "double":
            if variable := _LEADING_VARIABLE.match(part):
                yield "quoted variable", variable[1]
            word.append(re.sub(r'\\([$`"\\])|\\\n', lambda escape: escape[1] or "", part))
        elif kind in ("plain", "single", "escaped"):
            word.append(part)
        elif word and part.replace("\\\n", "") == "":
            continue
        else:
            if word:
                yield "word", "".join(word)
                word = []
            # An indented line or an option goes on with the command; anything else starts another.
            goes_on = kind == "newline" and text[token.end() : token.end() + 1] in ("", *" \t\n-{#")
            if kind not in ("space", "comment") and not goes_on:
                yield kind, part
    if word:
        yield "word", "".join(word)


def _masked(text: str) -> str:
    """The text with each placeholder blotted out, so that its spaces and quotes mean nothing."""
    parts, done = [], 0
    for start, end, _ in placeholders.spans(text):
        parts += [text[done:start], "x" * (end - start)]
        done = end
    return "".join([*parts, text[done:]])
