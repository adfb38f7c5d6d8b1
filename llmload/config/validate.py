"""Plain data to any Settings class, by its type hints, with every error at once; and back."""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from llmload.config.document import Problem, SettingsError, SourceValue, origin_of
from llmload.errors import UsageError
from llmload.model.units import Distribution, Unit, excerpt, parse_amount, parse_count, spell_distribution
from llmload.model.workload import Workload
from llmload.wording import did_you_mean

T = TypeVar("T", bound=Struct)

INVALID: Any = object()
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SEQUENCES = (tuple, list, set, frozenset, Sequence)
_fields = cache(msgspec.structs.fields)


def convert(plain: object, settings_type: type[T], where: str = "", kinds: Mapping[str, type[Workload]] = {}) -> T:
    """Raises SettingsError. `where` is the section's key; as a SourceValue, it also gives the problems a place."""
    validator = Validator(kinds)
    settings: T = validator.read({} if plain is None else plain, settings_type, where, origin_of(where))
    if validator.problems:
        raise SettingsError(*validator.problems)
    return settings


def plain(settings: Any) -> Any:
    """JSON-safe data that `convert` reads back."""
    match settings:
        case Distribution():
            return spell_distribution(settings)
        case Struct():
            data = {field.encode_name: plain(getattr(settings, field.name)) for field in _fields(type(settings))}
            return {"kind": settings.kind, **data, "name": settings.label} if isinstance(settings, Workload) else data
        case dict():
            return {str(key): plain(value) for key, value in settings.items()}
        case tuple() | list() | set() | frozenset():
            return [plain(item) for item in settings]
        case SourceValue() if settings.bare:
            return _infer_type(settings)
        case Path() | SourceValue():
            return str(settings)
        case float() if math.isinf(settings):
            return str(settings)
    return msgspec.to_builtins(settings)


def suggest(name: str, known: Collection[str]) -> str:
    """Like `did_you_mean`, for few enough choices that all can be listed."""
    if longer := [other for other in known if len(name) > 3 and name.lower() in other]:
        advice = f"did you mean {' or '.join(longer)}?"
    else:
        advice = f"use one of {', '.join(known)}" if known else "nothing can be set here"
    return did_you_mean(name, known, otherwise=advice, cutoff=0.7)


