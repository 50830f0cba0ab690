"""Calls a `call` task's function. Any Python from 3.6 runs this file, with or without simweb.

    python harness.py REQUEST.json       one unit, in this process
    python harness.py --request JSON     the same
    python harness.py --serve NAME...    a unit for each line on standard input, which must be a socket

A request is `{"call": "file.py:function", "params": {...}}`. The unit's folders are those of the working
directory and the SIMWEB_* variables, which a served request sets with `cwd` and `env`. Each is answered
with a line: the exit code, CPU seconds, peak KiB, whether this process can take another, and a message.
It can't if the import read one of the variables NAME, which differ from unit to unit.
"""

import _signal as signal  # without the enums of `signal`, which cost each fork a dozen copied pages
import gc
import importlib
import importlib.util
import inspect
import io
import json
import os
import re
import resource
import sys
import traceback
import typing
from collections.abc import Callable, Mapping
from typing import Any

NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?\Z")
TRUTHS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}
NUMBERED = {"index": "INDEX", "replicate": "REPLICATE", "unit_seed": "UNIT_SEED"}
NONE_TYPE = type(None)
# From Python 3.14 an annotation may name what is never imported. 3 is `annotationlib.Format.FORWARDREF`.
LENIENT: Any = {"annotation_format": 3} if sys.version_info >= (3, 14) else {}


class BadCall(Exception):
    """A mistake in the task rather than in the function, so there is no traceback to show."""


def load(target: str) -> Any:
    where, _, name = target.rpartition(":")
    found = _import_file(where) if where.endswith(".py") else importlib.import_module(where)
    for part in name.split("."):
        if not hasattr(found, part):
            raise BadCall(f"{where} has no function {name!r}")
        found = getattr(found, part)
    if not callable(found):
        raise BadCall(f"{target} is not a function")
    return found


def _import_file(path: str) -> Any:
    if not os.path.isfile(path):
        raise BadCall(f"the snapshot has no file {path!r}")
    folder, file = os.path.split(os.path.abspath(path))
    name = file[:-3]
    root = folder
    while os.path.exists(root + "/__init__.py") and os.path.basename(root).isidentifier():
        root, package = os.path.split(root)
        name = package + "." + name
    sys.path.insert(0, folder)
    # Within a package it may import relatively; the snapshot's own root is not one.
    if (
        root != folder
        and (root + "/").startswith(os.getcwd() + "/")
        and name.split(".")[0] not in sys.modules
    ):
        sys.path.insert(0, root)
        return importlib.import_module(name)
    name = file[:-3] if file[:-3] not in sys.modules else "simweb_task_" + file[:-3]
    spec: Any = importlib.util.spec_from_file_location(name, os.path.join(folder, file))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def guess(text: str) -> Any:
    """JSON's rules; what isn't JSON stays text."""
    if NUMBER.match(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    try:
        return json.loads(text)
    except ValueError:
        return text


def convert(text: str, kind: Any) -> Any:
    if kind is str:
        return text
    if kind is float:
        return float(text)
    if kind is int:
        return int(text) if re.match(r"\s*[-+]?\d+\s*\Z", text) else _whole(text)
    if kind is bool:
        return TRUTHS[text.strip().lower()]
    origin = getattr(kind, "__origin__", None)
    options = getattr(kind, "__args__", ())
    if origin is typing.Union or type(kind).__name__ == "UnionType":
        return _convert_to_any(text, options)
    if origin is not None and origin is getattr(typing, "Literal", None):
        return {str(option): option for option in options}[text]
    container = getattr(kind, "__extra__", None) or origin or kind  # Python 3.6 has the first
    if container in (list, tuple, set, frozenset, dict):
        return _convert_container(json.loads(text), container, options)
    if not isinstance(kind, type) or kind in (object, Any, inspect.Parameter.empty):
        return guess(text)
    if hasattr(kind, "__members__"):
        members = dict(kind.__members__)
        return {**members, **{str(member.value): member for member in members.values()}}[text]
    if kind.__name__ == "ndarray":
        return sys.modules["numpy"].array(json.loads(text))
    if hasattr(kind, "fromisoformat"):
        return kind.fromisoformat(text)
    if kind.__module__ == "datetime" and kind.__name__ == "date":  # Python 3.6
        return kind(*map(int, text.split("-")))
    if kind.__module__.split(".")[0] in ("builtins", "pathlib", "decimal", "fractions", "numpy"):
        return kind(text.encode() if kind is bytes else text)
    value = guess(text)
    return kind(**value) if isinstance(value, dict) else value


def _whole(text: str) -> int:
    from decimal import Decimal

    number = Decimal(text)
    if number != number.to_integral_value():
        raise ValueError(text)
    return int(number)


def _convert_to_any(text: str, options: Any) -> Any:
    if NONE_TYPE in options and (text in ("null", "None") or (not text and str not in options)):
        return None
    for option in sorted(options, key=lambda option: option is str):
        try:
            if option is not NONE_TYPE:
                return convert(text, option)
        except (ValueError, KeyError, TypeError, ArithmeticError):
            continue
    raise ValueError(text)


def _convert_container(value: Any, container: Any, options: Any) -> Any:
    if not isinstance(value, dict if container is dict else list):
        raise ValueError(value)
    if container is not dict and options and set(options) <= {float, Ellipsis}:
        return container(float(item) for item in value)
    return container(value)


class Function:
    """A loaded function, and how to find its arguments."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.function = load(target)
        try:
            self.parameters = list(inspect.signature(self.function, **LENIENT).parameters.values())
        except ValueError:  # a built-in that doesn't tell
            self.parameters = []
        scope = getattr(inspect.unwrap(self.function), "__globals__", {})
        self.kinds = {parameter.name: _kind(parameter.annotation, scope) for parameter in self.parameters}
        self.flags = {
            one.name for one in self.parameters if one.annotation is one.empty and type(one.default) is bool
        }

    def __call__(self, request: Any) -> None:
        if "arguments" in request:
            result = self.function(**request["arguments"])
        else:
            positional, named = self._arguments(request["params"])
            result = self.function(*positional, **named)
        if inspect.iscoroutine(result):
            import asyncio

            result = asyncio.new_event_loop().run_until_complete(result)
        if result is not None:
            write_summary(result, os.environ["SIMWEB_OUT"])

    def _arguments(self, params: Any) -> Any:
        positional = []
        named = {}
        for parameter in self.parameters:
            name = parameter.name
            if parameter.kind == parameter.VAR_KEYWORD:
                named.update(
                    {key: self._read(key, params[key], name) for key in params if key not in self.kinds}
                )
                continue
            if parameter.kind == parameter.VAR_POSITIONAL:
                continue
            value = self._read(name, params[name], name) if name in params else self._built_in(parameter)
            if value is parameter.empty:
                known = ", ".join(sorted(params)) or "none"
                raise BadCall(
                    f"{self.target} takes {name!r}, which is no parameter of the task (it has {known})"
                )
            if parameter.kind == parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[name] = value
        return positional, named

    def _read(self, name: str, text: str, annotated: str) -> Any:
        kind = self.kinds[annotated]
        if annotated in self.flags and text.lower() in TRUTHS and not text.isdigit():
            kind = bool  # as text, "False" would be true
        try:
            return convert(text, kind)
        except (ValueError, KeyError, TypeError, ArithmeticError):
            wanted = kind.__name__ if type(kind) is type else str(kind).replace("typing.", "")
            raise BadCall(f"{self.target} takes {name} as {wanted}, which {text!r} is not") from None

    def _built_in(self, parameter: inspect.Parameter) -> Any:
        name = parameter.name
        environ = os.environ
        if name in NUMBERED:
            return int(environ["SIMWEB_" + NUMBERED[name]])
        if name in ("inputs", "data", "sources") and parameter.default is parameter.empty:
            prefix = "SIMWEB_" + name.rstrip("s").upper() + "_"
            if prefix + name not in environ and "SIMWEB_INPUT_" + name not in environ:
                return {key[len(prefix) :]: _path(environ[key]) for key in environ if key.startswith(prefix)}
        names = ["SIMWEB_OUT"] if name == "out" else ["SIMWEB_INPUT_" + name, "SIMWEB_DATA_" + name]
        for variable in names:
            if variable in environ:
                return environ[variable] if self.kinds[name] is str else _path(environ[variable])
        return parameter.default


def _path(text: str) -> Any:
    from pathlib import Path

    return Path(text)


def _kind(annotation: Any, scope: Any) -> Any:
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, dict(scope))
        except Exception:
            return Any
    return annotation.__origin__ if hasattr(annotation, "__metadata__") else annotation


def write_summary(result: Any, out: str) -> None:
    summary = plain(result)
    text = json.dumps(
        summary if isinstance(summary, dict) and not isinstance(result, complex) else {"result": summary}
    )
    fd = os.open(out + "/summary.json", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    data = text.encode()
    try:
        while data:
            data = data[os.write(fd, data) :]
    finally:
        os.close(fd)


def plain(value: Any) -> Any:
    """The value in JSON's terms."""
    if value is None or isinstance(value, (str, bool, int, float)):
        return value
    if isinstance(value, Mapping):
        return {_key(key): plain(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, (list, tuple, range)):
        return [plain(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(map(plain, value), key=lambda item: (isinstance(item, str), item))
    if isinstance(value, complex):
        return {"real": value.real, "imag": value.imag}
    if hasattr(value, "__dataclass_fields__"):
        return {name: plain(getattr(value, name)) for name in value.__dataclass_fields__}
    for method in ("to_dict", "tolist", "model_dump", "isoformat", "__fspath__", "__float__"):
        simpler = getattr(value, method)() if hasattr(value, method) else value
        if type(simpler) is not type(value):
            return plain(simpler)
    if hasattr(type(value), "__members__"):
        return plain(value.value)
    raise BadCall(
        f"its result holds a {type(value).__name__}, which JSON can't; write that to a file in SIMWEB_OUT"
    )


def _key(key: Any) -> str:
    key = plain(key)
    return key if isinstance(key, str) else json.dumps(key)


def attempt(action: "Callable[[], Any]") -> Any:
    """The exit code and message of an action, with any traceback printed as Python would."""
    try:
        action()
        return 0, ""
    except BadCall as error:
        print(f"simweb: {error}", file=sys.stderr)
        return 1, f"The call failed: {error}."
    except SystemExit as error:
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 255, ""
        print(error.code, file=sys.stderr)
        return 1, str(error.code)
    except BaseException as error:
        traceback.print_exception(type(error), error, _users_frames(error.__traceback__))
        return 1, f"{type(error).__name__}: {error}".rstrip(": ")
    finally:
        flush()


def _users_frames(frames: Any) -> Any:
    while frames and (
        frames.tb_frame.f_globals is globals() or "importlib" in frames.tb_frame.f_code.co_filename
    ):
        frames = frames.tb_next
    return frames


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            stream.flush()  # type: ignore[union-attr]
        except (AttributeError, OSError, ValueError):
            continue
    # What compiled code wrote through C's buffers. NumPy loads ctypes, and a function without either
    # is spared the import.
    if hasattr(sys.modules.get("ctypes"), "pythonapi"):
        sys.modules["ctypes"].pythonapi.fflush(None)


class Randomness:
    """Leaves each fork's generators as a new process would have them.

    One that the import seeded starts from that seed in every unit. Any other gets fresh entropy.
    """

    def __init__(self) -> None:
        self._seeded: Any = {}
        self._entropy: Any = set()  # what NumPy drew from the system, through `random`, for want of a seed
        self._renewals: Any = []

    def during(self, action: "Callable[[], Any]") -> Any:
        # Importing `random` only to watch it would slow every fork of a function that has no use for it.
        watcher = _OnImport("random", self._watch)
        try:
            return action()
        finally:
            watcher.close()
            if hasattr(self, "_originals"):
                self._survey(sys.modules["random"])
            if "numpy.random" in sys.modules:
                self._survey_numpy(sys.modules["numpy.random"])

    def _watch(self, random: Any) -> None:
        self._originals = original_seed, original_urandom = random.Random.seed, random._urandom

        def seed(generator: Any, a: Any = None, *more: Any, **named: Any) -> None:
            self._seeded[generator] = a is not None
            original_seed(generator, a, *more, **named)

        def urandom(size: int) -> Any:
            drawn = original_urandom(size)
            self._entropy.add(int.from_bytes(drawn, "big"))
            return drawn

        random.Random.seed = seed
        random._urandom = urandom
        random.seed = random._inst.seed

    def _survey(self, random: Any) -> None:
        random.Random.seed, random._urandom = self._originals
        if self._seeded.pop(random._inst, False):
            state = random.getstate()
            self._renewals.append(lambda: random.setstate(state))
        elif not hasattr(os, "register_at_fork"):
            self._renewals.append(random.seed)
        self._renewals += [generator.seed for generator, seeded in self._seeded.items() if not seeded]

    def _survey_numpy(self, numpy: Any) -> None:
        if not hasattr(numpy, "SeedSequence"):  # before NumPy 1.17
            self._renewals.append(numpy.seed)
            return
        kinds = (numpy.MT19937.__base__, numpy.RandomState)
        found = [item for item in gc.get_objects() if issubclass(type(item), kinds)]
        unseeded = [bits for bits in found if isinstance(bits, kinds[0]) and self._is_unseeded(bits, numpy)]
        self._renewals += [bits.__init__ for bits in unseeded]
        for old in found:
            # It may hold the second of a pair of normal deviates.
            if isinstance(old, kinds[1]) and old._bit_generator in unseeded:
                self._renewals.append(lambda old=old: numpy.RandomState.__init__(old, old._bit_generator))

    def _is_unseeded(self, bits: Any, numpy: Any) -> bool:
        if bits._seed_seq is not None or not isinstance(bits, numpy.MT19937):
            entropy = getattr(bits._seed_seq, "entropy", None)
            return isinstance(entropy, int) and entropy in self._entropy
        # `numpy.random.seed()` keeps no record of its entropy, but the state shows where it came from.
        key = list(bits.state["state"]["key"][1:5])
        return any(key == list(numpy.SeedSequence(drawn).generate_state(5)[1:]) for drawn in self._entropy)

    def renew(self) -> None:
        for renewal in self._renewals:
            renewal()
        torch = sys.modules.get("torch")
        if torch and torch.initial_seed() >= 2**32:
            torch.seed()


class Reads:
    """Notes whether the unit's own code reads any of these variables. A library may well copy them all."""

    def __init__(self, names: Any) -> None:
        self._names = names
        self.happened = False

    def during(self, action: "Callable[[], Any]") -> Any:
        kind: Any = type(os.environ)
        original = kind.__getitem__
        home = os.path.dirname(os.environ["SIMWEB_OUT"]) + "/"

        def read(environ: Any, name: Any) -> Any:
            if name in self._names:
                frame: Any = sys._getframe(1)
                while frame.f_globals.get("__name__") in ("os", "posixpath", "collections.abc"):
                    frame = frame.f_back
                self.happened |= os.path.abspath(frame.f_globals.get("__file__") or "/").startswith(home)
            return original(environ, name)

        kind.__getitem__ = read
        try:
            return action()
        finally:
            kind.__getitem__ = original


class _OnImport:
    """Calls back as soon as a module has been imported."""

    def __init__(self, name: str, callback: "Callable[[Any], None]") -> None:
        self._name = name
        self._callback = callback
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        self.close()
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_call(module: Any) -> None:
            execute(module)
            if hasattr(module, "_inst"):
                self._callback(module)

        spec.loader.exec_module = execute_and_call
        return spec

    def close(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)


class WarmProcess:
    """Imports once, then runs each unit in a fork, or in this very process if it asks for `reuse`."""

    def __init__(self, varying: Any) -> None:
        self._channel = os.dup(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._function: Any = None
        self._randomness = Randomness()
        self._reads = Reads(varying)
        self._messages, self._report = os.pipe()
        os.set_blocking(self._messages, False)
        self._variables: Any = {}
        self._cpu = 0.0

    def serve(self) -> None:
        with open(self._channel, "rb", closefd=False) as requests:
            for line in requests:
                request = json.loads(line)
                self._enter(request)
                code, message = (0, "") if self._function else attempt(lambda r=request: self._load(r))  # type: ignore[misc]
                if not self._function:
                    self._answer(code or 1, message, stays=False)
                elif request["reuse"]:
                    self._answer(*attempt(lambda r=request: self._function(r)))  # type: ignore[misc]
                else:
                    self._fork(request)

    def _enter(self, request: Any) -> None:
        os.chdir(request["cwd"])
        variables = request["env"]
        for name in self._variables.keys() - variables.keys():
            os.environ.pop(name, None)
        for name, value in variables.items():
            if self._variables.get(name) != value:
                # As bytes, since an old Python in the C locale would refuse all but ASCII.
                os.environb[name.encode()] = value.encode(errors="surrogateescape")
        self._variables = variables

    def _load(self, request: Any) -> None:
        set_path(request)
        self._function = self._randomness.during(
            lambda: self._reads.during(lambda: Function(request["call"]))
        )
        if not request["reuse"]:
            self._prepare_to_fork()

    def _prepare_to_fork(self) -> None:
        self._on_term = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
        # The fork gets the signal too, and this process must live to say how that ended.
        signal.signal(signal.SIGTERM, lambda *_: None)
        if hasattr(gc, "freeze"):
            gc.freeze()

    def _fork(self, request: Any) -> None:
        pid = os.fork()
        if not pid:
            self._be_unit(request)
        _, status, usage = os.wait4(pid, 0)
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        try:
            message = os.read(self._messages, 1 << 16).decode(errors="replace") if code else ""
        except BlockingIOError:
            message = ""
        self._answer(code, message, usage=usage)

    def _be_unit(self, request: Any) -> None:
        code = 1
        try:
            os.close(self._channel)
            signal.signal(signal.SIGTERM, self._on_term)
            self._randomness.renew()
            if "atexit" in sys.modules:
                sys.modules["atexit"]._clear()  # the import's handlers would undo it for later units
            code, message = attempt(lambda: self._function(request))
            if code:
                os.write(self._report, message[:1000].encode(errors="replace"))
            finish_process()
        finally:
            os._exit(code)

    def _answer(self, code: int, message: str, stays: bool = True, usage: Any = None) -> None:
        own = resource.getrusage(resource.RUSAGE_SELF)
        cpu = own.ru_utime + own.ru_stime
        if not usage:
            children = resource.getrusage(resource.RUSAGE_CHILDREN)
            cpu += children.ru_utime + children.ru_stime
        spent = cpu - self._cpu
        self._cpu = cpu
        if usage:
            spent += usage.ru_utime + usage.ru_stime
        stays = stays and not self._reads.happened
        line = f"{code} {spent} {(usage or own).ru_maxrss} {int(stays)} {' '.join(message[:1000].split())}\n"
        os.write(self._channel, line.encode(errors="replace"))


def finish_process() -> None:
    """What Python does on its way out that a function may rely on, without the slow rest."""
    threading = sys.modules.get("threading")
    if threading and threading.active_count() > 1:
        threading._shutdown()
    if "atexit" in sys.modules:
        sys.modules["atexit"]._run_exitfuncs()
    flush()
    # The import's objects are frozen, so these are the unit's own.
    files = [item for item in gc.get_objects() if issubclass(type(item), io.IOBase.__base__)]  # type: ignore[arg-type]
    # From the outside in: text, then such layers as compression, then buffers.
    files.sort(key=lambda file: (not isinstance(file, io.TextIOBase), type(file).__module__ == "_io"))
    for file in files:
        try:
            if not isinstance(file, io.RawIOBase) and file.writable():
                file.close()
        except Exception:
            continue


def set_path(request: Any) -> None:
    """The starting folder comes first, as for `python -m`; but it must not shadow a plugin."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    if "arguments" not in request:
        sys.path.insert(0, os.getcwd())
    sys.argv = [request["call"]]


def main(arguments: Any) -> int:
    if arguments[:1] == ["--serve"]:
        WarmProcess(arguments[1:]).serve()
        return 0
    if len(arguments) == 2 and arguments[0] == "--request":
        request = json.loads(arguments[1])
    elif len(arguments) == 1:
        with open(arguments[0], encoding="utf-8") as file:
            request = json.load(file)
    else:
        print(__doc__, file=sys.stderr)
        return 2
    set_path(request)
    return attempt(lambda: Function(request["call"])(request))[0]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