def _infer_type(text: str) -> Any:
    """The type of an unquoted value that no setting declares, as JSON and YAML 1.2 have it."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,17}(_\d{3}){0,5})", text) and abs(int(text)) < 2**63:
        return int(text)
    if re.fullmatch(r"[-+]?((0|[1-9]\d{0,17})(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?", text) and not text.isdigit():
        return float(text)
    return str(text)


def _keys(hint: Any) -> tuple[str, ...]:
    """Of a struct, as they are written. Any other type has none."""
    return getattr(hint, "__struct_encode_fields__", ())


def _shape(hint: Any) -> type:
    """Whether a type is written as a dict, a list or a single value."""
    base = get_origin(hint) or hint
    if base in (dict, Mapping) or (isinstance(base, type) and issubclass(base, Struct)):
        return dict
    return list if base in _SEQUENCES else str


class Validator:
    """Reads on past a bad value, leaving its default in place, so that one run finds every problem."""

    def __init__(self, kinds: Mapping[str, type[Workload]] = {}, hints: Mapping[str, Any] = {}) -> None:
        self.kinds = kinds
        self.hints = hints  # by dotted key, for settings whose choices depend on the plugins
        self.problems: list[Problem] = []

    def read(self, value: Any, hint: Any, key: str, origin: str) -> Any:
        origin = origin_of(value, origin)
        try:
            return self._read(value, self.hints.get(key, hint), key, origin)
        except (ValueError, UsageError) as error:
            self.problems.append(Problem(origin, key, str(error)))
            return INVALID

    def _read(self, value: Any, hint: Any, key: str, origin: str) -> Any:
        base, args = get_origin(hint) or hint, get_args(hint)
        if base is Annotated:
            if unit := next((arg for arg in args[1:] if isinstance(arg, Unit)), None):
                return unit.parse(value)
            result = self.read(value, args[0], key, origin)
            return result if result is INVALID else msgspec.convert(result, hint)  # msgspec.Meta's constraints
        if base in (Union, UnionType):
            return self._union(value, args, key, origin)
        if base in (Any, object):
            return self._untyped(value, key, origin)
        if _shape(hint) is list:
            return self._sequence(value, base, args, key, origin)
        if _shape(hint) is str:
            return self._scalar(value, hint)
        if not isinstance(value, dict):
            example = "kind" if base is Workload else next(iter(_keys(base)), "name")
            raise ValueError(f"{excerpt(value)} is not a mapping; write keys and values, as in {{{example}: ...}}")
        if base is Workload:
            return self._workload(value, key, origin)
        if issubclass(base, Struct):
            return self._struct(value, base, key, origin)
        key_hint, value_hint = args or (str, Any)
        pairs = [
            (self.read(name, key_hint, key, origin), self.read(item, value_hint, f"{key}.{name}", origin_of(name)))
            for name, item in value.items()
        ]
        return {name: item for name, item in pairs if name is not INVALID and item is not INVALID}

    def _untyped(self, value: Any, key: str, origin: str) -> Any:
        if isinstance(value, dict | list):
            return self._read(value, type(value), key, origin)
        if isinstance(value, SourceValue) and value.bare and value.lower() in ("yes", "no", "on", "off"):
            meaning = str(_SWITCHES[value.lower()]).lower()
            raise ValueError(f'{value} is ambiguous here; write {meaning}, or "{value}" in quotes for the word')
        return plain(value)

    def _union(self, value: Any, options: tuple[Any, ...], key: str, origin: str) -> Any:
        if value is None and NoneType in options:
            return None
        options = tuple(option for option in options if option is not NoneType)
        shape = type(value) if isinstance(value, dict | list) else str
        fitting = [option for option in options if _shape(option) is shape] or list(options)
        if shape is str and not isinstance(plain(value), str):
            fitting.sort(key=lambda option: option is str)  # text last, as it would take a number too
        attempts = []
        for option in fitting:
            attempt = Validator(self.kinds, self.hints)
            result = attempt.read(value, option, key, origin)
            if not attempt.problems:
                return result
            attempts.append(attempt.problems)
        forms = [f", or {{{_keys(option)[0]}: ...}}" for option in options if option not in fitting and _keys(option)]
        for problem in attempts[0]:
            is_question = problem.text.endswith("?")
            self.problems.append(problem if is_question else problem._replace(text=problem.text + "".join(forms)))
        return INVALID

    def _sequence(self, value: Any, base: Any, args: tuple[Any, ...], key: str, origin: str) -> Any:
        items = value if isinstance(value, list | tuple) else [value]
        fixed = base is tuple and args and args[-1] is not ...
        hints = args if fixed else (args[0] if args else Any,) * len(items)
        if len(hints) != len(items):
            raise ValueError(f"write a list of {len(hints)} values")
        results = []
        for index, (item, hint) in enumerate(zip(items, hints, strict=True)):
            at = origin_of(next(iter(item), None), origin) if isinstance(item, dict) else origin
            results.append(self.read(item, hint, f"{key}[{index}]" if len(items) > 1 else key, at))
        container = tuple if base is Sequence else base
        return container(result for result in results if result is not INVALID)

    def _scalar(self, value: Any, hint: Any) -> Any:
        if hint is int or hint is float:
            text = str(value).strip()
            sign, size = (-1, text[1:]) if text.startswith("-") else (1, value)
            return sign * (parse_count(size) if hint is int else parse_amount(size, {"": 1}, "a number such as 0.5"))
        if value is None or isinstance(value, dict | list):
            fix = "; put text that holds { } or : in quotes" if isinstance(value, dict) else ""
            raise ValueError(f"write a single value here, not {excerpt(value)}{fix}")
        if hint is bool:
            if str(value).lower() not in _SWITCHES:
                raise ValueError(f"{excerpt(value)} is not a switch; write true or false")
            return _SWITCHES[str(value).lower()]
        if hint is str:
            return str(value)
        if hint is Path:
            if not str(value).strip() or "\0" in str(value):
                raise ValueError("write the path of a file or folder")
            folder = value.folder if isinstance(value, SourceValue) else Path()
            return Path(os.path.abspath(folder / os.path.expanduser(str(value))))  # noqa: PTH100, PTH111 (never raise)
        if get_origin(hint) is Literal:
            choices = {str(choice).lower(): choice for choice in get_args(hint)}
            if str(value).lower() not in choices:
                raise ValueError(f"{excerpt(value)} is not known{suggest(str(value), choices)}")
            return choices[str(value).lower()]
        return msgspec.convert(plain(value), hint, strict=False)

    def _workload(self, value: dict[str, Any], key: str, origin: str) -> Any:
        if value.get("kind") is None:
            raise ValueError(f"`kind` is missing; use one of {', '.join(self.kinds)}")
        kind = self.read(value["kind"], Literal[tuple(self.kinds)], f"{key}.kind", origin)
        if kind is INVALID:
            return INVALID
        settings = {name: item for name, item in value.items() if name != "kind"}
        return self._struct(settings | {"name": value.get("name") or kind}, self.kinds[kind], key, origin)

    def _struct(self, value: dict[str, Any], struct: type[Struct], key: str, origin: str) -> Any:
        fields = {field.encode_name: field for field in _fields(struct)}
        prefix = f"{key}." if key else ""
        problems_before = len(self.problems)
        given = {}
        for name, item in value.items():
            at = origin_of(name, origin)
            if name not in fields:
                self.problems.append(Problem(at, f"{prefix}{name:.80}", f"unknown key{_key_hint(name, struct)}"))
            elif item is not None or NoneType in get_args(fields[name].type):
                given[fields[name].name] = self.read(item, fields[name].type, prefix + name, at)
            elif isinstance(name, SourceValue) and _shape(fields[name].type) is str and not fields[name].required:
                self.problems.append(Problem(at, prefix + name, "has no value; give it one, or remove the key"))
        missing = [name for name, field in fields.items() if field.required and field.name not in given]
        self.problems += [Problem(origin, prefix + name, "is missing; add it") for name in missing]
        try:
            return struct(**{name: item for name, item in given.items() if item is not INVALID})
        except (TypeError, ValueError):
            if len(self.problems) == problems_before:
                raise
            return INVALID  # what it objects to may be a default that stands in for a bad value


def _key_hint(name: str, struct: type[Struct]) -> str:
    if re.fullmatch(r"\d{3}", name):
        return "; a comma ends a value inside { }, so write 1,000 as 1000"
    if re.match(r"\w+[:=]", name):
        return "; write `key: value`, with a space after the colon"
    if name.partition(".")[0] in _keys(struct):
        return "; dotted keys are for --set and sweep; here, nest them"
    for field in _fields(struct):
        if name in _keys(field.type):
            return f"; it belongs under `{field.encode_name}`"
    return suggest(name, _keys(struct))
